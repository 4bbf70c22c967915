"""Normal noise whose growth, outliers and shared part are inferred from each formula's errors."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import JUDGED_ROWS, padded, padded_copy
from dimorph.inference.likelihood.normal import (
    ALMOST_EXACT,
    FAILED,
    NEARLY_EXACT,
    Emphasis,
    Likelihood,
    Residuals,
    Weighting,
)
from dimorph.inference.likelihood.reweighted import Reweighted
from dimorph.inference.space import Space
from dimorph.kernels.noise import TRANSFORM, TRIAL_ROWS, Readings, infer_noise
from dimorph.model.noise import Kind, Noise, transformed
from dimorph.parallel.blocks import Forest, map_blocks

FAINT_SKEW = 0.01  # a variance of the logarithm below which the median serves as the mean
MOST_LOG_VARIANCE = 8.0
ITERATIONS_PER_TURN = 6
MAX_KNEES = 5
KNEE_STEP = 3.0  # the least ratio of two knees
RELATIVE_KNEE = 1 / 30  # of the least reading: below all of them
MOST_ZEROS = 0.05  # of the readings; more would pass for perfect ones under a relative noise
MAX_RANKED = 24  # variables along which outliers are checked for crowding
LOGARITHMIC = 0.2  # beyond this, a relative noise is better told as a factor

Growth = Literal["any", "none", "relative"]


class InferredNoise(Reweighted):
    halvings, infers_noise = 1, True

    def __init__(self, space: Space, growth: Growth = "any", outliers: bool = True) -> None:
        super().__init__(space)
        self.finds_outliers = outliers and not self.data.is_mostly_one_value
        self.has_precisions = space.precision is not None or not self.data.weights_count
        self._knees = _knees(np.abs(self.data.y[:JUDGED_ROWS]) / self.data.spread)
        if growth == "none" or not space.is_scalar:
            self._knees = self._knees[:1]
        elif growth == "relative":
            self._knees = self._knees[1:2] or self._knees

    @property
    def noiseless(self) -> Likelihood:
        return Likelihood(self.space)

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        bound = super().on(picks, shares)
        precisions = self.data.weights[picks] if self.has_precisions else np.ones(len(picks))
        bound._read(precisions, self._knees[:1] if self.space.precision else self._knees)
        return bound

    def unweighted(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        """For a new reading, whose weight is not known."""
        if self.has_precisions:
            shares = shares / self.data.weights[picks]
        elif hasattr(self, "_sample"):
            return self
        bound = super().on(picks, shares / shares.sum())
        bound._read(np.ones(len(picks)), self._knees)
        return bound

    def _read(self, precisions: np.ndarray, knees: list[tuple[float, float]]) -> None:
        """Lays the rows out for the kernel, in units of the target's spread."""
        rows, y = len(self.y), self.y / self.data.spread
        self._count_readings(precisions)
        distinct, points = np.unique(self.data.point_hashes(self.picks), return_inverse=True)
        may_share = 1 < len(distinct) < rows and self.space.precision is None
        self._sample = Readings(
            rows,
            padded_copy(y),
            padded_copy(self.counts),
            padded_copy(self.roots),
            points if may_share else points[:0],
            self._ranks(),
            np.zeros(padded(rows)),
            np.zeros((len(distinct), 2)),
        )
        self._strictness = self.data.strictness(self.y)
        self._transforms = np.array([self._transform(y, *knee) for knee in knees], TRANSFORM)
        # All exact formulas tie, whatever their rounding errors.
        floors, costs = self._transforms["floor"], self._transforms["cost"][:, 1]
        exact = costs + self.readings / 2 * np.log(floors)
        self._exact_misfit = float(exact.min())

    def _ranks(self) -> np.ndarray:
        """Of the rows along each variable. Their own order is as if random."""
        rows, columns = len(self.y), self.space.varying[:MAX_RANKED]
        ranks = np.zeros((max(len(columns), 1) if self.finds_outliers else 0, rows), np.float32)
        ranks[:] = even = np.arange(rows) / rows
        for line, values in zip(ranks, self.data.inputs(self.picks)[columns], strict=False):
            line[np.argsort(values, kind="stable")] = even
        return ranks

    def _transform(self, y: np.ndarray, knee: float, price: float) -> tuple:
        values = transformed(y, knee) - transformed(y[0], knee)
        variance = max(self.shares @ (values - self.shares @ values) ** 2, 1e-30)
        jacobian = self.counts * (np.log(np.hypot(knee, y)) if knee < math.inf else 0.0)
        costs = price + jacobian[:TRIAL_ROWS].sum(), price + jacobian.sum()
        # On a scale with steps, such as whole numbers, no reading is more than certain.
        step = self.data.step / self.data.spread * math.exp(-jacobian.sum() / self.readings)
        floor = max(variance * self.data.rounding, step * step / (2 * math.pi))
        return knee, variance, floor, costs

    def turns(self, iterations: int) -> int:
        return 2 + iterations // ITERATIONS_PER_TURN

    def is_settled(self, before: Residuals, after: Residuals) -> bool:
        """Under even weights one turn does all."""
        is_even = before.weighting == after.weighting == Weighting()
        is_even &= before.noise.kind == after.noise.kind == "absolute"
        return is_even and not len(self._sample.points)

    def judge(self, p: np.ndarray) -> Residuals:
        spread, rounding, transforms = self.data.spread, self.data.rounding, self._transforms
        errors = (self.y - p) / spread
        error = float(np.einsum("i,i,i", errors, errors, self.shares))
        if not error < math.inf:
            return FAILED
        if error <= rounding:
            strictness = 1.0 if self._strictness is None else self._strictness
            if (error := float((errors * strictness) ** 2 @ self.shares)) <= rounding:
                factors = strictness * np.sqrt(self.shares * self.readings / rounding) / spread
                return Residuals(self._exact_misfit, error, self.readings, 1, padded_copy(factors))
            if len(transforms) > 1:  # an absolute noise cannot see the small rows
                transforms = transforms[1:]

        residuals = self._about_median(errors, transforms)
        if (log_variance := residuals.noise.relative**2) <= FAINT_SKEW or not self.is_of_the_mean:
            return residuals
        # Beyond this, errors of many decades or of the wrong sign would pass for noise.
        most = MOST_LOG_VARIANCE if self.data.is_nonnegative else 1.0
        if log_variance > most and transforms["knee"][0] == math.inf:
            return self._about_median(errors, transforms[:1])
        # A log-normal reading has the mean median*exp(s²/2). Its errors about that mean have the
        # mean square s² + s⁴/4, which gives s².
        skew = math.exp(math.sqrt(1 + min(log_variance, MOST_LOG_VARIANCE)) - 1)
        chosen = transforms[transforms["knee"] * spread == residuals.weighting.knee]
        residuals = self._about_median((self.y - p / skew) / spread, chosen)
        if residuals.factors is None:
            return FAILED
        return residuals._replace(
            factors=residuals.factors / skew,
            response=padded_copy(self.y * skew),
            noise=replace(residuals.noise, skew=skew, is_nonnegative=self.data.is_nonnegative),
        )

    def _about_median(self, errors: np.ndarray, transforms: np.ndarray) -> Residuals:
        spread, factors = self.data.spread, np.zeros(padded(len(errors)))
        misfit, k, variance, limit, ratio, rows = infer_noise(
            self._sample, transforms, padded_copy(errors), factors
        )
        if not misfit < math.inf:
            return FAILED
        knee, whole_variance, floor, _ = transforms[k].item()
        error = max(variance * (1 + ratio) / whole_variance, NEARLY_EXACT * self.data.rounding)
        unit = spread if knee == math.inf else 1.0  # of the transformed errors
        weighting = Weighting(knee * spread, math.sqrt(limit) * unit)

        level = math.sqrt(variance * (1 + ratio)) * unit
        if variance <= NEARLY_EXACT * floor:  # exact but for the outliers, or within a step
            is_kept = factors[: len(errors)] > 0
            level *= np.abs(errors[is_kept]).max() ** 2 > self.data.rounding * len(errors)
        absolute, relative = (level, 0.0) if knee == math.inf else (level * knee * spread, level)
        noise = Noise(absolute, relative, shared=ratio / (1 + ratio))
        return Residuals(misfit, error, rows, 1.0, factors / spread, weighting, noise=noise)

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        new = self.unweighted(self.picks, self.shares)
        unweighted = new.judge(p)
        if unweighted.factors is None:
            return unweighted.noise
        lost = float(new.counts[unweighted.factors[: len(p)] == 0].sum() / new.readings)
        kind, outliers = self._kind(unweighted.noise), self._outliers(tree, p) if tree else []
        return replace(unweighted.noise, kind=kind, outlier_share=lost, outliers=outliers)

    def _kind(self, noise: Noise) -> Kind:
        if not noise.is_transformed:
            return noise.kind
        if noise.knee > np.abs(self.y).min() / 2:
            return "mixed"
        return "logarithmic" if noise.relative > LOGARITHMIC else "relative"

    def _outliers(self, tree: Node, p: np.ndarray) -> list[int]:
        """Among all rows of the dataset."""
        residuals = self.judge(p)
        weighting, noise = residuals.weighting, residuals.noise
        forest, power = Forest([tree]), 0.5 if self.has_precisions else 0.0
        unit = self.roots[0] / self.data.weights[self.picks[0]] ** power

        def on_block(rows: slice) -> np.ndarray:
            inputs, y, weights = self.data.block(rows, forest.columns)
            ((_, p),) = forest.values(inputs, len(y))
            errors = transformed(y, weighting.knee) - transformed(noise.median(p), weighting.knee)
            is_far = np.abs(errors) * unit * weights**power > weighting.cutoff
            return rows.start + np.flatnonzero(is_far)

        if weighting.cutoff == math.inf or noise.kind != "absolute":
            return []
        blocks = map_blocks(on_block, range(self.data.count), self.data.threads)
        return np.concatenate(blocks).tolist()

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        """Reweighting discounts what the best formula misses, so some islands go without."""
        if best is None:
            return Emphasis()
        follows = best.error > ALMOST_EXACT and rng.random() < TUNED.follows_noise
        skips_outliers = best.weighting.cutoff < math.inf and rng.random() >= TUNED.unweighted
        return Emphasis(None if follows else 1.0, needs_reference=skips_outliers)


def _knees(sizes: np.ndarray) -> list[tuple[float, float]]:
    """Each with its price: absolute noise, relative noise, and then mixtures of the two."""
    knees, nonzero = [(math.inf, 0.0)], np.sort(sizes[sizes > 0])
    if len(nonzero) < (1 - MOST_ZEROS) * len(sizes) or len(sizes) < 3:
        return knees
    low, high = max(nonzero[0], 1e-100), nonzero[-1] / KNEE_STEP
    if len(nonzero) == len(sizes):
        knees.append((low * RELATIVE_KNEE, TUNED.relative_noise_cost))
    count = min(MAX_KNEES, math.ceil(math.log(max(high / low, 1), KNEE_STEP)))
    price = TUNED.mixed_noise_cost + math.log(count or 1)
    return knees + [(knee, price) for knee in np.geomspace(high, low, count).tolist()]
