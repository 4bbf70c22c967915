"""Tests of a formula: for a trend, spread or correlation in its errors, and for a memorized row."""

import math

import numpy as np
import scipy  # which loads `special` only when it is used

from dimorph.formula.tree import columns_in
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.linear_algebra import cosine, finite, group_means, leverages
from dimorph.inference.smooth.sample import MOST_ROWS, ranks
from dimorph.model.model import Check

SURPRISE = 0.002  # the chance below which a test fails
PROBED_ROWS = 1024
LEAST_ROWS = 8
LEAST_IN_A_SERIES = 20  # rows
EVEN = 0.8  # one correlation between neighbours presumes even steps
MOST_ORDERS = 8  # variables, that are tried as the time
JITTER = 1e-5  # of the ranks, so that ties go by chance and no one point is the nearest to many
FINDINGS = {
    "trend": "Neighbouring rows err alike, so the formula misses a part of the trend.",
    "lack of fit": "The formula misses the means of the replicates by more than their scatter "
    "allows.",
    "spread": "The errors grow with the value, more than the noise allows for.",
    "correlation": "Errors that follow each other are alike, so the standard errors are too small.",
}

FAINT = 1e-6  # of an effect: less is as good as none


def checks_of(fit: Fit, fitter: Fitter) -> list[Check]:
    """Returns the tests that apply. Under correlated noise they test what is new in an error."""
    means, errors = _errors(fit, fitter)
    if np.isfinite(errors).sum() < LEAST_ROWS or fit.error <= fitter.data.rounding:
        return []
    pairs, noise = _series(errors, fitter), fit.residuals.noise
    # What is new in an error is e[t] - ρ·e[t - 1]. Row 0 of the pairs has the earlier rows.
    if pairs is not None and noise.correlation:
        errors[pairs[1]] -= noise.correlation * errors[pairs[0]]
    checks = [_trend(fit, fitter, errors), *_lack_of_fit(fit, fitter)]
    if not noise.is_lopsided and fitter.space.is_scalar:
        # Spearman's correlation of the size of the value with that of the error.
        sizes = np.abs([means, np.nan_to_num(errors)])
        checks.append(_pearson("spread", *ranks(sizes[:, :MOST_ROWS])))
    if pairs is not None:
        checks.append(_pearson("correlation", *errors[pairs[:, :MOST_ROWS]]))
    return checks


def autoregressive_pairs(fit: Fit, fitter: Fitter) -> np.ndarray | None:
    """Returns the rows that follow each other in time, if each error is in part the one before it.

    A smooth curve that the formula misses makes errors alike too, but then the error before the
    last one matters as well (Box and Jenkins 1970, 6.2).
    """
    errors = np.nan_to_num(_errors(fit, fitter)[1])
    if (pairs := _series(errors, fitter, EVEN)) is None:
        return None
    before, after = errors[pairs]
    slope = before @ after / (before @ before)  # of the regression of each error on the one before
    # What the error in the middle leaves of the one after it, and of the one before it.
    partial = _correlation((after - slope * before)[1:], (before - slope * after)[:-1])
    is_correlated = _chance(_correlation(before, after), len(after)) < SURPRISE
    has_memory = _chance(abs(partial), len(after)) < SURPRISE
    return pairs if is_correlated and not has_memory else None


def _errors(fit: Fit, fitter: Fitter) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean readings, and the errors in units of the noise. An outlier's is NaN."""
    means = fitter.likelihood.expected(fitter.values(fit.tree))
    errors, noise = fitter.likelihood.y - means, fit.residuals.noise
    if fitter.space.precision or not fitter.data.weights_count:
        errors *= np.sqrt(fitter.shares)
    if noise.absolute:
        errors /= noise.at(means)
    if fit.residuals.factors is not None:
        errors[fit.residuals.factors == 0] = np.nan
    return means, errors


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Pearson's correlation of the pairs that are finite."""
    kept = np.isfinite(first + second)  # a sum is finite only if both terms are
    first, second = first[kept], second[kept]
    return cosine(first - first.mean(), second - second.mean()) if kept.any() else 0.0


def _chance(correlation: float, pairs: float) -> float:
    """Returns the chance of so large a correlation, which is normal with the variance 1/pairs."""
    return math.erfc(correlation * math.sqrt(pairs / 2)) / 2


def _check(name: str, statistic: float, chance: float) -> Check:
    """Returns the record of a test, with its finding if it fails."""
    passed = chance >= SURPRISE
    return Check(name, statistic, chance, passed, "" if passed else FINDINGS[name])


