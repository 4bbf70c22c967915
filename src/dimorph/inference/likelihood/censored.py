"""Readings of which only a limit is known, such as <0.01: Tobin's (1958) model.

The noise is normal on a linear or a logarithmic scale, so a life test gets a log-normal fit.
"""

import math
from typing import Self

import numpy as np

from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import padded_copy
from dimorph.inference.likelihood.normal import FAILED, NEARLY_EXACT, Residuals, Weighting
from dimorph.inference.likelihood.reweighted import Reweighted
from dimorph.inference.space import Space
from dimorph.model.noise import Noise, transformed

KNEE = 1e-3  # of the least reading: above it, the scale is logarithmic
NEWTON_STEPS = 30
LEAST_CURVATURE = 1e-6  # of a limit that is far from the formula, and so says nothing


class Censored(Reweighted):
    inner_steps, infers_noise = 3, True
    is_of_the_mean = False  # a plain rival would take the limits for readings

    def __init__(self, space: Space, linear: bool, logarithmic: bool) -> None:
        """The scales to choose from. Stated errors are on the linear one."""
        super().__init__(space)
        least, self.knees = float(self.data.y.min()), [math.inf] if linear else []
        if logarithmic and least > 0 and not space.precision:
            self.knees.append(KNEE * least)
        self.knees = self.knees or [math.inf]

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        bound._read(self.data.marks(picks)[0])
        return bound

    def _read(self, sides: np.ndarray) -> None:
        """A side is 1 where the truth is above the reading, -1 where below, and else 0."""
        self.sides, self.is_exact = sides, sides == 0
        precisions = (
            np.ones(len(sides)) if self.data.weights_count else self.data.weights[self.picks]
        )
        self._count_readings(precisions)

    def judge(self, p: np.ndarray) -> Residuals:
        return min((self._on_scale(p, knee) for knee in self.knees), key=lambda on: on.misfit)

    def _on_scale(self, p: np.ndarray, knee: float) -> Residuals:
        from scipy.special import log_ndtr

        y, counts, exact = transformed(self.y, knee), self.counts, self.is_exact
        errors = (y - transformed(p, knee)) * self.roots
        if not np.isfinite(errors @ errors):
            return FAILED
        spread = float(np.std(y)) or 1.0
        deviation = self._deviation(errors, spread * math.sqrt(self.data.rounding))
        z, slopes = errors / deviation, 1 / np.hypot(knee, p) if knee < math.inf else 1.0
        margins = -self.sides * z
        densities = z * z / 2 + math.log(deviation)
        if knee < math.inf:
            densities += np.log(np.hypot(knee, self.y))  # the Jacobian
        misfit = counts @ np.where(exact, densities, -log_ndtr(margins))
        misfit += TUNED.relative_noise_cost if knee < math.inf else 0.0

        # Newton's step in the formula's value, as a weighted least-squares problem.
        ratios, curvatures = _mills(margins)
        curvatures = np.where(exact, 1.0, np.maximum(curvatures, LEAST_CURVATURE))
        steepness = self.roots * slopes / deviation
        response = p + np.where(exact, z, self.sides * ratios) / curvatures / steepness
        factors = padded_copy(np.sqrt(counts * curvatures) * steepness)
        error = (deviation / spread) ** 2
        if (np.abs(z[exact]) > NEARLY_EXACT).any() or (margins < -NEARLY_EXACT).any():
            error = max(error, NEARLY_EXACT * self.data.rounding)
        rows = max(float(counts @ curvatures), 1.0)  # a limit tells less than a reading does
        step = factors, Weighting(knee), padded_copy(response)
        is_linear = knee == math.inf
        noise = (
            Noise(deviation)
            if is_linear
            else Noise(deviation * knee, deviation, kind="logarithmic")
        )
        return Residuals(float(misfit), error, rows, 1.0, *step, noise=noise)

    def _deviation(self, errors: np.ndarray, least: float) -> float:
        """The likeliest. The log-likelihood is concave in its inverse h (Olsen 1978)."""
        if self.space.precision:
            return math.sqrt(self.readings / self.space.precision)
        exact, margins = self.is_exact, -self.sides * errors
        count, squares = self.counts[exact].sum(), self.counts[exact] @ errors[exact] ** 2
        margins, counts = margins[~exact], self.counts[~exact]
        h = 1 / max(math.sqrt((squares + counts @ np.minimum(margins, 0) ** 2) / count), least)
        for _ in range(NEWTON_STEPS):
            ratios, curvatures = _mills(h * margins)
            slope = count / h - h * squares + counts @ (ratios * margins)
            step = slope / (count / h**2 + squares + counts @ (curvatures * margins**2))
            before, h = h, min(max(h + step, h / 2), 1 / least)
            if abs(h - before) < 1e-8 * h:
                break
        return 1 / h


def _mills(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope of log Φ(u), which is the inverse Mills ratio; and minus its curvature."""
    from scipy.special import erfcx

    ratios = math.sqrt(2 / math.pi) / erfcx(-u / math.sqrt(2))
    return ratios, (ratios * (ratios + u)).clip(0, 1)
