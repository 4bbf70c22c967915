"""Passes over many rows, a block at a time, so that the work stays in the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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


class Forest:
    """Trees on blocks of rows, in which each row has the constants of its own group."""

    def __init__(self, trees: Sequence[Node]) -> None:
        self._places: dict[Node, list[int]] = {}
        columns = set()
        for place, tree in enumerate(trees):
            self._places.setdefault(tree, []).append(place)
            for node in walk(tree):
                if node.op == VARIABLE:
                    columns.add(node.column)
                elif node.parameter and node.differs:
                    columns.add(node.parameter.partition)
        self.columns = list(columns)  # those that the trees read

    def values(
        self, columns: Mapping[int, np.ndarray], count: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yields each distinct tree's places in the list, and its values on these `count` rows."""

        def value(node: Node, args: list[Any]) -> Any:
            if node.parameter and node.differs:
                return np.take(node.parameter.values, columns[node.parameter.partition].astype(int))
            if node.op == CONSTANT:
                return np.float64(node.value)
            return columns[node.column] if node.op == VARIABLE else operate(node.op, args)

        for tree, places in self._places.items():
            values = fold(tree, value)
            yield places, values if np.ndim(values) else np.full(count, values)
