"""Inputs that were read with a stated error: orthogonal distance regression.

Each row has a true input of its own. Linearized about those, the fit is weighted least squares with
the effective variance σy² + (slope·σx)² (Deming 1943; Britt and Luecke 1973).
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from dimorph.inference.dataset import padded_copy
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, NEARLY_EXACT, Likelihood, Residuals
from dimorph.kernels.simd.lanes import aligned_copy
from dimorph.model.noise import Noise

LEAST_TURNS, MOST_TURNS = 3, 60
SETTLED = 1e-7  # of χ², over the iterations
STEP = 1e-3  # of an input's error, for a slope
NEWTON_STEPS = 8


class _Adjusted(NamedTuple):
    """A formula's errors, after the inputs have been moved."""

    errors: np.ndarray  # as if the formula went on straight from there
    from_y: float  # σy², in the rows' units
    variances: np.ndarray  # with what the inputs' errors add

    @property
    def chi_squared(self) -> float:
        return float(self.errors**2 @ (1 / self.variances))


class ErrorsInX(Likelihood):
    infers_noise = True
    is_of_the_mean = False  # at the inputs as they were read

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        bound._read()
        return bound

    def _read(self) -> None:
        """Equal readings count as one with a smaller error."""
        self.inputs = self.data.rows(self.picks, self.shares, self.space.box).inputs
        counts = self.shares * self.readings if self.data.weights_count else 1.0
        self.sigmas = self.data.marks(self.picks)[1:] / np.sqrt(counts)
        self.columns = np.flatnonzero(self.sigmas.any(axis=1)).tolist()
        self.units = 1 / (self.shares * (self.space.precision or self.readings))  # of σy²

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        if iterations and not like:
            self._aim(problem, 0.0, self.y)
            problem.solve(iterations)
        adjusted = self._adjusted(problem, iterations, 1.0 if self.space.precision else None)
        misfit = (adjusted.chi_squared + np.log(adjusted.variances).sum()) / 2
        if not misfit < math.inf:
            return FAILED
        error = float((adjusted.errors / self.data.spread) ** 2 @ self.shares)
        error = (
            error if error <= self.data.rounding else max(error, NEARLY_EXACT * self.data.rounding)
        )
        # A new reading is at a known input. Where little is left for σy², its own error counts.
        doubt = math.sqrt(2 / np.sum((self.units / adjusted.variances) ** 2))
        from_y = adjusted.from_y if self.space.precision else math.hypot(adjusted.from_y, doubt)
        noise = Noise(math.sqrt(from_y * np.median(self.units)))
        factors = padded_copy(adjusted.variances**-0.5)
        return Residuals(misfit, error, self.readings, 1.0, factors, noise=noise)

    def _aim(
        self, problem: LeastSquares, shifts: np.ndarray | float, target: np.ndarray
    ) -> np.ndarray:
        """At the inputs so shifted. Gives the formula's values there."""
        inputs = aligned_copy(self.inputs)
        inputs[:, : len(self.y)] += shifts
        problem.aim(padded_copy(target), inputs)
        return problem.values()[: len(self.y)]

    def _adjusted(
        self, problem: LeastSquares, iterations: int, variance: float | None
    ) -> _Adjusted:
        """Moves the inputs and the constants in turn. Unless given, σy² is estimated too."""
        shifts, slopes = np.zeros((2, *self.sigmas.shape))  # in units of the inputs' errors
        before = math.inf
        for turn in range(min(LEAST_TURNS + iterations, MOST_TURNS)):
            values = self._aim(problem, shifts * self.sigmas, self.y)
            if not (is_finite := np.isfinite(values)).all() and turn:  # past the formula's domain
                shifts *= is_finite
                values = self._aim(problem, shifts * self.sigmas, self.y)
            for j in self.columns:
                nudged = shifts + STEP * (np.arange(len(shifts)) == j)[:, None]
                slopes[j] = (self._aim(problem, nudged * self.sigmas, self.y) - values) / STEP
            target, from_x = self.y + (slopes * shifts).sum(axis=0), (slopes**2).sum(axis=0)
            from_y = self._estimated(target - values, from_x) if variance is None else variance
            variances = from_x + from_y * self.units
            self._aim(problem, shifts * self.sigmas, target)
            problem.solve(min(iterations, 2), padded_copy(variances**-0.5))
            adjusted = _Adjusted(target - problem.values()[: len(target)], from_y, variances)
            now = adjusted.chi_squared + np.log(variances).sum()
            if not abs(now - before) > SETTLED * len(target) * MOST_TURNS / (1 + iterations):
                break
            shifts, before = slopes * adjusted.errors / variances, now
        return adjusted

    def _estimated(self, errors: np.ndarray, from_x: np.ndarray) -> float:
        """The σy² at which χ² is the count of rows (Paule and Mandel 1982), by Newton's method."""
        variance = self.data.rounding * self.data.spread**2
        for _ in range(NEWTON_STEPS):
            weights = 1 / (from_x + variance * self.units)
            chi_squared, fall = errors**2 @ weights, (errors * weights) ** 2 @ self.units
            if not chi_squared > len(errors):
                break
            variance += chi_squared * (chi_squared / len(errors) - 1) / fall  # on 1/χ², near linear
        return variance

    def deviance(self, problem: LeastSquares, unit: float) -> Callable[[], float]:
        variance = self._adjusted(problem, 0, 1.0 if self.space.precision else None).from_y
        return lambda: unit * self._adjusted(problem, MOST_TURNS, variance).chi_squared
