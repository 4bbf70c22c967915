"""The sum of a coefficient times each element of a basis, as one formula."""

from collections.abc import Mapping, Sequence

from dimorph.formula.formula import Formula
from dimorph.formula.tree import (
    ONE,
    VARIABLE,
    ZERO,
    Node,
    call,
    chained,
    columns_in,
    substituted,
    variable,
)


def joined(parts: Sequence[Node], columns: Sequence[int]) -> Node:
    """Returns the sum of each part times its column."""
    terms = [call("*", p, variable(c)) for p, c in zip(parts, columns, strict=True) if p != ZERO]
    return chained("+", terms) if terms else ZERO


def weighted_sum(coefficients: Mapping[str, Formula]) -> Formula:
    """Returns the whole sum. Its variables are the coefficients' own, and then the elements."""
    formulas = list(coefficients.values())
    variables = (*formulas[0].variables, *coefficients)
    by_group = {name: table for formula in formulas for name, table in formula.by_group.items()}
    trees = [_in_columns(formula, [*variables, *by_group]) for formula in formulas]
    return Formula(
        joined(trees, range(len(formulas[0].variables), len(variables))), variables, by_group
    )


def coefficients_of(whole: Formula, elements: range) -> tuple[Formula, ...]:
    """Returns the coefficient of each column in `elements`, with the group tables that it uses."""
    variables, formulas = whole.variables[: elements.start], []
    for tree in split(whole.tree, elements) or ():
        part = Formula(tree, whole.form.variables)
        by_group = {name: t for name, t in whole.by_group.items() if name in part.used_variables}
        formulas.append(Formula(_in_columns(part, [*variables, *by_group]), variables, by_group))
    return tuple(formulas)


def _in_columns(formula: Formula, names: list[str]) -> Node:
    """Returns a formula's tree with its variables numbered by their places among these names."""
    columns = [variable(names.index(n)) if n in names else ZERO for n in formula.form.variables]
    return substituted(formula.tree, columns)


def split(tree: Node, columns: Sequence[int]) -> list[Node] | None:
    """Returns each column's coefficient, or None if the tree is no sum of multiples of them."""

    def uses(node: Node) -> bool:
        return not columns_in(node).isdisjoint(columns)

    if tree == ZERO or (tree.op == VARIABLE and uses(tree)):
        return [ONE if tree == variable(column) else ZERO for column in columns]
    if tree.op in ("+", "-"):
        first, second = (split(arg, columns) for arg in tree.args)
        if first is None or second is None:
            return None
        return [added(tree.op, a, b) for a, b in zip(first, second, strict=True)]
    # Else the columns must stand in one factor only, and not in a denominator.
    sides = [k for k, arg in enumerate(tree.args) if uses(arg)]
    if (tree.op, sides) not in (("neg", [0]), ("*", [0]), ("*", [1]), ("/", [0])):
        return None
    (side,) = sides
    parts = split(tree.args[side], columns)
    return parts and [_replaced(tree, side, part) for part in parts]  # None is passed on


def added(op: str, a: Node, b: Node) -> Node:
    """Returns a sum or a difference, without a side that is 0."""
    if b == ZERO:
        return a
    if a == ZERO:
        return b if op == "+" else call("neg", b)
    return call(op, a, b)


def _replaced(tree: Node, side: int, part: Node) -> Node:
    """Puts a coefficient on one side of a product, without a factor of 0 or 1."""
    if part == ZERO:
        return ZERO
    if part == ONE and tree.op == "*":
        return tree.args[1 - side]  # the other factor
    return tree.with_arg(side, part)
