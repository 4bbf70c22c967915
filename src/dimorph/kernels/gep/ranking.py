"""What mating and survival know of a population: costs, errors and genders, but no genes."""

from typing import NamedTuple

import numpy as np

from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.rng import Rng, below, uniform
from dimorph.kernels.rules import BY_CHANCE, BY_SIGN
from dimorph.kernels.workspace import Record


class Ranking(NamedTuple):
    """The first four arrays hold an entry for each slot, which an individual keeps for life."""

    costs: np.ndarray  # never NaN: a failure costs infinity
    errors: np.ndarray  # the signed error over each section
    genders: np.ndarray
    kin: np.ndarray  # equal for individuals that differ only in their constants
    order: np.ndarray  # the slots of the living, best first, then those kept for children
    # Scratch.
    pools: np.ndarray  # the living of each gender, best first
    pool_sizes: np.ndarray
    head_counts: np.ndarray  # of each gender, with those who are not in its pool
    spare: np.ndarray  # room for a list of slots


def new_ranking(population: int, children: int, genders: int, sections: int) -> Ranking:
    """Returns a ranking in which every slot costs infinity."""
    slots = population + children
    return Ranking(
        costs=np.full(slots, np.inf),
        errors=np.zeros((slots, sections)),
        genders=np.zeros(slots, int),
        kin=np.zeros(slots, np.uint64),
        order=np.arange(slots, dtype=int),
        pools=np.zeros((genders, slots), int),
        pool_sizes=np.zeros(genders, int),
        head_counts=np.zeros(genders, int),
        spare=np.zeros(slots, int),
    )


@inlined
def gender_of(errors: np.ndarray, slot: int, rules: Record, rng: Rng) -> int:
    """Returns a bit for each section, set where the individual undershoots. So a male is 1."""
    if rules.gender == BY_CHANCE:
        return below(rng, rules.genders)
    gender = 0
    if rules.gender == BY_SIGN:
        for section in range(rules.sections):
            error = errors[slot, section]
            # A coin decides if the error is 0 or not finite.
            undershoots = error > 0.0 if 0.0 < abs(error) < np.inf else uniform(rng) < 0.5
            gender |= int(undershoots) << section
    return gender


@helper
def fill_pools(ranking: Ranking, rules: Record, by_gender: bool) -> None:
    """Splits the living by gender, or puts them all in the first pool."""
    for gender in range(rules.genders):
        ranking.pool_sizes[gender] = 0
    for rank in range(rules.population):
        slot = ranking.order[rank]
        gender = ranking.genders[slot] if by_gender else 0
        ranking.pools[gender, ranking.pool_sizes[gender]] = slot
        ranking.pool_sizes[gender] += 1


@inlined
def best_of(count: int, size: int, rng: Rng) -> int:
    """Returns the least of `size` ranks drawn from `count` with replacement, in one draw."""
    # The least of n uniform numbers is distributed as 1 - U^(1/n).
    return min(int(count * (1.0 - uniform(rng) ** (1.0 / size))), count - 1)


@inlined
def _end_of_tie(costs: np.ndarray, pool: np.ndarray, rank: int, limit: int) -> int:
    """Returns the last rank on the way to `limit` that has the same cost.

    Its step doubles within the tie and halves beyond, since a converged population is one long tie.
    """
    cost = costs[pool[rank]]
    direction, step = 1 if limit > rank else -1, 1
    while step:
        if step <= abs(limit - rank) and costs[pool[rank + direction * step]] == cost:
            rank += direction * step
            step *= 2
        else:
            step //= 2
    return rank


@helper
def break_tie(
    costs: np.ndarray, pool: np.ndarray, rank: int, first: int, end: int, rng: Rng
) -> int:
    """Returns any rank from `first` to before `end` with the same cost, as a tournament would."""
    low, high = _end_of_tie(costs, pool, rank, first), _end_of_tie(costs, pool, rank, end - 1)
    return low + below(rng, high - low + 1)


@helper
def merge(ranking: Ranking, first: int, middle: int, end: int) -> None:
    """Merges two sorted runs of `order`."""
    costs, order, spare = ranking.costs, ranking.order, ranking.spare
    i, j = first, middle
    for k in range(first, end):
        from_first = j == end or (i < middle and costs[order[i]] <= costs[order[j]])
        spare[k] = order[i if from_first else j]
        i += from_first
        j += not from_first
    for k in range(first, end):
        order[k] = spare[k]


@helper
def sort(ranking: Ranking, first: int, end: int) -> None:
    """Sorts a stretch of `order` by cost, and keeps equal ones in their order."""
    run = 1
    while run < end - first:
        for start in range(first, end - run, 2 * run):
            merge(ranking, start, start + run, min(start + 2 * run, end))
        run *= 2
