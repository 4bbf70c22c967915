"""Sums of states that the readings keep constant, and the equations that keep them so."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from dimorph.dynamics.series import LEAST_READINGS, Series
from dimorph.formula.system import System
from dimorph.formula.text import expression
from dimorph.formula.tree import Node, call, chained, exact, variable

MOST_WEIGHT, MOST_SUMS = 4, 20_000  # of a state in a sum; and the sums that are tested
CONSTANT = 0.15  # of its terms' spread: the most that a conserved sum may scatter
ENOUGH = 60  # rows. With fewer, some sum of smooth curves is that flat by chance.
CHANCE = 3.0  # standard errors, by which that scatter may pass its noise
MATTERS = 2.0  # times that scatter: the least that each of its terms must move
ROUNDING = 1e-6


def conserved_sums(series: Series) -> list[np.ndarray]:
    """Small whole weights for each. They are independent, and the steadiest come first.

    Second differences tell a sum's noise, so one that scatters no more than that has no trend (the
    test of von Neumann 1941, with one more difference).
    """
    d, runs = len(series.names.states), [series.states[run] for run in series.runs]
    runs = [rows for run in runs if len(rows := run[np.isfinite(run).all(axis=1)]) > 2]
    count, most = sum(len(run) - 1 for run in runs), min(MOST_WEIGHT, int(MOST_SUMS ** (1 / d)) - 1)
    if count < LEAST_READINGS or d < 2 or not most:
        return []
    centred = np.vstack([run - run.mean(axis=0) for run in runs])
    seconds = np.vstack([np.diff(run, 2, axis=0) for run in runs])
    covariance, noise = centred.T @ centred / count, seconds.T @ seconds / len(seconds) / 6

    sums = np.array([w for w in product(range(most + 1), repeat=d) if math.gcd(*w) == 1], float)
    terms = sums**2 * covariance.diagonal()
    scatter, noises = (
        np.einsum("si,ij,sj->s", sums, matrix, sums) for matrix in (covariance, noise)
    )
    shares = scatter / terms.sum(axis=1)
    is_flat = (scatter < noises * (1 + CHANCE / math.sqrt(count))) | (shares < ROUNDING**2)
    all_matter = ((terms > MATTERS**2 * scatter[:, None]) | (sums == 0)).all(axis=1)
    passed = np.flatnonzero(
        is_flat & all_matter & (shares < (CONSTANT * min(count / ENOUGH, 1)) ** 2)
    )

    kept: list[np.ndarray] = []
    for weights in sums[sorted(passed, key=lambda k: (sums[k].max(), sums[k].sum(), shares[k]))]:
        # A multiple of one that is kept would hide a trend in the rest, so it must lack a term.
        is_new = not any(weights[other > 0].all() for other in kept)
        if is_new and len(kept) < np.linalg.matrix_rank([*kept, weights]) < d:
            kept.append(weights)
    return kept


def conserving(system: System, weights: list[np.ndarray], series: Series) -> System:
    """For each sum, one rate follows from the others.

    That is an intermediate's, which has the most terms: it both gains and loses.
    """
    sums, d = np.array(weights), len(series.names.states)
    changes = [series.filled[run.stop - 1] - series.filled[run.start] for run in series.runs]
    ranges = np.ptp(series.box[:d], axis=1)
    unturned = np.abs(changes).max(axis=0)[:d] / ranges  # 1 if it goes one way
    followers: list[int] = []
    for j in np.lexsort((-ranges, unturned.round(1))).tolist():
        if np.linalg.matrix_rank(sums[:, [*followers, j]]) > len(followers):
            followers.append(j)
    equations = [*system.equations]
    for j, row in zip(followers, -np.linalg.solve(sums[:, followers], sums), strict=True):
        row[followers] = 0
        equations[j] = _weighted(row.round(15), equations)
    return replace(system, tree=system.tree._replace(args=(*equations,)))


def text_of(weights: np.ndarray, states: tuple[str, ...]) -> str:
    return expression(_weighted(weights, [*map(variable, range(len(states)))]), states)


def _weighted(weights: np.ndarray, trees: list[Node]) -> Node:
    """The sum of the first trees, each times its weight."""
    pairs = [(w, tree) for w, tree in zip(weights, trees, strict=False) if w]
    return chained("+", [tree if w == 1 else call("*", exact(w), tree) for w, tree in pairs])
