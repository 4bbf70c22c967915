"""An extended Kalman filter and its smoother, for differential equations.

Readings enter one at a time, as in Durbin and Koopman (2012, section 6.4), whose letters these are:
P is the states' covariance, and r and N are the slope and curvature that later readings pass back.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.expr.evaluation import append_karva
from dimorph.kernels.integration import (
    EXPLICIT,
    NUDGE,
    STAGES,
    Samples,
    advance,
    dot,
    equations,
    set_nudged,
    set_row,
)
from dimorph.kernels.jit import helper, kernel
from dimorph.kernels.simd.lanes import address

# What may happen to a state at a row. It goes on; or it starts anew, from anywhere near its guess
# or from what an equation says; or it jumps, if its reading is too far off.
GOES_ON, STARTS_FREELY, STARTS_AS_GIVEN, MAY_JUMP = range(4)
JUMP_COST = 4.0  # nats, for where a jump is


class Trace(NamedTuple):
    """What the filter leaves for each row."""

    slopes: np.ndarray  # (n, d, d + constants): of the states, by those a row before and constants
    means: np.ndarray  # (n, d) and (n, d, d), before the row's readings
    covariances: np.ndarray
    gains: np.ndarray  # (n, d, d): of each reading, on each state
    errors: np.ndarray  # (n, d): each reading less its prediction
    precisions: np.ndarray  # of the errors; 0 without a reading
    levels: np.ndarray  # (n, d, 4): what multiplies each of the four variances of the noise
    jumps: np.ndarray  # (n, d): the size of each one that was taken


@helper
def _halfway(slopes: np.ndarray, i: int, j: int) -> float:
    """The slope of state i in state j at the middle of an interval, which is where drift enters."""
    return (slopes[i, j] + (1.0 if i == j else 0.0)) / 2


@helper
def _predict(trace: Trace, k: int, noise: np.ndarray, P: np.ndarray, product: np.ndarray) -> None:
    """P becomes S P S' and the drift, for the slopes S."""
    d, slopes, levels = len(noise), trace.slopes[k], trace.levels[k]
    for j in range(d):
        for i in range(d):
            product[j, i] = dot(P[i], slopes[j])
    for j in range(d):
        for i in range(j + 1):
            total = dot(product[j], slopes[i])
            for m in range(d):
                drift = noise[m, 2] * levels[m, 2] + noise[m, 3] * levels[m, 3]
                total += _halfway(slopes, j, m) * drift * _halfway(slopes, i, m)
            P[j, i] = P[i, j] = total


@helper
def _read(
    trace: Trace, k: int, j: int, data: Samples, noise: np.ndarray, x: np.ndarray, P: np.ndarray
) -> float:
    """Corrects the states x and P by a reading of the jth. Gives minus its log-likelihood."""
    reading = data.states[k, j]
    error, precision, cost, levels = 0.0, 0.0, 0.0, trace.levels[k, j]
    levels[0], levels[1] = 1.0, x[j] * x[j]
    if not math.isnan(reading):
        error, doubt = reading - x[j], max(P[j, j], 0.0)
        levels[1] += min(doubt, error * error)
        variance = doubt + noise[j, 0] + noise[j, 1] * levels[1]
        square = error * error / variance
        excess = max(square / data.outlier, 1.0)
        cost = (math.log(variance) + square / excess) / 2
        if excess > 1:
            cost += data.outlier / 2 * math.log(excess)
        precision = 1 / (variance * excess)
    trace.errors[k, j], trace.precisions[k, j] = error, precision
    gains, column = trace.gains[k, j], P[len(x)]
    for i in range(len(x)):
        column[i], gains[i] = P[j, i], P[j, i] * precision
    for i in range(len(x)):
        x[i] += gains[i] * error
        for m in range(len(x)):
            P[i, m] -= gains[i] * column[m]
    return cost


