"""Proves that a formula has a shape, by interval arithmetic on ever smaller boxes."""

import sys
from collections import Counter
from functools import lru_cache

import numpy as np

from dimorph.constraints.shape import Shape
from dimorph.errors import InputError
from dimorph.formula.algebra.derivative import JUMPING, derivative
from dimorph.formula.algebra.simplify import over_common_factor
from dimorph.formula.evaluate import expanded
from dimorph.formula.tree import VARIABLE, Node, columns_in, operators_in, size, walk
from dimorph.kernels.expr.alphabet import straight_line
from dimorph.kernels.expr.proofs import stays_within

MAX_EXPANDED = 600  # nodes, with the user's operators written out
MAX_FACTORED = 80  # nodes of a formula whose slope is worth rewriting
MAX_BOXES = 4000
MAX_SPLITS = 120  # on the way to one box
_LARGEST = sys.float_info.max  # as a bound, it asks only that a value be finite


@lru_cache(maxsize=256)
def is_proved(shape: Shape, tree: Node) -> bool:
    """Tells whether the formula is proved to have the shape. False may mean undecided."""
    try:
        tree = expanded(tree, MAX_EXPANDED)
    except InputError:
        return False
    columns = sorted(columns_in(tree))

    def within(tree: Node, low: float, high: float, is_slope: bool = False) -> bool:
        """Tells whether a tree's values are proved to stay between the bounds."""
        steps = straight_line(tree, columns)
        # The kernel allocates nothing, so it gets a stack of boxes and an interval for each step.
        boxes = np.zeros((MAX_SPLITS + 1, len(columns) + 1, 2))
        boxes[0, :-1] = shape.box[columns]
        spans = np.zeros((len(columns) + len(steps), 2))
        # For a variable that enters only once, the bounds are already tight.
        uses = Counter(node.column for node in walk(tree) if node.op == VARIABLE)
        splittable = np.flatnonzero([uses[column] > 1 for column in columns])
        return stays_within(steps, boxes, spans, splittable, (low, high), is_slope, MAX_BOXES)

    if shape.column is None:
        return within(tree, max(shape.low, -_LARGEST), min(shape.high, _LARGEST))
    # Across a pole the slope may keep its sign, so the values must be finite too.
    if not within(tree, -_LARGEST, _LARGEST):
        return False
    slope = derivative(tree, shape.column, jumps=True)
    if within(slope, shape.low, shape.high, is_slope=True):
        return True
    if size(tree) > MAX_FACTORED or operators_in(tree).intersection(JUMPING):
        return False
    # Intervals do not see terms cancel, as they do in the slope of x/(1 + x).
    positive = [column for column in columns if shape.box[column, 0] >= 0]
    return within(over_common_factor(slope, positive), shape.low, shape.high, is_slope=True)
