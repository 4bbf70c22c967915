"""Sums of peaks, of steps and of decays along one variable, taken one at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dimorph.formula.tree import Node, call, constant, variable
from dimorph.inference.proposals.climbing import climb
from dimorph.inference.proposals.shapes import DECAY, GAUSSIAN, LOGISTIC, LORENTZIAN, Curve
from dimorph.inference.proposals.table import WeightedTable
from dimorph.inference.proposals.tangent import Tangent, times

MAX_VARIABLES = 2  # those that explain most
PROPOSED = 2  # sums for each, of different curves
FITTED = 3  # curves in one step
NEAR = 2  # places in a grid of constants


def bumps(table: WeightedTable, parent: Node) -> Iterator[Node]:
    shapes = [s for s in (GAUSSIAN, LORENTZIAN, LOGISTIC, DECAY) if s.is_allowed(table.operators)]
    for column in _leading(table):
        moves = (_Bumps(table, column, shape).added for shape in shapes)
        sums = filter(None, (climb(table, constant(table.mean), [move]) for move in moves))
        yield from (fit.tree for fit in sorted(sums, key=table.score)[:PROPOSED])


def _leading(table: WeightedTable) -> list[int]:
    """The variables along which neighbouring rows have much the same target.

    Rows in a random order would have squared jumps that add up to 2.
    """
    y = (table.y - table.mean) * table.weights
    orders = {j: np.argsort(table.x[j], kind="stable") for j in table.varying}
    jumps = {j: np.sum(np.diff(y[order]) ** 2) for j, order in orders.items()}
    return sorted((j for j in jumps if jumps[j] < 1), key=jumps.__getitem__)[:MAX_VARIABLES]


class _Bumps:
    def __init__(self, table: WeightedTable, column: int, shape: Curve) -> None:
        self.table, self.shape, self.x = table, shape, variable(column)
        self.pairs, values = shape.starts(table.x[column])
        self.values = np.vstack([values, table.x[column]])

    def added(self, tangent: Tangent) -> Iterator[Node]:
        """The best few that lie apart, and a sloping baseline."""
        (gains,), (weights,) = tangent.scores(self.table.weights[None], self.values)
        if gains[-1] > gains.max() / 4:
            yield call("+", tangent.tree, times(weights[-1], self.x))
        gains[-1] = 0
        for _ in range(FITTED):
            if gains[k := int(gains.argmax())] > 0:
                yield call(
                    "+", tangent.tree, times(weights[k], self.shape.of(self.x, self.pairs[k]))
                )
            gains[max(k - NEAR, 0) : k + NEAR + 1] = 0
