"""The global optimum of a form's parameters: many cheap starts, of which few are followed up."""

import math
from collections.abc import Sequence
from itertools import combinations, cycle
from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import Node, columns_in, variable, walk
from dimorph.inference.evidence import Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.inference.space import Clock
from dimorph.parameters.starts import Starts

STARTS = 400  # in a fresh round, at full effort
LEAST_STARTS = 8
BRANCH_SHARE = 0.4  # of those, in a round that draws one branch anew
FRESH_EVERY = 3  # rounds
STAGES = ((1, 1 / 6), (6, 1 / 6), (40, 1 / 3), (200, 1))  # iterations, and the share that goes on
WORK = 5e7  # multiplications between two looks at the clock
# Rounds in a row that may gain nothing: at least, for each nonlinear parameter, and at most.
LEAST_IDLE, IDLE_EACH, MOST_IDLE = 4, 3, 24
MOST_ROUNDS = 4  # times that count
MOST_OPTIMA = 8
DECADES = 10.0  # a target with such a range may have a noise that grows with it
USUAL_DECADES = 35  # of a constant, either way from 1
NEGATIVE = 3.0  # a negative value is as odd as one whose logarithm is larger by this

# Shares by which two sums of squares differ.
SAME = 1e-7  # less, and they are one optimum's
GAIN = 1e-5  # less, and a round has gained nothing
ON_ONE_PATH = 1e-4  # less, and only one of two starts is followed further


class Optimum(NamedTuple):
    error: float
    values: np.ndarray


