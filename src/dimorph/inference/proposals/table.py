"""What a proposal works on: some weighted rows, and a quick fit by plain least squares."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.tree import Node
from dimorph.hyperparameters import NODE_PRICE, TUNED
from dimorph.inference.dataset import padded
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import aligned_copy
from dimorph.kernels.workspace import MAX_NODES
from dimorph.settings import DEFAULT_MAX_SIZE

ROWS = 2048  # the most that a proposal sees
LEAST_SPARE = 0.1  # degrees of freedom
EXACT = 1e-22  # of the variance
CLOSE_ENOUGH = 1e-15  # a closer approximation is no better, and might pass for the law


def quick_score(error: Any, rows: int, constants: int) -> Any:
    """Roughly minus the log of a fit's evidence, in nats, from its share of the variance.

    The first term is the normal likelihood with an unbiased variance. The second is for the
    digits of the constants: half of Laplace's Occam factor for one that explains all the variance.
    """
    error = np.maximum(error, EXACT)
    spare = max(rows - constants - 1, LEAST_SPARE)
    return rows / 2 * np.log(error / spare) + constants * np.log1p(rows / error) / 4


class QuickFit(NamedTuple):
    tree: Node
    error: float  # the weighted squares, as a share of the variance; infinite if the fit failed
    size: int
    constants: int  # how many were fitted


@dataclass
class WeightedTable:
    """Weighted rows in random order. They may stand for a part of a model, in its own variables."""

    x: np.ndarray  # a variable in each row
    y: np.ndarray
    weights: np.ndarray  # factors on the errors
    box: np.ndarray
    operators: Collection[str]
    max_size: int = DEFAULT_MAX_SIZE
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    deadline: float = math.inf
    whole: int = 0  # how many rows these are a sample of
    turn: int = 1  # of the proposal
    evaluations: int = 0  # of the search, at this turn
    best: QuickFit = field(init=False)  # the search's best formula
    search: Callable[..., Node] = field(init=False)  # a smaller one, for a function of one column
    rounding: float = 0.0  # the error that the target's digits alone would leave

    def __post_init__(self) -> None:
        """Scales the weights so that the weighted target's variance is 1."""
        x, y, box = self.x, self.y, self.box
        self.count = len(y)
        self.varying: list[int] = np.flatnonzero(np.less(*box.T)).tolist()  # low < high
        self.positive = frozenset(np.flatnonzero(box[:, 0] >= 0).tolist())
        weights = self.weights / (self.weights.max() or 1.0)
        self.mean = float(weights**2 @ y / (weights @ weights))
        deviations = (y - self.mean) * weights
        unit = np.abs(deviations).max() or 1.0
        self.weights = weights / (unit * (np.linalg.norm(deviations / unit) or 1.0))
        self.deviations = (y - self.mean) * self.weights  # of length 1

        # The kernels need whole vectors, so the last row is repeated with no weight.
        padding = (0, padded(self.count) - self.count)
        places = np.pad(np.arange(self.count), padding, "edge")
        arrays = x[:, places], y[places], np.pad(self.weights, padding)
        self._rows = Rows._make([*map(aligned_copy, arrays), box])

    def with_rows(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> WeightedTable:
        """Returns a table of other rows, for the same search."""
        box = np.c_[x.min(axis=1), x.max(axis=1)]
        return replace(self, x=x, y=y, weights=weights, box=box, whole=0)

    @property
    def late(self) -> bool:
        """Tells whether the deadline has passed. A proposal asks this in every long loop."""
        return time.perf_counter() > self.deadline

    def fit(self, tree: Node, iterations: int = 8) -> QuickFit:
        """Fits a formula's free constants by least squares."""
        problem = LeastSquares(tree, self.operators, self._rows)
        if problem.is_too_large:
            return QuickFit(tree, math.inf, MAX_NODES, 0)
        error, size = problem.solve(iterations), len(problem.symbols)
        if not error < math.inf:
            return QuickFit(tree, math.inf, size, 0)
        return QuickFit(problem.tree() if iterations else tree, error, size, problem.parameters)

    def values(self, tree: Node) -> np.ndarray:
        """Evaluates a formula on the rows."""
        problem = LeastSquares(tree, self.operators, self._rows)
        return self.y * np.nan if problem.is_too_large else problem.values()[: self.count]

    def slopes(self, tree: Node) -> np.ndarray:
        """Returns a formula's derivative in each free constant."""
        problem = LeastSquares(tree, self.operators, self._rows)
        return self.x[:0] if problem.is_too_large else problem.slopes()[:, : self.count]

    def fits(self, trees: Iterable[Node]) -> list[QuickFit]:
        """Simplifies and fits the formulas that the operators can write, the best first."""
        fits = map(self.fit, filter(None, map(self.simplified, trees)))
        return sorted(fits, key=self.score)

    def score(self, fit: QuickFit) -> float:
        """Returns the quick score plus a price for each constant and node. Less is better."""
        error = EXACT if fit.error <= EXACT else max(fit.error, CLOSE_ENOUGH)
        misfit = quick_score(error, self.count, fit.constants)
        return float(misfit + TUNED.constant_cost * fit.constants + NODE_PRICE * fit.size)

    def simplified(self, tree: Node) -> Node | None:
        try:
            return simplify(tree, self.operators, self.positive)
        except Inexpressible:
            return None
