"""Writes a formula in columns with units as a short one that is still dimensionally right."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dimorph.formula.algebra.normal_form import Algebra, Sum, bracket
from dimorph.formula.algebra.simplify import Writer, common_factor, divided, rewritten_by
from dimorph.formula.tree import VARIABLE, Node, size
from dimorph.units.dimensions import Mismatch, is_pure, unit_of


@dataclass(kw_only=True)
class _Grouping(Algebra):
    """Keeps a dimensionless group whole under a fitted exponent, which is then one constant.

    With `clear`, it takes the denominators out of each sum: a*(b/a - 1) becomes b - a.
    """

    dimensions: np.ndarray
    clear: bool

    def power(self, total: Sum, exponent: float) -> Sum:
        """Raises a sum to a constant exponent, and a dimensionless group as one bracket."""
        if exponent % 0.5 and len(total) == 1:  # an exponent that is no whole or half number
            factors, c = total[0]
            if c > 0 and self._is_group(total):
                group = bracket(((factors, 1.0),))
                return self.collected([(group, exponent)], c if c == 1.0 else c**exponent)
        return super().power(total, exponent)

    def _is_group(self, total: Sum) -> bool:
        """Tells whether a term is dimensionless, though some of its factors are not."""
        try:
            unit = unit_of(Writer().tree(total), self.dimensions)
        except Mismatch:
            return False
        return (self.dimensions * unit).any() and is_pure(unit, self.dimensions)

    def combined(self, op: str, args: list[Sum]) -> Sum:
        """Applies an operator. With `clear`, a sum is cleared as soon as it is complete."""
        if self.clear and op not in ("+", "-", "neg"):
            args = list(map(self._cleared, args))
        return super().combined(op, args)

    def _cleared(self, total: Sum) -> Sum:
        """Takes the common factors and the denominators that have units out of a sum."""
        common = tuple(
            (base, e)
            for base, e in common_factor(total, denominators=True)
            if base.op == VARIABLE and e % 0.5 == 0 and self.dimensions[:, base.column].any()
        )
        if len(total) < 2 or not common:
            return total
        return self.product(((common, 1.0),), divided(total, common, self))


def shortest(
    tree: Node, operators: Collection[str], positive: Collection[int], dimensions: np.ndarray
) -> Node | None:
    """Returns the shorter of the tree's forms with and without denominators in its sums.

    It returns None if the operators can write neither.
    """
    algebras = (_Grouping(positive, dimensions=dimensions, clear=clear) for clear in (True, False))
    trees = (rewritten_by(algebra, tree, operators) for algebra in algebras)
    return min(filter(None, trees), key=size, default=None)
