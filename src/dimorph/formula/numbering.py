"""Follows constants through a rewriting, which may move them, repeat them or turn their signs."""

from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import ZERO, Node, leaves, with_each_leaf


def numbered(tree: Node) -> Node:
    """With each constant's place, from 1, as its tie. A zero stays what it is."""
    constants = enumerate(leaves(tree))
    return with_each_leaf(tree, {k: c.with_identity(tie=k + 1) for k, c in constants if c != ZERO})


def number_of(leaf: Node) -> int:
    return leaf.parameter.tie if leaf.parameter else 0


def slopes_in(values: Sequence[float], rewritten: Node) -> np.ndarray:
    """How each constant of the tree changes with each of the values that were numbered."""
    slopes = np.zeros((len(values), len(shown := leaves(rewritten))))
    for j, leaf in enumerate(shown):
        if number := number_of(leaf):
            slopes[number - 1, j] = 1 if leaf.value == values[number - 1] else -1
    return slopes
