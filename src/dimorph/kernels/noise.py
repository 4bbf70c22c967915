"""The normal noise that explains a formula's residuals best: its growth, outliers and shared part.

Errors are measured between asinh(y/knee) and asinh(f/knee), the "transform both sides" of Carroll
and Ruppert (1988). They are then absolute below the knee, and relative or log-normal above it.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.jit import helper, inlined, int64, kernel
from dimorph.kernels.simd import maths
from dimorph.kernels.simd.lanes import (
    STRIDE,
    Lanes,
    address,
    any_lane,
    copysign,
    fabs,
    load,
    muladd,
    splat,
    sqrt,
    store,
    total,
    where,
)
from dimorph.kernels.workspace import Record, record_type

TRANSFORM = record_type(
    knee=float,  # infinite for absolute noise
    variance=float,  # of the transformed target
    floor=float,  # a smaller variance of the errors is rounding
    cost=(float, 2),  # its prior and its Jacobian: on the first `TRIAL_ROWS` rows, and on all
)
TRIAL_ROWS = 1024  # on which the transforms compete; the two best then get all rows
STEEPEST = 10.0  # a row's slope counts for at most so many times its secant
LINEAR = 0.02  # below this distance, the transform is as good as a straight line

MOST_OUTLIERS = 0.2  # of the rows
USUAL_OUTLIERS = 0.05  # their mean share, where there are any
LEAST_INLIERS = 4.5  # rows
FIRST_CUT = 4.9  # variances, beyond which a row is suspect
MOST_TIERS = 10  # of outliers, of which the larger hide the smaller
TIER_SQUARES, TIER_ROWS = 0.5, 0.75  # a tier must leave less of the squares, and more of the rows
MOST_CROSSINGS = 5  # iterations for the limit between the two densities
NO_READINGS = 1e-9  # a count that is only rounding
OUTLIER_COST = 2.0  # nats, for there being any
LEANING = 4.0  # nats, for there being an end that they favour
PROBED = 8  # rows, whose neighbours are looked at
SMOOTH = 0.2  # variances: three in four of the squared steps between noisy neighbours are more
FAR = 4.0  # variances, for a neighbour's squared error
GROSS = 100.0  # the ratio of two squared errors, of which the less is negligible
FARTHER, NEARER = 1.01, 0.99  # the ratios of two distances, between which they tie

LEAST_WITHIN = 1e-14  # of the squares: what rounding leaves within the points
SHARED_COST = 2.5  # nats, for there being a shared error
# Nats for an error that claims all of the target's variance: inputs are chosen because they matter.
CLAIM_COST = 8.0


class Readings(NamedTuple):
    """`y`, `counts`, `roots` and `errors` are padded to the vector width with zeros."""

    rows: int
    y: np.ndarray
    counts: np.ndarray  # how many readings each row stands for
    roots: np.ndarray  # the square root of each one's precision
    points: np.ndarray  # equal for rows with the same inputs; empty if none repeat
    ranks: np.ndarray  # for each variable, each row's, in [0, 1); empty if none may be an outlier
    errors: np.ndarray  # scratch
    sums: np.ndarray  # scratch: each point's weight and weighted error


@inlined
def _distance(y: Lanes, residual: Lanes, knee: float) -> Lanes:
    """Returns asinh(y/knee) - asinh(f/knee), with one logarithm."""
    if knee == math.inf:
        return residual
    middle = y - 0.5 * residual
    near = residual / sqrt(knee * knee + middle * middle)  # the residual times asinh's slope
    if not any_lane(fabs(near) > LINEAR):  # which also keeps the digits of a small residual
        return near
    f = y - residual
    # |asinh(y/knee)| is log(a/knee), so the distance is log(a/b), or log(ab/knee²) across 0.
    a, b = fabs(y) + sqrt(knee * knee + y * y), fabs(f) + sqrt(knee * knee + f * f)
    same_sign = y * f > 0.0
    far = maths.log(where(same_sign, a, a * b) / where(same_sign, b, knee * knee))
    return where(fabs(near) > LINEAR, copysign(far, residual), near)


@helper
def _within(data: Readings, rows: int, limit: float) -> tuple[float, float]:
    """Returns the count and the sum of the squared errors that are within the limit."""
    count = squares = splat(0.0)
    for at in range(0, 8 * rows, STRIDE):
        error = load(address(data.errors) + at)
        square = error * error
        kept = where(square > limit, 0.0, load(address(data.counts) + at))
        count = count + kept
        squares = muladd(kept, square, squares)
    return total(count), total(squares)


@helper
def _lean_to_an_end(data: Readings, rows: int, limit: float) -> bool:
    """Returns whether the outliers gather toward one end of some variable's range."""
    for ranks in data.ranks:
        found, lean = 0, 0.0
        for i in range(rows):
            if data.errors[i] ** 2 > limit:
                found += 1
                lean = lean + ranks[i] - 0.5
        # A mean rank has the variance 1/(12 found), so this is half of its z².
        if 6.0 * lean * lean / max(found, 1) > LEANING + math.log(len(data.ranks)):
            return True
    return False


