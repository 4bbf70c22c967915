"""The strongest wave along one or more features of scattered rows, by a fast Fourier transform."""

import math
from typing import NamedTuple

import numpy as np

JITTER = 0.15  # of a step, as of months that are counted in days
FINEST = 1e-7  # step of a grid, as a share of its span
FEW = 2.0  # periods, which a trend can imitate and evolution finds by itself
SLOW = 0.7  # the fewest, where a slow wave is wanted
PROMINENCE = 1.5  # of a line, over what a trend leaks
LEAST_VALUES = 5
TAIL, WHOLE_SPAN = 20, 1.1  # one in so many values is cut from each end; the factor that makes up
LARGEST_SPAN, FARTHEST_BIN = 1e280, 1e15  # which keep the numbers in range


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
    """Puts the values u into at most `length` bins, or returns None if they can show no wave.

    On an even grid a bin is no finer than its step, so only the lowest alias is seen.
    """
    distinct = np.unique(u)
    if len(distinct) < LEAST_VALUES or not np.isfinite(np.ptp(distinct)):
        return None
    tail = len(distinct) // TAIL  # a few far values must not coarsen the bins
    span = WHOLE_SPAN * (distinct[-1 - tail] - distinct[tail])
    if not 1 / LARGEST_SPAN < span < LARGEST_SPAN:
        return None
    step = padding * span / length
    if (grid_step := _grid_step(distinct)) > step / 2:
        step = grid_step
        points = np.ptp(distinct) / step
        # The next power of two above twice the padded grid is bins enough.
        length = min(length, 2 ** int(2 * padding * points).bit_length())
    places = np.minimum((u - distinct[0]) / step + 0.5, FARTHEST_BIN)
    return Axis(places.astype(np.int64) % length, length, step, length * step / span)


def _grid_step(distinct: np.ndarray) -> float:
    """Returns the step of the even grid on which sorted values lie, or 0. They may skip points."""
    gaps = np.diff(distinct)
    if len(gaps) < 2 or not gaps.min() > FINEST * gaps.sum():
        return 0.0
    steps = np.round(gaps / gaps.min())
    step = float(gaps.sum() / steps.sum())
    return step if np.abs(gaps / step - steps).max() < JITTER else 0.0


def strongest(axes: list[Axis], residuals: np.ndarray, carrier: np.ndarray, slow: bool) -> Peak:
    """Finds the wave that, times the carrier, explains most of the residuals.

    With `slow`, it may have less than a few periods.
    """
    shape = [along.length for along in axes]
    places = np.ravel_multi_index([along.bins for along in axes], shape)
    signal = residuals * carrier
    unit = np.abs(signal).max() or 1.0
    # The rows are summed into their bins, scaled so that single precision holds them.
    grid = np.bincount(places, signal / unit, math.prod(shape)).astype(np.float32).reshape(shape)
    sizes = np.abs(np.fft.rfftn(grid))
    at = np.array(np.unravel_index(sizes.argmax(), sizes.shape))
    lines = np.where(2 * at > shape, at - shape, at)  # the upper half are negative frequencies
    periods = np.abs(lines) / [along.per_period for along in axes]
    if periods.max() < (SLOW if slow else FEW):
        if len(axes) > 1 or not (line := _above_trend(sizes, axes[0])):
            return Peak(0.0, ())
        at = lines = np.array([line])
    frequencies = 2 * np.pi * lines / [along.length * along.step for along in axes]
    # Schuster's periodogram: a wave of this frequency explains 2·|Σ signal·exp(iωu)|² / Σ carrier².
    power = 2 * (float(sizes[*at]) * unit) ** 2 / (carrier @ carrier)
    return Peak(power, tuple(frequencies))


def _above_trend(sizes: np.ndarray, along: Axis) -> int:
    """Returns the strongest fast line if it stands out from a trend, and else 0.

    A trend leaks into all frequencies, less and less, so a true line is above the lower ones.
    """
    low = int(FEW * along.per_period) + 1
    if len(sizes) <= low:
        return 0
    line = low + int(sizes[low:].argmax())
    # The leak is the strongest line from half this frequency to a little below it.
    leak = sizes[line // 2 : line - low // 2].max(initial=0)
    return line if sizes[line] >= PROMINENCE * leak and line >= PROMINENCE * low else 0
