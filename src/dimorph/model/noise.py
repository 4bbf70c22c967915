"""How readings scatter about a formula, which is their mean."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat

Kind = Literal[
    "absolute", "relative", "logarithmic", "mixed", "student",
    "poisson", "negative binomial", "gamma", "tweedie", "binomial",
]  # fmt: skip
_Size = Annotated[FiniteFloat, Field(ge=0)]

STUDENT_FREEDOM = 3.0
TWEEDIE_POWER = 1.5
# The variance of a reading with the mean m, for the dispersion d (McCullagh and Nelder 1989, 2.2).
VARIANCES = {
    "poisson": lambda m, d: m,
    "negative binomial": lambda m, d: m + d * m * m,
    "gamma": lambda m, d: d * m * m,
    "tweedie": lambda m, d: d * m**TWEEDIE_POWER,
    "binomial": lambda m, d: d * m * np.maximum(1 - m, 0),
}


def transformed(y: Any, knee: float) -> Any:
    """Returns y on the scale on which the noise is the same everywhere.

    That scale is linear below the knee, where the noise is absolute, and logarithmic above it.
    """
    return y if knee == math.inf else np.arcsinh(y / knee)


@dataclass(frozen=True)
class Noise:
    """A normal reading of the value f has a standard deviation of hypot(absolute, relative*f).

    A kind in `VARIANCES` has a `dispersion` instead, and `absolute` is only a typical deviation.
    """

    absolute: _Size = 0.0
    relative: _Size = 0.0
    shared: _Size = 0.0  # the share of the variance that readings of one point have in common
    outlier_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    origin: FiniteFloat = 0.0  # of a relative noise, such as -273.15 for °C
    kind: Kind = "absolute"
    outliers: list[int] = field(default_factory=list)  # the positions of those rows
    dispersion: _Size = 0.0
    skew: Annotated[FiniteFloat, Field(ge=1)] = 1.0  # the mean reading over the median one
    correlation: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of an error with the one before it
    is_nonnegative: bool = False  # as every reading was

    @property
    def knee(self) -> float:
        """The value at which the relative noise is as large as the absolute."""
        return self.absolute / self.relative if self.relative else math.inf

    @property
    def is_transformed(self) -> bool:
        """Whether the noise is normal on a scale other than that of the readings."""
        return bool(self.relative) and self.kind not in VARIANCES

    @property
    def is_lopsided(self) -> bool:
        """Whether most readings may be on one side of the mean, at 0 or at 1."""
        return self.kind in VARIANCES and self.kind != "gamma"

    @property
    def range(self) -> tuple[float, float]:
        """The limits outside which a mean makes no sense."""
        is_positive = self.kind in VARIANCES or (self.skew > 1 and self.is_nonnegative)
        return 0.0 if is_positive else -math.inf, 1.0 if self.kind == "binomial" else math.inf

    def at(self, values: Any) -> Any:
        """Returns the standard deviation of a reading at each of these means."""
        if variance := VARIANCES.get(self.kind):
            return np.sqrt(variance(np.maximum(values - self.origin, 0), self.dispersion))
        return np.hypot(self.absolute, self.relative * (values - self.origin))

    def median(self, values: Any) -> Any:
        """Returns the median reading at each of these means."""
        return (values - self.origin) / self.skew + self.origin if self.skew > 1 else values

    def moved(self, values: Any, deviations: Any) -> Any:
        """Returns the values after so many standard deviations of noise."""
        if not self.is_transformed:
            return values + self.at(values) * deviations
        # On the transformed scale, one standard deviation is `relative`.
        scaled = transformed(values - self.origin, self.knee) + self.relative * deviations
        return self.knee * np.sinh(scaled) + self.origin

    def deviations(self, values: Any, readings: Any) -> Any:
        """Returns by how many standard deviations the readings lie above the values."""
        if not self.is_transformed:
            # The floor serves where the deviation vanishes, as that of counts does at a mean of 0.
            return (readings - values) / np.maximum(self.at(values), 1e-3 * self.absolute)
        low, high = (transformed(y - self.origin, self.knee) for y in (values, readings))
        return (high - low) / self.relative

    def __str__(self) -> str:
        """Describes the noise in words."""
        # It has two significant digits, and reads 120% rather than 1.2e+02%.
        share = f"{float(f'{100 * self.relative:.2g}'):g}% of the value"
        dispersion = self.dispersion or 1.0
        by_kind = {
            "absolute": f"±{self.absolute:.3g}" if self.absolute else "none",
            "relative": share,
            # exp overflows a little above 700.
            "logarithmic": f"log-normal, a factor of {math.exp(min(self.relative, 700)):.3g}",
            "mixed": f"±{self.absolute:.2g} and {share}",
            "student": f"heavy-tailed (Student's t), with a scale of {self.absolute:.3g}",
            "poisson": "that of counts (Poisson)",
            "negative binomial": f"that of counts whose rate varies by {dispersion**0.5:.0%}",
            "gamma": f"skewed (gamma), {share}",
            "tweedie": "skewed, with many zeros (Tweedie)",
            "binomial": f"binomial, as for a share of {1 / dispersion:.3g}",
        }
        parts = [by_kind[self.kind]]
        if self.shared:
            parts.append(f"repeated readings share {self.shared:.0%} of it")
        if self.correlation:
            parts.append(f"each error is correlated with the last, by {self.correlation:.2f}")
        if count := len(self.outliers):
            parts.append(f"{count:,} outlier{'s' if count > 1 else ''}")
        return "; ".join(parts)