@helper
def _nearest(data: Readings, rows: int, row: int) -> int:
    """Returns a row's nearest neighbour by the ranks, and of two the one that errs more."""
    nearest, least = row, math.inf
    for i in range(rows):
        distance = 0.0
        for j in range(len(data.ranks)):
            distance += abs(data.ranks[j, i] - data.ranks[j, row])
        tied = distance < FARTHER * least and abs(data.errors[i]) > abs(data.errors[nearest])
        if i != row and (distance < NEARER * least or tied):
            nearest, least = i, distance
    return nearest


@helper
def _have_company(data: Readings, rows: int, limit: float, variance: float) -> bool:
    """Returns whether most outliers have a neighbour that is one too, or errs far the same way."""
    probed = accompanied = 0
    for i in range(rows):
        square = data.errors[i] ** 2
        if square > limit and probed < PROBED:
            beside = data.errors[_nearest(data, rows, i)]
            is_far = beside**2 > max(FAR * variance, square / GROSS)
            accompanied += beside**2 > limit or (is_far and beside * data.errors[i] > 0)
            probed += 1
    return 2 * accompanied > probed


@helper
def _end_a_trend(data: Readings, rows: int, limit: float, variance: float) -> bool:
    """Returns whether the errors are a smooth curve, with no outlier far beyond it."""
    for i in range(rows):
        if data.errors[i] ** 2 > GROSS * limit:
            return False
    smooth = 0
    for i in range(min(rows, PROBED)):
        step = data.errors[i] - data.errors[_nearest(data, rows, i)]
        smooth += step * step < SMOOTH * variance
    return smooth >= PROBED - 2  # two of the probed rows may be rough


@helper
def _outliers(
    data: Readings, rows: int, count: float, squares: float, transform: Record
) -> tuple[float, float, float, float]:
    """Returns the squared error beyond which a row comes from a wide Cauchy distribution.

    After it come what those rows cost, and the count and the squares of the others.
    """
    kept, rest, limit = count, squares, 0.0
    wide = math.pi / 2 * transform.variance  # a normal with this variance has the Cauchy's peak
    # For a first variance, peel off the rows that are far out, tier by tier.
    for _ in range(MOST_TIERS):
        before = rest
        kept, rest = _within(data, rows, FIRST_CUT * rest / kept)
        if rest > TIER_SQUARES * before or kept < TIER_ROWS * count:
            break
    for _ in range(MOST_CROSSINGS):  # the limit is where the two densities cross
        before, variance = kept, max(rest / kept, transform.floor)
        # They cross at e² = variance*(2 log(kept/lost) + log(wide/variance)). log1p keeps the last
        # term positive.
        rarity = math.log(kept / max(count - kept, 1.0))
        limit = variance * (2.0 * rarity + math.log1p(wide / variance))
        kept, rest = _within(data, rows, limit)
        if kept == before:
            break
    lost = count - kept
    if not NO_READINGS < lost <= MOST_OUTLIERS * count or kept < LEAST_INLIERS:
        return math.inf, math.inf, count, squares
    # The cost says how many rows are lost, which ones, and what each one reads.
    # `which` is the log of a binomial coefficient, and `how_many` a geometric prior's cost.
    which = math.lgamma(count + 1.0) - math.lgamma(kept + 1.0) - math.lgamma(lost + 1.0)
    how_many = lost * math.log1p(1.0 / (USUAL_OUTLIERS * count)) + OUTLIER_COST * min(lost, 1.0)
    cost = which + how_many + 0.5 * lost * math.log(wide)
    for i in range(rows):
        square = data.errors[i] ** 2
        if square > limit:
            cost += data.counts[i] * math.log1p(square / transform.variance)
    return limit, cost, kept, rest


