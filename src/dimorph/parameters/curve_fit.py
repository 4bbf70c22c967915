"""Fits a form that comes with no starting values."""

from __future__ import annotations

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.parameters.clock import Clock
from dimorph.parameters.fitter import GroupFitter
from dimorph.parameters.multistart import Multistart
from dimorph.parameters.term_by_term import build_up, separate_terms

SAMPLED_ROWS = 768  # on which the starts are tried
FOLLOWED = 3  # optima, on all rows
FEW_PARAMETERS = 10  # for many more, random starts add little to a sum that was built up
TRIED_GROUPS = 8  # if none of so many needs starts of its own, the others get none


def optima(tree: Node, fitter: Fitter, clock: Clock, effort: float = 1.0) -> list[Fit]:
    """The best first. The values of the tree's free constants do not matter."""
    rng, data = np.random.default_rng(0), fitter.data
    sample = fitter.on(min(data.seen, SAMPLED_ROWS))
    problem, trees = sample.problem(tree), []
    if not len(problem.free):
        return [fitter.fit(tree, 0)]
    weightings = sample.likelihood.start_weightings(sample.rows.weights, sample.rows.target)
    for k, factors in enumerate(weightings):
        search = Multistart(problem, factors, rng, clock, effort / (1 + k))
        with clock.interruptible():
            _search(search)
        for values in search.results()[:FOLLOWED]:
            problem.assign(values[None])
            trees.append(problem.tree())
        if trees and clock.is_up():
            return [Fitter.fit(fitter, trees[0])]
    if trees and isinstance(fitter, GroupFitter) and fitter.partitions and effort >= 1:
        trees = [Fitter.fit(fitter, tree, 20).tree for tree in trees]  # under the likelihood itself
        # A first step with the wrong constant can lead down a valley with no way back.
        trees += fitter.choices(trees[0])
        trees += _group_by_group(trees[0], fitter.on(min(data.count, CHECKED_ROWS)), rng, clock)
    fits = [fitter.fit(own, 100) for own in trees]
    # Under one choice of the constants that differ, the likelihood alone decides.
    best = {fit.form: fit for fit in sorted(fits, key=lambda fit: -fit.misfit)}
    return sorted(fits, key=lambda fit: (best[fit.form].length, round(fit.misfit, 4)))


def _search(search: Multistart) -> None:
    if separate := separate_terms(search):
        search.fresh_round(0)
        if search.optima:
            build_up(search, separate)
        search.effort *= min(1, (FEW_PARAMETERS / search.count) ** 2)
    search.run()


def _group_by_group(
    pooled: Node, fitter: GroupFitter, rng: np.random.Generator, clock: Clock
) -> list[Node]:
    """For groups so unlike, as in frequency, that no descent leads there from the pooled fit."""
    data = fitter.data
    whole = fitter.problem(pooled, partition=fitter.partitions[-1])
    table, arrangement, gained = whole.table, whole.arrangement, 0
    for k, (first, end) in enumerate(zip(arrangement.starts, arrangement.starts[1:], strict=False)):
        if (k >= TRIED_GROUPS and not gained) or clock.is_up():
            return []
        real = first + np.flatnonzero(arrangement.rows.weights[first:end])
        own = np.sort(np.asarray(arrangement.sources)[real])[:SAMPLED_ROWS]
        rows = data.rows(fitter.picks[own], fitter.shares[own], fitter.space.box)
        problem = LeastSquares(pooled, fitter.operators, rows)
        near, table[k] = problem.solve(40), problem.table[0]
        if len(own) > len(problem.free) + 2:
            search = Multistart(problem, rows.weights, rng, clock, 0.15)
            search.follow(table[max(k - TRIED_GROUPS, 0) : k + 1])
            search.run()
            if search.error < near / 3:
                table[k], gained = search.results()[0], gained + 1
    whole.choose(np.ones(len(whole.free), bool))
    whole.assign(table)
    return [whole.tree()] * bool(gained)
