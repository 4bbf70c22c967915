"""The default likelihood: for each formula, the family of noise with the most evidence."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.tree import Node
from dimorph.inference.dataset import JUDGED_ROWS, padded_copy
from dimorph.inference.likelihood.families import Binomial, Counts, Family, Gamma, Tweedie
from dimorph.inference.likelihood.inferred import InferredNoise
from dimorph.inference.likelihood.normal import FAILED, Residuals
from dimorph.inference.likelihood.reweighted import Reweighted
from dimorph.inference.space import Space
from dimorph.kernels.noise import CLAIM_COST
from dimorph.model.noise import STUDENT_FREEDOM, Noise

PRECISE = 1e-3  # of the variance: with less noise, every family is as good as a normal one
STUDENT_STEPS = 6
STUDENT_COST = 2.0  # nats
CORRELATION_COST = 3.0
MOST_CORRELATION = 0.99


class AnyNoise(InferredNoise):
    _successors: np.ndarray | None = None  # pairs of rows that follow each other in time

    def __init__(self, space: Space) -> None:
        data = space.data
        y, weights = data.y[:JUDGED_ROWS], data.weights[:JUDGED_ROWS]
        super().__init__(space)
        kinds = () if self.has_precisions else (Binomial, Counts, Tweedie, Gamma)
        extremes = np.r_[y, data.y.min(), data.y.max()], np.r_[weights, 0, 0]
        self._kinds: list[type[Family]] = [
            kind for kind in kinds if space.is_scalar and kind.suits(*extremes)
        ]
        if data.weights_are_trials and not space.precision:
            self._kinds = [Binomial]

    def _read(self, precisions: np.ndarray, knees: list[tuple[float, float]]) -> None:
        super()._read(precisions, knees)
        self._successors = None
        self._families = [kind(self.data, self.picks, self.counts) for kind in self._kinds]
        # What the normal misfit leaves out of minus the log of the density.
        unit = math.log(self.data.spread) + math.log(2 * math.pi) / 2
        self._offset = self.readings * unit - float(self.counts @ np.log(self.roots))

    def unweighted(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        return self if self.data.weights_are_trials else super().unweighted(picks, shares)

    def in_order(self, successors: np.ndarray) -> Self:
        ordered = copy.copy(self)
        ordered._successors = successors
        return ordered

    def judge(self, p: np.ndarray) -> Residuals:
        best = normal = super().judge(p)
        if not self.data.rounding < normal.error < math.inf:
            return normal
        judged = [family.judge(p) for family in self._families] if normal.error > PRECISE else []
        if normal.weighting.cutoff < math.inf == normal.weighting.knee:
            judged.append(self._student(p))
        if judged and (self.data.is_mostly_one_value or self.data.weights_are_trials):
            best = normal._replace(misfit=math.inf)  # such readings are far from normal
        for cost, weights, noise in judged:
            # No reading on a scale with steps is more than certain.
            misfit = max(cost, self.readings * math.log(self.data.step or 1e-300)) - self._offset
            if misfit < best.misfit:
                factors = padded_copy(np.sqrt(weights))
                best = Residuals(misfit, normal.error, self.readings, 1.0, factors)
                best = best._replace(weighting=normal.weighting, noise=noise)
        return best if self._successors is None else self._autoregressive(best, p)

    def _student(self, p: np.ndarray) -> tuple[float, np.ndarray, Noise]:
        """The scale comes by expectation and maximization (Lange, Little and Taylor 1989)."""
        freedom, squares = STUDENT_FREEDOM, ((self.y - p) * self.roots / self.data.spread) ** 2
        least = max(self.data.rounding, (self.data.step / self.data.spread) ** 2 / (2 * math.pi))
        variance = max(float(np.median(squares)), least)
        for _ in range(STUDENT_STEPS):
            weights = self.counts * (freedom + 1) / (freedom + squares / variance)
            variance = max(float(weights @ squares / weights.sum()), least)
        tails = (freedom + 1) / 2 * np.log1p(squares / variance / freedom) @ self.counts
        peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) + math.log(2 / freedom) / 2
        misfit = tails + self.readings * (math.log(variance) / 2 - peak) + STUDENT_COST
        scale = math.sqrt(variance) * self.data.spread
        # The information is (ν + 1)/(ν + 3) of that of normal errors with this scale.
        weights *= (self.roots / scale) ** 2 * (freedom + 1) / (freedom + 3)
        return float(misfit) + self._offset, weights, Noise(scale, kind="student")

    def _autoregressive(self, white: Residuals, p: np.ndarray) -> Residuals:
        """Each error is ρ times the last, plus a new one (Cochrane and Orcutt 1949).

        For a smooth formula, the information is then (1 - ρ)/(1 + ρ) of that of white errors.
        """
        assert white.factors is not None and self._successors is not None
        before, after = ((self.y - p) * white.factors[: len(p)])[self._successors]
        seen = float(before @ after / np.sqrt((before @ before) * (after @ after)))
        if not seen > 0:
            return white
        gain = -len(after) / 2 * math.log1p(-(min(seen, MOST_CORRELATION) ** 2))
        gain -= CORRELATION_COST + CLAIM_COST * min(white.error, 1.0)
        if gain <= 0:
            return white
        # Fitting a line takes about this much of the correlation with it (Kendall 1954).
        correlation = min(seen + (2 + 4 * seen) / len(after), MOST_CORRELATION)
        return white._replace(
            misfit=white.misfit - gain,
            factors=white.factors * math.sqrt((1 - correlation) / (1 + correlation)),
            noise=replace(white.noise, correlation=correlation),
        )

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        return replace(super().noise(residuals, p, tree), is_nonnegative=self.data.is_nonnegative)


class NamedFamily(Reweighted):
    """The one that the user asks for. The loss that is reported is the mean deviance."""

    def __init__(self, space: Space, kind: type[Family]) -> None:
        super().__init__(space)
        data, self._kind = space.data, kind
        if not kind.allows(data.y):
            raise InputError(f"the {kind.kind} loss needs a target that {kind.needs}")
        rows = np.arange(min(data.count, JUDGED_ROWS))
        self._family = kind(data, rows, data.weights[rows])
        null = self.losses(data.y[rows], np.array(data.mean), data.weights[rows])
        self._null_loss = float(np.average(null, weights=data.weights[rows])) or 1.0

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        bound._family = self._kind(self.data, picks, shares * bound.readings)
        return bound

    def judge(self, p: np.ndarray) -> Residuals:
        misfit, weights, noise = self._family.judge(p)
        if not misfit < math.inf:
            return FAILED
        factors, noise = padded_copy(np.sqrt(weights)), replace(noise, is_nonnegative=True)
        return Residuals(misfit, self._squared_error(p), self.readings, 1.0, factors, noise=noise)

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._kind.deviances(y, self._family.inside(p))
