"""A tree's values, in plain NumPy. Every export is checked against this."""

from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import (
    CONSTANT,
    VARIABLE,
    Defined,
    Node,
    fold,
    rewritten,
    size,
    substituted,
)


def expanded(tree: Node, limit: float) -> Node:
    """Writes the user's operators out. Nesting multiplies the size, hence the limit."""

    def expand(node: Node) -> Node:
        if isinstance(node.op, Defined):
            node = substituted(node.op.body, node.args)
            if size(node) > limit:
                raise InputError(
                    f"with its operators written out, the formula has over {limit:,} nodes"
                )
        return node

    return rewritten(tree, expand)


def operate(op: str, args: list[Any]) -> Any:
    """Applies one operator to numbers or arrays."""
    return evaluate(op.body, args) if isinstance(op, Defined) else OPERATORS[op].function(*args)


def evaluate(tree: Node, columns: Any) -> np.ndarray:
    """Returns the tree's value on each row, as a new array. NaN and overflow pass silently.

    `columns[j]` is column j, so `X.T` will do. With no columns, the result has shape ().
    """

    def value(node: Node, args: list[Any]) -> Any:
        if node.op == CONSTANT:
            return np.float64(node.value)
        if node.op == VARIABLE:
            # NumPy's strided loops may round differently from its contiguous ones.
            return np.asarray(columns[node.column], dtype=np.float64, order="C")
        return operate(node.op, args)

    with np.errstate(all="ignore"):
        values = fold(tree, value)
    if np.ndim(values) == 0:  # a constant, which takes the shape of the first column
        first = next(iter(columns.values() if isinstance(columns, dict) else columns), 0.0)
        return np.full(np.shape(first), values)
    return values.copy() if tree.op == VARIABLE else values
