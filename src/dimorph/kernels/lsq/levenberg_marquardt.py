"""Kernels on one whole formula, in Karva order: its values, its slopes, and its constants.

A parameter may stand in several nodes, and may differ by group. A group's own values meet only its
own rows, so the normal equations form an arrowhead, and a step takes time linear in the groups.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.adjoints import adjoint, differentiate, mark_paths
from dimorph.kernels.expr.evaluation import append_karva, evaluate, use_inputs
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.lsq.algebra import add_scaled, column, copy_square, gram, sweep
from dimorph.kernels.simd.lanes import address, copy_array
from dimorph.kernels.workspace import BLOCK, Record

FIRST_DAMPING, MOST_DAMPING = 1e-5, 1e4
LOWERED, RAISED = 0.05, 100.0  # the factors on it, after a step that gained and one that failed
LEAST_DAMPING = 1e-9  # after a step that failed
UNDAMPED = 1e-14  # for a last try: more would hide a direction in which constants nearly cancel
CAUTION = 0.1  # of the error: the price, under full damping, of doubling a parameter
UPHILL = 2  # steps in a row
LEAST_UPHILL, MOST_UPHILL = 1e-7, 1e-3  # the dampings with which they are taken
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
    """Makes the formula the workspace's program, in which the parameters vary."""
    use_inputs(work, inputs)
    work.nodes = 0
    append_karva(work, program.symbols, program.numbers, 0)
    for node in range(work.nodes):
        work.varies[node] = program.owners[node] >= 0
    mark_paths(work)


@inlined
def _assign(work: Record, program: Program, constants: np.ndarray, group: int) -> None:
    """Puts one group's constants into the program."""
    for node in range(work.nodes):
        if program.owners[node] >= 0:
            work.constant[node] = constants[program.slots[group, program.owners[node]]]


@inlined
def _unit_of(constant: float) -> float:
    """Returns the unit of a constant's changes: itself, so 1e-200 squares no worse than 1."""
    return abs(constant) if constant else 1.0


@helper
def _slopes(work: Record, program: Program, rows: int) -> None:
    """Writes into column k the slope in parameter k's relative change, times the root's adjoint."""
    differentiate(work, rows)
    for k in range(program.slots.shape[1]):
        fill(column(work, k), 0.0, 8 * rows)
    for node in range(work.nodes):
        if program.owners[node] >= 0:
            unit = _unit_of(work.constant[node])
            add_scaled(column(work, program.owners[node]), adjoint(work, node), unit, 8 * rows)


@kernel
def values_and_slopes(
    space: np.ndarray, program: Program, constants: np.ndarray, inputs: np.ndarray, out: np.ndarray
) -> None:
    """Writes the formula's values into `out`, and its slopes into any further rows of it."""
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
    """Writes each group's Gram matrix of the slopes and the errors; returns the sum of squares.

    The constants are first brought within their bounds.
    """
    for k in range(len(constants)):
        low, high = max(program.bounds[k, 0], -LARGEST), min(program.bounds[k, 1], LARGEST)
        constants[k] = min(max(constants[k], low), high)
    count, squares = program.slots.shape[1], 0.0
    errors = column(work, count)  # after the slopes, so last in each Gram matrix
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
        copy_square(grams[group], work.gram, count + 1)
        squares += work.gram[count, count]
    return squares if squares < math.inf else math.inf


@helper
def _pin(program: Program, constants: np.ndarray, grams: np.ndarray, differing: int) -> None:
    """Takes out of the next step each constant that the errors press against its bound."""
    count = program.slots.shape[1]
    for k in range(count):
        total = 0.0
        for group in range(len(grams)):
            total += grams[group, k, count]
        for group in range(len(grams)):
            # The slope times the errors is positive if the constant should rise. Column 1 of
            # `bounds` is the upper bound, and column 0 the lower.
            pull = grams[group, k, count] if differing >> k & 1 else total
            slot = program.slots[group, k]
            if constants[slot] == program.bounds[slot, int(pull > 0)]:
                for j in range(count + 1):
                    grams[group, k, j] = grams[group, j, k] = 0.0


