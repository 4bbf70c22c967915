"""What a user forbids a formula. Importing this does not import Numba."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from dimorph.constraints.shape import Checks, Shape
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import name_of
from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node, columns_in, leaves, operators_in, size, walk
from dimorph.io.grid import counted

Columns = dict[int, str]  # with their names
SHORT_DIGITS = 3  # of a constant, after the first digit of the target's spread

MOST_ANCHORS = 16  # for one point
MISS = 1e-6  # of a formula's range: how far from a point it may pass


class Rule(NamedTuple):
    """What the user has said of one named constant."""

    low: float = -math.inf
    high: float = math.inf
    by: tuple[str, ...] | None = None  # the columns by which it differs; () if shared, None if open

    def applied(self, leaf: Node, partition: int = SHARED) -> Node:
        """Gives a constant these bounds and groups. `partition` is the one that `by` names."""
        leaf = leaf._replace(value=min(max(leaf.value, self.low), self.high))
        prescribed = None if self.by is None else partition
        held = self.low == self.high
        return leaf.with_identity(low=self.low, high=self.high, held=held, prescribed=prescribed)


class Point(NamedTuple):
    """The formula has this value wherever these variables have theirs."""

    text: str
    inputs: dict[int, float]  # by column
    value: float
    samples: np.ndarray  # of all variables, one in each row

    def anchors(self, samples: np.ndarray) -> np.ndarray:
        """Returns the samples with the point's inputs put in, and its value as a last row."""
        block = np.vstack([samples, np.full(samples.shape[1], self.value)])
        for column, value in self.inputs.items():
            block[column] = value
        return np.unique(block, axis=1)

    def is_met(self, tree: Node) -> bool:
        """Tells whether the formula passes through the point. It must have a value there."""
        values = np.ma.masked_invalid(evaluate(tree, self.samples))
        misses = np.abs(evaluate(tree, self.anchors(self.samples)) - self.value)
        # fmax skips NaN, so one value among the anchors is enough to judge by.
        return bool(np.fmax.reduce(misses) <= MISS * np.ma.ptp(values))


@dataclass(eq=False)
class Constraints:
    """All that a user has asked of a formula.

    Every size here counts an operator at its cost, which is 1 unless given.
    """

    max_constants: int | None = None
    max_size: int | None = None
    costs: dict[str, int] = field(default_factory=dict)
    bans: dict[str, set[str]] = field(default_factory=dict)  # what may not be within it
    argument_sizes: dict[tuple[str, int], int] = field(default_factory=dict)  # by op and side
    barred: dict[str, Columns] = field(default_factory=dict)  # the variables not within it
    required: Columns = field(default_factory=dict)  # the variables that must appear
    shapes: tuple[Shape, ...] = ()
    constants: dict[str, Rule] = field(default_factory=dict)  # by their names in a template
    points: tuple[Point, ...] = ()
    checks: Checks | None = None  # samples of the shapes, which serve to repair a formula

    @property
    def structural(self) -> bool:
        """Tells whether there is a limit on sizes, on constants or on what stands within what."""
        has_limit = self.max_size or self.bans or self.barred or self.argument_sizes
        return bool(has_limit) or self.max_constants is not None

    def breach(self, tree: Node, shapes: bool = True) -> str | None:
        """Says how the tree breaks a limit, in words that follow its name, or returns None.

        Without `shapes`, only the limits count that hold for each part of a formula too.
        """
        if shapes and (missing := self.missing(tree)):
            return f"does not use {self.required[min(missing)]!r}"
        if self.structural and (breach := self._structural_breach(tree)):
            return breach
        if not shapes:
            return None
        for point in self.points:
            if not point.is_met(tree):
                return f"does not obey {point.text!r}"
        for shape in self.shapes:
            from dimorph.constraints.proofs import is_proved  # imports Numba

            if not is_proved(shape, tree):
                return f"cannot be proved to obey {shape.text!r}"
        return None

    def in_arguments(self, calls: Sequence[Node]) -> Constraints:
        """Returns the limits for a template's unknown function, which these nodes call.

        An argument is barred where a variable in it is.
        """
        barred: dict[str, Columns] = {op: {} for op in self.barred}
        for op, node in product(self.barred, calls):
            for k, arg in enumerate(node.args):
                for column in columns_in(arg) & self.barred[op].keys():
                    barred[op][k] = self.barred[op][column]
        return replace(self, barred=barred)

    def missing(self, tree: Node) -> set[int]:
        """Returns the required columns that the tree does not use."""
        return self.required.keys() - columns_in(tree) if self.required else set()

    def _structural_breach(self, tree: Node) -> str | None:
        """Says how the tree breaks a limit on its structure, or returns None."""
        count = len(leaves(tree))
        if self.max_constants is not None and count > self.max_constants:
            return f"has {counted(count, 'constant')}, and the limit is {self.max_constants}"
        for node in walk(tree):
            op = node.op
            for side, arg in enumerate(node.args):
                if op in self.barred and (columns := columns_in(arg) & self.barred[op].keys()):
                    name = self.barred[op][min(columns)]
                    return f"has {name!r} within {name_of(op)}, which is banned"
                if op in self.bans and (banned := operators_in(arg) & self.bans[op]):
                    return f"has {name_of(min(banned))} within {name_of(op)}, which is banned"
                limit = self.argument_sizes.get((op, side))
                if limit and (found := self._size(arg)) > limit:
                    return f"has size {found} within {name_of(op)}, and the limit is {limit}"
        if self.max_size and self._size(tree) > self.max_size:
            return f"has size {self._size(tree)}, and the limit is {self.max_size}"
        return None

    def _size(self, tree: Node) -> int:
        """Counts the nodes, with each operator at its cost."""
        return size(tree) + self.surcharge(tree)

    def nearest_constant(self, value: float, spread: float) -> float:
        """Returns a short number near `value` that is within all bounds, if there is one."""
        low = max((s.low for s in self.shapes if s.column is None), default=-math.inf)
        high = min((s.high for s in self.shapes if s.column is None), default=math.inf)
        value = min(max(value, low), high)
        digits = SHORT_DIGITS - math.floor(math.log10(spread))
        # Rounding may cross a bound, so the neighbours in the last digit are tried too.
        short = (round(value + k * 10.0**-digits, digits) for k in (0, 1, -1))
        return next((number for number in short if low <= number <= high), value)

    def surcharge(self, tree: Node) -> int:
        """Returns what the operators' costs add to the count of nodes."""
        return sum(self.costs.get(node.op, 1) - 1 for node in walk(tree)) if self.costs else 0


NO_CONSTRAINTS = Constraints()
