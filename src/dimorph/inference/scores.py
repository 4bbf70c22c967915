"""Passes over a whole table: the formulas' losses, and the rows where one errs most.

Those rows join the sample of a search, so that a rare regime is not lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import Node
from dimorph.inference.dataset import CHECKED_ROWS, JUDGED_ROWS, Dataset, fewer_digits
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.parallel.blocks import block_values, columns_read, map_blocks

STABLE_BITS = 32  # of a sum, which do not depend on the order of the rows

WORST_ROWS = 512


class Losses(NamedTuple):
    """Weighted means over the rows."""

    ranking: float = 0.0  # the loss, in a form that ranks at any scale
    loss: float = 0.0
    squared_error: float = 0.0
    rms: float = 0.0


def losses_of(trees: Sequence[Node], likelihood: Likelihood, rows: range) -> list[Losses]:
    """Returns each formula's losses on these rows of the dataset."""
    data, columns = likelihood.data, columns_read(*trees)
    # Reading in the stored order is quickest, but a block is then no fair sample.
    as_stored = len(rows) == data.count > CHECKED_ROWS and likelihood.is_rowwise
    read = data.stored_block if as_stored else data.block

    def on_block(block: slice) -> tuple[float, np.ndarray]:
        """Returns the block's weight and its losses. The last is still a share of the variance."""
        inputs, y, weights = read(block, columns)
        total, means = weights.sum(), np.zeros((len(trees), len(Losses._fields)))
        for k, tree in enumerate(trees if total else ()):
            p = block_values(tree, inputs, len(y))
            errors = likelihood.expected(p) - y
            errors /= data.spread
            # Not by BLAS, whose own threads would change the rounding.
            share = np.einsum("i,i,i", errors, errors, weights) / total
            losses = likelihood.mean_loss(y, p, weights, share)
            means[k] = (*losses, share * data.spread * data.spread, share)
        return total, means

    results = map_blocks(on_block, data.stored_rows if as_stored else rows, data.threads)
    totals, blocks = map(np.array, zip(*results, strict=True))
    means = np.einsum("b,btl->tl", totals / totals.sum(), blocks)  # by block, tree, kind of loss
    if not likelihood.has_noise:
        # Such a loss is the worst row's, so `ranking` and `loss` are the worst block's.
        means[:, :2] = blocks[:, :, :2].max(axis=0)
    means = fewer_digits(means, STABLE_BITS) if as_stored else means
    means[:, -1] = np.sqrt(means[:, -1]) * data.spread  # the share of the variance becomes the RMS
    means[~np.isfinite(means[:, -1])] = np.inf
    return list(map(Losses._make, np.fmin(means, np.inf).tolist()))  # which turns NaN infinite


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
    # The greatest loss comes first, and of equal losses the earlier row.
    return WorstRows(tuple(rows[np.lexsort((rows, -losses))[:WORST_ROWS]].tolist()), pool)
