"""A tree as people write it. Its values stay the same to the last bit."""

import math
from fractions import Fraction
from typing import NamedTuple

from dimorph.formula.tree import CONSTANT, Node, call, exact, fold, with_leaves, with_value

LARGEST_DENOMINATOR = 24
SHORT_DECIMALS = 6  # a number that ends within so many stays as it is


class _Term(NamedTuple):
    tree: Node
    unsigned: Node  # with each number among its factors made positive
    is_negative: bool = False  # whether that turns its sign


def tidied(tree: Node) -> Node:
    """Writes a - 0.8*x for a + (-0.8)*x, and x**(4/3) for x**1.3333333333333333."""
    numbers = with_leaves(tree, lambda leaf: leaf._replace(parameter=None))
    return with_leaves(without_double_signs(numbers), _as_fraction)


def without_double_signs(tree: Node) -> Node:
    """Writes a + 2*b for a - (-2*b). Constants keep their order, and named ones their signs."""
    return fold(tree, _signed).tree


def _signed(node: Node, args: list[_Term]) -> _Term:
    """Moves the signs of a product's numbers into the sum around it. It is a rule for `fold`."""
    if node.op == "neg" and _is_number(leaf := args[0].tree):  # -(2) is the number -2
        node = with_value(leaf, -leaf.value)
    if _is_number(node) and node.value < 0:
        return _Term(node, with_value(node, -node.value), True)
    if node.op in ("+", "-"):
        left, right = args
        subtracts = (node.op == "-") != right.is_negative
        node = call("-" if subtracts else "+", left.tree, right.unsigned)
    elif node.args:
        node = call(node.op, *(arg.tree for arg in args))
    if node.op not in ("*", "/"):  # no other operator passes a sign up to a sum
        return _Term(node, node)
    left, right = args
    unsigned = call(node.op, left.unsigned, right.unsigned)
    is_negative = left.is_negative != right.is_negative
    return _Term(node if is_negative else unsigned, unsigned, is_negative)


def _is_number(node: Node) -> bool:
    """Tells whether a node is a constant whose sign may be moved."""
    return node.op == CONSTANT and not (node.name or node.differs)


def _as_fraction(leaf: Node) -> Node:
    """Writes a number whose decimals never end as a fraction, if a simple one equals it."""
    if math.isfinite(value := leaf.value) and round(value, SHORT_DECIMALS) != value:
        top, bottom = Fraction(value).limit_denominator(LARGEST_DENOMINATOR).as_integer_ratio()
        if top / bottom == value:
            return call("/", exact(top), exact(bottom))
    return leaf
