"""The peak memory of a search.

python benchmarks/engine.py [--limits SHORT LONG]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil


def noisy_table() -> tuple[np.ndarray, np.ndarray]:
    """With noise no formula is exact, so a search spends its whole budget."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (1000, 5))
    a, b, c, d, _ = X.T
    return X, a**1.3 / (b + 0.7) + np.sin(c * d) + rng.normal(0, 0.05, 1000)


def tiny_table() -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).uniform(1, 2, (50, 2))
    return X, X[:, 0] / X[:, 1]


def fit_command(folder: Path, X: np.ndarray, y: np.ndarray) -> list[str]:
    path, names = folder / "table.csv", [*(f"x{j}" for j in range(X.shape[1])), "y"]
    np.savetxt(path, np.c_[X, y], delimiter=",", header=",".join(names), comments="")
    return [sys.executable, "-m", "dimorph", "fit", str(path), "--seed", "0"]


def peak_megabytes(command: list[str]) -> float:
    """The most resident memory of a process and its children, read fifty times a second."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                break
            time.sleep(0.02)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e6


def memory(options: argparse.Namespace, folder: Path) -> None:
    peak_megabytes(fit_command(folder, *tiny_table()))  # so that the compiler does not count
    command = fit_command(folder, *noisy_table())
    for limit in options.limits:
        peak = peak_megabytes([*command, "--time-limit", str(limit)])
        print(f"A fit of {limit:g} s on 1,000 rows peaks at {peak:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", type=float, nargs="+", default=[10, 100])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        memory(options, Path(folder))


if __name__ == "__main__":
    main()
