"""Intervals, which average over the rivals and their constants."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dimorph.model.derived import student
from dimorph.model.model import Rival, unmet_share
from dimorph.model.noise import STUDENT_FREEDOM, TWEEDIE_POWER, VARIANCES, Noise
from dimorph.model.rival_values import Labels, OnRows, blocks, group_codes, lengths

NEGLIGIBLE = 0.004  # a rival's probability
UNMET_WIDTH = 1.5  # times that of the chosen formula's band
_TINY = 1e-9
_HALVINGS = 12
_WILD = 1e9  # times the chosen formula's width
# 1/(1 + exp(-a*z - b*z**3)) is the normal distribution function to 2e-4, and ten times as quick.
_LINEAR, _CUBIC = 1.5976, 0.070566


def _bounds(on: OnRows, level: float, reading: bool, is_unmet: bool = False) -> NDArray:
    """Its lower bound, its value and its upper bound, by Student's t.

    The forms that the search did not meet are taken to lie about this one, but more widely.
    """
    values, noise, freedom = on.values, on.rival.noise, on.rival.freedom
    scatter = noise.at(values)
    spread = np.fmax(lengths(on.changes), math.sqrt(on.rival.leverage) * scatter)
    spread *= UNMET_WIDTH if is_unmet else 1.0
    if reading:  # outliers use up some of the share that may fall outside
        level = min(level / (1 - noise.outlier_share), (3 + level) / 4)
        freedom = min(freedom, STUDENT_FREEDOM) if noise.kind == "student" else freedom
    t = student(freedom, level) * np.array([[-1.0], [1.0]])
    deviation = np.hypot(spread, scatter) if reading else spread
    if noise.kind in VARIANCES:
        widening = t[1] / student(math.inf, level)
        means = values - noise.origin
        ends = noise.origin + _skewed(noise, means, deviation * widening, level, reading)
    elif noise.is_transformed:
        # Up to half the value, the curve's doubt is a factor, as the noise is. The rest is added.
        factor = np.minimum(spread / scatter, 0.5 / noise.relative)
        centre = noise.median(values) if reading else values
        away = noise.moved(centre, t * np.sqrt(reading + factor**2)) - centre
        rest = spread * np.sqrt(np.fmax(1 - (factor * scatter / spread) ** 2, 0))
        away = np.copysign(np.hypot(away, t * rest), t) if (rest > 1e-7 * spread).any() else away
        ends = centre + away
    else:
        ends = values + t * deviation
    return np.array([ends[0], values, ends[1]])


def _skewed(
    noise: Noise, mean: NDArray, deviation: NDArray, level: float, reading: bool
) -> NDArray:
    """The bounds of the beta or the gamma distribution with this mean and deviation.

    A reading may also be exactly at an end, as often as its family has it.
    """
    from scipy.special import betaincinv, gammaincinv

    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    if noise.kind == "binomial":
        mean = mean.clip(_TINY, 1 - _TINY)
        trials = np.maximum(mean * (1 - mean) / (deviation**2 + _TINY**2), 1 + _TINY)
        low, high = betaincinv(mean * (trials - 1), (1 - mean) * (trials - 1), tails)
        low[reading & ((1 - mean) ** trials > tails[0])] = 0
        high[reading & (mean**trials > tails[0])] = 1
        return np.array([low, high])
    mean = np.maximum(mean, _TINY * noise.absolute)
    shape, zeros = (mean / np.maximum(deviation, _TINY * mean)) ** 2, np.zeros(len(mean))
    if reading and noise.kind == "tweedie":
        zeros = np.exp(-shape / (2 - TWEEDIE_POWER))
    elif reading and noise.kind != "gamma":  # the negative binomial's
        excess = np.maximum(mean / shape - 1, _TINY)
        zeros = np.exp(-mean * np.log1p(excess) / excess)
    # The other readings have the moments that are left.
    rest = np.maximum(1 - zeros, _TINY)
    shape = 1 / np.maximum((1 + 1 / shape) * rest - 1, _TINY)
    return gammaincinv(shape, np.maximum(tails - zeros, 0) / rest) * mean / rest / shape


def likely(rivals: Sequence[Rival]) -> list[Rival]:
    """Those that an interval is made of."""
    return [rivals[0], *(rival for rival in rivals[1:] if rival.probability > NEGLIGIBLE)]


@np.errstate(all="ignore")
def interval(
    rivals: Sequence[Rival], X: NDArray, level: float, noise: bool, labels: Labels = None
) -> tuple[NDArray, NDArray]:
    """For a new reading at each row or, without `noise`, for the curve."""
    student(1, level)  # which refuses a wrong level
    unmet, rivals, ends = unmet_share(rivals), likely(rivals), np.empty((2, len(X)))
    probabilities = np.array([*(rival.probability for rival in rivals), unmet])
    for rows, block in blocks(rivals, X, group_codes(rivals, labels, len(X))):
        bounds = [_bounds(on, level, noise) for on in block]
        if unmet > NEGLIGIBLE:
            bounds.append(_bounds(block[0], level, noise, is_unmet=True))
        mixed = _mixed(np.array(bounds), probabilities, level) if bounds[1:] else bounds[0][::2]
        ends[:, rows] = _within_limits(mixed, bounds[0], rivals[0].noise)
    return ends[0], ends[1]


def _within_limits(ends: NDArray, chosen: NDArray, noise: Noise) -> tuple[NDArray, NDArray]:
    """Those of the target, wherever the printed formula keeps to them. It is never outside."""
    (low, high), (chosen_low, values, chosen_high) = ends, chosen
    if noise.is_nonnegative:
        low = np.where((np.minimum(low, chosen_low) <= 0) & (values >= 0), 0.0, low)
    most = noise.range[1]
    high = np.where((np.maximum(high, chosen_high) >= most) & (values <= most), most, high)
    return np.minimum(low, values), np.maximum(high, values)


def _mixed(bounds: NDArray, probabilities: NDArray, level: float) -> NDArray:
    """The quantiles of a mixture of two-piece normals, one through each rival's bounds."""
    low, middle, high = bounds[0]
    unit = np.maximum(high - low, 1e-12 * np.abs(middle) + 1e-300)
    scaled = ((bounds - middle) / unit).clip(-_WILD, _WILD).astype(np.float32)
    defined = ~np.isnan(scaled).any(axis=1)
    weights = (probabilities[: len(bounds), None] * defined).astype(np.float32)
    weights /= weights.sum(axis=0)
    if not defined.all():
        scaled = np.where(defined[:, None], scaled, scaled[0])
    lows, middles, highs = scaled.transpose(1, 0, 2)
    tail = (1 - level) / 2
    lower = _lower_quantile(lows, middles, highs, weights, tail)
    upper = -_lower_quantile(-highs, -middles, -lows, weights, tail)
    return middle + unit * np.array([lower, upper])


def _lower_quantile(
    low: NDArray, middle: NDArray, high: NDArray, weights: NDArray, tail: float
) -> NDArray:
    """By bisection, on a scale that keeps one wild rival from costing all the digits."""
    z = float(max(np.roots([_CUBIC, 0, _LINEAR, np.log(tail / (1 - tail))]).real))
    down, up = z / np.maximum(middle - low, 1e-20), z / np.maximum(high - middle, 1e-20)
    left = np.arcsinh(low.min(axis=0))
    step = (np.arcsinh(low.max(axis=0)) - left) / 2
    for _ in range(_HALVINGS):
        short = middle - np.sinh(left + step)
        short = np.maximum(short, 0) * down + np.minimum(short, 0) * up
        odds = np.exp((short * (_LINEAR + _CUBIC * short * short)).clip(-60, 60))
        left += step * ((weights / (1 + odds)).sum(axis=0) < tail)
        step /= 2
    return np.sinh(left + step)
