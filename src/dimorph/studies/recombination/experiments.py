"""The settings of each experiment, by its name."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from dimorph.studies.recombination.model import Setting, usual_setting

Plan = dict[str, list[Setting]]

BLOCK_SIZES = (2, 5, 10, 15, 25)
MUTATION_RATES = (0.00001, 0.0001, 0.00025, 0.006)
_BOTH = ("none", "uniform")


def _grid(
    crossovers: Iterable[str], blocks: Iterable[int], rates: Iterable[float], *size: int
) -> list[Setting]:
    """Lists every combination, at the paper's lengths. `size` is as for `usual_setting`."""
    combinations = product(crossovers, rates, blocks)
    return [usual_setting(crossover, b, None, m, *size) for crossover, m, b in combinations]


def paper(*size: int) -> Plan:
    """Returns the settings of the paper's two figures, at this population and these generations."""
    return {
        "figure1": _grid(_BOTH, [1], [0.00025, 0.006], *size),
        "figure2": _grid(_BOTH, BLOCK_SIZES, MUTATION_RATES, *size),
    }


def extended(population: int, generations: int) -> Plan:
    """Returns the settings that test the paper's conjectures, and crossover of whole blocks."""
    size = population, generations
    # The crossovers, the blocks and the rates for `_grid`
    on_plateau = ["uniform"], BLOCK_SIZES, [0.00001]
    return {
        # As in the paper, b is the block size, G the genome's length and m the mutation rate.
        "fixed_mb": [
            usual_setting(crossover, b, None, mb / b, *size)
            for mb, b, crossover in product((0.0005, 0.005), BLOCK_SIZES, _BOTH)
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
            for k in range(-7, top + 1)  # mG is 2**k
        ],
        "no_mutation": _grid(_BOTH, (1, *BLOCK_SIZES), [0.0], *size),
        "remedy": _grid((*_BOTH, "block"), BLOCK_SIZES, MUTATION_RATES, *size),
    }
