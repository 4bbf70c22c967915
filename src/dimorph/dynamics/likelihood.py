"""The likelihood of a system: an extended Kalman filter integrates it from reading to reading.

This does the job of multiple shooting. Each state has four variances: of a reading, absolute and
relative, and likewise of its drift, the random change that a unit of time adds.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.series import Series
from dimorph.formula.tree import ZERO, Node
from dimorph.kernels import kalman
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import encode
from dimorph.kernels.simd.lanes import WIDTH, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MAX_NODES, workspace

READING, DRIFT = np.s_[..., :2], np.s_[..., 2:]  # among the variances
# Nats for each variance, times the logarithm of the degrees of freedom that it takes.
VARIANCE_COSTS = np.array([0.5, 0.5, 2.0, 2.0])
LEAST_NOISE = 1e-6  # of a state's range
LEAST_FREEDOM = 0.01  # that a variance keeps, so that it can grow back
SPARK = 0.1  # the degrees of freedom with which a variance that was negligible starts again
ROUGH, FINE, EXACT = 1e-2, 1e-4, 1e-9  # the integrator's error in one step, over the noise
STEPS, SPARE_STEPS = 12, 2000  # of the integrator: for each row at ROUGH, and in all
MOST_STEPS = 360  # for each row
BELOW_ZERO = 5  # standard deviations, by which noise may take a positive state there

Program = tuple[np.ndarray, ...]  # the equations' symbols, and the number beside each


class Variances(NamedTuple):
    values: np.ndarray
    freedom: np.ndarray  # the degrees that each takes from the readings

    @property
    def drifts(self) -> np.ndarray:
        """Whether each state strays from what its equation says."""
        return self.freedom[DRIFT].sum(axis=1) > 1

    def for_similar(self, steady: bool = False) -> np.ndarray:
        """To start the fit of a similar system. A variance that another hides would not grow back.

        A `steady` start blames the readings for all, and in equal parts.
        """
        values, drift = self.values.copy(), self.freedom[DRIFT].sum(axis=1, keepdims=True)
        wanted = self.freedom.sum(axis=1, keepdims=True) / 2 if steady else SPARK * drift
        values[READING] *= np.maximum(wanted / np.maximum(self.freedom[READING], SPARK / 100), 1)
        if steady:
            values[DRIFT] *= (SPARK / np.maximum(drift, SPARK)) ** 2
        return values


class Pass(NamedTuple):
    """One run of the filter, and the problem linearized about it."""

    misfit: float  # minus the log-likelihood, with the variances' costs
    constants: np.ndarray
    variances: Variances
    trace: kalman.Trace
    path: np.ndarray  # the states, given all readings
    scores: np.ndarray  # see `kalman.smooth`
    errors: np.ndarray  # of each prediction, in standard deviations
    jacobian: np.ndarray  # how the predictions move with each constant's relative change


class KalmanFilter:
    def __init__(self, series: Series, operators: Sequence[str], tolerance: float = ROUGH) -> None:
        self.series, self.operators, self.passes = series, operators, 0
        self.d, self.count = len(series.names.states), int(np.isfinite(series.states).sum())
        low, high = series.box[: self.d].T
        spans = np.where(high > low, high - low, np.where(high, np.abs(high), 1.0))
        self.least = (LEAST_NOISE * spans) ** 2
        # To begin with, the noise is what smoothness leaves, and all change is drift.
        states, moving = series.filled[:, : self.d], series.gaps > 0
        noise, level = series.roughness + self.least, (states**2).mean(axis=0) + self.least
        steps = np.diff(states, axis=0)[moving[1:]] ** 2 / series.gaps[moving, None]
        drift = steps.mean(axis=0) + self.least / series.gaps.max()
        self.first_variances = np.c_[noise, noise / level, drift, drift / level] / 2
        floors = np.where(low > -BELOW_ZERO * np.sqrt(noise), 0.0, -np.inf)
        self.data = kalman.Samples(
            series.gaps, series.states.copy(), series.filled.copy(), spans, floors, tolerance
        )

    def program(self, equations: Sequence[Node]) -> Program:
        encoded = [encode(equation, self.operators) for equation in equations]
        return tuple(map(np.concatenate, zip(*encoded, strict=True)))

    def _filtered(
        self, program: Program, constants: np.ndarray, variances: np.ndarray, data: kalman.Samples
    ) -> tuple[float, kalman.Trace]:
        (n, columns), d, count = data.guesses.shape, self.d, len(constants)
        shapes = (d, d + count), (d,), (d, d), (d, d), (d,), (d,), (d, 4)
        trace = kalman.Trace(*(np.empty((n, *shape)) for shape in shapes))
        trace.means[:] = np.nan
        self.passes += 1
        width = math.ceil((1 + d + count) / WIDTH) * WIDTH
        if len(program[0]) > MAX_NODES or width > BLOCK:
            return math.inf, trace
        lanes = aligned_zeros((columns + count + d * (1 + kalman.STAGES), width))
        work = workspace(alphabet(self.operators).definitions)
        # The error of a step grows with its fifth power.
        budget = round(min(STEPS * (ROUGH / data.tolerance) ** 0.25, MOST_STEPS)) * n + SPARE_STEPS
        given = constants, variances, data, budget, lanes, np.zeros((3, d + 1, d)), trace
        return kalman.run_filter(work, program[0], program[1], *given), trace

    def run(self, program: Program, constants: np.ndarray, variances: np.ndarray) -> Pass | None:
        """None for a system that explodes, or takes too many steps."""
        misfit, trace = self._filtered(program, constants, variances, self.data)
        if not misfit < math.inf:
            return None
        path, scores = np.empty_like(trace.means), np.zeros((2, self.d, 4))
        kalman.smooth(trace, np.zeros((3, self.d + 1, self.d)), path, scores)
        noise = Variances(variances, variances * scores[1])
        misfit += np.sum(VARIANCE_COSTS * np.log1p(noise.freedom))
        errors = (trace.errors * np.sqrt(trace.precisions)).ravel()
        jacobian = whitened(trace, trace.slopes[:, :, self.d :])
        if not np.isfinite(misfit + np.square(jacobian).sum()):
            return None
        return Pass(misfit, constants, noise, trace, path, scores, errors, jacobian)

    def simulated(self, equations: Sequence[Node], starts: np.ndarray) -> np.ndarray:
        """Each run's path from its start, with no help from the readings."""
        guesses, unread = self.data.guesses.copy(), self.data.states * np.nan
        guesses[self.series.starts, : self.d] = starts
        data = self.data._replace(states=unread, guesses=guesses, tolerance=EXACT)
        units = np.array([[span**2, 1.0, 0.0, 0.0] for span in data.spans])  # of that tolerance
        return self._filtered(self.program(equations), np.zeros(0), units, data)[1].means

    def seconds_for_a_row(self) -> float:
        """In one pass, with no equations."""
        started = time.perf_counter()
        self.run(self.program([ZERO] * self.d), np.zeros(0), self.first_variances)
        return max(time.perf_counter() - started, 1e-6) / len(self.series.times)

    def variance_step(self, now: Pass) -> np.ndarray:
        """Towards the most probable variances, in their logarithms (MacKay 1992, eq. 4.8)."""
        seen, expected = now.scores
        expected = expected * (1 + 2 * VARIANCE_COSTS / (1 + now.variances.freedom))
        return np.log((seen + 1e-300) / (expected + 1e-300))

    def moved(self, now: Pass, step: np.ndarray) -> np.ndarray:
        """The variances after such a step."""
        variances = now.variances.values * np.exp(step)
        variances = np.maximum(variances, LEAST_FREEDOM / (now.scores[1] + 1e-300))
        variances[:, 0] = np.maximum(variances[:, 0], self.least)
        return variances

    def is_exact(self, variances: Variances) -> bool:
        absolute, relative = variances.values[READING].T
        greatest = absolute + relative * np.square(self.data.spans)
        return not variances.drifts.any() and bool((greatest < 2 * self.least).all())


def whitened(trace: kalman.Trace, pushes: np.ndarray) -> np.ndarray:
    """A row for each reading, and a column for each of the (n, d) pushes on the states."""
    n, d, count = pushes.shape
    out = np.empty(pushes.shape)
    kalman.whiten(trace, np.ascontiguousarray(pushes), np.zeros((2, d, count)), out)
    return out.reshape(n * d, count)
