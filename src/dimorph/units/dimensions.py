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
_ALIKE = ("+", "-", "min", "max", "mod", "where", *COMPARISONS)  # whose two sides have one unit
ROUNDING = 1e-9  # of an exponent

Demand = tuple[np.ndarray, str]  # a unit that must be pure, and what is wrong if it is not


class Mismatch(Exception):
    """A formula breaks the rules of units. The text follows the formula's name."""

    def in_template(self) -> InputError:
        """Returns the error for a user whose template it is."""
        return InputError(f"the template {self}; only a named constant can carry a unit")


def is_pure(exponents: np.ndarray, dimensions: np.ndarray) -> bool:
    """Tells whether the product of the columns at these powers is dimensionless."""
    return bool(np.abs(dimensions @ exponents).max() < ROUNDING)


def unit_of(tree: Node, dimensions: np.ndarray) -> np.ndarray:
    """Returns a tree's unit, with every constant a pure number, or raises Mismatch."""
    unit, demands = demands_of(tree, [*map(variable, range(dimensions.shape[1]))])
    for demand, fault in demands:
        if not is_pure(demand, dimensions):
            raise Mismatch(fault)
    return unit


def demands_of(tree: Node, symbols: Sequence[Hashable]) -> tuple[np.ndarray, list[Demand]]:
    """Returns a tree's unit, and the units that must be pure for it to have one.

    A unit is a power of each symbol's. A symbol is a leaf, the name of an unknown function, or that
    name with the place of an argument. Any other leaf is pure, and a sum has its first term's unit.
    """
    alone = dict(zip(symbols, np.eye(len(symbols)), strict=True))  # each symbol's own unit
    pure = np.zeros(len(symbols))
    demands: list[Demand] = []

    def unit(node: Node, args: list[np.ndarray]) -> np.ndarray:
        op = node.op
        if not args:
            return alone.get(node, pure)
        if isinstance(op, Unknown):
            for k, arg in enumerate(args):
                wanted = alone.get((op.name, k), pure)
                demands.append((arg - wanted, f"gives {op.name} arguments of unlike units"))
            return alone.get(op.name, pure)
        if op in ("*", "/"):
            return args[0] + args[1] if op == "*" else args[0] - args[1]
        if op in _POWERS:
            return args[0] * _POWERS[op]
        if op == "pow" and not columns_in(node.args[1]):
            return args[0] * evaluate(node.args[1], ())
        if op not in _ALIKE:
            demands.extend((arg, f"has a unit within {name_of(op)}") for arg in args)
            return pure
        # Outside a sum, 0 has any unit.
        # The sides are the last two arguments, which leaves out the condition of a `where`.
        sides = [args[k] for k in (-2, -1) if node.args[k] != ZERO or op in ("+", "-")]
        if len(sides) == 2:
            demands.append((sides[0] - sides[1], f"has unlike units on the two sides of {op}"))
        return sides[0] if sides and op not in COMPARISONS else pure

    return fold(tree, unit), demands


def infer_units(
    tree: Node, units: Units, unknown: Sequence[Hashable]
) -> dict[Hashable, np.ndarray]:
    """Returns the units of these symbols with which the tree has the target's.

    Where that leaves a choice, the later ones are pure. `units` lacks a variable that is unknown.
    """
    # The symbols are the variables with units, then the target, and then the unknown ones.
    known = len(units.names)
    target = known - 1
    variables = [x for x in map(variable, range(known + len(unknown))) if x not in unknown]
    whole, demands = demands_of(tree, [*variables[:target], "the target", *unknown])
    alone = np.eye(len(whole))
    demands.append((whole - alone[target], "does not have the target's unit"))
    demands += [(unit, "") for unit in reversed(alone[known:])]  # to be met only if they can
    solution = alone.copy()  # each unit, in terms of those that are still open
    for demand, fault in demands:  # by Gaussian elimination
        rest = demand @ solution
        if len(still_open := np.flatnonzero(np.abs(rest[known:]) > ROUNDING)):
            pivot = known + still_open[0]  # the unit that this demand decides
            solution -= np.outer(solution[:, pivot], rest / rest[pivot])
        elif fault and not is_pure(rest[:known], units.dimensions):
            raise Mismatch(fault)
    return dict(zip(unknown, solution[known:, :known], strict=True))
