"""Families of noise for targets that are counts, shares, skewed or often zero.

The formula is the mean. So each is fitted by least squares with the weights 1/V(mean), where V is
the family's variance function (McCullagh and Nelder 1989, chapter 2).
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import scipy  # which loads `special` only when it is used

from dimorph.errors import InputError
from dimorph.inference.likelihood.normal import FAILED, Residuals, Reweighted
from dimorph.inference.space import Space
from dimorph.model.noise import TWEEDIE_POWER, VARIANCES, Kind, Noise

EDGE = 1e-3  # of the mean target: so close to what a mean cannot be, its variance falls no further
DISPERSION_COST = 2.0  # nats, for a dispersion that might have been none
LEAST_DISPERSION = 1e-12
OVERDISPERSIONS = (1e-4, 100.0)  # the range of those of counts
OVERDISPERSION_STEPS = 3
SHARE_DISPERSIONS = (1e-9, 0.5)  # the range of one over the count of trials


def _y_log(y: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Returns y*log(ratio), which is 0 where y is."""
    return y * np.log(np.where(y > 0, ratio, 1.0))


def _log_factorial(counts: np.ndarray) -> np.ndarray:
    """Returns log(n!), also for an n that is not whole."""
    return scipy.special.gammaln(counts + 1)


class Family(Reweighted, ABC):
    """Its misfit is minus the log of the readings' density, and its loss is the deviance."""

    reports_squares = False
    kind: Kind
    needs: str  # of the target, in words
    most = math.inf  # that a mean can be
    price = 2.0  # nats, beside normal noise of one size

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        if not self.allows(self.data.y):
            raise InputError(f"the {self.kind} loss needs a target that {self.needs}")
        self.edge = EDGE * min(self.centre, self.most - self.centre)

    @classmethod
    def allows(cls, y: np.ndarray) -> bool:
        """Returns whether such readings can come from this family."""
        return 0 <= y.min() < cls.most and 0 < y.max() <= cls.most

    @staticmethod
    @abstractmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Returns twice the log-likelihood that each reading loses, at a dispersion of 1."""

    @abstractmethod
    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Returns minus the log of the density, and the dispersion that makes that least."""

    def _inside(self, p: np.ndarray, margin: float = EDGE) -> np.ndarray:
        """Clips the values to the range of a mean, less `margin` times the edge at each end."""
        return p.clip(self.edge * margin, self.most - self.edge * margin)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.deviances(y, self._inside(p))

    def judge(self, p: np.ndarray) -> Residuals:
        """Returns the cost at the best dispersion, and the factors 1/√V of the next step."""
        mean, variance = self._inside(p), VARIANCES[self.kind]
        cost, dispersion = self._cost(mean, self.deviances(self.y, mean) @ self.counts)
        weights = self.counts / variance(self._inside(p, 1), dispersion)
        # Beyond what a mean can be, the cost goes on as a parabola, which leads a fit back.
        cost += weights @ (p - mean) ** 2 / 2 + self.price
        if not cost < math.inf:
            return FAILED
        noise = Noise(
            absolute=math.sqrt(variance(self.centre, dispersion)),
            relative=math.sqrt(dispersion) if self.kind == "gamma" else 0.0,
            kind=self.kind if dispersion else "poisson",
            dispersion=float(dispersion),
            is_nonnegative=True,
        )
        return Residuals(float(cost), self._squared_error(p), self.readings, weights**0.5, noise)


class Poisson(Family):
    kind: Kind = "poisson"
    needs, price = "is never negative", 0.0

    def _prepare(self) -> None:
        super()._prepare()
        # The cost where each mean is its reading.
        self._saturated = (_log_factorial(self.y) + self.y - _y_log(self.y, self.y)) @ self.counts

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (_y_log(y, y / mean) - y + mean)

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        return self._saturated + deviance / 2, 0.0


