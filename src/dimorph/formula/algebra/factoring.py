"""The same formula written another way: with common factors taken out, or multiplied out.

The variables in `positive` are never negative. A rewrite gives None if it needs another operator.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from dimorph.formula.algebra.normal_form import (
    GROUP,
    Algebra,
    Factors,
    Sum,
    added,
    bracket,
    over,
    scaled,
)
from dimorph.formula.algebra.simplify import Inexpressible, Writer, rewritten_by
from dimorph.formula.tree import Node, call, walk

MAX_DEGREE = 8  # of one power in a polynomial


def common_factor(total: Sum, denominators: bool = False) -> Factors:
    """Returns the powers that all terms share, and with `denominators` any that one is over."""
    terms = [dict(factors) for factors, _ in total]
    common = []
    for base in set().union(*terms):
        powers = [term.get(base, 0.0) for term in terms]
        least, greatest = min(powers), max(powers)
        if least > 0 or (denominators and least):
            common.append((base, least))
        elif greatest < 0:
            common.append((base, greatest))
    return tuple(sorted(common))


def divided(total: Sum, factor: Factors, algebra: Algebra) -> Sum:
    """Divides each term by these powers."""
    inverse = tuple((base, -e) for base, e in factor)
    return added(*(algebra.collected(factors + inverse, c) for factors, c in total))


def over_common_factor(tree: Node, positive: Collection[int]) -> Node:
    """Writes the tree as one factor with its denominators, times a sum that is multiplied out."""
    algebra, writer = Algebra(positive, expand=True), Writer()
    total = algebra.normal(tree)
    common = common_factor(total, denominators=True)
    rest = algebra.normal(writer.tree(divided(total, common, algebra)))
    return call("*", writer.tree(((common, 1.0),)), writer.tree(rest))


def monic(tree: Node, operators: Collection[str], positive: Collection[int]) -> Iterator[Node]:
    """Yields it with a bracket divided by a coefficient, as x/(x + 0.5) for 2*x/(2*x + 1)."""
    total = Algebra(positive).normal(tree)
    for i, (factors, c) in enumerate(total):
        for j, (base, e) in enumerate(factors):
            inside = base.args[0] if base.op == GROUP else ()  # the sum in a bracket
            for divisor in {abs(coefficient) for _, coefficient in inside} - {1.0}:
                with suppress(Inexpressible, OverflowError):
                    # The bracket is divided, and the term's coefficient makes up for it.
                    smaller = bracket(over(inside, divisor)), e
                    term = (*factors[:j], smaller, *factors[j + 1 :]), c
                    terms = total[:i] + scaled((term,), divisor**e) + total[i + 1 :]
                    yield Writer(operators).tree(terms)


def multiplied_out(
    tree: Node, operators: Collection[str], positive: Collection[int], refactor: bool = False
) -> Node | None:
    """Multiplies the brackets out. With `refactor`, the result is factored if that is shorter."""
    return rewritten_by(Algebra(positive, expand=True), tree, operators, refactor)


def is_polynomial(tree: Node) -> bool:
    """Tells whether the tree has only sums, products and small whole powers."""
    plain = {"+", "-", "*", "neg", "square", "cube", "constant", "variable"}
    return all(
        node.op in plain or (node.op == "pow" and node.args[1].value in range(4, MAX_DEGREE + 1))
        for node in walk(tree)
    )
