"""Levenberg-Marquardt on parameters that may stand in several nodes, and may differ by group.

A group's own parameters meet only its own rows, so the normal equations form an arrowhead and a
step takes time linear in the groups. Linear parameters are solved for exactly after each step.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import (
    adjoint,
    append_karva,
    differentiate,
    evaluate,
)
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import copy, fill
from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.lsq.algebra import add_scaled, column, gram, sweep
from dimorph.kernels.lsq.levenberg_marquardt import (
    FREE_STEP,
    LEAST_DAMPING,
    UNDAMPED,
    Rows,
    errors_and_slopes,
    unit_of,
)
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import BLOCK, Record

COLLINEAR = 1e-15  # a column that keeps less of its squared norm than this adds nothing
FIRST_DAMPING, LOWERED, RAISED, MOST_DAMPING = 1e-3, 0.15, 12.0, 1e5
ROUGH, FINE = 1e-7, 1e-14  # of the error: the least that a step must promise
THOROUGH = 100  # iterations, from which on a fit is fine
WORTH_SOLVING = 1e-4  # of the error: the least gain for which the linear parameters are moved
CAUTION = 0.1  # of the error: the price, under full damping, of doubling a parameter


class Program(NamedTuple):
    """A formula in Karva order, on rows that are sorted by group and padded within each."""

    symbols: np.ndarray
    constants: np.ndarray
    owners: np.ndarray  # each node's parameter, or -1
    starts: np.ndarray  # each group's first row, and then the end
    bounds: np.ndarray  # a table of the parameters' least values, and one of their greatest


@helper
def _load(work: Record, program: Program, inputs: np.ndarray) -> None:
    work.inputs, work.input_stride, work.nodes = address(inputs), inputs.strides[0], 0
    append_karva(work, program.symbols, program.constants, 0)
    for node in range(work.nodes - 1, -1, -1):
        work.varies[node] = program.owners[node] >= 0
        if work.symbol[node] < s.CONSTANT:
            work.varies[node] = work.varies[work.left[node]] | work.varies[work.right[node]]


@inlined
def _assign(work: Record, program: Program, table: np.ndarray, group: int) -> None:
    for node in range(work.nodes):
        if program.owners[node] >= 0:
            work.constant[node] = table[group, program.owners[node]]


@kernel
def values_and_slopes(
    space: np.ndarray, program: Program, table: np.ndarray, inputs: np.ndarray, out: np.ndarray
) -> None:
    """`table` has each group's parameters. Further rows of `out` gain the slopes in them."""
    work = space[0]
    _load(work, program, inputs)
    for group in range(len(table)):
        _assign(work, program, table, group)
        for start in range(program.starts[group], program.starts[group + 1], BLOCK):
            rows = min(BLOCK, program.starts[group + 1] - start)
            evaluate(work, start, rows)
            copy(address(out) + 8 * start, work.location[0], 8 * rows)
            if len(out) == 1:
                continue
            fill(adjoint(work, 0), 1.0, 8 * rows)
            differentiate(work, rows)
            for node in range(work.nodes):
                if program.owners[node] >= 0:
                    slopes = address(out[1 + program.owners[node]]) + 8 * start
                    add_scaled(slopes, adjoint(work, node), 1.0, 8 * rows)


@helper
def _pin(program: Program, table: np.ndarray, grams: np.ndarray, differing: int) -> None:
    """Takes out of the next step each parameter that the errors press against its bound."""
    count = table.shape[1]
    for k in range(count):
        total = 0.0
        for group in range(len(table)):
            total += grams[group, k, count]
        for group in range(len(table)):
            pull = grams[group, k, count] if differing >> k & 1 else total
            if table[group, k] == program.bounds[int(pull > 0), group, k]:
                for j in range(count + 1):
                    grams[group, k, j] = grams[group, j, k] = 0.0


@helper
def _linearize(
    work: Record, program: Program, table: np.ndarray, grams: np.ndarray, differing: int
) -> float:
    """Each group's Gram matrix of the residual and of the slopes in its parameters' logarithms.

    The table is first brought within the bounds.
    """
    count, error = table.shape[1], 0.0
    for group in range(len(table)):
        for k in range(count):
            low, high = program.bounds[0, group, k], program.bounds[1, group, k]
            table[group, k] = min(max(table[group, k], low), high)
        _assign(work, program, table, group)
        for start in range(program.starts[group], program.starts[group + 1], BLOCK):
            rows = min(BLOCK, program.starts[group + 1] - start)
            end = 8 * rows
            errors_and_slopes(work, start, rows, column(work, count))
            for k in range(count):
                fill(column(work, k), 0.0, end)
            for node in range(work.nodes):
                owner = program.owners[node]
                if owner >= 0:
                    unit = unit_of(table[group, owner])
                    add_scaled(column(work, owner), adjoint(work, node), unit, end)
            gram(work, count + 1, rows, start > program.starts[group])
        for i in range(count + 1):
            for j in range(count + 1):
                grams[group, i, j] = work.gram[i, j]
        error += work.gram[count, count]
    _pin(program, table, grams, differing)
    return error if error < math.inf else math.inf


@helper
def _sweep(work: Record, size: int, linear: int, others: int, damping: tuple[float, float]) -> int:
    """The linear columns first, so that the others are damped by what those leave of them."""
    swept = 0
    for turn in range(2):
        mask = others if turn else linear
        for k in range(size - 1):
            if turn and mask >> k & 1:
                work.gram[k, k] += damping[0] * (abs(work.gram[k, k]) + damping[1])
        for k in range(size - 1):
            if mask >> k & 1 and COLLINEAR * work.norms[k] < work.gram[k, k] < math.inf:
                sweep(work, k, size)
                swept |= 1 << k
    return swept


