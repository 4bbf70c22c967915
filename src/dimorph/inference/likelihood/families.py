"""Families of noise for targets that are counts, shares, skewed or often zero.

The formula is the mean. So each is fitted by least squares with the weights 1/V(mean), where V is
the family's variance function (McCullagh and Nelder 1989, chapter 2).
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from dimorph.inference.dataset import Dataset
from dimorph.model.noise import TWEEDIE_POWER, VARIANCES, Kind, Noise

EDGE = 1e-3  # of the mean target: so close to what a mean cannot be, its variance falls no further
DISPERSION_COST = 2.0  # nats, for a dispersion that might have been none
LARGEST_COUNT = 1e7
MANY_ZEROS = 0.05  # of the readings
LEAST_OVERDISPERSION, MOST_OVERDISPERSION = 1e-4, 100.0  # of counts


def _gammaln(values: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln

    return gammaln(values)


def _y_log(y: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """y*log(ratio), which is 0 where y is."""
    return y * np.log(np.where(y > 0, ratio, 1.0))


class Family(ABC):
    """For some readings, each of which stands for a count of them."""

    kind: Kind
    needs: str  # of the target, in words
    most = math.inf  # that a mean can be
    price = 2.0  # nats, beside normal noise of one size

    def __init__(self, data: Dataset, picks: np.ndarray, counts: np.ndarray) -> None:
        self.y, self.counts, self.total = data.y[picks], counts, float(counts.sum())
        self.typical = data.mean
        self.edge = EDGE * min(data.mean, self.most - data.mean)

    @classmethod
    def allows(cls, y: np.ndarray) -> bool:
        """Whether such readings can come from this family."""
        return bool(0 <= y.min() < cls.most and 0 < y.max() <= cls.most)

    @classmethod
    def suits(cls, y: np.ndarray, weights: np.ndarray) -> bool:
        """Whether it is worth trying, when the user has named no loss."""
        return cls.allows(y)

    @staticmethod
    @abstractmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Twice the log-likelihood that each reading loses by this mean, at a dispersion of 1."""

    @abstractmethod
    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """Minus the log of the readings' density, and the dispersion that makes it least."""

    def inside(self, values: np.ndarray) -> np.ndarray:
        return values.clip(self.edge * EDGE, self.most - self.edge * EDGE)

    def judge(self, values: np.ndarray) -> tuple[float, np.ndarray, Noise]:
        """The cost in nats, each row's weight in least squares, and the noise."""
        mean, variance = self.inside(values), VARIANCES[self.kind]
        cost, dispersion = self._cost(mean, float(self.deviances(self.y, mean) @ self.counts))
        weights = self.counts / variance(values.clip(self.edge, self.most - self.edge), dispersion)
        # Beyond what a mean can be, the cost goes on as a parabola, which leads a fit back.
        cost += float(weights @ (values - mean) ** 2) / 2
        typical = math.sqrt(variance(self.typical, dispersion))
        relative = math.sqrt(dispersion) if self.kind == "gamma" else 0.0
        kind = self.kind if dispersion else "poisson"
        return (
            cost + self.price,
            weights,
            Noise(typical, relative, kind=kind, dispersion=dispersion),
        )


class Poisson(Family):
    kind: Kind = "poisson"
    needs, price = "is never negative", 0.0

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (_y_log(y, y / mean) - y + mean)

    @cached_property
    def _perfect(self) -> float:
        """The cost where each mean is its reading."""
        return float((_gammaln(self.y + 1) + self.y - _y_log(self.y, self.y)) @ self.counts)

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        return self._perfect + deviance / 2, 0.0


class Counts(Poisson):
    """Poisson's, or the negative binomial where the rate itself varies by the dispersion."""

    kind = "negative binomial"

    @classmethod
    def suits(cls, y: np.ndarray, weights: np.ndarray) -> bool:
        return cls.allows(y) and 1 < y.max() < LARGEST_COUNT and not (y % 1).any()

    @cached_property
    def _tally(self) -> tuple[np.ndarray, np.ndarray]:
        values, places = np.unique(self.y, return_inverse=True)
        return values, np.bincount(places, self.counts)

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """The dispersion makes Pearson's χ² equal the count of readings (Breslow 1984)."""
        poisson, squares = super()._cost(mean, deviance), (self.y - mean) ** 2
        dispersion = (squares - mean) @ self.counts / (mean**2 @ self.counts)
        if not dispersion > 0:
            return poisson
        for _ in range(3):
            dispersion *= squares / (mean + dispersion * mean**2) @ self.counts / self.total
            dispersion = min(max(dispersion, LEAST_OVERDISPERSION), MOST_OVERDISPERSION)
        size, (values, tally) = 1 / dispersion, self._tally
        ways = (_gammaln(values + size) - _gammaln(values + 1) - math.lgamma(size)) @ tally
        logs = (self.y + size) * np.log1p(mean / size) - self.y * np.log(mean / size)
        return min(poisson, (float(logs @ self.counts - ways) + DISPERSION_COST, float(dispersion)))


