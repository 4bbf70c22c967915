"""Who makes room: for children, and in a flood for strangers."""

import math

from dimorph.kernels.gep.ranking import Ranking, best_of, break_tie, fill_pools, merge, sort
from dimorph.kernels.jit import helper
from dimorph.kernels.rng import Rng
from dimorph.kernels.simd.lanes import copy_array, either
from dimorph.kernels.workspace import Record


@helper
def _largest_gender(ranking: Ranking, rules: Record) -> int:
    """Returns the most numerous gender with someone old to spare besides its best, or else -1."""
    largest, most = -1, 0
    for gender in range(rules.genders):  # no branch: balanced genders would make it a coin toss
        count = either(ranking.pool_sizes[gender] > 1, ranking.head_counts[gender], 0)
        largest = either(count > most, gender, largest)
        most = max(most, count)
    return largest


@helper
def _displace_kin(ranking: Ranking, children: int, rules: Record) -> None:
    """Gives an infinite cost to all but the best of those who differ only in their constants."""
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
def _close_ranks(ranking: Ranking, newcomers: int, rules: Record) -> None:
    """Frees the slots after the living, and ranks the newcomers in `spare` among the survivors."""
    order = ranking.order
    for rank in range(rules.population, len(order)):
        ranking.costs[order[rank]] = math.inf
        ranking.genders[order[rank]] = -1  # marks the slot as free
    # Those who were replaced still stand among the living. Move the others up over them.
    survivors = 0
    for rank in range(rules.population):
        order[survivors] = order[rank]
        survivors += ranking.genders[order[rank]] >= 0
    for k in range(newcomers):
        order[survivors + k] = ranking.spare[k]
    sort(ranking, survivors, rules.population)
    merge(ranking, 0, survivors, rules.population)


@helper
def accept(ranking: Ranking, children: int, rules: Record, rng: Rng) -> None:
    """Lets each child replace the loser of a tournament among the old who are left.

    The children are the first `children` slots after the living. In a contest, a child must
    also be better than that loser.
    """
    costs, order = ranking.costs, ranking.order
    if rules.contest:
        _displace_kin(ranking, children, rules)
    balance = rules.balance_replacement and rules.genders > 1
    fill_pools(ranking, rules, balance)
    copy_array(ranking.head_counts, ranking.pool_sizes)
    newcomers = 0
    for rank in range(rules.population, rules.population + children):
        child, gender = order[rank], _largest_gender(ranking, rules)
        if gender < 0 or (rules.contest and costs[child] == math.inf):
            continue
        pool, count = ranking.pools[gender], ranking.pool_sizes[gender]
        # It is a tournament counted from the worst end, which leaves out the pool's best.
        loser = count - 1 - best_of(count - 1, rules.tournament, rng)
        if rules.contest and costs[pool[loser]] < costs[child]:
            continue
        tied = break_tie(costs, pool, loser, 1, count, rng)
        # The loser's slot goes to a later child, and the loser leaves its pool.
        order[rank] = pool[tied]
        ranking.spare[newcomers] = child
        newcomers += 1
        pool[tied] = pool[loser]  # the gap to close is then near the pool's end
        for k in range(loser, count - 1):
            pool[k] = pool[k + 1]
        ranking.pool_sizes[gender] -= 1
        ranking.head_counts[gender] -= 1
        ranking.head_counts[ranking.genders[child] if balance else 0] += 1
    _close_ranks(ranking, newcomers, rules)


@helper
def flood(ranking: Ranking, rules: Record) -> int:
    """Lists the worse share of each gender whose costs have grown alike, in `ranking.spare`.

    Returns how many it listed.
    """
    fill_pools(ranking, rules, rules.genders > 1)
    drowned = 0
    for gender in range(rules.genders):
        pool, count = ranking.pools[gender], ranking.pool_sizes[gender]
        finite, total, squares = 0, 0.0, 0.0
        while finite < count and ranking.costs[pool[finite]] < math.inf:
            cost = ranking.costs[pool[finite]]
            total += cost
            squares += cost**2
            finite += 1
        mean = total / finite
        # The costs are alike if their standard deviation is below that share of their mean.
        if squares / finite - mean**2 < (rules.flood_threshold * mean) ** 2:
            for rank in range(max(1, count - int(rules.flood_share * count)), count):
                ranking.spare[drowned] = pool[rank]
                drowned += 1
    return drowned
