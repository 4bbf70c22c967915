"""With units: a scale times a function of dimensionless groups.

The dataset's columns are absolute: they count from their unit's true zero, as T + 273.15 does.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, ZERO, Node, call, constant, operators_in, substituted
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.finalists import Finalist
from dimorph.inference.likelihood.choice import counted_from
from dimorph.model.model import Entry
from dimorph.parameters.by_group import absorbed
from dimorph.structure.part import Part
from dimorph.structure.scalar import SAMPLE_ROWS, Structure
from dimorph.units.buckingham import choose_groups
from dimorph.units.dimensions import Mismatch, carriers, is_pure, unit_of
from dimorph.units.reading import Units
from dimorph.units.rewriting import shortest


class Dimensionless(Structure):
    exhausted, units_known, is_plain = "units", True, False

    def __init__(self, units: Units, *rest: Any) -> None:
        self.units = units
        super().__init__(*rest)
        self.training, rows = replace(self.training, units=units.names), slice(SAMPLE_ROWS)
        self.groups = choose_groups(self.data.inputs(rows), self.data.y[rows], self.box, units)
        self.target = np.eye(1, len(units.names), len(self.box))[0]
        trees = self.groups.scale, *self.groups.trees
        self.operators += ("/", *operators_in(call("*", *trees)) & {"abs"})
        for more in ("sqrt", "pow"):  # as few as the groups need
            if not all(map(self.simplified, trees)):
                self.operators += (more,)

    def _offsets(self, columns: int) -> np.ndarray:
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

    def _with_carrier(self, tree: Node) -> Node:
        """With a constant to carry the part of the target's unit that the columns cannot form."""
        if self.groups.carried and not carriers(tree, self.target, self.units.dimensions):
            return call("*", ONE, tree)
        return tree

    def printed(self, tree: Node) -> Node:
        return super().printed(self._with_carrier(tree))

    def _entry(self, finalist: Finalist) -> Entry:
        """With the unit of each constant."""
        entry = super()._entry(finalist)
        if not self.groups.carried:
            return entry
        tree = self._with_carrier(finalist.fit.tree)
        found = carriers(tree, self.target, self.units.dimensions) or []
        units = [""] * len(entry.standard_errors)
        for place, shown in np.argwhere(self.places(tree)):
            units[shown] = "" if (unit := found[place]) is None else self.units.product(unit)
        return replace(entry, units=tuple(units))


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
