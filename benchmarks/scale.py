"""Large tables and clusters. Needs a quiet machine, 3 GB of memory and dimorph[cluster].

python benchmarks/scale.py large [--jobs N]   time and memory on ten million rows
python benchmarks/scale.py flat               a fixed budget on more and more rows
python benchmarks/scale.py limit              how closely a short time limit is kept
python benchmarks/scale.py cluster            two Dask workers against one and two threads
python benchmarks/scale.py kill               a worker is killed in each run
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arrays import find_formulas
from engine import noisy_table, peak_megabytes

from dimorph import SymbolicRegressor, load
from dimorph.evolution.progress import Progress
from dimorph.model.model import Model

FIT = """
import sys, time, numpy as np, dimorph
folder, mode, jobs, limit = sys.argv[1:]
X, y = (np.load(f"{folder}/{name}.npy", mmap_mode=mode or None) for name in "Xy")
model = dimorph.SymbolicRegressor(max_evaluations=0, n_jobs=int(jobs), random_state=0)
model.fit(X[:9], y[:9]).set_params(max_evaluations=None, time_limit=float(limit))
start = time.perf_counter()
model.fit(X, y)
open(f"{folder}/seconds", "w").write(str(time.perf_counter() - start))
model.save(f"{folder}/model.json")
"""


def large_table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (rows, 5))
    a, b, c, d, _ = X.T
    return X, 2.7 * a * b / (c + d) + np.sin(c) + rng.normal(0, 0.05, rows)


def large(options: argparse.Namespace, folder: Path) -> None:
    X, y = large_table(10**7)
    data, path = (X.nbytes + y.nbytes) / 1e6, folder / "table.parquet"
    np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", y)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path)
    del X, y
    jobs, limit, model = str(options.jobs), str(options.limit), folder / "model.json"
    script = [sys.executable, "-c", FIT, str(folder)]
    command = [sys.executable, "-m", "dimorph", "fit", str(path), "--seed", "0", "--jobs", jobs]
    for name, arguments in {
        "arrays": [*script, "", jobs, limit],
        "memory-mapped": [*script, "r", jobs, limit],
        "command, Parquet": [*command, "--time-limit", limit, "--out", str(model)],
    }.items():
        start = time.perf_counter()
        peak = peak_megabytes(arguments)
        seconds = time.perf_counter() - start
        if "-c" in arguments:
            seconds = float((folder / "seconds").read_text())
        print(f"{name}: {seconds:.1f} s, {peak:.0f} MB = {peak / data:.2f}× the data", end=": ")
        print(load(model).formula_, flush=True)


def flat(options: argparse.Namespace, folder: Path) -> None:
    find_formulas(*large_table(100), max_evaluations=0)
    for rows in (10**5, 10**6, 10**7):
        X, y = large_table(rows)
        parts = []
        for seed in range(options.repeats):
            reports: list[Progress] = []
            result = find_formulas(
                X, y, seed=seed, max_evaluations=options.evaluations, on_progress=reports.append
            )
            first, last = reports[0], reports[-1]
            search = (last.seconds - first.seconds) * result.run.evaluations / last.evaluations
            parts.append((first.seconds, search, result.run.seconds - first.seconds - search))
        reading, search, finishing = np.median(parts, axis=0)
        print(f"{rows:,} rows: {reading:.2f} s to read, {search:.2f} to search, ", end="")
        print(f"{finishing:.2f} to finish", flush=True)


def limit(options: argparse.Namespace, folder: Path) -> None:
    for loss in ("mse", "mae", "huber"):
        SymbolicRegressor(max_evaluations=0, loss=loss).fit(*large_table(100))
        for rows in (100, 10**4, 10**5):
            (X, y), seconds = large_table(rows), []
            for seed in range(options.repeats):
                model = SymbolicRegressor(time_limit=1, loss=loss, random_state=seed)
                start = time.perf_counter()
                model.set_params(n_jobs=options.jobs).fit(X, y)
                seconds.append(time.perf_counter() - start)
            print(f"{loss}, {rows:,} rows: at most {max(seconds):.2f} s of 1 s", flush=True)


@contextmanager
def loopback(folder: Path) -> Iterator[tuple[str, Callable[[], subprocess.Popen[bytes]]]]:
    """A scheduler's address, and a function that starts a worker and waits for it."""
    from distributed import Client

    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        def add_worker() -> subprocess.Popen[bytes]:
            before = set(client.nthreads())
            process = start("worker", address, "--nthreads", "1", "--no-nanny")
            while not set(client.nthreads()) - before:
                time.sleep(0.05)
            return process

        file = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", str(file))
        while not (file.exists() and file.read_text().strip().endswith("}")):
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            yield address, add_worker


def search(options: argparse.Namespace, seed: int, address: Any = None, **more: Any) -> Model:
    more |= {"seed": seed, "max_evaluations": options.evaluations, "scheduler": address}
    return find_formulas(*noisy_table(), **more)


def cluster(options: argparse.Namespace, folder: Path) -> None:
    ratios = []
    with loopback(folder) as (address, add_worker):
        add_worker()
        add_worker()
        for seed in range(options.repeats):
            one, two = search(options, seed), search(options, seed, n_jobs=2)
            dask = search(options, seed, address)
            if not one.front == two.front == dask.front:
                sys.exit(f"Seed {seed} gave other formulas on another executor.")
            ratios.append((one.run.seconds / two.run.seconds, two.run.seconds / dask.seconds))
            seconds = ", ".join(f"{result.run.seconds:.2f} s" for result in (one, two, dask))
            print(f"seed {seed} on one thread, two threads, two workers: {seconds}", flush=True)
    threads, workers = np.median(ratios, axis=0)
    print(
        f"Two threads are {threads:.2f}× as fast as one; two workers reach {workers:.0%} of that."
    )


def kill(options: argparse.Namespace, folder: Path) -> None:
    expected, same = search(options, 0).front, 0
    with loopback(folder) as (address, add_worker):
        workers = [add_worker()]
        for moment in np.linspace(0.05, 0.6, options.repeats):
            workers.append(add_worker())

            def strike(progress: Progress, moment: float = moment) -> None:
                if progress.done > moment and len(workers) == 2:
                    workers.pop(0).kill()

            front = search(options, 0, address, on_progress=strike).front
            if len(workers) == 2:
                sys.exit("The run ended before the worker was killed: give more --evaluations.")
            same += front == expected
    print(f"{same} of {options.repeats} runs gave the same front as one thread.")


def main() -> None:
    measures = {f.__name__: f for f in (large, flat, limit, cluster, kill)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--evaluations", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=float, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](options, Path(folder))


if __name__ == "__main__":
    main()
