"""The integral form about a fitted path, which is linear in any change of the rates.

A term is integrated along the path from reading to reading, and the filter weighs those integrals
by their noise. So least squares can judge hundreds of terms at once, with no derivative of data.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from dimorph.dynamics.likelihood import DRIFT, SystemFit
from dimorph.formula.evaluate import evaluate
from dimorph.inference.linear_algebra import TINY, basis_of, beyond
from dimorph.inference.links import newton_step
from dimorph.model.regimen import interpolated
from dimorph.structure.part import Hole

LARGEST_EFFECT = 1e150  # of a term that is of any use

# Of the table of corrected values. A pair is a range that is drawn from.
MOST_WINDOWS = 100
WINDOW_ROWS = 1.5, 5  # at least
RELATIVE_WIDTH = 0.03, 0.3  # of the prior on a correction, as a share of the function's value
DRIFT_WIDTH, LEAST_WIDTH = 3, 0.003  # or in units of the drift, and of the states' speeds
BEST_KNOWN = 0.1  # the share of the rows whose weights are capped

# Of a smooth function that is added.
WAVES, WAVE_NUMBER = 60, 0.7  # the latter for each standard deviation of an argument
HEIGHTS = np.array([1.0, 0.3, 0.1, 0.03])  # over the typical rate


class WeakForm:
    """How the predictions of a fit answer to changes of its kth function.

    It works on 2n points: the n rows of the path, and then the middle of the interval before each.
    """

    def __init__(self, fit: SystemFit, k: int) -> None:
        space = fit.space
        self.fit = fit
        self.part = fit.tree.args[k]
        gaps = fit.series.gaps
        velocities = np.diff(fit.path, axis=0)[gaps[1:] > 0] / gaps[gaps > 0, None]
        # The root mean square of each state's rate.
        self.speeds = np.sqrt(np.square(velocities).mean(axis=0) + TINY)

        # For each call of the function: its arguments, and the rates' slopes in its value.
        self.calls = []
        points = _points(fit)
        for called in dict.fromkeys(space.system.calls[space.functions[k]]):
            hole = Hole.of(space.system, called, space.parts(fit.tree), space.named(fit.tree))
            args = hole.arguments(points)
            values = evaluate(self.part, args)
            rates = hole.outer.args[: fit.series.dimension]
            # Only the slope is wanted of this Newton step.
            slopes = [newton_step(rate, points, values, values)[1] for rate in rates]
            self.calls.append((args, np.column_stack(slopes)))
        self.args, self.slopes = self.calls[0]

    def integrals(self, slopes: NDArray, values: NDArray) -> NDArray:
        """Returns a row of whitened effects for each column of `values` that the function gains.

        That is Simpson's rule, in which the flow carries each change to the end of its interval.
        From the middle, the flow is taken as halfway between that of the whole interval and none.
        """
        fit = self.fit
        # For each row, the slopes of its states in those of the row before.
        flow = fit.trace.slopes[:, :, : fit.series.dimension]
        first, middle, last = _simpson_points(slopes)
        first = np.einsum("kij,kj->ki", flow, first)
        middle = (np.einsum("kij,kj->ki", flow, middle) + middle) / 2
        # Simpson's rule is gap × (first + 4 middle + last)/6. The axes are row, state and point.
        weights = np.stack([first, 4 * middle, last], 2) * fit.series.gaps[:, None, None] / 6
        effects = fit.whitened(weights @ np.stack(_simpson_points(values), 1)).T
        is_usable = np.abs(effects).max(axis=1, keepdims=True) < LARGEST_EFFECT
        return np.where(is_usable, effects, 0.0)

    def smooth_log_odds(self, rng: np.random.Generator) -> float:
        """Returns the log of the Bayes factor for adding some smooth function.

        That is a Gaussian process, as random waves (Rahimi and Recht 2007), of one of the HEIGHTS.
        For a height h, and with g the gradient along each eigenvector of the waves' information,
        the log of the factor is the sum of (h²g²/p - log p)/2, where p = 1 + h² eigenvalue.
        """
        scaled = (self.args.T - self.args.mean(axis=1)) / (self.args.std(axis=1) + TINY)
        phases = scaled @ rng.normal(0, WAVE_NUMBER, (len(self.args), WAVES))
        waves = np.sqrt(2 / WAVES) * np.cos(phases + rng.uniform(0, 2 * np.pi, WAVES))
        columns = self.integrals(self.slopes, _moving_rates_by(self.speeds, self.slopes) * waves)
        columns = beyond(basis_of(self.fit.jacobian.T), columns)
        eigenvalues, directions = np.linalg.eigh(columns @ columns.T)
        gradients = directions.T @ columns @ self.fit.errors
        precisions = 1 + np.outer(HEIGHTS**2, eigenvalues.clip(0))
        gains = np.outer(HEIGHTS, gradients) ** 2 / precisions - np.log(precisions)
        return np.logaddexp.reduce(gains.sum(axis=1) / 2) - np.log(len(HEIGHTS))

    def table(self, rng: np.random.Generator) -> NDArray:
        """Returns rows of the arguments, the function's value as readings correct it, and a weight.

        The correction is the posterior mean of a sum of hat functions of time.
        """
        fit = self.fit
        n = len(fit.path)
        hats = _hats(fit.series.starts, max(n / MOST_WINDOWS, rng.uniform(*WINDOW_ROWS)))
        # How wrong each rate may be at each point: by its drift in the interval, and a little more.
        drifts = (fit.variances * fit.trace.levels)[DRIFT].sum(axis=2) ** 0.5
        drifts = interpolated(np.arange(n), drifts / fit.series.gaps[:, None])
        rate_widths = np.tile(DRIFT_WIDTH * drifts + LEAST_WIDTH * self.speeds, (2, 1))
        tables = []
        for args, slopes in self.calls:
            values = evaluate(self.part, args)
            relative = values * rng.uniform(*RELATIVE_WIDTH)
            widths = np.hypot(relative, _moving_rates_by(rate_widths, slopes))  # of the prior
            # Bayesian linear regression: for columns C, the mean is (CC' + I)⁻¹ C errors.
            columns = self.integrals(slopes, hats * widths[:, None])
            covariance = np.linalg.inv(columns @ columns.T + np.eye(len(columns)))
            values += hats @ (covariance @ columns @ fit.errors) * widths
            # The weights are the inverse posterior variances, but none stands far out.
            variances = (hats @ covariance.diagonal() * widths**2)[:n]
            weights = 1 / (variances + np.quantile(variances, BEST_KNOWN))
            tables.append(np.c_[args.T[:n], values[:n], weights])
        table = np.vstack(tables)
        return table[np.isfinite(table).all(axis=1) & (table[:, -1] > 0)]


def _points(fit: SystemFit) -> NDArray:
    """Returns a row for each variable, with its values at the 2n points."""
    series = fit.series
    middles = fit.path.copy()
    for run in series.runs:
        path = fit.path[run]
        clock = series.times[run] - series.times[run.start]
        times, firsts = np.unique(clock, return_index=True)
        curved = CubicSpline(times, path[firsts])(clock - series.gaps[run] / 2)
        middles[run] = curved.clip(path.min(axis=0), path.max(axis=0))
    halfway = np.roll(series.inputs, 1, axis=0) + fit.filter.data.rises / 2
    return np.block([[fit.path, series.inputs], [middles, halfway]]).T.copy()


def _simpson_points(values: NDArray) -> list[NDArray]:
    """Returns the values at the start, the middle and the end of the interval before each row."""
    ends, middles = np.split(values, 2)
    return [np.roll(ends, 1, axis=0), middles, ends]


def _hats(starts: NDArray, window: float) -> NDArray:
    """Returns a column for each hat function, which rises and falls over a `window` of rows."""
    rows = np.arange(len(starts))
    # The places of the 2n points, in windows. The hats peak at the whole numbers next to them.
    places = np.r_[rows, rows - 0.5 * ~starts] / window
    places += 2 * np.tile(np.cumsum(starts), 2)  # no hat joins two runs
    peaks = np.union1d(places // 1, places // 1 + 1)
    return np.maximum(1 - np.abs(places[:, None] - peaks), 0)


def _moving_rates_by(changes: NDArray, slopes: NDArray) -> NDArray:
    """Returns the least change of the function that typically moves some rate by so much."""
    return (changes / np.sqrt(np.square(slopes).mean(axis=0))).min(axis=-1)
