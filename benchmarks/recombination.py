"""Speed of the bit-string model, and accuracy of its corrected theory, on one core.

python benchmarks/recombination.py
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dimorph.studies.recombination import Setting, run_settings
from dimorph.studies.recombination.model import simulate
from dimorph.studies.recombination.tables import predict

CASES = [
    Setting(crossover, block, 2500, rate, generations=200)
    for crossover in ("none", "uniform")
    for block in (1, 25)
    for rate in (0.0001, 0.006)
]


def plain_numpy(setting: Setting) -> None:
    """The same model on arrays of booleans."""
    rng = np.random.default_rng(0)
    size, length = setting.population, setting.genome_length
    parents = rng.integers(2, size=(size, length), dtype=bool)
    for _ in range(setting.generations):
        if setting.crossover == "none":
            children = parents.repeat(2, axis=0)
        else:
            mothers, fathers = rng.permutation(size).reshape(2, -1).repeat(4, axis=1)
            mask = rng.integers(2, size=(2 * size, length), dtype=bool)
            children = (parents[mothers] & mask) | (parents[fathers] & ~mask)
        children ^= rng.random(children.shape, np.float32) < setting.mutation_rate
        good = children
        if setting.block > 1:
            good = np.logical_xor.reduce(children.reshape(2 * size, -1, setting.block), axis=2)
        scores = good.sum(axis=1) + rng.random(2 * size)
        parents = children[np.argpartition(scores, size)[size:]]


def seconds_a_generation(run: Callable[[Setting], object], setting: Setting) -> float:
    start = time.perf_counter()
    run(setting)
    return (time.perf_counter() - start) / setting.generations


def speed() -> None:
    packed = partial(simulate, seed=0, run=0)
    packed(CASES[0])  # compiles
    print("kind      b       m  generations/s  NumPy's  ratio  time at 10 G")
    for case in CASES:
        contestants = [
            (packed, case),
            (plain_numpy, replace(case, generations=10)),
            (packed, replace(case, genome_length=25_000)),
        ]
        rounds = [[seconds_a_generation(*each) for each in contestants] for _ in range(5)]
        ours, plain, longer = np.min(rounds, axis=0)
        print(
            f"{case.crossover:8} {case.block:2} {case.mutation_rate:7} {1 / ours:14,.0f} "
            f"{1 / plain:8.0f} {plain / ours:5.0f}× {longer / ours:12.1f}×"
        )


def accuracy() -> None:
    print("\nLargest gap between the corrected theory and the mean of five runs, for seeds 0 to 9")
    for crossover in ("none", "uniform"):
        for flips in (0.25, 6):
            setting = Setting(crossover, 1, 1000, flips / 1000)
            curve = predict(setting)["corrected"]
            outcomes = [run_settings([setting], seed=seed, n_jobs=1)[0] for seed in range(10)]
            gaps = [np.abs(curve - outcome.fitness.mean(axis=0)).max() for outcome in outcomes]
            print(f"{setting.crossover:8} mG = {flips:<4} {min(gaps):.3f} to {max(gaps):.3f}")


if __name__ == "__main__":
    speed()
    accuracy()
