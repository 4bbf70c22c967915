"""The default likelihood, which infers the noise anew from each formula's residuals."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import JUDGED_ROWS, padded
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import (
    FAILED,
    Likelihood,
    Residuals,
    Weighting,
)
from dimorph.inference.space import Space
from dimorph.kernels.noise import BINS, FAMILY, TRIAL_ROWS, Readings, infer_noise
from dimorph.model.noise import Kind, Noise, transformed
from dimorph.parallel.blocks import Forest, map_blocks

THOROUGH = 100  # iterations
MAX_KNEES = 5
MAX_BINNED = 24  # variables along which outliers are checked for crowding
LOGARITHMIC = 0.2  # beyond this, a relative noise is better told as a factor


class InferredNoise(Likelihood):
    name = "auto"

    def __init__(self, space: Space, grows: bool = True, outliers: bool = True) -> None:
        super().__init__(space)
        self.finds_outliers, stated = outliers, space.precision is not None
        weights, sizes = self.data.weights[:JUDGED_ROWS], np.abs(self.data.y[:JUDGED_ROWS])
        # Whole multiples count rows. Other weights say how precise each row is.
        multiples = weights / weights.min()
        self.precisions = stated or bool((np.abs(multiples - multiples.round()) > 1e-3).any())
        self.precisions |= bool(multiples.max() > 1e4)
        self._knees = _knees(sizes / self.data.spread)[: None if grows and space.is_scalar else 1]

    @property
    def noiseless(self) -> Likelihood:
        return Likelihood(self.space)

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        precisions = self.data.weights[picks] if self.precisions else np.ones(len(picks))
        bound._read(picks, precisions, self._knees[: None if self.space.precision is None else 1])
        return bound

    def unweighted(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        """For a new reading, whose weight is not known."""
        if not self.precisions and hasattr(self, "_readings"):
            return self
        bound = super().on(picks, shares / self.data.weights[picks] ** self.precisions)
        bound._read(picks, np.ones(len(picks)), self._knees)
        return bound

    def _read(
        self, picks: np.ndarray, precisions: np.ndarray, knees: list[tuple[float, float]]
    ) -> None:
        count, y, inputs = len(picks), self.y / self.data.spread, self.data.inputs(picks)
        counts = self.shares / precisions
        counts *= count / counts.sum()
        weights = self.shares * (count / self.shares.sum())
        binned = inputs[self.space.varying[:MAX_BINNED] if len(self.space.varying) else []]
        bins = np.zeros((max(len(binned), 1) * self.finds_outliers, count), np.int8)
        bins[:] = np.arange(count) * BINS // count
        for own, values in zip(bins, binned, strict=False):
            own[np.argsort(values, kind="stable")] = own.copy()
        distinct, points = np.unique(self.data.point_hashes(picks), return_inverse=True)
        points = points[: count * (1 < len(distinct) < count and self.space.precision is None)]
        wide = np.zeros((4, padded(count)))
        wide[:3, :count] = y, counts, np.sqrt(weights / counts)
        scratch = wide[3], np.zeros((len(distinct), 2)), np.zeros(BINS)
        self._readings = Readings(count, wide[0], wide[1], wide[2], points, bins, *scratch)
        self._plain = np.sqrt(weights / count)

        self._families = np.zeros(len(knees), FAMILY)
        for family, (knee, cost) in zip(self._families, knees, strict=True):
            values = transformed(y, knee)
            values = values - values[0]
            variance = max(weights @ (values - weights @ values / count) ** 2 / count, 1e-30)
            slopes = counts * (np.log(np.hypot(knee, y)) if knee < math.inf else 0.0)
            family["knee"], family["variance"] = knee, variance
            family["floor"] = variance * self.data.rounding
            family["cost"] = cost + slopes[:TRIAL_ROWS].sum(), cost + slopes.sum()
        # All exact formulas tie, whatever their rounding errors.
        floors = self._families["cost"][:, 1] + count / 2 * (np.log(self._families["floor"]) + 1)
        self._exact = float(floors.min())

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Least squares and the noise in turn, for as long as that pays."""
        if iterations >= THOROUGH and len(problem.free) and not like:
            # Errors of a poor start can pass for noise, so plain least squares gets a turn too.
            start, own = problem.constants.copy(), self.fit(problem, THOROUGH - 1, None)
            reached, problem.constants = problem.constants, start
            problem.solve(iterations)
            if (other := self.fit(problem, THOROUGH - 1, None)).misfit < own.misfit:
                return other
            problem.constants, iterations = reached, 0
        factors = like.factors if like and iterations and len(problem.free) else None
        best = FAILED if factors is not None else self._weigh(problem)
        for turn in range(2 + iterations // 6 if iterations and len(problem.free) else 0):
            if (factors := factors if best is FAILED else best.factors) is None:
                break
            before = problem.constants.copy()
            problem.solve(iterations, factors)
            trial = self._weigh(problem)
            gain = best.misfit - trial.misfit
            if not gain > 0 and trial.error > self.data.rounding:
                problem.constants[:] = before
                break
            settled = turn == 0 and trial.weighting == Weighting() == (like or best).weighting
            best = trial
            if (
                gain < 2 / iterations
                or trial.error <= self.data.rounding
                or (settled and not len(self._readings.points))
            ):
                break
        if best is not FAILED:
            problem.solve(0, best.factors)
        return best

    def rough_misfit(self, problem: LeastSquares, iterations: int, like: Residuals) -> float:
        squares = problem.solve(iterations, like.factors)
        return like.rows / 2 * math.log(max(squares, like.rows / 2))

    def _residuals(self, p: np.ndarray) -> tuple[np.ndarray, float]:
        """In units of the spread and padded, and their mean square."""
        residuals = np.zeros(len(self._readings.y))
        own = np.subtract(self.y, p, residuals[: len(p)])
        own /= self.data.spread
        weighted = own * self._plain
        return residuals, float(np.einsum("i,i", weighted, weighted))

    def _weigh(self, problem: LeastSquares) -> Residuals:
        count, factors = len(self.y), problem.blank()
        residuals, error = self._residuals(problem.values()[:count])
        if error <= self.data.rounding:
            factors[:count] = self._plain * ((count / self.data.rounding) ** 0.5 / self.data.spread)
            return Residuals(self._exact, error, count, 1.0, factors)
        if not error < math.inf:
            return FAILED
        misfit, k, variance, limit, ratio, rows = infer_noise(
            self._readings, self._families, residuals, factors
        )
        factors /= self.data.spread
        knee, spread, *_ = self._families[k].item()
        unit = self.data.spread if knee == math.inf else 1.0
        weighting = Weighting(knee * self.data.spread, limit**0.5 * unit)
        error = max(variance * (1 + ratio) / spread, 2 * self.data.rounding)
        return Residuals(misfit, error, rows, 1.0, factors, weighting)

    def noise(self, p: np.ndarray, constants: int) -> tuple[Noise, Weighting]:
        """About a formula with these values and so many fitted constants."""
        (residuals, error), spread = self._residuals(p), self.data.spread
        if not self.data.rounding < error < math.inf:
            return Noise(), Weighting()
        factors, counts = np.zeros(len(p)), self._readings.counts[: len(p)]
        _, k, variance, limit, ratio, rows = infer_noise(
            self._readings, self._families, residuals, factors
        )
        knee, lost = self._families["knee"][k].item() * spread, counts[factors == 0].sum() / len(p)
        level = (variance * (1 + ratio) * rows / max(rows - constants, 1)) ** 0.5
        rest: dict[str, Any] = {"shared": ratio / (1 + ratio), "outlier_share": float(lost)}
        if variance <= 2 * self._families["floor"][k]:  # exact but for the outliers
            level = 0.0
        if knee == math.inf:
            return Noise(level * spread, **rest), Weighting(knee, limit**0.5 * spread)
        kind: Kind = "mixed" if k > 1 else "logarithmic" if level > LOGARITHMIC else "relative"
        kind = "absolute" if not level else kind if self.y.all() else "mixed"
        return Noise(level * knee, level, kind=kind, **rest), Weighting(knee, limit**0.5)

    def outliers(self, tree: Node, weighting: Weighting) -> np.ndarray:
        """Among all rows of the dataset."""
        forest, power = Forest([tree]), self.precisions / 2
        unit = self._readings.roots[0] / self.data.weights[self.picks[0]] ** power

        def on_block(rows: slice) -> np.ndarray:
            inputs, y, weights = self.data.block(rows, forest.columns)
            ((_, p),) = forest.values(inputs, len(y))
            errors = transformed(y, weighting.knee) - transformed(p, weighting.knee)
            return rows.start + np.flatnonzero(
                abs(errors) * unit * weights**power > weighting.cutoff
            )

        rows = range(self.data.count if weighting.cutoff < math.inf else 0)
        return np.concatenate([np.zeros(0, int), *map_blocks(on_block, rows, self.data.threads)])


def _knees(sizes: np.ndarray) -> list[tuple[float, float]]:
    """Each with its cost: absolute noise, relative noise, and then mixtures of the two."""
    knees, nonzero = [(math.inf, 0.0)], np.sort(sizes[sizes > 0])
    if len(nonzero) < 0.95 * len(sizes) or len(sizes) < 3:  # zeros would pass for perfect readings
        return knees
    high = nonzero[-1] / 3
    low = max(nonzero[0], 1e-100)
    if len(nonzero) == len(sizes):
        knees.append((low / 30, TUNED.relative_noise_cost))
    count = min(MAX_KNEES, math.ceil(math.log(max(high / low, 1), 3)))
    cost = TUNED.mixed_noise_cost + math.log(count or 1)
    return knees + [(knee, cost) for knee in np.geomspace(high, low, count).tolist()]
