"""Noise that is inferred from each formula's errors, which is the default likelihood.

Of normal noise it infers the growth, the outliers and the shared part. Other families then compete.
"""

import copy
import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import JUDGED_ROWS, padded, padded_copy
from dimorph.inference.likelihood.families import Binomial, Counts, Family, Gamma, Tweedie
from dimorph.inference.likelihood.normal import (
    ALMOST_EXACT,
    FAILED,
    NEARLY_EXACT,
    Emphasis,
    Likelihood,
    Residuals,
    Reweighted,
    Weighting,
)
from dimorph.inference.linear_algebra import TINY, cosine
from dimorph.inference.space import Space
from dimorph.kernels.noise import CLAIM_COST, TRANSFORM, TRIAL_ROWS, Readings, infer_noise
from dimorph.model.noise import STUDENT_FREEDOM, Kind, Noise, transformed
from dimorph.parallel.blocks import map_blocks

FAINT_SKEW = 0.01  # a variance of the logarithm below which the median serves as the mean
MOST_LOG_VARIANCE = 8.0
ITERATIONS_PER_TURN = 6
MAX_KNEES = 5
KNEE_STEP = 3.0  # the least ratio of two knees
RELATIVE_KNEE = 1 / 30  # of the least reading: below all of them
MOST_ZEROS = 0.05  # of the readings; more would pass for perfect ones under a relative noise
MAX_RANKED = 24  # variables along which outliers are checked for crowding
LOGARITHMIC = 0.2  # beyond this, a relative noise is better told as a factor
EXACT_LEAD = 0.1  # nats a reading: even on a scale with steps, a noise would move one in ten

Growth = Literal["any", "none", "relative"]

NEARLY_NORMAL = 1e-3  # of the variance: with less noise, every family is as good as a normal one
LARGEST_COUNT = 1e7
MANY_ZEROS = 0.05  # of the readings
STUDENT_STEPS = 6
STUDENT_COST, CORRELATION_COST = 2.0, 3.0  # nats
MOST_CORRELATION = 0.99
LEAST_SPELLS = 5  # of 1/(1 - ρ) rows each, in a series: an error that lasts longer is a trend


