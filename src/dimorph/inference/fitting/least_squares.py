"""Least squares on a formula's parameters, which may stand in several places or differ by group."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE
from dimorph.inference.fitting.layout import Layout, identity
from dimorph.inference.fitting.population import marginalized, on_common_scale, units_of
from dimorph.inference.fitting.thresholds import STEPS, Profile, thresholds, within_steps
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

BRIEF = 60  # iterations, within which variable projection costs more than it saves
MAX_SCANS = 6  # of the thresholds, in one solution
REFINEMENTS, REFINED_GAIN = 3, 1e-12
REFINED_RANK = 1e-14  # of the largest singular value: less is only rounding
SHIFTS = np.outer([1, -1], np.geomspace(1e-6, 0.5, 14)).ravel()  # as shares of a constant
OUTLYING = 16.0  # the most that an outlier's squared error counts for, in units of the noise


class LeastSquares(Layout):
    """One formula on some rows."""

    bounded = False  # whether the last solution is finite on the whole box

    def __init__(self, *layout: Any) -> None:
        super().__init__(*layout)
        self.work, self.factors = workspace(alphabet(self.operators).definitions), self.rows.weights
        self._program = Program(
            self.symbols,
            self.numbers,
            self.owners,
            self.slots,
            self.arrangement.starts,
            self.bounds,
        )
        size = len(self.leaves) + 1
        self._scratch = np.zeros((3, len(self.slots), size, size))
        # Each group's Gram matrix of the slopes and the errors, at the last solution.
        self.grams = self._scratch[0]
        # The parameters that may move a row across a jump.
        self.stepped: set[int] = set()
        if not STEPS.isdisjoint(self.symbols.tolist()):
            self.stepped = {*self.owners[within_steps(self.symbols)].tolist()} - {-1}

    def aim(self, target: np.ndarray, inputs: np.ndarray | None = None) -> None:
        """Fits these values from now on, perhaps at other inputs. Both are padded."""
        moved = self.rows.inputs if inputs is None else inputs
        self.rows = self.rows._replace(target=target, inputs=moved)
        self.arrangement = self.arrangement.aimed(self.rows, inputs is not None)

    @contextmanager
    def holding(self, held: np.ndarray) -> Iterator[None]:
        """Within the block, these of the `constants` stay as they are."""
        before, self.bounds[held] = self.bounds.copy(), self.constants[held, None]
        try:
            yield
        finally:
            self.bounds[:] = before

    def values(self) -> np.ndarray:
        """On the rows, with their padding."""
        return self._on_arranged_rows(0)[0, self.arrangement.places]

    def slopes(self) -> np.ndarray:
        """The Jacobian: for each parameter, each row's slope in its relative change."""
        return self._on_arranged_rows(len(self.leaves))[1:, self.arrangement.places]

    def _on_arranged_rows(self, slopes: int) -> np.ndarray:
        inputs = self.arrangement.rows.inputs
        out = np.empty((1 + slopes, inputs.shape[1]))
        values_and_slopes(self.work, self._program, self.constants, inputs, out)
        return out

    def solve(self, iterations: int, factors: np.ndarray | None = None) -> float:
        """Moves the constants, and gives the sum of squares. `factors` on the errors are padded."""
        self.factors = self.rows.weights if factors is None else factors
        squares = self._by_slopes(iterations)
        for _ in range(min(iterations, MAX_SCANS) if self.stepped else 0):
            if not self._move_thresholds():
                break
            squares = self._by_slopes(iterations)
        if iterations >= THOROUGH and squares < math.inf and self.leaves and not self.differing:
            squares = self._by_jacobian(squares)
        return squares

    def _by_slopes(self, iterations: int) -> float:
        projects = iterations > BRIEF or bool(self.partitions)
        ends, squares = self.descend(self.constants[None], iterations, self.factors, -1, projects)
        self.constants[:] = ends[0]
        return float(squares[0])

    def descend(
        self,
        starts: np.ndarray,
        iterations: int,
        factors: np.ndarray,
        moving: int = -1,
        projects: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """From each of these sets of constants: where it ends, and the sum of squares.

        `moving` is a mask. If it `projects`, the linear parameters are solved for at each step.
        """
        ends, squares = np.concatenate([starts, starts[:1]]), np.empty(len(starts))
        moving &= ~self.differing if self.is_crossed else -1
        rows = self.arrangement.weighted(factors)
        masks = self.differing, self.linear if projects else 0, moving
        self.bounded = fit_constants(
            self.work, self._program, rows, ends, masks, iterations, self._scratch, squares
        )
        return ends[:-1], squares

    def meet_anchors(self) -> None:
        """Aims past each anchor by as much as it was missed: the method of multipliers."""
        rows, anchored = self.arrangement.rows, self.arrangement.anchored
        target = np.where(anchored, 2 * rows.target - self._on_arranged_rows(0)[0], rows.target)
        self.arrangement = self.arrangement._replace(rows=rows._replace(target=target))
        self._by_slopes(THOROUGH)

    @np.errstate(all="ignore")
    def _by_jacobian(self, squares: float) -> float:
        """Gauss-Newton steps by the Jacobian's singular values.

        A Gram matrix loses constants that nearly cancel, as those of a parabola far from 0 do.
        """
        for _ in range(REFINEMENTS):
            before, slopes = self.constants.copy(), finite(self.slopes() * self.factors)
            lengths = np.hypot.reduce(slopes, axis=1)
            lengths += REFINED_RANK * lengths.max() + TINY  # what has no effect takes no leap
            errors = finite((self.rows.target - self.values()) * self.factors)
            step = np.linalg.lstsq(slopes.T / lengths, errors, REFINED_RANK)[0]
            self.constants += step / lengths * units_of(before)
            if not (trial := self._by_slopes(0)) < (1 - REFINED_GAIN) * squares:
                self.constants[:] = before
                return self._by_slopes(0)
            squares = trial
        return squares

    def information(self, unit: float) -> tuple[np.ndarray, float]:
        """Fisher's, on relative changes, if `unit` is the inverse variance of the weighted errors.

        For a parameter that differs, it is on the mean of the groups' population. The second result
        is then the Occam cost of the groups' values about that mean.
        """
        each = self.grams[:, :-1, :-1] * unit
        if self.differing:
            information, cost = marginalized(each, self.table, self.differs)
        else:
            information, cost = each.sum(axis=0), 0.0
        for k in self.stepped:
            information[k, k] = information[k, k] or self._from_shifts(k, unit)
        return information, cost

    @np.errstate(all="ignore")
    def roots(self, unit: float) -> np.ndarray:
        """Each group's square root of its information, as the R of its weighted Jacobian's QR.

        It keeps the digits that a Gram matrix loses where parameters nearly cancel.
        """
        count, arrangement = len(self.leaves), self.arrangement
        weights = arrangement.weighted(self.factors).weights * math.sqrt(unit)
        slopes = finite(self._on_arranged_rows(count)[1:] * weights)
        roots = np.zeros((len(self.slots), 2 * count, count))
        for group, block in enumerate(np.split(slopes.T, arrangement.starts[1:-1])):
            root = np.linalg.qr(block, "r")
            roots[group, : len(root)] = root
        for k, leaf in enumerate(self.leaves):
            if k in self.stepped and not slopes[k].any():
                roots[0, count + k, k] = math.sqrt(self._from_shifts(k, unit))
            if width := identity(leaf).width:  # the population tells of each value too
                stretch = on_common_scale(self.table, self.differs)[1][:, k]
                roots[:, count + k, k] = 1 / (width * stretch)
        return roots

    def _with_values(self, k: int, values: np.ndarray | float) -> np.ndarray:
        """The formula's values, if parameter k had these."""
        before = self.constants.copy()
        self.constants[self.slots[:, k]] = values
        moved = self.values()
        self.constants[:] = before
        return moved

    @np.errstate(all="ignore")
    def _from_shifts(self, k: int, unit: float) -> float:
        """The information on a parameter that has no slope: it may shift while no row jumps."""
        now = self.table[:, k]
        moved = [self._with_values(k, now + shift) for shift in SHIFTS[:, None] * units_of(now)]
        costs = (self.rows.target - moved) ** 2 @ self.factors**2
        odds = np.abs(SHIFTS) * np.exp((np.fmin.reduce(costs) - costs) * (unit / 2))
        return float(np.nan_to_num(np.nansum(odds) / np.nansum(odds * SHIFTS**2)))

    @np.errstate(all="ignore")
    def _move_thresholds(self) -> bool:
        """Each that stands nowhere else and that all groups share goes to the best gap."""
        before, real = self.constants.copy(), self.rows.weights > 0
        # A row that passes for an outlier may only be on the wrong side, so it keeps some say.
        is_outlier = self.factors == 0
        factors = np.where(is_outlier, np.median(self.factors[real]), self.factors)
        for place, compared, ties_below in thresholds(self.symbols):
            k = self.owners[place]
            if k < 0 or self.differs[k] or np.count_nonzero(self.owners == k) > 1:
                continue
            sides = [self._with_values(k, end) for end in (math.inf, -math.inf)]
            costs = ((self.rows.target - sides) * factors) ** 2
            costs = np.fmin(costs, np.where(is_outlier, OUTLYING, np.inf))
            values = evaluate(level_order(self.tree())[compared], self.rows.inputs)
            if profile := Profile(values[real], *costs[:, real]):
                best = profile.best(ties_below, self.constants[k])
                self.constants[k] = np.clip(best, *self.bounds[k])
        return bool((self.constants != before).any())


def compile_kernels() -> None:
    """So that a clock need not run while they load."""
    zeros = np.zeros(WIDTH)
    problem = LeastSquares(ONE, (), Rows(zeros[None], zeros, zeros, np.zeros((1, 2))))
    problem.solve(0)
    problem.values()
