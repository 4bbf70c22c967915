"""Integrates a system from one row to the next, with implicit steps only where it is stiff.

Each row of `lanes` holds one variable: the states at a stage, the inputs, the constants, the states
at the step's start, and the rates of each stage. Lane 0 carries the path. Each further lane has one
state or constant nudged and takes the same steps, so their differences are the path's derivatives.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.expr.evaluation import evaluate
from dimorph.kernels.expr.operations import fill
from dimorph.kernels.jit import helper
from dimorph.kernels.simd.lanes import STRIDE, address, load, store
from dimorph.kernels.workspace import Record

NUDGE, SMALL = 1e-7, 1e-3  # of a state's size; which counts as at least this share of its range
STAGES, IMPLICIT_STAGES = 6, 4
EXPLICIT, IMPLICIT, CARRIED = range(3)  # the tables of weights
STEP, ERROR = STAGES, STAGES + 1  # their rows after the stages'
SAFETY, LEAST_CHANGE, MOST_CHANGE = 0.9, 0.1, 4.0  # factors on the length of a step
SHORTEST = 1e-14  # of an interval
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


def _tables() -> tuple[np.ndarray, np.ndarray]:
    """The weights, and each stage's time. The implicit stages are transformed, so that none
    multiplies by the Jacobian (Hairer and Wanner 1996, eq. IV.7.25).
    """
    weights, rows = np.zeros((3, ERROR + 1, STAGES)), [*range(IMPLICIT_STAGES), STEP, ERROR]
    weights[EXPLICIT], weights[IMPLICIT, rows, :IMPLICIT_STAGES] = _EXPLICIT, _IMPLICIT
    weights[:, ERROR] -= weights[:, STEP]
    times, inverse = weights.sum(axis=2), GAMMA * np.linalg.inv(_GAMMAS)
    weights[IMPLICIT, :, :IMPLICIT_STAGES] @= inverse
    weights[CARRIED, :IMPLICIT_STAGES, :IMPLICIT_STAGES] = -inverse
    return weights, times


_WEIGHTS, _TIMES = _tables()


class Samples(NamedTuple):
    """Runs one after another, in n rows of d states."""

    gaps: np.ndarray  # the time since the row before
    runs: np.ndarray  # each row's place in the table of constants
    states: np.ndarray  # NaN where there is no reading
    guesses: np.ndarray  # each state and then each known input, with no gaps
    rises: np.ndarray  # of those inputs, along the interval before the row; 0 if they are held
    breaks: np.ndarray  # (n, d): see `kalman`
    spans: np.ndarray  # how far each state may start from its guess
    floors: np.ndarray  # where a state is held if a rate has no value below that
    tolerance: float  # the error of one step, as a share of the noise
    outlier: float  # the squared error, in variances, past which a reading loses weight


@helper
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The second may be longer."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def set_row(lanes: np.ndarray, row: int, value: float) -> None:
    fill(address(lanes) + row * lanes.strides[0], value, lanes.strides[0])


@helper
def set_nudged(lanes: np.ndarray, row: int, j: int, value: float, span: float) -> float:
    """Puts the jth state in a row, with a nudge in its own lane. Gives that nudge."""
    nudge = NUDGE * (abs(value) + SMALL * span)
    set_row(lanes, row, value)
    lanes[row, 1 + j] += nudge
    return nudge


@helper
def equations(work: Record, lanes: np.ndarray, first: int, d: int, to: int) -> float:
    """Puts the values of d equations from the `first` in the rows from `to`. Gives their sum."""
    work.nodes, total = work.queue[first + d], 0.0
    evaluate(work, 0, lanes.shape[1])
    for j in range(d):
        for at in range(0, lanes.strides[0], STRIDE):
            value = load(work.location[work.queue[first + j]] + at)
            store(address(lanes) + (to + j) * lanes.strides[0] + at, value)
        total += lanes[to + j, 0]
    return total


@helper
def _rates(work: Record, lanes: np.ndarray, to: int, floors: np.ndarray) -> None:
    for _ in range(2):
        if not math.isnan(equations(work, lanes, 0, len(floors), to)):
            return
        for j in range(len(floors)):  # a root of a concentration that noise took below zero
            for lane in range(lanes.shape[1]):
                lanes[j, lane] = max(lanes[j, lane], floors[j])


@helper
def _combine(
    lanes: np.ndarray, d: int, to: int, base: int, weights: np.ndarray, step: float
) -> None:
    """The d rows from `base`, moved by the rates of as many stages as there are weights."""
    first, size = address(lanes), lanes.strides[0]
    rates = first + (len(lanes) - d * STAGES) * size
    for at in range(0, d * size, STRIDE):
        value = load(first + base * size + at)
        for stage in range(len(weights)):
            value = value + load(rates + stage * d * size + at) * (step * weights[stage])
        store(first + to * size + at, value)


@helper
def _stiffness(work: Record, lanes: np.ndarray, data: Samples, jacobian: np.ndarray) -> float:
    """Fills in the Jacobian. The root of its square's trace is about its greatest eigenvalue."""
    d = len(data.spans)
    here, nudges, trace = len(lanes) - d * (1 + STAGES), jacobian[d], 0.0
    for j in range(d):
        nudges[j] = set_nudged(lanes, j, j, lanes[here + j, 0], data.spans[j])
    _rates(work, lanes, here + d, data.floors)
    for j in range(d):
        for i in range(d):
            jacobian[i, j] = (lanes[here + d + i, 1 + j] - lanes[here + d + i, 0]) / nudges[j]
    for j in range(d):
        trace += dot(jacobian[j], jacobian[:, j])
    return math.sqrt(abs(trace))


