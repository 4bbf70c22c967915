"""The part of a model that an island evolves."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dimorph.formula.serialization import Tree
from dimorph.formula.tree import ONE, Node, call, free, variable
from dimorph.inference.space import Space


class Context(NamedTuple):
    """The rest of a model, which stays as it is while an island evolves a part."""

    parent: Tree
    function: Annotated[int, Field(ge=0)] = 0  # which of a template's
    view: int = 0  # of the groups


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
