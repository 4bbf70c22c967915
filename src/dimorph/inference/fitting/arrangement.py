"""Rows laid out for the kernels, group by group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dimorph.inference.dataset import padded
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import aligned_copy


def rows_at(rows: Rows, places: np.ndarray | slice) -> Rows:
    """Returns the rows in these places."""
    return Rows(rows.inputs[:, places], rows.target[places], rows.weights[places], rows.box)


def ranks_within(codes: np.ndarray) -> np.ndarray:
    """Returns for each row how many rows of its group come before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


class Arrangement(NamedTuple):
    """Rows sorted by group, and padded within each to the width of a vector.

    Each group also gets the anchors, which are points that the formula must pass through.
    """

    inputs: np.ndarray
    target: np.ndarray
    starts: np.ndarray  # each group's first place, and then the end
    places: np.ndarray | slice = slice(None)  # of the rows
    anchored: np.ndarray = np.zeros(0, int)  # the places of the anchors
    codes: np.ndarray = np.zeros(0, int)  # the group of each row
    present: np.ndarray = np.zeros(1, int)  # the codes of the groups that have rows
    total: int = 1  # of groups, with those that have none

    @classmethod
    def whole(cls, rows: Rows, count: int | None = None) -> Arrangement:
        """Takes padded rows as they are, as one group. Those after `count` are the padding."""
        return cls(rows.inputs, rows.target, np.array([0, len(rows.target)]), slice(count))

    @classmethod
    def of(
        cls, rows: Rows, codes: np.ndarray | int = 0, anchors: np.ndarray | None = None
    ) -> Arrangement:
        """Sorts the rows by their codes. A column of `anchors` has the inputs, and last y."""
        codes = np.full(len(rows.target), codes)
        anchors = np.zeros((len(rows.box) + 1, 0)) if anchors is None else anchors
        present, firsts, groups, counts = np.unique_all(codes)
        lengths = padded(counts + anchors.shape[1])
        starts = np.r_[0, lengths.cumsum()]
        places = starts[groups] + ranks_within(codes)
        sources = firsts.repeat(lengths)  # the padding repeats a group's first row
        sources[places] = np.arange(len(codes))
        inputs, target = map(aligned_copy, rows_at(rows, sources)[:2])
        anchored = np.add.outer(starts[:-1] + counts, np.arange(anchors.shape[1]))
        inputs[:, anchored] = anchors[:-1, None]
        target[anchored] = anchors[-1]
        return cls(inputs, target, starts, places, anchored, codes, present)
