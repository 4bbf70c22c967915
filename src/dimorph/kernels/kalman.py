"""Integrates a system from reading to reading, in an extended Kalman filter and its smoother.

Lane 0 carries the path. Each further lane has one state or constant nudged and takes the same
steps, so the differences between lanes are the path's derivatives.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.expr.evaluation import append_karva, evaluate
from dimorph.kernels.expr.operations import fill
from dimorph.kernels.jit import helper, kernel
from dimorph.kernels.simd.lanes import STRIDE, address, load, store
from dimorph.kernels.workspace import Record

STAGES = 6
OUTLIER = 12.0  # the squared error, in variances, past which a reading loses weight
_NUDGE = 1e-7
# Cash and Karp's pair: each stage's weights, then those of the step, and of its error.
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
        [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
        [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4],
    ]
)
_WEIGHTS[-1] -= _WEIGHTS[-2]
_NODES = _WEIGHTS.sum(axis=1)


class Samples(NamedTuple):
    """Runs one after another, in n rows of d states."""

    gaps: np.ndarray  # the time since the row before; 0 starts a run
    states: np.ndarray  # NaN where there is no reading
    guesses: np.ndarray  # each state and then each known input, with no gaps
    spans: np.ndarray  # how far each state may start from its guess
    floors: np.ndarray  # where a state is held if a rate has no value below that
    tolerance: float  # the error of one step, as a share of the noise


class Trace(NamedTuple):
    """What the filter leaves for each row."""

    slopes: np.ndarray  # (n, d, d + constants): of the states, by those a row before and constants
    means: np.ndarray  # (n, d) and (n, d, d), before the row's readings
    covariances: np.ndarray
    gains: np.ndarray  # (n, d, d): of each reading, on each state
    errors: np.ndarray  # (n, d): each reading less its prediction
    precisions: np.ndarray  # of the errors; 0 without a reading
    levels: np.ndarray  # (n, d, 4): what multiplies each of the four variances of the noise


@helper
def _combine(lanes: np.ndarray, to: int, here: int, d: int, stage: int, step: float) -> None:
    """The states in the rows from `here` on, moved by the rates that follow them."""
    base, row = address(lanes), lanes.strides[0]
    for j in range(d):
        at = j * row
        while at < (j + 1) * row:
            value = load(base + here * row + at)
            for earlier in range(stage):
                rate = load(base + (here + d * (1 + earlier)) * row + at)
                value = value + rate * (step * _WEIGHTS[stage, earlier])
            store(base + to * row + at, value)
            at += STRIDE


@helper
def _rates(work: Record, lanes: np.ndarray, to: int, floors: np.ndarray) -> None:
    width = lanes.shape[1]
    for _ in range(2):
        evaluate(work, 0, width)
        total = 0.0
        for j in range(len(floors)):
            for at in range(0, 8 * width, STRIDE):
                rate = load(work.location[work.queue[j]] + at)
                store(address(lanes) + (to + j) * lanes.strides[0] + at, rate)
            total += lanes[to + j, 0]
        if total == total:
            return
        for j in range(len(floors)):  # a root of a concentration that noise took below zero
            for lane in range(width):
                lanes[j, lane] = max(lanes[j, lane], floors[j])


@helper
def _advance(
    work: Record,
    lanes: np.ndarray,
    data: Samples,
    k: int,
    noise: np.ndarray,
    step: float,
    budget: int,
) -> tuple[float, int]:
    """From the row before to row k. Gives the next step's length, and the count of steps left."""
    d, gap = len(noise), data.gaps[k]
    here, left = len(lanes) - d * (1 + STAGES), gap
    while left > 0 and budget > 0:
        budget -= 1
        count = np.ceil(left / step)
        step = left / max(count, 1.0)
        for stage in range(STAGES):
            _combine(lanes, 0, here, d, stage, step)
            for j in range(d, data.guesses.shape[1]):
                rise = data.guesses[k, j] - data.guesses[k - 1, j]
                value = data.guesses[k, j] - rise * (left - step * _NODES[stage]) / gap
                fill(address(lanes) + j * lanes.strides[0], value, lanes.strides[0])
            _rates(work, lanes, here + d * (1 + stage), data.floors)
        worst = 1e-12
        for j in range(d):
            error, x = 0.0, lanes[here + j, 0]
            for stage in range(STAGES):
                error += step * _WEIGHTS[-1, stage] * lanes[here + d * (1 + stage) + j, 0]
            level = max(x * x, min(lanes[j, 0] ** 2, data.spans[j] ** 2))
            error *= error / (data.tolerance**2 * (noise[j, 0] + noise[j, 1] * level))
            worst = max(worst, error if error < 1e12 else 1e12)
        if worst <= 1:
            _combine(lanes, here, here, d, STAGES, step)
            left = left - step if count > 1 else 0.0
        step *= min(max(0.9 * worst**-0.1, 0.1), 4.0)
        if step < 1e-9 * gap:
            budget = 0
    return step, budget


