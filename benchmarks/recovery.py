"""The time that each method needs to recover a law, on one core.

    python benchmarks/recovery.py YARDSTICK LAWS.csv --method dimorph > dimorph.jsonl
    python benchmarks/recovery.py YARDSTICK LAWS.csv --method operon --among RUNS > operon.jsonl
    python benchmarks/recovery.py --compare dimorph.jsonl operon.jsonl --plot recovery.png

dimorph stops by itself. Operon does not, so it gets a count of evaluations that grows by steps, and
only the fit that succeeds is timed, without the forest that the yardstick uses to estimate noise.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

LIMIT = 10.0  # seconds


def dimorph(X, y, recovers):
    from dimorph import SymbolicRegressor

    started = time.process_time()
    model = SymbolicRegressor(time_limit=LIMIT, random_state=0, n_jobs=1).fit(X, y)
    seconds = time.process_time() - started
    return seconds if recovers(model.formula_.sympy()) else None


def operon(X, y, recovers):
    import sympy
    from pyoperon.sklearn import SymbolicRegressor
    from sklearn.ensemble import RandomForestRegressor

    noise = float(np.std(y - RandomForestRegressor(30, random_state=0).fit(X, y).predict(X)))
    names, evaluations, seconds = [f"x{i}" for i in range(X.shape[1])], 4000, 0.0
    while seconds < LIMIT / 2:
        started = time.process_time()
        model = SymbolicRegressor(
            allowed_symbols="add,sub,mul,div,square,sqrt,exp,log,sin,cos,tanh,constant,variable",
            objectives=["r2", "length"],
            optimizer_iterations=3,
            population_size=500,
            max_length=40,
            generations=10**6,
            max_evaluations=evaluations,
            uncertainty=[noise],
            random_state=0,
        ).fit(X, y)
        seconds, evaluations = time.process_time() - started, 2 * evaluations
        if recovers(sympy.sympify(model.get_model_string(model.model_, 45, names))):
            return seconds
    return None


def read(path: Path) -> list[dict]:
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [row for row in rows if "name" in row]


def measure(args: argparse.Namespace) -> None:
    sys.path.insert(0, str(args.yardstick))
    from judge import recovers
    from problems import read_laws

    method, laws = globals()[args.method], read_laws(args.laws)
    if args.among:
        recovered = {row["name"] for row in read(args.among) if row["recovered"]}
        laws = [law for law in laws if law.name in recovered]
    method(*laws[0].sample(1000, np.random.default_rng(0)), lambda _: True)  # warms up
    for law in laws:
        X, y = law.sample(1000, np.random.default_rng(0))
        seconds = method(X, y, lambda formula, law=law: recovers(formula, law))
        print(json.dumps({"name": law.name, "seconds": seconds}), flush=True)


def compare(args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    ours, theirs = (
        {r["name"]: r["seconds"] for r in read(p) if r["seconds"]} for p in args.compare
    )
    both = ours.keys() & theirs.keys()
    a, b = (median(times[name] for name in both) for times in (ours, theirs))
    print(f"{len(both)} laws: dimorph {1000 * a:.1f} ms, Operon {1000 * b:.0f} ms, {b / a:.1f}x")
    if args.plot:
        figure = Figure(figsize=(6.4, 3.8), layout="constrained")
        axes = figure.subplots()
        for name, times in (("dimorph", ours), ("Operon", theirs)):
            seconds = [*sorted(min(t, LIMIT) for t in times.values()), LIMIT]
            axes.step(seconds, [*range(1, len(times) + 1), len(times)], where="post", label=name)
        for name, count in args.point:
            axes.plot(LIMIT, int(count), "o", label=name)
        axes.set(
            xscale="log", xlabel="Seconds on one core", ylabel="Laws recovered", ylim=(0, None)
        )
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(args.plot, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of judge.py")
    parser.add_argument("laws", type=Path, nargs="?")
    parser.add_argument("--method", choices=["dimorph", "operon"], default="dimorph")
    parser.add_argument(
        "--among", type=Path, help="only the laws that this yardstick run recovered"
    )
    parser.add_argument("--compare", type=Path, nargs=2)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--point", nargs=2, action="append", default=[], metavar=("NAME", "COUNT"))
    arguments = parser.parse_args()
    compare(arguments) if arguments.compare else measure(arguments)
