"""Integrates a system from one row to the next, with implicit steps only where it is stiff.

Every number here is a row of lanes. Lane 0 carries the path. Each further lane has one state or
constant nudged and takes the same steps, so their differences are the path's derivatives.

`variables` has the rows that the equations read: the states at a stage, the inputs and the
constants. `stages[s]` has the rates of stage s, and `stages[START]` the states at the step's start.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.kernels.expr.evaluation import evaluate
from dimorph.kernels.expr.operations import copy, fill
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import STRIDE, address, load, store
from dimorph.kernels.workspace import Record

NUDGE, SMALL = 1e-7, 1e-3  # of a state's size; which counts as at least this share of its range
STAGES, IMPLICIT_STAGES = 6, 4
START = STAGES
# A state's four variances: of a reading, and of its drift in a unit of time.
ABSOLUTE, RELATIVE, ABSOLUTE_DRIFT, RELATIVE_DRIFT = range(4)
EXPLICIT, IMPLICIT, CARRIED = range(3)  # the tables of weights
STEP, ERROR = STAGES, STAGES + 1  # their rows after the stages'
SAFETY, LEAST_CHANGE, MOST_CHANGE = 0.9, 0.1, 4.0  # factors on the length of a step
SHORTEST = 1e-14  # of an interval
WORST = 1e12  # the greatest squared error of a step that is told apart, over what is allowed
CHECK_EVERY, FEW_STEPS = 16, 4  # stiffness is tested so often, in an interval that needs more
STIFF, NOT_STIFF = 1.5, 0.3  # the step times the Jacobian's greatest eigenvalue
IMPLICIT_TOLERANCE = 1e-6  # of a state: its method is of too low an order to be asked for more

# Cash and Karp (1990), of orders 5 and 4.
_EXPLICIT: list[list[float]] = [
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
    [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
    [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
    [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
    [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4],
]
# ROS34PW2 of Rang and Angermann (2005), of orders 3 and 2. It is a W-method, which keeps its order
# with an inexact Jacobian, so all lanes share one.
GAMMA = 0.435866521508459
_IMPLICIT: list[list[float]] = [
    [0, 0, 0, 0],
    [2 * GAMMA, 0, 0, 0],
    [0.844570600153694, -0.112990642364842, 0, 0],
    [0, 0, 1, 0],
    [0.242123807060953, -1.223250583904515, 1.545260255335102, GAMMA],
    [0.378109031453694, -0.096042292212423, 0.5, GAMMA / 2],
]
_GAMMAS = [
    [GAMMA, 0, 0, 0],
    [-2 * GAMMA, GAMMA, 0, 0],
    [-0.903380570130441, 0.054180672388095, GAMMA, 0],
    [0.242123807060953, -1.223250583904515, 0.545260255335102, GAMMA],
]


def _tables() -> tuple[NDArray, NDArray]:
    """Returns the weights, and each stage's time.

    The implicit stages are transformed, so that none multiplies by the Jacobian (Hairer and Wanner
    1996, eq. IV.7.25). Each then carries on a share of the earlier stages' rates.
    """
    # The axes are the table, the row (a stage, STEP or ERROR), and the stage that is weighted.
    weights = np.zeros((3, ERROR + 1, STAGES))
    weights[EXPLICIT] = _EXPLICIT
    weights[IMPLICIT, [*range(IMPLICIT_STAGES), STEP, ERROR], :IMPLICIT_STAGES] = _IMPLICIT
    weights[:, ERROR] -= weights[:, STEP]  # the difference between the two orders
    times = weights.sum(axis=2)
    inverse = GAMMA * np.linalg.inv(_GAMMAS)
    weights[IMPLICIT, :, :IMPLICIT_STAGES] @= inverse
    weights[CARRIED, :IMPLICIT_STAGES, :IMPLICIT_STAGES] = -inverse
    return weights, times


_WEIGHTS, _TIMES = _tables()


class Samples(NamedTuple):
    """Runs one after another, in n rows of d states."""

    gaps: NDArray  # the time since the row before
    runs: NDArray  # each row's place in the table of constants
    states: NDArray  # NaN where there is no reading
    guesses: NDArray  # each state and then each known input, with no gaps
    rises: NDArray  # of those inputs, along the interval before the row; 0 if they are held
    breaks: NDArray  # (n, d): see `kalman`
    spans: NDArray  # how far each state may start from its guess
    floors: NDArray  # where a state is held if a rate has no value below that
    tolerance: float  # the error of one step, as a share of the noise
    outlier: float  # the squared error, in variances, past which a reading loses weight


@helper
def dot(a: NDArray, b: NDArray) -> float:
    """Returns the inner product over the length of `a`. The second may be longer."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def set_lanes(row: NDArray, value: float) -> None:
    """Puts one value in every lane of a row."""
    fill(address(row), value, row.nbytes)


@helper
def set_nudged(rows: NDArray, j: int, value: float, span: float) -> float:
    """Sets the jth state, with a nudge in its own lane, and returns that nudge."""
    nudge = NUDGE * (abs(value) + SMALL * span)
    set_lanes(rows[j], value)
    rows[j, 1 + j] += nudge
    return nudge


@helper
def evaluate_equations(work: Record, first: int, out: NDArray) -> float:
    """Fills `out` with the values of the equations from the `first` on, and returns their sum."""
    # `work.queue` holds each equation's root, and the next one's root is where it ends.
    work.nodes = work.queue[first + len(out)]
    evaluate(work, 0, out.shape[1])
    total = 0.0
    for j, row in enumerate(out):
        copy(address(row), work.location[work.queue[first + j]], row.nbytes)
        total += row[0]
    return total