@kernel
def run_filter(
    space: np.ndarray,
    symbols: np.ndarray,
    numbers: np.ndarray,
    constants: np.ndarray,
    noise: np.ndarray,
    data: Samples,
    budget: int,
    lanes: np.ndarray,
    scratch: np.ndarray,
    trace: Trace,
) -> float:
    """Minus the log-likelihood, or infinity if that takes more steps than the `budget`.

    The d rates follow each other in Karva order. After them may stand what each state becomes at
    every row. Their variables are the states, the inputs, and a run's row of `constants`. A state's
    `noise` is four variances: of a reading, absolute and relative, and likewise of its drift.
    """
    work, d, first, count = space[0], len(noise), data.guesses.shape[1], 0
    work.inputs, work.input_stride, work.nodes = address(lanes), lanes.strides[0], 0
    while work.nodes < len(symbols):
        work.queue[count] = append_karva(work, symbols, numbers, work.nodes)
        count += 1
    work.queue[count] = work.nodes
    x, nudges, P, product = scratch[0, 0], scratch[0, 1], scratch[1], scratch[2]
    here, pace, cost = len(lanes) - d * (1 + STAGES), (math.inf, EXPLICIT, budget), 0.0
    for k in range(len(data.gaps)):
        gap, slopes, levels, breaks = data.gaps[k], trace.slopes[k], trace.levels[k], data.breaks[k]
        if k == 0 or data.runs[k] != data.runs[k - 1]:
            for i, value in enumerate(constants[min(data.runs[k], len(constants) - 1)]):
                set_row(lanes, first + i, value)
                lanes[first + i, 1 + d + i] += NUDGE * value
        for j in range(d):
            nudges[j] = set_nudged(lanes, here + j, j, x[j], data.spans[j])
        pace = advance(work, lanes, data, k, noise, scratch[2:], pace)
        if pace[2] <= 0:
            return math.inf

        for j in range(d):
            levels[j, 2], levels[j, 3] = gap, gap * (x[j] * x[j] + lanes[here + j, 0] ** 2) / 2
            if STARTS_FREELY <= breaks[j] <= STARTS_AS_GIVEN:
                set_row(lanes, here + j, data.guesses[k, j])
        if count > d:
            for j in range(first):
                for lane in range(lanes.shape[1]):
                    lanes[j, lane] = lanes[here + j, lane] if j < d else data.guesses[k, j]
            equations(work, lanes, d, d, here)
        for j in range(d):
            x[j] = trace.means[k, j] = lanes[here + j, 0]
            for i in range(slopes.shape[1]):  # by a constant's relative change
                slopes[j, i] = (lanes[here + j, 1 + i] - x[j]) / (nudges[i] if i < d else NUDGE)

        _predict(trace, k, noise, P, product)
        for j in range(d):
            if breaks[j] == STARTS_FREELY:
                P[j, j] += data.spans[j] ** 2
            if breaks[j] == MAY_JUMP:  # by the likelier of the two explanations
                error = data.states[k, j] - x[j]
                square = error**2 / (P[j, j] + noise[j, 0] + noise[j, 1] * x[j] ** 2)
                if square > 1 + math.log1p(square) + 2 * JUMP_COST:
                    trace.jumps[k, j] = error
                    P[j, j] += error**2
                    cost += JUMP_COST
            for i in range(d):
                trace.covariances[k, j, i] = P[j, i]
        for j in range(d):
            cost += _read(trace, k, j, data, noise, x, P)
    return cost if cost < math.inf else math.inf


@kernel
def whiten(trace: Trace, pushes: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """How each prediction moves, in standard deviations, when the states are pushed.

    `pushes` and `out` are (n, d, columns), and `scratch` is zeros of (2, d, columns).
    """
    n, d, columns = out.shape
    for k in range(n):
        before, now = scratch[k % 2], scratch[1 - k % 2]
        for j in range(d):
            for c in range(columns):
                now[j, c] = pushes[k, j, c]
            for i in range(d):
                slope = trace.slopes[k, j, i]
                for c in range(columns):
                    now[j, c] += slope * before[i, c]
        for j in range(d):
            for c in range(columns):
                before[0, c] = now[j, c]
                out[k, j, c] = now[j, c] * math.sqrt(trace.precisions[k, j])
            for i in range(d):
                gain = trace.gains[k, j, i]
                for c in range(columns):
                    now[i, c] -= gain * before[0, c]


@helper
def _times(N: np.ndarray, u: np.ndarray, out: np.ndarray) -> float:
    """Puts N u in `out`, and gives u' N u."""
    for i in range(len(u)):
        out[i] = dot(u, N[i])
    return dot(u, out)


@helper
def _score(scores: np.ndarray, levels: np.ndarray, j: int, first: int, u: float, D: float) -> None:
    """For two variances of the jth state."""
    for part in range(first, first + 2):
        scores[0, j, part] += levels[j, part] * u * u
        scores[1, j, part] += levels[j, part] * D


@kernel
def smooth(
    trace: Trace, scratch: np.ndarray, path: np.ndarray, doubts: np.ndarray, scores: np.ndarray
) -> None:
    """The states given all readings, and their variances, P - P N P.

    `scores` starts as zeros of (2, d, 4). The log-likelihood's slope in each variance of the noise
    is half of its first layer less its second.
    """
    n, d = path.shape
    r, pull, N, product = scratch[0, 0], scratch[0, 1], scratch[1], scratch[2]
    for k in range(n - 1, -1, -1):
        slopes, levels = trace.slopes[k], trace.levels[k]
        for j in range(d - 1, -1, -1):  # back through the readings
            u = trace.errors[k, j] * trace.precisions[k, j] - dot(trace.gains[k, j], r)
            D = trace.precisions[k, j] + _times(N, trace.gains[k, j], pull)
            for i in range(d):
                N[i, j] -= pull[i]
                N[j, i] -= pull[i]
            r[j] += u
            N[j, j] += D
            _score(scores, levels, j, 0, u, D)
        for j in range(d):
            P, half = trace.covariances[k, j], product[d]
            path[k, j], doubts[k, j] = trace.means[k, j] + dot(P, r), P[j] - _times(N, P, pull)
            for i in range(d):
                half[i] = _halfway(slopes, i, j)
            _score(scores, levels, j, 2, dot(half, r), _times(N, half, pull))
        for j in range(d):  # and through the interval: r becomes S' r, and N becomes S' N S
            pull[j] = dot(r, slopes[:, j])
            _times(N, slopes[:, j], product[j])
        for j in range(d):
            r[j] = pull[j]
            for i in range(j + 1):  # kept symmetric, or chaos would amplify the rounding
                N[j, i] = N[i, j] = dot(product[i], slopes[:, j])
