"""The likelihood of a system: an extended Kalman filter integrates it from reading to reading.

This does the job of multiple shooting. Each state has four variances: of a reading, absolute and
relative, and likewise of its drift, which is the process noise that a unit of time adds. A variance
that starts at 0 stays there.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.series import Series
from dimorph.dynamics.space import BY_RUN, SystemSpace, keyed, with_parameters
from dimorph.formula.tree import Node, opened, size, with_value
from dimorph.inference.fitting.population import marginalized
from dimorph.kernels import kalman
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import encode
from dimorph.kernels.integration import ABSOLUTE, RELATIVE, STAGES, Samples
from dimorph.kernels.simd.lanes import WIDTH, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MAX_NODES, workspace
from dimorph.model.regimen import rises

READING, DRIFT = np.s_[..., :2], np.s_[..., 2:]  # each picks its pair of a state's four variances
# Nats for each variance, times the logarithm of the degrees of freedom that it takes.
VARIANCE_COSTS = np.array([0.5, 0.5, 2.0, 2.0])
UNEVEN_COST = 12.0  # nats, by which a template's fit must beat that of plain least squares
LEAST_NOISE = 1e-6  # of a state's range
HIDDEN_FLOOR = 1e-6  # of the other states' size: a hidden one that is less needs no digits
RESTART_FREEDOM = 0.1  # the degrees with which a variance that was negligible starts again
ROUGH, FINE, EXACT = 1e-2, 1e-4, 1e-9  # the integrator's error in one step, over the noise
STEPS, MOST_STEPS = 12, 360  # of the integrator for each row: at ROUGH, and at any tolerance
SPARE_STEPS = 2000
OUTLIER = 12.0  # the squared error, in variances, past which a reading loses weight
BELOW_ZERO = 5  # standard deviations, by which noise may take a positive state there
WIDEST = 1e6  # prior of a constant, in units of itself
JITTER = 1e-13  # of a precision's diagonal, so that it can be inverted


class EncodedSystem:
    """A candidate as the kernel takes it, with a further variable for each parameter.

    The named parameters come first. Each has one of the `values`, or one for each run. `owners` has
    the parameter of each value. `places[run, k]` is the place of parameter k among the values, and
    has only one row if no parameter differs.
    """

    def __init__(self, tree: Node, space: SystemSpace) -> None:
        self.tree = tree = keyed(tree)
        variables = len(space.names.variables)
        named = space.named(tree)
        # The named constants are opened first only so that they come first among the parameters.
        trees, self.parameters = opened([*named, *space.equations(tree)], variables)
        self.equations = trees[len(named) :]
        program = space.series.regimen.program(self.equations, variables)
        encoded = (encode(equation, space.alphabet) for equation in program)
        self.symbols, self.numbers = map(np.concatenate, zip(*encoded, strict=True))

        # The values of all parameters in one row, with their bounds and places.
        by_leaf = {leaf: leaf.identity.values or [leaf.value] for leaf in self.parameters}
        self.values = np.concatenate([(), *by_leaf.values()])
        self.owners = [leaf for leaf, values in by_leaf.items() for _ in values]
        bounds = [(leaf.identity.low, leaf.identity.high) for leaf in self.owners]
        self.bounds = np.reshape(bounds, (-1, 2)).T  # a row of lower bounds, and one of upper
        counts = np.array([*map(len, by_leaf.values())], int)
        runs = np.arange(counts.max(initial=1))[:, None]
        firsts = counts.cumsum() - counts
        self.places = firsts + runs % counts  # a shared parameter has the same place in every run

    def with_values(self, values: NDArray) -> Node:
        """Returns the candidate with these values. A constant that differs shows its median."""
        new = {}
        for leaf, column in zip(self.parameters, values[self.places].T, strict=True):
            if leaf.differs:
                new[leaf.key] = leaf.in_groups(column, BY_RUN, column.argsort()[len(column) // 2])
            else:
                new[leaf.key] = with_value(leaf, column[0])
        return with_parameters(self.tree, new)


class KalmanFilter:
    """The rows of a series as the kernel takes them, and the budget of the fits to them."""

    deadline = math.inf
    evaluations = 0

    def __init__(self, space: SystemSpace, series: Series, tolerance: float = ROUGH) -> None:
        self.space = space
        self.series = series
        self.readings = int(np.isfinite(series.states).sum())
        d = series.dimension

        # Each state's range and noise. One that never goes clearly below 0 has its floor there.
        low, high = series.box[:d].T
        # A state that never changes has its size as its span, or else 1.
        self.spans = spans = np.where(high > low, high - low, np.where(high, np.abs(high), 1.0))
        self.least_variances = least = (LEAST_NOISE * spans) ** 2
        noise = series.roughness + least
        floors = np.where(low > -BELOW_ZERO * np.sqrt(noise), 0.0, -np.inf)

        # Where a state may jump, and where it starts.
        is_formula = np.isin(range(d), series.regimen.readings)
        is_given = is_formula | np.isin(range(d), series.regimen.starts)
        breaks = np.where(series.may_jump & ~is_formula, kalman.MAY_JUMP, kalman.GOES_ON)
        breaks[series.starts] = kalman.STARTS_FREELY
        # A given start holds in a run's first row, and not in that of a later stretch.
        breaks[np.ix_(np.diff(series.codes, prepend=-1) > 0, is_given)] = kalman.STARTS_AS_GIVEN
        rows = series.gaps, series.codes, series.states.copy(), series.filled.copy()
        input_rises = rises(series.gaps, series.inputs)
        self.data = Samples(*rows, input_rises, breaks, spans, floors, tolerance, OUTLIER)

        # To begin with, the noise is what smoothness leaves, and all change is drift. Half of each
        # is absolute, and half relative.
        states = series.filled[:, :d]
        moving = series.gaps > 0
        mean_square = (states**2).mean(axis=0) + least
        steps = np.diff(states, axis=0)[moving[1:]] ** 2 / series.gaps[moving, None]
        drift = steps.mean(axis=0) + least / series.gaps.max()
        # A state has no drift of its own if its velocity has; and none is known of a hidden one.
        drift[np.isin(series.names.rates, series.names.states) | (is_given & ~series.is_read)] = 0
        self.first_variances = np.c_[noise, noise / mean_square, drift, drift / mean_square] / 2
        # Plain least squares has one absolute variance for all states, and no drift.
        self.even_variances = np.tile([np.mean(spans[series.is_read] ** 2), 0, 0, 0], (d, 1))
        if space.options.loss == "mse":
            self.first_variances = self.even_variances

    def has_time(self) -> bool:
        """Returns whether the deadline is still ahead."""
        return time.perf_counter() < self.deadline

    def filtered(self, tree: Node, variances: NDArray) -> SystemFit:
        """Returns one pass of the filter, with the tree's constants as they are."""
        system = EncodedSystem(tree, self.space)
        return SystemFit(self, system, system.values, variances)

    def run(
        self, system: EncodedSystem, values: NDArray, variances: NDArray, data: Samples
    ) -> tuple[float, kalman.Trace]:
        """Returns minus the log-likelihood, and what the filter found in each row.

        The first is infinite if the system explodes, or takes too many steps.
        """
        self.evaluations += 1
        n, d = data.states.shape
        count = len(system.parameters)
        trace = kalman.Trace.empty(n, d, count)
        # The integrator's SIMD lanes hold the path, and one more for the slope in each state and
        # each parameter. Their count is rounded up to whole vectors.
        width = math.ceil((1 + d + count) / WIDTH) * WIDTH
        if len(system.symbols) > MAX_NODES or width > BLOCK:
            return math.inf, trace
        variables = aligned_zeros((data.guesses.shape[1] + count, width))
        stages = aligned_zeros((STAGES + 1, d, width))
        work = workspace(alphabet(self.space.alphabet).definitions)
        # The error of a step grows with its fifth power, and so that of a row with the fourth.
        budget = round(min(STEPS * (ROUGH / data.tolerance) ** 0.25, MOST_STEPS)) * n + SPARE_STEPS
        if is_even(variances):
            data = data._replace(outlier=math.inf)  # plain least squares knows no outliers
        model = system.symbols, system.numbers, values[system.places], self._with_hidden(variances)
        scratch = variables, stages, np.zeros((4, d + 1, d))
        return kalman.run_filter(work, *model, data, budget, *scratch, trace), trace

    def _with_hidden(self, variances: NDArray) -> NDArray:
        """Returns the variances, giving a hidden state the least relative noise of a read one.

        That sets how accurately it is integrated.
        """
        read = self.series.is_read
        if read.all():
            return variances
        relative = (
            variances[read, ABSOLUTE] / self.spans[read] ** 2 + variances[read, RELATIVE]
        ).min()
        variances = variances.copy()
        variances[~read, ABSOLUTE] = relative * (HIDDEN_FLOOR * self.spans[~read]) ** 2
        variances[~read, RELATIVE] = relative
        return variances


