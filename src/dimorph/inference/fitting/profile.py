"""Profile intervals: how far a constant can go while the others make up for it.

An end is where the root of the deviance reaches Student's t (Bates and Watts 1988, section 6.1).
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

TOLERANCE = 1e-3  # of the critical value; the rest of the way is interpolated
MOST_STEPS = 40
FAR = 2.0  # times the critical value: a secant through a higher point would only creep
GROWTH = 4.0  # the most by which one step multiplies the distance
UNBOUNDED = 1e6  # times the linear prediction: an interval that goes on so far has no end

# It holds constant k and fits the others from these values on. It returns the deviance from the
# optimum and the new values, or raises TimeoutError to leave the remaining intervals linear.
Refit = Callable[[int, np.ndarray], tuple[float, np.ndarray]]


class _Point(NamedTuple):
    distance: float  # from the optimum, as a share of the linear prediction
    height: float  # the root of the deviance, as a share of the critical value
    values: np.ndarray


def profile_ends(
    values: np.ndarray,
    covariance: np.ndarray,
    bounds: np.ndarray,
    refit: Refit,
    critical: float,
    wanted: Iterable[int],
) -> np.ndarray:
    """Returns the lower ends and the upper ends. Those of constants not `wanted` are linear.

    They are those of the first constants, for which `covariance` has rows.
    """
    errors = np.sqrt(covariance.diagonal())
    first = slice(len(errors))
    ends = np.clip(values[first] + critical * errors * [[-1], [1]], *bounds[:, first])

    def end(k: int, sign: int, bound: float) -> float:
        """Returns one end of constant k's interval, which goes no farther than its bound."""
        step = sign * critical * covariance[k] / errors[k]
        limit = (bound - values[k]) / step[k]
        distance = _distance(k, values, step, limit, refit, critical) if limit > 0 else limit
        return bound if distance >= limit else values[k] + distance * step[k]

    with suppress(TimeoutError):
        for k in wanted:
            if 0 < errors[k] < math.inf:
                ends[:, k] = end(k, -1, bounds[0, k]), end(k, 1, bounds[1, k])
    return ends


@np.errstate(all="ignore")
def _distance(
    k: int, values: np.ndarray, step: np.ndarray, limit: float, refit: Refit, critical: float
) -> float:
    """Returns how many steps from the optimum the interval of constant k ends.

    It is the secant method within a bracket, from an `inner` point to an `outer` distance. Each fit
    starts on the line through the last two inner points.
    """
    inner = before = _Point(0.0, 0.0, values)
    outer, distance = math.inf, min(1.0, limit)
    for _ in range(MOST_STEPS):
        deviance, reached = refit(k, inner.values + (distance - inner.distance) * step)
        point = _Point(distance, math.sqrt(max(deviance, 0)) / critical, reached)
        slope = np.divide(point.height - before.height, distance - before.distance)
        secant = distance + (1 - point.height) / slope
        if abs(point.height - 1) < TOLERANCE:
            return secant if abs(secant / distance - 1) < 10 * TOLERANCE else distance
        if point.height < 1:
            if distance >= min(limit, UNBOUNDED):
                return math.inf
            step = (reached - inner.values) / (distance - inner.distance)
            inner = point
            outer = outer if outer > distance else math.inf
        elif distance - inner.distance < TOLERANCE * distance:  # a jump, or the formula's domain
            return secant if inner.distance < secant < distance else inner.distance
        else:
            outer = distance

        before = point if point.height < FAR else inner
        farthest = min(outer, GROWTH * inner.distance or 1.0, limit)
        if point.height < FAR and inner.distance < secant < farthest:
            distance = secant
        elif outer > farthest or outer - inner.distance < TOLERANCE * outer:
            distance = farthest  # a fit from afar may have missed the valley, so it is tried again
        else:
            distance = (inner.distance + outer) / 2
    return inner.distance
