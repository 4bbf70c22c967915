"""Tunes the numbers in `dimorph/hyperparameters.py` again, by an evolution strategy.

    python benchmarks/tune.py YARDSTICK [--names NAME ...] [--generations 20]

A setting is scored on the development laws, clean and noisy, at equal evaluations. All settings of
a generation get the same rows and seeds, and each generation gets new ones. It prints each
generation's mean, to be checked on laws/unseen.csv before it is written into the file.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from arrays import find_formulas

from dimorph.evolution.island import _common_rules
from dimorph.hyperparameters import TUNED

# Any number that is not listed is a probability.
RANGES = dict.fromkeys(vars(TUNED), (0, 1)) | {
    "change_symbol": (0, 0.3),
    "wrap_subtree": (0, 0.4),
    "join_subtree": (0, 0.2),
    "hoist_subtree": (0, 0.2),
    "product_link": (0.1, 6),
    "sum_link": (0.1, 6),
    "inverse_link": (0.1, 6),
    "root_link": (0.1, 6),
    "outer_link": (0.1, 6),
    "least_parsimony": (0.5, 4),
    "parsimony_span": (0, 2),
    "least_room": (10, 40),
    "most_room": (30, 60),
    "patience": (500, 20_000),
    "local_search_gap": (20, 500),
    "migration_margin": (0, 12),
    "local_search_margin": (-1, 12),
    "prior_weight": (0.5, 2),
    "node_cost": (0.01, 1),
    "constant_cost": (0, 3),
    "signal_share": (0.01, 4),
    "coincidence_cost": (2, 7),
    "relative_noise_cost": (0, 4),
    "mixed_noise_cost": (1, 6),
    "imagined_readings": (0.2, 8),
    "classifier_discount": (0, 0.6),
    "pole_cost": (0, 0.3),
    "near_pole_cost": (0, 10),
    "evidence_temper": (0.2, 1),
    "unmet_base": (-12, 0),
    "unmet_growth": (0, 0.4),
    "smooth_cost": (-5, 10),
    "precision_favours_law": (0, 6),
    "ridge_optimism": (0, 1),
    "search_optimism": (0, 2),
    "node_worth": (0, 0.005),
    "node_worth_few": (0, 0.3),
    "node_worth_variance": (0, 5e-4),
}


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
