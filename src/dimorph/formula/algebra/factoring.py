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
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.tree import Node, call, walk


def common_factor(total: Sum, denominators: bool = False) -> Factors:
    """The powers that all terms share, and with `denominators` those that any is divided by."""
    terms = [dict(factors) for factors, _ in total]
    common = []
    for base in {base for term in terms for base in term}:
        powers = [term.get(base, 0.0) for term in terms]
        if e := min(powers) if denominators or min(powers) > 0 else min(max(powers), 0.0):
            common.append((base, e))
    return tuple(sorted(common))


def divided(total: Sum, factor: Factors, algebra: Algebra) -> Sum:
    inverse = ((tuple((base, -e) for base, e in factor), 1.0),)
    return added(*(algebra.product((term,), inverse) for term in total))


def taken_out(total: Sum, factor: Factors, algebra: Algebra) -> Sum:
    """The sum as `factor` times a bracket."""
    if len(total) < 2 or not factor:
        return total
    return algebra.product(((factor, 1.0),), divided(total, factor, algebra))


def over_common_factor(tree: Node, positive: Collection[int]) -> Node:
    """The tree as one factor, which holds its denominators, times a sum that is multiplied out."""
    algebra, writer = Algebra(positive, expand=True), Writer()
    total = algebra.normal(tree)
    common = common_factor(total, denominators=True)
    rest = algebra.normal(writer.tree(divided(total, common, algebra)))
    return call("*", writer.tree(((common, 1.0),)), writer.tree(rest))


def monic(tree: Node, operators: Collection[str], positive: Collection[int]) -> Iterator[Node]:
    """With a bracket divided by one of its coefficients: 2*x/(2*x + 1) as x/(x + 0.5)."""
    total = Algebra(positive).normal(tree)
    for i, (factors, c) in enumerate(total):
        for j, (base, e) in enumerate(factors):
            inner = base.args[0] if base.op == GROUP else ()
            for unit in {abs(d) for _, d in inner} - {1.0}:
                monic = bracket(over(inner, unit)), e
                with suppress(Inexpressible, OverflowError):
                    term = scaled((((*factors[:j], monic, *factors[j + 1 :]), c),), unit**e)
                    yield Writer(operators).tree((*total[:i], *term, *total[i + 1 :]))


def multiplied_out(
    tree: Node, operators: Collection[str], positive: Collection[int], refactor: bool = False
) -> Node | None:
    """With `refactor`, what the terms then share is taken out again where that is shorter."""
    with suppress(Inexpressible):
        return Writer(operators, refactor).tree(Algebra(positive, expand=True).normal(tree))
    return None


def is_polynomial(tree: Node) -> bool:
    plain = {"+", "-", "*", "neg", "square", "cube", "constant", "variable"}
    return all(
        node.op in plain or (node.op == "pow" and node.args[1].value in (4, 5, 6, 7, 8))
        for node in walk(tree)
    )
