"""Kernels on one whole formula, in Karva order: its values, its bounds, and its constants."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import (
    adjoint,
    append_karva,
    differentiate,
    evaluate,
    mark_tuned,
)
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.expr.plan import forget, write_root
from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.lsq.algebra import column, copy_gram, damped_step, gram
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import BLOCK, MAX_ROWS, Record

FIRST_DAMPING, LOWERED, RAISED, MOST_DAMPING = 1e-5, 0.05, 100.0, 1e4
LEAST_DAMPING = 1e-9  # after a step that failed
UNDAMPED = 1e-14  # for a last try: more would hide a direction in which constants nearly cancel
FREE_STEP = 0.8  # one that leaves less of the error does not count as an iteration
TOLERANCE = 1e-7  # of the error: the least that a step must promise
ROUNDING = 1e-29  # an error that cannot fall further
UPHILL = 2  # steps in a row
UPHILL_DAMPING = (1e-7, 1e-3)  # the least and the most with which they are taken
PATIENCE = 6  # times the iterations asked for, while the error keeps falling fast


class Rows(NamedTuple):
    """Rows padded to the vector width. A padding row repeats another and has no weight."""

    inputs: np.ndarray  # a variable in each row
    target: np.ndarray
    weights: np.ndarray  # factors on the errors, so the square roots of the loss's weights
    box: np.ndarray  # each variable's least and greatest value


@helper
def _load(work: Record, symbols: np.ndarray, constants: np.ndarray, inputs: np.ndarray) -> None:
    work.inputs, work.input_stride, work.rows = address(inputs), inputs.strides[0], inputs.shape[1]
    work.nodes = 0
    append_karva(work, symbols, constants, 0)


@kernel
def values(
    space: np.ndarray,
    symbols: np.ndarray,
    constants: np.ndarray,
    inputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Evaluates each row of `symbols` in turn, into the rows of `out` in rotation."""
    work = space[0]
    for first in range(0, inputs.shape[1], MAX_ROWS):
        forget(work)
        for k in range(len(symbols)):
            _load(work, symbols[k], constants[k], inputs)
            work.inputs, work.rows = work.inputs + 8 * first, min(work.rows - first, MAX_ROWS)
            write_root(work, address(out[k % len(out)]) + 8 * first, len(symbols) > 1)


@inlined
def unit_of(constant: float) -> float:
    """A constant changes in units of itself, so that 1e-200 squares no worse than 1."""
    return abs(constant) if constant else 1.0


@inlined
def errors_and_slopes(work: Record, start: int, rows: int, errors: int) -> None:
    """Writes a block's weighted errors, and leaves its weighted slopes in the adjoints."""
    end, weights = 8 * rows, work.weights + 8 * start
    evaluate(work, start, rows)
    apply(s.SUBTRACT, errors, work.target + 8 * start, work.location[0], end)
    apply(s.MULTIPLY, errors, errors, weights, end)
    copy(adjoint(work, 0), weights, end)
    differentiate(work, rows)


@helper
def _normal_equations(work: Record, count: int) -> float:
    """The Gram matrix of the derivatives and the residual; returns the sum of squared errors."""
    for start in range(0, work.rows, BLOCK):
        rows = min(BLOCK, work.rows - start)
        end = 8 * rows
        errors_and_slopes(work, start, rows, column(work, count))
        for k in range(count):
            node = work.tuned[k]
            fill(column(work, k), unit_of(work.constant[node]), end)
            apply(s.MULTIPLY, column(work, k), column(work, k), adjoint(work, node), end)
        gram(work, count + 1, rows, start > 0)
    return work.gram[count, count]


@kernel
def fit_constants(
    space: np.ndarray,
    symbols: np.ndarray,
    constants: np.ndarray,
    free: np.ndarray,
    data: Rows,
    iterations: int,
) -> tuple[float, bool]:
    """Levenberg-Marquardt on the constants at the positions `free`, in place.

    On lone constants it takes under half the time of `arrowhead.fit_parameters`.
    Returns the sum of squared errors, and whether the formula is then finite on the whole box.
    The normal equations at the result, for relative changes, stay in `best_gram`.
    """
    work, count = space[0], len(free)
    _load(work, symbols, constants, data.inputs)
    work.target, work.weights = address(data.target), address(data.weights)
    for k in range(count):
        work.tuned[k] = free[k]
    mark_tuned(work, count)

    best, damping, uphill, left, failed = math.inf, FIRST_DAMPING, 0, iterations, False
    for _ in range(PATIENCE * iterations + 1):
        error = _normal_equations(work, count)
        if error < best:
            left += uphill + 1 if error < FREE_STEP * best < math.inf else 0
            best, damping, uphill = error, damping * LOWERED, 0
            copy_gram(address(work.best_gram), address(work.gram), count + 1)
            for k in range(count):
                constants[free[k]] = work.constant[free[k]]
        elif best == math.inf or best < ROUNDING:
            break
        elif uphill < UPHILL and error < math.inf and damping < UPHILL_DAMPING[1]:
            uphill += 1  # a step along a curved valley leaves its floor, and the next returns
        else:
            damping, uphill, failed = max(damping * RAISED, LEAST_DAMPING), 0, True
            for k in range(count):
                work.constant[free[k]] = constants[free[k]]
        left -= 1
        if left < 0 or damping > MOST_DAMPING:
            break
        while True:
            if not uphill:
                copy_gram(address(work.gram), address(work.best_gram), count + 1)
            for k in range(count):
                work.norms[k] = work.gram[k, k]
            held = max(damping, UPHILL_DAMPING[0]) if uphill else damping
            swept = damped_step(work, 0, count + 1, held)
            settled = not uphill and not best - work.gram[count, count] > TOLERANCE * best
            if not settled or failed or damping <= UNDAMPED:
                break
            damping = UNDAMPED
        if settled:
            break
        for k in range(count):
            step = work.gram[k, count] if swept >> k & 1 else 0.0
            work.constant[free[k]] += step * unit_of(work.constant[free[k]])
    for k in range(count):
        work.constant[free[k]] = constants[free[k]]
    return best, is_bounded(work, data.box)
