"""The integral form about a fitted path, which is linear in any change of the rates.

A term is integrated along the path from reading to reading, and the filter weighs those integrals
by their noise. So least squares can judge hundreds of terms at once, with no derivative of data.
"""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from dimorph.dynamics.fitting import SystemFitter
from dimorph.dynamics.likelihood import DRIFT, whitened
from dimorph.formula.evaluate import evaluate
from dimorph.inference.evidence import Fit
from dimorph.inference.linear_algebra import TINY, basis_of, beyond
from dimorph.inference.links import newton_step
from dimorph.model.regimen import interpolated
from dimorph.structure.holes import Hole

MOST_WINDOWS = 100
WINDOW_ROWS = 1.5, 5  # at least; one is drawn from each such range
RELATIVE_REACH = 0.03, 0.3  # how far a function may be corrected, as a share of its value
DRIFT_REACH, LEAST_REACH = 3, 0.003  # or in units of the drift, and of the states' speeds
BEST_KNOWN = 0.1  # the share of the rows whose weights are capped
WAVES, WAVE_NUMBER = 60, 0.7  # for each standard deviation of an argument
HEIGHTS = np.array([1.0, 0.3, 0.1, 0.03])  # of a smooth function, over the typical rate


class WeakForm:
    """Its points are the rows of the path, and then the middle of the interval before each."""

    def __init__(self, fitter: SystemFitter, fit: Fit) -> None:
        self.space, self.series, self.tree = fitter.space, fitter.series, fit.tree
        self.now, self.parameters = fitter.at(fit), fitter.space.opened(fit.tree)[1]
        series, path, d = self.series, self.now.path, fitter.filter.d
        rows = np.c_[path, series.filled[:, d:]]
        middles, moving = rows.copy(), series.gaps > 0
        middles[:, d:] = np.roll(rows[:, d:], 1, axis=0) + fitter.filter.data.rises[:, d:] / 2
        for run in series.runs:
            clock = series.times[run] - series.times[run.start]
            times, firsts = np.unique(clock, return_index=True)
            curved = CubicSpline(times, path[run][firsts])(clock - series.gaps[run] / 2)
            middles[run, :d] = curved.clip(path[run].min(axis=0), path[run].max(axis=0))
        self.points = np.ascontiguousarray(np.r_[rows, middles].T)
        moves = np.diff(path, axis=0)[moving[1:]] / series.gaps[moving, None]
        self.speeds = np.sqrt(np.square(moves).mean(axis=0) + TINY)

    def integrals(self, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whitened, for changes of the d rates by `slopes` times each column of `values`.

        By Simpson's rule, with each change carried to the end of its interval.
        """
        n, d = self.now.path.shape
        carry = self.now.trace.slopes[:, :, :d]
        first = np.einsum("kij,kj->ki", carry, np.roll(slopes[:n], 1, axis=0))
        middle = 2 * (np.einsum("kij,kj->ki", carry, slopes[n:]) + slopes[n:])
        weights = np.stack([first, middle, slopes[:n]], 2) * self.series.gaps[:, None, None] / 6
        values = np.stack([np.roll(values[:n], 1, axis=0), values[n:], values[:n]], 1)
        return whitened(self.now.trace, weights @ values)

    def calls(self, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each call of the kth function, its arguments, and the rates' slopes in its value."""
        system, name, d = self.space.system, self.space.functions[k], len(self.speeds)
        parts = dict(zip(self.space.functions, self.tree.args, strict=False))
        for called in dict.fromkeys(system.calls[name]):
            hole = Hole(system, name, parts, self.tree.args[len(parts) :], called)
            args = hole.arguments(self.points)
            values = evaluate(parts[name], args)
            slopes = [
                newton_step(rate, self.points, values, values)[1] for rate in hole.outer.args[:d]
            ]
            yield args, np.column_stack(slopes)

    def smooth_log_odds(self, k: int, rng: np.random.Generator) -> float:
        """The log of the Bayes factor for adding some smooth function to the kth.

        That is a Gaussian process, as random waves (Rahimi and Recht 2007), of an unknown height.
        """
        args, slopes = next(self.calls(k))
        scaled = (args.T - args.mean(axis=1)) / (args.std(axis=1) + TINY)
        phases = scaled @ rng.normal(0, WAVE_NUMBER, (len(args), WAVES)) + rng.uniform(
            0, 2 * np.pi, WAVES
        )
        size = (self.speeds / np.sqrt(np.square(slopes).mean(axis=0))).min()
        columns = self.integrals(slopes, size * np.sqrt(2 / WAVES) * np.cos(phases))
        columns = beyond(basis_of(self.now.jacobian.T), np.nan_to_num(columns.T))
        strengths, directions = np.linalg.eigh(columns @ columns.T)
        pulls = directions.T @ columns @ self.now.errors
        precisions = 1 + np.outer(HEIGHTS**2, strengths.clip(0))
        each = (np.outer(HEIGHTS**2, pulls**2) / precisions - np.log(precisions)).sum(axis=1) / 2
        return float(np.logaddexp.reduce(each) - np.log(len(each)))

    def table(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of the kth function's arguments, its value as the readings correct it, a weight."""
        n, tables = len(self.now.path), []
        for args, slopes in self.calls(k):
            values = evaluate(self.tree.args[k], args)
            change, variances = self._correction(values, slopes, rng)
            weights = 1 / (variances[:n] + np.quantile(variances[:n], BEST_KNOWN))
            tables.append(np.c_[args.T[:n], (values + change)[:n], weights])
        return np.vstack(tables)

    def _correction(
        self, values: np.ndarray, slopes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its posterior mean and variance at each point. It is a sum of hat functions of time."""
        series, now, n = self.series, self.now, len(self.now.path)
        places = np.r_[np.arange(n), np.arange(n) - 0.5 * ~series.starts]
        places /= max(n / MOST_WINDOWS, rng.uniform(*WINDOW_ROWS))
        places += 2 * np.tile(np.cumsum(series.starts) - 1, 2)  # no window joins two runs
        hats = np.maximum(1 - np.abs(places[:, None] - np.unique(places // 1 + [[0], [1]])), 0)

        drifts = (now.variances.values * now.trace.levels)[DRIFT].sum(axis=2) ** 0.5
        drifts = interpolated(np.arange(n), drifts / series.gaps[:, None])
        in_rates = np.tile(DRIFT_REACH * drifts + LEAST_REACH * self.speeds, (2, 1))
        least = (in_rates / np.sqrt(np.square(slopes).mean(axis=0))).min(axis=1)
        reach = np.hypot(values * rng.uniform(*RELATIVE_REACH), least)  # the prior's width

        columns = self.integrals(slopes, hats * reach[:, None])
        covariance = np.linalg.inv(columns.T @ columns + np.eye(hats.shape[1]))
        heights = covariance @ (now.errors @ columns)
        return hats @ heights * reach, hats @ covariance.diagonal() * reach**2
