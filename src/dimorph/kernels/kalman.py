"""An extended Kalman filter and its smoother, for differential equations.

Readings enter one at a time, as in Durbin and Koopman (2012, section 6.4), whose letters these are:
P is the states' covariance, and r and N are the slope and curvature that later readings pass back.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dimorph.kernels.expr.evaluation import append_karva
from dimorph.kernels.expr.operations import copy
from dimorph.kernels.integration import (
    ABSOLUTE,
    ABSOLUTE_DRIFT,
    EXPLICIT,
    NUDGE,
    RELATIVE,
    RELATIVE_DRIFT,
    START,
    Samples,
    advance,
    dot,
    evaluate_equations,
    set_lanes,
    set_nudged,
)
from dimorph.kernels.jit import helper, inlined, kernel
from dimorph.kernels.simd.lanes import address

# What may happen to a state at a row. It goes on; or it starts anew, from anywhere near its guess
# or from what an equation says; or it jumps, if its reading is too far off.
GOES_ON, STARTS_FREELY, STARTS_AS_GIVEN, MAY_JUMP = range(4)
JUMP_COST = 4.0  # nats, for where a jump is


class Trace(NamedTuple):
    """What the filter leaves for each row."""

    slopes: NDArray  # of the states, in those a row before and in the constants' relative changes
    means: NDArray  # of the states, before the row's readings
    covariances: NDArray
    gains: NDArray  # of each reading, on each state
    errors: NDArray  # each reading less its prediction
    precisions: NDArray  # of the errors; 0 without a reading
    levels: NDArray  # what multiplies each of a state's four variances
    jumps: NDArray  # the size of each one that was taken

    @classmethod
    def empty(cls, n: int, d: int, constants: int) -> Self:
        """Returns the arrays for n rows of d states. A row that is not reached has no mean."""
        # For each field in order, this is the shape of one state's entry in one row.
        shapes = (d + constants,), (), (d,), (d,), (), (), (4,), ()
        trace = cls(*(np.empty((n, d, *shape)) for shape in shapes))
        trace.means[:] = np.nan
        trace.jumps[:] = 0
        return trace


@helper
def _halfway(slopes: NDArray, i: int, j: int) -> float:
    """Returns the slope of state i in state j at an interval's middle, where drift enters."""
    return (slopes[i, j] + (i == j)) / 2  # the mean of the slopes and the identity


@helper
def _predict(
    slopes: NDArray, levels: NDArray, noise: NDArray, P: NDArray, product: NDArray
) -> None:
    """Carries P through an interval: it becomes S P S' plus the drift, for the slopes S."""
    d = len(noise)
    for j in range(d):
        for i in range(d):
            product[j, i] = dot(P[i], slopes[j])
    for j in range(d):
        for i in range(j + 1):
            total = dot(product[j], slopes[i])
            for m in range(d):
                drift = noise[m, ABSOLUTE_DRIFT] * levels[m, ABSOLUTE_DRIFT]
                drift += noise[m, RELATIVE_DRIFT] * levels[m, RELATIVE_DRIFT]
                total += _halfway(slopes, j, m) * drift * _halfway(slopes, i, m)
            P[j, i] = P[i, j] = total


@inlined
def _allow_breaks(trace: Trace, k: int, data: Samples, noise: NDArray, P: NDArray) -> float:
    """Widens P for each state that starts freely or jumps, and returns the cost of the jumps.

    A jump is a variance as large as the squared error, and is taken if that is the likelier.
    """
    cost = 0.0
    for j, mean in enumerate(trace.means[k]):
        if data.breaks[k, j] == STARTS_FREELY:
            P[j, j] += data.spans[j] ** 2
        if data.breaks[k, j] == MAY_JUMP:
            error = data.states[k, j] - mean
            square = error**2 / (P[j, j] + noise[j, ABSOLUTE] + noise[j, RELATIVE] * mean**2)
            # Both sides are twice a cost. A jump widens the variance by the factor 1 + square,
            # which leaves a squared error of at most 1.
            if square > 1 + math.log1p(square) + 2 * JUMP_COST:
                trace.jumps[k, j] = error
                P[j, j] += error**2
                cost += JUMP_COST
        for i in range(len(noise)):
            trace.covariances[k, j, i] = P[j, i]
    return cost


