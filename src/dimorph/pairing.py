"""Gender for any evolutionary algorithm. It needs NumPy alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimorph.errors import InputError
from dimorph.settings import whole_number


def pair_by_gender(
    costs: ArrayLike,
    errors: ArrayLike,
    pairs: int,
    *,
    tournament_size: int = 3,
    random_state: int | np.random.Generator | None = None,
) -> NDArray[np.intp]:
    """Returns indices of parents, with a male and a female in each of `pairs` rows.

    An individual is male if its signed error is above zero, and female if it is below. An error
    of zero, NaN or infinity gives a random gender. Each parent wins a tournament within its own
    gender, whose members are drawn with replacement: the least cost wins, and NaN loses to any
    number. If one gender is absent, both parents come from the other.

    Pass one `Generator` for a whole run, since an integer repeats its draws at every call.
    """
    try:
        costs, errors = np.asarray(costs, float), np.asarray(errors, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"costs and errors must be numbers: {error}") from None
    if costs.ndim != 1 or costs.shape != errors.shape or not len(costs):
        raise InputError(
            "costs and errors need one number for each individual, "
            f"but their shapes are {costs.shape} and {errors.shape}"
        )
    pairs = whole_number("pairs", pairs, 0)
    size = whole_number("tournament_size", tournament_size, 1)
    rng = np.random.default_rng(random_state)

    signed = np.isfinite(errors) & (errors != 0)
    male = np.where(signed, errors > 0, rng.random(len(errors)) < 0.5)
    parents = []
    for gender in (male, ~male):
        pool = np.flatnonzero(gender if gender.any() else ~gender)
        pool = pool[np.argsort(costs[pool])]  # best first, and NaN last
        # The least of `size` uniform ranks, from one random number, by its inverse distribution.
        ranks = (len(pool) * (1 - rng.random(pairs) ** (1 / size))).astype(int)
        winning = costs[pool[np.minimum(ranks, len(pool) - 1)]]
        first, end = (np.searchsorted(costs[pool], winning, side) for side in ("left", "right"))
        parents.append(pool[rng.integers(first, end)])  # any of those that tie
    return np.column_stack(parents)
