"""Fits a system's constants and noise, and gives the one number that ranks it."""

import itertools
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.likelihood import ROUGH, KalmanFilter, Pass
from dimorph.dynamics.prior import ROUND_FACTOR, TIE, system_prior
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import BY_RUN, MOST_RUNS, SystemSpace
from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import (
    Node,
    call,
    columns_in,
    exact,
    size,
    walk,
    with_leaves,
    with_value,
)
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit
from dimorph.inference.fitting.population import marginalized
from dimorph.inference.fitting.profile import profile_ends
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values
from dimorph.inference.likelihood.normal import Residuals
from dimorph.inference.linear_algebra import basis_of, beyond, regress
from dimorph.kernels.kalman import STARTS_FREELY
from dimorph.model.derived import PROFILE_LEVEL, student
from dimorph.parameters.by_group import identity

WIDEST = 1e6  # prior of a constant, in units of itself
SETTLED = 0.05  # nats: a step that changes the misfit by less is small
SHORTEST = 0.02  # of a full step
HOPE = 12  # times its last gain, which is all that a fit is expected to gain yet
SPEEDUP, MOST_SPEEDUP = 1.6, 4  # of a variance that keeps moving one way
LONGEST_LOG_STEP, LONGEST_VARIANCE_STEP = 3, 5
LEAST_GAIN = 1.5  # nats, for which a constant is rounded
DROPPED_TERM = -3.0  # what the prior is likely to say of a factor that is rounded to 0
UNEVEN = 12.0  # nats, by which a template's fit must beat that of plain least squares
TOWARD_BOUND = 0.99
CHANCE = 3.0  # times the root of the count of runs, by which a score must pass that count
MOST_PROFILES, PROFILE_ITERATIONS = 40, 12


class Steps(NamedTuple):
    """How each constant may move."""

    curved: np.ndarray  # whether in its logarithm
    low: np.ndarray
    high: np.ndarray