@helper
def _solve(rows: np.ndarray, jacobian: np.ndarray, scale: float, matrix: np.ndarray) -> None:
    """Divides the rows by I - scale*jacobian, by Gauss and Jordan. A bad pivot fails the step."""
    d, width = rows.shape
    for j in range(d):
        for i in range(d):
            matrix[j, i] = (1.0 if i == j else 0.0) - scale * jacobian[j, i]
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


@helper
def _worst_error(
    lanes: np.ndarray, data: Samples, noise: np.ndarray, method: int, step: float
) -> float:
    """The square of a step's greatest error, over what is allowed."""
    d, worst = len(noise), 1e-12
    here = len(lanes) - d * (1 + STAGES)
    for j in range(d):
        error = 0.0
        for stage in range(IMPLICIT_STAGES if method else STAGES):
            error += step * _WEIGHTS[method, ERROR, stage] * lanes[here + d * (1 + stage) + j, 0]
        level = max(lanes[here + j, 0] ** 2, min(lanes[j, 0] ** 2, data.spans[j] ** 2))
        allowed = data.tolerance**2 * (noise[j, 0] + noise[j, 1] * level)
        ratio = error**2 / (allowed + method * IMPLICIT_TOLERANCE**2 * level)
        worst = max(worst, ratio if ratio < 1e12 else 1e12)  # also for NaN
    return worst


@helper
def advance(
    work: Record,
    lanes: np.ndarray,
    data: Samples,
    k: int,
    noise: np.ndarray,
    scratch: np.ndarray,
    pace: tuple[float, int, int],
) -> tuple[float, int, int]:
    """From the row before to row k. The `pace` is the next step's length and method, and the count
    of steps that are left.
    """
    (step, method, budget), d, gap = pace, len(noise), data.gaps[k]
    here, left, jacobian = len(lanes) - d * (1 + STAGES), gap, scratch[0]
    while left > 0 and budget > 0:
        budget -= 1
        count = max(np.ceil(left / step), 1.0)
        step = left / count
        if method == IMPLICIT or (count > FEW_STEPS and budget % CHECK_EVERY == 0):
            stiffness = step * _stiffness(work, lanes, data, jacobian)
            method = IMPLICIT if stiffness > (NOT_STIFF if method else STIFF) else EXPLICIT
        stages = IMPLICIT_STAGES if method else STAGES
        for stage in range(stages):
            _combine(lanes, d, 0, here, _WEIGHTS[method, stage, :stage], step)
            passed, to = 1 - (left - step * _TIMES[method, stage]) / gap, here + d * (1 + stage)
            for j in range(d, data.guesses.shape[1]):
                set_row(lanes, j, data.guesses[k - 1, j] + passed * data.rises[k, j - d])
            _rates(work, lanes, to, data.floors)
            if method == IMPLICIT:
                _combine(lanes, d, to, to, _WEIGHTS[CARRIED, stage, :stage], 1.0)
                _solve(lanes[to : to + d], jacobian, GAMMA * step, scratch[1])
        worst = _worst_error(lanes, data, noise, method, step)
        if worst <= 1:
            _combine(lanes, d, here, here, _WEIGHTS[method, STEP, :stages], step)
            left = left - step if count > 1 else 0.0
        order = 3 if method else 5
        step *= min(max(SAFETY * worst ** (-0.5 / order), LEAST_CHANGE), MOST_CHANGE)
        if step < SHORTEST * gap:
            budget = 0
    return step, method, budget
