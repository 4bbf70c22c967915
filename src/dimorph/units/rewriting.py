"""Writes a formula in columns with units as a short one that is still dimensionally right."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from dimorph.formula.algebra.factoring import common_factor, taken_out
from dimorph.formula.algebra.normal_form import GROUP, Algebra, Atom, Sum
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.tree import VARIABLE, Node, size
from dimorph.units.dimensions import Mismatch, is_pure, unit_of


class _Grouping(Algebra):
    """Keeps a dimensionless group whole under a fitted exponent, which is then one constant.

    With `clear`, it takes the denominators out of each sum: a*(b/a - 1) becomes b - a.
    """

    def __init__(self, positive: Collection[int], dimensions: np.ndarray, clear: bool) -> None:
        super().__init__(positive)
        self.dimensions, self.clear = dimensions, clear

    def power(self, total: Sum, exponent: float) -> Sum:
        if exponent % 0.5 and len(total) == 1 and total[0][1] > 0 and self._is_group(total):
            ((factors, c),) = total
            group = Atom(1, 0, GROUP, (((factors, 1.0),),))
            return self._collected([(group, exponent)], c if c == 1.0 else c**exponent)
        return super().power(total, exponent)

    def _is_group(self, total: Sum) -> bool:
        try:
            unit = unit_of(Writer().tree(total), self.dimensions)
        except Mismatch:
            return False
        return bool(np.abs(self.dimensions * unit).any()) and is_pure(unit, self.dimensions)

    def _combined(self, op: str, args: list[Sum]) -> Sum:
        if self.clear and op not in ("+", "-", "neg"):
            args = list(map(self._cleared, args))
        return super()._combined(op, args)

    def _cleared(self, total: Sum) -> Sum:
        common = tuple(
            (base, e)
            for base, e in common_factor(total, denominators=True)
            if base.op == VARIABLE and e % 0.5 == 0
            if self.dimensions[:, base.column].any()
        )
        return taken_out(total, common, self)


def shortest(
    tree: Node, operators: Collection[str], positive: Collection[int], dimensions: np.ndarray
) -> Node | None:
    trees = []
    for clear in (True, False):
        normal = _Grouping(positive, dimensions, clear).normal(tree)
        with suppress(Inexpressible):
            trees.append(Writer(operators).tree(normal))
    return min(trees, key=size, default=None)
