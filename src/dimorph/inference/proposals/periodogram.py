"""The strongest wave along one or more features of scattered rows, by a fast Fourier transform."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dimorph.inference.aliases import grid_of

JITTER = 0.15  # of a step, as of months that are counted in days
FEW = 2.0  # periods, which a trend can imitate and evolution finds by itself


class Axis(NamedTuple):
    """A feature in bins. They wrap around, which changes no phase."""

    bins: np.ndarray
    length: int
    step: float
    per_period: float  # lines of the spectrum, for each period more over the rows


class Peak(NamedTuple):
    power: float  # the fall in the squared error
    frequencies: tuple[float, ...]  # in radians


def axis(u: np.ndarray, length: int, padding: int = 4) -> Axis | None:
    """A bin is no finer than an even grid, so of its aliases only the lowest is seen."""
    distinct = np.unique(u)
    if len(distinct) < 5 or not np.isfinite(distinct[-1] - distinct[0]):
        return None
    tail = len(distinct) // 20
    span = 1.1 * (distinct[-1 - tail] - distinct[tail])
    if not 1e-280 < span < 1e280:
        return None
    step = padding * span / length
    if (grid := grid_of(distinct, JITTER)) and grid.step > step / 2:
        step, points = grid.step, (distinct[-1] - distinct[0]) / grid.step
        length = min(length, 1 << int(2 * padding * points).bit_length())
    places = np.minimum((u - distinct[0]) / step + 0.5, 1e15)
    return Axis(places.astype(np.int64) % length, length, step, length * step / span)


def strongest(axes: list[Axis], residuals: np.ndarray, carrier: np.ndarray, slow: bool) -> Peak:
    """Of the waves that multiply the carrier. A `slow` one may have less than a few periods."""
    shape = [along.length for along in axes]
    places = np.ravel_multi_index([along.bins for along in axes], shape)
    signal = residuals * carrier
    unit = np.abs(signal).max() + 1e-300
    grid = np.bincount(places, signal / unit, math.prod(shape)).astype(np.float32).reshape(shape)
    sizes = np.abs(np.fft.rfftn(grid))
    at = np.unravel_index(sizes.argmax(), sizes.shape)
    periods = max(min(k, a.length - k) / a.per_period for k, a in zip(at, axes, strict=True))
    if periods < (0.7 if slow else FEW):
        if len(axes) > 1 or len(sizes) <= (low := int(FEW * axes[0].per_period) + 1):
            return Peak(0.0, ())
        # A trend leaks into all frequencies, less and less, so a line stands above lower ones.
        at = (k := low + sizes[low:].argmax(),)
        if sizes[k] < 1.5 * sizes[k // 2 : k - low // 2].max(initial=0) or k < 1.5 * low:
            return Peak(0.0, ())
    turns = [
        (k / along.length + 0.499999) % 1 - 0.499999 for k, along in zip(at, axes, strict=True)
    ]
    frequencies = (2 * np.pi * turn / along.step for turn, along in zip(turns, axes, strict=True))
    return Peak(2 * (float(sizes[at]) * unit) ** 2 / (carrier @ carrier), tuple(frequencies))
