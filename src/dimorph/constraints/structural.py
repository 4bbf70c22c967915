"""What a user forbids a formula. Importing this does not import Numba."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dimorph.constraints.constants import Point, Rule
from dimorph.constraints.shape import Checks, Shape
from dimorph.formula.operators import name_of
from dimorph.formula.tree import Node, columns_in, constants_in, walk
from dimorph.io.grid import counted

Columns = dict[int, str]  # with their names


@dataclass(eq=False)
class Constraints:
    """Every size here counts an operator at its cost, which is 1 unless given."""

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
        counted = self.max_constants is not None or self.max_size is not None
        return counted or bool(self.bans or self.barred or self.argument_sizes)

    def breach(self, tree: Node, shapes: bool = True) -> str | None:
        """How the tree breaks a limit, in words that follow its name. None if it breaks none.

        Without `shapes`, only the limits count that hold for each part of a formula too.
        """
        if shapes and (missing := self.missing(tree)):
            return f"does not use {self.required[min(missing)]!r}"
        if self.structural and (breach := self._structural_breach(tree)):
            return breach
        for point in self.points if shapes else ():
            if not point.is_met(tree):
                return f"does not obey {point.text!r}"
        if not (shapes and self.shapes):
            return None
        from dimorph.constraints.proofs import is_proved  # imports Numba

        unproved = (shape for shape in self.shapes if not is_proved(shape, tree))
        return next((f"cannot be proved to obey {shape.text!r}" for shape in unproved), None)

    def in_arguments(self, calls: Sequence[Node]) -> Constraints:
        """For a function that is called so. An argument is barred where a variable in it is."""
        args = [(k, columns_in(arg)) for node in calls for k, arg in enumerate(node.args)]
        barred = {
            op: {k: names[j] for k, columns in args for j in columns & names.keys()}
            for op, names in self.barred.items()
        }
        return replace(self, barred=barred)

    def missing(self, tree: Node) -> set[int]:
        return self.required.keys() - columns_in(tree) if self.required else set()

    def _structural_breach(self, tree: Node) -> str | None:
        count = len(constants_in(tree))
        if self.max_constants is not None and count > self.max_constants:
            return f"has {counted(count, 'constant')}, and the limit is {self.max_constants}"
        faults: list[str] = []
        if (size := self._size(tree, {}, faults)) > (self.max_size or math.inf):
            faults.append(f"has size {size}, and the limit is {self.max_size}")
        return faults[0] if faults else None

    def _size(self, node: Node, banned: dict[str, str], faults: list[str]) -> int:
        """Adds how the branch breaks a limit to `faults`.

        `banned` gives, for each operator that may not stand here, the one that forbids it.
        """
        op, total = node.op, self.costs.get(node.op, 1)
        if op in banned:
            faults.append(f"has {name_of(op)} within {name_of(banned[op])}, which is banned")
        if op in self.barred and (found := self.barred[op].keys() & columns_in(node)):
            name = self.barred[op][min(found)]
            faults.append(f"has {name!r} within {name_of(op)}, which is banned")
        if op in self.bans:
            banned = banned | dict.fromkeys(self.bans[op], op)
        for side, arg in enumerate(node.args):
            size = self._size(arg, banned, faults)
            if size > (limit := self.argument_sizes.get((op, side), size)):
                faults.append(f"has size {size} within {name_of(op)}, and the limit is {limit}")
            total += size
        return total

    def nearest_constant(self, value: float, spread: float) -> float:
        """A short number near `value` that is within all bounds, if there is one."""
        low = max((s.low for s in self.shapes if s.column is None), default=-math.inf)
        high = min((s.high for s in self.shapes if s.column is None), default=math.inf)
        value, digits = min(max(value, low), high), 3 - math.floor(math.log10(spread))
        short = (round(value + k * 10.0**-digits, digits) for k in (0, 1, -1))
        return next((number for number in short if low <= number <= high), value)

    def surcharge(self, tree: Node) -> int:
        """What the operators' costs add to the count of nodes."""
        return sum(self.costs.get(node.op, 1) - 1 for node in walk(tree)) if self.costs else 0


NO_CONSTRAINTS = Constraints()
