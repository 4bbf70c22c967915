"""On an even grid, many frequencies give the same values. Only the lowest is right in between."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.normal_form import Algebra, added, number
from dimorph.formula.algebra.simplify import Writer
from dimorph.formula.tree import VARIABLE, Node

FINEST = 1e-7  # step of a grid, as a share of its span
FOLDED = 1 + 1e-6, 1e9  # the range of the frequencies that are lowered, over Nyquist's


class EvenGrid(NamedTuple):
    origin: float
    step: float


def grid_of(distinct: np.ndarray, slack: float = 1e-6) -> EvenGrid | None:
    """Of sorted values, which may skip points and lie off them by this share of a step."""
    gaps = np.diff(distinct)
    if len(gaps) < 2 or not gaps.min() > FINEST * (span := gaps.sum()):
        return None
    steps = np.round(gaps / gaps.min())
    step = float(span / steps.sum())
    return EvenGrid(float(distinct[0]), step) if np.abs(gaps / step - steps).max() < slack else None


def lowest(tree: Node, grid: Callable[[int], EvenGrid | None]) -> Node:
    """The same on the grids, with at least two points in each period of each wave."""
    args = [lowest(arg, grid) for arg in tree.args]
    if tree.op in ("sin", "cos"):
        angle = folded = Algebra().normal(args[0])
        for factors, rate in angle:
            if [(atom.op, e) for atom, e in factors] == [(VARIABLE, 1.0)]:
                points = grid(factors[0][0].column)
                if points and FOLDED[0] < abs(rate) * points.step / math.pi < FOLDED[1]:
                    excess = 2 * math.pi / points.step * round(rate * points.step / (2 * math.pi))
                    phase = math.remainder(excess * points.origin, 2 * math.pi)
                    folded = added(folded, ((factors, -excess),), number(round(phase, 12)))
        args[0] = args[0] if folded is angle else Writer().tree(folded)
    changed = any(new is not old for new, old in zip(args, tree.args, strict=True))
    return Node(tree.op, tuple(args)) if changed else tree
