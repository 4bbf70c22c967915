"""The likelihood of a system: an extended Kalman filter integrates it from reading to reading.

This does the job of multiple shooting. Each state has four variances: of a reading, absolute and
relative, and likewise of its drift, the random change that a unit of time adds. A variance that
starts at 0 stays there.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.series import Series
from dimorph.dynamics.space import SystemSpace
from dimorph.formula.tree import ZERO, Node
from dimorph.kernels import kalman
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import encode
from dimorph.kernels.integration import STAGES, Samples
from dimorph.kernels.simd.lanes import WIDTH, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MAX_NODES, workspace
from dimorph.model.regimen import rises

READING, DRIFT = np.s_[..., :2], np.s_[..., 2:]  # among the variances
# Nats for each variance, times the logarithm of the degrees of freedom that it takes.
VARIANCE_COSTS = np.array([0.5, 0.5, 2.0, 2.0])
LEAST_NOISE = 1e-6  # of a state's range
LEAST_FREEDOM = 0.01  # that a variance keeps, so that it can grow back
SPARK = 0.1  # the degrees of freedom with which a variance that was negligible starts again
ROUGH, FINE, EXACT = 1e-2, 1e-4, 1e-9  # the integrator's error in one step, over the noise
STEPS, SPARE_STEPS = 12, 2000  # of the integrator: for each row at ROUGH, and in all
MOST_STEPS = 360  # for each row
OUTLIER = 12.0
BELOW_ZERO = 5  # standard deviations, by which noise may take a positive state there

HIDDEN_FLOOR = 1e-6  # of the other states' size: a hidden one that is less needs no digits


class EncodedSystem(NamedTuple):
    """A system for the kernel."""

    symbols: np.ndarray
    numbers: np.ndarray
    places: np.ndarray  # of each parameter among the values: in each run, or in one row for all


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
    program: EncodedSystem
    constants: np.ndarray  # each parameter's value, or its values in all runs
    variances: Variances
    trace: kalman.Trace
    path: np.ndarray  # the states, given all readings
    doubts: np.ndarray  # for these two, see `kalman.smooth`
    scores: np.ndarray
    errors: np.ndarray  # of each prediction, in standard deviations
    jacobian: np.ndarray  # how the predictions move with each constant's relative change


class KalmanFilter:
    def __init__(self, series: Series, space: SystemSpace, tolerance: float = ROUGH) -> None:
        self.series, self.space, self.passes = series, space, 0
        self.d, self.count = len(series.names.states), int(np.isfinite(series.states).sum())
        low, high = series.box[: self.d].T
        spans = np.where(high > low, high - low, np.where(high, np.abs(high), 1.0))
        self.least = (LEAST_NOISE * spans) ** 2
        noise = series.roughness + self.least
        floors = np.where(low > -BELOW_ZERO * np.sqrt(noise), 0.0, -np.inf)

        regimen, readings = space.regimen, np.isin(range(self.d), space.regimen.readings)
        is_given = readings | np.isin(range(self.d), regimen.starts)
        at_start = series.starts & (np.diff(series.codes, prepend=-1) > 0)
        breaks = np.where(series.may_jump & ~readings, kalman.MAY_JUMP, kalman.GOES_ON)
        breaks[series.starts] = kalman.STARTS_FREELY
        breaks[np.ix_(at_start, is_given)] = kalman.STARTS_AS_GIVEN
        self.data = Samples(
            series.gaps,
            series.codes,
            series.states.copy(),
            series.filled.copy(),
            np.c_[np.zeros(series.states.shape), rises(series.gaps, series.filled[:, self.d :])],
            breaks,
            spans,
            floors,
            tolerance,
            OUTLIER,
        )

        # To begin with, the noise is what smoothness leaves, and all change is drift.
        states, moving = series.filled[:, : self.d], series.gaps > 0
        level = (states**2).mean(axis=0) + self.least
        steps = np.diff(states, axis=0)[moving[1:]] ** 2 / series.gaps[moving, None]
        drift = steps.mean(axis=0) + self.least / series.gaps.max()
        self.first_variances = np.c_[noise, noise / level, drift, drift / level] / 2
        # A state has no drift of its own if its velocity has; and none is known of a hidden one.
        is_exact = np.isin(series.names.rates, series.names.states) | (is_given & ~series.is_read)
        self.first_variances[is_exact, 2:] = 0
        self.even_variances = np.outer(
            np.full(self.d, np.mean(spans[series.is_read] ** 2)), [1, 0, 0, 0]
        )
        if space.options.loss == "mse":
            self.first_variances = self.even_variances

    def program(self, equations: Sequence[Node], parameters: Sequence[Node] = ()) -> EncodedSystem:
        trees = self.space.regimen.program(equations, len(self.series.names.variables))
        symbols, numbers = zip(*(encode(tree, self.space.alphabet) for tree in trees), strict=True)
        differs = np.array([leaf.differs for leaf in parameters], int)
        runs = len(self.series.groups.labels) if differs.any() else 1
        firsts = np.arange(len(differs)) + (runs - 1) * (differs.cumsum() - differs)
        return EncodedSystem(
            np.concatenate(symbols),
            np.concatenate(numbers),
            firsts + np.outer(range(runs), differs),
        )

    def _filtered(
        self, program: EncodedSystem, constants: np.ndarray, variances: np.ndarray, data: Samples
    ) -> tuple[float, kalman.Trace]:
        (n, columns), d, count = data.guesses.shape, self.d, program.places.shape[1]
        shapes = (d, d + count), (d,), (d, d), (d, d), (d,), (d,), (d, 4), (d,)
        trace = kalman.Trace(*(np.empty((n, *shape)) for shape in shapes))
        trace.means[:], trace.jumps[:] = np.nan, 0
        self.passes += 1
        width = math.ceil((1 + d + count) / WIDTH) * WIDTH
        if len(program.symbols) > MAX_NODES or width > BLOCK:
            return math.inf, trace
        lanes = aligned_zeros((columns + count + d * (1 + STAGES), width))
        work = workspace(alphabet(self.space.alphabet).definitions)
        # The error of a step grows with its fifth power.
        budget = round(min(STEPS * (ROUGH / data.tolerance) ** 0.25, MOST_STEPS)) * n + SPARE_STEPS
        noise = self._with_hidden(variances)
        data = data._replace(outlier=math.inf) if self.is_even(variances) else data
        given = (
            constants[program.places],
            noise,
            data,
            budget,
            lanes,
            np.zeros((4, d + 1, d)),
            trace,
        )
        return kalman.run_filter(work, program.symbols, program.numbers, *given), trace

    def _with_hidden(self, variances: np.ndarray) -> np.ndarray:
        """A state that is not read is integrated as finely, for its size, as the best read one."""
        if (read := self.series.is_read).all():
            return variances
        spans, noise = self.data.spans, variances.copy()
        share = (variances[read, 0] / spans[read] ** 2 + variances[read, 1]).min()
        noise[~read, 0], noise[~read, 1] = share * (HIDDEN_FLOOR * spans[~read]) ** 2, share
        return noise

    def run(
        self, program: EncodedSystem, constants: np.ndarray, variances: np.ndarray
    ) -> Pass | None:
        """None for a system that explodes, or takes too many steps."""
        misfit, trace = self._filtered(program, constants, variances, self.data)
        if not misfit < math.inf:
            return None
        path, doubts, scores = *np.zeros((2, *trace.means.shape)), np.zeros((2, self.d, 4))
        kalman.smooth(trace, np.zeros((3, self.d + 1, self.d)), path, doubts, scores)
        noise = Variances(variances, variances * scores[1])
        misfit += np.sum(VARIANCE_COSTS * np.log1p(noise.freedom))
        errors = (trace.errors * np.sqrt(trace.precisions)).ravel()
        jacobian = whitened(trace, trace.slopes[:, :, self.d :])
        if not np.isfinite(misfit + np.square(jacobian).sum()):
            return None
        if len(program.places) > 1:
            slopes, jacobian = jacobian, np.zeros((len(errors), len(constants)))
            np.put_along_axis(jacobian, program.places[self.series.codes.repeat(self.d)], slopes, 1)
        return Pass(
            misfit, program, constants, noise, trace, path, doubts, scores, errors, jacobian
        )

    def simulated(self, now: Pass) -> np.ndarray:
        """The paths from the fitted starts, and from after each jump, unaided by readings."""
        guesses, breaks = self.data.guesses.copy(), self.data.breaks.copy()
        guesses[:, : self.d] = now.path
        breaks[now.trace.jumps != 0] = kalman.STARTS_FREELY
        unread = np.full_like(now.path, np.nan)
        data = self.data._replace(states=unread, guesses=guesses, breaks=breaks, tolerance=EXACT)
        units = np.array([[span**2, 1, 0, 0] for span in data.spans])  # of that tolerance
        return self._filtered(now.program, now.constants, units, data)[1].means

    def seconds_for_a_row(self) -> float:
        """In one pass, with no equations."""
        started = time.perf_counter()
        self.run(
            self.program([ZERO] * len(self.space.system.names)), np.zeros(0), self.first_variances
        )
        return max(time.perf_counter() - started, 1e-6) / len(self.series.times)

    def is_even(self, variances: np.ndarray) -> bool:
        """Whether they are those of plain least squares: one variance for all readings."""
        return not variances[:, 1:].any()

    def variance_step(self, now: Pass) -> np.ndarray:
        """Towards the most probable variances, in their logarithms (MacKay 1992)."""
        seen, expected = now.scores
        expected = expected * (1 + 2 * VARIANCE_COSTS / (1 + now.variances.freedom))
        if self.is_even(now.variances.values):
            seen, expected = seen.sum(axis=0), expected.sum(axis=0)
        return np.log((seen + 1e-300) / (expected + 1e-300)) + np.zeros((self.d, 4))

    def moved(self, now: Pass, step: np.ndarray) -> np.ndarray:
        """The variances after such a step."""
        before, expected = now.variances.values, now.scores[1]
        variances = before * np.exp(step)
        if self.is_even(before):
            return np.maximum(variances, [self.least[self.series.is_read].max(), 0, 0, 0])
        variances = np.where(
            before * expected > 0, np.maximum(variances, LEAST_FREEDOM / expected), before
        )
        variances[:, 0] = np.maximum(variances[:, 0], self.least)
        return variances

    def is_exact(self, variances: Variances) -> bool:
        absolute, relative = variances.values[READING].T
        greatest = absolute + relative * np.square(self.data.spans)
        return not variances.drifts.any() and bool(
            (greatest < 2 * self.least)[self.series.is_read].all()
        )


def whitened(trace: kalman.Trace, pushes: np.ndarray) -> np.ndarray:
    """A row for each reading, and a column for each of the (n, d) pushes on the states."""
    n, d, count = pushes.shape
    out = np.empty(pushes.shape)
    kalman.whiten(trace, np.ascontiguousarray(pushes), np.zeros((2, d, count)), out)
    return out.reshape(n * d, count)
