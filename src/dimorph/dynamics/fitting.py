"""Fits a system's constants and noise, and gives the one number that ranks it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

import numpy as np

from dimorph.dynamics.likelihood import ROUGH, KalmanFilter, Pass, Program
from dimorph.dynamics.prior import ROUND_FACTOR, TIE, system_prior
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import SystemSpace
from dimorph.formula.tree import (
    Node,
    call,
    columns_in,
    exact,
    opened,
    size,
    walk,
    with_leaves,
    with_value,
)
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values
from dimorph.inference.likelihood.normal import Residuals

WIDEST = 1e6  # prior of a constant, in units of itself
SETTLED = 0.05  # nats: a step that changes the misfit by less is small
SHORTEST = 0.02  # of a full step
HOPE = 12  # times its last gain, which is all that a fit is expected to gain yet
SPEEDUP, MOST_SPEEDUP = 1.6, 4  # of a variance that keeps moving one way
LONGEST_LOG_STEP, LONGEST_VARIANCE_STEP = 3, 5
LEAST_GAIN = 1.5  # nats, for which a constant is rounded
DROPPED_TERM = -3.0  # what the prior is likely to say of a factor that is rounded to 0


class SystemFitter:
    def __init__(
        self,
        space: SystemSpace,
        series: Series,
        deadline: float = math.inf,
        tolerance: float = ROUGH,
    ) -> None:
        self.space, self.series, self.deadline = space, series, deadline
        self.filter = KalmanFilter(series, space.alphabet, tolerance)

    def has_time(self) -> bool:
        return time.perf_counter() < self.deadline

    def opened(self, tree: Node) -> tuple[list[Node], list[Node]]:
        """The equations with a further variable for each parameter; and the parameters."""
        return opened(self.space.equations(tree), len(self.space.names.variables))

    def run(self, tree: Node, variances: np.ndarray) -> Pass | None:
        equations, parameters = self.opened(tree)
        values = np.array([leaf.value for leaf in parameters])
        return self.filter.run(self.filter.program(equations), values, variances)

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
        equations, parameters = self.opened(tree)
        program, count, readings = (
            self.filter.program(equations),
            len(parameters),
            self.filter.count,
        )
        if count > readings - 2 * self.filter.d:
            return None
        start = self.filter.run(program, np.array([leaf.value for leaf in parameters]), variances)
        if not start:
            return None
        # The constants use up some of the readings, so the noise is larger than it looks.
        spare = 1 - count / readings
        prior, form = system_prior(tree, self.space)
        costs = prior + TUNED.constant_cost * count - count / 2 - readings / 2 * math.log(spare)

        # Beside a constant within a function, as in A*exp(-E/T), a factor steps in its logarithm.
        columns = len(self.space.names.variables) + np.arange(count)
        inner = np.isin(columns, [*_within(call("+", *equations))])
        factors = None if hold else ~inner & inner.any()
        now = self._descended(program, start, factors, bar - costs, iterations)

        widths, precision = self.posterior(now)
        if any(
            width >= WIDEST and not leaf.name
            for width, leaf in zip(widths, parameters, strict=True)
        ):
            return None  # that constant does nothing
        length = float(now.misfit + np.linalg.slogdet(precision)[1] / 2 + costs)
        residuals = Residuals(now.misfit, math.nan, readings, variances=now.variances)
        information = precision / widths / widths[:, None] * spare
        nodes = max(sum(map(size, self.space.parts(tree))), 1)
        tree = with_values(tree, parameters, now.constants)
        return Fit(
            tree, nodes, residuals, length, information=information, form=form, parameters=count
        )

    def _descended(
        self, program: Program, now: Pass, factors: np.ndarray | None, bar: float, iterations: int
    ) -> Pass:
        """By Gauss-Newton steps in the constants, each with a step in the variances.

        `factors` are the constants that may step in their logarithm; None holds all of them.
        """
        share, small_steps, by_logarithm = 1.0, 0, True
        speeds, last_change = np.ones_like(now.scores[0]), np.zeros_like(now.scores[0])
        for turn in range(iterations):
            if small_steps > 1 or share < SHORTEST or not self.has_time():
                break
            widths, precision = self.posterior(now)
            constants = now.constants
            if factors is not None:
                step = (
                    share
                    * widths
                    * np.linalg.solve(precision, widths * (now.errors @ now.jacobian))
                )
                curved = by_logarithm & factors & (np.abs(step) < LONGEST_LOG_STEP)
                constants = constants * np.where(curved, np.exp(step), 1 + step)
            change = self.filter.variance_step(now)
            speeds = np.where(
                change * last_change > 0, np.minimum(SPEEDUP * speeds, MOST_SPEEDUP), 1
            )
            step = (share * speeds * change).clip(-LONGEST_VARIANCE_STEP, LONGEST_VARIANCE_STEP)

            trial = self.filter.run(program, constants, self.filter.moved(now, step))
            gain = now.misfit - trial.misfit if trial else -math.inf
            small_steps = small_steps + 1 if abs(gain) < SETTLED else 0
            if trial and gain > 0:
                hoped = now.misfit + np.linalg.slogdet(precision)[1] / 2 - HOPE * gain
                if turn >= 2 and hoped > bar:
                    return trial
                now, share, last_change = trial, min(1.0, 2 * share), change
            else:
                share, last_change, by_logarithm = share / 3, 0 * change, not by_logarithm
        return now

    def posterior(self, now: Pass) -> tuple[np.ndarray, np.ndarray]:
        """The widths of the constants' priors; and their posterior precision, in those units.

        Half of its log-determinant is the Occam factor of Laplace's method. A prior is as wide as
        the constant itself, or as the change in it that would double a rate.
        """
        moves = np.square(np.diff(now.path, axis=0)[~self.series.starts[1:]]).sum(axis=0)
        pushes = np.square(now.trace.slopes[:, :, self.filter.d :]).sum(axis=0)
        effects = (pushes / (moves + self.filter.least)[:, None]).max(axis=0)
        widths = (effects**-0.5).clip(1, WIDEST)
        precision = now.jacobian.T @ now.jacobian * widths * widths[:, None]
        precision.flat[:: len(widths) + 1] = 1 + precision.diagonal() * (1 + 1e-13)
        return widths, precision

    def rounded(self, fit: Fit) -> tuple[Node, float]:
        """With the constants that seem to be round or equal made so; and the likely gain."""
        parameters, now = self.opened(fit.tree)[1], self.at(fit)
        if all(leaf.name for leaf in parameters):
            return fit.tree, 0.0
        exponents = {node.args[1].key for node in walk(fit.tree) if node.op == "pow"}
        prices = np.array(
            [COSTS + ROUND_FACTOR * (leaf.key not in exponents) for leaf in parameters]
        )
        prices[:, IS_ZERO] = DROPPED_TERM
        prices[:, 12 * VALUES % 1 != 0] = np.inf  # no π
        prices[[bool(leaf.name) for leaf in parameters]] = np.inf
        given = np.linalg.inv(fit.information), self.posterior(now)[0], prices, self.filter.count
        tie_price = TIE + math.log(len(parameters))
        found = round_values(now.constants, *given, tie_price=tie_price, least_gain=LEAST_GAIN)

        new = [*map(with_value, parameters, found.values)]
        for k in found.pure:
            new[k] = exact(found.values[k])
        for k, leader in reversed(found.ties):
            opposite = found.values[k] != found.values[leader]
            new[k] = call("neg", new[leader]) if opposite else new[leader]
        return _with_parameters(fit.tree, parameters, new), found.gain


def with_values(tree: Node, parameters: list[Node], values: Iterable[float]) -> Node:
    return _with_parameters(tree, parameters, map(with_value, parameters, values))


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
