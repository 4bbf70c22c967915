"""Fits a form that comes with no starting values.

A long sum, such as a spectrum's peaks, is built up by matching pursuit, since random starts would
have to place all terms well at once. Each term is fitted alone to what the others leave, and then
all are fitted together. Last, each in turn is taken out and placed anew.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, call, constants_in, free, held, substituted, terms, variable
from dimorph.inference.dataset import CHECKED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.layout import Arrangement, rows_at
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.kernels.lsq.levenberg_marquardt import THOROUGH
from dimorph.parameters.fitter import GroupFitter
from dimorph.parameters.multistart import GAIN, Multistart, Optimum, runaway_cost, weightings

SAMPLED_ROWS = 768  # on which the starts are tried
FOLLOWED = 3  # optima, on all rows
FEW_PARAMETERS = 10  # for many more, random starts add little to a sum that was built up
DESCENT = 80  # iterations
GROUP_EFFORT = 0.15
ANOTHER_BASIN = 3.0  # the factor by which its error must be less
TRIED_GROUPS = 8  # if none of so many needs starts of its own, the others get none

LEAST_TERMS = 3
TERM_EFFORT = 0.5  # of the search for one term
TRIED_OPTIMA = 3  # of its optima, with all the others
JOINT_ITERATIONS = 15
SWEEPS = 4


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
        search = Multistart(problem, rng, clock, effort / (1 + k))  # half for a second weighting
        with clock.interruptible():
            if separate := separate_terms(search):
                build_up(search, separate)
                search.effort *= min(1, (FEW_PARAMETERS / search.count) ** 2)
            search.run()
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


def _group_by_group(pooled: Node, fitter: GroupFitter, rng: np.random.Generator) -> Node:
    """Returns the tree with each group's own constants, from a fit of that group alone.

    In a joint fit one runaway constant stalls all groups, and some groups need new starts.
    """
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
        # A group with rows to spare starts from the last few groups' values, and then at random.
        if len(members) > len(problem.leaves) + 2 and (gained or k < TRIED_GROUPS):
            search = Multistart(problem, rng, fitter.space.clock, GROUP_EFFORT)
            search.follow(table[max(k - TRIED_GROUPS, 0) : k + 1])
            search.run()
            if search.error < descended / ANOTHER_BASIN:
                table[k], gained = search.results()[0], True
    may_differ = np.array([leaf.identity.prescribed != SHARED for leaf in whole.leaves])
    whole = fitter.problem(whole.regrouped(may_differ), *whole.partitions)
    whole.constants[whole.slots] = table
    return whole.tree()


class SeparateTerm(NamedTuple):
    form: Node
    parameters: list[int]  # those that no other term has
    amplitude: int  # one of those, with which the term vanishes
    mask: int  # a bit for each of `parameters`


def separate_terms(search: Multistart) -> list[SeparateTerm]:
    """Returns the terms with an amplitude and a shape of their own, if there are enough."""
    forms = [term if sign > 0 else call("neg", term) for term, sign in terms(search.form)]
    uses, found = Counter(k for form in forms for k in search.parameters_in(form)), []
    for form in forms:
        parameters = [k for k in search.parameters_in(form) if uses[k] == 1]
        linear = [k for k in parameters if k not in search.nonlinear]
        if len(parameters) > len(linear) == 1:  # one amplitude, and some nonlinear ones
            found.append(SeparateTerm(form, parameters, linear[0], sum(1 << k for k in parameters)))
    return found if len(found) >= LEAST_TERMS else []


def build_up(search: Multistart, separate: list[SeparateTerm]) -> None:
    """Adds optima to the search. What the terms share starts from the best of a few random fits."""
    search.fresh_round(0)
    if not search.optima:
        return
    # `absent` is the mask of the terms that are not placed yet, so only `~absent` may move.
    values, absent = search.optima[0].values.copy(), sum(term.mask for term in separate)
    values[[term.amplitude for term in separate]] = 0.0
    best = _best_descent(search, [values], 1, ~absent)
    for term in separate:
        absent -= term.mask
        best = _placed(search, term, best.values, ~absent)
        search.keep(best)
    # Take each term out in turn, let the others adjust, and place it anew.
    for _ in range(SWEEPS):
        before = best.error
        for term in separate:
            if search.clock.is_up() or best.error <= search.exact:
                return
            values = best.values.copy()
            values[term.amplitude] = 0.0
            without = _best_descent(search, [values], JOINT_ITERATIONS, ~term.mask)
            best = min(best, _placed(search, term, without.values), key=lambda found: found.error)
            search.keep(best)
        if best.error > (1 - GAIN) * before:
            break
    search.follow(best.values[None])


def _best_descent(
    search: Multistart, starts: list[np.ndarray], iterations: int, moving: int
) -> Optimum:
    """Returns the best point that these starts lead to."""
    ends, errors = search.descend(np.array(starts), iterations, moving)
    return Optimum(errors.min(), ends[errors.argmin()])


def _placed(
    search: Multistart, term: SeparateTerm, values: np.ndarray, moving: int = -1
) -> Optimum:
    """Returns the best point after placing a term that is absent from `values`.

    The term is fitted alone, with an offset, and then with all parameters of the mask `moving`.
    """
    whole, leaves = search.problem, list(map(held, values))
    for k in term.parameters:  # the tie tells afterwards which parameter a leaf is
        leaves[k] = whole.leaves[k].with_identity(name="", tie=1 + k)
    tree = substituted(term.form, [*map(variable, range(search.first)), *leaves])
    rows = whole.rows._replace(target=search.residuals(values), weights=whole.factors)
    arranged = {SHARED: Arrangement.of(rows)}
    alone = LeastSquares(call("+", tree, free(1)), whole.operators, rows, arranged)
    inner = Multistart(alone, search.rng, search.clock, TERM_EFFORT)
    inner.fresh_round(1)

    starts = []
    for optimum in inner.optima[:TRIED_OPTIMA]:
        found = {leaf.key: value for leaf, value in zip(alone.leaves, optimum.values, strict=True)}
        starts.append(np.array([found.get(1 + k, value) for k, value in enumerate(values)]))
    return _best_descent(search, starts or [values], JOINT_ITERATIONS, moving)
