"""Who makes room: for children, and in a flood for strangers."""

import math

import numpy as np

from dimorph.kernels.gep.ranking import Ranking, best_of, break_tie, fill_pools, merge, sort
from dimorph.kernels.jit import helper
from dimorph.kernels.workspace import Record


@helper
def _largest_gender(counts: np.ndarray) -> int:
    """The most numerous gender that has someone old to spare, or -1. Its best is not spare."""
    largest, most = -1, 0
    for gender in range(counts.shape[1]):  # no branch: balanced genders would make it a coin toss
        count = counts[1, gender] * (counts[0, gender] > 1)
        largest, most = largest + (gender - largest) * (count > most), max(most, count)
    return largest


@helper
def _displace_kin(ranking: Ranking, children: int, rules: Record) -> None:
    """Of individuals that differ only in their constants, all but the best lose their cost."""
    costs, order, kin = ranking.costs, ranking.order, ranking.kin
    for rank in range(rules.population, rules.population + children):
        child = order[rank]
        if costs[child] == math.inf:
            continue
        for other in range(len(kin)):
            if kin[other] == kin[child] and other != child and costs[other] < math.inf:
                costs[other if costs[child] < costs[other] else child] = math.inf
    sort(ranking, 0, rules.population)


@helper
def accept(ranking: Ranking, children: int, rules: Record, rng: np.ndarray) -> None:
    """Each child replaces the loser of a tournament among the old who are left.

    The children are the first `children` slots after the living. In a contest, a child must
    also be better than that loser.
    """
    costs, order, counts = ranking.costs, ranking.order, ranking.counts
    if rules.contest:
        _displace_kin(ranking, children, rules)
    balance = rules.balance_replacement and rules.genders > 1
    fill_pools(ranking, rules, balance)
    for gender in range(rules.genders):
        counts[1, gender] = counts[0, gender]
    placed, newcomers = 0, ranking.pools[-1]
    for rank in range(rules.population, rules.population + children):
        child, gender = order[rank], _largest_gender(counts)
        if gender < 0 or (rules.contest and costs[child] == math.inf):
            continue
        pool, count = ranking.pools[gender], counts[0, gender]
        loser = count - 1 - best_of(count - 1, rules.tournament, rng)
        if rules.contest and costs[pool[loser]] < costs[child]:
            continue
        tied = break_tie(costs, pool, loser, 1, count, rng)
        order[rank], newcomers[placed] = pool[tied], child
        pool[tied] = pool[loser]  # the gap to close is then near the pool's end
        placed += 1
        for k in range(loser, count - 1):
            pool[k] = pool[k + 1]
        counts[0, gender] -= 1
        counts[1, gender] -= 1
        counts[1, ranking.genders[child] if balance else 0] += 1

    for rank in range(rules.population, len(order)):
        costs[order[rank]] = math.inf
        ranking.genders[order[rank]] = -1
    survivors = 0
    for rank in range(rules.population):
        order[survivors] = order[rank]
        survivors += ranking.genders[order[rank]] >= 0
    for k in range(placed):
        order[survivors + k] = newcomers[k]
    sort(ranking, survivors, rules.population)
    merge(ranking, 0, survivors, rules.population)


@helper
def flood(ranking: Ranking, rules: Record) -> int:
    """Lists the worse share of each gender whose costs have grown alike, in the spare pool.

    Returns how many it listed.
    """
    fill_pools(ranking, rules, rules.genders > 1)
    drowned = 0
    for gender in range(rules.genders):
        pool, count = ranking.pools[gender], ranking.counts[0, gender]
        finite, total, squares = 0, 0.0, 0.0
        while finite < count and ranking.costs[pool[finite]] < math.inf:
            total += ranking.costs[pool[finite]]
            squares += ranking.costs[pool[finite]] ** 2
            finite += 1
        mean = total / finite
        if squares / finite - mean**2 < (rules.flood_threshold * mean) ** 2:
            for rank in range(max(1, count - int(rules.flood_share * count)), count):
                ranking.pools[-1, drowned] = pool[rank]
                drowned += 1
    return drowned
