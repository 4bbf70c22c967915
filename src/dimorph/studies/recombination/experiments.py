"""The settings of each experiment, and their results by name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from dimorph.studies.recombination.model import Setting
from dimorph.studies.recombination.outcome import Outcome, summarize

Plan = dict[str, list[Setting]]
Results = Mapping[str, list[Outcome]]

BLOCK_SIZES = (2, 5, 10, 15, 25)
MUTATION_RATES = (0.00001, 0.0001, 0.00025, 0.006)
_BOTH = ("none", "uniform")


def summaries(results: Results) -> list[dict[str, Any]]:
    return [
        {"experiment": name, **summarize(outcome)}
        for name, outcomes in results.items()
        for outcome in outcomes
    ]


def _usual_length(block: int) -> int:
    return 1000 if block == 1 else 100 * block


def _grid(
    base: Setting, crossovers: Iterable[str], blocks: Iterable[int], rates: Iterable[float]
) -> list[Setting]:
    return [
        replace(base, crossover=kind, block=b, genome_length=_usual_length(b), mutation_rate=m)
        for kind in crossovers
        for m in rates
        for b in blocks
    ]


def _linear(population: int, generations: int) -> Setting:
    return Setting("none", 1, _usual_length(1), 0.0, population, generations)


def one_setting(
    block: int,
    genome_length: int | None,
    mutation_rate: float | None,
    crossover: str,
    population: int,
    generations: int,
) -> Plan:
    length = _usual_length(block) if genome_length is None else genome_length
    sexual = Setting(crossover, block, length, 0.0, population, generations)
    rate = 1 / (4 * length) if mutation_rate is None else mutation_rate
    sexual = replace(sexual, mutation_rate=rate)
    return {"setting": [sexual, replace(sexual, crossover="none")]}


def paper(population: int, generations: int) -> Plan:
    base = _linear(population, generations)
    return {
        "figure1": _grid(base, _BOTH, [1], [0.00025, 0.006]),
        "figure2": _grid(base, _BOTH, BLOCK_SIZES, MUTATION_RATES),
    }


def extended(population: int, generations: int) -> Plan:
    """What the paper only conjectures, and crossover that keeps blocks whole."""
    base = _linear(population, generations)
    return {
        "fixed_mb": [
            setting
            for product in (0.0005, 0.005)
            for b in BLOCK_SIZES
            for setting in _grid(base, _BOTH, [b], [product / b])
        ],
        "information": _information(base),
        "plateau": [
            replace(setting, population=size, generations=2 * generations)
            for size in (50, 100, 200, 500, 1000)
            for setting in _grid(base, ["uniform"], BLOCK_SIZES, [0.00001])
        ],
        "clones": _grid(replace(base, clones=True), ["uniform"], BLOCK_SIZES, [0.00001]),
        "mutation_rates": _mutation_rates(base),
        "no_mutation": _grid(base, _BOTH, (1, *BLOCK_SIZES), [0.0]),
        "remedy": _grid(base, (*_BOTH, "block"), BLOCK_SIZES, MUTATION_RATES),
    }


def _information(base: Setting) -> list[Setting]:
    """Each run lasts well past a fitness of 0.8, if it gets there at a useful pace."""
    return [
        Setting(crossover, 1, length, flips / length, base.population, generations)
        for length in (100, 300, 1000, 3000, 10_000)
        for crossover, generations in (("none", length // 2), ("uniform", 3 * math.isqrt(length)))
        for flips in (0.25, 0.5, 1, 2)
    ]


def _mutation_rates(base: Setting) -> list[Setting]:
    """mG doubles from 1/128 to past what either kind bears. High rates are slow to simulate."""
    return [
        replace(base, crossover=kind, block=b, genome_length=length, mutation_rate=2**k / length)
        for b, length, top in ((1, 100, 4), (1, 1000, 5), (2, 200, 4), (5, 500, 3), (25, 2500, 3))
        for kind in _BOTH
        for k in range(-7, top + 1)
    ]
