"""The default likelihood: for each formula, the family of noise with the most evidence."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.likelihood.families import Binomial, Counts, Family, Gamma, Tweedie
from dimorph.inference.likelihood.inferred import InferredNoise
from dimorph.inference.likelihood.normal import Residuals
from dimorph.inference.linear_algebra import TINY, cosine
from dimorph.inference.space import Space
from dimorph.kernels.noise import CLAIM_COST
from dimorph.model.noise import STUDENT_FREEDOM, Noise

PRECISE = 1e-3  # of the variance: with less noise, every family is as good as a normal one
STUDENT_STEPS = 6
STUDENT_COST, CORRELATION_COST = 2.0, 3.0  # nats
MOST_CORRELATION = 0.99


class AnyNoise(InferredNoise):
    """Normal noise competes with Student's t and with the families that suit the readings."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        data = self.data
        self._families: list[Family] = []
        if data.weights_are_trials and not space.precision:
            self._families = [Binomial(space)]
        elif space.is_scalar and not self.weights_are_precisions:
            y = np.r_[data.y[:JUDGED_ROWS], data.y.min(), data.y.max()]
            weights = np.r_[data.weights[:JUDGED_ROWS], 0, 0]
            for family in (Binomial, Counts, Tweedie, Gamma):
                if family.allows(y) and family.suits(y, weights):
                    self._families.append(family(space))

    def _prepare(self) -> None:
        super()._prepare()
        self._successors: np.ndarray | None = None  # pairs of rows that follow each other in time
        self._families = [family.on(self.picks, self.shares) for family in self._families]
        # What the normal misfit leaves out of minus the log of the density.
        unit = math.log(self.data.spread * math.sqrt(2 * math.pi))
        self._offset = self.readings * unit - float(self.counts @ np.log(self.roots))

    def unweighted(self) -> Self:
        return self if self.data.weights_are_trials else super().unweighted()

    def in_order(self, successors: np.ndarray) -> Self:
        ordered = copy.copy(self)
        ordered._successors = successors
        return ordered

    def judge(self, p: np.ndarray) -> Residuals:
        """Returns the residuals under the noise with the least misfit."""
        best = normal = super().judge(p)
        if not self.data.rounding < normal.error < math.inf:
            return normal
        others = [family.judge(p) for family in self._families if normal.error > PRECISE]
        if normal.weighting.cutoff < math.inf and normal.weighting.knee == math.inf:
            others.append(self._student(p))
        if others and (self.data.is_mostly_one_value or self.data.weights_are_trials):
            best = normal._replace(misfit=math.inf)  # such readings are far from normal
        # No reading on a scale with steps is more than certain.
        certain = self.readings * math.log(self.data.step or TINY)
        for other in others:
            misfit = max(other.misfit, certain) - self._offset
            if misfit < best.misfit:
                best = other._replace(misfit=misfit, error=normal.error, weighting=normal.weighting)
        return best if self._successors is None else self._autoregressive(best, p)

    def _student(self, p: np.ndarray) -> Residuals:
        """Judges by Student's t, whose scale comes by EM (Lange, Little and Taylor 1989)."""
        freedom, spread = STUDENT_FREEDOM, self.data.spread
        squares = ((self.y - p) * self.roots / spread) ** 2
        least = max(self.data.rounding, (self.data.step / spread) ** 2 / (2 * math.pi))
        variance = max(np.median(squares), least)
        for _ in range(STUDENT_STEPS):
            weights = self.counts * (freedom + 1) / (freedom + squares / variance)
            variance = max(weights @ squares / weights.sum(), least)
        tails = (freedom + 1) / 2 * np.log1p(squares / variance / freedom) @ self.counts
        peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) + math.log(2 / freedom) / 2
        misfit = tails + self.readings * (math.log(variance) / 2 - peak) + STUDENT_COST
        noise = Noise(math.sqrt(variance) * spread, kind="student")
        # The information is (ν + 1)/(ν + 3) of that of normal errors with this scale.
        factors = np.sqrt(weights * (freedom + 1) / (freedom + 3)) * self.roots / noise.absolute
        return Residuals(float(misfit) + self._offset, variance, self.readings, factors, noise)

    def _autoregressive(self, white: Residuals, p: np.ndarray) -> Residuals:
        """Lets each error be ρ times the last plus a new one, if that pays (Cochrane-Orcutt).

        For a smooth formula, the information is then (1 - ρ)/(1 + ρ) of that of white errors.
        """
        assert white.factors is not None
        before, after = ((self.y - p) * white.factors)[self._successors]
        seen = cosine(before, after)
        gain = -len(after) / 2 * math.log1p(-(min(seen, MOST_CORRELATION) ** 2)) if seen > 0 else 0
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