@dataclass(eq=False)
class SystemFit:
    """A system with its constants and its noise: one pass of the filter, and the slopes about it.

    If the pass fails, the misfit is infinite and there is nothing else. `fitted` adds the length,
    which is minus the log of the evidence times the prior.
    """

    filter: KalmanFilter
    system: EncodedSystem
    values: NDArray
    variances: NDArray
    length = math.inf
    form = ""

    def __post_init__(self) -> None:
        """Runs the filter forward and the smoother backward."""
        self.space = self.filter.space
        self.series = self.filter.series
        self.misfit, trace = self.filter.run(
            self.system, self.values, self.variances, self.filter.data
        )
        self.trace = trace
        if self.misfit == math.inf:
            return

        # The smoothed path, and what the noise pays for the degrees of freedom that it takes.
        n, d = trace.means.shape
        self.path, self.path_variances = np.zeros((2, n, d))
        self.scores = np.zeros((2, d, 4))  # see `kalman.smooth`
        kalman.smooth(trace, np.zeros((3, d + 1, d)), self.path, self.path_variances, self.scores)
        # The degrees of freedom that each variance takes, by state.
        self.freedom = self.variances * self.scores[1]
        self.misfit += np.sum(VARIANCE_COSTS * np.log1p(self.freedom))
        if not (self.space.functions or is_even(self.variances)):
            self.misfit += UNEVEN_COST

        # In standard deviations: each reading's error, and its slopes in the relative changes of
        # the parameters. The Jacobian has those in the values.
        self.errors = (trace.errors * np.sqrt(trace.precisions)).ravel()
        self.slopes = self.jacobian = self.whitened(trace.slopes[:, :, d:])
        if len(self.system.places) > 1:  # a run's value moves only that run's readings
            self.jacobian = np.zeros((n * d, len(self.values)))
            np.put_along_axis(self.jacobian, self.system.places[self.runs], self.slopes, 1)
        if not np.isfinite(self.misfit + np.square(self.slopes).sum()):
            self.misfit = math.inf

    def at(self, values: NDArray, variances: NDArray) -> SystemFit:
        """Returns another pass for the same system."""
        return SystemFit(self.filter, self.system, values, variances)

    def whitened(self, changes: NDArray) -> NDArray:
        """Returns how each reading's prediction moves, for each column of changes of the states.

        `changes` is (n, d, columns), and the result (n*d, columns), in standard deviations.
        """
        n, d, count = changes.shape
        out = np.empty(changes.shape)
        kalman.whiten(self.trace, np.ascontiguousarray(changes), np.zeros((2, d, count)), out)
        return out.reshape(n * d, count)

    @property
    def runs(self) -> NDArray:
        """The run of each of the errors."""
        return self.series.codes.repeat(self.series.dimension)

    @cached_property
    def tree(self) -> Node:
        return self.system.with_values(self.values)  # the candidate with the fitted values

    @cached_property
    def size(self) -> int:
        """The count of nodes in the unknown functions, and 1 if there are none."""
        return max(sum(map(size, self.space.parts(self.tree).values())), 1)

    @cached_property
    def widths(self) -> NDArray:
        """The width of each value's prior, as a share of it: 1, or what would double a rate."""
        # A constant's effect on a state, from row to row, as a share of that state's whole change.
        moves = np.square(np.diff(self.path, axis=0)[~self.series.starts[1:]]).sum(axis=0)
        # The trace's first columns are the slopes in the states, and the rest in the constants.
        slopes = np.square(self.trace.slopes[:, :, self.series.dimension :]).sum(axis=0)
        effects = (slopes / (moves + self.filter.least_variances)[:, None]).max(axis=0)
        widths = np.empty(len(self.values))
        widths[self.system.places] = (effects**-0.5).clip(1, WIDEST)
        return widths

    @cached_property
    def precision(self) -> NDArray:
        """The precision of the values' posterior in units of those widths W, which is I + WJ'JW."""
        information = self.jacobian.T @ self.jacobian * np.outer(self.widths, self.widths)
        return information + np.diag(1 + JITTER * information.diagonal())

    @property
    def inflation(self) -> float:
        """The factor on the variances, which allow for the fitted starts but not the constants.

        With f degrees of freedom and k constants it is f/(f - k), as in Bessel's correction.
        """
        freedom = self.freedom.sum()
        return max(freedom / max(freedom - len(self.values), 1), 1.0)

    @property
    def occam_cost(self) -> float:
        """Half the log determinant of the precision: Laplace's method (MacKay 2003, chapter 28).

        The values of a constant that differs come from one population, and are integrated out.
        """
        places = self.system.places
        if len(places) == 1:
            return np.linalg.slogdet(self.precision)[1] / 2
        table = self.values[places]  # a row for each run, and a column for each parameter
        jacobians = (self.slopes[self.runs == run] * np.sign(row) for run, row in enumerate(table))
        information = np.array([jacobian.T @ jacobian for jacobian in jacobians])
        # A parameter differs if its places in the first two runs do.
        on_means, cost = marginalized(information, table, places[0] != places[1])
        widths = self.widths[places[0]]
        precision = np.eye(len(widths)) + on_means * np.outer(widths, widths)
        return np.linalg.slogdet(precision)[1] / 2 + cost

    @property
    def drifts(self) -> NDArray:
        """Whether each state strays from what its equation says."""
        return self.freedom[DRIFT].sum(axis=1) > 1

    @property
    def is_exact(self) -> bool:
        """Whether no state drifts, and all readings have about the least noise that is allowed."""
        absolute, relative = self.variances[READING].T
        greatest = absolute + relative * self.filter.spans**2
        is_noisy = self.series.is_read & (greatest >= 2 * self.filter.least_variances)
        return not any(is_noisy | self.drifts)

    def next_variances(self, steady: bool = False) -> NDArray:
        """Returns the variances from which to start a similar system.

        A reading's noise that drift has hidden would not grow back, so it is raised. A `steady`
        start blames the readings for all, half as absolute noise and half as relative.
        """
        variances = self.variances.copy()
        drift = self.freedom[DRIFT].sum(axis=1, keepdims=True)
        wanted = RESTART_FREEDOM * drift
        if steady:
            wanted = self.freedom.sum(axis=1, keepdims=True) / 2
            variances[DRIFT] *= (RESTART_FREEDOM / drift.clip(RESTART_FREEDOM)) ** 2
        # A variance's freedom is about proportional to it, so each grows to the wanted freedom.
        variances[READING] *= (wanted / self.freedom[READING].clip(RESTART_FREEDOM / 100)).clip(1)
        return variances

    @cached_property
    def simulated(self) -> NDArray:
        """The paths from the fitted starts, and from after each jump, unaided by readings.

        They are NaN from where the integration fails.
        """
        data = self.filter.data._replace(
            states=np.full_like(self.path, np.nan),
            guesses=np.c_[self.path, self.series.inputs],
            breaks=np.where(self.trace.jumps, kalman.STARTS_FREELY, self.filter.data.breaks),
            tolerance=EXACT,
        )
        units = np.array([[span**2, 1, 0, 0] for span in data.spans])  # of that tolerance
        return self.filter.run(self.system, self.values, units, data)[1].means


def is_even(variances: NDArray) -> bool:
    """Returns whether they are those of plain least squares: one variance for all readings."""
    return not variances[:, RELATIVE:].any()
