"""Readings of which only a limit is known, such as <0.01: Tobin's (1958) model.

The noise is normal on a linear or a logarithmic scale, so a life test gets a log-normal fit.
"""

import math

import numpy as np
import scipy  # which loads `special` only when it is used

from dimorph.hyperparameters import TUNED
from dimorph.inference.likelihood.normal import (
    FAILED,
    NEARLY_EXACT,
    Residuals,
    Reweighted,
    Weighting,
)
from dimorph.inference.space import Space
from dimorph.model.noise import Noise, transformed

KNEE = 1e-3  # of the least reading: above it, the scale is logarithmic
NEWTON_STEPS, SETTLED = 30, 1e-8
LEAST_CURVATURE = 1e-6  # of a limit that is far from the formula, and so says nothing


class Censored(Reweighted):
    inner_steps, infers_noise, has_plain_rows = 3, True, False

    def __init__(self, space: Space, linear: bool, logarithmic: bool) -> None:
        """The flags say which scales to choose from. Stated errors are on the linear one."""
        super().__init__(space)
        self.weights_are_precisions = not self.data.weights_count
        least = float(self.data.y.min())
        self.knees = [KNEE * least] if logarithmic and least > 0 and not space.precision else []
        if linear or not self.knees:
            self.knees.insert(0, math.inf)

    def _prepare(self) -> None:
        super()._prepare()
        # A side is 1 where the truth is above the reading, -1 where it is below, and else 0.
        self.sides = self.data.marks(self.picks)[0]
        self.is_read = self.sides == 0

    def judge(self, p: np.ndarray) -> Residuals:
        return min((self._on_scale(p, knee) for knee in self.knees), key=lambda on: on.misfit)

    def _on_scale(self, p: np.ndarray, knee: float) -> Residuals:
        """Judges a reading by its density, and a limit by the probability Φ of lying beyond it."""
        y = transformed(self.y, knee)
        errors = (y - transformed(p, knee)) * self.roots
        if not np.isfinite(errors @ errors):
            return FAILED
        spread = float(np.std(y)) or 1.0
        deviation = self._deviation(errors, spread * math.sqrt(self.data.rounding))
        # z is the standardized error, and the steepness is how fast it falls as p rises.
        z, steepness = errors / deviation, self.roots / deviation
        margins = -self.sides * z  # positive where the formula is on the true side of a limit
        costs = z * z / 2 + math.log(deviation)
        misfit, noise = 0.0, Noise(deviation)
        if knee < math.inf:
            costs += np.log(np.hypot(knee, self.y))  # the Jacobian
            steepness /= np.hypot(knee, p)
            misfit = TUNED.relative_noise_cost
            noise = Noise(deviation * knee, deviation, kind="logarithmic")
        misfit += self.counts @ np.where(self.is_read, costs, -scipy.special.log_ndtr(margins))
        error = (deviation / spread) ** 2
        if np.where(self.is_read, np.abs(z), -margins).max() > NEARLY_EXACT:
            error = self._inexact(error)

        # Newton's step in the formula's value, as a weighted least-squares problem.
        ratios, curvatures = _mills(margins)
        curvatures = np.where(self.is_read, 1.0, np.maximum(curvatures, LEAST_CURVATURE))
        response = p + np.where(self.is_read, z, self.sides * ratios) / curvatures / steepness
        factors = np.sqrt(self.counts * curvatures) * steepness
        rows = max(float(self.counts @ curvatures), 1.0)  # a limit tells less than a reading does
        return Residuals(float(misfit), error, rows, factors, noise, Weighting(knee), response)

    def _deviation(self, errors: np.ndarray, least: float) -> float:
        """Returns the likeliest deviation, by Newton's method on its inverse h (Olsen 1978)."""
        if self.space.precision:
            return math.sqrt(self.readings / self.space.precision)
        read = self.is_read
        count, squares = self.counts[read].sum(), self.counts[read] @ errors[read] ** 2
        margins, counts = (-self.sides * errors)[~read], self.counts[~read]
        h = 1 / max(math.sqrt((squares + counts @ np.minimum(margins, 0) ** 2) / count), least)
        for _ in range(NEWTON_STEPS):
            # The log-likelihood is count·log(h) - h²·squares/2 + Σ log Φ(h·margin).
            ratios, curvatures = _mills(h * margins)
            slope = count / h - h * squares + counts @ (ratios * margins)
            step = slope / (count / h**2 + squares + counts @ (curvatures * margins**2))
            before, h = h, min(max(h + step, h / 2), 1 / least)
            if abs(h - before) < SETTLED * h:
                break
        return 1 / h


def _mills(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slope of log Φ(u), which is the inverse Mills ratio, and minus its curvature."""
    # This is φ(u)/Φ(u), by the scaled error function, which does not underflow in the tail.
    ratios = math.sqrt(2 / math.pi) / scipy.special.erfcx(-u / math.sqrt(2))
    return ratios, (ratios * (ratios + u)).clip(0, 1)
