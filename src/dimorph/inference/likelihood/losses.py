"""The losses that a user may name or write, as likelihoods."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.inferred import Growth, InferredNoise
from dimorph.inference.likelihood.normal import FAILED, Emphasis, Residuals, Reweighted, Weighting
from dimorph.inference.linear_algebra import finite
from dimorph.inference.space import Space
from dimorph.kernels.jit import for_each_row
from dimorph.model.noise import Noise

HUBER = 2.0  # median errors, which is the usual 1.345 standard deviations of normal noise
USUAL_SHARE = 0.8  # of the rows, whose losses are usual
OUTLYING = 4.0  # times the greatest usual loss
ROBUST_DEGREE = 1.5  # a loss that grows more slowly shrugs off outliers
DEGREES = (0.5, 8)  # the range of those that a user's loss is taken to have
# An error counts as at least this share of the usual one, so that no row takes over:
FLOOR, WIDE_FLOOR = 0.01, 2.0  # in a step; and for an island, or for the information
EPSILON = 1e-16  # of a value: a smaller error is rounding
CENTRES = (0.5, 0.02, 0.2, 0.8, 0.98)  # quantiles of the target, tried as the best constant
TRIMMED = (0.0, 0.08, 0.15, 0.25)  # shares of the rows that an island may leave out
MANY_ROWS, THEIR_TURNS = 10_000, 10
LOGARITHMIC = 1e-9  # of the least reading: a knee above which the scale is logarithmic
PROBED_ROWS, PROBED_ERROR = 16, 1e-3  # that test a user's loss; the second is of the spread


def quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Returns the least value that has this share of the weight at or below it."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative[:-1], share * cumulative[-1])]])


def _on_arrays(function: Callable[..., Any], y: np.ndarray, p: np.ndarray) -> Callable[..., Any]:
    """Returns the fastest form of a function of one row that gives its values on these rows."""

    def by_row(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        return np.fromiter(map(function, y, p), float)

    def compiled(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        with suppress(Exception):  # Python itself raises it again, as the user wrote it
            return on_rows(y, p)
        return by_row(y, p)

    wanted, on_rows = by_row(y, p), for_each_row(function)
    # First the function on whole arrays, and then compiled. Each must agree with the plain loop.
    for tried, form in ((function, function), (on_rows, compiled)):
        with suppress(Exception):  # it takes no arrays, or Numba cannot compile it
            values = tried(y.copy(), p.copy())
            if values.shape == y.shape and np.allclose(values, wanted, 1e-12, 0, equal_nan=True):
                return form
    return by_row


class Loss(Reweighted):
    """A loss of each row that grows as |error|**degree. This one is the absolute error.

    Its `error` is on the scale of a squared error: 1 for the best constant, 0 for an exact fit.
    """

    inner_steps, halvings = 3, 2
    is_of_the_mean = reports_squares = False
    degree, floor = 1.0, FLOOR
    growth: Growth = "none"  # of the noise that suits it

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        y, weights = self.data.y[:JUDGED_ROWS], self.data.weights[:JUDGED_ROWS]
        centres = [quantile(y, weights, share) for share in CENTRES]
        means = [self._mean(y, np.full(len(y), centre), weights) for centre in centres]
        self.centre = centres[np.argmin(means)]
        self._unit = min(means) if 0 < min(means) < math.inf else 1.0
        self._robust = self.degree < ROBUST_DEGREE and not self.data.is_mostly_one_value

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.abs(p - y)

    def _excess(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns each row's loss, less that of an exact fit."""
        return self.losses(y, p, weights)

    def _mean(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
        """Returns the mean excess, which is what a fit brings down."""
        if not np.isfinite(p).all():
            return math.inf
        return np.fmin(self._excess(y, p, weights) @ weights / weights.sum(), math.inf)

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Returns the roots of loss'(e)/e, under which least squares has the loss's gradient."""
        return sizes**-0.5

    def _factors(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Returns the factors of a step, scaled so that the greatest weighted error is 1."""
        sizes = np.abs(finite(p - y))
        usual = quantile(sizes, weights, 0.5) if self._robust else np.average(sizes, None, weights)
        floored = np.maximum(sizes, max(floor * usual, EPSILON * self.data.spread))
        factors = finite(self._roots(y, p, floored)) * np.sqrt(weights)
        # If all errors are 0, an error of the target's spread sets the scale.
        return factors / ((factors * sizes).max() or factors.max() * self.data.spread or 1.0)

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        if p is None and self.growth != "relative":  # a relative loss needs no formula for this
            return y, np.sqrt(weights)
        return y, self._factors(y, y if p is None else p, weights, WIDE_FLOOR)

    def _error(self, mean: float) -> float:
        """Returns a mean excess on the scale of a squared error."""
        return float(np.power(mean / self._unit, 2 / self.degree))

    def judge(self, p: np.ndarray) -> Residuals:
        error = self._error(self._mean(self.y, p, self.shares))
        if not error < math.inf:
            return FAILED
        factors = self._factors(self.y, p, self.shares, self.floor)
        return self._of_error(error)._replace(factors=factors)

    def turns(self, iterations: int) -> int:
        return min(iterations, THEIR_TURNS) if len(self.y) > MANY_ROWS else iterations

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Fits the constants. Under a robust loss an outlier costs only its digits in the misfit.

        Else outliers would hide the difference between a law and a rough fit.
        """
        error = self._descend(problem, iterations).error
        if not error < math.inf:
            return FAILED
        y, p, shares = self.y, problem.values(), self.shares
        factors = self._factors(y, p, shares, WIDE_FLOOR)
        if self._robust and error:
            excess = self._excess(y, p, shares)
            cut = OUTLYING * max(quantile(excess, shares, USUAL_SHARE), 10 * EPSILON * self._unit)
            # A loss beyond the cut counts as the cut, and the log of their ratio is charged apart.
            digits = np.log(np.maximum(excess / cut, 1)) @ shares
            error = self._error(np.minimum(excess, cut) @ shares * np.exp(2 * digits))
            factors[excess > cut] = 0
        # The curvature is that of a squared error as large as this one.
        norm = np.linalg.norm(factors * np.maximum(np.abs(p - y), EPSILON * np.abs(y)))
        problem.solve(0, np.nan_to_num(factors * (max(error**0.5, EPSILON) / norm)))
        return self._of_error(error)

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        inferred = InferredNoise(self.space, self.growth, outliers=self._robust)
        inferred.is_of_the_mean = False
        return inferred.on(self.picks, self.shares).noise(residuals, p, tree)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        """Draws an island's weighting. Some ignore the best formula, to see what it misses."""
        return Emphasis(
            trimmed=float(rng.choice(TRIMMED)) if self._robust else 0.0,
            needs_reference=best is None or rng.random() >= TUNED.unweighted,
        )

    def mean_loss(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, squared: float
    ) -> tuple[float, float]:
        _, reported = super().mean_loss(y, p, weights, squared)
        return self._mean(y, p, weights) / self._unit, reported

    def worst_acceptable(self, least: float) -> float:
        """Returns twice the least of a robust loss, whatever outliers cost in the misfit."""
        return max(2 * least, self.data.rounding**0.5) if self._robust else math.inf


class Huber(Loss):
    """The absolute error, with its tip rounded to a parabola."""

    floor, is_rowwise = HUBER, False

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sizes = np.abs(p - y)
        if width := HUBER * quantile(sizes, weights, 0.5):
            return np.where(sizes < width, (sizes / width * sizes + width) / 2, sizes)
        return sizes


class Relative(Loss):
    """The square of the error over the reading."""

    degree, growth = 2.0, "relative"

    def __init__(self, space: Space) -> None:
        if not space.data.y.all():
            raise InputError("this loss divides by the target, which is 0 in a row")
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return ((p - y) / y) ** 2

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return 1 / np.abs(y)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        return Emphasis(relative=0.0, needs_reference=True)


class Logarithmic(Relative):
    """The square of the difference between the logarithms."""

    def __init__(self, space: Space) -> None:
        if space.data.y.min() < 0 < space.data.y.max():
            raise InputError("the log loss needs a target that keeps one sign")
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log1p((p - y) / y) ** 2

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return Weighting(LOGARITHMIC * np.abs(y).min()).factors(y, np.where(p / y > 0, p, y))


class UsersLoss(Loss):
    """A function of the reading and the prediction, whose slopes come by finite differences."""

    growth = "any"

    def __init__(self, space: Space, function: Callable[..., Any]) -> None:
        """Finds how the loss grows with the error, from two small errors on either side."""
        y, step = space.data.y[:JUDGED_ROWS], PROBED_ERROR * space.data.spread
        probe = np.resize(y, PROBED_ROWS)
        self._function = loss = _on_arrays(function, probe, np.roll(probe, 1))
        least = loss(y, y)
        if not np.isfinite(least).all():
            raise InputError("the loss must be finite where the prediction equals the target")
        near = np.array([loss(y, y + step), loss(y, y - step)]) - least
        far = np.array([loss(y, y + 2 * step), loss(y, y - 2 * step)]) - least
        if (far < -1e-12 * np.abs(least)).any():
            raise InputError("the loss must be least where the prediction equals the target")
        # Doubling the error multiplies the loss by 2**degree.
        degrees = np.log2(far / near)[near > 0]
        degrees = degrees[np.isfinite(degrees)]
        self.degree = np.median(degrees).clip(*DEGREES) if len(degrees) else 2.0
        # A smaller error is lost in rounding, the sooner if the loss has an offset.
        self._resolved = step / 10 if least.any() else step / 1e4
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._function(y, p)

    def _excess(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # An error too small to resolve is measured at the least size that is, and scaled down.
        errors = np.copysign(np.maximum(np.abs(p - y), self._resolved), p - y)
        excess = np.maximum(self._function(y, y + errors) - self._function(y, y), 0)
        return excess * ((p - y) / errors) ** self.degree

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        sizes = np.maximum(sizes, self._resolved)
        errors = np.copysign(sizes, np.nan_to_num(p - y))
        # A central difference over 2% of the error, which is in proportion to e·loss'(e).
        rises = self._function(y, y + 1.01 * errors) - self._function(y, y + 0.99 * errors)
        return np.sqrt(rises) / sizes
