"""The losses that a user may name or write, as likelihoods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, Likelihood, Residuals
from dimorph.inference.space import Space
from dimorph.kernels.jit import for_each_row

RowLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BUILT_IN: dict[str, RowLoss] = {
    "mse": lambda y, p: (p - y) ** 2,
    "mae": lambda y, p: np.abs(p - y),
    "huber": lambda y, p: np.abs(p - y),  # with its tip rounded off by `Loss.values`
    "relative": lambda y, p: ((p - y) / y) ** 2,
    "log": lambda y, p: np.log1p((p - y) / y) ** 2,
}
LOSSES = ("auto", *_BUILT_IN)
HUBER = 2.0  # median errors, which is the usual 1.345 standard deviations of normal noise
OUTLYING = 4.0  # times the loss that four rows in five stay under


def quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    wanted = share * (total := weights.sum())
    if len(values) > 2000:
        # Sorting numbers is much quicker than sorting by them, and no row outweighs the heaviest.
        ranks = np.array([wanted, wanted - total]) / weights.max() + [-2, len(values) + 1]
        low, high = np.sort(values)[ranks.astype(int).clip(0, len(values) - 1)]
        wanted -= (weights * (below := values < low)).sum()
        kept = np.flatnonzero(~(below | (values > high)))
        values, weights = values[kept], weights[kept]
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weights[order])[:-1], wanted)]])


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


class Loss(Likelihood):
    """A loss on one table's target.

    Its `error` is on the scale of a squared error: 1 for the best constant, 0 for an exact fit.
    """

    squared, reweights = False, True

    def __init__(self, loss: str | Callable[..., Any], space: Space) -> None:
        super().__init__(space)
        y, weights = self.data.y, self.data.weights
        self.name = loss.lower() if isinstance(loss, str) else None
        if not callable(loss) and self.name not in LOSSES:
            raise InputError(f"loss must be a function or one of {', '.join(LOSSES)}, not {loss!r}")
        self.scale_free = self.name in ("relative", "log")
        if self.scale_free and not y.all():
            raise InputError(f"the {self.name} loss divides by the target, which is 0 in a row")
        if self.name == "log" and y.min() < 0 < y.max():
            raise InputError("the log loss needs a target that keeps one sign")
        y, weights = y[:4096], weights[:4096]
        self._rows, self.degree = _BUILT_IN[self.name or "mse"], 2.0
        self._resolved = 0.0  # a smaller error is lost in rounding, if the loss has an offset
        self._spread, self._unit = self.data.spread, 1.0
        with np.errstate(all="ignore"):
            if callable(loss):
                self._study(loss, y)
            elif not self.scale_free:
                self.degree = 1.0
            centres = [quantile(y, weights, share) for share in (0.5, 0.02, 0.2, 0.8, 0.98)]
            means = [self.mean(y, np.full(len(y), c), weights) for c in centres]
        self.centre = centres[int(np.argmin(means))]
        # Where most of the target is one value, such as 0, the other rows are no outliers.
        self.robust = self.degree < 1.5 and np.average(y == centres[0], weights=weights) < 0.5
        self._unit = min(means) if 0 < min(means) < math.inf else 1.0

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Iteratively reweighted least squares."""
        y, shares, count, factors = self.y, self.shares, len(self.y), problem.blank()
        p = problem.values()[:count]
        if not np.isfinite(p).all():
            return FAILED
        least, floor = self.mean(y, p, shares), 0.3
        for _ in range(iterations if len(problem.free) else 0):
            factors[:count], before = self.factors(y, p, shares, floor), problem.constants.copy()
            problem.solve(3, factors)
            for _ in range(3):
                trial = problem.values()[:count]
                if (mean := self.mean(y, trial, shares)) <= least:
                    break
                problem.constants = (problem.constants + before) / 2
            gain = 1 - np.float64(mean) / least
            if mean < least:
                p, least = trial, mean
            else:
                problem.constants = before
            if not gain > 0.1 / iterations**3 and (floor < 1e-3 or self.degree >= 1.5):
                break
            floor = max(floor / 20, 1e-6)

        # The curvature is that of a squared error as large as this one.
        error = self.error(y, p, shares)
        own = self.factors(y, p, shares, 2.0) * self.inliers(y, p, shares)
        norm = np.linalg.norm(own * np.maximum(np.abs(p - y), 1e-16 * np.abs(y)))
        factors[:count] = np.nan_to_num(own * (max(error, 1e-32) ** 0.5 / norm))
        problem.solve(0, factors)
        return self._of_error(error)

    def rough_misfit(self, problem: LeastSquares, iterations: int, like: Residuals) -> float:
        return self.fit(problem, min(iterations, 2), like).misfit

    def _study(self, function: Callable[..., Any], y: np.ndarray) -> None:
        """Finds how a user's loss grows with the error."""
        probe = np.resize(y, 16)
        self._rows = _on_arrays(function, probe, np.roll(probe, 1))
        least, step = self._rows(y, y), 1e-3 * self._spread
        if not np.isfinite(least).all():
            raise InputError("the loss must be finite where the prediction equals the target")
        near, far = (
            np.array([self._rows(y, y + k * step), self._rows(y, y - k * step)]) - least
            for k in (1, 2)
        )
        if (far < -1e-12 * np.abs(least)).any():
            raise InputError("the loss must be least where the prediction equals the target")
        growth = far[near > 0] / near[near > 0]
        growth = growth[np.isfinite(growth) & (growth > 0)]
        self.degree = float(np.clip(np.log2(np.median(growth)), 0.5, 8)) if len(growth) else 2.0
        self._resolved = (step / 10) if least.any() else 1e-7 * self._spread

    def values(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The loss of each row, as the user defines it."""
        values = self._rows(y, p)
        if self.name == "huber" and (delta := HUBER * quantile(values, weights, 0.5)):
            return np.where(values < delta, (values / delta * values + delta) / 2, values)
        return values

    def _excess(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Over the loss of an exact fit."""
        if self.name:
            return self.values(y, p, weights)
        errors = np.copysign(np.maximum(np.abs(p - y), self._resolved), p - y)
        excess = np.maximum(self._rows(y, y + errors) - self._rows(y, y), 0)
        return excess * ((p - y) / errors) ** self.degree

    def mean(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
        """What fitting a formula's constants brings down."""
        if not np.isfinite(p).all():
            return math.inf
        mean = float(self._excess(y, p, weights) @ weights / weights.sum())
        return mean if mean < math.inf else math.inf

    def share(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, mean: float) -> float:
        """Of the best constant's loss."""
        return (mean if self.name else self.mean(y, p, weights)) / self._unit

    def error(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
        """What the description length is made of.

        Under a robust loss an outlier costs only its digits. Else outliers would hide the
        difference between a law and a rough fit.
        """
        mean = self.mean(y, p, weights)
        if self.robust and 0 < mean < math.inf:
            excess = self._excess(y, p, weights)
            usual = quantile(excess, weights, 0.8)
            cut = OUTLYING * max(usual, 1e-15 * self._unit)
            beyond = np.average(np.log(np.maximum(excess / cut, 1)), weights=weights)
            mean = np.average(np.minimum(excess, cut), weights=weights) * np.exp(2 * beyond)
        return float(np.float64(mean / self._unit) ** (2 / self.degree))

    def factors(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Factors on the errors, under which least squares has the loss's gradient at `p`.

        An error counts as at least `floor` times the usual one, so that no row takes over.
        """
        errors = np.nan_to_num(p - y, posinf=0, neginf=0)
        if self.scale_free:
            ratios = errors / y
            usable = (self.name == "log") & (ratios > -1) & (ratios != 0)
            factors = np.where(usable, np.log1p(ratios) / (ratios * (1 + ratios)), 1) ** 0.5 / abs(
                y
            )
        else:
            floor = HUBER if self.name == "huber" else floor
            sizes = np.abs(errors)
            usual = (
                quantile(sizes, weights, 0.5) if self.robust else np.average(sizes, weights=weights)
            )
            least = max(floor * usual, self._resolved)
            sizes = np.maximum(sizes, max(least, 1e-16 * self._spread))
            slopes = sizes
            if not self.name:
                errors = np.copysign(sizes, errors)
                slopes = self._rows(y, y + 1.01 * errors) - self._rows(y, y + 0.99 * errors)
            factors = np.nan_to_num(np.sqrt(slopes) / sizes, posinf=0)
        factors = factors * np.sqrt(weights)
        return factors / (np.abs(factors * errors).max() or factors.max() * self._spread or 1.0)

    def inliers(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The rows that say how sharply the constants are known."""
        excess = self._excess(y, p, weights)
        return (excess <= OUTLYING * quantile(excess, weights, 0.8)) | (not self.robust)
