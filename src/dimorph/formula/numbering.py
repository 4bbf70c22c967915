"""Follows constants through a rewriting, which may move them, repeat them or turn their signs."""

from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import ZERO, Node, leaves, with_each_leaf


def numbered(tree: Node) -> Node:
    """Stores each constant's place, from 1, in its `tie`. An exact zero stays what it is."""
    constants = enumerate(leaves(tree))
    return with_each_leaf(tree, {k: c.with_identity(tie=k + 1) for k, c in constants if c != ZERO})


def number_of(leaf: Node) -> int:
    """Returns the place that `numbered` gave a constant, or 0 if it gave none."""
    return leaf.parameter.tie if leaf.parameter else 0


def slopes_in(values: Sequence[float], rewritten: Node) -> np.ndarray:
    """Returns the slope of each of the tree's constants in each value that was numbered.

    There is a row for each value. A slope is 1 for a copy of it, -1 for its negative, and else 0.
    """
    shown = leaves(rewritten)
    slopes = np.zeros((len(values), len(shown)))
    for j, leaf in enumerate(shown):
        if number := number_of(leaf):
            slopes[number - 1, j] = 1 if leaf.value == values[number - 1] else -1
    return slopes
