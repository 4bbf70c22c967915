"""The paper's equations 2 to 16, as printed. `corrected` holds the versions that fit.

A fitness f is a share of the optimum. G is the genome's length and m the mutation rate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

UPPER_HALF_MEAN = math.sqrt(2 / math.pi)  # of a standard Gaussian, whose 75th percentile is 0.674


def asexual_step(fitness: float, genome_length: int, mutation_rate: float) -> float:
    """Returns the next generation's fitness under mutation alone, by equations 2 and 3."""
    m = mutation_rate
    return fitness * (1 - 2 * m) + m + UPPER_HALF_MEAN * math.sqrt(m * (1 - m) / genome_length)


def sexual_step_as_printed(fitness: float, genome_length: int) -> float:
    """Returns the next fitness by equations 4 and 5, which add a count of bits to a share."""
    return fitness + math.sqrt(fitness * (1 - fitness) * genome_length / math.pi)


def sexual_step(fitness: float, genome_length: int) -> float:
    """Returns the next fitness with equation 5's step divided by G, so that it is a share too."""
    return fitness + math.sqrt(fitness * (1 - fitness) / (math.pi * genome_length))


def iterate(generations: int, step: Callable[..., float], *setting: float) -> np.ndarray:
    """Returns the fitness in generations 0 to `generations`, from one half, and capped at 1."""
    curve = [0.5]
    for _ in range(generations):
        curve.append(min(step(curve[-1], *setting), 1.0))
    return np.array(curve)


class Pairs(NamedTuple):
    """Equations 7 to 10: how common each block of two bits is. Here 00 and 11 are the good ones."""

    alpha: float  # 00
    beta: float  # 11

    @property
    def fitness(self) -> float:
        """The share of good blocks."""
        return self.alpha + self.beta

    @property
    def gamma(self) -> float:
        """The share of 01, and that of 10, by equation 16."""
        return (1 - self.fitness) / 2


def recombine(pairs: Pairs) -> Pairs:
    """Breeds by equations 11 to 13, which draw each bit from the whole population."""
    return Pairs((pairs.alpha + pairs.gamma) ** 2, (pairs.beta + pairs.gamma) ** 2)


def select(pairs: Pairs, blocks: int) -> Pairs:
    """Selects by equations 14 and 15, which can push the fitness past 1."""
    p = pairs.fitness
    factor = 1 + UPPER_HALF_MEAN * math.sqrt(max(1 - p, 0) / (p * blocks))
    return Pairs(pairs.alpha * factor, pairs.beta * factor)


def sexual_pairs(blocks: int, generations: int, imbalance: float = 0.0) -> np.ndarray:
    """Repeats equations 11 to 16, from random genomes in which α − β is `imbalance`."""
    pairs = Pairs(0.25 + imbalance / 2, 0.25 - imbalance / 2)
    curve = [pairs.fitness]
    for _ in range(generations):
        pairs = select(recombine(pairs), blocks)
        curve.append(pairs.fitness)
    return np.array(curve)
