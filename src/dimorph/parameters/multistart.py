"""The global optimum of a form's parameters: many cheap starts, of which few are followed up."""

import math
from collections.abc import Sequence
from itertools import combinations, cycle
from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import columns_in, variable, walk
from dimorph.inference.clock import Clock
from dimorph.inference.evidence import Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.parameters.starts import Starts

STARTS = 400  # in a fresh round, at full effort
LEAST_STARTS = 8
BRANCH_SHARE = 0.4  # of those, in a round that draws one branch anew
STAGES = ((1, 1 / 6), (6, 1 / 6), (40, 1 / 3), (200, 1))  # iterations, and the share that goes on
WORK = 5e7  # multiplications between two looks at the clock
MOST_IDLE = 24  # rounds in a row that gain nothing
MOST_OPTIMA = 8
DECADES = 10.0  # a target with such a range may have a noise that grows with it
USUAL_DECADES = 35  # of a constant, either way from 1

# Shares by which two sums of squares differ.
SAME = 1e-7  # less, and they are one optimum's
GAIN = 1e-5  # less, and a round has gained nothing
ON_ONE_PATH = 1e-4  # less, and only one of two starts is followed further


class Optimum(NamedTuple):
    error: float
    values: np.ndarray


class Multistart:
    def __init__(
        self,
        problem: LeastSquares,
        factors: np.ndarray,
        rng: np.random.Generator,
        clock: Clock,
        effort: float = 1.0,
    ) -> None:
        """The problem has one group. `factors` are on its rows' errors."""
        self.problem, self.factors, self.rng, self.clock = problem, factors, rng, clock
        self.effort, self.count, self.real = effort, len(problem.leaves), factors != 0
        inputs, y = problem.rows.inputs[:, self.real], problem.rows.target[self.real]
        self.form = problem.filled([variable(len(inputs) + k) for k in range(self.count)])
        self.sampler = Starts(self.form, inputs, y, rng)
        self.nonlinear = [k for k in range(self.count) if not problem.linear >> k & 1]
        self.exact = float(np.sum((1e-15 * y * factors[self.real]) ** 2))  # an error of rounding
        self.optima: list[Optimum] = []  # the best first

    @property
    def error(self) -> float:
        return self.optima[0].error if self.optima else math.inf

    def run(self) -> None:
        """Fresh rounds take turns with those that draw one branch of the best fit anew."""
        self.fresh_round(2 if self.nonlinear else 0)
        patience = round(self.effort * min(4 + 3 * len(self.nonlinear), MOST_IDLE))
        branches, idle = cycle([range(self.count), *self._branches()]), 0
        for turn in range(4 * patience if self.nonlinear else 0):
            before = self.error
            if idle >= patience or before <= self.exact or self.clock.is_up():
                break
            if not self.optima or turn % 3 == 2:
                self.fresh_round(1)
            else:
                residuals = self.residuals(self.optima[0].values) * self.factors
                self._round(next(branches), residuals[self.real], BRANCH_SHARE)
            idle += 2 if len(self.optima) == 1 else 1  # all starts have led to one optimum
            idle = 0 if self.error < (1 - GAIN) * before else idle

    def _branches(self) -> list[list[int]]:
        """The parameters of each branch, such as one peak's, unless all of them are linear."""
        first, found = self.sampler.columns, dict[frozenset[int], list[int]]()
        for node in walk(self.form):
            members = sorted(column - first for column in columns_in(node) if column >= first)
            found.setdefault(frozenset(members).intersection(self.nonlinear), members)
        return [members for key, members in found.items() if 0 < len(key) < len(self.nonlinear)]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        self.problem.constants[:] = values
        return self.problem.rows.target - self.problem.values()

    def fresh_round(self, share: float) -> None:
        y = self.sampler.y
        self._round(range(self.count), y - np.median(y), share)

    def _round(self, drawn: Sequence[int], residuals: np.ndarray, share: float) -> None:
        table = np.empty((max(round(STARTS * self.effort * share), LEAST_STARTS), self.count))
        table[:] = self.optima[0].values if self.optima else np.nan
        table[:, drawn] = np.nan
        self.follow(self.sampler.draw(table, residuals))

    def follow(self, starts: np.ndarray) -> None:
        """Successive halving: ever fewer starts get ever more iterations."""
        for stage, (iterations, share) in enumerate(STAGES):
            count = math.ceil(len(starts) * share)
            starts, errors = self.descend(starts, iterations)
            order = np.argsort(errors)[: np.isfinite(errors).sum()]
            if not len(order):
                return
            order = order[np.r_[True, np.diff(errors[order]) > ON_ONE_PATH * errors[order][1:]]]
            if stage == 0 and len(order) > count > 1:  # a poor start may lie in the best basin
                order = np.r_[order[: count // 2], self.rng.permutation(order[count // 2 :])]
            starts, errors = starts[order[:count]], errors[order[:count]]
            if self.clock.is_up():
                break
        for optimum in map(Optimum, errors.tolist(), starts):
            self.keep(optimum)

    def descend(
        self, starts: np.ndarray, iterations: int, moving: int = -1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each start ends, and its error, which is infinite if there was no time for it."""
        ends, errors = starts.copy(), np.full(len(starts), math.inf)
        batch = math.ceil(WORK / (iterations * len(self.factors) * len(self.problem.symbols)))
        for some in (slice(first, first + batch) for first in range(0, len(starts), batch)):
            ends[some], errors[some] = self.problem.descend(
                ends[some], iterations, self.factors, moving
            )
            if self.clock.is_up() and errors.min() < math.inf:
                break
        with np.errstate(all="ignore"):
            return ends, errors * np.exp(2 * runaway_cost(ends) / self.real.sum())

    def keep(self, new: Optimum) -> None:
        twins = [old for old in self.optima if abs(old.error - new.error) <= SAME * old.error]
        others = [old for old in self.optima if not any(old is twin for twin in twins)]
        plainest = min([*twins, new], key=lambda optimum: _oddness(optimum.values))
        self.optima = sorted([*others, plainest], key=lambda optimum: optimum.error)[:MOST_OPTIMA]

    def results(self) -> list[np.ndarray]:
        """The optima that it met, the best first."""
        found = [optimum.values for optimum in self.optima]
        return [*map(self._plainest, found[:1]), *found[1:]]

    def _plainest(self, values: np.ndarray) -> np.ndarray:
        """Of the optima that symmetry makes equal: positive factors, and phases within a turn."""
        each = np.eye(self.count)[self.nonlinear]
        pairs = list(combinations(each, 2))
        flips = 1 - 2 * np.array([np.zeros(self.count), *each, *map(sum, pairs)])
        for _ in range(self.count):
            turns = [each * (np.round(values / np.pi) + more) for more in (-1, 0, 1)]
            swaps = [values + (a - b) * ((b - a) @ values) for a, b in pairs]
            trials = np.vstack([values * flips, *swaps, *(values - np.pi * turn for turn in turns)])
            ends, errors = self.descend(trials[_oddness(trials) <= _oddness(values)], 1)
            equal = ends[errors <= self.error * (1 + SAME) + self.exact]
            if not _oddness(best := min(equal, key=_oddness, default=values)) < _oddness(values):
                break
            values = best
        return values


def weightings(sample: Fitter) -> list[np.ndarray]:
    """The factors under which to try starts: even ones, and relative ones if the noise may grow."""
    _, target, factors, _ = sample.rows
    low, high = np.quantile(np.abs(target[: sample.count]), [0.05, 1])
    if sample.likelihood.may_grow and 0 < DECADES * low < high:
        return [factors, factors * sample.data.spread / np.hypot(target, low)]
    return [factors]


def runaway_cost(values: np.ndarray) -> np.ndarray:
    """A nat for each decade too many. Such constants seldom stand at an optimum: they are on their
    way to a limit of the form, until a number overflows.
    """
    decades = np.abs(np.log10(units_of(values)))
    return np.maximum(decades - USUAL_DECADES, 0).sum(axis=-1)


def _oddness(values: np.ndarray) -> np.ndarray:
    """A negative value is as odd as one that is 20 times as large."""
    return np.round((3 * (values < 0) + np.log1p(np.abs(values))).sum(axis=-1), 2)
