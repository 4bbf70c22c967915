"""A column may count from another zero in the dataset than it does in the user's table."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np

from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.linear import added
from dimorph.formula.numbering import number_of, numbered
from dimorph.formula.tree import (
    CONSTANT,
    ZERO,
    Node,
    call,
    constant,
    leaves,
    rewritten,
    size,
    substituted,
    terms,
    variable,
    with_leaves,
    with_value,
)

FAR = 1e4  # ranges from zero


def offsets_of(ranges: Iterable[tuple[float, float]]) -> list[float]:
    """Returns what to add to each column, so that one such as a timestamp counts from its start."""
    offsets = []
    for low, high in ranges:
        is_far = 0 < FAR * (high - low) < abs(low)
        # The start is rounded to the place of the range's first digit.
        offsets.append(-round(low, -math.floor(math.log10(high - low))) if is_far else 0)
    return offsets


def shifted(tree: Node, offsets: np.ndarray) -> Node:
    """Adds an offset to each column of a formula, and takes the last one from its value."""
    columns = [_plus(variable(j), offset) for j, offset in enumerate(offsets[:-1])]
    return _plus(substituted(tree, columns), -offsets[-1])


def tidily_shifted(tree: Node, offsets: np.ndarray, operators: Collection[str]) -> Node:
    """Shifts a formula, and lets the offsets cancel or join a constant.

    The constants are symbols meanwhile, so each keeps its standard error.
    """
    plain, constants = shifted(numbered(tree), offsets), leaves(tree)
    with suppress(Inexpressible):
        plain = min(plain, simplify(plain, operators), key=size)

    # A numbered constant gets its own identity back, and keeps its new value.
    def restored(leaf: Node) -> Node:
        return with_value(constants[k - 1], leaf.value) if (k := number_of(leaf)) else leaf

    return with_leaves(rewritten(plain, _merged), restored)


def _plus(node: Node, offset: float) -> Node:
    return call("+" if offset > 0 else "-", node, constant(abs(offset))) if offset else node


def _merged(node: Node) -> Node:
    """Lets a constant take in the offset beside it, as a - 1000004.2 for a - 1000001 - 3.2."""
    signs = dict(terms(node))
    numbers = sorted((t for t in signs if t.op == CONSTANT and not t.differs), key=number_of)
    # It takes exactly one offset, which has no number, and one constant of the formula's own.
    if [bool(number_of(leaf)) for leaf in numbers] != [False, True]:
        return node
    offset, leaf = numbers
    # Adding in decimal leaves no stray digits of binary rounding.
    total = Decimal(repr(leaf.value)) + Decimal(repr(offset.value * signs[offset] * signs[leaf]))
    whole = ZERO
    for term, sign in terms(node):
        if term is leaf:
            term = with_value(leaf, float(total))
        if term is not offset:
            whole = added("+" if sign > 0 else "-", whole, term)
    return whole
