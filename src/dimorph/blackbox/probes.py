"""The points on which formulas are compared. A formula's values there are its behaviour."""

import hashlib

import numpy as np

from dimorph.blackbox.surrogate import TINY
from dimorph.kernels.simd.lanes import WIDTH
from dimorph.kernels.workspace import MAX_ROWS

_WIDE = 30  # the ratio of a range's ends from which it spans decades
_INSET = 0.004  # of a range: how far inside its ends the outermost points lie
_LOOKED_AT = 10_000  # of the user's points
_DROPPED_BITS = 20  # of 52, so behaviours that agree to about ten digits are the same


def make_probes(box: np.ndarray, outputs: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube, a variable in each row.

    Where a range spans decades, some of its points are even in the logarithm: what a formula does
    near a wall may decide the cost. With several variables, some lie just inside each end, where
    clipped values gather and an even spread would leave the corners empty.
    """
    count = min(2 * WIDTH if len(box) == 1 else 4 * WIDTH, MAX_ROWS // outputs // WIDTH * WIDTH)

    def strata(n: int) -> np.ndarray:
        return (np.arange(n) + rng.uniform(0.2, 0.8, n)) / n

    rows, edge = [], count // 8 if len(box) > 1 else 0
    count -= 2 * edge
    for low, high in box:
        near, far = sorted((low, high), key=abs)
        points = low + (high - low) * strata(count)
        if near * np.sign(far) >= 0 and abs(far) > _WIDE * abs(near):
            start, few = near or far * 1e-3, count // (2 if near else 4)
            points = np.r_[
                low + (high - low) * strata(count - few), start * (far / start) ** strata(few)
            ]
        insets = _INSET * (high - low) * strata(edge)
        rows.append(rng.permutation(np.r_[points, low + insets, high - insets]))
    return np.array(rows)


def pick_probes(points: np.ndarray, outputs: int) -> np.ndarray:
    """Some of the user's points: half as they come, and half as far from all others as can be.

    A variable is in each row. To pick from what was picked changes nothing.
    """
    count, total = min(8 * WIDTH, MAX_ROWS // outputs // WIDTH * WIDTH), points.shape[1]
    if total <= count:
        return np.ascontiguousarray(points[:, np.arange(-(-total // WIDTH) * WIDTH) % total])
    drawn = np.random.default_rng(0).choice(total, min(total, _LOOKED_AT), replace=False)
    points = points[:, np.r_[drawn, points.argmin(axis=1), points.argmax(axis=1)]]
    places = points / np.maximum(np.ptp(points, axis=1, keepdims=True), TINY)
    gaps, picked = np.full(points.shape[1], np.inf), []
    for k in range(count):
        picked.append(k if k < count // 2 else int(gaps.argmax()))
        gaps = np.minimum(gaps, ((places - places[:, picked[-1:]]) ** 2).sum(axis=0))
    return np.ascontiguousarray(points[:, picked])


def smooth_functions(probes: np.ndarray) -> np.ndarray:
    """A constant, each variable and each one's square, with a root mean square of 1."""
    unit = probes / np.maximum(np.abs(probes).max(axis=1, keepdims=True), TINY)
    rows = np.vstack([np.ones(probes.shape[1]), unit, unit**2])
    return rows / np.maximum(np.sqrt((rows**2).mean(axis=1, keepdims=True)), TINY)


def fingerprint(behaviour: np.ndarray) -> bytes:
    bits = (behaviour + 0.0).view(np.int64)  # the sum turns -0 into 0
    rounded = (bits + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS
    return hashlib.blake2b(rounded.tobytes(), digest_size=8).digest()
