"""Who mates with whom."""

import math

import numpy as np

from dimorph.kernels.gep.ranking import Ranking, best_of, break_tie, fill_pools
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.rng import Rng, below
from dimorph.kernels.simd.lanes import popcount
from dimorph.kernels.workspace import Record


@inlined
def _swap(parents: np.ndarray, i: int, j: int) -> None:
    parents[i], parents[j] = parents[j], parents[i]


@helper
def _most_opposite(pool_sizes: np.ndarray, gender: int, rules: Record) -> int:
    """Returns the living gender whose signs differ in the most sections, or else its own."""
    opposite = rules.genders - 1 - gender  # with every section's bit flipped
    if pool_sizes[opposite]:
        return opposite
    best, most = gender, 0
    for other in range(rules.genders):
        differing = popcount(other ^ gender)
        if pool_sizes[other] and differing > most:
            best, most = other, differing
    return best


@helper
def _hold_tournaments(ranking: Ranking, parents: np.ndarray, rules: Record, rng: Rng) -> None:
    """Fills `parents` with the winners of tournaments.

    In separate ones the genders take turns, each beside its opposite, so two get half each.
    """
    separate = rules.separate_tournaments and rules.genders > 1
    fill_pools(ranking, rules, separate)
    # The count of genders is a power of two, so `& (genders - 1)` takes a remainder.
    gender = turn = below(rng, rules.genders) if separate else 0
    for k in range(len(parents)):
        if separate and k % 2:
            gender = _most_opposite(ranking.pool_sizes, gender, rules)
        elif separate:
            turn = (turn + 1) & (rules.genders - 1)
            while not ranking.pool_sizes[turn]:
                turn = (turn + 1) & (rules.genders - 1)
            gender = turn
        count, pool = ranking.pool_sizes[gender], ranking.pools[gender]
        # An even gender is female.
        size = rules.female_tournament if separate and gender % 2 == 0 else rules.tournament
        rank = break_tie(ranking.costs, pool, best_of(count, size, rng), 0, count, rng)
        parents[k] = pool[rank]


@helper
def _leftover(errors: np.ndarray, a: int, b: int) -> float:
    """Returns how much error remains when two individuals' errors are added."""
    total = 0.0
    for section in range(errors.shape[1]):
        total += (errors[a, section] + errors[b, section]) ** 2
    return total if total < math.inf else math.inf  # also for NaN


@helper
def _choose_mates(ranking: Ranking, parents: np.ndarray, rules: Record) -> None:
    """Lets the fittest of the next few winners choose the mate that best cancels its error."""
    across = rules.genders > 1 and rules.cross_mating
    for k in range(0, len(parents) - 1, 2):
        end = min(len(parents), k + 2 * rules.mate_choice)
        fittest = k
        for other in range(k, end):
            if ranking.costs[parents[other]] < ranking.costs[parents[fittest]]:
                fittest = other
        _swap(parents, k, fittest)
        chooser = parents[k]
        best, least = k + 1, math.nan
        for other in range(k + 1, end):
            if across and ranking.genders[parents[other]] == ranking.genders[chooser]:
                continue
            leftover = _leftover(ranking.errors, chooser, parents[other])
            if not leftover >= least:  # so the first is taken, even if it failed
                best, least = other, leftover
        _swap(parents, k + 1, best)


@helper
def _pair_across(genders: np.ndarray, parents: np.ndarray) -> None:
    """Pairs winners of different genders for as long as there are any."""
    other = 0
    for k in range(0, len(parents) - 1, 2):
        other = max(other, k + 1)  # all that the last search passed over are of one gender
        while other < len(parents) and genders[parents[other]] == genders[parents[k]]:
            other += 1
        if other == len(parents):
            return
        _swap(parents, k + 1, other)


@helper
def select_parents(ranking: Ranking, parents: np.ndarray, rules: Record, rng: Rng) -> None:
    """Fills `parents` with slots. Each even entry mates with the next."""
    _hold_tournaments(ranking, parents, rules, rng)
    if rules.genders > 1 and not rules.cross_mating:
        for k in range(len(parents) - 1, 0, -1):  # Fisher and Yates's shuffle
            _swap(parents, k, below(rng, k + 1))
    elif rules.genders > 1 and not rules.separate_tournaments:
        _pair_across(ranking.genders, parents)
    if rules.mate_choice > 1:
        _choose_mates(ranking, parents, rules)
