"""The likelihood of a target that is 0 or 1, under a formula for its log-odds."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from dimorph.errors import InputError
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, Likelihood, Residuals
from dimorph.inference.space import Space
from dimorph.options import LOG_ODDS

SURE = 10.0  # log-odds


def _losses(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.maximum(p, 0) - y * p + np.log(1 + np.exp(-np.abs(p)))


class Bernoulli(Likelihood):
    """Fitted by iteratively reweighted least squares.

    A weak prior keeps the constants finite where a formula separates the classes: a few imagined
    readings, half of each class, spread over all rows (Clogg et al. 1991). It is a prior on the
    formula's values, so it does not depend on the units or on how the formula is written.
    """

    name, squared, reweights, scatters = LOG_ODDS, False, True, False
    _readings: float  # that the rows of a fit stand for

    def __init__(self, space: Space, readings: float) -> None:
        """`readings` counts every row, also those that repeat another."""
        super().__init__(space)
        if not np.isin(self.data.y, (0, 1)).all():
            raise InputError(f"the loss {LOG_ODDS!r} is that of SymbolicClassifier")
        self.discount = TUNED.classifier_discount
        self._doubt = TUNED.imagined_readings / (readings + TUNED.imagined_readings)
        self._per_weight = readings / self.data.weights.sum()
        rate = self._softened(np.array(self.data.mean))
        self.centre = math.log(rate / (1 - rate))
        self._null = float(_losses(rate, np.array(self.centre)))

    def _softened(self, y: np.ndarray) -> np.ndarray:
        return y + self._doubt * (0.5 - y)

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        bound._readings = self._per_weight * float(self.data.weights[picks].sum())
        return bound

    def expected(self, p: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-p, 700)))

    def _newton(self, y: np.ndarray, p: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
        """The working response, and the square roots of its weights."""
        mean = self.expected(p)
        variance = np.maximum(mean * (1 - mean), least)
        return p + (self._softened(y) - mean) / variance, np.sqrt(variance)

    def working(
        self, y: np.ndarray, p: np.ndarray | None = None, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Without `damping`, a formula that is sure of itself leaves few rows with any weight."""
        p = np.zeros(len(y)) if p is None else np.nan_to_num(p).clip(-50, 50) * damping
        return self._newton(y, p, 0.005)

    def _aim(self, problem: LeastSquares, p: np.ndarray, least: float) -> np.ndarray:
        """At the working response. Gives the factors."""
        target, factors, count = problem.blank(), problem.blank(), len(self.y)
        target[:count], factors[:count] = self._newton(self.y, p, least)
        factors[:count] *= np.sqrt(self._readings * self.shares)
        problem.aim(target)
        return factors

    def linearize(self, problem: LeastSquares, factors: np.ndarray) -> np.ndarray:
        return self._aim(problem, problem.values()[: len(self.y)], 0.02)

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        soft = self._softened(self.y)

        def judged() -> tuple[np.ndarray, float]:
            p = problem.values()[: len(soft)]
            return p, float(_losses(soft, p) @ self.shares) * self._readings

        p, misfit = judged()
        if not misfit < math.inf:
            return FAILED
        for _ in range(iterations + 4 if iterations and len(problem.free) else 0):
            before = problem.constants.copy()
            problem.solve(2, self._aim(problem, p, 1e-8))
            for _ in range(6):
                trial, own = judged()
                if own <= misfit:
                    break
                problem.constants = (problem.constants + before) / 2
            else:
                problem.constants = before
                break
            p, misfit, gain = trial, own, misfit - own
            if gain < 1 / iterations**2:
                break
        problem.solve(0, self._aim(problem, p, 1e-8))
        return Residuals(misfit, misfit / (self._readings * self._null), self._readings)

    def values(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _losses(y, p)

    def share(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, mean: float) -> float:
        return mean / self._null
