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
    """A column such as a timestamp, whose size would swamp its range, counts from its start."""
    return [
        -round(low, -math.floor(math.log10(high - low))) if 0 < FAR * (high - low) < abs(low) else 0
        for low, high in ranges
    ]


def shifted(tree: Node, offsets: np.ndarray) -> Node:
    """With an offset added to each column, and the last one taken from the target."""
    columns = [_plus(variable(j), offset) for j, offset in enumerate(offsets[:-1])]
    return _plus(substituted(tree, columns), -offsets[-1])


def tidily_shifted(tree: Node, offsets: np.ndarray, operators: Collection[str]) -> Node:
    """Offsets may cancel. The other constants are symbols meanwhile, so each keeps its error."""
    plain, constants = shifted(numbered(tree), offsets), leaves(tree)
    with suppress(Inexpressible):
        plain = min(plain, simplify(plain, operators), key=size)

    def restored(leaf: Node) -> Node:
        return with_value(constants[k - 1], leaf.value) if (k := number_of(leaf)) else leaf

    return with_leaves(rewritten(plain, _merged), restored)


def _plus(node: Node, offset: float) -> Node:
    return call("+" if offset > 0 else "-", node, constant(abs(offset))) if offset else node


def _merged(node: Node) -> Node:
    """As a - 1000004.2 for a - 1000001 - 3.2. The numbered constant takes the offset in."""
    signs = dict(terms(node))
    numbers = sorted((t for t in signs if t.op == CONSTANT and not t.differs), key=number_of)
    if [bool(number_of(leaf)) for leaf in numbers] != [False, True]:
        return node
    offset, leaf = numbers
    total = Decimal(repr(leaf.value)) + Decimal(repr(offset.value * signs[offset] * signs[leaf]))
    whole = ZERO
    for term, sign in (pair for pair in terms(node) if pair[0] is not offset):
        term = with_value(leaf, float(total)) if term is leaf else term
        whole = added("+" if sign > 0 else "-", whole, term)
    return whole
