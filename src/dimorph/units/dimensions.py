"""The unit of a formula, as a power of each column's unit. The target's comes last."""

import numpy as np

from dimorph.formula.evaluate import evaluate, fold
from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.tree import CONSTANT, POWERS, VARIABLE, ZERO, Node, columns_in, constants_in

_POWERS = POWERS | {"neg": 1, "abs": 1, "sign": 0}


class Mismatch(Exception):
    """Its text follows the formula's name."""


def is_pure(exponents: np.ndarray, dimensions: np.ndarray) -> bool:
    return bool(np.abs(dimensions @ exponents).max() < 1e-9)


def unit_of(tree: Node, dimensions: np.ndarray) -> np.ndarray:
    """With every constant a pure number. A sum has the unit of its first term."""
    unit, demands = demands_of(tree, dimensions.shape[1])
    for demand, fault in demands:
        if not is_pure(demand, dimensions):
            raise Mismatch(fault)
    return unit


def demands_of(
    tree: Node, columns: int, sized: bool = False
) -> tuple[np.ndarray, list[tuple[np.ndarray, str]]]:
    """Its unit; and the units that must be pure, each with what is wrong if it is not.

    If `sized`, a number has the last column's unit, at the power of the number's logarithm.
    """
    pure, demands = np.zeros(columns), []

    def unit(node: Node, args: list[np.ndarray]) -> np.ndarray:
        op = node.op
        if op == VARIABLE:
            return np.eye(1, len(pure), node.column)[0]
        if op == CONSTANT and sized:
            return np.eye(1, columns, columns - 1)[0] * np.log(abs(node.value) or 1)
        if op in ("*", "/"):
            return args[0] + args[1] if op == "*" else args[0] - args[1]
        if op in _POWERS:
            return args[0] * _POWERS[op]
        if op == "pow" and not columns_in(node.args[1]):
            return args[0] * evaluate(node.args[1], ())
        if op in ("+", "-", "min", "max", "mod", "where", *COMPARISONS):
            sides = [k for k in (-2, -1) if node.args[k] != ZERO or op in ("+", "-")]  # 0 has any
            if len(sides) == 2:
                demands.append((args[-2] - args[-1], f"has unlike units on the two sides of {op}"))
            return args[sides[0]] if sides and op not in COMPARISONS else pure
        demands.extend((arg, f"has a unit within {name_of(op)}") for arg in args)
        return pure

    return fold(tree, unit), demands


def carriers(
    node: Node, unit: np.ndarray, dimensions: np.ndarray
) -> list[np.ndarray | None] | None:
    """The unit of each constant in printed order, if the leading ones can give the tree `unit`."""
    if node.op == CONSTANT:
        return [unit]
    if node.op in ("+", "-", "neg"):
        parts = [carriers(arg, unit, dimensions) for arg in node.args]
        return [found for part in parts for found in part or ()] if all(parts) else None
    if node.op not in ("*", "/"):
        return None
    (left, right), sign = node.args, 1 if node.op == "*" else -1
    if found := carriers(left, unit - sign * unit_of(right, dimensions), dimensions):
        return [*found, *(None for _ in constants_in(right))]
    if found := carriers(right, sign * (unit - unit_of(left, dimensions)), dimensions):
        return [*(None for _ in constants_in(left)), *found]
    return None
