"""The rows on which the plain rivals are fitted, and points between and beyond them."""

import math

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, leaves
from dimorph.inference.evidence import Fitter
from dimorph.inference.extrapolation import beyond
from dimorph.inference.fitting.arrangement import Arrangement
from dimorph.model.noise import Noise

MOST_ROWS = 2048
MOST_VARIABLES = 60  # of a wider table, those that follow the target best
MOST_GROUPS = 128  # in a partition
MOSTLY_SHARED = 0.9  # of the noise: the readings of a point then tell no more than one
FEW_VALUES = 3  # a variable with no more has none in between
PROBES = 256  # of each kind
RESAMPLES = 200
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
            hashes = data.point_hashes(fitter.picks[self.places])
            self.places = self.places[np.unique(hashes, return_index=True)[1]]
        picks = fitter.picks[self.places]
        self.columns, self.y = data.columns(picks), data.y[picks]
        self.shares = fitter.shares[self.places] / fitter.shares[self.places].sum()
        self.readings = len(picks) if one_for_each_point else data.readings(picks)
        self.mean, self.spread = float(self.shares @ self.y), data.spread
        self.range = 0.0 if data.is_nonnegative else -math.inf, noise.range[1]  # of the target

        groups = {c: rows for c, rows in fitter.arrangements.items() if c != SHARED}
        self._lacking = _lacking_partition(groups)
        totals = {c: rows.total for c, rows in groups.items() if c != self._lacking}
        self.partitions = {c: total for c, total in totals.items() if total <= MOST_GROUPS}
        self.variables = self._by_promise()[:MOST_VARIABLES]
        self.levels = {j: np.unique(self.columns[j]) for j in self.variables}

    def _by_promise(self) -> list[int]:
        """By how well the target's ranks follow a line or a parabola in each one's."""
        varying = self.space.varying[np.ptp(self.columns[self.space.varying], axis=1) > 0]
        lines, target = ranks(self.columns[varying]) - 0.5, ranks(self.y[None])[0] - 0.5
        scores = (lines @ target) ** 2 + (4 * lines**2 @ target) ** 2
        return varying[np.argsort(-scores, kind="stable")].tolist()

    def lacks_combinations(self, tree: Node) -> bool:
        return any(
            leaf.parameter.partition == self._lacking for leaf in leaves(tree) if leaf.parameter
        )

    def start(self, column: int) -> float | None:
        """What to add before taking a logarithm. None if there is none to take.

        Where a further step would reach 0, as from the least dose, 0 is a likely reading too.
        """
        levels = self.levels[column]
        if levels[0] < 0 or len(levels) < FEW_VALUES:
            return None
        least = levels[levels > 0][0]
        return float(f"{least:.1g}") if levels[0] <= levels[1] - levels[0] else 0.0

    def error(self, predicted: np.ndarray) -> float:
        """As a share of the target's variance."""
        return float(((predicted - self.y) / self.spread) ** 2 @ self.shares)

    def resampled_errors(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Those of each, in each draw of a Bayesian bootstrap (Rubin 1981)."""
        counts = np.maximum(self.shares * self.readings, 1e-3)
        draws = np.random.default_rng(0).gamma(counts, size=(RESAMPLES, len(counts)))
        squares = ((np.array(predictions) - self.y) / self.spread) ** 2
        errors = np.nan_to_num(draws @ squares.T, nan=np.inf) / draws.sum(axis=1, keepdims=True)
        rounding = (self.space.data.step / self.spread) ** 2 / 12
        return errors + rounding + 1e-300

    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Where new rows may fall, with weights: at the rows, near them, and at the ends."""
        rng, count = np.random.default_rng(0), len(self.y)
        rows, first, second = rng.choice(count, (3, 2 * PROBES), p=self.shares)
        probes, is_far = self.columns[:, rows], np.arange(2 * PROBES) >= PROBES
        for j, levels in self.levels.items():
            x = self.columns[j]
            if len(levels) <= FEW_VALUES:
                continue
            gaps, last = rng.exponential(FAR_GAPS, len(rows)), [LAST_VALUES, -1 - LAST_VALUES]
            ends = beyond(levels[[0, -1], None], gaps, levels[last, None])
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
    """That of all label columns together, if some combinations of labels have no group in it."""
    if len(groups) <= 2:
        return None
    *singles, joint = groups.values()
    combinations = len(np.unique(np.array([rows.codes for rows in singles]).T, axis=0))
    is_lacking = len(joint.present) == combinations < math.prod(rows.total for rows in singles)
    return max(groups) if is_lacking else None


def ranks(lines: np.ndarray) -> np.ndarray:
    """Within each line: from 0 to 1, and equal for equal values."""
    result = np.empty(lines.shape)
    for line, ordered, out in zip(lines, np.sort(lines), result, strict=True):
        out[:] = ordered.searchsorted(line) + ordered.searchsorted(line, "right")
    return result / (2 * lines.shape[1])
