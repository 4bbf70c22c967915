"""The rows of a large table where the best formula errs most, so that a rare regime is not lost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node
from dimorph.search.table import JUDGED_ROWS, Table

HARD_ROWS = 512
_BLOCK = 1 << 15


class HardRows(NamedTuple):
    rows: tuple[int, ...] = ()  # the worst first
    pool: int = 0  # how many of the table's first rows they were picked from

    def with_first(self, table: Table, count: int) -> tuple[np.ndarray, np.ndarray]:
        """These and the first `count` rows, with shares that keep a mean true to the pool's."""
        first = np.setdiff1d(np.arange(count), self.rows) if self.rows else np.arange(count)
        picks = np.r_[first, np.array(self.rows, int)]
        shares = table.weights[picks]
        if self.rows:
            shares[: len(first)] *= (self.pool - len(self.rows)) / len(first)
        return picks, shares / shares.sum()


NO_HARD_ROWS = HardRows()


def find_hard_rows(table: Table, tree: Node, pool: int) -> HardRows:
    pool = min(table.seen, max(pool, 2 * JUDGED_ROWS))
    rows, losses = np.zeros(0, int), np.zeros(0)
    with np.errstate(all="ignore"):
        for start in range(0, pool, _BLOCK):
            block = slice(start, min(pool, start + _BLOCK))
            weights, p = table.weights[block], evaluate(tree, table.inputs(block))
            own = table.loss.values(table.y[block], np.nan_to_num(p), weights) * weights
            rows = np.r_[rows, np.arange(block.start, block.stop)]
            losses = np.r_[losses, np.where(np.isfinite(own + p), own, np.inf)]
            worst = np.argpartition(-losses, HARD_ROWS)[:HARD_ROWS]
            rows, losses = rows[worst], losses[worst]
    return HardRows(tuple(rows[np.lexsort((rows, -losses))].tolist()), pool)
