"""A long sum, such as a spectrum's peaks, is built up one term at a time: matching pursuit.

Random starts would have to place all terms well at once. Here each is fitted alone to what the
others leave, and then all are fitted together. Last, the weakest is taken out and placed anew.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import Node, call, columns_in, free, held, substituted, terms, variable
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
    """Those with an amplitude and a shape of their own. None, unless there are enough."""
    first, found = search.sampler.columns, []
    forms = [term if sign > 0 else call("neg", term) for term, sign in terms(search.form)]
    uses = Counter(column for form in forms for column in columns_in(form))
    for form in forms:
        parameters = [j - first for j in sorted(columns_in(form)) if j >= first and uses[j] == 1]
        linear = [k for k in parameters if k not in search.nonlinear]
        if len(parameters) > len(linear) == 1:
            found.append(SeparateTerm(form, parameters, linear[0], sum(1 << k for k in parameters)))
    return found if len(found) >= LEAST_TERMS else []


def build_up(search: Multistart, separate: list[SeparateTerm]) -> None:
    """It starts from the best optimum so far, for the parameters that the terms share."""
    values, absent = search.optima[0].values.copy(), sum(term.mask for term in separate)
    values[[term.amplitude for term in separate]] = 0.0
    (values,), (error,) = search.descend(values[None], 1, ~absent)
    for term in separate:
        absent -= term.mask
        error, values = _placed(search, term, values, ~absent)
        search.keep(best := Optimum(error, values))
    for _ in range(SWEEPS):
        before = best.error
        for term in separate:
            if search.clock.is_up() or best.error <= search.exact:
                return
            without = best.values.copy()
            without[term.amplitude] = 0.0
            (without,), _ = search.descend(without[None], ITERATIONS, ~term.mask)
            best = min(best, _placed(search, term, without, -1), key=lambda found: found.error)
            search.keep(best)
        if best.error > (1 - GAIN) * before:
            break
    search.follow(best.values[None])


def _placed(search: Multistart, term: SeparateTerm, values: np.ndarray, moving: int) -> Optimum:
    """The term is absent from `values`. Alone, it gets an offset to stand for the baseline."""
    whole, leaves = search.problem, list(map(held, values))
    for k in term.parameters:
        leaves[k] = whole.leaves[k].with_identity(name="", tie=1 + k)
    tree = substituted(term.form, [*map(variable, range(search.sampler.columns)), *leaves])
    rows = whole.rows._replace(target=search.residuals(values))
    alone = LeastSquares(call("+", tree, free(1)), whole.operators, rows)
    inner = Multistart(alone, search.factors, search.rng, search.clock, EFFORT)
    inner.fresh_round(1)

    starts = np.tile(values, (1 + len(inner.optima[:TRIED]), 1))
    for start, optimum in zip(starts, inner.optima[:TRIED], strict=False):
        for leaf, value in zip(alone.leaves, optimum.values, strict=True):
            if leaf.key:
                start[int(leaf.key) - 1] = value
    ends, errors = search.descend(starts[: max(len(starts) - 1, 1)], ITERATIONS, moving)
    return Optimum(float(errors.min()), ends[errors.argmin()])
