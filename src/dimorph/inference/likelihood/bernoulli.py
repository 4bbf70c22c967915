"""The likelihood of a target that is 0 or 1, under a formula for its log-odds."""

import math
from typing import Self

import numpy as np

from dimorph.errors import InputError
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import padded_copy
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, Emphasis, Residuals
from dimorph.inference.likelihood.reweighted import Reweighted
from dimorph.inference.space import Space
from dimorph.model.noise import Noise
from dimorph.options import LOG_ODDS

SURE = 50.0  # log-odds
# The least variance of a row: in a fit, in a step of plain least squares, and on an island.
FINE, SAFE, ROUGH = 1e-8, 0.02, 0.005


def _log_losses(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.maximum(p, 0) - y * p + np.log(1 + np.exp(-np.abs(p)))


class Bernoulli(Reweighted):
    """A weak prior keeps the constants finite where a formula separates the classes.

    It is a few imagined readings, half of each class, spread over all rows (Clogg et al. 1991). As
    a prior on the formula's values, it depends neither on the units nor on how that is written.
    """

    inner_steps, halvings, may_grow = 2, 5, False
    _null_loss: float

    def is_known(self, noise: Noise) -> bool:
        return True

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        data = self.data
        if not np.isin(data.y, (0, 1)).all():
            raise InputError(f"the loss {LOG_ODDS!r} is that of SymbolicClassifier")
        readings = max(data.given_rows, data.weight_unit * data.weights.sum())
        self._per_weight = readings / data.weights.sum()
        self._imagined = TUNED.imagined_readings / (readings + TUNED.imagined_readings)
        self.complexity_weight = 1 - TUNED.classifier_discount
        rate = self._softened(np.array(data.mean))
        self.centre = math.log(rate / (1 - rate))
        self._null_loss = float(_log_losses(rate, np.array(self.centre)))

    def _softened(self, y: np.ndarray) -> np.ndarray:
        return y + self._imagined * (0.5 - y)

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        bound.readings = self._per_weight * float(self.data.weights[picks].sum())
        return bound

    def expected(self, p: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-p, 700)))

    def _newton(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, least: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """z = p + (y - μ)/V with the weight V = μ(1 - μ) (McCullagh and Nelder 1989, 4.4.2)."""
        mean = self.expected(p)
        variance = np.maximum(mean * (1 - mean), least)
        return p + (self._softened(y) - mean) / variance, np.sqrt(variance * weights)

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Without `damping`, a formula that is sure of itself leaves few rows with any weight."""
        p = np.zeros(len(y)) if p is None else np.nan_to_num(p).clip(-SURE, SURE) * damping
        return self._newton(y, p, weights, ROUGH)

    def linearize(self, problem: LeastSquares, factors: np.ndarray) -> np.ndarray:
        p = problem.values()[: len(self.y)]
        response, factors = self._newton(self.y, p, self.readings * self.shares, SAFE)
        problem.aim(padded_copy(response))
        return padded_copy(factors)

    def turns(self, iterations: int) -> int:
        return iterations + 4

    def judge(self, p: np.ndarray) -> Residuals:
        mean = float(_log_losses(self._softened(self.y), p) @ self.shares)
        if not mean < math.inf:
            return FAILED
        response, factors = map(
            padded_copy, self._newton(self.y, p, self.readings * self.shares, FINE)
        )
        misfit, error = mean * self.readings, mean / self._null_loss
        return Residuals(misfit, error, self.readings, 1.0, factors, response=response)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        return Emphasis(needs_reference=best is None or rng.random() >= TUNED.unweighted)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _log_losses(y, p)
