"""The units that a template's named constants and unknown functions must have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import fold
from dimorph.formula.template import Template, Unknown
from dimorph.formula.tree import VARIABLE, Node, call, columns_in, constant, substituted, variable
from dimorph.units.dimensions import Mismatch, demands_of, is_pure
from dimorph.units.reading import Units


class Inferred(NamedTuple):
    """Each unit is a power of each column's. The target's comes last."""

    constants: np.ndarray
    functions: dict[str, np.ndarray]  # of each argument, and last of the value


def infer_units(template: Template, units: Units, values: Sequence[float]) -> Inferred:
    """An exponent's value matters. What the template leaves open is a pure number."""
    known, count = len(units.names), len(template.constants)
    unknowns = [*template.calls]
    width = known + count + len(unknowns)

    def opened(node: Node, args: list[Node]) -> Node:
        if isinstance(node.op, Unknown):
            return variable(known + count + unknowns.index(node.op.name))
        if node.op == VARIABLE:  # the target's unit stands before the constants'
            return variable(node.column + (node.column >= known - 1))
        if node.op == "pow" and min(columns_in(node.args[1]), default=0) >= known - 1:
            numbers = [constant(0)] * (known - 1) + [*map(constant, values)]
            return call("pow", args[0], substituted(node.args[1], numbers))
        return node._replace(args=tuple(args))

    whole, demands = demands_of(fold(template.tree, opened), width)
    demands.append((whole - np.eye(width)[known - 1], "does not have the target's unit"))
    arguments: dict[str, list[np.ndarray]] = {}
    for name, calls in template.calls.items():
        for called in calls:
            for k, arg in enumerate(called.args):
                unit, inner = demands_of(fold(arg, opened), width)
                first = arguments.setdefault(name, [])
                if k == len(first):
                    first.append(unit)
                demands += [*inner, (unit - first[k], f"gives {name} arguments of unlike units")]
    if_open = [(unit, "") for given in arguments.values() for unit in given]
    if_open += [(unit, "") for unit in np.eye(width)[: known - 1 : -1]]

    solution = np.eye(width)  # by Gaussian elimination: each unit in terms of those still open
    for demand, fault in demands + if_open:
        rest = demand @ solution
        if len(open_ := known + np.flatnonzero(np.abs(rest[known:]) > 1e-9)):
            solution -= np.outer(solution[:, open_[0]], rest / rest[open_[0]])
        elif fault and not is_pure(rest[:known], units.dimensions):
            raise Mismatch(fault)
    solution = solution[:, :known]
    functions = {
        name: np.array([*given, np.eye(width)[known + count + unknowns.index(name)]]) @ solution
        for name, given in arguments.items()
    }
    return Inferred(solution[known : known + count], functions)


def checked_units(template: Template, units: Units) -> Inferred:
    """Before its constants are fitted."""
    try:
        return infer_units(template, units, [1.0] * len(template.constants))
    except Mismatch as fault:
        raise InputError(f"the template {fault}; only a named constant can carry a unit") from None


def units_of(exponents: np.ndarray, units: Units) -> Units:
    """Of these products of the columns."""
    names = tuple(map(units.product, exponents))
    factors = np.exp(exponents @ np.log(units.factors))
    return Units(names, (units.dimensions @ exponents.T).round(9), factors, np.zeros(len(names)))
