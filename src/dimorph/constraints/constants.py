"""Constraints on a template's constants, and points that a curve must pass through."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node

MOST_ANCHORS = 16  # for one point
MISS = 1e-6  # of a formula's range: how far from a point it may pass


class Rule(NamedTuple):
    """What the user has said of one named constant."""

    low: float = -math.inf
    high: float = math.inf
    by: tuple[str, ...] | None = None  # the columns by which it differs; none if it is shared

    def applied(self, leaf: Node, partition: int = SHARED) -> Node:
        """Gives a constant these bounds and groups. `partition` is the one that `by` names."""
        leaf = leaf._replace(value=min(max(leaf.value, self.low), self.high))
        prescribed = None if self.by is None else partition
        held = self.low == self.high
        return leaf.with_identity(low=self.low, high=self.high, held=held, prescribed=prescribed)


class Point(NamedTuple):
    """The formula has this value wherever these variables have theirs."""

    text: str
    inputs: dict[int, float]  # by column
    value: float
    samples: np.ndarray  # of all variables, one in each row

    def anchors(self, samples: np.ndarray) -> np.ndarray:
        """Returns the samples moved to the point, with the target as a last row."""
        block = np.vstack([samples, np.full(samples.shape[1], self.value)])
        for column, value in self.inputs.items():
            block[column] = value
        return np.unique(block, axis=1)

    def is_met(self, tree: Node) -> bool:
        """Tells whether the formula passes through the point. It must have a value there."""
        values = np.ma.masked_invalid(evaluate(tree, self.samples))
        misses = np.abs(evaluate(tree, self.anchors(self.samples)) - self.value)
        return bool(np.fmax.reduce(misses) <= MISS * np.ma.ptp(values))
