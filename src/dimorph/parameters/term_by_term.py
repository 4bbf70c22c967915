"""A long sum, such as a spectrum's peaks, is built up one term at a time: matching pursuit.

Random starts would have to place all terms well at once. Here each is fitted alone to what the
others leave, and then all are fitted together. Last, each in turn is taken out and placed anew.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, call, free, held, substituted, terms, variable
from dimorph.inference.fitting.arrangement import Arrangement
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.parameters.multistart import GAIN, Multistart, Optimum

LEAST_TERMS = 3
EFFORT = 0.5  # of the search for one term
TRIED = 3  # of its optima, with all the others
ITERATIONS = 15
SWEEPS = 4


class SeparateTerm(NamedTuple):
    form: Node
    parameters: list[int]  # those that no other term has
    amplitude: int  # one of those, with which the term vanishes
    mask: int


def separate_terms(search: Multistart) -> list[SeparateTerm]:
    """Returns the terms with an amplitude and a shape of their own, if there are enough."""
    forms = [term if sign > 0 else call("neg", term) for term, sign in terms(search.form)]
    uses, found = Counter(k for form in forms for k in search.parameters_in(form)), []
    for form in forms:
        parameters = [k for k in search.parameters_in(form) if uses[k] == 1]
        linear = [k for k in parameters if k not in search.nonlinear]
        if len(parameters) > len(linear) == 1:
            found.append(SeparateTerm(form, parameters, linear[0], sum(1 << k for k in parameters)))
    return found if len(found) >= LEAST_TERMS else []


def build_up(search: Multistart, separate: list[SeparateTerm]) -> None:
    """Adds optima to the search. The parameters that the terms share start from its best one."""
    values, absent = search.optima[0].values.copy(), sum(term.mask for term in separate)
    values[[term.amplitude for term in separate]] = 0.0
    best = _best_descent(search, [values], 1, ~absent)
    for term in separate:
        absent -= term.mask
        best = _placed(search, term, best.values, ~absent)
        search.keep(best)
    for _ in range(SWEEPS):
        before = best.error
        for term in separate:
            if search.clock.is_up() or best.error <= search.exact:
                return
            values = best.values.copy()
            values[term.amplitude] = 0.0
            without = _best_descent(search, [values], ITERATIONS, ~term.mask)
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
    """Fits a term that is absent from `values`: alone, with an offset, and then with the others."""
    whole, leaves = search.problem, list(map(held, values))
    for k in term.parameters:  # the tie tells afterwards which parameter a leaf is
        leaves[k] = whole.leaves[k].with_identity(name="", tie=1 + k)
    tree = substituted(term.form, [*map(variable, range(search.first)), *leaves])
    rows = whole.rows._replace(target=search.residuals(values), weights=whole.factors)
    arranged = {SHARED: Arrangement.of(rows)}
    alone = LeastSquares(call("+", tree, free(1)), whole.operators, rows, arranged)
    inner = Multistart(alone, search.rng, search.clock, EFFORT)
    inner.fresh_round(1)

    starts = []
    for optimum in inner.optima[:TRIED]:
        found = {leaf.key: value for leaf, value in zip(alone.leaves, optimum.values, strict=True)}
        starts.append(np.array([found.get(1 + k, value) for k, value in enumerate(values)]))
    return _best_descent(search, starts or [values], ITERATIONS, moving)
