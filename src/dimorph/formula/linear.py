"""The sum of a coefficient times each element of a basis, as one formula."""

from collections.abc import Mapping, Sequence

from dimorph.formula.formula import Formula
from dimorph.formula.tree import ONE, VARIABLE, ZERO, Node, call, chained, columns_in, variable


def joined(parts: Sequence[Node], columns: Sequence[int]) -> Node:
    """Returns the sum of each part times its column."""
    terms = [call("*", p, variable(c)) for p, c in zip(parts, columns, strict=True) if p != ZERO]
    return chained("+", terms) if terms else ZERO


def weighted_sum(coefficients: Mapping[str, Formula]) -> Formula:
    """Returns the whole sum. Its variables are the coefficients' own, and then the elements."""
    formulas = list(coefficients.values())
    variables = (*formulas[0].variables, *coefficients)
    columns = range(len(variables) - len(formulas), len(variables))
    return Formula(joined([formula.tree for formula in formulas], columns), variables)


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
    return parts and [_replaced(tree, side, part) for part in parts]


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
        return tree.args[1 - side]
    return tree.with_arg(side, part)
