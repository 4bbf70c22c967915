"""The theory with its slips mended. No constant here is fitted to a simulation.

Each curve is the parents' mean fitness, as a share of the optimum, in generations 0 to
`generations`.
"""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr
from scipy.stats import binom, halfnorm

from dimorph.studies.recombination.theory import UPPER_HALF_MEAN, Pairs

_NEGLIGIBLE = 1e-12  # a share of the population that is dropped, to keep the sums short
_QUANTILES = 100  # of the gap between α and β, which stand for all blocks


def block_flip_rate(block: int, mutation_rate: float) -> float:
    """Returns the chance that an odd number of a block's bits flip, which is about m·b."""
    return (1 - (1 - 2 * mutation_rate) ** block) / 2


def asexual(blocks: int, flip_rate: float, population: int, generations: int) -> np.ndarray:
    """Replaces equation 3 by a recursion on the whole distribution of fitness.

    Without crossover only the number of good blocks matters, so this serves every block size.
    The distribution's upper tail sets the pace, and a finite population has no endless tail: the
    classes that together hold less than one individual collect mutants, but do not multiply.
    """

    @cache
    def offspring(good: int) -> tuple[int, np.ndarray]:
        """Returns a child's least count of good blocks, and the chances from there on."""
        fewest_gains, gains = _binomial(blocks - good, flip_rate)
        fewest_losses, losses = _binomial(good, flip_rate)
        most_losses = fewest_losses + len(losses) - 1
        # The distribution of gains less losses is a convolution with the losses reversed.
        return good + fewest_gains - most_losses, np.convolve(gains, losses[::-1])

    # A class is a count of good blocks. `parents` and `children` hold the individuals in each.
    classes = np.arange(blocks + 1)
    parents = population * binom.pmf(classes, blocks, 0.5)
    curve = [0.5]
    for _ in range(generations):
        litters = parents + _drop_best(parents, 1.0)  # two children each, but one for the very best
        children = np.zeros(blocks + 1)
        for good in np.flatnonzero(parents > _NEGLIGIBLE * population).tolist():
            lowest, chances = offspring(good)
            children[lowest : lowest + len(chances)] += litters[good] * chances
        parents = children - _drop_best(children, population)  # the best children are kept
        curve.append(float(parents @ classes) / (population * blocks))
    return np.array(curve)


def _binomial(trials: int, rate: float) -> tuple[int, np.ndarray]:
    """Returns the lowest count that matters, and the chances from there on."""
    chances = binom.pmf(np.arange(trials + 1), trials, rate)
    first, last = np.flatnonzero(chances > _NEGLIGIBLE)[[0, -1]]
    return int(first), chances[first : last + 1].copy()


def _drop_best(counts: np.ndarray, number: float) -> np.ndarray:
    """Returns what is left of each class when `number` individuals are taken from the top."""
    # The reversed sum counts the individuals in each class and in all above it.
    return np.clip(np.cumsum(counts[::-1])[::-1] - number, 0, counts)


def sexual_linear(
    genome_length: int, mutation_rate: float, population: int, generations: int
) -> np.ndarray:
    """Replaces equation 5, adding the variance among parents, mutation and drift."""
    m, length = mutation_rate, genome_length
    fitness, variance = 0.5, 0.25 / length  # of the share of good bits in random genomes
    inbreeding = 0.0  # how much less often two parents differ at a bit than 2f(1 − f)
    curve = [fitness]
    for _ in range(generations):
        # Crossover: a child inherits half the variance, and gains some where its parents differ.
        differing = 2 * fitness * (1 - fitness) * (1 - inbreeding)
        variance = variance / 2 + differing / (4 * length)

        # Mutation flips each bit with the chance m. Drift then loses 1/N of the differences.
        fitness = fitness * (1 - 2 * m) + m
        variance = variance * (1 - 2 * m) ** 2 + m * (1 - m) / length
        differing = differing * (1 - 2 * m) ** 2 + 2 * m * (1 - m)
        kept = differing / (2 * fitness * (1 - fitness)) if 0 < fitness < 1 else 1.0
        inbreeding = 1 - kept * (1 - 1 / population)

        # Selection keeps the upper half of a Gaussian.
        fitness = min(fitness + UPPER_HALF_MEAN * math.sqrt(variance), 1.0)
        variance *= 1 - UPPER_HALF_MEAN**2
        curve.append(fitness)
    return np.array(curve)


