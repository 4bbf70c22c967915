"""With units: a scale times a function of dimensionless groups.

The dataset's columns are absolute: they count from their unit's true zero, as T + 273.15 does.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.numbering import numbered
from dimorph.formula.tree import ONE, ZERO, Node, call, constant, leaves, operators_in, substituted
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.likelihood.choice import counted_from
from dimorph.parameters.by_group import absorbed
from dimorph.structure.part import Part
from dimorph.structure.scalar import SAMPLE_ROWS, Structure
from dimorph.units.buckingham import choose_groups
from dimorph.units.dimensions import Mismatch, infer_units, is_pure, unit_of
from dimorph.units.reading import Units
from dimorph.units.rewriting import shortest


class Dimensionless(Structure):
    units: Units
    exhausted, units_known, is_plain = "units", True, False

    def __init__(self, units: Units, *rest: Any) -> None:
        self.units = units
        super().__init__(*rest)
        rows = slice(SAMPLE_ROWS)
        self.groups = choose_groups(self.data.inputs(rows), self.data.y[rows], self.box, units)
        self.target = np.eye(1, len(units.names), len(self.box))[0]
        trees = self.groups.scale, *self.groups.trees
        self.operators += ("/", *operators_in(call("*", *trees)) & {"abs"})
        for more in ("sqrt", "pow"):  # as few as the groups need
            if not all(map(self.simplified, trees)):
                self.operators += (more,)

    def _offsets(self) -> np.ndarray:
        self.loss = counted_from(self.loss, float(self.units.offsets[-1]))
        return self.units.offsets

    @cached_property
    def part(self) -> _OfGroups:
        return _OfGroups(self)

    def simplest(self, centre: float) -> list[Node]:
        return [self.part.whole(constant(self._typical)), *self._rough]

    def simplified(self, tree: Node) -> Node | None:
        """Without breaking up a group."""
        return absorbed(shortest(tree, self.operators, self.positive, self.units.dimensions))

    def malformed(self, tree: Node) -> str | None:
        try:
            unit = unit_of(tree, self.units.dimensions)
        except Mismatch as mismatch:
            return str(mismatch)
        free = self.groups.carried or tree == ZERO
        if free or is_pure(unit - self.target, self.units.dimensions):
            return None
        return f"has the unit {self.units.product(unit)}, not {self.units.product(self.target)}"

    def _carriers(self, tree: Node) -> list[str] | None:
        """Each constant's unit, if they can carry what the columns cannot form of the target's."""
        constants = leaves(tree := numbered(tree))
        with suppress(Mismatch):
            found = infer_units(tree, self.units, constants)
            return [self.units.product(found[leaf]) for leaf in constants]
        return None

    def printed(self, tree: Node) -> Node:
        lacks_carrier = self.groups.carried and not self._carriers(tree)
        return super().printed(call("*", ONE, tree) if lacks_carrier else tree)

    def units_in(self, printed: Node, constants: list[Node]) -> tuple[str, ...]:
        if not (self.groups.carried and (found := self._carriers(printed))):
            return ()
        shown = leaves(printed)
        shared = [unit for unit, leaf in zip(found, shown, strict=True) if not leaf.differs]
        return *shared, *(found[shown.index(leaf)] for leaf in constants[len(shared) :])


class _OfGroups(Part):
    def __init__(self, structure: Dimensionless) -> None:
        super().__init__(structure)
        self.structure, self.groups = structure, structure.groups
        values = self._values(self.data.inputs(slice(JUDGED_ROWS)))
        values = values[:-1, np.isfinite(values).all(axis=0) & (values[-1] != 0)]
        if not values.size:
            raise InputError("units: in every row, a dimensionless group divides by zero")
        self.box = np.c_[values.min(axis=1), values.max(axis=1)]
        self.varying = np.flatnonzero(np.less(*self.box.T))
        if checks := self.checks:
            values = self._values(checks.points)
            usable = np.flatnonzero(np.isfinite(values).all(axis=(0, 1)))
            with np.errstate(all="ignore"):
                checks = Checks(
                    values[:-1], values[-1, 0] * checks.a, values[-1, 1] * checks.b, checks.c
                )
            self.checks = checks.pick(np.resize(usable, len(checks.a))) if len(usable) else None

    def _values(self, inputs: np.ndarray) -> np.ndarray:
        """The groups, of which a search needs at least one, and then the scale."""
        trees = *(self.groups.trees or [ONE]), self.groups.scale
        return np.array([evaluate(tree, inputs) for tree in trees])

    def variables(self, inputs: np.ndarray) -> np.ndarray:
        values = self._values(inputs)[:-1]
        return np.where(np.isfinite(values), values, self.box[:, 1:])

    def target(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            values = self._values(inputs)
            wanted = y / values[-1]
        usable = np.isfinite([*values, wanted]).all(axis=0)
        return np.where(usable, wanted, 0.0), np.where(usable, values[-1], 0.0)

    def whole(self, tree: Node) -> Node:
        whole = call("*", self.groups.scale, substituted(tree, self.groups.trees))
        simple = self.structure.simplified(whole)
        return simple if simple and not self.structure.malformed(simple) else whole

    def within(self, whole: Node) -> Node:
        return simplify(substituted(call("/", whole, self.groups.scale), self.groups.columns))
