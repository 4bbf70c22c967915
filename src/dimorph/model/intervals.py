"""Intervals, which average over the rivals and their constants."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dimorph.model.derived import student
from dimorph.model.model import Rival
from dimorph.model.noise import STUDENT_FREEDOM, TWEEDIE_POWER, VARIANCES, Noise
from dimorph.model.rival_values import Labels, OnRows, blocks, group_codes, lengths

NEGLIGIBLE = 0.004  # of the chosen formula's probability
UNMET_WIDENING = 0.5  # of a curve's doubt, if the search surely did not meet the true form
_NEARLY_NORMAL = 10  # from this shape on, the cube root of a gamma variable is nearly normal
_TINY = 1e-9
_ROUNDING = 1e-7  # of the root of a difference
_HALVINGS = 12
_WILD = 1e9  # times the chosen formula's width: the farthest that a rival's bound counts
# 1/(1 + exp(-a*z - b*z**3)) is the normal distribution function to 2e-4, and ten times as quick
# (Page 1977).
_LINEAR = 1.5976
_CUBIC = 0.070566
_SIDES = np.array([[-1.0], [1.0]])  # a row for the lower end, and one for the upper


def likely(rivals: Sequence[Rival]) -> list[Rival]:
    """Returns the rivals that an interval is made of: the chosen one, and any not negligible."""
    chosen, *others = rivals
    return [chosen, *(r for r in others if r.probability > NEGLIGIBLE * chosen.probability)]


@np.errstate(all="ignore")
def interval(
    rivals: Sequence[Rival], X: NDArray, level: float, noise: bool, labels: Labels = None
) -> tuple[NDArray, NDArray]:
    """Returns the bounds on a new reading at each row or, without `noise`, on the curve."""
    student(1, level)  # which refuses a wrong level
    rivals = likely(rivals)
    probabilities = np.array([rival.probability for rival in rivals])
    # The forms that the search did not meet are taken to lie about the rivals, but more widely.
    width = 1 + UNMET_WIDENING * (1 - probabilities.sum())
    # An approximation is chosen for its predictions, so it counts as much as any other.
    odds = np.r_[1.0, probabilities[1:] / probabilities.max()]
    ends = np.empty((2, len(X)))
    for rows, block in blocks(rivals, X, group_codes(rivals, labels, len(X))):
        # Its axes are the rival, (lower, value, upper) and the row.
        bounds = np.array([_bounds(on_rows, level, noise, width) for on_rows in block])
        mixed = _mixed(bounds, odds, level) if len(rivals) > 1 else bounds[0, ::2]
        ends[:, rows] = _within_limits(mixed, bounds[0], rivals[0].noise)
    return ends[0], ends[1]


def _bounds(on: OnRows, level: float, reading: bool, width: float) -> NDArray:
    """Returns a rival's lower bound, its value and its upper bound, by Student's t.

    The doubt about the curve is its standard error by the delta method, times `width`.
    """
    rival, values, changes = on
    noise = rival.noise
    freedom = rival.freedom
    scatter = noise.at(values)
    # The leverage is a floor on the curve's variance, as a share of the noise's.
    doubt = width * np.fmax(lengths(changes), math.sqrt(rival.leverage) * scatter)
    deviation = doubt
    if reading:
        deviation = np.hypot(doubt, scatter)
        # Outliers use up some of the share that may fall outside, up to three quarters of it.
        level = min(level / (1 - noise.outlier_share), (3 + level) / 4)
        if noise.kind == "student":
            freedom = min(freedom, STUDENT_FREEDOM)
    t = student(freedom, level)
    if noise.kind in VARIANCES:
        # Student's t over the normal quantile allows for the noise being an estimate.
        widened = deviation * t / student(math.inf, level)
        ends = noise.origin + _skewed(noise, values - noise.origin, widened, level, reading)
    elif noise.is_transformed:
        # Up to half the value, the curve's doubt is a factor, as the noise is. The rest is added.
        factor = np.minimum(doubt / scatter, 0.5 / noise.relative)  # in units of the noise
        rest = doubt * np.sqrt(np.fmax(1 - (factor * scatter / doubt) ** 2, 0))
        centre = values
        if reading:
            centre = noise.median(values)
            factor = np.sqrt(1 + factor**2)
        away = noise.moved(centre, _SIDES * t * factor) - centre
        if (rest > _ROUNDING * doubt).any():
            away = _SIDES * np.hypot(away, t * rest)
        ends = centre + away
    else:
        ends = values + _SIDES * t * deviation
    return np.array([ends[0], values, ends[1]])


def _skewed(
    noise: Noise, mean: NDArray, deviation: NDArray, level: float, reading: bool
) -> NDArray:
    """Returns the bounds of the beta or the gamma distribution with this mean and deviation.

    A reading may also be exactly at an end, as often as its family has it.
    """
    from scipy.special import betaincinv

    tail = (1 - level) / 2
    shares = (1 + _SIDES * level) / 2
    if noise.kind == "binomial":
        mean = mean.clip(_TINY, 1 - _TINY)
        # A beta distribution with a + b = n - 1 has the variance mean*(1 - mean)/n.
        trials = np.maximum(mean * (1 - mean) / (deviation**2 + _TINY**2), 1 + _TINY)
        ends = betaincinv(mean * (trials - 1), (1 - mean) * (trials - 1), shares)
        if reading:
            # These are the chances that none of n trials succeeds, and that all do.
            ends[0, (1 - mean) ** trials > tail] = 0
            ends[1, mean**trials > tail] = 1
        return ends
    mean = np.maximum(mean, _TINY * noise.absolute)
    shape = (mean / np.maximum(deviation, _TINY * mean)) ** 2  # a gamma's is mean²/variance
    if reading and noise.kind != "gamma":
        # `zeros` is the probability that a reading is exactly 0.
        if noise.kind == "tweedie":
            zeros = np.exp(-shape / (2 - TWEEDIE_POWER))
        else:  # the negative binomial's, with excess = variance/mean - 1; Poisson's at no excess
            excess = np.maximum(mean / shape - 1, _TINY)
            zeros = np.exp(-mean * np.log1p(excess) / excess)
        # The other readings have the moments that are left.
        rest = np.maximum(1 - zeros, _TINY)
        mean = mean / rest
        shape = 1 / np.maximum((1 + 1 / shape) * rest - 1, _TINY)
        shares = np.maximum(shares - zeros, 0) / rest
    return mean * _gamma_quantiles(shape, shares)


def _gamma_quantiles(shape: NDArray, shares: NDArray) -> NDArray:
    """Returns the quantiles of gamma distributions with the mean 1.

    The exact inverse is slow, so it serves only for a small shape k. Otherwise the cube root is
    normal, with the mean 1 - v and the variance v = 1/(9k) (Wilson and Hilferty 1931).
    """
    from scipy.special import gammaincinv, ndtri

    variance = 1 / (9 * shape)
    root = np.maximum(1 - variance + ndtri(shares) * np.sqrt(variance), 0)
    quantiles = root * root * root
    small = shape < _NEARLY_NORMAL
    shares = np.broadcast_to(shares, root.shape)
    quantiles[:, small] = gammaincinv(shape[small], shares[:, small]) / shape[small]
    return quantiles


def _within_limits(ends: NDArray, chosen: NDArray, noise: Noise) -> tuple[NDArray, NDArray]:
    """Keeps the ends within the target's limits where the formula is, and the formula between."""
    low, high = ends
    chosen_low, values, chosen_high = chosen
    if noise.is_nonnegative:
        low = np.where((np.minimum(low, chosen_low) <= 0) & (values >= 0), 0.0, low)
    most = noise.range[1]
    high = np.where((np.maximum(high, chosen_high) >= most) & (values <= most), most, high)
    return np.minimum(low, values), np.maximum(high, values)


