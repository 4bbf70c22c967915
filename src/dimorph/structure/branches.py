"""One formula, of which some islands evolve just a branch, in the few variables that it has."""

from __future__ import annotations

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, columns_in, size
from dimorph.hyperparameters import TUNED
from dimorph.inference.proposals.substitution import gathered
from dimorph.inference.proposals.tangent import Path, replaced_at
from dimorph.structure.links import HOLE, newton_step
from dimorph.structure.part import Context, Part
from dimorph.structure.scalar import Structure

LEAST_SIZE = 8


def _branches(tree: Node, path: Path = ()) -> list[tuple[Path, Node]]:
    found = [(path, tree)]
    for k, arg in enumerate(tree.args):
        found += _branches(arg, (*path, k))
    return found


class Branching(Structure):
    def draw_branch(self, parent: Node, rng: np.random.Generator) -> Context | None:
        """A long branch in few variables is the likeliest to be imitating something short."""
        if size(parent) <= LEAST_SIZE or rng.random() >= TUNED.evolves_branch or self.checks:
            return None
        used, found = columns_in(parent), {}
        sets = {frozenset(columns_in(branch)) for _, branch in _branches(parent)}
        for columns in sorted(sorted(some) for some in sets if 0 < len(some) < len(used)):
            tree = gathered(parent, columns)
            for k, (_, branch) in enumerate(_branches(tree)):
                if columns_in(branch) == {*columns} and size(branch) >= LEAST_SIZE:
                    found[Context(tree, k)] = (size(branch) / (len(columns) + 1)) ** 2
                    break
        odds = np.array([*found.values()])
        return [*found][rng.choice(len(odds), p=odds / odds.sum())] if found else None

    def part_in(self, context: Context | None) -> Part:
        return self.part if context is None else _Branch(self, context)


class _Branch(Part):
    def __init__(self, structure: Structure, context: Context) -> None:
        super().__init__(structure)
        self.parent = context.parent
        self.path, self.branch = _branches(context.parent)[context.function]
        self.varying = np.intersect1d(self.varying, [*columns_in(self.branch)])

    def target(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return newton_step(self.whole(HOLE), inputs, y, evaluate(self.branch, inputs))

    def whole(self, tree: Node) -> Node:
        return replaced_at(self.parent, self.path, tree)

    def within(self, whole: Node) -> Node:
        return self.branch
