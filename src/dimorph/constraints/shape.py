"""Constraints on a formula's values or slope in a box. Importing this does not import Numba."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CHECKS = 256  # for each shape
STEP = 1e-3  # between the two points of a slope, as a share of the range
CORNERS = 12  # the first points
ON_FACES, MOST_ON_FACES = 0.15, 0.4  # the odds for a coordinate: for each other variable; in all


@dataclass(frozen=True, eq=False)
class Shape:
    """On `box`, the formula is finite, and it or its slope in `column` is from `low` to `high`."""

    text: str
    box: np.ndarray  # each variable's least and greatest value
    low: float = -math.inf
    high: float = math.inf
    column: int | None = None


class Checks(NamedTuple):
    """Inequalities `a*f(points[:, 0, k]) + b*f(points[:, 1, k]) + c >= 0` that shapes imply.

    For a bound b is 0. The corners of the boxes come first.
    """

    points: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray

    def pick(self, which: np.ndarray) -> Checks:
        return Checks(*(part[..., which] for part in self))

    def margins(self, values: np.ndarray) -> np.ndarray:
        """From the values at `points`."""
        return self.a * values[..., 0, :] + self.b * values[..., 1, :] + self.c


def sample_checks(shapes: Sequence[Shape]) -> Checks:
    rng, parts = np.random.default_rng(0), []
    for shape in shapes:
        for sign, bound in ((1.0, shape.low), (-1.0, shape.high)):
            if math.isfinite(bound):
                points = np.stack([_points(shape.box, rng)] * 2, axis=1)
                factors = (sign, 0.0, -sign * bound)
                if shape.column is not None:
                    _step_apart(points[shape.column], *shape.box[shape.column])
                    factors = (-sign, sign, 0.0)
                parts.append(Checks(points, *(np.full(CHECKS, factor) for factor in factors)))
    joined = Checks(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
    return joined.pick(np.arange(len(joined.a)).reshape(-1, CHECKS).T.ravel())


def _points(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread evenly or, for every other point, toward small values, and often on a face."""
    low, high = box[:, :1], box[:, 1:]
    shares = np.array([rng.permutation(CHECKS) for _ in box]) / (CHECKS - 1)
    on_face = np.less(rng.random(shares.shape), min(MOST_ON_FACES, ON_FACES * (len(box) - 1)))
    on_face[:, : min(2 ** len(box), CORNERS)] = True
    shares = np.where(on_face, shares.round(), shares)
    shares[:, :2] = 0, 1
    with np.errstate(all="ignore"):
        crowded = np.where(low > 0, low * (high / low) ** shares, low + (high - low) * shares**3)
    even = (np.arange(CHECKS) % 2 == 0) | (low < 0)
    return np.clip(np.where(even, low + (high - low) * shares, crowded), low, high)


def _step_apart(pairs: np.ndarray, low: float, high: float) -> None:
    step = STEP * np.minimum(high - low, 10 * pairs[0] if low > 0 else math.inf)
    pairs[0] = np.minimum(pairs[0], high - step)
    pairs[1] = np.minimum(pairs[0] + step, high)