@helper
def _rates(work: Record, variables: NDArray, floors: NDArray, out: NDArray) -> None:
    """Fills `out` with the rates. If one has no value, the states are raised to their floors."""
    for _ in range(2):
        if not math.isnan(evaluate_equations(work, 0, out)):
            return
        for j, floor in enumerate(floors):  # a root of a concentration that noise took below zero
            for lane in range(variables.shape[1]):
                variables[j, lane] = max(variables[j, lane], floor)


@inlined
def _combine(out: NDArray, base: NDArray, stages: NDArray, weights: NDArray, step: float) -> None:
    """Fills `out` with base + step*Σ weights[s]*stages[s]."""
    for at in range(0, base.nbytes, STRIDE):
        value = load(address(base) + at)
        for stage in range(len(weights)):
            value = value + load(address(stages[stage]) + at) * (step * weights[stage])
        store(address(out) + at, value)


@helper
def _stiffness(
    work: Record, variables: NDArray, stages: NDArray, data: Samples, jacobian: NDArray
) -> float:
    """Fills in the Jacobian J, and returns √|trace J²|, which is about its greatest eigenvalue."""
    d = len(data.spans)
    nudges = jacobian[d]  # a spare row
    rates = stages[0]
    for j in range(d):
        nudges[j] = set_nudged(variables, j, stages[START, j, 0], data.spans[j])
    _rates(work, variables, data.floors, rates)
    for j in range(d):
        for i in range(d):
            jacobian[i, j] = (rates[i, 1 + j] - rates[i, 0]) / nudges[j]
    trace = 0.0
    for j in range(d):
        trace += dot(jacobian[j], jacobian[:, j])
    return math.sqrt(abs(trace))


@helper
def _solve(rows: NDArray, jacobian: NDArray, scale: float, matrix: NDArray) -> None:
    """Divides the rows by I - scale*jacobian, by Gauss and Jordan. A bad pivot fails the step."""
    d, width = rows.shape
    for j in range(d):
        for i in range(d):
            matrix[j, i] = (i == j) - scale * jacobian[j, i]
    for j in range(d):
        for i in range(d):
            factor = matrix[i, j] / matrix[j, j] if i != j else 0.0
            for column in range(d):
                matrix[i, column] -= factor * matrix[j, column]
            for lane in range(width):
                rows[i, lane] -= factor * rows[j, lane]
    for j in range(d):
        for lane in range(width):
            rows[j, lane] /= matrix[j, j]


@inlined
def _worst_error(
    variables: NDArray, stages: NDArray, data: Samples, noise: NDArray, method: int, step: float
) -> float:
    """Returns the square of a step's greatest error, over what is allowed."""
    # As a number, `method` is 0 for EXPLICIT and 1 for IMPLICIT.
    weights = _WEIGHTS[method, ERROR, : IMPLICIT_STAGES if method else STAGES]
    worst = 1 / WORST
    for j in range(len(noise)):
        error = step * dot(weights, stages[:, j, 0])
        square = max(stages[START, j, 0] ** 2, min(variables[j, 0] ** 2, data.spans[j] ** 2))
        # A step may err by a share of the noise of a reading of this size.
        allowed = data.tolerance**2 * (noise[j, ABSOLUTE] + noise[j, RELATIVE] * square)
        ratio = error**2 / (allowed + method * IMPLICIT_TOLERANCE**2 * square)
        worst = max(worst, ratio if ratio < WORST else WORST)  # also for NaN
    return worst


@helper
def advance(
    work: Record,
    variables: NDArray,
    stages: NDArray,
    data: Samples,
    k: int,
    noise: NDArray,
    scratch: NDArray,
    pace: tuple[float, int, int],
) -> tuple[float, int, int]:
    """Takes the states from the row before to row k, and returns the new `pace`.

    That is the next step's length and method, and the count of steps that are left.
    """
    step, method, budget = pace
    d = len(noise)
    states = stages[START]
    jacobian = scratch[0]  # and scratch[1] is the matrix of `_solve`
    time_left = gap = data.gaps[k]
    while time_left > 0 and budget > 0:
        budget -= 1
        # Equal steps divide the rest of the interval, so that the last one ends on the row.
        steps_left = max(np.ceil(time_left / step), 1.0)
        step = time_left / steps_left
        if method == IMPLICIT or (steps_left > FEW_STEPS and budget % CHECK_EVERY == 0):
            stiffness = step * _stiffness(work, variables, stages, data, jacobian)
            method = IMPLICIT if stiffness > (NOT_STIFF if method else STIFF) else EXPLICIT
        stage_count = IMPLICIT_STAGES if method else STAGES
        for stage in range(stage_count):
            _combine(variables, states, stages, _WEIGHTS[method, stage, :stage], step)
            # The inputs are interpolated to the share of the interval that has passed.
            passed = 1 - (time_left - step * _TIMES[method, stage]) / gap
            for j in range(d, data.guesses.shape[1]):
                set_lanes(variables[j], data.guesses[k - 1, j] + passed * data.rises[k, j - d])
            rates = stages[stage]
            _rates(work, variables, data.floors, rates)
            if method == IMPLICIT:
                _combine(rates, rates, stages, _WEIGHTS[CARRIED, stage, :stage], 1.0)
                _solve(rates, jacobian, GAMMA * step, scratch[1])
        worst = _worst_error(variables, stages, data, noise, method, step)
        if worst <= 1:  # the step is accepted
            _combine(states, states, stages, _WEIGHTS[method, STEP, :stage_count], step)
            time_left = time_left - step if steps_left > 1 else 0.0
        # The error goes as step^order, and `worst` is its square.
        order = 3 if method else 5
        step *= min(max(SAFETY * worst ** (-0.5 / order), LEAST_CHANGE), MOST_CHANGE)
        if step < SHORTEST * gap:
            budget = 0  # which tells the caller that it failed
    return step, method, budget