@helper
def _shared(
    data: Readings, rows: int, limit: float, count: float, squares: float, transform: Record
) -> tuple[float, float, float]:
    """Returns a point's variance over a reading's, the squares under it, and the cost of that.

    It is the one-way model of random effects, with the ratio from the analysis of variance.
    """
    sums = data.sums  # for each point: its precision, and its errors' weighted sum
    weight = points = between = 0.0
    for point in range(len(sums)):
        sums[point, 0] = sums[point, 1] = 0.0
    for i in range(rows):
        if data.errors[i] ** 2 <= limit:
            sums[data.points[i], 0] += data.counts[i] * data.roots[i] ** 2
            sums[data.points[i], 1] += data.counts[i] * data.roots[i] * data.errors[i]
    for point in range(len(sums)):
        precision = sums[point, 0]
        if precision > 0.0:
            points += 1.0
            weight += precision
            between += sums[point, 1] ** 2 / precision
    within = max(squares - between, LEAST_WITHIN * squares)
    # It is (F - 1) over a point's mean precision, where F is the ratio of the mean squares.
    ratio = (between / within * (count - points) / points - 1.0) * points / weight
    if not 0.0 < ratio < math.inf:
        return 0.0, squares, 0.0
    cost = SHARED_COST + CLAIM_COST * min(between / weight / transform.variance, 1.0)
    for point in range(len(sums)):
        precision = sums[point, 0]
        if precision > 0.0:
            # A point's mean error has 1 + precision*ratio times the variance that it had.
            within += sums[point, 1] ** 2 / precision / (1.0 + precision * ratio)
            cost += 0.5 * math.log1p(precision * ratio)
    return ratio, within, cost


@inlined
def _normal(count: float, squares: float, floor: float) -> float:
    """Returns minus the log-likelihood at the best variance, without its term in 2π."""
    variance = max(squares / count, floor)
    return 0.5 * (count * math.log(variance) + squares / variance)


@helper
def _fit(
    data: Readings, residuals: np.ndarray, rows: int, transform: Record
) -> tuple[float, float, float, float]:
    """Returns the cost, variance, outliers' limit and shared ratio under one transform."""
    for at in range(0, 8 * rows, STRIDE):
        y, residual = load(address(data.y) + at), load(address(residuals) + at)
        error = _distance(y, residual, transform.knee) * load(address(data.roots) + at)
        store(address(data.errors) + at, error)
    count, squares = _within(data, rows, math.inf)
    if not (squares < math.inf and count > 0.0):
        return math.inf, math.inf, math.inf, 0.0
    limit, floor = math.inf, transform.floor
    extra_cost = ratio = 0.0
    if len(data.ranks):
        edge, cost, kept, rest = _outliers(data, rows, count, squares, transform)
        # Bad readings strike anywhere. Rows that err together are a part of the law.
        if cost + _normal(kept, rest, floor) < _normal(count, squares, floor) and not (
            _lean_to_an_end(data, rows, edge)
            or _have_company(data, rows, edge, rest / kept)
            or _end_a_trend(data, rows, edge, rest / kept)
        ):
            limit, extra_cost = edge, cost
            count, squares = kept, rest
    if len(data.points):
        found, rest, cost = _shared(data, rows, limit, count, squares, transform)
        if cost + _normal(count, rest, floor) < _normal(count, squares, floor):
            ratio, squares = found, rest
            extra_cost += cost
    extra_cost += transform.cost[int64(rows == data.rows)]  # entry 1 is for all rows
    return extra_cost + _normal(count, squares, floor), max(squares / count, floor), limit, ratio


@kernel
def infer_noise(
    data: Readings, transforms: np.ndarray, residuals: np.ndarray, factors: np.ndarray
) -> tuple[float, int, float, float, float, float]:
    """Finds the best transform, with its outliers and its shared error.

    It returns the cost in nats, the transform, the variance, the outliers' limit, the shared
    ratio and the count of independent readings.
    It writes the factors on the residuals under which least squares has the cost's gradient.
    The residuals are padded as the readings are.
    """
    rows = data.rows
    best = second = 0
    least = next_least = math.inf
    for k in range(len(transforms)):
        cost = _fit(data, residuals, min(rows, TRIAL_ROWS), transforms[k])[0]
        if cost < least:
            second, next_least = best, least
            best, least = k, cost
        elif cost < next_least:
            second, next_least = k, cost
    rival = _fit(data, residuals, rows, transforms[second])[0] if rows > TRIAL_ROWS else math.inf
    cost, variance, limit, ratio = _fit(data, residuals, rows, transforms[best])
    if rival < cost:
        best = second
        cost, variance, limit, ratio = _fit(data, residuals, rows, transforms[best])

    knee, independent = transforms[best].knee, 0.0
    for i in range(rows):
        weight = data.counts[i] if data.errors[i] ** 2 <= limit else 0.0
        # Readings that share an error count for less, by the design effect.
        if ratio > 0.0:
            weight /= 1.0 + data.sums[data.points[i], 0] * ratio
        independent += weight * (1.0 + ratio * data.roots[i] ** 2)
        weight *= data.roots[i] ** 2 / variance
        if knee < math.inf:
            # The gradient is distance*slope, which is the residual times secant*slope.
            slope = 1.0 / math.sqrt(knee * knee + (data.y[i] - residuals[i]) ** 2)
            secant = data.errors[i] / (data.roots[i] * residuals[i]) if residuals[i] else slope
            weight *= secant * min(slope, STEEPEST * secant)
        factors[i] = math.sqrt(weight)
    return cost, best, variance, limit, ratio, independent
