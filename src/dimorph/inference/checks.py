"""Tests of a formula's errors: for a trend, for a growing spread, and for correlation in time."""

import math

import numpy as np

from dimorph.formula.tree import columns_in
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.linear_algebra import TINY
from dimorph.inference.smooth.sample import MOST_ROWS, ranks
from dimorph.model.model import Check

SURPRISE = 0.002  # the chance below which a test fails
PROBED_ROWS = 1024
LEAST_ROWS = 8
LEAST_IN_A_SERIES = 20  # rows
EVEN = 0.8  # one correlation between neighbours presumes even steps
MOST_ORDERS = 8  # variables, that are tried as the time
FINDINGS = {
    "trend": "Neighbouring rows err alike, so the formula misses a part of the trend.",
    "lack of fit": "The formula misses the means of the replicates by more than their scatter "
    "allows.",
    "spread": "The errors grow with the value, more than the noise allows for.",
    "correlation": "Errors that follow each other are alike, so the standard errors are too small.",
}


def _errors(fit: Fit, fitter: Fitter) -> tuple[np.ndarray, np.ndarray]:
    """The mean readings, and the errors in units of the noise. An outlier's is NaN."""
    means = fitter.likelihood.expected(fitter.values(fit.tree))
    errors, noise = fitter.likelihood.y - means, fit.residuals.noise
    if fitter.space.precision or not fitter.data.weights_count:
        errors = errors * np.sqrt(fitter.shares)
    if noise.absolute:
        errors = errors / noise.at(means)
    if fit.residuals.factors is not None:
        errors[fit.residuals.factors[: fitter.count] == 0] = np.nan
    return means, errors


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + TINY))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of the pairs that are finite."""
    kept = np.isfinite(first + second)
    if not kept.any():
        return 0.0
    return _cosine(first[kept] - first[kept].mean(), second[kept] - second[kept].mean())


def _chance(correlation: float, pairs: float) -> float:
    """Of one as large. By chance alone it is about normal, with the variance 1/pairs."""
    return math.erfc(correlation * math.sqrt(pairs / 2)) / 2


def _check(name: str, statistic: float, chance: float) -> Check:
    passed = chance >= SURPRISE
    return Check(name, statistic, chance, passed, "" if passed else FINDINGS[name])


def _correlation_check(name: str, correlation: float, pairs: float) -> Check:
    return _check(name, correlation, _chance(correlation, pairs))


def _series(errors: np.ndarray, fitter: Fitter, evenness: float = 0.0) -> np.ndarray | None:
    """Pairs of successive rows in a group, along the variable where they err most alike.

    A time takes no value twice in a group, and most of its steps are `evenness` of the usual one.
    """
    columns, best, found = fitter.data.columns(fitter.picks), -math.inf, None
    has_groups = len(columns) > len(fitter.space.box)
    groups = columns[-1] if has_groups else np.zeros(fitter.count)
    for times in columns[fitter.space.varying[:MOST_ORDERS]]:
        order = np.lexsort((times, groups))
        pairs = np.array([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]
        steps = times[pairs[1]] - times[pairs[0]]
        is_time = len(steps) >= LEAST_IN_A_SERIES and steps.min() > 0
        if is_time and np.quantile(steps, 0.25) >= evenness * np.median(steps):
            correlation = _correlation(*errors[pairs[:, :MOST_ROWS]])
            best, found = (correlation, pairs) if correlation > best else (best, found)
    return found


@np.errstate(all="ignore")
def autoregressive_pairs(fit: Fit, fitter: Fitter) -> np.ndarray | None:
    """The rows that follow each other in time, if each error is in part the one before it.

    A smooth curve that the formula misses makes errors alike too, but then the error before the
    last one matters as well (Box and Jenkins 1970, 6.2).
    """
    errors = np.nan_to_num(_errors(fit, fitter)[1])
    if (pairs := _series(errors, fitter, EVEN)) is None:
        return None
    before, after = errors[pairs]
    slope = before @ after / (before @ before)
    # What the error in the middle leaves of the one after it, and of the one before it.
    partial = _correlation((after - slope * before)[1:], (before - slope * after)[:-1])
    is_correlated = _chance(_correlation(before, after), len(after)) < SURPRISE
    has_memory = _chance(abs(partial), len(after)) < SURPRISE
    return pairs if is_correlated and not has_memory else None


@np.errstate(all="ignore")
def checks_of(fit: Fit, fitter: Fitter) -> list[Check]:
    """Where the noise is known to be correlated, they test what is new in each error."""
    means, errors = _errors(fit, fitter)
    if np.isfinite(errors).sum() < LEAST_ROWS or fit.error <= fitter.data.rounding:
        return []
    pairs = _series(errors, fitter)
    if pairs is not None and (correlation := fit.residuals.noise.correlation):
        errors[pairs[1]] -= correlation * errors[pairs[0]]
    growth = _correlation(*ranks(np.abs([means, np.nan_to_num(errors)])[:, :MOST_ROWS]))
    checks = [_trend(fit, fitter, errors), *_lack_of_fit(fit, fitter)]
    if not fit.residuals.noise.is_lopsided and fitter.space.is_scalar:
        checks.append(_correlation_check("spread", growth, min(fitter.count, MOST_ROWS)))
    if pairs is not None:
        before, after = errors[pairs[:, :MOST_ROWS]]
        checks.append(_correlation_check("correlation", _correlation(before, after), len(after)))
    return checks


def _trend(fit: Fit, fitter: Fitter, errors: np.ndarray) -> Check:
    """Whether the mean error at a point is like that at its nearest neighbour."""
    rows = np.flatnonzero(np.isfinite(errors))[: 2 * MOST_ROWS]
    hashes = fitter.data.point_hashes(fitter.picks[rows])
    _, firsts, points = np.unique(hashes, return_index=True, return_inverse=True)
    shares = fitter.shares[rows]
    means = np.bincount(points, errors[rows] * shares) / np.bincount(points, shares)
    varying = fitter.space.varying.tolist()
    used = sorted(columns_in(fit.tree) & {*varying}) or varying[:MOST_ORDERS]
    neighbours = _nearest(ranks(fitter.rows.inputs[used][:, rows[firsts]]).T)
    correlation = _cosine(means[: len(neighbours)], means[neighbours])
    return _correlation_check("trend", correlation, len(neighbours) / 2)  # many pairs are met twice


def _nearest(points: np.ndarray) -> np.ndarray:
    """For each of the first points. Ties go by chance, so that no one point serves for many."""
    points = points + 1e-5 * np.random.default_rng(0).random(points.shape)
    distances = points[:PROBED_ROWS] @ (-2 * points.T)
    distances += (points**2).sum(axis=1)
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(axis=1)


def _lack_of_fit(fit: Fit, fitter: Fitter) -> list[Check]:
    """The F test of the replicates' means against their scatter (Draper and Smith 1998, 2.1)."""
    if not fitter.data.has_replicates:
        return []
    from scipy.special import fdtrc

    problem, rows = fitter.problem(fit.tree), slice(fitter.count)
    if not fitter.likelihood.precision(problem, fit.parameters):
        return []
    errors, weights = (problem.rows.target - problem.values())[rows], problem.factors[rows] ** 2
    kept = weights > 0
    errors, weights = errors[kept], weights[kept]
    points = np.unique(fitter.data.point_hashes(fitter.picks[kept]), return_inverse=True)[1]
    means = np.bincount(points, weights * errors) / np.bincount(points, weights)
    pure, missed = weights @ (errors - means[points]) ** 2, weights @ means[points] ** 2
    between = len(means) - fit.parameters
    within = fitter.data.readings(fitter.picks[kept]) - len(means)
    if min(between, within) < 1 or not pure > 0:
        return []
    ratio = float(missed / between / (pure / within))
    return [_check("lack of fit", ratio, float(fdtrc(between, within, ratio)))]