class Gamma(Family):
    kind, needs, price = "gamma", "is positive", 3.5  # a normal noise that grows comes first

    def __init__(self, data: Dataset, picks: np.ndarray, counts: np.ndarray) -> None:
        super().__init__(data, picks, counts)
        self.edge = float(self.y.min())

    @classmethod
    def allows(cls, y: np.ndarray) -> bool:
        return bool(y.min() > 0)

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        excess = (y - mean) / mean
        return 2 * (excess - np.log(y / mean))

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """With the approximate estimate of the dispersion in McCullagh and Nelder's 8.3.6."""
        each = max(deviance / self.total, 1e-12)
        shape = (6 + 2 * each) / (each * (6 + each))
        normalizer = self.total * (math.lgamma(shape) + shape - shape * math.log(shape))
        return float(np.log(self.y) @ self.counts) + shape * deviance / 2 + normalizer, 1 / shape


class Tweedie(Poisson):
    """A Poisson count of gamma amounts, so that a reading is often exactly 0."""

    kind, price = "tweedie", Family.price

    @classmethod
    def suits(cls, y: np.ndarray, weights: np.ndarray) -> bool:
        zeros = weights[y == 0].sum() / weights.sum()
        return cls.allows(y) and zeros > MANY_ZEROS and bool((y % 1).any())

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 4 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean)  # for the power 1.5

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        """By the saddlepoint approximation (Dunn and Smyth 2018, 12.2), which is exact at 0.

        To compare with a density, a zero stands for all that is below the least other reading.
        """
        amounts, counts = self.y[self.y > 0], self.counts[self.y > 0]
        dispersion = max(deviance / counts.sum(), 1e-12 * math.sqrt(self.typical))
        widths = np.log(2 * math.pi * dispersion * amounts**TWEEDIE_POWER) @ counts / 2
        zeros = (self.total - counts.sum()) * math.log(amounts.min(initial=self.typical))
        return float(deviance / dispersion / 2 + widths + zeros), float(dispersion)


class Binomial(Family):
    """A share of some trials: one for a 0 or a 1, else the weights, or as many as it takes."""

    kind, needs, most = "binomial", "lies between 0 and 1", 1.0
    price = -4.0  # readings that fill this range and keep to it are most likely shares

    def __init__(self, data: Dataset, picks: np.ndarray, counts: np.ndarray) -> None:
        super().__init__(data, picks, counts)
        self._repeats, self._known = counts, None  # the dispersion, if the trials are known
        if data.weights_are_trials:
            trials = data.weights[picks] * data.weight_unit
            self._repeats, self._known = np.ones(len(trials)), 1 / float(trials.mean())
            self.counts, self.total = trials * self._known, len(trials)
        self._is_binary = not (self.y % 1).any()

    @classmethod
    def suits(cls, y: np.ndarray, weights: np.ndarray) -> bool:
        return cls.allows(y) and y.max() > 0.5

    @staticmethod
    def deviances(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (_y_log(y, y / mean) + _y_log(1 - y, (1 - y) / (1 - mean)))

    def _at(self, dispersion: float, deviance: float) -> float:
        """The binomial probability for any count of trials, times that count for a density."""
        y, trials = self.y, self.counts / self._repeats / dispersion
        ways = _gammaln(trials + 1) - _gammaln(trials * y + 1) - _gammaln(trials * (1 - y) + 1)
        perfect = ways + trials * (_y_log(y, y) + _y_log(1 - y, 1 - y)) + np.log(trials)
        return deviance / dispersion / 2 - float(perfect @ self._repeats)

    def _cost(self, mean: np.ndarray, deviance: float) -> tuple[float, float]:
        if self._is_binary:
            return deviance / 2, 1.0
        dispersion = min(max(deviance / self.total, 1e-9), 0.5)
        options = [(self._at(dispersion, deviance) + DISPERSION_COST, dispersion)]
        if self._known:
            known = self._at(self._known, deviance), self._known
            options = [known, *options] if dispersion > self._known else [known]
        return min(options)
