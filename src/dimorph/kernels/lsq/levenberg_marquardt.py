"""Kernels on one whole formula, in Karva order: its values, its slopes, and its constants.

A parameter may stand in several nodes, and may differ by group. A group's own values meet only its
own rows, so the normal equations form an arrowhead, and a step takes time linear in the groups.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import adjoint, append_karva, differentiate, evaluate
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.expr.plan import forget, write_root
from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.lsq.algebra import add_scaled, column, gram, sweep
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import BLOCK, MAX_ROWS, Record

FIRST_DAMPING, LOWERED, RAISED, MOST_DAMPING = 1e-5, 0.05, 100.0, 1e4
LEAST_DAMPING = 1e-9  # after a step that failed
UNDAMPED = 1e-14  # for a last try: more would hide a direction in which constants nearly cancel
CAUTION = 0.1  # of the error: the price, under full damping, of doubling a parameter
UPHILL = 2  # steps in a row
UPHILL_DAMPING = (1e-7, 1e-3)  # the least and the most with which they are taken
FREE_STEP = 0.8  # one that leaves less of the error does not count as an iteration
PATIENCE = 6  # times the iterations asked for, while the error keeps falling fast
ROUGH, FINE = 1e-7, 1e-14  # of the error: the least that a step must promise
THOROUGH = 100  # iterations, from which on a fit is fine
WORTH_SOLVING = 1e-4  # of the error: the least gain for which the linear parameters are moved
COLLINEAR = 1e-15  # a column that keeps less of its squared norm than this adds nothing
LARGEST = 1e308  # of a constant: a formula may stay finite where one overflows
ROUNDING = 1e-29  # an error that cannot fall further


class Rows(NamedTuple):
    """Rows padded to the vector width. A padding row repeats another and has no weight."""

    inputs: np.ndarray  # a variable in each row
    target: np.ndarray
    weights: np.ndarray  # factors on the errors, so the square roots of the loss's weights
    box: np.ndarray  # each variable's least and greatest value


class Program(NamedTuple):
    """A formula on rows that are sorted by group and padded within each."""

    symbols: np.ndarray
    numbers: np.ndarray  # beside each symbol
    owners: np.ndarray  # each symbol's parameter, or -1
    slots: np.ndarray  # by group and parameter: which of the fitted constants that is
    starts: np.ndarray  # each group's first row, and then the end
    bounds: np.ndarray  # each constant's least and greatest value


# Of the parameters: those that differ by group, those that are linear, and those that move.
Masks = tuple[int, int, int]


@helper
def _load(work: Record, program: Program, inputs: np.ndarray) -> None:
    work.inputs, work.input_stride, work.nodes = address(inputs), inputs.strides[0], 0
    append_karva(work, program.symbols, program.numbers, 0)
    for node in range(work.nodes - 1, -1, -1):
        work.varies[node] = program.owners[node] >= 0
        if work.symbol[node] < s.CONSTANT:
            work.varies[node] = work.varies[work.left[node]] | work.varies[work.right[node]]


@inlined
def _assign(work: Record, program: Program, constants: np.ndarray, group: int) -> None:
    for node in range(work.nodes):
        if program.owners[node] >= 0:
            work.constant[node] = constants[program.slots[group, program.owners[node]]]


@inlined
def _unit_of(constant: float) -> float:
    """A constant changes in units of itself, so that 1e-200 squares no worse than 1."""
    return abs(constant) if constant else 1.0


@helper
def _slopes(work: Record, program: Program, rows: int) -> None:
    """Column k gets the slope in parameter k's relative change, times the root's adjoint."""
    differentiate(work, rows)
    for k in range(program.slots.shape[1]):
        fill(column(work, k), 0.0, 8 * rows)
    for node in range(work.nodes):
        if program.owners[node] >= 0:
            unit = _unit_of(work.constant[node])
            add_scaled(column(work, program.owners[node]), adjoint(work, node), unit, 8 * rows)


@kernel
def values(
    space: np.ndarray,
    symbols: np.ndarray,
    constants: np.ndarray,
    inputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Evaluates each row of `symbols` in turn, as an island does, into the rows of `out`."""
    work = space[0]
    for first in range(0, inputs.shape[1], MAX_ROWS):
        forget(work)
        work.inputs, work.input_stride = address(inputs) + 8 * first, inputs.strides[0]
        for k in range(len(symbols)):
            work.nodes, work.rows = 0, min(inputs.shape[1] - first, MAX_ROWS)
            append_karva(work, symbols[k], constants[k], 0)
            write_root(work, address(out[k % len(out)]) + 8 * first, len(symbols) > 1)


