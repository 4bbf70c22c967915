"""Least squares on a formula's parameters, which may stand in several places or differ by group."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.formula.parameter import FREE
from dimorph.formula.tree import free
from dimorph.inference.fitting.arrangement import typical_group
from dimorph.inference.fitting.errors import inverse
from dimorph.inference.fitting.layout import Layout
from dimorph.inference.fitting.population import marginalized, on_common_scale, units_of
from dimorph.inference.fitting.thresholds import Profile, Threshold, thresholds, within_steps
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.lsq.arrowhead import THOROUGH, Program, fit_parameters, values_and_slopes
from dimorph.kernels.lsq.levenberg_marquardt import Rows, fit_constants, values
from dimorph.kernels.simd.lanes import WIDTH, aligned_copy, aligned_zeros
from dimorph.kernels.workspace import workspace

MAX_SCANS = 6  # of the thresholds, in one solution
ILL_CONDITIONED = 1e10  # a parameter's variance inflation factor
REFINEMENTS = 3
REFINED_RANK = 1e-14  # of the largest singular value: less is only rounding
SHIFTS = np.outer([1, -1], np.geomspace(1e-6, 0.5, 14)).ravel()  # as shares of a constant
OUTLYING = 16.0  # the most that an outlier's squared error counts for, in units of the noise


class LeastSquares(Layout):
    """One formula on some rows."""

    bounded = False  # whether the last solution is finite on the whole box

    def __init__(self, *layout: Any, **options: Any) -> None:
        super().__init__(*layout, **options)
        self.work = workspace(alphabet(self.operators).definitions)
        self._thresholds, self.factors = thresholds(self.symbols), self.rows.weights

    def blank(self) -> np.ndarray:
        return np.zeros(len(self.rows.target))

    def aim(self, target: np.ndarray, inputs: np.ndarray | None = None) -> None:
        """Fits these values from now on, perhaps at other inputs. Both are padded and aligned."""
        moved = self.rows.inputs if inputs is None else inputs
        self.rows = self.rows._replace(target=target, inputs=moved)
        if "arrangement" in vars(self):
            self.arrangement = self.arrangement.aimed(self.rows, inputs is not None)

    @contextmanager
    def holding(self, slots: Collection[int]) -> Iterator[None]:
        """Within the block, the values at these places of `constants` stay as they are."""
        before, is_held = self.bounds.copy(), np.isin(self.slots, [*slots])
        self.bounds[:, is_held], self._is_plain = self.table[is_held], False
        try:
            yield
        finally:
            self.bounds[:] = before

    def values(self, inputs: np.ndarray | None = None) -> np.ndarray:
        """On the rows with their padding; or on other padded inputs, for a typical group."""
        if inputs is None and self.partitions:
            return self._on_arranged_rows(0)[0, self.arrangement.places]
        inputs = self.rows.inputs if inputs is None else inputs
        out = np.empty((1, inputs.shape[1]))
        values(self.work, self.symbols[None], self._numbers()[None], inputs, out)
        return out[0]

    def slopes(self) -> np.ndarray:
        """The Jacobian: for each parameter, the slope on each row in that row's own value of it."""
        return self._on_arranged_rows(len(self.free))[1:, self.arrangement.places]

    def _on_arranged_rows(self, slopes: int) -> np.ndarray:
        inputs = self.arrangement.rows.inputs
        out = aligned_zeros((1 + slopes, inputs.shape[1]))
        values_and_slopes(self.work, self._program, self.table, inputs, out)
        return out

    def _numbers(self) -> np.ndarray:
        """The number beside each symbol, in a typical group."""
        if self._is_plain:
            return self.constants
        table = self.table
        row = table[typical_group(table[:, self.differs]) if len(table) > 1 else 0]
        numbers = self.constants[: len(self.symbols)].copy()
        numbers[self.owners >= 0] = row[self.owners[self.owners >= 0]]
        return numbers

    @cached_property
    def _program(self) -> Program:
        numbers = self.constants[: len(self.symbols)].copy()
        return Program(self.symbols, numbers, self.owners, self.arrangement.starts, self.bounds)

    @cached_property
    def _scratch(self) -> np.ndarray:
        size = len(self.free) + 1
        return np.zeros((3, len(self.arrangement.present), size, size))

    @property
    def grams(self) -> np.ndarray:
        """Each group's Gram matrix of the relative slopes and the errors, at the last solution."""
        size = len(self.free) + 1
        return self.work["best_gram"][:, :size, :size] if self._is_plain else self._scratch[0]

    def solve(self, iterations: int, factors: np.ndarray | None = None) -> float:
        """Moves the constants, and gives the sum of squares. `factors` come from `blank`."""
        self.factors = self.rows.weights if factors is None else factors
        squares = self._by_slopes(iterations, factors)
        for _ in range(min(iterations, MAX_SCANS) if self._thresholds else 0):
            if not self._move_thresholds():
                break
            squares = self._by_slopes(iterations, factors)
        if iterations >= THOROUGH and squares < math.inf and self._nearly_cancels():
            squares = self._by_jacobian(squares, factors)
        return squares

    def meet_anchors(self) -> None:
        """Aims past each anchor by as much as it was missed: the method of multipliers."""
        arrangement, target = self.arrangement, aligned_copy(self.arrangement.rows.target)
        target += np.where(arrangement.anchored, target - self._on_arranged_rows(0)[0], 0.0)
        self.arrangement = arrangement._replace(rows=arrangement.rows._replace(target=target))
        self._by_slopes(THOROUGH, self.factors)

    def _nearly_cancels(self) -> bool:
        """Whether some shared parameter does so little of its own that a Gram matrix loses it."""
        gram = self.grams.sum(axis=0)[:-1, :-1]
        inflations = inverse(gram).diagonal() * gram.diagonal()
        return not self.differs.any() and bool((np.abs(inflations) > ILL_CONDITIONED).any())

    @np.errstate(all="ignore")
    def _by_jacobian(self, squares: float, factors: np.ndarray | None) -> float:
        """Gauss-Newton steps by the Jacobian's singular values, as a parabola far from 0 needs."""
        for _ in range(REFINEMENTS):
            before, slopes = self.constants.copy(), np.nan_to_num(self.slopes() * self.factors)
            lengths = np.hypot.reduce(slopes, axis=1) + 1e-300
            errors = np.nan_to_num((self.rows.target - self.values()) * self.factors)
            step = np.linalg.lstsq(slopes.T / lengths, errors, REFINED_RANK)[0] / lengths
            self.constants[self.free] += step
            if not (trial := self._by_slopes(0, factors)) < squares:
                self.constants[:] = before
                return self._by_slopes(0, factors)
            squares = trial
        return squares

    def _by_slopes(self, iterations: int, factors: np.ndarray | None) -> float:
        if self._is_plain:
            rows = self.rows if factors is None else self.rows._replace(weights=factors)
            squares, self.bounded = fit_constants(
                self.work, self.symbols, self.constants, self.free, rows, iterations
            )
            return squares
        tables, errors = self.descend(self.table[None], iterations, factors)
        self.assign(tables[0])
        return float(errors[0])

    def descend(
        self,
        starts: np.ndarray,
        iterations: int,
        factors: np.ndarray | None = None,
        moving: int = -1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """From each of these tables: where it ends, and the sum of squares. `moving` is a mask."""
        rows = self.arrangement.rows if factors is None else self.arrangement.weighted(factors)
        tables, errors = np.empty((len(starts) + 1, *starts.shape[1:])), np.empty(len(starts))
        moving &= ~mask_of(self.differs) if self.is_crossed else -1
        tables[:-1], masks = starts, (mask_of(self.differs), self.linear, moving)
        self.bounded = fit_parameters(
            self.work, self._program, rows, tables, masks, iterations, self._scratch, errors
        )
        return tables[:-1], errors

    def information(self, unit: float) -> tuple[np.ndarray, float]:
        """Fisher's, on relative changes, if `unit` is the inverse variance of the weighted errors.

        For a parameter that differs, it is on the mean of the groups' population. The second result
        is then the Occam cost of the groups' values about that mean.
        """
        each = self.grams[:, :-1, :-1] * unit
        if self.partitions and self.differs.any():
            information, cost = marginalized(each, self.table, self.differs)
        else:
            information, cost = each[0] if len(each) == 1 else each.sum(axis=0), 0.0
        for k, precision in self._at_steps(information.diagonal(), unit).items():
            information[k, k] = precision
        return information, cost

    @np.errstate(all="ignore")
    def roots(self, unit: float) -> np.ndarray:
        """Each group's square root of its information, as the R of its weighted Jacobian's QR.

        It keeps the digits that a Gram matrix loses where parameters nearly cancel.
        """
        count, starts = len(self.free), self.arrangement.starts.tolist()
        weights = self.arrangement.weighted(self.factors).weights * math.sqrt(unit)
        slopes = np.nan_to_num(self._on_arranged_rows(count)[1:] * weights, posinf=0, neginf=0)
        roots = np.zeros((len(starts) - 1, 2 * count, count))
        for group, units in enumerate(units_of(self.table)):
            root = np.linalg.qr(slopes[:, starts[group] : starts[group + 1]].T * units, "r")
            roots[group, : len(root)] = root
        for k, precision in self._at_steps(np.abs(slopes).max(axis=1), unit).items():
            roots[0, count + k, k] = math.sqrt(precision)
        for k in np.flatnonzero(self.differs).tolist():
            if width := (self.leaves[k].parameter or FREE).width:  # the population tells of it too
                stretch = on_common_scale(self.table, self.differs)[1][:, k]
                roots[:, count + k, k] = 1 / (width * stretch)
        return roots

    def _at_steps(self, effects: np.ndarray, unit: float) -> dict[int, float]:
        """The information on those parameters that only move a jump, and so have no slope."""
        found: dict[int, float] = {}
        for k, threshold in self._free_thresholds():
            if profile := self._profile(threshold):
                at = self.constants[threshold.place]
                found[k] = (np.float64(at or 1.0) / profile.deviation(at, unit)) ** 2
        for k in np.flatnonzero(effects == 0).tolist():
            if k not in found and self.free[k] in within_steps(self.symbols):
                found[k] = self._from_shifts(self.free[k], unit)
        return found

    @np.errstate(all="ignore")
    def _from_shifts(self, place: int, unit: float) -> float:
        """On a constant within a `floor`: it may shift for as long as no row jumps."""
        kept, costs = self.constants[place], []
        for shift in SHIFTS:
            self.constants[place] = kept + shift * abs(kept)
            costs.append(np.sum(((self.rows.target - self.values()) * self.factors) ** 2))
        self.constants[place] = kept
        odds = np.abs(SHIFTS) * np.exp((np.nanmin([np.inf, *costs]) - costs) * (unit / 2))
        return float(np.nan_to_num(np.nansum(odds) / np.nansum(odds * SHIFTS**2)))

    def _free_thresholds(self) -> list[tuple[int, Threshold]]:
        """Those that stand nowhere else and that all groups share, each with its parameter."""
        found = [(int(self.owners[threshold.place]), threshold) for threshold in self._thresholds]
        return [
            (k, threshold)
            for k, threshold in found
            if k >= 0 and not self.differs[k] and np.count_nonzero(self.owners == k) == 1
        ]

    def _move_thresholds(self) -> bool:
        before = self.constants[self.free]
        for k, threshold in self._free_thresholds():
            if profile := self._profile(threshold):
                best = profile.best(threshold.ties_below, self.constants[threshold.place])
                self.constants[threshold.place] = np.clip(best, *self.bounds[:, 0, k])
        return bool((self.constants[self.free] != before).any())

    def _profile(self, threshold: Threshold) -> Profile:
        real, kept = self.rows.weights > 0, self.constants[threshold.place]
        places, compared = threshold.compared, np.empty((1, len(real)))
        numbers = self._numbers()[None, places]
        values(self.work, self.symbols[None, places], numbers, self.rows.inputs, compared)
        # A row that passes for an outlier may only be on the wrong side, so it keeps some say.
        factors, costs = self.factors[real], []
        caps = np.where(factors == 0, OUTLYING, np.inf)
        factors = np.where(factors == 0, np.median(factors), factors)
        for end in (math.inf, -math.inf):
            self.constants[threshold.place] = end
            with np.errstate(all="ignore"):
                squares = ((self.rows.target - self.values())[real] * factors) ** 2
            costs.append(np.fmin(squares, caps))
        self.constants[threshold.place] = kept
        return Profile(compared[0, real], *costs)


def compile_kernels() -> None:
    """So that a clock need not run while they load."""
    inputs, (target, weights) = aligned_zeros((1, WIDTH)), aligned_zeros((2, WIDTH))
    problem = LeastSquares(free(1, name="a"), (), Rows(inputs, target, weights, np.zeros((1, 2))))
    problem.solve(0)
    problem.slopes()


def mask_of(flags: np.ndarray) -> int:
    return sum(1 << k for k in np.flatnonzero(flags).tolist())
