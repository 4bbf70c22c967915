"""The likelihood of a target that is 0 or 1, under a formula for its log-odds."""

import math

import numpy as np

from dimorph.errors import InputError
from dimorph.hyperparameters import TUNED
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import FAILED, Emphasis, Residuals, Reweighted
from dimorph.inference.space import Space
from dimorph.model.noise import Noise
from dimorph.options import LOG_ODDS

SURE = 50.0  # log-odds, at which an island's working response cuts a formula's values off
LARGEST_EXPONENT = 700.0  # exp overflows a little above this
FURTHER_TURNS = 4  # since each has only two steps
# The least variance of a row: in a fit, in a step of plain least squares, and on an island.
FINE, SAFE, ROUGH = 1e-8, 0.02, 0.005


def _log_losses(y: np.ndarray | float, p: np.ndarray | float) -> np.ndarray:
    """Returns minus the log-probability of each class y, under the log-odds p."""
    # This is log(1 + exp(p)) - y·p, written so that it cannot overflow.
    return np.maximum(p, 0) - y * p + np.log(1 + np.exp(-np.abs(p)))


class Bernoulli(Reweighted):
    """A weak prior keeps the constants finite where a formula separates the classes.

    It is a few imagined readings, half of each class, spread over all rows (Clogg et al. 1991). As
    a prior on the formula's values, it depends neither on the units nor on how that is written.
    """

    inner_steps, halvings = 2, 5
    may_grow = reports_squares = False

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        data = self.data
        if not np.isin(data.y, (0, 1)).all():
            raise InputError(f"the loss {LOG_ODDS!r} is that of SymbolicClassifier")
        readings = max(data.given_rows, data.weight_unit * data.weights.sum())
        self._per_weight = readings / data.weights.sum()
        # The share of all readings that are imagined.
        self._imagined = TUNED.imagined_readings / (readings + TUNED.imagined_readings)
        rate = self._softened(data.mean)
        self.centre = math.log(rate / (1 - rate))
        self._null_loss = float(_log_losses(rate, self.centre))  # that of the best constant

    def _softened(self, y: np.ndarray | float) -> np.ndarray:
        """Returns the classes as shares, once the imagined readings have joined them."""
        return np.add(y, self._imagined * (0.5 - y))

    def _prepare(self) -> None:
        self.readings = float(self._per_weight * self.data.weights[self.picks].sum())
        self.counts = self.readings * self.shares

    def is_known(self, noise: Noise) -> bool:
        return True

    def rank(self, length: float, residuals: Residuals, size: int) -> float:
        """Returns the length with a discount on all but the misfit: labels seldom follow a law."""
        return length - TUNED.classifier_discount * (length - residuals.misfit)

    def expected(self, p: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-p, LARGEST_EXPONENT)))

    def _newton(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, least: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the response p + (y - μ)/V and the factor √V, where V = μ(1 - μ) or the least.

        Least squares on these is Newton's step (McCullagh and Nelder 1989, 4.4.2).
        """
        mean = self.expected(p)
        variance = np.maximum(mean * (1 - mean), least)
        return p + (self._softened(y) - mean) / variance, np.sqrt(variance * weights)

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the response and the factors of Newton's step from `p` times `damping`.

        Undamped, a formula that is sure of itself leaves few rows with any weight.
        """
        p = np.zeros(len(y)) if p is None else np.nan_to_num(p).clip(-SURE, SURE) * damping
        return self._newton(y, p, weights, ROUGH)

    def linearize(self, problem: LeastSquares, factors: np.ndarray) -> np.ndarray:
        response, factors = self._newton(self.y, problem.values(), self.counts, SAFE)
        problem.aim(response)
        return factors

    def turns(self, iterations: int) -> int:
        return iterations + FURTHER_TURNS

    def judge(self, p: np.ndarray) -> Residuals:
        misfit = float(_log_losses(self._softened(self.y), p) @ self.counts)
        if not misfit < math.inf:
            return FAILED
        response, factors = self._newton(self.y, p, self.counts, FINE)
        error = misfit / self.readings / self._null_loss
        return Residuals(misfit, error, self.readings, factors, response=response)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        return Emphasis(needs_reference=best is None or rng.random() >= TUNED.unweighted)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _log_losses(y, p)
