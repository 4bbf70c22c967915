"""Tunes the numbers in `dimorph/hyperparameters.py` again, by an evolution strategy.

    python benchmarks/tune.py YARDSTICK [--names NAME ...] [--generations 20]

A setting is scored on the development laws, clean and noisy, at equal evaluations. All settings of
a generation get the same rows and seeds, and each generation gets new ones. It prints each
generation's mean, to be checked on laws/unseen.csv before it is written into the file.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
from arrays import find_formulas

from dimorph.evolution.island import _common_rules
from dimorph.hyperparameters import TUNED

RANGES = {field.name: field.metadata["range"] for field in dataclasses.fields(TUNED)}


def score(laws: list, noises: list, seed: int, evaluations: int) -> float:
    """The mean logarithm of the work to find a clean law, and of the miss on a noisy one."""
    logs = []
    for k, law in enumerate(laws):
        rng, noise = np.random.default_rng([seed, k]), noises[(seed + k) % len(noises)]
        X, y = law.sample(100 if noise else 1000, rng)
        model = find_formulas(
            X, noise.read(y, rng) if noise else y, seed=seed, max_evaluations=evaluations
        )
        if noise:
            X, y = law.sample(1000, rng)
            errors = np.nan_to_num(np.abs(model.entry().formula(X) - y) / noise.scale(y), nan=1e3)
            logs.append(np.log(np.clip(np.quantile(errors, 0.9), 0.05, 1e3)))
        else:
            logs.append(np.log(1000 + model.run.evaluations * (1 + (model.run.stop != "exact"))))
    return float(np.mean(logs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, help="the folder of problems.py")
    parser.add_argument("--names", nargs="+", choices=RANGES, default=list(RANGES), metavar="NAME")
    parser.add_argument("--generations", type=int, default=20)
    parser.add_argument("--pairs", type=int, default=8, help="of opposite steps, in a generation")
    parser.add_argument("--step", type=float, default=0.15, help="as a share of each range")
    parser.add_argument("--evaluations", type=int, default=300_000, help="of each fit")
    args = parser.parse_args()
    sys.path.insert(0, str(args.yardstick))
    from problems import Noise, read_laws

    laws = read_laws(Path(__file__).parent / "laws" / "development.csv")
    noises = [None, Noise("relative", 0.03), None, Noise("outliers", 0.03)]
    low, high = np.array([RANGES[name] for name in args.names]).T
    mean, rng = np.array([getattr(TUNED, name) for name in args.names]), np.random.default_rng(0)
    for generation in range(args.generations):
        steps = rng.normal(0, args.step, (args.pairs, len(mean))) * (high - low)
        trials, scores = np.clip(mean + np.r_[steps, -steps], low, high), []
        for trial in trials.tolist():
            vars(TUNED).update(zip(args.names, trial, strict=True))
            _common_rules.cache_clear()  # it holds the odds of breeding
            scores.append(score(laws, noises, generation, args.evaluations))
        mean = trials[np.argsort(scores)[: args.pairs]].mean(axis=0)
        tuned = dict(zip(args.names, mean.round(3).tolist(), strict=True))
        print(json.dumps({"generation": generation, "score": np.mean(scores)} | tuned), flush=True)


if __name__ == "__main__":
    main()
