"""An unknown function of a template, as the part that an island evolves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.template import Template
from dimorph.formula.tree import Node, replaced, substituted, variable
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.links import HOLE, Link, newton_step
from dimorph.inference.space import Space
from dimorph.structure.part import Part


class Hole:
    """A call of a function, by default its first, with the rest of the template filled in."""

    def __init__(
        self,
        template: Template,
        name: str,
        parts: Mapping[str, Node],
        constants: Sequence[Node],
        called: Node | None = None,
    ) -> None:
        self.template, self.name, self.parts, self.constants = template, name, parts, constants
        called = called or template.calls[name][0]
        columns = [*map(variable, range(len(template.variables))), *constants]
        self.args = [substituted(arg, columns) for arg in called.args]
        cut = replaced(template.tree, called, HOLE)
        self.outer = replace(template, tree=cut).filled(parts, constants)

    def arguments(self, inputs: np.ndarray) -> np.ndarray:
        return np.array([evaluate(arg, inputs) for arg in self.args])

    def wanted(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the function must be in each row, and how fast y changes with it.

        Where the template cannot be inverted, that is one Newton step from the function as it is.
        """
        if (link := Link(self.outer)).inverts:
            return link.inverted(inputs, y)
        now = evaluate(self.parts[self.name], self.arguments(inputs))
        return newton_step(self.outer, inputs, y, now)


class InHole(Part):
    """`inner` is the part of a formula in the function's arguments, as units may lay it out."""

    def __init__(self, space: Space, hole: Hole, inner: Part) -> None:
        super().__init__(space)
        self.hole, self.inner = hole, inner
        self.checks = None
        values = inner.variables(hole.arguments(self.data.inputs(slice(JUDGED_ROWS))))
        values = np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=1.0)
        self.box = np.c_[values.min(axis=1), values.max(axis=1)]
        self.varying = inner.varying

    def variables(self, inputs: np.ndarray) -> np.ndarray:
        values = self.inner.variables(self.hole.arguments(inputs))
        return np.where(np.isfinite(values), values, self.box[:, 1:])

    def target(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wanted, slope = self.hole.wanted(inputs, y)
        wanted, gain = self.inner.target(self.hole.arguments(inputs), wanted)
        return wanted, slope * gain

    def whole(self, tree: Node) -> Node:
        parts = {**self.hole.parts, self.hole.name: self.inner.whole(tree)}
        return self.hole.template.filled(parts, self.hole.constants)

    def within(self, whole: Node) -> Node:
        parts, _ = self.hole.template.matched(whole) or (self.hole.parts, {})
        return self.inner.within(parts[self.hole.name])
