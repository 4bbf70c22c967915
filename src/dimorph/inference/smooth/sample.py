"""The rows on which the plain rivals are fitted, and points between and beyond them."""

import math

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, leaves
from dimorph.inference.evidence import Fitter
from dimorph.inference.extrapolation import beyond
from dimorph.inference.fitting.layout import Arrangement
from dimorph.inference.linear_algebra import TINY
from dimorph.model.noise import Noise

MOST_ROWS = 2048
MOST_VARIABLES = 60  # of a wider table, those that follow the target best
MOST_GROUPS = 128  # in a partition
MOSTLY_SHARED = 0.9  # of the noise: the readings of a point then tell no more than one
FEW_VALUES = 3  # a variable with no more has none in between
PROBES = 256  # of each kind
RESAMPLES = 200
LEAST_COUNT = 1e-3  # of readings, that a row stands for in a resample
NEAR_SHARE = 0.3  # of the weight, for probes near the rows
LAST_VALUES = 3  # of a variable, whose span shows how far the next may lie
FAR_GAPS = 1.5  # times that span, on average
JITTER = 0.3  # of the difference between two rows
AT_AN_END = 0.25  # of a far probe's variables


class RivalSample:
    """`columns` has a row for each of the dataset's columns, and so for each partition too."""

    def __init__(self, fitter: Fitter, noise: Noise) -> None:
        one_for_each_point = noise.shared > MOSTLY_SHARED
        data, self.space = fitter.data, fitter.space
        self.places = np.arange(0, fitter.count, math.ceil(fitter.count / MOST_ROWS))
        if one_for_each_point:
            self.places = self.places[np.unique_all(data.points(fitter.picks[self.places])).indices]
        picks = fitter.picks[self.places]
        self.columns, self.y = data.columns(picks), data.y[picks]
        self.shares = fitter.shares[self.places] / fitter.shares[self.places].sum()
        self.readings = len(picks) if one_for_each_point else data.readings(picks)
        self.counts = self.shares * self.readings
        self.mean, self.spread = float(self.shares @ self.y), data.spread
        self.range = 0.0 if data.is_nonnegative else -math.inf, noise.range[1]  # of the target

        groups = {c: rows for c, rows in fitter.arrangements.items() if c != SHARED}
        self._lacking = _lacking_partition(groups)
        totals = {c: rows.total for c, rows in groups.items() if c != self._lacking}
        self.partitions = {c: total for c, total in totals.items() if total <= MOST_GROUPS}
        self.variables = self._by_promise()[:MOST_VARIABLES]
        self.levels = {j: np.unique(self.columns[j]) for j in self.variables}

    def _by_promise(self) -> list[int]:
        """Sorts the variables by how well the target follows a line or a parabola, in ranks."""
        varying = self.space.varying[np.ptp(self.columns[self.space.varying], axis=1) > 0]
        lines, target = ranks(self.columns[varying]) - 0.5, ranks(self.y[None])[0] - 0.5
        scores = (lines @ target) ** 2 + (4 * lines**2 @ target) ** 2
        return varying[np.argsort(-scores, kind="stable")].tolist()

    def lacks_combinations(self, tree: Node) -> bool:
        """Returns whether a formula has no value at some combination of known labels."""
        return any(leaf.identity.partition == self._lacking for leaf in leaves(tree))

    def start(self, column: int) -> float | None:
        """Returns what to add before taking a logarithm, or None if there is none to take.

        Where a further step would reach 0, as from the least dose, 0 is a likely reading too.
        """
        levels = self.levels[column]
        if levels[0] < 0 or len(levels) < FEW_VALUES:
            return None
        least = levels[levels > 0][0]
        # The start is then the least positive value, rounded to one digit.
        return float(f"{least:.1g}") if levels[0] <= levels[1] - levels[0] else 0.0

    def error(self, predicted: np.ndarray) -> float:
        """Returns the mean squared error as a share of the target's variance."""
        return float(((predicted - self.y) / self.spread) ** 2 @ self.shares)

    def resampled_errors(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Returns the error of each, in each draw of a Bayesian bootstrap (Rubin 1981)."""
        counts = np.maximum(self.counts, LEAST_COUNT)
        # Gamma draws over their sum are Dirichlet weights. The result has a row for each draw.
        draws = np.random.default_rng(0).gamma(counts, size=(RESAMPLES, len(counts)))
        squares = ((np.array(predictions) - self.y) / self.spread) ** 2
        errors = np.nan_to_num(draws @ squares.T, nan=np.inf) / draws.sum(axis=1, keepdims=True)
        rounding = (self.space.data.step / self.spread) ** 2 / 12  # a uniform error's variance
        return errors + rounding + TINY

    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns where new rows may fall, with weights: at the rows, near them, at the ends."""
        rng = np.random.default_rng(0)
        # A probe starts at one row, and moves by a share of the difference between two others.
        rows, first, second = rng.choice(len(self.y), (3, 2 * PROBES), p=self.shares)
        probes, is_far = self.columns[:, rows], np.arange(2 * PROBES) >= PROBES
        for j, levels in self.levels.items():
            x = self.columns[j]
            if len(levels) <= FEW_VALUES:
                continue
            gaps = rng.exponential(FAR_GAPS, len(rows))
            near_ends = levels[[LAST_VALUES, -1 - LAST_VALUES], None]
            ends = beyond(levels[[0, -1], None], gaps, near_ends)
            if 0 < levels[0] <= levels[1] - levels[0]:  # one more step would reach 0
                ends[0, gaps > np.median(gaps)] = 0
            if levels[0] > 0:
                probes[j] *= (x[first] / x[second]) ** JITTER
            else:
                probes[j] += (x[first] - x[second]) * JITTER
            at_an_end = is_far & (rng.random(len(rows)) < max(AT_AN_END, 1 / len(self.levels)))
            probes[j] = probes[j].clip(*ends)
            probes[j, at_an_end] = np.choose(rng.integers(2, size=len(rows)), ends)[at_an_end]
        # The next row lies beyond all n others with the probability 2/(n + 1).
        near, far = NEAR_SHARE, 2 / (self.readings + 1)
        weights = np.r_[self.shares * (1 - near), np.repeat([near, far], PROBES) / PROBES]
        return np.c_[self.columns, probes], weights / weights.sum()


def _lacking_partition(groups: dict[int, Arrangement]) -> int | None:
    """Returns the partition by all labels together, if some of their combinations have no group."""
    if len(groups) <= 2:
        return None
    # The last partition is by all labels together, and the others by one label each.
    *singles, joint = groups.values()
    combinations = len(np.unique(np.array([rows.codes for rows in singles]).T, axis=0))
    is_lacking = len(joint.present) == combinations < math.prod(rows.total for rows in singles)
    return max(groups) if is_lacking else None


def ranks(lines: np.ndarray) -> np.ndarray:
    """Returns the ranks within each line, from 0 to 1. Equal values get equal ranks."""
    result = np.empty(lines.shape)
    for line, ordered, out in zip(lines, np.sort(lines), result, strict=True):
        # The first and the last place of a value add up to twice its middle rank.
        out[:] = ordered.searchsorted(line) + ordered.searchsorted(line, "right")
    return result / (2 * lines.shape[1])
