"""The losses that a user may name or write, as likelihoods."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import JUDGED_ROWS, padded_copy
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.inferred import Growth, InferredNoise
from dimorph.inference.likelihood.normal import FAILED, Emphasis, Residuals, Weighting
from dimorph.inference.likelihood.reweighted import Reweighted
from dimorph.inference.linear_algebra import finite
from dimorph.inference.space import Space
from dimorph.kernels.jit import for_each_row
from dimorph.model.noise import Noise

RowLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]

HUBER = 2.0  # median errors, which is the usual 1.345 standard deviations of normal noise
USUAL_SHARE = 0.8  # of the rows, whose losses are usual
OUTLYING = 4.0  # times the greatest usual loss
ROBUST_DEGREE = 1.5  # a loss that grows more slowly shrugs off outliers
# An error counts as at least this share of the usual one, so that no row takes over:
FLOOR, WIDE_FLOOR = 0.01, 2.0  # in a step; and for an island, or for the information
CENTRES = (0.5, 0.02, 0.2, 0.8, 0.98)  # quantiles of the target, tried as the best constant
TRIMMED = (0.0, 0.08, 0.15, 0.25)  # shares of the rows that an island may leave out
MANY_ROWS, THEIR_TURNS = 10_000, 10
LOGARITHMIC = 1e-9  # of the least reading: a knee above which the scale is logarithmic


def quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative[:-1], share * cumulative[-1])]])


def _on_arrays(function: Callable[..., Any], y: np.ndarray, p: np.ndarray) -> RowLoss:
    """The fastest form of a function of one row that gives its values on these rows."""

    def by_row(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        return np.array([function(a, b) for a, b in zip(y, p, strict=True)], float)

    def compiled(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        try:
            return on_rows(y, p)
        except Exception:  # Python itself raises it again, as the user wrote it
            return by_row(y, p)

    wanted, on_rows = by_row(y, p), for_each_row(function)
    for form in (function, on_rows):
        try:
            values = form(y.copy(), p.copy())
            if values.shape == y.shape and np.allclose(values, wanted, 1e-12, 0, equal_nan=True):
                return function if form is function else compiled
        except Exception:  # it takes no arrays, or Numba cannot compile it
            continue
    return by_row


class Loss(Reweighted):
    """A loss of each row that grows as |error|**degree. This one is the absolute error.

    Its `error` is on the scale of a squared error: 1 for the best constant, 0 for an exact fit.
    """

    inner_steps, halvings = 3, 2
    degree, floor, is_of_the_mean = 1.0, FLOOR, False
    growth: Growth = "none"  # of the noise that suits it

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        y, weights = self.data.y[:JUDGED_ROWS], self.data.weights[:JUDGED_ROWS]
        centres = [quantile(y, weights, share) for share in CENTRES]
        with np.errstate(all="ignore"):
            means = [self._mean(y, np.full(len(y), centre), weights) for centre in centres]
        self.centre = centres[int(np.argmin(means))]
        self._unit = min(means) if 0 < min(means) < math.inf else 1.0
        self._robust = self.degree < ROBUST_DEGREE and not self.data.is_mostly_one_value

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.abs(p - y)

    def _excess(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Over the loss of an exact fit."""
        return self.losses(y, p, weights)

    def _mean(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
        """What fitting a formula's constants brings down."""
        if not np.isfinite(p).all():
            return math.inf
        mean = float(self._excess(y, p, weights) @ weights / weights.sum())
        return mean if mean < math.inf else math.inf

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The roots of loss'(e)/e, under which least squares has the loss's gradient at `p`."""
        return sizes**-0.5

    def _factors(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        sizes = np.abs(finite(p - y))
        usual = quantile(sizes, weights, 0.5) if self._robust else np.average(sizes, None, weights)
        floored = np.maximum(sizes, max(floor * usual, 1e-16 * self.data.spread))
        factors = finite(self._roots(y, p, floored)) * np.sqrt(weights)
        return factors / ((factors * sizes).max() or factors.max() * self.data.spread or 1.0)

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        return y, np.sqrt(weights) if p is None else self._factors(y, p, weights, WIDE_FLOOR)

    def _error(self, mean: float) -> float:
        return float(np.float64(mean / self._unit) ** (2 / self.degree))

    def judge(self, p: np.ndarray) -> Residuals:
        error = self._error(self._mean(self.y, p, self.shares))
        if not error < math.inf:
            return FAILED
        factors = self._factors(self.y, p, self.shares, self.floor)
        return self._of_error(error)._replace(factors=padded_copy(factors))

    def turns(self, iterations: int) -> int:
        return min(iterations, THEIR_TURNS) if len(self.y) > MANY_ROWS else iterations

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Under a robust loss an outlier costs only its digits in the misfit.

        Else outliers would hide the difference between a law and a rough fit.
        """
        error = self._descend(problem, iterations, None).error
        if not error < math.inf:
            return FAILED
        y, p, shares = self.y, problem.values()[: len(self.y)], self.shares
        factors = self._factors(y, p, shares, WIDE_FLOOR)
        if self._robust and error:
            excess = self._excess(y, p, shares)
            cut = OUTLYING * max(quantile(excess, shares, USUAL_SHARE), 1e-15 * self._unit)
            digits = np.log(np.maximum(excess / cut, 1)) @ shares
            error = self._error(np.minimum(excess, cut) @ shares * np.exp(2 * digits))
            factors *= excess <= cut
        # The curvature is that of a squared error as large as this one.
        norm = np.linalg.norm(factors * np.maximum(np.abs(p - y), 1e-16 * np.abs(y)))
        problem.solve(0, padded_copy(np.nan_to_num(factors * (max(error, 1e-32) ** 0.5 / norm))))
        return self._of_error(error)

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        inferred = InferredNoise(self.space, self.growth, outliers=self._robust)
        inferred.is_of_the_mean = False
        return inferred.on(self.picks, self.shares).noise(residuals, p, tree)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        """Reweighting discounts what the best formula misses, so some islands go without."""
        return Emphasis(
            trimmed=float(rng.choice(TRIMMED)) if self._robust else 0.0,
            needs_reference=best is None or rng.random() >= TUNED.unweighted,
        )

    def mean_loss(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, squared: float
    ) -> tuple[float, float]:
        reported = float(np.average(self.losses(y, p, weights), weights=weights))
        return self._mean(y, p, weights) / self._unit, reported

    def worst_acceptable(self, least: float) -> float:
        """A robust loss has the last word, whatever outliers cost in the misfit."""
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
    degree = 2.0
    growth = "relative"

    def __init__(self, space: Space) -> None:
        if not space.data.y.all():
            raise InputError("this loss divides by the target, which is 0 in a row")
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return ((p - y) / y) ** 2

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return 1 / np.abs(y)

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        return super().working(y, y if p is None else p, weights)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        return Emphasis(relative=0.0, needs_reference=True)


class Logarithmic(Relative):
    def __init__(self, space: Space) -> None:
        if space.data.y.min() < 0 < space.data.y.max():
            raise InputError("the log loss needs a target that keeps one sign")
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log1p((p - y) / y) ** 2

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return Weighting(LOGARITHMIC * np.abs(y).min()).factors(y, np.where(p / y > 0, p, y))


class UsersLoss(Loss):
    growth = "any"

    @np.errstate(all="ignore")
    def __init__(self, space: Space, function: Callable[..., Any]) -> None:
        """Finds how the loss grows with the error, from two small errors on either side."""
        y, step = space.data.y[:JUDGED_ROWS], 1e-3 * space.data.spread
        probe = np.resize(y, 16)
        self._function = loss = _on_arrays(function, probe, np.roll(probe, 1))
        least = loss(y, y)
        if not np.isfinite(least).all():
            raise InputError("the loss must be finite where the prediction equals the target")
        near = np.array([loss(y, y + step), loss(y, y - step)]) - least
        far = np.array([loss(y, y + 2 * step), loss(y, y - 2 * step)]) - least
        if (far < -1e-12 * np.abs(least)).any():
            raise InputError("the loss must be least where the prediction equals the target")
        ratios = far[near > 0] / near[near > 0]
        ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
        self.degree = float(np.clip(np.log2(np.median(ratios)), 0.5, 8)) if len(ratios) else 2.0
        # A smaller error is lost in rounding, the sooner if the loss has an offset.
        self._resolved = step / 10 if least.any() else step / 1e4
        super().__init__(space)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._function(y, p)

    def _excess(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        errors = np.copysign(np.maximum(np.abs(p - y), self._resolved), p - y)
        excess = np.maximum(self._function(y, y + errors) - self._function(y, y), 0)
        return excess * ((p - y) / errors) ** self.degree

    def _roots(self, y: np.ndarray, p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        sizes = np.maximum(sizes, self._resolved)
        errors = np.copysign(sizes, np.nan_to_num(p - y))
        rises = self._function(y, y + 1.01 * errors) - self._function(y, y + 0.99 * errors)
        return np.sqrt(rises) / sizes