@helper
def _halfway(slopes: np.ndarray, i: int, j: int) -> float:
    """The slope of state i in state j at the middle of an interval, which is where drift enters."""
    return (slopes[i, j] + (1.0 if i == j else 0.0)) / 2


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

    The rates follow each other in Karva order. Their variables are the first rows of `lanes`:
    states, inputs and `constants`. A state's `noise` is four variances: of a reading, absolute and
    relative, and likewise of the drift that a unit of time adds.
    """
    work, d, first = space[0], len(noise), data.guesses.shape[1]
    work.inputs, work.input_stride, work.nodes = address(lanes), lanes.strides[0], 0
    for j in range(d):
        work.queue[j] = append_karva(work, symbols, numbers, work.nodes)
    for i in range(len(constants)):
        fill(address(lanes) + (first + i) * lanes.strides[0], constants[i], lanes.strides[0])
        lanes[first + i, 1 + d + i] += _NUDGE * constants[i]
    x, nudges, P, product = scratch[0, 0], scratch[0, 1], scratch[1], scratch[2]
    here, step, cost = len(lanes) - d * (1 + STAGES), math.inf, 0.0
    for k in range(len(data.gaps)):
        gap, slopes, levels = data.gaps[k], trace.slopes[k], trace.levels[k]
        for j in range(d):
            x[j] = x[j] if gap else data.guesses[k, j]
            nudges[j] = _NUDGE * (abs(x[j]) + 1e-3 * data.spans[j])
            fill(address(lanes) + (here + j) * lanes.strides[0], x[j], lanes.strides[0])
            lanes[here + j, 1 + j] += nudges[j]
        step, budget = _advance(work, lanes, data, k, noise, step, budget)
        if budget <= 0:
            return math.inf
        for j in range(d):
            after = lanes[here + j, 0]
            levels[j, 2], levels[j, 3] = gap, gap * (x[j] * x[j] + after * after) / 2
            x[j] = trace.means[k, j] = after
            for i in range(d + len(constants)):  # by a constant's relative change
                change = lanes[here + j, 1 + i] - after
                slopes[j, i] = change / (nudges[i] if i < d else _NUDGE) if gap else 0.0
            for i in range(d):
                product[j, i] = 0.0
                for m in range(d):
                    product[j, i] += slopes[j, m] * P[m, i]
        for j in range(d):
            for i in range(j + 1):
                total = 0.0 if i < j or gap else data.spans[j] ** 2
                for m in range(d):
                    drift = noise[m, 2] * levels[m, 2] + noise[m, 3] * levels[m, 3]
                    total += _halfway(slopes, j, m) * drift * _halfway(slopes, i, m)
                    total += product[j, m] * slopes[i, m]
                P[j, i] = P[i, j] = trace.covariances[k, j, i] = trace.covariances[k, i, j] = total
        for j in range(d):
            error, precision, doubt = data.states[k, j] - x[j], 0.0, max(P[j, j], 0.0)
            levels[j, 0] = 1.0
            levels[j, 1] = x[j] * x[j] + (min(doubt, error * error) if error == error else 0.0)
            if data.states[k, j] == data.states[k, j]:
                variance = doubt + noise[j, 0] + noise[j, 1] * levels[j, 1]
                square = error * error / variance
                excess = max(square / OUTLIER, 1.0)
                cost += (math.log(variance) + square / excess) / 2
                if excess > 1:
                    cost += OUTLIER / 2 * math.log(excess)
                precision = 1 / (variance * excess)
            else:
                error = 0.0
            trace.errors[k, j], trace.precisions[k, j] = error, precision
            for i in range(d):
                product[0, i] = P[j, i]
                trace.gains[k, j, i] = P[j, i] * precision
            for i in range(d):
                x[i] += trace.gains[k, j, i] * error
                for m in range(d):
                    P[i, m] -= trace.gains[k, j, i] * product[0, m]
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


@kernel
def smooth(trace: Trace, scratch: np.ndarray, path: np.ndarray, scores: np.ndarray) -> None:
    """The states given all readings, by Durbin and Koopman's recursion.

    `scores` starts as zeros of (2, d, 4). The log-likelihood's slope in each variance of the noise
    is half of its first layer less its second.
    """
    n, d = path.shape
    r, pull, N, product = scratch[0, 0], scratch[0, 1], scratch[1], scratch[2]
    for k in range(n - 1, -1, -1):
        for j in range(d - 1, -1, -1):
            D = trace.precisions[k, j]
            u = trace.errors[k, j] * D
            for i in range(d):
                pull[i] = 0.0
                for m in range(d):
                    pull[i] += N[i, m] * trace.gains[k, j, m]
                u -= trace.gains[k, j, i] * r[i]
                D += trace.gains[k, j, i] * pull[i]
            for i in range(d):
                N[i, j] -= pull[i]
                N[j, i] -= pull[i]
            r[j] += u
            N[j, j] += D
            for part in range(2):
                scores[0, j, part] += trace.levels[k, j, part] * u * u
                scores[1, j, part] += trace.levels[k, j, part] * D
        for j in range(d):
            u = D = 0.0
            for i in range(d):
                u += _halfway(trace.slopes[k], i, j) * r[i]
                for m in range(d):
                    D += _halfway(trace.slopes[k], i, j) * N[i, m] * _halfway(trace.slopes[k], m, j)
            for part in range(2, 4):
                scores[0, j, part] += trace.levels[k, j, part] * u * u
                scores[1, j, part] += trace.levels[k, j, part] * D
            path[k, j], pull[j] = trace.means[k, j], 0.0
            for i in range(d):
                path[k, j] += trace.covariances[k, j, i] * r[i]
                pull[j] += trace.slopes[k, i, j] * r[i]
                product[j, i] = 0.0
                for m in range(d):
                    product[j, i] += N[j, m] * trace.slopes[k, m, i]
        for j in range(d):
            r[j] = pull[j]
            for i in range(j + 1):  # kept symmetric, or chaos would amplify the rounding
                total = 0.0
                for m in range(d):
                    total += trace.slopes[k, m, j] * product[m, i]
                N[j, i] = N[i, j] = total
