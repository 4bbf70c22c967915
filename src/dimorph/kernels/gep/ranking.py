"""What mating and survival know of a population: costs, errors and genders, but no genes."""

from typing import NamedTuple

import numpy as np

from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.rng import below, uniform
from dimorph.kernels.rules import BY_CHANCE, BY_SIGN
from dimorph.kernels.workspace import Record


class Ranking(NamedTuple):
    """The first four hold an entry for each slot. An individual keeps its slot for life."""

    costs: np.ndarray  # never NaN: a failure costs infinity
    errors: np.ndarray  # the signed error over each section
    genders: np.ndarray
    kin: np.ndarray  # equal for individuals that differ only in their constants
    order: np.ndarray  # the slots of the living, best first, then those kept for children
    pools: np.ndarray  # scratch: the living of each gender, best first, and a spare row
    counts: np.ndarray  # scratch: the length of each pool, and each gender's head count


def new_ranking(population: int, children: int, genders: int, sections: int) -> Ranking:
    slots = population + children
    return Ranking(
        costs=np.full(slots, np.inf),
        errors=np.zeros((slots, sections)),
        genders=np.zeros(slots, np.int64),
        kin=np.zeros(slots, np.uint64),
        order=np.arange(slots, dtype=np.int64),
        pools=np.zeros((genders + 1, slots), np.int64),
        counts=np.zeros((2, genders), np.int64),
    )


@inlined
def gender_of(errors: np.ndarray, slot: int, rules: Record, rng: np.ndarray) -> int:
    """A bit for each section, set where the individual undershoots. So a male is 1."""
    if rules.gender == BY_CHANCE:
        return below(rng, rules.genders)
    gender = 0
    if rules.gender == BY_SIGN:
        for section in range(rules.sections):
            error = errors[slot, section]
            signed = 0.0 < abs(error) < np.inf
            gender |= int(error > 0.0 if signed else uniform(rng) < 0.5) << section
    return gender


@helper
def fill_pools(ranking: Ranking, rules: Record, by_gender: bool) -> None:
    """Splits the living by gender, or puts them all in the first pool."""
    for gender in range(rules.genders):
        ranking.counts[0, gender] = 0
    for rank in range(rules.population):
        slot = ranking.order[rank]
        gender = ranking.genders[slot] if by_gender else 0
        ranking.pools[gender, ranking.counts[0, gender]] = slot
        ranking.counts[0, gender] += 1


@inlined
def best_of(count: int, size: int, rng: np.ndarray) -> int:
    """The least of `size` ranks drawn with replacement from `count`, by one random number."""
    return min(int(count * (1.0 - uniform(rng) ** (1.0 / size))), count - 1)


@helper
def break_tie(
    costs: np.ndarray, pool: np.ndarray, rank: int, first: int, end: int, rng: np.ndarray
) -> int:
    """Any rank from `first` to before `end` with the same cost, as a real tournament would give."""
    cost = costs[pool[rank]]
    low = high = rank
    step = 1
    while step:  # gallops, since a converged population is one long tie
        if low - step >= first and costs[pool[low - step]] == cost:
            low, step = low - step, 2 * step
        else:
            step //= 2
    step = 1
    while step:
        if high + step < end and costs[pool[high + step]] == cost:
            high, step = high + step, 2 * step
        else:
            step //= 2
    return low + below(rng, high - low + 1)


@helper
def merge(ranking: Ranking, first: int, middle: int, end: int) -> None:
    """Merges two sorted runs of `order`."""
    costs, order, spare = ranking.costs, ranking.order, ranking.pools[-1]
    i, j = first, middle
    for k in range(first, end):
        left = j == end or (i < middle and costs[order[i]] <= costs[order[j]])
        spare[k] = order[i if left else j]
        i, j = i + left, j + (not left)
    for k in range(first, end):
        order[k] = spare[k]


@helper
def sort(ranking: Ranking, first: int, end: int) -> None:
    run = 1
    while run < end - first:
        for start in range(first, end - run, 2 * run):
            merge(ranking, start, start + run, min(start + 2 * run, end))
        run *= 2
