"""Constraints on a formula's values or slope in a box. Importing this does not import Numba."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CHECKS = 256  # for each shape
STEP = 1e-3  # between the two points of a slope, as a share of the range
MOST_RELATIVE_STEP = 0.01  # as a share of a positive coordinate
CORNERS = 12  # among those points
ON_FACES = 0.15  # the chance that a coordinate is at an end, for each other variable
MOST_ON_FACES = 0.4  # in all


@dataclass(frozen=True, eq=False)
class Shape:
    """On `box`, the formula is finite, and it or its slope in `column` is from `low` to `high`."""

    text: str
    box: np.ndarray  # each variable's least and greatest value
    low: float = -math.inf
    high: float = math.inf
    column: int | None = None


class Checks(NamedTuple):
    """Inequalities `a*f(points[:, 0, k]) + b*f(points[:, 1, k]) + c >= 0` that shapes imply."""

    points: np.ndarray  # by variable, by point of the pair, and by inequality
    a: np.ndarray
    b: np.ndarray  # 0 for a bound
    c: np.ndarray

    def margins(self, values: np.ndarray) -> np.ndarray:
        """Returns the left sides, from the formula's values at `points`."""
        return self.a * values[..., 0, :] + self.b * values[..., 1, :] + self.c


def sample_checks(shapes: Iterable[Shape]) -> Checks:
    """Samples each bound at single points, and each slope at pairs of close points."""
    pairs, factors = [], []
    for shape in shapes:
        # The two are the same points, until `second` takes a step along a slope's variable.
        first, second = points_in(shape.box), points_in(shape.box)
        if (j := shape.column) is not None:
            low, high = shape.box[j]
            step = STEP * (high - low)
            if low > 0:
                step = np.minimum(step, MOST_RELATIVE_STEP * first[j])
            first[j] = np.minimum(first[j], high - step)
            second[j] = np.minimum(first[j] + step, high)
        for sign, bound in ((1.0, shape.low), (-1.0, shape.high)):
            if math.isfinite(bound):
                pairs.append(np.stack([first, second], axis=1))
                # (a, b, c) of sign*(f - bound) >= 0, or of sign*(f(second) - f(first)) >= 0.
                factors.append((sign, 0.0, -sign * bound) if j is None else (-sign, sign, 0.0))
    return Checks(np.dstack(pairs), *np.repeat(factors, CHECKS, axis=0).T)


@np.errstate(all="ignore")
def points_in(box: np.ndarray) -> np.ndarray:
    """Draws a Latin hypercube, with many points on a face, and every other one nearer to 0."""
    rng = np.random.default_rng(0)
    low, high = box.T[:, :, None]
    # Each coordinate as a share of its range, with a variable in each row.
    shares = rng.permuted(np.tile(np.linspace(0, 1, CHECKS), (len(box), 1)), axis=1)
    on_face = rng.random(shares.shape) < min(MOST_ON_FACES, ON_FACES * (len(box) - 1))
    on_face[:, :CORNERS] = True
    shares[:, :2] = 0, 1  # the lowest corner and the highest
    shares[on_face] = shares[on_face].round()
    # Evenly in the logarithm or, for a range that starts at 0, in the cube root.
    crowded = np.where(low > 0, low * (high / low) ** shares, high * shares**3)
    is_even = (np.arange(CHECKS) % 2 == 0) | (low < 0)
    return np.where(is_even, low + (high - low) * shares, crowded).clip(low, high)
