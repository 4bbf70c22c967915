"""Rows laid out for the kernels, group by group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import WIDTH, aligned_copy


class Arrangement(NamedTuple):
    """A fitter's rows, sorted by group and padded within each to the width of a vector."""

    rows: Rows
    starts: np.ndarray  # each group's first place, and then the end
    sources: np.ndarray | slice  # the fitter's row at each place
    places: np.ndarray | slice  # of each of the fitter's rows
    present: np.ndarray  # the codes of the groups that have rows
    total: int = 1  # of groups, with those that have none
    codes: np.ndarray | None = None  # of each of the fitter's rows

    @classmethod
    def whole(cls, rows: Rows) -> Arrangement:
        """All rows as one group."""
        ends = np.array([0, len(rows.target)], np.int64)
        return cls(rows, ends, slice(None), slice(None), np.zeros(1, np.intp))

    @classmethod
    def of(cls, rows: Rows, codes: np.ndarray, total: int) -> Arrangement:
        order = np.argsort(codes, kind="stable")
        present, firsts, counts = np.unique(codes[order], return_index=True, return_counts=True)
        padded = -(-counts // WIDTH) * WIDTH
        starts = np.r_[0, np.cumsum(padded)].astype(np.int64)
        ranks = np.arange(starts[-1]) - np.repeat(starts[:-1], padded)
        real = ranks < np.repeat(counts, padded)
        sources = order[np.repeat(firsts, padded) + ranks * real]
        places = np.zeros(len(rows.target), np.intp)
        places[sources[real]] = np.flatnonzero(real)
        arrays = rows.inputs[:, sources], rows.target[sources], rows.weights[sources] * real
        inputs, target, weights = map(aligned_copy, arrays)
        arranged = Rows(inputs, target, weights, rows.box)
        return cls(arranged, starts, sources, places, present, total, codes)

    def aimed(self, target: np.ndarray) -> Arrangement:
        """With another target, given in the fitter's order."""
        return self._replace(rows=self.rows._replace(target=aligned_copy(target[self.sources])))

    def weighted(self, factors: np.ndarray) -> Rows:
        """With other factors on the errors, given in the fitter's order."""
        if self.codes is not None:
            factors = factors[self.sources] * (self.rows.weights > 0)
        return self.rows._replace(weights=aligned_copy(factors))


def typical_group(table: np.ndarray) -> int:
    """The row that is nearest to the middle in all columns. Medians would mix several groups."""
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0) - (len(table) - 1) / 2
    return int((ranks**2).sum(axis=1).argmin())
