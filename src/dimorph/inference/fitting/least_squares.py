"""Least squares on a formula's parameters, which may stand in several places or differ by group."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE
from dimorph.inference.fitting.layout import Layout
from dimorph.inference.fitting.population import marginalized, on_common_scale, units_of
from dimorph.inference.fitting.thresholds import Profile, thresholds, within_steps
from dimorph.inference.linear_algebra import TINY, finite
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.karva import level_order
from dimorph.kernels.lsq.levenberg_marquardt import (
    THOROUGH,
    Program,
    Rows,
    fit_constants,
    values_and_slopes,
)
from dimorph.kernels.simd.lanes import WIDTH
from dimorph.kernels.workspace import workspace

ANCHOR = 1e4  # the factor on an anchor's error, over the greatest on a row's
BRIEF = 60  # iterations, within which variable projection costs more than it saves
MAX_SCANS = 6  # of the thresholds, in one solution
REFINEMENTS, REFINED_GAIN = 3, 1e-12
REFINED_RANK = 1e-14  # of the largest singular value: less is only rounding
SHIFTS = np.outer([1, -1], np.geomspace(1e-6, 0.5, 14)).ravel()  # as shares of a constant
OUTLYING = 16.0  # the most that an outlier's squared error counts for, in units of the noise


class LeastSquares(Layout):
    """One formula on some rows. Its methods take and give arrays in the order of those rows."""

    bounded = False  # whether the last solution is finite on the whole box

    def __init__(self, *layout: Any) -> None:
        super().__init__(*layout)
        self.work = workspace(alphabet(self.operators).definitions)
        inputs, target, starts, self._places = self.arrangement[:4]
        self._padded = Rows(inputs, target.copy(), np.zeros(len(target)), self.rows.box)
        self.weigh(self.rows.weights)
        self._program = Program(
            self.symbols, self.numbers, self.owners, self.slots, starts, self.bounds
        )
        size = len(self.leaves) + 1  # the slopes, and last the errors
        # The kernel works in three such matrices for each group.
        self._scratch = np.zeros((3, len(self.slots), size, size))
        # Each group's Gram matrix of the slopes and the errors, at the last solution.
        self.grams = self._scratch[0]
        # The parameters that may move a row across a jump.
        self.stepped = {self.owners[place] for place in within_steps(self.symbols)} - {-1}

    def aim(self, target: np.ndarray, inputs: np.ndarray | None = None) -> None:
        """Fits these values from now on, perhaps at other inputs."""
        self.rows = self.rows._replace(target=target)
        self._padded.target[self._places] = target
        if inputs is not None and inputs is not self.rows.inputs:
            self.rows = self.rows._replace(inputs=inputs)
            self._padded = self._padded._replace(inputs=self._padded.inputs.copy())
            self._padded.inputs[:, self._places] = inputs

    def weigh(self, factors: np.ndarray) -> None:
        """Multiplies the errors by these factors from now on."""
        self.factors = self._padded.weights[self._places] = factors
        if self.arrangement.anchored.size:
            self._padded.weights[self.arrangement.anchored] = ANCHOR * factors.max()

    @contextmanager
    def holding(self, held: np.ndarray) -> Iterator[None]:
        """Within the block, these of the `constants` stay as they are."""
        before = self.bounds.copy()
        self.bounds[held] = self.constants[held, None]
        try:
            yield
        finally:
            self.bounds[:] = before

    def values(self) -> np.ndarray:
        """Returns the formula's value on each row."""
        return self._on_padded_rows(0)[0, self._places]

    def slopes(self) -> np.ndarray:
        """Returns the Jacobian: for each parameter, each row's slope in its relative change."""
        return self._on_padded_rows(len(self.leaves))[1:, self._places]

    def _on_padded_rows(self, slopes: int) -> np.ndarray:
        """Returns the values, and below them the slopes in so many parameters."""
        out = np.empty((1 + slopes, len(self._padded.target)))
        values_and_slopes(self.work, self._program, self.constants, self._padded.inputs, out)
        return out

    def solve(self, iterations: int, factors: np.ndarray | None = None) -> float:
        """Moves the constants, and returns the sum of the squared errors times their factors."""
        self.weigh(self.rows.weights if factors is None else factors)
        squares = self._by_slopes(iterations)
        for _ in range(min(iterations, MAX_SCANS) if self.stepped else 0):
            if not self._move_thresholds():
                break
            squares = self._by_slopes(iterations)
        if iterations >= THOROUGH and squares < math.inf and self.leaves and not self.differing:
            squares = self._by_jacobian(squares)
        return squares

    def _by_slopes(self, iterations: int) -> float:
        """Moves the constants by Levenberg-Marquardt, and returns the sum of squares."""
        projects = iterations > BRIEF or bool(self.partitions)
        ends, squares = self.descend(self.constants[None], iterations, projects=projects)
        self.constants[:] = ends[0]
        return float(squares[0])

    def descend(
        self, starts: np.ndarray, iterations: int, moving: int = -1, projects: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each of these sets of constants ends, and its sum of squares there.

        Bit k of `moving` lets parameter k move, so -1 lets all. If it `projects`, the linear
        parameters are solved for at each step.
        """
        ends = np.concatenate([starts, starts[:1]])  # the last is the kernel's scratch
        squares = np.empty(len(starts))
        if self.is_crossed:  # the kernel cannot move a value that stands in several groups
            moving &= ~self.differing
        masks = self.differing, self.linear if projects else 0, moving
        self.bounded = fit_constants(
            self.work, self._program, self._padded, ends, masks, iterations, self._scratch, squares
        )
        return ends[:-1], squares

    def meet_anchors(self) -> None:
        """Aims past each anchor by as much as it was missed: the method of multipliers."""
        misses = self._padded.target - self._on_padded_rows(0)[0]
        self._padded.target[self.arrangement.anchored] += misses[self.arrangement.anchored]
        self._by_slopes(THOROUGH)

    def _by_jacobian(self, squares: float) -> float:
        """Takes Gauss-Newton steps by the Jacobian's singular values, and returns the squares.

        A Gram matrix loses constants that nearly cancel, as those of a parabola far from 0 do.
        """
        for _ in range(REFINEMENTS):
            before = self.constants.copy()
            slopes = finite(self.slopes() * self.factors)
            lengths = np.hypot.reduce(slopes, axis=1)
            lengths += REFINED_RANK * lengths.max() + TINY  # what has no effect takes no leap
            errors = finite((self.rows.target - self.values()) * self.factors)
            step = np.linalg.lstsq(slopes.T / lengths, errors, REFINED_RANK)[0]
            self.constants += step / lengths * units_of(before)
            trial = self._by_slopes(0)
            if not trial < (1 - REFINED_GAIN) * squares:
                self.constants[:] = before
                return self._by_slopes(0)
            squares = trial
        return squares

    def information(self, unit: float) -> tuple[np.ndarray, float]:
        """Returns Fisher's information on relative changes, and the cost of the groups' values.

        `unit` is the inverse variance of the weighted errors. For a parameter that differs, the
        information is on the mean of its population, and the cost is that of the values about it.
        """
        each = self.grams[:, :-1, :-1] * unit
        if self.differing:
            information, cost = marginalized(each, self.table, self.differs)
        else:
            information, cost = each.sum(axis=0), 0.0
        for k in self.stepped:
            information[k, k] = information[k, k] or self._from_shifts(k, unit)
        return information, cost

    def roots(self, unit: float) -> np.ndarray:
        """Returns each group's root of its information: the R of its weighted Jacobian's QR.

        That keeps the digits which a Gram matrix loses where parameters nearly cancel.
        """
        count = len(self.leaves)
        slopes = finite(self._on_padded_rows(count)[1:] * self._padded.weights * math.sqrt(unit))
        # R fills the upper half. The lower half is a diagonal of what the slopes do not tell.
        roots = np.zeros((len(self.slots), 2 * count, count))
        for group, block in enumerate(np.split(slopes.T, self.arrangement.starts[1:-1])):
            root = np.linalg.qr(block, "r")
            roots[group, : len(root)] = root
        for k, leaf in enumerate(self.leaves):
            if k in self.stepped and not slopes[k].any():
                roots[0, count + k, k] = math.sqrt(self._from_shifts(k, unit))
            if width := leaf.identity.width:  # the population tells of each value too
                stretch = on_common_scale(self.table, self.differs)[1][:, k]
                roots[:, count + k, k] = 1 / (width * stretch)
        return roots

    def _errors_with(self, k: int, values: np.ndarray | float) -> np.ndarray:
        """Returns the errors that the formula would make if parameter k had these values."""
        before = self.constants.copy()
        self.constants[self.slots[:, k]] = values
        errors = self.rows.target - self.values()
        self.constants[:] = before
        return errors

    def _from_shifts(self, k: int, unit: float) -> float:
        """Returns the information on a parameter that has no slope, as a threshold has none.

        That is one over the variance of its posterior, on a logarithmic grid of shifts.
        """
        now = self.table[:, k]
        errors = [self._errors_with(k, now + shift * units_of(now)) for shift in SHIFTS]
        costs = np.square(errors) @ self.factors**2
        # The likelihood is exp(-unit·cost/2), and a cell of the grid is as wide as |shift|.
        odds = np.abs(SHIFTS) * np.exp((np.fmin.reduce(costs) - costs) * (unit / 2))
        return float(np.nan_to_num(np.nansum(odds) / np.nansum(odds * SHIFTS**2)))

    def _move_thresholds(self) -> bool:
        """Puts each threshold into the best gap between rows, and returns whether any has moved.

        One that differs by group, or that also stands elsewhere, stays.
        """
        before, real = self.constants.copy(), self.rows.weights > 0
        # A row that passes for an outlier may only be on the wrong side, so it keeps some say.
        is_outlier = self.factors == 0
        factors = np.where(is_outlier, np.median(self.factors[real]), self.factors)
        for place, compared, ties_below in thresholds(self.symbols):
            k = self.owners[place]
            if k < 0 or self.differs[k] or np.count_nonzero(self.owners == k) > 1:
                continue
            # An infinite threshold puts all rows on one side, which gives their costs on each side.
            errors = [self._errors_with(k, end) * factors for end in (math.inf, -math.inf)]
            costs = np.fmin(np.square(errors), np.where(is_outlier, OUTLYING, np.inf))
            values = evaluate(level_order(self.tree())[compared], self.rows.inputs)
            if profile := Profile(values[real], *costs[:, real]):
                best = profile.best(ties_below, self.constants[k])
                self.constants[k] = np.clip(best, *self.bounds[k])
        return bool((self.constants != before).any())


def compile_kernels() -> None:
    """Loads the kernels, so that no clock need run meanwhile."""
    zeros = np.zeros(WIDTH)
    problem = LeastSquares(ONE, (), Rows(zeros[None], zeros, zeros, np.zeros((1, 2))))
    problem.solve(0)
    problem.values()
