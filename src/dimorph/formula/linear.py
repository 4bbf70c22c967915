"""The sum of a coefficient times each element of a basis, as one formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from dimorph.formula.formula import Formula
from dimorph.formula.tree import Node, call, constant, variable

ZERO = constant(0)


def joined(parts: Sequence[Node], columns: Sequence[int]) -> Node:
    terms = [call("*", p, variable(c)) for p, c in zip(parts, columns, strict=True) if p != ZERO]
    return reduce(lambda a, b: call("+", a, b), terms) if terms else ZERO


def weighted_sum(coefficients: Mapping[str, Formula]) -> Formula:
    """Its variables are the coefficients' own, and then the elements."""
    formulas = list(coefficients.values())
    variables = (*formulas[0].variables, *coefficients)
    columns = range(len(variables) - len(formulas), len(variables))
    return Formula(joined([formula.tree for formula in formulas], columns), variables)
