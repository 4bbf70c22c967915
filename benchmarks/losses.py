"""Laws among outliers under the robust losses, and the speed of a loss of the user's.

python benchmarks/losses.py outliers YARDSTICK feynman.csv [--seconds 10]
python benchmarks/losses.py speed
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from arrays import find_formulas

from dimorph import SymbolicRegressor


def outliers(args: argparse.Namespace) -> None:
    """Every third law, with 5% of the targets multiplied by ten."""
    sys.path.insert(0, str(args.yardstick))
    from judge import recovers
    from problems import read_laws

    laws = read_laws(args.laws)[::3]
    for loss in ("mae", "huber"):
        missed = []
        for law in laws:
            rng = np.random.default_rng(0)
            X, y = law.sample(1000, rng)
            y[rng.permutation(len(y))[: len(y) // 20]] *= 10
            model = SymbolicRegressor(loss=loss, time_limit=args.seconds, random_state=0).fit(X, y)
            if not recovers(model.formula_.sympy(), law):
                missed.append(law.name)
        print(f"{loss}: {len(laws) - len(missed)} of {len(laws)}; missed", *missed, flush=True)


def for_arrays(y, prediction):
    return abs(y - prediction)


def for_numbers(y, prediction):
    return y - prediction if y > prediction else prediction - y


def speed(args: argparse.Namespace) -> None:
    """The same loss, built in and in two ways that a user might write it."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (1000, 4))
    y = X[:, 0] ** 1.3 / (X[:, 1] + 0.7) + np.sin(X[:, 2] * X[:, 3]) + rng.normal(0, 0.05, 1000)
    losses = {"mse": "mse", "mae": "mae", "for arrays": for_arrays, "for numbers": for_numbers}
    rates = {name: [] for name in losses}
    for seed in range(3):
        for name, loss in losses.items():
            result = find_formulas(X, y, loss=loss, seed=seed, max_evaluations=500_000)
            rates[name].append(result.run.evaluations / result.run.seconds)
    for name, rate in rates.items():
        print(f"{name}: {np.mean(rate) / np.mean(rates['mae']):.2f} times the speed of mae")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["outliers", "speed"])
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of judge.py")
    parser.add_argument("laws", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    globals()[arguments.measure](arguments)