@helper
def _eliminate(
    work: Record,
    grams: np.ndarray,
    solved: np.ndarray,
    masks: tuple[int, int, int],
    damping: tuple[float, float],
) -> float:
    """The error that a step promises. The masks: the groups' own, the linear and the moving.

    It leaves the shared parameters' steps in `best_constants`, and each group's rule for its own
    in `solved`.
    """
    size, total = grams.shape[1], len(grams)
    differing, linear, moving = masks
    for i in range(size):
        work.best_constants[i] = 0.0
        for j in range(size):
            work.best_gram[i, j] = 0.0
    for group in range(total):
        for i in range(size):
            work.norms[i] = grams[group, i, i]
            work.best_constants[i] += grams[group, i, i]
            for j in range(size):
                work.gram[i, j] = grams[group, i, j]
        mask, each = differing & moving, (damping[0], damping[1] / total)
        swept = _sweep(work, size, mask & linear, mask & ~linear, each)
        for i in range(size):
            for j in range(size):
                solved[group, i, j] = work.gram[i, j] if swept >> i & 1 else 0.0
                work.best_gram[i, j] += (
                    0.0 if (differing >> i | differing >> j) & 1 else work.gram[i, j]
                )
    for i in range(size):
        work.norms[i] = work.best_constants[i]
        for j in range(size):
            work.gram[i, j] = work.best_gram[i, j]
    mask = moving & ~differing
    swept = _sweep(work, size, mask & linear, mask & ~linear, damping)
    for k in range(size - 1):
        work.best_constants[k] = work.gram[k, size - 1] if swept >> k & 1 else 0.0
    return work.gram[size - 1, size - 1]


@helper
def _move(
    work: Record, solved: np.ndarray, differing: int, table: np.ndarray, to: np.ndarray
) -> None:
    count = table.shape[1]
    for group in range(len(table)):
        for k in range(count):
            step = work.best_constants[k]
            if differing >> k & 1:
                step = solved[group, k, count]
                for j in range(count):
                    if work.best_constants[j]:
                        step -= solved[group, k, j] * work.best_constants[j]
            to[group, k] = table[group, k] + step * unit_of(table[group, k])


@helper
def _descend(
    work: Record,
    program: Program,
    tables: tuple[np.ndarray, np.ndarray],
    scratch: np.ndarray,
    masks: tuple[int, int, int],
    iterations: int,
) -> float:
    (table, trial), (differing, linear, moving) = tables, masks
    best_grams, grams, solved = scratch[0], scratch[1], scratch[2]
    best = _linearize(work, program, table, best_grams, differing)
    tolerance = ROUGH if iterations < THOROUGH else FINE
    damping, left, failed = FIRST_DAMPING, iterations, False
    for turn in range(4 * iterations if best < math.inf else 0):
        now = masks if turn or not linear else (differing, linear, linear & moving)
        while True:
            promise = _eliminate(work, best_grams, solved, now, (damping, CAUTION * best))
            settled = now == masks and not best - promise > tolerance * best
            if not settled or failed or damping <= UNDAMPED:
                break
            damping = UNDAMPED
        if settled:
            break
        _move(work, solved, differing, table, trial)
        error = _linearize(work, program, trial, grams, differing)
        if error < math.inf and linear:
            promise = _eliminate(
                work, grams, solved, (differing, linear, linear & moving), (0.0, 0.0)
            )
            if promise < (1 - WORTH_SOLVING) * error or promise < best <= error:
                _move(work, solved, differing, trial, trial)
                error = _linearize(work, program, trial, grams, differing)
        failed = not error < best and now == masks
        if error < best:
            left += iterations > 1 and error < FREE_STEP * best
            best, damping = error, damping * LOWERED
            for group in range(len(table)):
                for i in range(table.shape[1]):
                    table[group, i] = trial[group, i]
                for i in range(grams.shape[1]):
                    for j in range(grams.shape[1]):
                        best_grams[group, i, j] = grams[group, i, j]
        elif failed:
            damping = max(damping * RAISED, LEAST_DAMPING)
        left -= 1
        if left <= 0 or damping > MOST_DAMPING:
            break
    return best


@kernel
def fit_parameters(
    space: np.ndarray,
    program: Program,
    data: Rows,
    tables: np.ndarray,
    masks: tuple[int, int, int],
    iterations: int,
    scratch: np.ndarray,
    errors: np.ndarray,
) -> bool:
    """Fits each of the tables but the last, which is scratch, and gives its sum of squares.

    A first iteration solves for the linear parameters alone. The last fit leaves its Gram matrices
    in `scratch[0]`. Returns whether it is finite on the whole box, in every group.
    """
    work, last = space[0], len(tables) - 1
    _load(work, program, data.inputs)
    work.target, work.weights = address(data.target), address(data.weights)
    for k in range(last):
        errors[k] = _descend(work, program, (tables[k], tables[last]), scratch, masks, iterations)
    for group in range(tables.shape[1]):
        _assign(work, program, tables[last - 1], group)
        if not is_bounded(work, data.box):
            return False
    return True


@kernel
def promised_error(
    space: np.ndarray, grams: np.ndarray, solved: np.ndarray, differing: int, moving: int
) -> float:
    """The linearized sum of squares, with these masks of the parameters. `solved` is scratch."""
    return _eliminate(space[0], grams, solved, (differing, 0, moving), (LEAST_DAMPING, 0.0))