@helper
def _update(
    trace: Trace, k: int, j: int, data: Samples, noise: NDArray, x: NDArray, P: NDArray
) -> float:
    """Corrects the states x and P by a reading of the jth, and returns minus its log-likelihood.

    An outlier gets a larger variance, so that its cost grows only with the log of its error.
    """
    error = precision = cost = 0.0
    levels = trace.levels[k, j]
    levels[ABSOLUTE] = 1.0
    levels[RELATIVE] = x[j] ** 2
    if not math.isnan(data.states[k, j]):
        error = data.states[k, j] - x[j]
        state_variance = max(P[j, j], 0.0)
        # A relative noise goes with the true value, which may be larger than the predicted one.
        levels[RELATIVE] += min(state_variance, error**2)
        variance = state_variance + noise[j, ABSOLUTE] + noise[j, RELATIVE] * levels[RELATIVE]
        square = error**2 / variance
        excess = max(square / data.outlier, 1.0)
        # It is the normal's (log F + v²/F)/2, with v²/F capped at `data.outlier`.
        cost = (math.log(variance) + square / excess) / 2
        if excess > 1:
            cost += data.outlier / 2 * math.log(excess)
        precision = 1 / (variance * excess)
    trace.errors[k, j] = error
    trace.precisions[k, j] = precision

    # With the gains K = P[j]/variance, x becomes x + K error, and P becomes P - K P[j]'.
    d = len(x)
    gains = trace.gains[k, j]
    column = P[d]  # a spare row, for a copy of the jth
    for i in range(d):
        column[i] = P[j, i]
        gains[i] = P[j, i] * precision
    for i in range(d):
        x[i] += gains[i] * error
        for m in range(d):
            P[i, m] -= gains[i] * column[m]
    return cost


@kernel
def run_filter(
    space: NDArray,
    symbols: NDArray,
    numbers: NDArray,
    constants: NDArray,
    noise: NDArray,
    data: Samples,
    budget: int,
    variables: NDArray,
    stages: NDArray,
    scratch: NDArray,
    trace: Trace,
) -> float:
    """Returns minus the log-likelihood, or infinity if that takes more steps than the `budget`.

    The d rates follow each other in Karva order. After them may stand what each state becomes at
    every row. Their variables are the states, the inputs, and a run's row of `constants`. A state's
    `noise` is four variances: of a reading, absolute and relative, and likewise of its drift.
    """
    # Load the equations. The queue holds the first node of each, and then the end of the last.
    work = space[0]
    work.inputs = address(variables)
    work.input_stride = variables.strides[0]
    work.nodes = equations = 0
    while work.nodes < len(symbols):
        work.queue[equations] = append_karva(work, symbols, numbers, work.nodes)
        equations += 1
    work.queue[equations] = work.nodes

    d = len(noise)
    first_constant = data.guesses.shape[1]
    states = stages[START]
    x = scratch[0, 0]  # the states' means
    nudges = scratch[0, 1]
    P = scratch[1]  # the layers after it are working space
    pace = math.inf, EXPLICIT, budget
    cost = 0.0
    for k, gap in enumerate(data.gaps):
        slopes = trace.slopes[k]
        levels = trace.levels[k]

        # Integrate from the corrected states of the row before, with this run's constants.
        if k == 0 or data.runs[k] != data.runs[k - 1]:
            # Lane 0 is the path, the next d nudge the states, and the rest the constants.
            for i, value in enumerate(constants[min(data.runs[k], len(constants) - 1)]):
                set_lanes(variables[first_constant + i], value)
                variables[first_constant + i, 1 + d + i] += NUDGE * value
        for j in range(d):
            nudges[j] = set_nudged(states, j, x[j], data.spans[j])
        pace = advance(work, variables, stages, data, k, noise, scratch[2:], pace)
        if pace[-1] <= 0:  # the budget is spent
            return math.inf

        # Apply the starts and doses of this row, and read off the means and the slopes.
        for j in range(d):
            levels[j, ABSOLUTE_DRIFT] = gap
            levels[j, RELATIVE_DRIFT] = gap * (x[j] ** 2 + states[j, 0] ** 2) / 2
            if STARTS_FREELY <= data.breaks[k, j] <= STARTS_AS_GIVEN:
                set_lanes(states[j], data.guesses[k, j])
        if equations > d:  # the further equations say what each state becomes
            copy(address(variables), address(states), states.nbytes)
            for j in range(d, first_constant):
                set_lanes(variables[j], data.guesses[k, j])
            evaluate_equations(work, d, states)
        for j in range(d):
            x[j] = trace.means[k, j] = states[j, 0]
            for i in range(slopes.shape[1]):
                slopes[j, i] = (states[j, 1 + i] - x[j]) / (nudges[i] if i < d else NUDGE)

        # Widen the covariance, and then let the readings correct the states.
        _predict(slopes, levels, noise, P, scratch[2])
        cost += _allow_breaks(trace, k, data, noise, P)
        for j in range(d):
            cost += _update(trace, k, j, data, noise, x, P)
    return cost if cost < math.inf else math.inf


