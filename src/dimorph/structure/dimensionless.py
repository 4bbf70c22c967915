"""With units: a scale times a function of dimensionless groups.

The dataset's columns are absolute: they count from their unit's true zero, as T + 273.15 does.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.numbering import numbered
from dimorph.formula.tree import ONE, ZERO, Node, call, constant, leaves, operators_in, substituted
from dimorph.inference.likelihood.choice import counted_from
from dimorph.inference.links import HOLE
from dimorph.parameters.by_group import absorbed
from dimorph.structure.part import Hole, InHole, Part
from dimorph.structure.scalar import SAMPLE_ROWS, Structure
from dimorph.units.buckingham import choose_groups
from dimorph.units.dimensions import Mismatch, infer_units, is_pure, unit_of
from dimorph.units.reading import Units
from dimorph.units.rewriting import shortest


class Dimensionless(Structure):
    """Formulas with the target's unit, which islands evolve in Buckingham's groups."""

    units: Units
    exhausted, units_known, is_plain = "units", True, False

    def __init__(self, units: Units, *rest: Any) -> None:
        self.units = units
        super().__init__(*rest)
        rows = slice(SAMPLE_ROWS)
        self.groups = choose_groups(self.data.inputs(rows), self.data.y[rows], self.box, units)
        # The target's unit, as a power of each column's unit and then of its own.
        self.target = np.eye(1, len(units.names), len(self.box))[0]
        trees = self.groups.scale, *self.groups.trees
        self.operators += ("/", "abs") if "abs" in operators_in(call("*", *trees)) else ("/",)
        for more in ("sqrt", "pow"):  # as few as the groups need
            if not all(map(self.simplified, trees)):
                self.operators += (more,)

    # The units' zeros are the offsets. The loss must learn of the target's.
    def _offsets(self) -> np.ndarray:
        self.loss = counted_from(self.loss, float(self.units.offsets[-1]))
        return self.units.offsets

    @cached_property
    def part(self) -> Part:
        """Gives the function of the groups. Without any, it has one variable that is always 1."""
        hole = Hole(call("*", self.groups.scale, HOLE), self.groups.trees or [ONE])
        part = InHole(self, hole, Part(self), self._in_columns, self._in_groups)
        # The slope is 0 in each row that has no say.
        if not part.target(self._judged, self.data.y[: self.data.judged])[1].any():
            raise InputError("units: in every row, a dimensionless group divides by zero")
        return part

    def _in_columns(self, tree: Node) -> Node:
        """Writes a formula in the groups as one in the columns."""
        whole = call("*", self.groups.scale, substituted(tree, self.groups.trees))
        simple = self.simplified(whole)
        return simple if simple and not self.malformed(simple) else whole

    def _in_groups(self, whole: Node) -> Node:
        """Writes a formula in the columns as one in the groups."""
        return simplify(substituted(call("/", whole, self.groups.scale), self.groups.columns))

    def simplest(self, centre: float) -> list[Node]:
        return [self.part.whole(constant(self._typical))]

    def simplified(self, tree: Node) -> Node | None:
        """Simplifies a formula without breaking up a group."""
        return absorbed(shortest(tree, self.operators, self.positive, self.units.dimensions))

    # Says what is wrong with the tree's unit, or returns None.
    def malformed(self, tree: Node) -> str | None:
        try:
            unit = unit_of(tree, self.units.dimensions)
        except Mismatch as mismatch:
            return str(mismatch)
        takes_any = self.groups.carried or tree == ZERO
        if takes_any or is_pure(unit - self.target, self.units.dimensions):
            return None
        return f"has the unit {self.units.product(unit)}, not {self.units.product(self.target)}"

    def _carriers(self, tree: Node) -> list[str] | None:
        """Returns the unit that each constant must carry for the formula to have the target's.

        It returns None if no units would do.
        """
        tree = numbered(tree)
        constants = leaves(tree)
        with suppress(Mismatch):
            found = infer_units(tree, self.units, constants)
            return [self.units.product(found[leaf]) for leaf in constants]
        return None

    def printed(self, tree: Node) -> Node:
        # Where no constant can carry the missing unit, a factor of 1 is printed to do so.
        lacks_carrier = self.groups.carried and not self._carriers(tree)
        return super().printed(call("*", ONE, tree) if lacks_carrier else tree)

    def units_in(self, printed: Node, constants: list[Node]) -> tuple[str, ...]:
        if not (self.groups.carried and (found := self._carriers(printed))):
            return ()
        # `constants` lists the shared ones in printed order, and then those that differ by group.
        shown = leaves(printed)
        shared = [unit for unit, leaf in zip(found, shown, strict=True) if not leaf.differs]
        return *shared, *(found[shown.index(leaf)] for leaf in constants[len(shared) :])
