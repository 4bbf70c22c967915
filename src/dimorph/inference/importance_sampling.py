"""The rows of a large table where the best formula errs most, so that a rare regime is not lost."""

from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.dataset import JUDGED_ROWS, Dataset
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.parallel.blocks import map_blocks

WORST_ROWS = 512


class WorstRows(NamedTuple):
    rows: tuple[int, ...] = ()  # the worst first
    pool: int = 0  # how many of the dataset's first rows they were picked from


NO_WORST_ROWS = WorstRows()


def find_worst_rows(
    data: Dataset, loss: Likelihood, tree: Node, pool: int, unseen: bool = False
) -> WorstRows:
    """Returns the worst of the first `pool` rows, which stop short of the unseen unless asked."""
    pool = min(data.count if unseen else data.seen, max(pool, 2 * JUDGED_ROWS))

    def worst(block: slice) -> tuple[np.ndarray, np.ndarray]:
        y, p, weights = data.predicted(tree, block)
        losses = loss.losses(y, np.nan_to_num(p), weights) * weights
        losses[~np.isfinite(losses + p)] = np.inf  # a row with no value is the worst of all
        rows = np.argpartition(losses, -min(WORST_ROWS, len(y)))[-WORST_ROWS:]
        return block.start + rows, losses[rows]

    blocks = map_blocks(worst, range(pool), data.threads)
    rows, losses = map(np.concatenate, zip(*blocks, strict=True))
    return WorstRows(tuple(rows[np.lexsort((rows, -losses))[:WORST_ROWS]].tolist()), pool)
