"""Constraints on a template's constants, and points that a curve must pass through."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node

MOST_ANCHORS = 16  # for one point
MISS = 1e-6  # of the target's spread: how far from a point a formula may pass


class Rule(NamedTuple):
    """What the user has said of one named constant."""

    low: float = -math.inf
    high: float = math.inf
    by: tuple[str, ...] | None = None  # the columns by which it differs; none if it is shared

    def applied(self, leaf: Node, partition: int = SHARED) -> Node:
        """`partition` is the one that `by` names."""
        leaf = leaf._replace(value=min(max(leaf.value, self.low), self.high))
        prescribed = None if self.by is None else partition
        held = self.low == self.high
        return leaf.with_identity(low=self.low, high=self.high, held=held, prescribed=prescribed)


class Point(NamedTuple):
    """The formula has this value wherever these variables have theirs."""

    text: str
    inputs: dict[int, float]  # by column
    value: float


def anchors(points: Sequence[Point], samples: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A column for each point, with the variables and last the target, as the dataset counts them.

    A variable that a point leaves open takes its values in the sampled rows.
    """
    blocks = []
    for point in points:
        block = np.r_[samples, np.full((1, samples.shape[1]), point.value + offsets[-1])]
        for column, value in point.inputs.items():
            block[column] = value + offsets[column]
        blocks.append(np.unique(block, axis=1))
    return np.hstack(blocks)


def passes_through(tree: Node, anchors: np.ndarray, spread: float) -> bool:
    return bool((np.abs(evaluate(tree, anchors[:-1]) - anchors[-1]) <= MISS * spread).all())
