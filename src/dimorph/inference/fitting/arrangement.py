"""Rows laid out for the kernels, group by group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import WIDTH, aligned_copy

ANCHOR = 1e4  # the factor on an anchor's error, over the greatest on a row's


class Arrangement(NamedTuple):
    """A fitter's rows, sorted by group and padded within each to the width of a vector.

    Each group also gets the anchors: rows of such weight that the formula passes through them.
    """

    rows: Rows
    starts: np.ndarray  # each group's first place, and then the end
    sources: np.ndarray | slice  # the fitter's row at each place
    places: np.ndarray | slice  # of each of the fitter's rows
    present: np.ndarray  # the codes of the groups that have rows
    total: int = 1  # of groups, with those that have none
    codes: np.ndarray | None = None  # of each of the fitter's rows
    anchored: np.ndarray | bool = False  # marks the anchors' places

    @classmethod
    def whole(cls, rows: Rows) -> Arrangement:
        """All rows as one group."""
        ends = np.array([0, len(rows.target)], np.int64)
        return cls(rows, ends, slice(None), slice(None), np.zeros(1, np.intp))

    @classmethod
    def of(
        cls, rows: Rows, codes: np.ndarray, total: int, anchors: np.ndarray | None = None
    ) -> Arrangement:
        """A column of `anchors` has the variables' values, and last the formula's."""
        order, extra = np.argsort(codes, kind="stable"), 0 if anchors is None else anchors.shape[1]
        present, firsts, counts = np.unique(codes[order], return_index=True, return_counts=True)
        padded = -(-(counts + extra) // WIDTH) * WIDTH
        starts = np.r_[0, np.cumsum(padded)].astype(np.int64)
        ranks = np.arange(starts[-1]) - np.repeat(starts[:-1], padded)
        beyond = ranks - np.repeat(counts, padded)
        real, anchored = beyond < 0, (beyond >= 0) & (beyond < extra)
        sources = order[np.repeat(firsts, padded) + ranks * real]
        places = np.zeros(len(rows.target), np.intp)
        places[sources[real]] = np.flatnonzero(real)
        inputs, target = aligned_copy(rows.inputs[:, sources]), aligned_copy(rows.target[sources])
        weights = aligned_copy(
            rows.weights[sources] * real + anchored * ANCHOR * rows.weights.max()
        )
        if anchors is not None:
            points = anchors[:, beyond[anchored]]
            inputs[:, anchored], target[anchored] = points[:-1], points[-1]
        arranged = Rows(inputs, target, weights, rows.box)
        return cls(arranged, starts, sources, places, present, total, codes, anchored)

    def aimed(self, rows: Rows, inputs: bool) -> Arrangement:
        """With the target, and perhaps the inputs, of these rows in the fitter's order."""

        def arranged(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return aligned_copy(np.where(self.anchored, old, new[..., self.sources]))

        moved = arranged(rows.inputs, self.rows.inputs) if inputs else self.rows.inputs
        target = arranged(rows.target, self.rows.target)
        return self._replace(rows=self.rows._replace(inputs=moved, target=target))

    def weighted(self, factors: np.ndarray) -> Rows:
        """With other factors on the errors, given in the fitter's order."""
        if self.codes is not None:
            arranged = factors[self.sources] * (self.rows.weights > 0)
            factors = np.where(self.anchored, ANCHOR * factors.max(), arranged)
        return self.rows._replace(weights=aligned_copy(factors))


def typical_group(table: np.ndarray) -> int:
    """The row that is nearest to the middle in all columns. Medians would mix several groups."""
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0) - (len(table) - 1) / 2
    return int((ranks**2).sum(axis=1).argmin())