class Counts(Poisson):
    """Counts are Poisson, or negative binomial where the rate itself varies by the dispersion."""

    kind = "negative binomial"

    def _prepare(self) -> None:
        super()._prepare()
        # The distinct counts and how often each is read, so that each needs its factorials once.
        self._values, places = np.unique_inverse(self.y)
        self._tally = np.bincount(places, self.counts)

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Returns the cost and the dispersion, which is 0 if Poisson's cost is less.

        The dispersion makes Pearson's χ² equal the count of readings (Breslow 1984).
        """
        poisson, squares = super()._cost(mean, deviance), (self.y - mean) ** 2
        # The variance is μ + dispersion·μ², and the moments give a start.
        dispersion = (squares - mean) @ self.counts / (mean**2 @ self.counts)
        if not dispersion > 0:
            return poisson
        for _ in range(OVERDISPERSION_STEPS):
            dispersion *= squares / (mean + dispersion * mean**2) @ self.counts / self.readings
            dispersion = dispersion.clip(*OVERDISPERSIONS)
        # With r the size, P(y) = Γ(y + r)/(Γ(r)·y!) · (μ/r)^y / (1 + μ/r)^(y + r).
        size = 1 / dispersion
        ways = _log_factorial(self._values + size - 1) - _log_factorial(self._values)
        logs = (self.y + size) * np.log1p(mean / size) - self.y * np.log(mean / size)
        cost = logs @ self.counts - (ways - math.lgamma(size)) @ self._tally
        return min(poisson, (cost + DISPERSION_COST, dispersion))


class Gamma(Family):
    kind, needs = "gamma", "is positive"
    price = 3.5  # a normal noise that grows comes first

    @classmethod
    def allows(cls, y: np.ndarray) -> bool:
        return y.min() > 0

    def _prepare(self) -> None:
        super()._prepare()
        self.edge, self._jacobian = self.y.min(), np.log(self.y) @ self.counts

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * ((y - mean) / mean - np.log(y / mean))

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Returns the cost, and the approximate dispersion of McCullagh and Nelder's 8.3.6."""
        each = max(deviance / self.readings, LEAST_DISPERSION)
        shape = (6 + 2 * each) / (each * (6 + each))
        # With the shape k, a reading costs log(y) + k·deviance/2 + log Γ(k) + k - k·log(k).
        normalizer = self.readings * (math.lgamma(shape) + shape - shape * math.log(shape))
        return self._jacobian + shape * deviance / 2 + normalizer, 1 / shape


class Tweedie(Family):
    """A Poisson count of gamma amounts, so that a reading is often exactly 0."""

    kind = "tweedie"

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 4 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean)  # for the power 1.5

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Returns the cost and the dispersion φ, by the saddlepoint approximation.

        That is exp(-deviance/2φ)/√(2πφ·V(y)), and is exact at 0 (Dunn and Smyth 2018, 12.2). To
        compare with a density, a zero stands for all that is below the least other reading.
        """
        amounts, counts = self.y[self.y > 0], self.counts[self.y > 0]
        dispersion = max(deviance / counts.sum(), LEAST_DISPERSION * math.sqrt(self.centre))
        widths = np.log(2 * math.pi * dispersion * amounts**TWEEDIE_POWER) @ counts / 2
        zeros = (self.readings - counts.sum()) * math.log(amounts.min(initial=self.centre))
        return deviance / dispersion / 2 + widths + zeros, dispersion


class Binomial(Family):
    """A share of some trials: one for a 0 or a 1, else the weights, or as many as it takes."""

    kind, needs, most = "binomial", "lies between 0 and 1", 1.0
    price = -4.0  # readings that fill this range and keep to it are most likely shares

    def _prepare(self) -> None:
        super()._prepare()
        self._is_binary = not (self.y % 1).any()
        self._repeats, self._known = self.counts, 0.0  # the dispersion, if the trials are known
        if self.data.weights_are_trials:
            trials = self.data.weights[self.picks] * self.data.weight_unit
            self._repeats, self._known = np.ones(len(trials)), 1 / trials.mean()
            self.counts = trials * self._known

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (_y_log(y, y / mean) + _y_log(1 - y, (1 - y) / (1 - mean)))

    def _cost_at(self, dispersion: float, deviance: float) -> float:
        """Returns minus the log of the binomial probability, for trials that need not be whole.

        The probability is multiplied by the count of trials, which makes it a share's density.
        """
        y, trials = self.y, self.counts / self._repeats / dispersion
        hits = trials * y
        ways = _log_factorial(trials) - _log_factorial(hits) - _log_factorial(trials - hits)
        saturated = ways + trials * (_y_log(y, y) + _y_log(1 - y, 1 - y)) + np.log(trials)
        return deviance / dispersion / 2 - saturated @ self._repeats

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Returns the cost and the dispersion, which is no less than known trials would give."""
        if self._is_binary:
            return deviance / 2, 1.0
        dispersion = np.clip(deviance / self._repeats.sum(), *SHARE_DISPERSIONS)
        fitted = self._cost_at(dispersion, deviance) + DISPERSION_COST, dispersion
        if not self._known:
            return fitted
        known = self._cost_at(self._known, deviance), self._known
        return min(known, fitted) if dispersion > self._known else known