@helper
def _sweep(
    work: Record, size: int, moving: int, linear: int, damping: float, caution: float
) -> int:
    """Sweeps the moving parameters, and returns the mask of those that add something.

    The linear ones go first, so that the others are damped by what those leave of them.
    Marquardt's damping adds a share of each diagonal entry, and of `caution`.
    """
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
    work: Record,
    grams: np.ndarray,
    own_steps: np.ndarray,
    masks: Masks,
    damping: float,
    caution: float,
) -> float:
    """Solves for a step, and returns the sum of squares that it promises.

    Each group's own values are swept out, and what is left, their Schur complement, is added up.
    The shared parameters' steps go into `work.solution`, and `own_steps` gets how each group's
    own follow from those.
    """
    groups, size, _ = grams.shape  # a row for each parameter, and the last for the errors
    differing, linear, moving = masks
    total_norms = work.solution  # as scratch
    for i in range(size):
        total_norms[i] = 0.0
        fill(address(work.saved_gram[i]), 0.0, 8 * size)
    for group in range(groups):
        copy_square(work.gram, grams[group], size)
        for i in range(size):
            work.norms[i] = work.gram[i, i]
            total_norms[i] += work.gram[i, i]
        swept = _sweep(work, size, moving & differing, linear, damping, caution / groups)
        for i in range(size):
            add_scaled(address(work.saved_gram[i]), address(work.gram[i]), 1.0, 8 * size)
            for j in range(size if differing else 0):
                own_steps[group, i, j] = work.gram[i, j] if swept >> i & 1 else 0.0
    copy_square(work.gram, work.saved_gram, size)
    copy(address(work.norms), address(total_norms), 8 * size)
    swept = _sweep(work, size, moving & ~differing, linear, damping, caution)
    for k in range(size - 1):
        work.solution[k] = work.gram[k, size - 1] if swept >> k & 1 else 0.0
    return work.gram[size - 1, size - 1]


@helper
def _move(
    work: Record, slots: np.ndarray, own_steps: np.ndarray, differing: int, constants: np.ndarray
) -> None:
    """Moves the constants by the step that was solved for last."""
    groups, count = slots.shape
    for k in range(count):
        for group in range(groups if differing >> k & 1 else 1):
            step = work.solution[k]
            if differing >> k & 1:
                # Back substitution: the step if the shared ones stood still, less their effect.
                step = own_steps[group, k, count]
                for j in range(count):
                    if work.solution[j]:
                        step -= own_steps[group, k, j] * work.solution[j]
            slot = slots[group, k]
            constants[slot] += step * _unit_of(constants[slot])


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
    """Moves the constants by Levenberg-Marquardt steps, and returns the sum of squares.

    The linear parameters are solved for exactly after each step (Golub and Pereyra 1973).
    """
    differing, linear, moving = masks
    best_grams, grams, own_steps = scratch[0], scratch[1], scratch[2]
    tolerance = ROUGH if iterations < THOROUGH else FINE
    steps_left = iterations - (linear != 0)
    best, damping = math.inf, FIRST_DAMPING
    uphill, failed = 0, False  # the steps in a row that gained nothing; whether any was undone
    copy_array(trial, constants)
    for _ in range(PATIENCE * iterations + 1):
        error = _linearize(work, program, trial, grams)
        if linear and iterations and error < math.inf:
            _pin(program, trial, grams, differing)
            only_linear = differing, linear, linear & moving
            promise = _solve(work, grams, own_steps, only_linear, 0.0, 0.0)
            if promise < (1 - WORTH_SOLVING) * error or promise < best <= error:
                _move(work, program.slots, own_steps, differing, trial)
                error = _linearize(work, program, trial, grams)
        _pin(program, trial, grams, differing)

        # Keep a better point, go on from a worse one for a while, or go back and damp more.
        if error < best:
            if error < FREE_STEP * best < math.inf:
                steps_left += uphill + 1
            best, uphill = error, 0
            damping *= LOWERED
            copy_array(constants, trial)
            for group in range(len(grams)):
                copy_square(best_grams[group], grams[group], len(grams[group]))
        elif best == math.inf or best < ROUNDING:
            break
        elif uphill < UPHILL and error < math.inf and damping < MOST_UPHILL:
            uphill += 1  # a step along a curved valley leaves its floor, and the next returns
        else:
            damping = max(damping * RAISED, LEAST_DAMPING)
            uphill, failed = 0, True
            copy_array(trial, constants)
        steps_left -= 1
        if steps_left < 0 or damping > MOST_DAMPING:
            break

        # Solve for the next step. If it promises too little, try once undamped, unless a step has
        # failed.
        caution = CAUTION * best if linear else 0.0
        if uphill:
            _solve(work, grams, own_steps, masks, max(damping, LEAST_UPHILL), caution)
        while not uphill:
            promise = _solve(work, best_grams, own_steps, masks, damping, caution)
            if best - promise > tolerance * best:
                break
            if failed or damping <= UNDAMPED:
                return best
            damping = UNDAMPED
        _move(work, program.slots, own_steps, differing, trial)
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
    """Fits from each row of `starts` but the last, which is scratch, and writes their `errors`.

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
    space: np.ndarray, grams: np.ndarray, own_steps: np.ndarray, differing: int, moving: int
) -> float:
    """Returns the linearized sum of squares under two of the `Masks`. `own_steps` is scratch."""
    return _solve(space[0], grams, own_steps, (differing, 0, moving), LEAST_DAMPING, 0.0)
