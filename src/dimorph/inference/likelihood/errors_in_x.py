"""Inputs that were read with a stated error: orthogonal distance regression.

Each row has a true input of its own. Linearized about those, the fit is weighted least squares with
the effective variance σy² + (slope·σx)² (Deming 1943; Britt and Luecke 1973).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, Likelihood, Residuals
from dimorph.model.noise import Noise

LEAST_TURNS, MOST_TURNS = 3, 60
SETTLED = 6e-6  # of the χ² of each row, over the iterations
STEP = 1e-3  # of an input's error, for a slope
NEWTON_STEPS = 8


class _Adjusted(NamedTuple):
    """A formula's errors, after the inputs have been moved."""

    errors: np.ndarray  # as if the formula went on straight from there
    from_y: float  # σy², in the rows' units
    variances: np.ndarray  # with what the inputs' errors add
    chi_squared: float
    misfit: float


class ErrorsInX(Likelihood):
    infers_noise, has_plain_rows = True, False

    def _prepare(self) -> None:
        self.inputs = self.data.inputs(self.picks)
        # Equal readings count as one with a smaller error.
        counts = self.shares * self.readings if self.data.weights_count else 1.0
        # The marks after the first are the errors of the inputs.
        self.sigmas = self.data.marks(self.picks)[1:] / np.sqrt(counts)
        self.units = 1 / (self.shares * (self.space.precision or self.readings))  # of σy²

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Fits the constants and the true inputs, from a plain fit unless the start is good."""
        if iterations and not like:
            problem.aim(self.y, self.inputs)
            problem.solve(iterations)
        errors, from_y, variances, _, misfit = self._adjusted(problem, iterations)
        if not misfit < math.inf:
            return FAILED
        error = self._squared_error(self.y - errors)
        if error > self.data.rounding:
            error = self._inexact(error)
        if not self.space.precision:  # where little is left for σy², its own error counts
            # The standard error of σy² is √(2/Σ(unit/variance)²), by Fisher's information.
            from_y = math.hypot(from_y, math.sqrt(2 / np.sum((self.units / variances) ** 2)))
        noise = Noise(math.sqrt(from_y * np.median(self.units)))  # a new reading's input is known
        return Residuals(misfit, error, self.readings, variances**-0.5, noise)

    def _values_at(self, problem: LeastSquares, shifts: np.ndarray) -> np.ndarray:
        """Moves the problem's inputs by so many of their errors, and returns the values there."""
        problem.aim(self.y, self.inputs + shifts * self.sigmas)
        return problem.values()

    def _adjusted(
        self, problem: LeastSquares, iterations: int, given: float | None = None
    ) -> _Adjusted:
        """Moves the inputs and the constants in turn. σy² is `given`, stated or else estimated."""
        shifts, slopes = np.zeros((2, *self.sigmas.shape))  # in units of the inputs' errors
        # Stated errors are in the units already, so σy² is then 1.
        given, before = 1.0 if self.space.precision else given, math.inf
        for _ in range(min(LEAST_TURNS + iterations, MOST_TURNS)):
            values = self._values_at(problem, shifts)
            if not np.isfinite(values).all():  # an input that has left the domain goes back
                shifts *= np.isfinite(values)
                values = self._values_at(problem, shifts)
            for j in np.flatnonzero(self.sigmas.any(axis=1)):
                nudged = shifts.copy()
                nudged[j] += STEP
                slopes[j] = (self._values_at(problem, nudged) - values) / STEP
            # The reading as the tangent carries it to the moved inputs, and the variance they add.
            target, from_x = self.y + (slopes * shifts).sum(axis=0), (slopes**2).sum(axis=0)
            from_y = given or self._estimated(target - values, from_x)
            variances = from_x + from_y * self.units
            problem.aim(target, self.inputs + shifts * self.sigmas)
            problem.solve(min(iterations, 2), variances**-0.5)
            errors = target - problem.values()
            chi_squared = float(errors**2 @ (1 / variances))
            misfit = (chi_squared + np.log(variances).sum()) / 2
            if not 2 * abs(misfit - before) > SETTLED * len(target) / (1 + iterations):
                break
            # The likeliest shift gives each input its share of the error.
            shifts, before = slopes * errors / variances, misfit
        return _Adjusted(errors, from_y, variances, chi_squared, misfit)

    def _estimated(self, errors: np.ndarray, from_x: np.ndarray) -> float:
        """Returns the σy² at which χ² is the count of rows (Paule and Mandel 1982)."""
        variance = self.data.rounding * self.data.spread**2
        for _ in range(NEWTON_STEPS):
            weights = 1 / (from_x + variance * self.units)
            chi_squared = errors**2 @ weights
            if not chi_squared > len(errors):
                break
            # It is Newton's step on 1/χ², which is nearly linear.
            fall = (errors * weights) ** 2 @ self.units  # minus the slope of χ² in σy²
            variance += chi_squared * (chi_squared / len(errors) - 1) / fall
        return variance

    def deviance(self, problem: LeastSquares, unit: float) -> Callable[[], float]:
        from_y = self._adjusted(problem, 0).from_y
        return lambda: unit * self._adjusted(problem, MOST_TURNS, from_y).chi_squared
