"""The part of a model that an island evolves: all of it, or a function in a fixed formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import name_of
from dimorph.formula.serialization import Tree
from dimorph.formula.template import Template
from dimorph.formula.tree import ONE, Node, call, free, replaced, substituted, variable
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.links import HOLE, Link, newton_step
from dimorph.inference.space import Space


class Context(NamedTuple):
    """The rest of a model, which stays as it is while an island evolves a part."""

    parent: Tree
    function: Annotated[int, Field(ge=0)] = 0  # which of a template's
    view: int = 0  # of the groups


Rewriting = Callable[[Node], Node]


class Part:
    """A function of its own variables. This one is the whole formula, in the dataset's columns."""

    def __init__(self, space: Space) -> None:
        self.data, self.box, self.varying = space.data, space.box, space.varying
        self.is_function = space.is_scalar  # of its variables alone, so that links can invert it

    @property
    def positive(self) -> frozenset[int]:
        """Gives the variables that are never negative."""
        return frozenset(np.flatnonzero(self.box[:, 0] >= 0).tolist())

    def variables(self, inputs: np.ndarray) -> np.ndarray:
        """Computes its variables from the dataset's columns."""
        return inputs

    def target(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Returns what the part must be for the model to give y, and how fast y changes with it."""
        return y, 1.0

    def rows(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns its variables and its target on these rows."""
        inputs = self.data.inputs(rows)
        return self.variables(inputs), self.target(inputs, self.data.y[rows])[0]

    def faint_terms(self, columns: list[int], level: float, faint: float) -> tuple[list[Node], ...]:
        """Returns nearly flat terms in these columns: lines, and powers of the positive ones.

        A line reaches the share `faint` of the level, and a power has `faint` as its exponent.
        """
        reach = np.abs(self.box).max(axis=1)
        lines = [call("*", free(faint * level / (reach[j] or 1)), variable(j)) for j in columns]
        return lines, [call("pow", variable(j), free(faint)) for j in columns if self.box[j, 0] > 0]

    def whole(self, tree: Node) -> Node:
        """Returns the model with this tree as the part."""
        return tree

    def within(self, whole: Node) -> Node:
        """Returns the part of a whole model."""
        return whole

    def draw_outputs(self, parent: Node | None, rng: np.random.Generator) -> tuple[Node, ...]:
        """Draws the outputs. An island's formula is the sum of a coefficient times each."""
        return (ONE,)

    def coefficients(self, tree: Node, outputs: tuple[Node, ...]) -> list[Node]:
        """Returns a formula's coefficient of each output."""
        return [tree]


class Hole(NamedTuple):
    """The place of a function in a formula."""

    outer: Node  # the formula, with HOLE in that place
    args: Sequence[Node]  # in the formula's columns
    now: Node = ONE  # the function as it is

    @classmethod
    def of(
        cls, template: Template, called: Node, parts: Mapping[str, Node], constants: Sequence[Node]
    ) -> Self:
        """Returns the place of one call in a template, with the rest filled in."""
        columns = [*map(variable, range(len(template.variables))), *constants]
        cut = replace(template, tree=replaced(template.tree, called, HOLE))
        args = [substituted(arg, columns) for arg in called.args]
        return cls(cut.filled(parts, constants), args, parts[name_of(called.op)])

    def arguments(self, inputs: np.ndarray) -> np.ndarray:
        """Evaluates the function's arguments on the rows."""
        return np.array([evaluate(arg, inputs) for arg in self.args])

    def wanted(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the function must be in each row, and how fast y changes with it.

        Where the formula cannot be inverted, that is one Newton step from the function as it is.
        """
        if (link := Link(self.outer)).inverts:
            return link.inverted(inputs, y)
        return newton_step(self.outer, inputs, y, evaluate(self.now, self.arguments(inputs)))


class InHole(Part):
    """The function in a hole, as a part.

    `inner` is its part as a formula in the hole's arguments, which units may turn into groups.
    """

    def __init__(
        self, space: Space, hole: Hole, inner: Part, put: Rewriting, take: Rewriting
    ) -> None:
        """`put` makes the model from such a formula, and `take` is its inverse."""
        super().__init__(space)
        self.hole, self.inner, self.put, self.take = hole, inner, put, take
        values = inner.variables(hole.arguments(self.data.inputs(slice(JUDGED_ROWS))))
        # The box spans the finite values. A variable that has none gets 1 at both ends.
        values = np.ma.masked_invalid(values)
        self.box = np.c_[values.min(axis=1).filled(1), values.max(axis=1).filled(1)]
        self.varying = np.flatnonzero(np.less(*self.box.T))

    def variables(self, inputs: np.ndarray) -> np.ndarray:
        values = self.inner.variables(self.hole.arguments(inputs))
        # A value that is not finite becomes the variable's greatest.
        return np.where(np.isfinite(values), values, self.box[:, 1:])

    def target(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the function must be for the model to give y, and how fast y changes.

        A row with an argument that is not finite gets the slope 0, and so has no say.
        """
        arguments = self.hole.arguments(inputs)
        wanted, slope = self.hole.wanted(inputs, y)
        # The slopes multiply, by the chain rule.
        wanted, gain = self.inner.target(arguments, wanted)
        return wanted, slope * gain * np.isfinite(arguments).all(axis=0)

    def whole(self, tree: Node) -> Node:
        return self.put(self.inner.whole(tree))

    def within(self, whole: Node) -> Node:
        return self.inner.within(self.take(whole))
