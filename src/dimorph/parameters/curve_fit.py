"""Fits a form that comes with no starting values."""

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, constants_in
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.arrangement import Arrangement, rows_at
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


def optima(tree: Node, fitter: Fitter, effort: float) -> list[Fit]:
    """Returns the fits at the best optima, in order. The tree's own values do not matter."""
    rng = np.random.default_rng(0)
    data, clock = fitter.data, fitter.space.clock
    sample = fitter.on(min(data.seen, SAMPLED_ROWS))
    problem, trees = sample.problem(tree), []
    if not problem.leaves:
        return [fitter.fit(tree, 0)]
    for k, factors in enumerate(weightings(sample)):
        problem.weigh(factors)
        search = Multistart(problem, rng, clock, effort / (1 + k))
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
        trees += [_group_by_group(trees[0], fitter.on(min(data.count, CHECKED_ROWS)), rng)]
    fits = [fitter.fit(start, THOROUGH) for start in trees]

    def misfit(fit: Fit) -> float:
        """Returns the misfit, in which the last digits do not count and a runaway does."""
        return round(fit.misfit + float(runaway_cost(np.array(constants_in(fit.tree)))), 4)

    # Under one choice of the constants that differ, the likelihood decides.
    best = {fit.form: fit for fit in sorted(fits, key=misfit, reverse=True)}
    return sorted(fits, key=lambda fit: (best[fit.form].length, misfit(fit)))


def _search(search: Multistart) -> None:
    """Builds a long sum up term by term, and then tries random starts."""
    if separate := separate_terms(search):
        search.fresh_round(0)
        if search.optima:
            build_up(search, separate)
        search.effort *= min(1, (FEW_PARAMETERS / search.count) ** 2)
    search.run()


def _group_by_group(pooled: Node, fitter: GroupFitter, rng: np.random.Generator) -> Node:
    """Fits each group alone. In a joint fit a runaway stalls all, and some need new starts."""
    whole = fitter.problem(pooled, fitter.partitions_for(pooled)[-1])
    table, arrangement, gained = whole.table, whole.arrangement, False
    for k, code in enumerate(arrangement.present):
        if fitter.space.clock.is_up():
            break
        members = np.flatnonzero(arrangement.codes == code)[:SAMPLED_ROWS]
        rows = rows_at(fitter.rows, members)
        problem = LeastSquares(pooled, fitter.operators, rows, {SHARED: Arrangement.of(rows)})
        descended = problem.solve(DESCENT)
        table[k] = problem.constants
        if len(members) > len(problem.leaves) + 2 and (gained or k < TRIED_GROUPS):
            search = Multistart(problem, rng, fitter.space.clock, GROUP_EFFORT)
            search.follow(table[max(k - TRIED_GROUPS, 0) : k + 1])
            search.run()
            if search.error < descended / ANOTHER_BASIN:
                table[k], gained = search.results()[0], True
    may_differ = np.array([identity(leaf).prescribed != SHARED for leaf in whole.leaves])
    whole = fitter.problem(whole.regrouped(may_differ), *whole.partitions)
    whole.constants[whole.slots] = table
    return whole.tree()
