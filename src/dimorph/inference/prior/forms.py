"""The prior over formulas, as a cost in nats.

`grammar.json` counts the choices that write a collection of textbook formulas;
`benchmarks/prior.py` counts them again.
"""

import json
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, terms
from dimorph.hyperparameters import TUNED
from dimorph.inference.prior.grammar import Choice, derive, unsigned_factors

SMOOTHING = 4.0  # choices' worth of trust in the wider context
NOVELTY = 0.2  # the share of choices that ignore their context, since the collection is small
NO_LAW = 1.0  # the cost of a constant, which no textbook lists
_OUTCOMES = {"factor": 16, "exponent": 7}  # and two for the other choices
_ANY = None  # the unit of a fitted constant

Unit = dict[int, float]  # the power of each column's unit; the target's is column -1


@cache
def _counts() -> dict[str, dict[str, int]]:
    """Returns how often the textbook formulas have each outcome, by its context."""
    return json.loads(files("dimorph.inference.prior").joinpath("grammar.json").read_bytes())


@cache
def _cost(choice: Choice) -> float:
    """Returns minus the log of a choice's probability, with each context smoothed by the wider."""
    context, outcome = choice
    if outcome == "defined":  # who defines an operator expects it
        return min(_cost((context, kind)) for kind in ("exp", "bracket")) / 2
    # From even odds on, each longer context gives (count + k·the last estimate)/(total + k), where
    # k is SMOOTHING. So estimates[1] knows only what kind of choice it is.
    estimates = [1 / _OUTCOMES.get(context[0], 2)]
    for length in range(1, len(context) + 1):
        seen = _counts().get(" ".join(context[:length]), {})
        total = sum(seen.values()) + SMOOTHING
        estimates.append((seen.get(outcome, 0) + SMOOTHING * estimates[-1]) / total)
    return -math.log((1 - NOVELTY) * estimates[-1] + NOVELTY * estimates[1])


def prior(tree: Node, variables: int, units_known: bool) -> tuple[float, str]:
    """Returns the cost of the form, and a text that names it."""
    choices, cost, form = derive(tree, variables)
    cost += NO_LAW if tree.op == CONSTANT else sum(map(_cost, choices))
    # Where one constant is round in the columns' units, others are likelier to be.
    count = 0 if units_known else coincidences(tree)
    coincidence = TUNED.coincidence_cost * (count + 1) / 2 if count else 0.0
    return TUNED.prior_weight * cost + coincidence, form


def coincidences(tree: Node) -> int:
    """Returns how many fitted constants the formula would need, to keep its form in other units.

    Each is a constant that happens to be round in these units, as the 1 in exp(1*x) or x + 1. Their
    count is the rank of the units that the formula demands to be pure.
    """
    demands: list[Unit] = []
    unit, shifts = _unit(tree, demands)
    if unit is not _ANY and (tree.op != CONSTANT or tree.value):
        # The formula's unit over the target's must be pure too.
        demands.append(_product(unit, {-1: 1.0}, -1.0))
    demands, rank = [demand for demand in demands + shifts if demand], 0
    while demands:  # Gaussian elimination
        rank += 1
        pivot = demands.pop()
        column, power = next(iter(pivot.items()))
        reduced = (_product(other, pivot, -other.get(column, 0.0) / power) for other in demands)
        demands = [demand for demand in reduced if demand]
    return rank


def _product(unit: Unit, other: Unit, exponent: float) -> Unit:
    """Returns the unit times a power of the other."""
    total = {j: unit.get(j, 0.0) + float(exponent) * other.get(j, 0.0) for j in (*unit, *other)}
    return {column: power for column, power in total.items() if abs(power) > 1e-9}


def _unit(node: Node, demands: list[Unit]) -> tuple[Unit | None, list[Unit]]:
    """Returns a branch's unit, and adds the units that must be pure to `demands`.

    It also returns the shifts: the units of logarithms' arguments, which a fitted offset may still
    take up.
    """
    if node.op == VARIABLE:
        return {node.column: 1.0}, []
    if node.op == CONSTANT:
        # A pure number has no unit, but 0 and a fitted constant can have any.
        return {} if node.value and not node.is_free else _ANY, []
    if node.op in ("+", "-", "min", "max", "abs", "mod", "where", *COMPARISONS):
        if node.op == "where":
            _unit(node.args[0], demands)
        # The parts must share one unit. The last two arguments are all but the test of `where`.
        parts = [term for term, _ in terms(node)] if node.op in "+-" else node.args[-2:]
        known, shifts = _units(parts, demands)
        demands += [_product(known[0], unit, -1.0) for unit in known[1:]]
        if node.op in COMPARISONS:
            return {}, []
        has_offset = any(part.is_free for part in parts)
        return known[0] if known else _ANY, [] if has_offset else shifts
    if (powers := unsigned_factors(node)) != [(node, 1.0)]:  # it is a product or a power
        whole: Unit | None = {}
        shifts = []
        # A shift stays one only in a branch that is merely multiplied by constants.
        linear = sum(base.op != CONSTANT for base, _ in powers) == 1
        for base, exponent in powers:
            unit, inner = _unit(base, demands)
            whole = _ANY if whole is _ANY or unit is _ANY else _product(whole, unit, exponent)
            (shifts if linear and exponent == 1 else demands).extend(inner)
        return whole, shifts
    # Any other function gives a pure number, and all but the logarithm demand pure arguments.
    units, shifts = _units(node.args, demands)
    demands += shifts
    if node.op == "log":
        return {}, units
    demands += units
    return {}, []


def _units(nodes: Sequence[Node], demands: list[Unit]) -> tuple[list[Unit], list[Unit]]:
    """Returns the units of those branches that have a known one, and the shifts of all."""
    known, shifts = [], []
    for node in nodes:
        unit, inner = _unit(node, demands)
        shifts += inner
        if unit is not _ANY:
            known.append(unit)
    return known, shifts