def recombine(pairs: Pairs) -> Pairs:
    """Replaces equations 11 to 13: half of the time, both bits come from the same parent."""
    alpha, beta, gamma = pairs.alpha, pairs.beta, pairs.gamma
    # Otherwise the two bits are independent, and each is 0 with the chance α + γ.
    return Pairs((alpha + (alpha + gamma) ** 2) / 2, (beta + (beta + gamma) ** 2) / 2)


def mutate(pairs: Pairs, mutation_rate: float) -> Pairs:
    """Adds the step of mutation, which equations 11 to 16 leave out."""
    m = mutation_rate
    # The chances that neither bit flips and that both do, and the share that one flip turns into 00
    # (or into 11) from 01 and 10
    neither, both, one = (1 - m) ** 2, m**2, 2 * m * (1 - m) * pairs.gamma
    return Pairs(
        neither * pairs.alpha + both * pairs.beta + one,
        neither * pairs.beta + both * pairs.alpha + one,
    )


def select(pairs: Pairs, deviation: float) -> Pairs:
    """Replaces equations 14 and 15, and keeps α + β below 1.

    A block survives when the rest of the genome, whose count of good blocks has the standard
    deviation `deviation`, lifts its carrier above the median.
    """
    p = pairs.fitness
    # The chances that a good block and a bad one survive. They lie 1 - p above the mean and p below
    # it, and ndtr is the normal distribution function.
    good, bad = ndtr((1 - p) / deviation), ndtr(-p / deviation)
    factor = good / (p * good + (1 - p) * bad)
    return Pairs(pairs.alpha * factor, pairs.beta * factor)


def sexual_pairs(
    blocks: int, mutation_rate: float, population: int, generations: int
) -> np.ndarray:
    """Replaces equations 11 to 16, for blocks of two bits.

    Only chance breaks the tie between α and β, and by a different amount in each block. So this
    follows quantiles of α − β, and widens them each generation by the variance of drift.
    """
    quantiles = halfnorm.ppf((np.arange(_QUANTILES) + 0.5) / _QUANTILES)

    def drift(pairs: Pairs) -> Pairs:
        p, lead = pairs.fitness, pairs.alpha - pairs.beta
        variance = (p - lead**2) / population  # of the lead, in a multinomial sample
        lead = np.minimum(np.sqrt(lead**2 + quantiles**2 * variance), p)
        return Pairs((p + lead) / 2, (p - lead) / 2)

    pairs = Pairs(0.25, 0.25)
    covariance = 0.0  # between blocks: selection makes it negative (Bulmer's effect)
    curve = [pairs.fitness]
    for _ in range(generations):
        pairs = drift(pairs)
        # The slope of a child's block's fitness on that of one parent's block.
        heredity = np.mean(1 + (pairs.alpha - pairs.beta) ** 2 / pairs.fitness) / 4
        pairs = mutate(recombine(pairs), mutation_rate)
        # The variance of the count of good blocks, first as if they were independent.
        separate = max(blocks * np.mean(pairs.fitness * (1 - pairs.fitness)), _NEGLIGIBLE)
        # A child inherits it from each of two parents, through both blocks of a pair.
        covariance *= 2 * heredity**2
        variance = max(separate + covariance, _NEGLIGIBLE)
        pairs = select(pairs, separate / math.sqrt(variance))
        # Keeping the upper half of a Gaussian removes 2/π of its variance.
        covariance -= UPPER_HALF_MEAN**2 * variance
        curve.append(float(np.mean(pairs.fitness)))
    return np.array(curve)
