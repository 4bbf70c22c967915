"""Fits a chromosome's weights and constants to a model of the cost, with no run of the solver.

A behaviour is every output's value on the probe points, end to end.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.adjoints import adjoint, differentiate
from dimorph.kernels.expr.evaluation import evaluate
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.lsq.algebra import (
    add_scaled,
    column,
    copy_square,
    dot,
    gram,
    sweep,
    sweep_in,
)
from dimorph.kernels.lsq.variable_projection import (
    FIRST_DAMPING,
    LEAST_RAISED,
    LOWERED,
    RAISED,
    keep_best,
    load_genes,
    step_from_best,
    store_best,
)
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import MAX_COLUMNS, Record

MAX_STEPS = 8
MOST_DAMPING = 100.0
STALLED, SLOW_PROMISE = 0.98, 0.2  # as in `variable_projection`
NEGLIGIBLE = 0.01  # a fall in the misfit


class Surrogate(NamedTuple):
    """The cost of a behaviour f is 1 + |scale*f + left.T @ right @ f - target|², in some unit."""

    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray
    target: np.ndarray


@inlined
def term_size(chromosome: Record, gene: int, rules: Record) -> int:
    """With its sign and its weight, unless the gene starts with a number to take the weight in."""
    root, first = chromosome.symbols[gene * rules.length], gene * rules.length + 1
    leads = root == s.MULTIPLY or root == s.DIVIDE
    free = root == s.CONSTANT or (leads and chromosome.symbols[first] == s.CONSTANT)
    return chromosome.sizes[gene] + (1 if free else 3)


@helper
def _write(work: Record, index: int, values: int, output: int, model: Surrogate) -> None:
    """A column: the model's linear map of one output's values."""
    block, end = 8 * work.rows, 8 * len(model.scale)
    out, at = column(work, index), output * block
    fill(out, 0.0, end)
    apply(s.MULTIPLY, out + at, values, address(model.scale) + at, block)
    for k in range(len(model.right)):
        along = dot(address(model.right) + k * end + at, values, block)
        add_scaled(out, address(model.left) + k * end, along, end)


@helper
def _linearize(work: Record, terms: int, tuned: int, model: Surrogate, rules: Record) -> None:
    """The Gram matrix of each term, each constant's derivative of its term, and the target."""
    evaluate(work, 0, work.rows)
    for k in range(terms):
        _write(work, k, work.location[work.roots[k]], work.terms[k] % rules.outputs, model)
        fill(adjoint(work, work.roots[k]), 1.0, 8 * work.rows)
    if tuned:
        differentiate(work, work.rows)
    for k in range(tuned):
        output = work.terms[work.owners[k]] % rules.outputs
        _write(work, terms + k, adjoint(work, work.tuned[k]), output, model)
    copy(column(work, terms + tuned), address(model.target), 8 * len(model.target))
    gram(work, terms + tuned + 1, len(model.target), terms < 0)


@helper
def _misfit(work: Record, swept: int, terms: int, last: int, end: int) -> float:
    """Summed anew: the Gram matrix loses the last half of the digits, where a law is decided."""
    residual = column(work, MAX_COLUMNS - 1)
    copy(residual, column(work, last), end)
    for k in range(terms):
        if swept >> k & 1:
            add_scaled(residual, column(work, k), -work.gram[k, last], end)
    return dot(residual, residual, end)


@helper
def _prune(
    work: Record, child: Record, swept: int, shape: tuple[int, int], price: float, rules: Record
) -> int:
    """Sweeps out the terms that do not pay for their size. Returns the mask of the rest."""
    terms, last = shape
    while swept & (swept - 1):
        worst, least = -1, 0.0
        for k in range(terms):
            if swept >> k & 1:
                loss = work.gram[k, last] ** 2 / work.gram[k, k]
                worth = math.log1p(loss / (1.0 + max(work.gram[last, last], 0.0)))
                worth -= price * term_size(child, work.terms[k], rules)
                if worth < least:
                    worst, least = k, worth
        if worst < 0:
            break
        sweep(work, worst, last + 1)
        swept ^= 1 << worst
    return swept


@helper
def fit(
    work: Record, child: Record, model: Surrogate, price: float, goal: float, rules: Record
) -> float:
    """Levenberg-Marquardt with the weights projected out, while the misfit may fall below `goal`.

    Drops the terms that do not pay `price` for each node, and returns the misfit.
    """
    terms, tuned = load_genes(work, child, rules)
    last, end = terms + tuned, 8 * len(model.target)
    best, damping, linear = math.inf, FIRST_DAMPING, 0
    for step in range(MAX_STEPS):
        _linearize(work, terms, tuned, model, rules)
        swept = sweep_in(work, 0, terms, last + 1)
        error = _misfit(work, swept, terms, last, end) if swept else math.inf
        if error < best:
            best, damping, linear = error, damping * LOWERED, swept
            work.gram[last, last] = error
            keep_best(work, terms, tuned)
        else:
            damping = max(damping * RAISED, LEAST_RAISED)
            if step == 0 or damping > MOST_DAMPING:
                break
        promise = step_from_best(work, terms, tuned, linear, damping)
        if not promise < STALLED * best - NEGLIGIBLE or promise > max(goal, SLOW_PROMISE * best):
            break
    if not best < math.inf:
        return math.inf

    copy_square(work.gram, work.saved_gram, last + 1)
    kept = _prune(work, child, linear, (terms, last), price, rules)
    child.active = 0
    for k in range(terms):
        child.active |= (kept >> k & 1) << work.terms[k]
        child.weights[work.terms[k]] = work.gram[k, last]
    store_best(work, child, tuned, rules)
    return work.gram[last, last]
