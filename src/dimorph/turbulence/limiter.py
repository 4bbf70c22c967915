"""What keeps a closure bounded, dissipative and realizable at every gradient."""

from decimal import ROUND_CEILING, Context

import numpy as np
from numpy.linalg import matrix_norm

from dimorph.turbulence.tensors import ATTACHED, Array, eigenvalues, inner, part_along

WIDENING = 2  # the reach, over the largest scaled gradient in the data
LEAST_EIGENVALUE = -0.333  # of b; rounding cannot take it past -1/3
LEAST_GK, MOST_GK = -1.0, 2.0  # so the production is neither negative nor over threefold


def reach_for(gradient: Array) -> float:
    """Returns the reach for these scaled gradients, rounded up to two digits."""
    largest = WIDENING * matrix_norm(gradient).max()
    return float(Context(2, ROUND_CEILING).create_decimal(str(largest)))


@np.errstate(all="ignore")
def admissible(b: Array, strain: Array) -> Array:
    """Returns b with no negative eddy viscosity, and scaled down until it is realizable."""
    # An eddy viscosity gives b = -c S, so b:S > 0 means a negative one.
    b = np.where(inner(b, strain) > 0, b - part_along(b, strain), b)
    # The quotient is above 1 just where the least eigenvalue is below its bound.
    return b / np.maximum(eigenvalues(b)[:, :1, None] / LEAST_EIGENVALUE, 1)


def in_words(reach: float | None, has_production: bool) -> list[str]:
    """Returns the lines that state a closure's limits."""
    lines = []
    if reach:
        lines += [
            f"Limits: tau is cut so that |tau*grad| <= {reach!r}; where b:S > 0, b loses its part "
            "along S;",
            f"and b is scaled down until no eigenvalue is below {LEAST_EIGENVALUE}.",
        ]
    if has_production:
        lines += [
            "The production of k is (1 + shield*gk) times the model's, with gk held within "
            f"{LEAST_GK:g} and {MOST_GK:g}.",
            f"shield = max(0, 1 - {ATTACHED}*u_tau^2/k), with the friction velocity of the "
            "nearest wall.",
        ]
    return lines
