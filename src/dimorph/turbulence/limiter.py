"""What keeps a closure bounded, dissipative and realizable at every gradient."""

import math

import numpy as np

from dimorph.turbulence.tensors import ATTACHED, Array, barycentric

LEAST_EIGENVALUE = -0.333  # of b; rounding cannot take it past -1/3
LEAST_GK, MOST_GK = -1.0, 2.0  # so the production is neither negative nor over threefold


def reach_for(gradient: Array, factor: float) -> float:
    """So many times the largest of these scaled gradients, rounded up to two digits."""
    largest = factor * float(np.linalg.norm(gradient, axis=(1, 2)).max())
    unit = 10.0 ** (math.floor(math.log10(largest)) - 1)
    return float(f"{math.ceil(largest / unit) * unit:.2g}")


def within_reach(gradient: Array, time_scale: Array, reach: float) -> Array:
    """The time scale, cut where the scaled gradient would be larger than `reach`."""
    with np.errstate(all="ignore"):
        return np.minimum(time_scale, reach / np.linalg.norm(gradient, axis=(-2, -1)))


def admissible(b: Array, strain: Array) -> Array:
    """With no negative eddy viscosity, and scaled towards isotropy until it is realizable."""
    with np.errstate(all="ignore"):
        work = np.maximum((b * strain).sum(axis=(1, 2)), 0)
        b = b - (work / ((strain * strain).sum(axis=(1, 2)) + 1e-300))[:, None, None] * strain
        least = (barycentric(b)[:, 2] - 1) / 3
        return b / np.maximum(least / LEAST_EIGENVALUE, 1)[:, None, None]


ON_PRODUCTION = [
    f"The production of k is (1 + shield*gk) times the model's, with gk held within {LEAST_GK:g} "
    f"and {MOST_GK:g}.",
    f"shield = max(0, 1 - {ATTACHED}*u_tau^2/k), with the friction velocity of the nearest wall.",
]


def in_words(reach: float) -> list[str]:
    return [
        f"Limits: tau is cut so that |tau*grad| <= {reach!r}; where b:S > 0, b loses its part "
        "along S;",
        f"and b is scaled down until no eigenvalue is below {LEAST_EIGENVALUE}.",
    ]