@kernel
def values_and_slopes(
    space: np.ndarray, program: Program, constants: np.ndarray, inputs: np.ndarray, out: np.ndarray
) -> None:
    """Any further rows of `out` get the slopes in the parameters' relative changes."""
    work = space[0]
    _load(work, program, inputs)
    for group in range(len(program.slots)):
        _assign(work, program, constants, group)
        for start in range(program.starts[group], program.starts[group + 1], BLOCK):
            rows = min(BLOCK, program.starts[group + 1] - start)
            evaluate(work, start, rows)
            copy(address(out) + 8 * start, work.location[0], 8 * rows)
            if len(out) > 1:
                fill(adjoint(work, 0), 1.0, 8 * rows)
                _slopes(work, program, rows)
            for k in range(1, len(out)):
                copy(address(out[k]) + 8 * start, column(work, k - 1), 8 * rows)


@helper
def _linearize(work: Record, program: Program, constants: np.ndarray, grams: np.ndarray) -> float:
    """Each group's Gram matrix of the slopes and the errors, and the sum of squared errors.

    The constants are first brought within their bounds.
    """
    for k in range(len(constants)):
        low, high = max(program.bounds[k, 0], -LARGEST), min(program.bounds[k, 1], LARGEST)
        constants[k] = min(max(constants[k], low), high)
    count, squares = program.slots.shape[1], 0.0
    errors = column(work, count)
    for group in range(len(grams)):
        _assign(work, program, constants, group)
        for start in range(program.starts[group], program.starts[group + 1], BLOCK):
            rows = min(BLOCK, program.starts[group + 1] - start)
            end, weights = 8 * rows, work.weights + 8 * start
            evaluate(work, start, rows)
            apply(s.SUBTRACT, errors, work.target + 8 * start, work.location[0], end)
            apply(s.MULTIPLY, errors, errors, weights, end)
            copy(adjoint(work, 0), weights, end)
            _slopes(work, program, rows)
            gram(work, count + 1, rows, start > program.starts[group])
        _copy_square(grams[group], work.gram, count + 1)
        squares += work.gram[count, count]
    return squares if squares < math.inf else math.inf


@inlined
def _copy_square(out: np.ndarray, source: np.ndarray, size: int) -> None:
    for i in range(size):
        for j in range(size):
            out[i, j] = source[i, j]


@helper
def _pin(program: Program, constants: np.ndarray, grams: np.ndarray, differing: int) -> None:
    """Takes out of the next step each constant that the errors press against its bound."""
    count = program.slots.shape[1]
    for k in range(count):
        total = 0.0
        for group in range(len(grams)):
            total += grams[group, k, count]
        for group in range(len(grams)):
            pull = grams[group, k, count] if differing >> k & 1 else total
            slot = program.slots[group, k]
            if constants[slot] == program.bounds[slot, int(pull > 0)]:
                for j in range(count + 1):
                    grams[group, k, j] = grams[group, j, k] = 0.0


@helper
def _sweep(
    work: Record, size: int, moving: int, linear: int, damping: float, caution: float
) -> int:
    """The linear columns first, so that the others are damped by what those leave of them."""
    swept = 0
    for mask, factor in ((moving & linear, 0.0), (moving & ~linear, damping)):
        for k in range(size - 1):
            if mask >> k & 1:
                work.gram[k, k] += factor * (abs(work.gram[k, k]) + caution)
        for k in range(size - 1):
            if mask >> k & 1 and COLLINEAR * work.norms[k] < work.gram[k, k] < math.inf:
                sweep(work, k, size)
                swept |= 1 << k
    return swept


@helper
def _solve(
    work: Record, grams: np.ndarray, rules: np.ndarray, masks: Masks, damping: float, caution: float
) -> float:
    """The sum of squares that a step promises, by the Schur complement of the groups' own values.

    It leaves the shared parameters' steps in `best_constants`, and in `rules` how each group's own
    follow from those.
    """
    groups, size, _ = grams.shape
    differing, linear, moving = masks
    for i in range(size):
        work.best_constants[i] = 0.0
        fill(address(work.best_gram[i]), 0.0, 8 * size)
    for group in range(groups):
        _copy_square(work.gram, grams[group], size)
        for i in range(size):
            work.norms[i] = work.gram[i, i]
            work.best_constants[i] += work.gram[i, i]
        swept = _sweep(work, size, moving & differing, linear, damping, caution / groups)
        for i in range(size):
            add_scaled(address(work.best_gram[i]), address(work.gram[i]), 1.0, 8 * size)
            for j in range(size if differing else 0):
                rules[group, i, j] = work.gram[i, j] if swept >> i & 1 else 0.0
    _copy_square(work.gram, work.best_gram, size)
    copy(address(work.norms), address(work.best_constants), 8 * size)
    swept = _sweep(work, size, moving & ~differing, linear, damping, caution)
    for k in range(size - 1):
        work.best_constants[k] = work.gram[k, size - 1] if swept >> k & 1 else 0.0
    return work.gram[size - 1, size - 1]