def _mixed(bounds: NDArray, odds: NDArray, level: float) -> NDArray:
    """Returns the quantiles of a mixture of two-piece normals, one through each part's bounds."""
    low, middle, high = bounds[0]
    # the first part's width, never 0
    unit = np.maximum(high - low, 1e-12 * np.abs(middle) + 1e-300)
    # On this scale single precision will do, which is twice as quick.
    scaled = ((bounds - middle) / unit).clip(-_WILD, _WILD).astype(np.float32)
    # On a row where a part has no value, it gets no weight, and the first part's bounds.
    is_defined = ~np.isnan(scaled).any(axis=1)
    weights = odds[:, None].astype(np.float32) * is_defined
    weights /= weights.sum(axis=0)
    lows, middles, highs = np.where(is_defined[:, None], scaled, scaled[0]).swapaxes(0, 1)
    tail = (1 - level) / 2
    lower = _lower_quantile(lows, middles, highs, weights, tail)
    upper = -_lower_quantile(-highs, -middles, -lows, weights, tail)  # by mirroring
    return middle + unit * np.array([lower, upper])


def _lower_quantile(
    low: NDArray, middle: NDArray, high: NDArray, weights: NDArray, tail: float
) -> NDArray:
    """Returns the value below which the share `tail` of the mixture lies, on each row.

    It bisects in arcsinh of the value, which keeps one wild rival from costing all the digits.
    """
    # The z with this tail by Page's formula: a*z + b*z**3 = log((1 - tail)/tail).
    critical = float(max(np.roots([_CUBIC, 0, _LINEAR, np.log(tail / (1 - tail))]).real))
    per_unit_below = critical / np.maximum(middle - low, 1e-20)
    per_unit_above = critical / np.maximum(high - middle, 1e-20)
    # The mixture's quantile lies between the least and the greatest of the parts' own.
    left = np.arcsinh(low.min(axis=0))
    step = (np.arcsinh(low.max(axis=0)) - left) / 2
    for _ in range(_HALVINGS):
        below = middle - np.sinh(left + step)
        z = np.maximum(below, 0) * per_unit_below + np.minimum(below, 0) * per_unit_above
        # 1/(1 + odds) is a part's share below the trial value. The clip prevents overflow.
        odds = np.exp((z * (_LINEAR + _CUBIC * z * z)).clip(-60, 60))
        left += step * ((weights / (1 + odds)).sum(axis=0) < tail)
        step /= 2
    return np.sinh(left + step)