class SystemFitter:
    def __init__(
        self,
        space: SystemSpace,
        series: Series,
        deadline: float = math.inf,
        tolerance: float = ROUGH,
    ) -> None:
        self.space, self.series, self.deadline = space, series, deadline
        self.settled = SETTLED * (tolerance / ROUGH) ** 0.5
        self.filter = KalmanFilter(series, space, tolerance)

    def has_time(self) -> bool:
        return time.perf_counter() < self.deadline

    def run(self, tree: Node, variances: np.ndarray) -> Pass | None:
        equations, parameters = self.space.opened(tree)
        return self.filter.run(
            self.filter.program(equations, parameters), values_of(parameters), variances
        )

    def at(self, fit: Fit) -> Pass:
        """The pass that ended this fit."""
        now = self.run(fit.tree, fit.residuals.variances.values)
        assert now
        return now

    def fit(
        self,
        tree: Node,
        variances: np.ndarray,
        bar: float = math.inf,
        iterations: int = 30,
        hold: bool = False,
    ) -> Fit | None:
        """It gives up early on a length that will stay above `bar`. `hold` keeps the constants."""
        (equations, parameters), readings = self.space.opened(tree), self.filter.count
        values, starts = values_of(parameters), (self.filter.data.breaks == STARTS_FREELY).sum()
        if len(values) >= readings - max(starts, self.series.is_read.sum()):
            return None
        if not (
            now := self.filter.run(self.filter.program(equations, parameters), values, variances)
        ):
            return None
        # The constants use up some of the readings, so the noise is larger than it looks.
        spare = 1 - len(values) / readings
        costs, form = system_prior(tree, self.space)
        costs += (
            TUNED.constant_cost * len(parameters) - len(values) / 2 - readings / 2 * math.log(spare)
        )
        costs += self.noise_cost(variances)
        held = np.full(len(values), hold)
        now = self._descended(
            now, self._steps(equations, parameters), held, bar - costs, iterations
        )

        widths, precision = self.posterior(now)
        if any(
            widths[k] >= WIDEST and not leaf.name
            for k, leaf in zip(now.program.places[0], parameters, strict=True)
        ):
            return None  # that constant does nothing
        return Fit(
            tree=with_values(tree, parameters, now.constants[now.program.places]),
            size=max(sum(map(size, self.space.parts(tree))), 1),
            residuals=Residuals(now.misfit, math.nan, readings, variances=now.variances),
            length=now.misfit + self._occam_cost(now, widths, precision) + costs,
            information=precision / widths / widths[:, None] * spare,
            form=form,
            parameters=len(values),
        )

    def noise_cost(self, variances: np.ndarray) -> float:
        """A template with no unknown function gets plain least squares, unless that fails."""
        return 0.0 if self.space.functions or self.filter.is_even(variances) else UNEVEN

    def _steps(self, equations: list[Node], parameters: list[Node]) -> Steps:
        # Beside a constant within a function, as in A*exp(-E/T), a factor steps in its logarithm.
        columns = len(self.space.names.variables) + np.arange(len(parameters))
        inner = np.isin(columns, [*_within(call("+", *equations))])
        curved = (
            (~inner & inner.any()) | [bool(leaf.name) for leaf in parameters]
            if parameters
            else inner
        )
        counts = [len(values_of([leaf])) for leaf in parameters]
        low, high = np.reshape(
            [(identity(leaf).low, identity(leaf).high) for leaf in parameters], (-1, 2)
        ).T
        return Steps(*(np.repeat(array, counts) for array in (curved, low, high)))

    def _descended(
        self, now: Pass, steps: Steps, held: np.ndarray, bar: float, iterations: int
    ) -> Pass:
        """By Gauss-Newton steps in the constants, each with a step in the variances."""
        share, small_steps, by_logarithm = 1.0, 0, True
        speeds, last_change = np.ones_like(now.scores[0]), np.zeros_like(now.scores[0])
        for turn in range(iterations):
            if small_steps > 1 or share < SHORTEST or not self.has_time():
                break
            widths, precision = self.posterior(now)
            step = share * _bounded_step(now, widths, precision, steps, held)
            curved = by_logarithm & steps.curved & (np.abs(step) < LONGEST_LOG_STEP)
            constants = (now.constants * np.where(curved, np.exp(step), 1 + step)).clip(
                steps.low, steps.high
            )

            change = self.filter.variance_step(now)
            faster = np.minimum(SPEEDUP * speeds, MOST_SPEEDUP)
            speeds = np.where(change * last_change > 0, faster, 1)
            step = (share * speeds * change).clip(-LONGEST_VARIANCE_STEP, LONGEST_VARIANCE_STEP)

            trial = self.filter.run(now.program, constants, self.filter.moved(now, step))
            gain = now.misfit - trial.misfit if trial else -math.inf
            small_steps = small_steps + 1 if abs(gain) < self.settled else 0
            if trial and gain > 0:
                if (
                    turn >= 2
                    and bar < math.inf
                    and now.misfit + self._occam_cost(now, widths, precision) - HOPE * gain > bar
                ):
                    return trial
                now, share, last_change = trial, min(1.0, 2 * share), change
            else:
                share, last_change, by_logarithm = share / 3, 0 * change, not by_logarithm
        return now

    def posterior(self, now: Pass) -> tuple[np.ndarray, np.ndarray]:
        """The widths of the constants' priors; and their posterior precision, in those units.

        A prior is as wide as the constant itself, or as the change in it that would double a rate.
        """
        moves = np.square(np.diff(now.path, axis=0)[~self.series.starts[1:]]).sum(axis=0)
        pushes = np.square(now.trace.slopes[:, :, self.filter.d :]).sum(axis=0)
        effects, widths = (
            (pushes / (moves + self.filter.least)[:, None]).max(axis=0),
            np.empty(len(now.constants)),
        )
        widths[now.program.places] = (effects**-0.5).clip(1, WIDEST)
        precision = now.jacobian.T @ now.jacobian * widths * widths[:, None]
        precision.flat[:: len(widths) + 1] = 1 + precision.diagonal() * (1 + 1e-13)
        return widths, precision

    def _occam_cost(self, now: Pass, widths: np.ndarray, precision: np.ndarray) -> float:
        """By Laplace's method. The values of a constant that differs come from one population."""
        places, cost = now.program.places, 0.0
        if len(places) > 1:
            table, rows = now.constants[places], self.series.codes.repeat(self.filter.d)
            slopes = np.take_along_axis(now.jacobian * np.sign(now.constants), places[rows], 1)
            each = [slopes[rows == run].T @ slopes[rows == run] for run in range(len(places))]
            on_means, cost = marginalized(np.array(each), table, places[0] != places[1])
            precision = np.eye(len(on_means)) + on_means * np.outer(
                widths[places[0]], widths[places[0]]
            )
        return float(np.linalg.slogdet(precision)[1]) / 2 + cost

    def by_run(self, fit: Fit) -> list[Node]:
        """With one more constant that differs by run, for each that Rao's score test favours."""
        if not 1 < (runs := len(self.series.groups.labels)) <= MOST_RUNS:
            return []
        parameters, now, found = self.space.opened(fit.tree)[1], self.at(fit), []
        basis, in_run = (
            basis_of(now.jacobian.T),
            np.eye(runs)[self.series.codes.repeat(self.filter.d)].T,
        )
        for k, leaf in enumerate(parameters):
            if not leaf.differs and (prescribed := identity(leaf).prescribed) != SHARED:
                columns = beyond(basis, in_run * now.jacobian[:, now.program.places[0, k]])
                score = np.square(regress(columns, now.errors) @ columns).sum()
                if prescribed == BY_RUN or score > runs + CHANCE * math.sqrt(runs):
                    tree = _with_parameters(
                        fit.tree, [leaf], [leaf.in_groups([leaf.value] * runs, BY_RUN)]
                    )
                    found.append((prescribed != BY_RUN, -score, tree))
        return [tree for *_, tree in sorted(found, key=lambda row: row[:2])]

    def intervals(self, tree: Node, now: Pass, modes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The constants' profile intervals. Those that are not `wanted` are symmetric."""
        steps, readings = self._steps(*self.space.opened(tree)), self.filter.count
        freedom = readings - len(now.constants)

        def refit(k: int, values: np.ndarray) -> tuple[float, np.ndarray]:
            if not (
                start := self.filter.run(
                    now.program, values.clip(steps.low, steps.high), now.variances.values
                )
            ):
                return math.inf, values
            end = self._descended(
                start, steps, np.arange(len(values)) == k, math.inf, PROFILE_ITERATIONS
            )
            # The noise was fitted too, so this is the square of Student's t.
            return freedom * math.expm1(
                min(2 * (end.misfit - now.misfit) / freedom, 700)
            ), end.constants

        places = itertools.takewhile(
            lambda _: self.has_time(), np.flatnonzero(wanted)[:MOST_PROFILES]
        )
        bounds = np.array([steps.low, steps.high])
        return profile_ends(
            now.constants, modes.T @ modes, bounds, refit, student(freedom, PROFILE_LEVEL), places
        )

    def rounded(self, fit: Fit) -> tuple[Node, float]:
        """With the constants that seem to be round or equal made so; and the likely gain."""
        parameters, now = self.space.opened(fit.tree)[1], self.at(fit)
        places = now.program.places[0].tolist()
        plain = {
            k: leaf
            for k, leaf in zip(places, parameters, strict=True)
            if not (leaf.name or leaf.differs)
        }
        if not plain:
            return fit.tree, 0.0
        exponents = {node.args[1].key for node in walk(fit.tree) if node.op == "pow"}
        prices = np.full((len(now.constants), len(VALUES)), np.inf)
        for k, leaf in plain.items():
            prices[k] = np.where(
                IS_ZERO, DROPPED_TERM, COSTS + ROUND_FACTOR * (leaf.key not in exponents)
            )
        prices[:, 12 * VALUES % 1 != 0] = np.inf  # no π
        given = np.linalg.inv(fit.information), self.posterior(now)[0], prices, self.filter.count
        tie_price = TIE + math.log(len(parameters))
        found = round_values(now.constants, *given, tie_price=tie_price, least_gain=LEAST_GAIN)

        new = {k: with_value(leaf, found.values[k]) for k, leaf in plain.items()}
        new |= {k: exact(found.values[k]) for k in found.pure}
        for k, leader in reversed(found.ties):
            opposite = found.values[k] != found.values[leader]
            new[k] = call("neg", new[leader]) if opposite else new[leader]
        moved = with_values(fit.tree, parameters, found.values[now.program.places])
        return _with_parameters(moved, [*plain.values()], new.values()), found.gain


def _bounded_step(
    now: Pass, widths: np.ndarray, precision: np.ndarray, steps: Steps, held: np.ndarray
) -> np.ndarray:
    """As relative changes. One that would pass a bound goes most of the way, and the rest adapt."""
    pull, step, held = widths * (now.errors @ now.jacobian), np.zeros(len(held)), held.copy()
    for _ in range(len(held)):
        rest = pull - precision @ (step * held / widths)
        step[~held] = widths[~held] * np.linalg.solve(precision[np.ix_(~held, ~held)], rest[~held])
        reached = now.constants * (1 + step)
        if not (passes := (reached < steps.low) | (reached > steps.high)).any():
            break
        step[passes] = (
            TOWARD_BOUND * (reached.clip(steps.low, steps.high) / now.constants - 1)[passes]
        )
        held |= passes
    return step


def values_of(parameters: list[Node]) -> np.ndarray:
    return np.array(
        [value for leaf in parameters for value in identity(leaf).values or [leaf.value]]
    )


def with_values(tree: Node, parameters: list[Node], table: np.ndarray) -> Node:
    """The table has a row of values for each run, or one for all."""
    new = [
        leaf.in_groups(column, BY_RUN, int(column.argsort()[len(column) // 2]))
        if leaf.differs
        else with_value(leaf, column[0])
        for leaf, column in zip(parameters, table.T, strict=True)
    ]
    return _with_parameters(tree, parameters, new)


def _with_parameters(tree: Node, old: list[Node], new: Iterable[Node]) -> Node:
    by_key = dict(zip((leaf.key for leaf in old), new, strict=True))
    return with_leaves(tree, lambda leaf: by_key.get(leaf.key, leaf))


def _within(node: Node) -> set[int]:
    """The variables that stand within a function or a divisor."""
    if node.op == "/":
        return _within(node.args[0]) | columns_in(node.args[1])
    if node.op in ("+", "-", "*", "neg") or not node.args:
        return set().union(*map(_within, node.args))
    return columns_in(node)