@helper
def _move(
    work: Record, slots: np.ndarray, rules: np.ndarray, differing: int, constants: np.ndarray
) -> None:
    """By the step that was solved for last."""
    groups, count = slots.shape
    for k in range(count):
        for group in range(groups if differing >> k & 1 else 1):
            step = work.best_constants[k]
            if differing >> k & 1:
                step = rules[group, k, count]
                for j in range(count):
                    if work.best_constants[j]:
                        step -= rules[group, k, j] * work.best_constants[j]
            constants[slots[group, k]] += step * _unit_of(constants[slots[group, k]])


@inlined
def _copy_into(out: np.ndarray, source: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = source[k]


@helper
def _descend(
    work: Record,
    program: Program,
    constants: np.ndarray,
    trial: np.ndarray,
    scratch: np.ndarray,
    masks: Masks,
    iterations: int,
) -> float:
    """Levenberg-Marquardt, with the linear parameters solved for exactly after each step."""
    differing, linear, moving = masks
    best_grams, grams, rules = scratch[0], scratch[1], scratch[2]
    tolerance, left = ROUGH if iterations < THOROUGH else FINE, iterations - (linear != 0)
    best, damping, uphill, failed = math.inf, FIRST_DAMPING, 0, False
    _copy_into(trial, constants)
    for _ in range(PATIENCE * iterations + 1):
        error = _linearize(work, program, trial, grams)
        if linear and iterations and error < math.inf:
            _pin(program, trial, grams, differing)
            promise = _solve(work, grams, rules, (differing, linear, linear & moving), 0.0, 0.0)
            if promise < (1 - WORTH_SOLVING) * error or promise < best <= error:
                _move(work, program.slots, rules, differing, trial)
                error = _linearize(work, program, trial, grams)
        _pin(program, trial, grams, differing)
        if error < best:
            left += uphill + 1 if error < FREE_STEP * best < math.inf else 0
            best, damping, uphill = error, damping * LOWERED, 0
            _copy_into(constants, trial)
            for group in range(len(grams)):
                _copy_square(best_grams[group], grams[group], len(grams[group]))
        elif best == math.inf or best < ROUNDING:
            break
        elif uphill < UPHILL and error < math.inf and damping < UPHILL_DAMPING[1]:
            uphill += 1  # a step along a curved valley leaves its floor, and the next returns
        else:
            damping, uphill, failed = max(damping * RAISED, LEAST_DAMPING), 0, True
            _copy_into(trial, constants)
        left -= 1
        if left < 0 or damping > MOST_DAMPING:
            break
        caution = CAUTION * best if linear else 0.0
        if uphill:
            _solve(work, grams, rules, masks, max(damping, UPHILL_DAMPING[0]), caution)
        else:
            while (
                not best - _solve(work, best_grams, rules, masks, damping, caution)
                > tolerance * best
            ):
                if failed or damping <= UNDAMPED:
                    return best
                damping = UNDAMPED
        _move(work, program.slots, rules, differing, trial)
    return best


@kernel
def fit_constants(
    space: np.ndarray,
    program: Program,
    data: Rows,
    starts: np.ndarray,
    masks: Masks,
    iterations: int,
    scratch: np.ndarray,
    errors: np.ndarray,
) -> bool:
    """From each row of `starts` but the last, which is scratch. Gives each one's sum of squares.

    If some parameters are marked as linear, a first iteration solves for them alone. The last fit
    leaves its Gram matrices in `scratch[0]`. Returns whether it is finite on the whole box.
    """
    work, last = space[0], len(errors)
    _load(work, program, data.inputs)
    work.target, work.weights = address(data.target), address(data.weights)
    for k in range(last):
        errors[k] = _descend(work, program, starts[k], starts[last], scratch, masks, iterations)
    for group in range(len(program.slots)):
        _assign(work, program, starts[last - 1], group)
        if not is_bounded(work, data.box):
            return False
    return True


@kernel
def promised_error(
    space: np.ndarray, grams: np.ndarray, rules: np.ndarray, differing: int, moving: int
) -> float:
    """The linearized sum of squares, with these masks of the parameters. `rules` is scratch."""
    return _solve(space[0], grams, rules, (differing, 0, moving), LEAST_DAMPING, 0.0)
