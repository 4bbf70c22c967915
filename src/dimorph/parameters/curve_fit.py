"""Fits a form that comes with no starting values."""

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, constants_in
from dimorph.inference.clock import Clock
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.kernels.lsq.levenberg_marquardt import THOROUGH
from dimorph.parameters.by_group import identity
from dimorph.parameters.fitter import GroupFitter
from dimorph.parameters.multistart import Multistart, runaway_cost, weightings
from dimorph.parameters.term_by_term import build_up, separate_terms

SAMPLED_ROWS = 768  # on which the starts are tried
FOLLOWED = 3  # optima, on all rows
FEW_PARAMETERS = 10  # for many more, random starts add little to a sum that was built up
DESCENT = 80  # iterations
GROUP_EFFORT = 0.15
ANOTHER_BASIN = 3.0  # the factor by which its error must be less
TRIED_GROUPS = 8  # if none of so many needs starts of its own, the others get none


def optima(tree: Node, fitter: Fitter, clock: Clock, effort: float = 1.0) -> list[Fit]:
    """The best first. The values of the tree's free constants do not matter."""
    rng, data = np.random.default_rng(0), fitter.data
    sample = fitter.on(min(data.seen, SAMPLED_ROWS))
    problem, trees = sample.problem(tree), []
    if not problem.leaves:
        return [fitter.fit(tree, 0)]
    for k, factors in enumerate(weightings(sample)):
        search = Multistart(problem, factors, rng, clock, effort / (1 + k))
        with clock.interruptible():
            _search(search)
        for values in search.results()[:FOLLOWED]:
            problem.constants[:] = values
            trees.append(problem.tree())
        if trees and clock.is_up():
            return [fitter.fit(trees[0])]
    if trees and isinstance(fitter, GroupFitter) and fitter.partitions and effort >= 1:
        trees = [Fitter.fit(fitter, tree, DESCENT).tree for tree in trees]  # with no groups yet
        # A first step with the wrong constant can lead down a valley with no way back.
        trees += fitter.choices(trees[0])
        trees += [_group_by_group(trees[0], fitter.on(min(data.count, CHECKED_ROWS)), rng, clock)]
    fits = [fitter.fit(start, THOROUGH) for start in trees]

    def misfit(fit: Fit) -> float:
        return round(fit.misfit + float(runaway_cost(np.array(constants_in(fit.tree)))), 4)

    # Under one choice of the constants that differ, the likelihood decides.
    best = {fit.form: fit for fit in sorted(fits, key=misfit, reverse=True)}
    return sorted(fits, key=lambda fit: (best[fit.form].length, misfit(fit)))


def _search(search: Multistart) -> None:
    if separate := separate_terms(search):
        search.fresh_round(0)
        if search.optima:
            build_up(search, separate)
        search.effort *= min(1, (FEW_PARAMETERS / search.count) ** 2)
    search.run()


def _group_by_group(
    pooled: Node, fitter: GroupFitter, rng: np.random.Generator, clock: Clock
) -> Node:
    """Each alone: in a joint fit a runaway stalls all, and some need starts of their own."""
    whole = fitter.problem(pooled, fitter.partitions_for(pooled)[-1])
    table, arrangement, gained = whole.table, whole.arrangement, False
    for k, code in enumerate(arrangement.present):
        if clock.is_up():
            break
        members = np.flatnonzero(arrangement.codes == code)[:SAMPLED_ROWS]
        rows = fitter.data.rows(fitter.picks[members], fitter.shares[members], fitter.space.box)
        problem = LeastSquares(pooled, fitter.operators, rows)
        descended, table[k] = problem.solve(DESCENT), problem.constants
        if len(members) > len(problem.leaves) + 2 and (gained or k < TRIED_GROUPS):
            search = Multistart(problem, rows.weights, rng, clock, GROUP_EFFORT)
            search.follow(table[max(k - TRIED_GROUPS, 0) : k + 1])
            search.run()
            if search.error < descended / ANOTHER_BASIN:
                table[k], gained = search.results()[0], True
    may_differ = np.array([identity(leaf).prescribed != SHARED for leaf in whole.leaves])
    whole = fitter.problem(whole.regrouped(may_differ), *whole.partitions)
    whole.constants[whole.slots] = table
    return whole.tree()
