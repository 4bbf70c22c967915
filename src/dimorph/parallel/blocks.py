"""Passes over many rows, a block at a time, so that the work stays in the cache."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, fold, walk

BLOCK = 1 << 15  # rows
MOST_VALUES, FEWEST_ROWS = 64 * BLOCK, 256  # of a block of a wide table
FEWEST_SHARED = 4  # blocks, that are worth starting threads for

T = TypeVar("T")


def map_blocks(
    function: Callable[[slice], T], rows: range, threads: int = 1, length: int = BLOCK
) -> list[T]:
    """Returns the function's result for each block, in order. Overflow and NaN pass in silence."""

    def on_block(first: int) -> T:
        with np.errstate(all="ignore"):
            return function(slice(first, min(first + length, rows.stop)))

    firsts = rows[::length]
    if threads == 1 or len(firsts) < FEWEST_SHARED:
        return list(map(on_block, firsts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(on_block, firsts))


def column_ranges(X: np.ndarray, weights: np.ndarray | None, threads: int = 1) -> np.ndarray:
    """Returns each column's least and greatest value, on the rows that have weight."""

    def on_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.add(X[rows].T, 0.0, order="C")  # which turns -0.0 into 0.0
        if weights is not None and not (kept := weights[rows] > 0).all():
            inputs = inputs.compress(kept, axis=1)
        return inputs.min(axis=1, initial=np.inf), inputs.max(axis=1, initial=-np.inf)

    blocks = map_blocks(on_block, range(len(X)), threads, block_length(X))
    lows, highs = zip(*blocks, strict=True)
    return np.c_[np.min(lows, axis=0), np.max(highs, axis=0)]


def block_length(X: np.ndarray) -> int:
    """Returns the count of rows in a block, for a pass that takes every column."""
    return min(BLOCK, max(FEWEST_ROWS, MOST_VALUES // (X.shape[1] + 1)))


def columns_read(*trees: Node) -> list[int]:
    """Returns the columns of the trees' variables, and those that hold their groups' codes."""
    columns = set()
    for tree in trees:
        for node in walk(tree):
            if node.op == VARIABLE:
                columns.add(node.column)
            elif node.parameter and node.differs:
                columns.add(node.parameter.partition)
    return list(columns)


def block_values(tree: Node, columns: Mapping[int, np.ndarray], count: int) -> np.ndarray:
    """Returns the tree's values on `count` rows, each of which has its own group's constants."""

    def value(node: Node, args: list[Any]) -> Any:
        if node.parameter and node.differs:
            return np.take(node.parameter.values, columns[node.parameter.partition].astype(int))
        if node.op == CONSTANT:
            return np.float64(node.value)
        return columns[node.column] if node.op == VARIABLE else operate(node.op, args)

    values = fold(tree, value)
    return values if np.ndim(values) else np.full(count, values)  # a constant tree gives one number