class Multistart:
    """A search for the optima of a problem with one group, under the factors that it has now."""

    def __init__(
        self, problem: LeastSquares, rng: np.random.Generator, clock: Clock, effort: float
    ) -> None:
        self.problem, self.rng, self.clock, self.effort = problem, rng, clock, effort
        inputs, y, *_ = problem.rows
        self.count, self.first = len(problem.leaves), len(inputs)
        # In the form, parameter k is the variable in column first + k.
        self.form = problem.filled([variable(self.first + k) for k in range(self.count)])
        self.sampler = Starts(self.form, inputs, y, rng)
        self.nonlinear = [k for k in range(self.count) if not problem.linear >> k & 1]
        self.exact = np.sum((1e-15 * y * problem.factors) ** 2)  # an error of rounding
        self.optima: list[Optimum] = []  # the best first

    @property
    def error(self) -> float:
        """The least sum of squares so far."""
        return self.optima[0].error if self.optima else math.inf

    def parameters_in(self, branch: Node) -> list[int]:
        """Returns the parameters that stand in a branch of the form."""
        return sorted(column - self.first for column in columns_in(branch) if column >= self.first)

    def run(self) -> None:
        """Lets fresh rounds take turns with those that draw one branch of the best fit anew."""
        # It starts with a double round. A linear problem needs only the fewest starts.
        self.fresh_round(2 if self.nonlinear else 0)
        patience = round(self.effort * min(LEAST_IDLE + IDLE_EACH * len(self.nonlinear), MOST_IDLE))
        branches, idle = cycle([range(self.count), *self._branches()]), 0
        for turn in range(MOST_ROUNDS * patience if self.nonlinear else 0):
            before = self.error
            if idle >= patience or before <= self.exact or self.clock.is_up():
                break
            if not self.optima or (turn + 1) % FRESH_EVERY == 0:
                self.fresh_round(1)
            else:
                residuals = self.residuals(self.optima[0].values) * self.problem.factors
                self._round(next(branches), residuals, BRANCH_SHARE)
            idle += 2 if len(self.optima) == 1 else 1  # all starts have led to one optimum
            if self.error < (1 - GAIN) * before:
                idle = 0

    def _branches(self) -> list[list[int]]:
        """Returns the parameters of each branch, such as a peak, that has some nonlinear ones."""
        # Branches with the same nonlinear parameters count as one.
        found: dict[frozenset[int], list[int]] = {}
        for members in map(self.parameters_in, walk(self.form)):
            found.setdefault(frozenset(members).intersection(self.nonlinear), members)
        return [members for key, members in found.items() if 0 < len(key) < len(self.nonlinear)]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Returns what these values of the parameters leave of the target."""
        self.problem.constants[:] = values
        return self.problem.rows.target - self.problem.values()

    def fresh_round(self, share: float) -> None:
        """Follows this share of the usual count of starts, in which all parameters are drawn."""
        y = self.problem.rows.target
        self._round(range(self.count), y - np.median(y), share)

    def _round(self, drawn: Sequence[int], residuals: np.ndarray, share: float) -> None:
        """Follows starts in which these parameters are drawn, and the others are the best fit's."""
        table = np.empty((max(round(STARTS * self.effort * share), LEAST_STARTS), self.count))
        table[:] = self.optima[0].values if self.optima else np.nan
        table[:, drawn] = np.nan  # which marks them for drawing
        self.follow(self.sampler.draw(table, residuals))

    def follow(self, starts: np.ndarray) -> None:
        """Gives ever fewer starts ever more iterations, which is successive halving."""
        for iterations, share in STAGES:
            count = math.ceil(len(starts) * share)
            starts, errors = self.descend(starts, iterations)
            # Rank the starts that are finite, and drop each whose error is nearly that of the last.
            order = np.argsort(errors)[: np.isfinite(errors).sum()]
            if not len(order):
                return
            order = order[np.diff(errors[order], prepend=-np.inf) > ON_ONE_PATH * errors[order]]
            starts, errors = starts[order[:count]], errors[order[:count]]
            if self.clock.is_up():
                break
        for optimum in map(Optimum, errors, starts):
            self.keep(optimum)

    def descend(
        self, starts: np.ndarray, iterations: int, moving: int = -1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each start ends, and its error, which is infinite if time ran out.

        `moving` is the mask of the parameters that are fitted, so -1 is all of them.
        """
        ends, errors = starts.copy(), np.full(len(starts), math.inf)
        rows = len(self.problem.factors)
        batch = math.ceil(WORK / (iterations * rows * len(self.problem.symbols)))
        for first in range(0, len(starts), batch):
            some = slice(first, first + batch)
            ends[some], errors[some] = self.problem.descend(ends[some], iterations, moving)
            if self.clock.is_up() and errors.min() < math.inf:
                break
        # The misfit is (rows/2) log(error), so this factor adds the cost in nats to it.
        return ends, errors * np.exp(2 * runaway_cost(ends) / rows)

    def keep(self, new: Optimum) -> None:
        """Adds an optimum. Of those with the same error, only the plainest stays."""
        twins, others = list[Optimum](), list[Optimum]()
        for old in self.optima:
            (twins if abs(old.error - new.error) <= SAME * old.error else others).append(old)
        plainest = min([*twins, new], key=lambda optimum: _oddness(optimum.values))
        self.optima = sorted([*others, plainest], key=lambda optimum: optimum.error)[:MOST_OPTIMA]

    def results(self) -> list[np.ndarray]:
        """Returns the values at the optima that it met, the best first."""
        found = [optimum.values for optimum in self.optima]
        return [*map(self._plainest, found[:1]), *found[1:]]

    def _plainest(self, values: np.ndarray) -> np.ndarray:
        """Returns the plainest optimum that symmetry makes equal, such as one with a small phase.

        It tries to change the signs of one or two parameters, to swap two, and to add half turns.
        """
        # A row of `each` picks out one nonlinear parameter. A row of `flips` has -1 at none, one or
        # two of them, and otherwise 1.
        each = np.eye(self.count)[self.nonlinear]
        pairs = list(combinations(each, 2))
        flips = 1 - 2 * np.array([np.zeros(self.count), *each, *map(sum, pairs)])
        for _ in range(self.count):
            # (b - a) @ values is the difference of the two values, so adding it swaps them.
            swaps = [values + (a - b) * ((b - a) @ values) for a, b in pairs]
            turns = np.round(values / np.pi)
            turned = [values - np.pi * each * (turns + more) for more in (-1, 0, 1)]
            trials = np.vstack([values * flips, *swaps, *turned])
            ends, errors = self.descend(trials[_oddness(trials) <= _oddness(values)], 1)
            equal = ends[errors <= self.error * (1 + SAME) + self.exact]
            best = min([values, *equal], key=_oddness)
            if best is values:
                break
            values = best
        return values


def weightings(sample: Fitter) -> list[np.ndarray]:
    """Returns the factors to try starts under: even ones, and relative ones if noise may grow."""
    _, target, factors, _ = sample.rows
    # `low` stands for the small values, and keeps one near 0 from taking all the weight.
    low, high = np.quantile(np.abs(target), [0.05, 1])
    if sample.likelihood.may_grow and 0 < DECADES * low < high:
        return [factors, factors * sample.data.spread / np.hypot(target, low)]
    return [factors]


def runaway_cost(values: np.ndarray) -> np.ndarray:
    """Returns a nat for each decade too many.

    Such constants are seldom at an optimum, but on their way to a limit of the form.
    """
    decades = np.abs(np.log10(units_of(values)))
    return np.maximum(decades - USUAL_DECADES, 0).sum(axis=-1)


def _oddness(values: np.ndarray) -> np.ndarray:
    """Returns how far each set of values is from being small and positive."""
    # It is rounded, so that the last digits do not decide between two that are alike.
    return np.round(np.sum(np.log1p(np.abs(values)) + np.where(values < 0, NEGATIVE, 0), -1), 2)
