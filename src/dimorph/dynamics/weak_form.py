"""The integral form about a fitted path, which is linear in any change of the rates.

A term is integrated along the path from reading to reading, and the filter weighs those integrals
by their noise. So least squares can judge hundreds of terms at once, with no derivative of data.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline

from dimorph.dynamics.likelihood import DRIFT, SystemFit
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node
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
LARGEST = 1e150  # effect of a term that is of any use


class WeakForm:
    """For changes of the kth function.

    Its points are the rows of the path, and then the middle of the interval before each.
    """

    def __init__(self, fit: SystemFit, k: int) -> None:
        space, series, (n, d) = fit.space, fit.series, fit.path.shape
        self.fit, self.n, self.part = fit, n, fit.tree.args[k]
        self.factors = space.terms(self.part, k)
        alike = (j for j, arity in enumerate(space.arities) if j != k and arity == space.arities[k])
        self.others = [term for j in alike for term in space.terms(fit.tree.args[j], j)]
        moving, name = series.gaps > 0, space.functions[k]
        moves = np.diff(fit.path, axis=0)[moving[1:]] / series.gaps[moving, None]
        self.speeds = np.sqrt(np.square(moves).mean(axis=0) + TINY)

        # For each call of the function: its arguments, and the rates' slopes in its value.
        self.calls, points = [], _points(fit)
        for called in dict.fromkeys(space.system.calls[name]):
            hole = Hole.of(space.system, called, space.parts(fit.tree), space.named(fit.tree))
            values = evaluate(self.part, args := hole.arguments(points))
            slopes = [newton_step(rate, points, values, values)[1] for rate in hole.outer.args[:d]]
            self.calls.append((args, np.column_stack(slopes)))
        self.args = self.calls[0][0]

    def _integrals(self, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whitened and in rows, for changes of the rates by `slopes` times each column of `values`.

        By Simpson's rule, with each change carried to the end of its interval.
        """
        n, fit = self.n, self.fit
        carry = fit.trace.slopes[:, :, : fit.filter.d]
        first = np.einsum("kij,kj->ki", carry, np.roll(slopes[:n], 1, axis=0))
        middle = 2 * (np.einsum("kij,kj->ki", carry, slopes[n:]) + slopes[n:])
        weights = np.stack([first, middle, slopes[:n]], 2) * fit.series.gaps[:, None, None] / 6
        values = np.stack([np.roll(values[:n], 1, axis=0), values[n:], values[:n]], 1)
        integrals = fit.whitened(weights @ values).T
        return np.where(np.abs(integrals).max(axis=1, keepdims=True) < LARGEST, integrals, 0.0)

    def effects(self, terms: Sequence[Node]) -> np.ndarray:
        """What adding each does to the predictions. All is 0 for one that is not finite."""
        each = [self._integrals(slopes, _values(terms, args)) for args, slopes in self.calls]
        return np.sum(each, axis=0)

    def smooth_log_odds(self, rng: np.random.Generator) -> float:
        """The log of the Bayes factor for adding some smooth function.

        That is a Gaussian process, as random waves (Rahimi and Recht 2007), of an unknown height.
        """
        args, slopes = self.calls[0]
        scaled = (args.T - args.mean(axis=1)) / (args.std(axis=1) + TINY)
        phases = scaled @ rng.normal(0, WAVE_NUMBER, (len(args), WAVES))
        waves = np.sqrt(2 / WAVES) * np.cos(phases + rng.uniform(0, 2 * np.pi, WAVES))
        columns = self._integrals(slopes, _moving_rates_by(self.speeds, slopes) * waves)
        columns = beyond(basis_of(self.fit.jacobian.T), columns)
        strengths, directions = np.linalg.eigh(columns @ columns.T)
        pulls = directions.T @ columns @ self.fit.errors
        precisions = 1 + np.outer(HEIGHTS**2, strengths.clip(0))
        each = (np.outer(HEIGHTS, pulls) ** 2 / precisions - np.log(precisions)).sum(axis=1) / 2
        return np.logaddexp.reduce(each) - np.log(len(each))

    def table(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of the function's arguments, its value as the readings correct it, and a weight.

        The correction is the posterior mean of a sum of hat functions of time.
        """
        fit, series, n, tables = self.fit, self.fit.series, self.n, []
        places = np.r_[np.arange(n), np.arange(n) - 0.5 * ~series.starts]
        places /= max(n / MOST_WINDOWS, rng.uniform(*WINDOW_ROWS))
        places += 2 * np.tile(np.cumsum(series.starts), 2)  # no window joins two runs
        hats = np.maximum(1 - np.abs(places[:, None] - np.unique(places // 1 + [[0], [1]])), 0)
        drifts = (fit.variances * fit.trace.levels)[DRIFT].sum(axis=2) ** 0.5
        drifts = interpolated(np.arange(n), drifts / series.gaps[:, None])
        in_rates = np.tile(DRIFT_REACH * drifts + LEAST_REACH * self.speeds, (2, 1))
        for args, slopes in self.calls:
            values, least = evaluate(self.part, args), _moving_rates_by(in_rates, slopes)
            reach = np.hypot(values * rng.uniform(*RELATIVE_REACH), least)  # the prior's width
            columns = self._integrals(slopes, hats * reach[:, None])
            covariance = np.linalg.inv(columns @ columns.T + np.eye(len(columns)))
            values += hats @ (covariance @ columns @ fit.errors) * reach
            variances = (hats @ covariance.diagonal() * reach**2)[:n]
            weights = 1 / (variances + np.quantile(variances, BEST_KNOWN))
            tables.append(np.c_[args.T[:n], values[:n], weights])
        return np.vstack(tables)


def _points(fit: SystemFit) -> np.ndarray:
    """With a variable in each row."""
    series, d = fit.series, fit.filter.d
    inputs, middles = series.filled[:, d:], fit.path.copy()
    for run in series.runs:
        clock, path = series.times[run] - series.times[run.start], fit.path[run]
        times, firsts = np.unique(clock, return_index=True)
        curved = CubicSpline(times, path[firsts])(clock - series.gaps[run] / 2)
        middles[run] = curved.clip(path.min(axis=0), path.max(axis=0))
    halfway = np.roll(inputs, 1, axis=0) + fit.filter.data.rises / 2
    return np.block([[fit.path, inputs], [middles, halfway]]).T.copy()


def _moving_rates_by(changes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The least change of the function that typically moves some rate by so much."""
    return (changes / np.sqrt(np.square(slopes).mean(axis=0))).min(axis=-1)


def _values(terms: Sequence[Node], args: np.ndarray) -> np.ndarray:
    """A column for each. Many terms share a factor, which is evaluated once."""

    @cache
    def value(node: Node) -> np.ndarray:
        return value(node.args[0]) * value(node.args[1]) if node.op == "*" else evaluate(node, args)

    return np.array([*map(value, terms)]).T
