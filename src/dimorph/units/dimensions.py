"""The unit of a formula, as a power of each column's unit. The target's comes last."""

from collections.abc import Hashable, Sequence

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.template import Unknown
from dimorph.formula.tree import POWERS, ZERO, Node, columns_in, fold, variable
from dimorph.units.reading import Units

_POWERS = POWERS | {"neg": 1, "abs": 1, "sign": 0}
ROUNDING = 1e-9  # of an exponent

Demand = tuple[np.ndarray, str]  # a unit that must be pure, and what is wrong if it is not


class Mismatch(Exception):
    """Its text follows the formula's name."""

    def in_template(self) -> InputError:
        return InputError(f"the template {self}; only a named constant can carry a unit")


def is_pure(exponents: np.ndarray, dimensions: np.ndarray) -> bool:
    return bool(np.abs(dimensions @ exponents).max() < ROUNDING)


def unit_of(tree: Node, dimensions: np.ndarray) -> np.ndarray:
    """With every constant a pure number."""
    unit, demands = demands_of(tree, [*map(variable, range(dimensions.shape[1]))])
    for demand, fault in demands:
        if not is_pure(demand, dimensions):
            raise Mismatch(fault)
    return unit


def demands_of(tree: Node, symbols: Sequence[Hashable]) -> tuple[np.ndarray, list[Demand]]:
    """Its unit, and its demands.

    A unit is a power of each symbol's. A symbol is a leaf, the name of an unknown function, or that
    name with the place of an argument. Any other leaf is pure, and a sum has its first term's unit.
    """
    places = {symbol: k for k, symbol in enumerate(symbols)}
    demands: list[Demand] = []

    def alone(symbol: Hashable) -> np.ndarray:
        return np.eye(1, len(symbols), places.get(symbol, -1))[0]

    def unit(node: Node, args: list[np.ndarray]) -> np.ndarray:
        op = node.op
        if not args:
            return alone(node)
        if isinstance(op, Unknown):
            fault = f"gives {op.name} arguments of unlike units"
            demands.extend((arg - alone((op.name, k)), fault) for k, arg in enumerate(args))
            return alone(op.name)
        if op in ("*", "/"):
            return args[0] + args[1] if op == "*" else args[0] - args[1]
        if op in _POWERS:
            return args[0] * _POWERS[op]
        if op == "pow" and not columns_in(node.args[1]):
            return args[0] * evaluate(node.args[1], ())
        if op in ("+", "-", "min", "max", "mod", "where", *COMPARISONS):
            sides = [args[k] for k in (-2, -1) if node.args[k] != ZERO or op in "+-"]  # 0 has any
            if sides[1:]:
                demands.append((sides[0] - sides[1], f"has unlike units on the two sides of {op}"))
            if sides and op not in COMPARISONS:
                return sides[0]
        else:
            demands.extend((arg, f"has a unit within {name_of(op)}") for arg in args)
        return np.zeros(len(symbols))

    return fold(tree, unit), demands


def infer_units(
    tree: Node, units: Units, unknown: Sequence[Hashable]
) -> dict[Hashable, np.ndarray]:
    """The units of these symbols, with which the tree has the target's.

    Where that leaves a choice, the later ones are pure. `units` lacks a variable that is unknown.
    """
    known = len(units.names)
    variables = [x for x in map(variable, range(known + len(unknown))) if x not in unknown]
    whole, demands = demands_of(tree, [*variables[: known - 1], "the target", *unknown])
    solution = np.eye(len(whole))  # each unit, in terms of those that are still open
    demands.append((whole - np.eye(len(whole))[known - 1], "does not have the target's unit"))
    demands += [(unit, "") for unit in np.eye(len(whole))[: known - 1 : -1]]
    for demand, fault in demands:  # by Gaussian elimination
        rest = demand @ solution
        if len(pivots := known + np.flatnonzero(np.abs(rest[known:]) > ROUNDING)):
            solution -= np.outer(solution[:, pivots[0]], rest / rest[pivots[0]])
        elif fault and not is_pure(rest[:known], units.dimensions):
            raise Mismatch(fault)
    return dict(zip(unknown, solution[known:, :known], strict=True))
