"""A dataset whose rows belong to groups."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.dataset import JUDGED_ROWS, Dataset, values_of
from dimorph.inference.fitting.layout import ranks_within

SEARCHED_GROUPS = 32  # the form is searched for on so many, and then fitted to all
SEARCHED_ROWS = 384  # or on as many as it takes to have these rows
ROWS_EACH = JUDGED_ROWS // SEARCHED_GROUPS  # of a group, that are among the first


class GroupedDataset(Dataset):
    """After the variables, a column holds each partition's codes. The last partition is the finest.

    Its first rows hold a few of every group that the search sees, and then of every other group.
    No row is held out, since a small group needs all that it has.
    """

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        threads: int,
        codes: Sequence[np.ndarray],
        marks: np.ndarray | None = None,
    ) -> None:
        super().__init__(np.column_stack([X, *codes]), y, weights, threads, marks)
        self.box = self.box[: X.shape[1]]
        self.group_counts = {j: int(each.max()) + 1 for j, each in enumerate(codes, X.shape[1])}
        self._reorder()

    def _reorder(self) -> None:
        """Lets the groups take turns in the first rows, and puts those not searched last."""
        groups = self.groups(slice(None), max(self.group_counts))
        ranks = ranks_within(groups)  # each row's place among those of its group
        in_order = groups[ranks == 0]  # each group once, in the order of its first row
        later = np.zeros(len(groups), bool)  # the rows that the search does not see
        if len(in_order) > SEARCHED_GROUPS:
            sizes = np.cumsum(np.bincount(groups)[in_order])
            count = max(SEARCHED_GROUPS, int(np.searchsorted(sizes, SEARCHED_ROWS)))
            later = ~np.isin(groups, in_order[:count]) | (ranks >= ROWS_EACH)
        # The last key comes first: it sorts by `later`, and then by rank.
        self._keep(np.lexsort((np.minimum(ranks, ROWS_EACH), later)))
        self.seen = int((~later).sum())

    def _keep(self, rows: np.ndarray) -> None:
        """Keeps only these rows, in this order."""
        self._rows, self.y, self.weights = self._rows[rows], self.y[rows], self.weights[rows]
        self.count = self.seen = len(rows)
        self.unseen = 0

    def groups(self, rows: np.ndarray | slice, column: int) -> np.ndarray:
        """Returns the codes of these rows in one partition."""
        return self._X[self._rows[rows], column].astype(np.intp)

    def cells(self) -> list[dict[int, int]]:
        """Returns each combination of groups that has rows, as its code in each partition."""
        cells = np.unique(self._X[self._rows, len(self.box) :].astype(int), axis=0).tolist()
        return [dict(zip(self.group_counts, cell, strict=True)) for cell in cells]

    def view(self, rows: np.ndarray) -> Self:
        """Returns a dataset of these rows, for islands to draw from."""
        view = copy.copy(self)
        view._keep(rows)
        return view

    def values(self, tree: Node) -> np.ndarray:
        """Returns a formula's values on all rows, under each row's own constants."""
        return values_of(tree, self.columns(slice(None)))
