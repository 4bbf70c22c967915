"""Picks a few of a wide table's columns for an island."""

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, columns_in, variable
from dimorph.structure.part import Part

WIDE = 12  # columns, beyond which only some get a free exponent
MANY = 64  # columns, beyond which an island sees only some
FEW = (4, 9)  # the range of the count of columns, for the islands that get few
ROWS = 2048
LEAST_SCORE = 1e-9
TEMPERATURES = (0.1, 0.3, 1.0)  # of a draw, on the logarithms of the columns' scores


def _ranks(values: np.ndarray) -> np.ndarray:
    """Returns ranks from -1 to 1. Equal values go by their rows, which are in random order."""
    ranks = np.empty(len(values), np.float32)
    ranks[np.argsort(values, kind="stable")] = np.linspace(-1, 1, len(values))
    return ranks


class Screen:
    """Scores columns by the rank correlation of a formula's errors with them and their squares."""

    def __init__(self, part: Part) -> None:
        self.varying = part.varying
        self.inputs, self.y = part.rows(slice(min(part.data.seen, ROWS)))
        self.ranks = np.array([_ranks(self.inputs[column]) for column in self.varying])
        # The centred squares of the ranks find an effect that is alike at both ends of a column.
        self.bends = 2 * self.ranks**2
        self.bends -= self.bends.mean(axis=1)[:, None]

    def terminals(self, tree: Node, rng: np.random.Generator) -> tuple[Node, ...]:
        """Draws an island's variables: many, or else just a few."""
        count = MANY if rng.random() < 0.5 else int(rng.integers(*FEW))
        return tuple(map(variable, self.draw(tree, count, rng)))

    def draw(self, tree: Node, count: int, rng: np.random.Generator) -> list[int]:
        """Returns the tree's columns, and `count` more that its errors follow in sign or size."""
        errors = self.y - evaluate(tree, self.inputs)
        targets = np.c_[_ranks(errors), _ranks(np.abs(errors - np.median(errors)))]
        scores = ((self.ranks @ targets) ** 2 + (self.bends @ targets) ** 2).sum(axis=1)
        # The largest scores with Gumbel noise added are a draw without replacement.
        scores = np.log(scores + LEAST_SCORE) + rng.gumbel(0, rng.choice(TEMPERATURES), len(scores))
        held = columns_in(tree)
        best = [c for c in self.varying[np.argsort(-scores)].tolist() if c not in held]
        return sorted(held.intersection(self.varying.tolist()).union(best[:count]))
