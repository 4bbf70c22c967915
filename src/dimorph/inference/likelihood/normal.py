"""Normal noise, on which the other likelihoods build: each is fitted by weighted least squares."""

from __future__ import annotations

import copy
import math
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.space import Space
from dimorph.model.noise import transformed


class Weighting(NamedTuple):
    """The shape of a noise: enough to weight rows that it was not inferred from."""

    knee: Annotated[float, Field(gt=0)] = math.inf  # above it, the noise grows with the target
    cutoff: float = math.inf  # the transformed error beyond which a row is an outlier

    def factors(self, y: np.ndarray, p: np.ndarray) -> np.ndarray:
        """On the errors, under which least squares has this noise's gradient at the values `p`."""
        errors = transformed(y, self.knee) - transformed(p, self.knee)
        kept = np.abs(errors) <= self.cutoff
        kept |= kept.mean() < 0.5
        if self.knee == math.inf:
            return kept * 1.0
        slopes = 1 / np.hypot(self.knee, p)
        secants = np.where(np.abs(errors) > 1e-6, errors / (y - p), slopes)
        return kept * np.sqrt(secants) * np.sqrt(np.minimum(slopes, 10 * secants))


class Residuals(NamedTuple):
    """What a likelihood makes of a formula's errors."""

    misfit: float  # minus the log-likelihood at the noise that fits best, with that noise's prior
    error: float  # on the scale of a squared error: about 1 for a constant, and 0 for an exact fit
    rows: float = 0.0  # how many count as independent
    variance: float = 1.0  # of the weighted errors in the last least-squares problem
    factors: np.ndarray | None = None  # that problem's, if they depend on the formula
    weighting: Weighting = Weighting()
    variances: Any = None  # those that a Kalman filter found, for differential equations


FAILED = Residuals(math.inf, math.inf)


class Likelihood:
    """Normal noise of one size, which is plain least squares."""

    name: str | None = "mse"
    squared = True  # whether the loss that is reported is the squared error
    robust = False  # whether it shrugs off outliers without naming them
    reweights = False  # whether an island's rows need a formula to be weighted by
    scale_free = False
    discount = 0.0  # the share of the price of complexity that is waived
    scatters = True  # whether readings scatter about the formula's value, as labels do not
    picks: np.ndarray
    y: np.ndarray
    shares: np.ndarray

    def __init__(self, space: Space) -> None:
        self.space, self.data, self.centre = space, space.data, space.data.mean

    @property
    def noiseless(self) -> Likelihood:
        """What serves as well where a formula is exact."""
        return self

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        """For fits to these rows of the dataset."""
        bound = copy.copy(self)
        bound.picks, bound.y, bound.shares = picks, self.data.y[picks], shares
        return bound

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """`like` are the residuals of a similar formula, whose weights are a good start."""
        return self._of_error(problem.solve(iterations))

    def rough_misfit(self, problem: LeastSquares, iterations: int, like: Residuals) -> float:
        """Up to a constant, and for less where a likelihood can."""
        return self.fit(problem, iterations, like).misfit

    def _of_error(self, error: float) -> Residuals:
        count, floored = len(self.y), max(error, self.data.rounding)
        if not error < math.inf:
            return FAILED
        return Residuals(count / 2 * math.log(floored), error, count, floored / count)

    def expected(self, p: np.ndarray) -> np.ndarray:
        """The mean reading, where the formula's value is `p`."""
        return p

    def linearize(self, problem: LeastSquares, factors: np.ndarray) -> np.ndarray:
        """Readies the problem for a step of plain least squares, and gives that step's factors."""
        return factors

    def working(
        self, y: np.ndarray, p: np.ndarray | None = None, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """What least squares fits to improve on the values `p`, and factors on its errors."""
        return y, 1.0

    def values(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The loss of each row, as it is reported."""
        return (p - y) ** 2

    def share(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, mean: float) -> float:
        """The `mean` of `values`, in a form that ranks at any scale."""
        return float(np.average(((p - y) / self.data.spread) ** 2, weights=weights))

    def factors(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Factors on the errors, under which least squares has the loss's gradient at `p`."""
        return np.sqrt(weights)
