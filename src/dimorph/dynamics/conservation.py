"""Sums of states that the readings keep constant, and the equations that keep them so."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.series import LEAST_READINGS, Series
from dimorph.formula.system import System
from dimorph.formula.text import expression
from dimorph.formula.tree import Node, call, chained, exact, variable

MOST_WEIGHT, MOST_SUMS = 4, 20_000  # of a state in a sum; and the sums that are tested
MOST_SCATTER = 0.15  # of a conserved sum, as a share of its terms' spread
ENOUGH = 60  # rows. With fewer, some sum of smooth curves is that flat by chance.
CHANCE = 3.0  # standard errors, by which that scatter may pass its noise
MATTERS = 2.0  # times that scatter: the least that each of its terms must move
ROUNDING = 1e-6  # the share that is no scatter at all
SECOND = 6  # the variance of a second difference of unit noise


def conserved_sums(series: Series) -> list[NDArray]:
    """Returns the small whole weights of each conserved sum. The sums are independent."""
    d = series.dimension
    runs = []  # of the rows in which every state is read
    for run in series.runs:
        states = series.states[run]
        if len(complete := states[np.isfinite(states).all(axis=1)]) > 2:
            runs.append(complete)
    freedom = sum(len(run) - 1 for run in runs)  # each run's mean takes one degree of freedom
    # The greatest weight is as large as keeps the count of sums within its limit.
    greatest = min(MOST_WEIGHT, int(MOST_SUMS ** (1 / d)) - 1)
    if freedom < LEAST_READINGS or d < 2 or not greatest:
        return []
    # A row of weights for each sum. A common divisor would only repeat another row.
    sums = np.array([w for w in product(range(greatest + 1), repeat=d) if math.gcd(*w) == 1], float)
    kept: list[NDArray] = []
    for weights in _constant_sums(sums, runs, freedom):
        # A multiple of one that is kept would hide a trend in the rest, so it must lack a term.
        is_new = not any(weights[other > 0].all() for other in kept)
        # It must also be independent of those, and leave some state free to change.
        if is_new and len(kept) < np.linalg.matrix_rank([*kept, weights]) < d:
            kept.append(weights)
    return kept


def _constant_sums(sums: NDArray, runs: list[NDArray], freedom: int) -> NDArray:
    """Returns those rows of weights whose sum is constant in each run, the simplest first.

    Second differences tell a sum's noise, so one that scatters no more than that has no trend (the
    test of von Neumann 1941, with one more difference).
    """
    centred = np.vstack([run - run.mean(axis=0) for run in runs])
    second_steps = np.vstack([np.diff(run, 2, axis=0) for run in runs])
    # The variance of a sum with weights w is w'Cw, where C is the states' covariance.
    covariance = centred.T @ centred / freedom
    variances = np.vecdot(sums @ covariance, sums)
    noises = np.vecdot(sums @ (second_steps.T @ second_steps), sums) / len(second_steps) / SECOND
    term_variances = sums**2 * covariance.diagonal()
    shares = variances / term_variances.sum(axis=1)

    has_no_trend = (variances < noises * (1 + CHANCE / math.sqrt(freedom))) | (shares < ROUNDING**2)
    is_steady = shares < (MOST_SCATTER * min(freedom / ENOUGH, 1)) ** 2
    all_matter = ((term_variances > MATTERS**2 * variances[:, None]) | (sums == 0)).all(axis=1)
    passed = np.flatnonzero(has_no_trend & is_steady & all_matter)
    return sums[sorted(passed, key=lambda k: (sums[k].max(), sums[k].sum(), shares[k]))]


def conserving(system: System, weights: list[NDArray], series: Series) -> System:
    """Returns the system in which, for each conserved sum, one rate follows from the others.

    That is at best an intermediate's, which has the most terms: it both gains and loses.
    """
    sums = np.array(weights)
    ranges = np.ptp(series.box[: series.dimension], axis=1)
    changes = [series.filled[run.stop - 1] - series.filled[run.start] for run in series.runs]
    net_shares = np.abs(changes).max(axis=0)[: len(ranges)] / ranges  # 1 if it goes one way
    followers: list[int] = []
    # The followers are the states whose rates will follow. Those with the least net change come
    # first, and among equals those with the widest range.
    for j in np.lexsort((-ranges, net_shares.round(1))):
        if np.linalg.matrix_rank(sums[:, [*followers, j]]) > len(followers):
            followers.append(j)
    equations = [*system.equations]
    # Solves sums @ rates = 0 for the followers' rates, which gives each as a row of weights.
    for j, row in zip(followers, -np.linalg.solve(sums[:, followers], sums), strict=True):
        row[followers] = 0
        equations[j] = _weighted_sum(row.round(15), equations)  # without the solver's rounding
    return replace(system, tree=call(system.tree.op, *equations))


def text_of(weights: NDArray, states: tuple[str, ...]) -> str:
    """Returns a conserved sum as it is printed, such as 2*S + P."""
    return expression(_weighted_sum(weights, [*map(variable, range(len(states)))]), states)


def _weighted_sum(weights: NDArray, trees: list[Node]) -> Node:
    """Returns the sum of the trees, each times its weight."""
    pairs = zip(weights, trees, strict=True)
    return chained("+", [tree if w == 1 else call("*", exact(w), tree) for w, tree in pairs if w])