def _pearson(name: str, first: np.ndarray, second: np.ndarray) -> Check:
    """Tests for a positive correlation."""
    correlation = _correlation(first, second)
    return _check(name, correlation, _chance(correlation, len(first)))


def _series(errors: np.ndarray, fitter: Fitter, evenness: float = 0.0) -> np.ndarray | None:
    """Returns pairs of successive rows in a group, along the time in which they err most alike.

    A time takes no value twice in a group, and most of its steps are `evenness` of the usual one.
    """
    columns, found = fitter.data.columns(fitter.picks), []
    # A column beyond the inputs holds the groups' codes.
    groups = columns[-1] if len(columns) > len(fitter.space.box) else np.zeros(fitter.count)
    for times in columns[fitter.space.varying[:MOST_ORDERS]]:
        order = np.lexsort((times, groups))  # by group, and within it by time
        # Row 0 has the earlier of each pair and row 1 the later. No pair spans two groups.
        pairs = np.array([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]
        steps = times[pairs[1]] - times[pairs[0]]
        is_time = len(steps) >= LEAST_IN_A_SERIES and steps.min() > 0
        if is_time and np.quantile(steps, 0.25) >= evenness * np.median(steps):
            found.append(pairs)
    return max(found, key=lambda pairs: _correlation(*errors[pairs[:, :MOST_ROWS]]), default=None)


def _trend(fit: Fit, fitter: Fitter, errors: np.ndarray) -> Check:
    """Tests whether the mean error at a point is like that at its nearest neighbour, by ranks."""
    rows = np.flatnonzero(np.isfinite(errors))[: 2 * MOST_ROWS]
    # Replicates are one point: `firsts` has a row for each point, and `codes` each row's point.
    _, firsts, codes, _ = np.unique_all(fitter.data.points(fitter.picks[rows]))
    means = group_means(codes, errors[rows], fitter.shares[rows])
    varying = fitter.space.varying.tolist()
    used = sorted(columns_in(fit.tree) & {*varying}) or varying[:MOST_ORDERS]
    points = ranks(fitter.rows.inputs[used][:, rows[firsts]]).T
    points += JITTER * np.random.default_rng(0).random(points.shape)
    # The squared distances, less what is the same along a row.
    distances = points[:PROBED_ROWS] @ (-2 * points.T)
    distances += (points**2).sum(axis=1)
    np.fill_diagonal(distances, np.inf)
    correlation = cosine(means[:PROBED_ROWS], means[distances.argmin(axis=1)])
    return _check("trend", correlation, _chance(correlation, len(distances) / 2))  # pairs repeat


def _lack_of_fit(fit: Fit, fitter: Fitter) -> list[Check]:
    """Tests the replicates' means against their scatter, by F (Draper and Smith 1998, 2.1)."""
    problem = fitter.problem(fit.tree)
    if not (fitter.data.has_replicates and fitter.likelihood.precision(problem, fit.parameters)):
        return []
    kept = problem.factors**2 > 0
    errors, weights = (problem.rows.target - problem.values())[kept], problem.factors[kept] ** 2
    points = fitter.data.points(fitter.picks[kept])
    means = group_means(points, errors, weights)
    scatter, missed = weights @ (errors - means[points]) ** 2, weights @ means[points] ** 2
    # The degrees of freedom of the two sums of squares. F is the ratio of their mean squares.
    between = len(means) - fit.parameters
    within = fitter.data.readings(fitter.picks[kept]) - len(means)
    if min(between, within) < 1 or not scatter > 0:
        return []
    ratio = float(missed / between / (scatter / within))
    return [_check("lack of fit", ratio, float(scipy.special.fdtrc(between, within, ratio)))]


def memorizes(problem: LeastSquares, factors: np.ndarray | None = None) -> bool:
    """Returns whether some change of the constants moves one row alone, whose leverage is 1."""
    real = (problem.rows.weights if factors is None else factors) > 0  # the rows that count
    # A parameter that moves rows across a jump is left out, since its slopes do not show that.
    slopes = np.delete(problem.slopes()[:, real], [*problem.stepped], axis=0)
    if not len(slopes) or real.sum() <= 2:
        return False
    # A row where the law is 0 must not outweigh the others.
    slopes /= np.abs(problem.values()[real]) + np.abs(slopes).max(axis=0)
    return bool(leverages(finite(slopes), FAINT).max() > 1 - FAINT)
