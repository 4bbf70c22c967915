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

    rows: Rows  # with groups, its weights only tell the padding from the rest
    starts: np.ndarray  # each group's first place, and then the end
    sources: np.ndarray | slice = slice(None)  # the fitter's row at each place
    places: np.ndarray | slice = slice(None)  # of each of the fitter's rows
    present: np.ndarray = np.zeros(1, np.intp)  # the codes of the groups that have rows
    total: int = 1  # of groups, with those that have none
    codes: np.ndarray | None = None  # of each of the fitter's rows
    anchored: np.ndarray | bool = False  # marks the anchors' places

    @classmethod
    def whole(cls, rows: Rows) -> Arrangement:
        """All rows as one group."""
        return cls(rows, np.array([0, len(rows.target)], np.int64))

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
        if anchors is not None:
            points = anchors[:, beyond[anchored]]
            inputs[:, anchored], target[anchored] = points[:-1], points[-1]
        arranged = Rows(inputs, target, real | anchored, rows.box)
        return cls(arranged, starts, sources, places, present, total, codes, anchored)

    def aimed(self, rows: Rows, inputs: bool) -> Arrangement:
        """With the target, and perhaps the inputs, of these rows in the fitter's order."""
        if self.codes is not None:
            moved = self._arranged(rows.inputs, self.rows.inputs) if inputs else self.rows.inputs
            target = self._arranged(rows.target, self.rows.target)
            rows = self.rows._replace(inputs=moved, target=target)
        return self._replace(rows=rows)

    def weighted(self, factors: np.ndarray) -> Rows:
        """With other factors on the errors, given in the fitter's order."""
        if self.codes is not None:
            factors = self._arranged(factors, ANCHOR * factors.max()) * self.rows.weights
        return Rows(self.rows.inputs, self.rows.target, factors, self.rows.box)

    def _arranged(self, values: np.ndarray, at_anchors: np.ndarray) -> np.ndarray:
        """From the fitter's order into this one."""
        return aligned_copy(np.where(self.anchored, at_anchors, values[..., self.sources]))
