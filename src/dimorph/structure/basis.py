"""A sum of a formula times each element of a basis. A row holds one component of one point."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.linear import joined, split
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import ZERO, Node, columns_in, constant, variable
from dimorph.kernels.workspace import MAX_GENES
from dimorph.structure.part import Part
from dimorph.structure.problem import Problem
from dimorph.structure.scalar import Structure

FEW = 4  # elements, which each have room for several genes
# Of more, an island takes all if a uniform draw is below the first of these, and the first few if
# it is below the second. Else it takes its parent's, and one or two others.
ALL_ELEMENTS, FIRST_ELEMENTS = 0.2, 0.4


class BasisSum(Structure):
    """A sum of a formula times each element. The dataset's last columns hold the elements."""

    is_plain = False
    shrinking = 10_000  # all coefficients must be found again at once

    def __init__(self, problem: Problem, *rest: Any) -> None:
        super().__init__(problem, *rest)
        if len(self.elements) > MAX_GENES:
            raise InputError(f"the count of basis elements must be at most {MAX_GENES}")
        # A gene has 2*head + 1 symbols, and all genes together have room for 2*256.
        head = min(self.settings.head, 256 // MAX_GENES - 1)
        self.settings = replace(self.settings, genes=MAX_GENES, head=head)
        self.varying = self.varying[self.varying < self.elements.start]
        self.domain = problem.basis and problem.basis.domain
        if self.domain:
            self.box = np.r_[self.domain.box, self.box[self.elements]]
            self.forbids_poles = self.smooth_errors = True
            self.positive = frozenset(np.flatnonzero(self.box[:, 0] >= 0).tolist())

    @cached_property
    def part(self) -> Part:
        return _Coefficients(self)

    # A search starts from 0, and from a small constant for each element.
    def simplest(self, centre: float) -> list[Node]:
        return [ZERO, joined([constant(0.1)] * len(self.elements), self.elements)]

    def simplified(self, tree: Node) -> Node | None:
        """Simplifies each coefficient alone."""
        parts: list[Any] = list(map(super().simplified, split(tree, self.elements) or []))
        return joined(parts, self.elements) if parts and all(parts) else None

    # Says why the tree is no such sum, or returns None.
    def malformed(self, tree: Node) -> str | None:
        if split(tree, self.elements) is None:
            return f"must be a sum of formulas times {', '.join(self.training.basis)}"
        return None

    def is_tame(self, tree: Node) -> bool:
        return not self.domain or self.domain.is_tame(tree)

    # A basis has no offsets, so both ways only collect one term for each element.
    from_printed = Structure.printed

    def formula(self, tree: Node) -> Formula:
        """Returns the printed formula, in which each coefficient keeps its sign."""
        parts = [*map(without_double_signs, split(tree, self.elements) or ())]
        return Formula(joined(parts, self.elements), self.columns)


class _Coefficients(Part):
    """The coefficients of some of the elements, which one island evolves together."""

    def __init__(self, structure: BasisSum) -> None:
        super().__init__(structure)
        self.elements = structure.elements

    def draw_outputs(self, parent: Node | None, rng: np.random.Generator) -> tuple[Node, ...]:
        """Draws the elements whose coefficients an island evolves."""
        used = set(self.elements)
        if len(used) > FEW and (draw := rng.random()) >= ALL_ELEMENTS:
            if parent is None or draw < FIRST_ELEMENTS:  # a basis starts with its simplest
                used = set(self.elements[: rng.integers(2, FEW + 2)])
            else:
                used = columns_in(parent)
                used |= set(rng.choice(self.elements, rng.integers(1, 3)).tolist())
        return tuple(variable(column) for column in self.elements if column in used)

    def coefficients(self, tree: Node, outputs: tuple[Node, ...]) -> list[Node]:
        pairs = zip(self.elements, split(tree, self.elements) or (), strict=False)
        return [part for column, part in pairs if variable(column) in outputs]
