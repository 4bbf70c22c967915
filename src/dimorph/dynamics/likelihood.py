"""The likelihood of a system: an extended Kalman filter integrates it from reading to reading.

This does the job of multiple shooting. Each state has four variances: of a reading, absolute and
relative, and likewise of its drift, the random change that a unit of time adds. A variance that
starts at 0 stays there.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dimorph.dynamics.series import Series
from dimorph.dynamics.space import BY_RUN, SystemSpace, keyed
from dimorph.formula.tree import Node, opened, size, with_leaves, with_value
from dimorph.inference.fitting.population import marginalized
from dimorph.kernels import kalman
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import encode
from dimorph.kernels.integration import STAGES, Samples
from dimorph.kernels.simd.lanes import WIDTH, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MAX_NODES, workspace
from dimorph.model.regimen import rises
from dimorph.parameters.by_group import identity

READING, DRIFT = np.s_[..., :2], np.s_[..., 2:]  # among the variances
# Nats for each variance, times the logarithm of the degrees of freedom that it takes.
VARIANCE_COSTS = np.array([0.5, 0.5, 2.0, 2.0])
UNEVEN = 12.0  # nats, by which a template's fit must beat that of plain least squares
LEAST_NOISE = 1e-6  # of a state's range
HIDDEN_FLOOR = 1e-6  # of the other states' size: a hidden one that is less needs no digits
SPARK = 0.1  # the degrees of freedom with which a variance that was negligible starts again
ROUGH, FINE, EXACT = 1e-2, 1e-4, 1e-9  # the integrator's error in one step, over the noise
STEPS, MOST_STEPS = 12, 360  # of the integrator for each row: at ROUGH, and at any tolerance
SPARE_STEPS = 2000
OUTLIER = 12.0  # variances
BELOW_ZERO = 5  # standard deviations, by which noise may take a positive state there
WIDEST = 1e6  # prior of a constant, in units of itself
JITTER = 1e-13  # of a precision's diagonal, so that it can be inverted


class EncodedSystem:
    """A candidate as the kernel takes it, with a further variable for each parameter.

    The named parameters come first. Each has one value, or one for each run.
    """

    def __init__(self, tree: Node, space: SystemSpace) -> None:
        self.tree = tree = keyed(tree)
        variables, named = len(space.names.variables), space.named(tree)
        trees, self.parameters = opened([*named, *space.equations(tree)], variables)
        self.equations = trees[len(named) :]
        program = space.series.regimen.program(self.equations, variables)
        encoded = (encode(one, space.alphabet) for one in program)
        self.symbols, self.numbers = map(np.concatenate, zip(*encoded, strict=True))

        each = {leaf: identity(leaf).values or [leaf.value] for leaf in self.parameters}
        self.values = np.array([value for values in each.values() for value in values])
        self.owners = [leaf for leaf, values in each.items() for _ in values]
        bounds = [(identity(leaf).low, identity(leaf).high) for leaf in self.owners]
        self.bounds = np.reshape(bounds, (-1, 2)).T
        # Of the parameters among the values: a row for each run, or one for all.
        counts = np.array([*map(len, each.values())], int)
        self.places = counts.cumsum() - counts + np.c_[: counts.max(initial=1)] % counts

    def with_values(self, values: np.ndarray, others: Mapping[object, Node] = {}) -> Node:
        """The tree. Some of its parameters may give way to `others`, by their keys."""
        new = {}
        for leaf, column in zip(self.parameters, values[self.places].T, strict=True):
            new[leaf.key] = with_value(leaf, column[0])
            if leaf.differs:
                new[leaf.key] = leaf.in_groups(column, BY_RUN, column.argsort()[len(column) // 2])

        def changed(leaf: Node) -> Node:
            return with_leaves(others.get(leaf.key, leaf), lambda one: new.get(one.key, one))

        return with_leaves(self.tree, changed)


class KalmanFilter:
    deadline = math.inf  # of any fit

    def __init__(self, space: SystemSpace, series: Series, tolerance: float = ROUGH) -> None:
        self.series, self.space, self.passes = series, space, 0
        self.d = d = len(series.names.states)
        self.readings = int(np.isfinite(series.states).sum())
        low, high = series.box[:d].T
        spans = np.where(high > low, high - low, np.where(high, np.abs(high), 1.0))
        self.least = (LEAST_NOISE * spans) ** 2
        noise = series.roughness + self.least
        floors = np.where(low > -BELOW_ZERO * np.sqrt(noise), 0.0, -np.inf)

        is_formula = np.isin(range(d), series.regimen.readings)
        is_given = is_formula | np.isin(range(d), series.regimen.starts)
        breaks = np.where(series.may_jump & ~is_formula, kalman.MAY_JUMP, kalman.GOES_ON)
        breaks[series.starts] = kalman.STARTS_FREELY
        breaks[np.ix_(np.diff(series.codes, prepend=-1) > 0, is_given)] = kalman.STARTS_AS_GIVEN
        inputs = rises(series.gaps, series.filled[:, d:])
        rows = series.gaps, series.codes, series.states.copy(), series.filled.copy(), inputs
        self.data = Samples(*rows, breaks, spans, floors, tolerance, OUTLIER)

        # To begin with, the noise is what smoothness leaves, and all change is drift.
        states, moving = series.filled[:, :d], series.gaps > 0
        level = (states**2).mean(axis=0) + self.least
        steps = np.diff(states, axis=0)[moving[1:]] ** 2 / series.gaps[moving, None]
        drift = steps.mean(axis=0) + self.least / series.gaps.max()
        # A state has no drift of its own if its velocity has; and none is known of a hidden one.
        drift[np.isin(series.names.rates, series.names.states) | (is_given & ~series.is_read)] = 0
        self.first_variances = np.c_[noise, noise / level, drift, drift / level] / 2
        self.even_variances = np.tile([np.mean(spans[series.is_read] ** 2), 0, 0, 0], (d, 1))
        if space.options.loss == "mse":
            self.first_variances = self.even_variances

    def has_time(self) -> bool:
        return time.perf_counter() < self.deadline

    def filtered(self, tree: Node, variances: np.ndarray) -> SystemFit:
        """With its constants as they are."""
        system = EncodedSystem(tree, self.space)
        return SystemFit(self, system, system.values, variances)

    def run(
        self, system: EncodedSystem, values: np.ndarray, variances: np.ndarray, data: Samples
    ) -> tuple[float, kalman.Trace]:
        """Minus the log-likelihood is infinite if the system explodes, or takes too many steps."""
        (n, columns), d, count = data.guesses.shape, self.d, len(system.parameters)
        shapes = (d, d + count), (d,), (d, d), (d, d), (d,), (d,), (d, 4), (d,)
        trace = kalman.Trace(*(np.empty((n, *shape)) for shape in shapes))
        trace.means[:], trace.jumps[:] = np.nan, 0
        self.passes += 1
        width = math.ceil((1 + d + count) / WIDTH) * WIDTH
        if len(system.symbols) > MAX_NODES or width > BLOCK:
            return math.inf, trace
        lanes = aligned_zeros((columns + count + d * (1 + STAGES), width))
        work = workspace(alphabet(self.space.alphabet).definitions)
        # The error of a step grows with its fifth power.
        budget = round(min(STEPS * (ROUGH / data.tolerance) ** 0.25, MOST_STEPS)) * n + SPARE_STEPS
        data = data._replace(outlier=math.inf) if is_even(variances) else data
        given = system.symbols, system.numbers, values[system.places], self._with_hidden(variances)
        scratch = np.zeros((4, d + 1, d))
        return kalman.run_filter(work, *given, data, budget, lanes, scratch, trace), trace

    def _with_hidden(self, variances: np.ndarray) -> np.ndarray:
        """A state that is not read is integrated as finely, for its size, as the best read one."""
        if (read := self.series.is_read).all():
            return variances
        spans, noise = self.data.spans, variances.copy()
        share = (variances[read, 0] / spans[read] ** 2 + variances[read, 1]).min()
        noise[~read, 0], noise[~read, 1] = share * (HIDDEN_FLOOR * spans[~read]) ** 2, share
        return noise


class SystemFit:
    """A system with its constants and its noise: one pass of the filter, and the slopes about it.

    If the pass fails, the misfit is infinite and there is nothing else. `fitted` adds the length.
    """

    length, form = math.inf, ""

    def __init__(
        self, by: KalmanFilter, system: EncodedSystem, values: np.ndarray, variances: np.ndarray
    ) -> None:
        self.filter, self.space, self.series = by, by.space, by.series
        self.system, self.values, self.variances = system, values, variances
        self.misfit, self.trace = by.run(system, values, variances, by.data)
        if self.misfit == math.inf:
            return
        self.path, self.doubts = np.zeros((2, *self.trace.means.shape))  # see `kalman.smooth`
        self.scores = np.zeros((2, by.d, 4))
        kalman.smooth(
            self.trace, np.zeros((3, by.d + 1, by.d)), self.path, self.doubts, self.scores
        )
        self.freedom = variances * self.scores[1]  # the degrees that each takes from the readings
        self.misfit += np.sum(VARIANCE_COSTS * np.log1p(self.freedom))
        if not (by.space.functions or is_even(variances)):
            self.misfit += UNEVEN

        # In standard deviations: each reading's error, and its slope in each relative change.
        self.errors = (self.trace.errors * np.sqrt(self.trace.precisions)).ravel()
        self.slopes = self.jacobian = self.whitened(self.trace.slopes[:, :, by.d :])
        if len(system.places) > 1:  # the Jacobian is in the values, and not in the parameters
            self.jacobian, runs = np.zeros((len(self.errors), len(values))), by.series.codes
            np.put_along_axis(self.jacobian, system.places[runs.repeat(by.d)], self.slopes, 1)
        if not np.isfinite(self.misfit + np.square(self.slopes).sum()):
            self.misfit = math.inf

    def at(self, values: np.ndarray, variances: np.ndarray) -> SystemFit:
        return SystemFit(self.filter, self.system, values, variances)

    def whitened(self, pushes: np.ndarray) -> np.ndarray:
        """A row for each reading, and a column for each of the (n, d) pushes on the states."""
        (n, d, count), out = pushes.shape, np.empty(pushes.shape)
        kalman.whiten(self.trace, np.ascontiguousarray(pushes), np.zeros((2, d, count)), out)
        return out.reshape(n * d, count)

    @cached_property
    def tree(self) -> Node:
        return self.system.with_values(self.values)

    @cached_property
    def size(self) -> int:
        return max(sum(map(size, self.space.parts(self.tree).values())), 1)

    @cached_property
    def widths(self) -> np.ndarray:
        """Of each value's prior, as a share of it: 1, or the change that would double a rate."""
        moves = np.square(np.diff(self.path, axis=0)[~self.series.starts[1:]]).sum(axis=0)
        pushes = np.square(self.trace.slopes[:, :, self.filter.d :]).sum(axis=0)
        effects = (pushes / (moves + self.filter.least)[:, None]).max(axis=0)
        widths = np.empty(len(self.values))
        widths[self.system.places] = (effects**-0.5).clip(1, WIDEST)
        return widths

    @cached_property
    def precision(self) -> np.ndarray:
        """Of the values' posterior, in units of those widths."""
        information = self.jacobian.T @ self.jacobian * np.outer(self.widths, self.widths)
        return information + np.diag(1 + JITTER * information.diagonal())

    @property
    def inflation(self) -> float:
        """Of the variances, which allow for the fitted starts but not for the constants."""
        freedom = self.freedom.sum()
        return max(freedom / max(freedom - len(self.values), 1), 1.0)

    @property
    def occam_cost(self) -> float:
        """By Laplace's method. The values of a constant that differs come from one population."""
        places, precision, cost = self.system.places, self.precision, 0.0
        if len(places) > 1:
            table, runs = self.values[places], self.series.codes.repeat(self.filter.d)
            each = (self.slopes[runs == run] * np.sign(row) for run, row in enumerate(table))
            information = np.array([slopes.T @ slopes for slopes in each])
            on_means, cost = marginalized(information, table, places[0] != places[1])
            widths = self.widths[places[0]]
            precision = np.eye(len(widths)) + on_means * np.outer(widths, widths)
        return np.linalg.slogdet(precision)[1] / 2 + cost

    @property
    def drifts(self) -> np.ndarray:
        """Whether each state strays from what its equation says."""
        return self.freedom[DRIFT].sum(axis=1) > 1

    @property
    def is_exact(self) -> bool:
        greatest = self.variances[:, 0] + self.variances[:, 1] * self.filter.data.spans**2
        return (greatest < 2 * self.filter.least)[self.series.is_read].all() and not any(
            self.drifts
        )

    def for_similar(self, steady: bool = False) -> np.ndarray:
        """The variances to start a similar system from. One that another hides would not grow back.

        A `steady` start blames the readings for all, and in equal parts.
        """
        values, drift = self.variances.copy(), self.freedom[DRIFT].sum(axis=1, keepdims=True)
        wanted = self.freedom.sum(axis=1, keepdims=True) / 2 if steady else SPARK * drift
        values[READING] *= np.maximum(wanted / np.maximum(self.freedom[READING], SPARK / 100), 1)
        if steady:
            values[DRIFT] *= (SPARK / np.maximum(drift, SPARK)) ** 2
        return values

    @cached_property
    def simulated(self) -> np.ndarray:
        """The paths from the fitted starts, and from after each jump, unaided by readings."""
        data, unread = self.filter.data, np.full_like(self.path, np.nan)
        guesses = np.c_[self.path, data.guesses[:, self.filter.d :]]
        breaks = np.where(self.trace.jumps, kalman.STARTS_FREELY, data.breaks)
        data = data._replace(states=unread, guesses=guesses, breaks=breaks, tolerance=EXACT)
        units = np.array([[span**2, 1, 0, 0] for span in data.spans])  # of that tolerance
        return self.filter.run(self.system, self.values, units, data)[1].means


def is_even(variances: np.ndarray) -> bool:
    """Whether they are those of plain least squares: one variance for all readings."""
    return not variances[:, 1:].any()