class InferredNoise(Reweighted):
    """Errors are normal between asinh(y/knee) and asinh(p/knee), for the best of some knees."""

    halvings, infers_noise = 1, True

    def __init__(self, space: Space, growth: Growth = "any", outliers: bool = True) -> None:
        super().__init__(space)
        self.finds_outliers = outliers and not self.data.is_mostly_one_value
        self.weights_are_precisions = space.precision is not None or not self.data.weights_count
        self._knees = _knees(np.abs(self.data.y[:JUDGED_ROWS]) / self.data.spread)
        # The first knee is that of an absolute noise, and the next usually that of a relative one.
        if growth == "none" or not space.is_scalar:
            self._knees = self._knees[:1]
        elif growth == "relative":
            self._knees = self._knees[1:2] or self._knees

    @property
    def noiseless(self) -> Likelihood:
        return Likelihood(self.space)

    def unweighted(self) -> Self:
        """Returns the likelihood of a new reading, whose precision is not known."""
        if not self.weights_are_precisions:
            return self
        new = copy.copy(self)
        new.weights_are_precisions = False
        return new.on(self.picks, self.counts / self.readings)

    def _prepare(self) -> None:
        """Lays the rows out for the kernel, in units of the target's spread."""
        super()._prepare()
        rows, y = len(self.y), self.y / self.data.spread
        points = self.data.points(self.picks)
        distinct = points.max() + 1
        # Replicates may share a part of their noise. An empty array tells the kernel that none do.
        may_share = 1 < distinct < rows and self.space.precision is None
        self._sample = Readings(
            rows,
            padded_copy(y),
            padded_copy(self.counts),
            padded_copy(self.roots),
            points if may_share else points[:0],
            self._ranks(),
            np.zeros(padded(rows)),
            np.zeros((distinct, 2)),
        )
        self._strictness = self.data.strictness(self.y)
        is_stated = self.space.precision and self.weights_are_precisions  # then it does not grow
        knees = self._knees[:1] if is_stated else self._knees
        self._transforms = np.array([self._transform(y, *knee) for knee in knees], TRANSFORM)
        # All exact formulas tie, whatever their rounding errors.
        floors, costs = self._transforms["floor"], self._transforms["cost"][:, 1]
        at_floor = float(min(costs + self.readings / 2 * np.log(floors)))
        self._exact_misfit = at_floor - EXACT_LEAD * self.readings

    def _ranks(self) -> np.ndarray:
        """Returns the rows' ranks along each variable, from 0 to 1. Ties fall as if by chance."""
        inputs = self.data.inputs(self.picks)[self.space.varying[:MAX_RANKED]]
        order = np.argsort(inputs if len(inputs) else [self.picks], kind="stable")
        ranks = (order.argsort() / len(self.y)).astype(np.float32, "C")
        return ranks if self.finds_outliers else ranks[:0]

    def _transform(self, y: np.ndarray, knee: float, price: float) -> tuple:
        """Returns the kernel's record of one knee."""
        values = transformed(y, knee) - transformed(y[0], knee)
        variance = max(self.shares @ (values - self.shares @ values) ** 2, 1e-30)
        jacobian = self.counts * (np.log(np.hypot(knee, y)) if knee < math.inf else 0.0)
        # The cost on the first rows, on which the kernel tries the knees, and that on all rows.
        costs = price + jacobian[:TRIAL_ROWS].sum(), price + jacobian.sum()
        # On a scale with steps, such as whole numbers, no reading is more than certain.
        step = self.data.step / self.data.spread * math.exp(-jacobian.sum() / self.readings)
        # At the variance step²/2π, the peak of the normal density times the step is 1.
        floor = max(variance * self.data.rounding, step * step / (2 * math.pi))
        return knee, variance, floor, costs

    def turns(self, iterations: int) -> int:
        return 2 + iterations // ITERATIONS_PER_TURN

    def is_settled(self, before: Residuals, after: Residuals) -> bool:
        """Returns whether the weights were even and still are, so that one turn has done all."""
        is_even = before.weighting == after.weighting == Weighting()
        is_even &= before.noise.kind == after.noise.kind == "absolute"
        return is_even and not len(self._sample.points)

    def judge(self, p: np.ndarray) -> Residuals:
        """Judges the values as exact, as the median readings, or as log-normal readings' means."""
        spread, rounding, transforms = self.data.spread, self.data.rounding, self._transforms
        errors = (self.y - p) / spread
        error = float(np.einsum("i,i,i", errors, errors, self.shares))
        if not error < math.inf:
            return FAILED
        if error <= rounding:
            strictness = 1.0 if self._strictness is None else self._strictness
            error = float((errors * strictness) ** 2 @ self.shares)
            if error <= rounding:
                precisions = self.shares * self.readings / self.data.least_variance
                factors = strictness * np.sqrt(precisions) / spread
                return Residuals(self._exact_misfit, error, self.readings, factors)
            if len(transforms) > 1:  # an absolute noise cannot see the small rows
                transforms = transforms[1:]

        residuals = self._about_median(errors, transforms)
        log_variance = residuals.noise.relative**2
        if log_variance <= FAINT_SKEW or not self.is_of_the_mean:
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
            response=self.y * skew,
            noise=replace(residuals.noise, skew=skew, is_nonnegative=self.data.is_nonnegative),
        )

    def _about_median(self, errors: np.ndarray, transforms: np.ndarray) -> Residuals:
        """Judges errors about the median reading, under the best of these transforms."""
        spread, factors = self.data.spread, np.zeros(len(errors))
        # The kernel fills in the factors. `best` is a transform's index, `limit` is the squared
        # error at which outliers begin, and `shared` is the replicates' common variance over
        # `variance`.
        misfit, best, variance, limit, shared, rows = infer_noise(
            self._sample, transforms, padded_copy(errors), factors
        )
        if not misfit < math.inf:
            return FAILED
        knee, whole_variance, floor, _ = transforms[best].item()
        unit = spread if knee == math.inf else 1.0  # of the transformed errors
        level = math.sqrt(variance * (1 + shared)) * unit
        is_floored = variance <= NEARLY_EXACT * floor  # within a step, or exact but for outliers
        if is_floored and np.max(errors[factors > 0] ** 2) <= self.data.rounding * len(errors):
            level = 0.0
        absolute, relative = (level, 0.0) if knee == math.inf else (level * knee * spread, level)
        return Residuals(
            misfit,
            self._inexact(variance * (1 + shared) / whole_variance),
            rows,
            factors / spread,
            Noise(absolute, relative, shared=shared / (1 + shared)),
            Weighting(knee * spread, math.sqrt(limit) * unit),
        )

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        """Infers the noise anew without the rows' precisions, since a new reading has none."""
        new = self.unweighted()
        judged = new.judge(p)
        if judged.factors is None:
            return judged.noise
        return replace(
            judged.noise,
            kind=self._kind(judged.noise),
            outlier_share=float(new.counts[judged.factors == 0].sum() / new.readings),
            outliers=self._outliers(tree, self.judge(p)) if tree else [],
        )

    def _kind(self, noise: Noise) -> Kind:
        """Returns the name that tells best how the noise grows over the readings."""
        if not noise.is_transformed:
            return noise.kind
        if noise.knee > np.abs(self.y).min() / 2:
            return "mixed"
        return "logarithmic" if noise.relative > LOGARITHMIC else "relative"

    def _outliers(self, tree: Node, residuals: Residuals) -> list[int]:
        """Returns the formula's outliers among all rows of the dataset."""
        knee, cutoff = residuals.weighting
        if cutoff == math.inf or residuals.noise.kind != "absolute":
            return []
        # An error counts by the root of a precision, on the scale that the bound rows have.
        power = 0.5 if self.weights_are_precisions else 0.0
        unit = self.roots[0] / self.data.weights[self.picks[0]] ** power

        def in_block(rows: slice) -> np.ndarray:
            y, p, weights = self.data.predicted(tree, rows)
            errors = transformed(y, knee) - transformed(residuals.noise.median(p), knee)
            return rows.start + np.flatnonzero(np.abs(errors) * unit * weights**power > cutoff)

        blocks = map_blocks(in_block, range(self.data.count), self.data.threads)
        return np.concatenate(blocks).tolist()

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        """Draws an island's weighting. Some ignore the best formula, to see what it misses."""
        if best is None:
            return Emphasis()
        follows = best.error > ALMOST_EXACT and rng.random() < TUNED.follows_noise
        skips_outliers = best.weighting.cutoff < math.inf and rng.random() >= TUNED.unweighted
        return Emphasis(None if follows else 1.0, needs_reference=skips_outliers)


