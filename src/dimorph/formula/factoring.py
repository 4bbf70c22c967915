"""Takes common factors out of sums."""

from __future__ import annotations

from collections.abc import Collection

from dimorph.formula.normal import Algebra, Atom, Factors, Sum, added
from dimorph.formula.simplify import Writer
from dimorph.formula.tree import Node, call


def lowest_powers(total: Sum) -> Factors:
    """Each atom at the lowest power that a term has it in, which is 0 if a term lacks it."""
    terms = [dict(factors) for factors, _ in total]
    atoms = {base for term in terms for base in term}
    lowest = ((base, min(term.get(base, 0.0) for term in terms)) for base in atoms)
    return tuple(sorted((base, e) for base, e in lowest if e))


def divided(total: Sum, divisor: Factors) -> Sum:
    def quotient(factors: Factors) -> Factors:
        powers: dict[Atom, float] = dict(factors)
        for base, e in divisor:
            powers[base] = powers.get(base, 0.0) - e
        return tuple(sorted(factor for factor in powers.items() if factor[1]))

    return added(tuple((quotient(factors), c) for factors, c in total))


def over_common_factor(tree: Node, positive: Collection[int]) -> Node:
    """The tree as one factor, which holds its denominators, times a sum that is multiplied out."""
    algebra, writer = Algebra(positive, expand=True), Writer()
    total = algebra.normal(tree)
    common = lowest_powers(total)
    rest = algebra.normal(writer.tree(divided(total, common)))
    return call("*", writer.tree(((common, 1.0),)), writer.tree(rest))
