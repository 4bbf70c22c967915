"""The expression tree inside a formula."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

CONSTANT = "constant"
VARIABLE = "variable"


class Node(NamedTuple):
    """An operator with its arguments, a constant with its value, or a variable with its column."""

    op: str
    args: tuple[Node, ...] = ()
    value: float = 0.0
    column: int = 0


def constant(value: float) -> Node:
    return Node(CONSTANT, value=float(value))


def variable(column: int) -> Node:
    return Node(VARIABLE, column=column)


def call(op: str, *args: Node) -> Node:
    return Node(op, args)


def walk(root: Node) -> Iterator[Node]:
    """Every node, parents first and left to right, which is the order in which they print."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(node.args[::-1])


def size(root: Node) -> int:
    nodes = [root]
    for node in nodes:
        nodes += node.args
    return len(nodes)