def _knees(sizes: np.ndarray) -> list[tuple[float, float]]:
    """Returns knees with their prices: for absolute noise, for relative noise, and for mixtures."""
    knees, nonzero = [(math.inf, 0.0)], sizes[sizes > 0]
    if len(nonzero) < (1 - MOST_ZEROS) * len(sizes) or len(sizes) < 3:
        return knees
    low, high = max(nonzero.min(), 1e-100), nonzero.max() / KNEE_STEP
    if sizes.all():
        knees.append((low * RELATIVE_KNEE, TUNED.relative_noise_cost))
    count = min(MAX_KNEES, math.ceil(math.log(max(high / low, 1), KNEE_STEP)))
    # Choosing one of so many knees costs the log of their count.
    price = TUNED.mixed_noise_cost + math.log(count or 1)
    return knees + [(knee, price) for knee in np.geomspace(high, low, count)]


class AnyNoise(InferredNoise):
    """Normal noise competes with Student's t and with the families that suit the readings."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        data = self.data
        self._families: list[Family] = []
        if data.weights_are_trials and not space.precision:
            self._families = [Binomial(space)]
        elif space.is_scalar and not self.weights_are_precisions:
            # The first rows, and with no weight the extremes of all, which a family must allow too.
            y = np.r_[data.y[:JUDGED_ROWS], data.y.min(), data.y.max()]
            weights = np.r_[data.weights[:JUDGED_ROWS], 0, 0]
            is_whole = not (y % 1).any()
            suits: dict[type[Family], bool] = {
                Binomial: y.max() > 0.5,  # readings below a half may as well be small amounts
                Counts: is_whole and 1 < y.max() < LARGEST_COUNT,
                Tweedie: not is_whole and np.average(y == 0, weights=weights) > MANY_ZEROS,
                Gamma: True,
            }
            self._families = [kind(space) for kind in suits if suits[kind] and kind.allows(y)]

    def _prepare(self) -> None:
        super()._prepare()
        self._successors: np.ndarray | None = None  # pairs of rows that follow each other in time
        self._families = [family.on(self.picks, self.shares) for family in self._families]
        # What the normal misfit leaves out of minus the log of the density.
        unit = math.log(self.data.spread * math.sqrt(2 * math.pi))
        self._offset = self.readings * unit - float(self.counts @ np.log(self.roots))

    def unweighted(self) -> Self:
        return self if self.data.weights_are_trials else super().unweighted()

    def in_order(self, successors: np.ndarray) -> Self:
        ordered = copy.copy(self)
        ordered._successors = successors
        return ordered

    def judge(self, p: np.ndarray) -> Residuals:
        """Returns the residuals under the noise with the least misfit."""
        best = normal = super().judge(p)
        if not self.data.rounding < normal.error < math.inf:
            return normal
        others = [family.judge(p) for family in self._families if normal.error > NEARLY_NORMAL]
        if normal.weighting.cutoff < math.inf and normal.weighting.knee == math.inf:
            others.append(self._student(p))
        if others and (self.data.is_mostly_one_value or self.data.weights_are_trials):
            best = normal._replace(misfit=math.inf)  # such readings are far from normal
        # No reading on a scale with steps is more than certain.
        certain = self.readings * math.log(self.data.step or TINY)
        for other in others:
            misfit = max(other.misfit, certain) - self._offset
            if misfit < best.misfit:
                best = other._replace(misfit=misfit, error=normal.error, weighting=normal.weighting)
        return best if self._successors is None else self._autoregressive(best, p)

    def _student(self, p: np.ndarray) -> Residuals:
        """Judges by Student's t, whose scale comes by EM (Lange, Little and Taylor 1989)."""
        freedom, spread = STUDENT_FREEDOM, self.data.spread
        squares = ((self.y - p) * self.roots / spread) ** 2
        least = self.data.least_variance
        variance = max(np.median(squares), least)
        for _ in range(STUDENT_STEPS):
            # The E step weights a row by (ν + 1)/(ν + z²), and the M step takes the weighted mean
            # square.
            weights = self.counts * (freedom + 1) / (freedom + squares / variance)
            variance = max(weights @ squares / weights.sum(), least)
        # The log of the density is peak - log(σ) - (ν + 1)/2·log(1 + z²/ν), with the normal
        # density's log √(2π) taken out.
        tails = (freedom + 1) / 2 * np.log1p(squares / variance / freedom) @ self.counts
        peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) + math.log(2 / freedom) / 2
        misfit = tails + self.readings * (math.log(variance) / 2 - peak) + STUDENT_COST
        noise = Noise(math.sqrt(variance) * spread, kind="student")
        # The information is (ν + 1)/(ν + 3) of that of normal errors with this scale.
        factors = np.sqrt(weights * (freedom + 1) / (freedom + 3)) * self.roots / noise.absolute
        return Residuals(float(misfit) + self._offset, variance, self.readings, factors, noise)

    def _autoregressive(self, white: Residuals, p: np.ndarray) -> Residuals:
        """Lets each error be ρ times the last plus a new one, if that pays (Cochrane-Orcutt).

        For a smooth formula, the information is then (1 - ρ)/(1 + ρ) of that of white errors.
        """
        assert white.factors is not None
        before, after = ((self.y - p) * white.factors)[self._successors]
        # A bias would pass for a correlation. So only what varies in an error predicts the next.
        seen = cosine(before - before.mean(), after)
        # The new errors have 1 - ρ² of the variance, which gains -n/2·log(1 - ρ²) nats.
        paying = np.clip(seen, 0, 1 - LEAST_SPELLS / len(after))
        gain = -len(after) / 2 * math.log1p(-(paying**2))
        gain -= CORRELATION_COST + CLAIM_COST * min(white.error, 1.0)
        if gain <= 0:
            return white
        # Fitting a line takes about this much of the correlation with it (Kendall 1954).
        correlation = min(seen + (2 + 4 * seen) / len(after), MOST_CORRELATION)
        return white._replace(
            misfit=white.misfit - gain,
            factors=white.factors * math.sqrt((1 - correlation) / (1 + correlation)),
            noise=replace(white.noise, correlation=correlation),
        )

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        return replace(super().noise(residuals, p, tree), is_nonnegative=self.data.is_nonnegative)
