"""Passes over many rows, a block at a time, so that the work stays in the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, fold

BLOCK = 1 << 15

T = TypeVar("T")


def map_blocks(
    function: Callable[[slice], T], rows: range, threads: int = 1, length: int = BLOCK
) -> list[T]:
    """The function's result for each block, in order. Overflow and NaN pass in silence."""

    def on_block(first: int) -> T:
        with np.errstate(all="ignore"):
            return function(slice(first, min(first + length, rows.stop)))

    firsts = rows[::length]
    if threads == 1 or len(firsts) < 4:
        return list(map(on_block, firsts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(on_block, firsts))


def column_ranges(X: np.ndarray, weights: np.ndarray | None, threads: int = 1) -> np.ndarray:
    """Each column's least and greatest value, on the rows that have weight."""

    def on_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.add(X[rows].T, 0.0, order="C")  # which turns -0.0 into 0.0
        if weights is not None and not (kept := weights[rows] > 0).all():
            inputs = inputs.compress(kept, axis=1)
        return inputs.min(axis=1, initial=np.inf), inputs.max(axis=1, initial=-np.inf)

    blocks = map_blocks(on_block, range(len(X)), threads, block_length(X))
    lows, highs = zip(*blocks, strict=True)
    return np.c_[np.min(lows, axis=0), np.max(highs, axis=0)]


def block_length(X: np.ndarray) -> int:
    """For a pass that takes every column."""
    return min(BLOCK, max(256, 64 * BLOCK // (X.shape[1] + 1)))


class Forest:
    """Trees with the values that `evaluate` gives. A branch that they share is computed once."""

    def __init__(self, trees: Sequence[Node]) -> None:
        numbers: dict[tuple[Any, ...], int] = {}
        self._steps: list[tuple[Node, list[int]]] = []
        self._last_use: dict[int, int] = {}

        def number(node: Node, args: list[int]) -> int:
            key: tuple[Any, ...] = (node.op, float(node.value).hex(), node.column, *args)
            key += (node.parameter if node.differs else None,)
            if key not in numbers:
                numbers[key] = len(self._steps)
                self._last_use |= dict.fromkeys([*args, numbers[key]], numbers[key])
                self._steps.append((node, args))
            return numbers[key]

        self._roots = [fold(tree, number) for tree in trees]
        self.columns = [node.column for node, _ in self._steps if node.op == VARIABLE]
        self.columns += {n.parameter.partition for n, _ in self._steps if n.parameter and n.differs}

    def values(
        self, columns: Mapping[int, np.ndarray], count: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Each distinct tree's places in the list, and its values on these `count` rows."""
        held: dict[int, Any] = {}
        for step, (node, args) in enumerate(self._steps):
            if node.parameter and node.differs:
                groups = columns[node.parameter.partition].astype(np.intp)
                held[step] = np.take(node.parameter.values, groups)
            elif node.op == CONSTANT:
                held[step] = np.float64(node.value)
            elif node.op == VARIABLE:
                held[step] = columns[node.column]
            else:
                held[step] = operate(node.op, [held[arg] for arg in args])
            if step in self._roots:
                places = [k for k, root in enumerate(self._roots) if root == step]
                yield places, held[step] if np.ndim(held[step]) else np.full(count, held[step])
            for used in {*args, step}:
                if self._last_use[used] == step:
                    del held[used]
