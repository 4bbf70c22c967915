"""The integral form about a fitted path, which is linear in any change of the rates.

A term is integrated along the path from reading to reading, and the filter weighs those integrals
by their noise. So least squares can judge hundreds of terms at once, with no derivative of data.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from dimorph.dynamics.fitting import Fit, Fitter, Pass, whitened
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, fold, variable

WINDOWS = 100


class WeakForm:
    """Its points are the rows of the path, and then the middle of the interval before each."""

    def __init__(self, fitter: Fitter, fit: Fit, now: Pass) -> None:
        self.fitter, self.space, self.fit, self.now = fitter, fitter.space, fit, now
        series, d = fitter.series, fitter.d
        rows = np.c_[now.path, series.filled[:, d:]]
        middles = np.where(series.starts[:, None], rows, (rows + np.roll(rows, 1, axis=0)) / 2)
        for run in (run for run in series.runs if run.stop - run.start > 2):
            times, path = series.times[run] - series.times[run.start], now.path[run]
            curved = CubicSpline(times, path)(times[1:] - np.diff(times) / 2)
            middles[run][1:, :d] = curved.clip(path.min(axis=0), path.max(axis=0))
        self.points = np.ascontiguousarray(np.r_[rows, middles].T)
        equations = self.space.equations(fit.candidate)
        self.rates = np.column_stack([evaluate(rate, self.points) for rate in equations])
        moves = np.diff(now.path, axis=0)[~series.starts[1:]] / series.gaps[~series.starts, None]
        self.speeds = np.sqrt(np.square(moves).mean(axis=0) + 1e-300)

    def integrals(self, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whitened, for changes of the d rates by `slopes` times each column of `values`.

        By Simpson's rule, with each change carried to the end of its interval.
        """
        n, carry = len(self.now.path), self.now.trace.slopes[:, :, : self.fitter.d]
        first = np.einsum("kij,kj->ki", carry, np.roll(slopes[:n], 1, axis=0))
        middle = 2 * (np.einsum("kij,kj->ki", carry, slopes[n:]) + slopes[n:])
        weights = np.stack([first, middle, slopes[:n]], 2) * self.fitter.series.gaps[:, None, None]
        values = np.stack([np.roll(values[:n], 1, axis=0), values[n:], values[:n]], 1)
        return whitened(self.now.trace, weights / 6 @ values)

    def calls(self, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each call of the kth function, its arguments, and the rates' slopes in its value."""
        space, candidate = self.space, self.fit.candidate
        columns = [*self.points, *(np.full(len(self.rates), value) for value in candidate.named)]
        parts = dict(zip(space.calls, candidate.parts, strict=True))
        for called in [*space.calls.values()][k]:
            args = np.array([evaluate(arg, columns) for arg in called.args])
            here = evaluate(candidate.parts[k], args)
            nudge = 1e-6 * (np.abs(here).max() or 1.0)

            def cut(node: Node, args: list[Node], called: Node = called) -> Node:
                return variable(len(columns)) if node == called else node._replace(args=(*args,))

            outer = replace(space.template, tree=fold(space.template.tree, cut)).filled(parts)
            moved = np.column_stack([evaluate(t, [*columns, here + nudge]) for t in outer.args])
            yield args, np.nan_to_num((moved - self.rates) / nudge)

    def corrected(
        self, values: np.ndarray, slopes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A function's values at the rows, as the readings correct them; and their weights.

        The correction runs straight within windows of a few rows. It may be some share of the
        value, or as large as the drift.
        """
        series, now, n = self.fitter.series, self.now, len(self.now.path)
        places = np.r_[np.arange(n), np.arange(n) - 0.5 * ~series.starts]
        places /= max(n / WINDOWS, rng.uniform(1.5, 5))
        places += 2 * np.tile(np.cumsum(series.starts) - 1, 2)  # no window joins two runs
        hats = np.maximum(1 - np.abs(places[:, None] - np.unique(places // 1 + [[0], [1]])), 0)
        drifts = (
            np.sqrt((now.noise * now.trace.levels)[:, :, 2:].sum(axis=2)) / series.gaps[:, None]
        )
        drifts = np.where(series.starts[:, None], np.roll(drifts, -1, axis=0), drifts)
        gains = np.sqrt(np.square(slopes).mean(axis=0))
        least = (np.tile(3 * drifts + 0.003 * self.speeds, (2, 1)) / gains).min(axis=1)
        reach = np.hypot(values * rng.uniform(0.03, 0.3), least)
        columns = self.integrals(slopes, hats * reach[:, None])
        covariance = np.linalg.inv(columns.T @ columns + np.eye(hats.shape[1]))
        change = hats @ (covariance @ (now.errors @ columns)) * reach
        variances = (hats @ covariance.diagonal() * reach**2)[:n]
        return (values + change)[:n], 1 / (variances + np.quantile(variances, 0.1))