@kernel
def whiten(trace: Trace, changes: NDArray, scratch: NDArray, out: NDArray) -> None:
    """Fills `out` with how each prediction moves, in standard deviations, as the states change.

    `changes` and `out` are (n, d, columns), and `scratch` is zeros of (2, d, columns).
    """
    n, d, columns = out.shape
    for k in range(n):
        before = scratch[k % 2]  # the two layers take turns
        now = scratch[1 - k % 2]
        for j in range(d):  # the flow carries the earlier changes on
            for c in range(columns):
                now[j, c] = changes[k, j, c]
            for i in range(d):
                slope = trace.slopes[k, j, i]
                for c in range(columns):
                    now[j, c] += slope * before[i, c]
        seen = before[0]  # as scratch, since that layer has been used up
        for j in range(d):  # and each reading takes back what it sees of them
            for c in range(columns):
                seen[c] = now[j, c]
                out[k, j, c] = now[j, c] * math.sqrt(trace.precisions[k, j])
            for i in range(d):
                gain = trace.gains[k, j, i]
                for c in range(columns):
                    now[i, c] -= gain * seen[c]


@helper
def _quadratic_form(N: NDArray, u: NDArray, out: NDArray) -> float:
    """Puts N u in `out`, and returns u' N u."""
    for i in range(len(u)):
        out[i] = dot(u, N[i])
    return dot(u, out)


@helper
def _add_scores(scores: NDArray, levels: NDArray, j: int, first: int, u: float, D: float) -> None:
    """Adds u² and its expectation D to the scores of two of the jth state's variances.

    `first` is the absolute one, of a reading or of the drift, and the relative one follows it.
    """
    for part in range(first, first + 2):
        scores[0, j, part] += levels[j, part] * u**2
        scores[1, j, part] += levels[j, part] * D


@kernel
def smooth(
    trace: Trace, scratch: NDArray, path: NDArray, variances: NDArray, scores: NDArray
) -> None:
    """Fills in the states given all readings, x + P r, and their variances, P - P N P.

    `scores` starts as zeros of (2, d, 4). The log-likelihood's slope in each variance of the noise
    is half of its first layer less its second (Durbin and Koopman 2012, section 7.3.3).
    """
    n, d = path.shape
    r = scratch[0, 0]
    vector = scratch[0, 1]
    N = scratch[1]
    product = scratch[2]
    for k in range(n - 1, -1, -1):
        slopes = trace.slopes[k]
        levels = trace.levels[k]
        for j in range(d - 1, -1, -1):  # back through the readings
            gains = trace.gains[k, j]
            # With the error v, its variance F and the gains K: u = v/F - K'r, and D = 1/F + K'NK.
            u = trace.errors[k, j] * trace.precisions[k, j] - dot(gains, r)
            D = trace.precisions[k, j] + _quadratic_form(N, gains, vector)
            for i in range(d):
                N[i, j] -= vector[i]
                N[j, i] -= vector[i]
            r[j] += u
            N[j, j] += D
            _add_scores(scores, levels, j, ABSOLUTE, u, D)
        for j in range(d):
            P = trace.covariances[k, j]  # only its jth row
            path[k, j] = trace.means[k, j] + dot(P, r)
            variances[k, j] = P[j] - _quadratic_form(N, P, vector)
            half = product[d]  # a spare row, for how the jth state's drift reaches each state
            for i in range(d):
                half[i] = _halfway(slopes, i, j)
            _add_scores(
                scores, levels, j, ABSOLUTE_DRIFT, dot(half, r), _quadratic_form(N, half, vector)
            )
        for j in range(d):  # and through the interval: r becomes S' r, and N becomes S' N S
            vector[j] = dot(r, slopes[:, j])
            _quadratic_form(N, slopes[:, j], product[j])
        for j in range(d):
            r[j] = vector[j]
            for i in range(j + 1):  # kept symmetric, or chaos would amplify the rounding
                N[j, i] = N[i, j] = dot(product[i], slopes[:, j])
