"""The settings of each experiment, by its name."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dimorph.studies.recombination.model import Setting, with_each

Plan = dict[str, list[Setting]]

BLOCK_SIZES = (2, 5, 10, 15, 25)
MUTATION_RATES = (0.00001, 0.0001, 0.00025, 0.006)
_BOTH = ("none", "uniform")


def _usual_length(block: int) -> int:
    return 1000 if block == 1 else 100 * block


def _grid(
    crossovers: Iterable[str], blocks: Iterable[int], rates: Iterable[float], *size: Any
) -> list[Setting]:
    """`size` is the rest of a `Setting`, from the population on."""
    return [
        Setting(crossover, b, _usual_length(b), m, *size)
        for crossover in crossovers
        for m in rates
        for b in blocks
    ]


def one_setting(
    block: int | None, length: int | None, rate: float | None, crossover: str | None, *size: Any
) -> Plan:
    """With and without sex. What is None is as in the paper's model."""
    block = 1 if block is None else block
    length = _usual_length(block) if length is None else length
    return {"setting": with_each([crossover or "uniform", "none"], block, length, rate, *size)}


def paper(*size: int) -> Plan:
    return {
        "figure1": _grid(_BOTH, [1], [0.00025, 0.006], *size),
        "figure2": _grid(_BOTH, BLOCK_SIZES, MUTATION_RATES, *size),
    }


def extended(population: int, generations: int) -> Plan:
    """What the paper only conjectures, and crossover that keeps blocks whole."""
    size, on_plateau = (population, generations), (["uniform"], BLOCK_SIZES, [0.00001])
    return {
        "fixed_mb": [
            Setting(crossover, b, _usual_length(b), product / b, *size)
            for product in (0.0005, 0.005)
            for b in BLOCK_SIZES
            for crossover in _BOTH
        ],
        # Each run lasts well past a fitness of 0.8, if it gets there at a useful pace.
        "information": [
            Setting(crossover, 1, length, flips / length, population, time)
            for length in (100, 300, 1000, 3000, 10_000)
            for crossover, time in (("none", length // 2), ("uniform", 3 * math.isqrt(length)))
            for flips in (0.25, 0.5, 1, 2)
        ],
        "plateau": [
            setting
            for parents in (50, 100, 200, 500, 1000)
            for setting in _grid(*on_plateau, parents, 2 * generations)
        ],
        "clones": [replace(setting, clones=True) for setting in _grid(*on_plateau, *size)],
        # mG doubles from 1/128 to past what either kind bears. High rates are slow to simulate.
        "mutation_rates": [
            Setting(crossover, b, G, 2**k / G, *size)
            for b, G, top in ((1, 100, 4), (1, 1000, 5), (2, 200, 4), (5, 500, 3), (25, 2500, 3))
            for crossover in _BOTH
            for k in range(-7, top + 1)
        ],
        "no_mutation": _grid(_BOTH, (1, *BLOCK_SIZES), [0.0], *size),
        "remedy": _grid((*_BOTH, "block"), BLOCK_SIZES, MUTATION_RATES, *size),
    }
