"""A tree as people write it. Its values stay the same to the last bit."""

import math
from fractions import Fraction
from typing import NamedTuple

from dimorph.formula.algebra.factoring import without_double_signs as without_double_signs
from dimorph.formula.tree import CONSTANT, Node, call, exact, fold

LARGEST_DENOMINATOR = 24


class _Term(NamedTuple):
    tree: Node
    unsigned: Node  # with each number among its factors made positive
    is_negative: bool = False  # whether that turns its sign


def tidied(tree: Node) -> Node:
    """With a - 0.8*x for a + (-0.8)*x, and x**(4/3) for x**1.3333333333333333."""
    return fold(tree, _tidied).tree


def _tidied(node: Node, args: list[_Term]) -> _Term:
    if node.op == "neg" and node.args[0].op == CONSTANT:
        node, args = exact(-node.args[0].value), []
    if node.op == CONSTANT and node.value < 0:
        return _Term(_as_fraction(node.value), _as_fraction(-node.value), True)
    if node.op == CONSTANT:
        node = _as_fraction(node.value)
    elif node.op in ("+", "-"):
        subtracts = (node.op == "-") != args[1].is_negative
        node = call("-" if subtracts else "+", args[0].tree, args[1].unsigned)
    elif args:
        node = call(node.op, *(arg.tree for arg in args))
    if args and node.op in ("*", "/"):
        left, right = args
        unsigned = call(node.op, left.unsigned, right.unsigned)
        is_negative = left.is_negative != right.is_negative
        return _Term(node if is_negative else unsigned, unsigned, is_negative)
    return _Term(node, node)


def _as_fraction(value: float) -> Node:
    """Only one whose decimals never end."""
    if math.isfinite(value) and round(value, 6) != value:
        top, bottom = Fraction(value).limit_denominator(LARGEST_DENOMINATOR).as_integer_ratio()
        if top / bottom == value:
            return call("/", exact(top), exact(bottom))
    return exact(value)
