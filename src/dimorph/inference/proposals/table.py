"""What a proposal works on: some weighted rows, and a quick fit by plain least squares."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import padded
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import aligned_zeros
from dimorph.kernels.workspace import MAX_NODES

ROWS = 2048  # the most that a proposal sees
EXACT = 1e-22  # of the variance
NODE_PRICE = 1.5  # nats
CLOSE_ENOUGH = 1e-15  # a closer approximation is no better, and might pass for the law


def regress(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The columns' weights. LAPACK may never return from a number that is not finite."""
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return np.zeros(len(columns))
    return np.linalg.lstsq(columns.T, target)[0]


def beyond(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What an orthonormal basis leaves of one column, or of several."""
    return np.asarray(columns - (columns @ basis.T) @ basis)


def quick_score(error: Any, rows: int, constants: int, evidence: float | None = None) -> Any:
    """Roughly minus the log of a fit's evidence, in nats, from its share of the variance.

    The first term is the normal likelihood with an unbiased variance, on rows that count as
    `evidence` ones. The second is for the digits of the constants: half of what BIC would ask of
    each if it explained all the variance.
    """
    error, spare = np.maximum(error, EXACT), max(rows - constants - 1, 0.1)
    return (evidence or rows) / 2 * np.log(error / spare) + constants * np.log1p(rows / error) / 4


class Trial(NamedTuple):
    tree: Node
    error: float  # the weighted squares, as a share of the variance; infinite if the fit failed
    size: int
    constants: int  # how many were fitted


class Table:
    """The rows are in random order. They may stand for a part of a model, in its own variables."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        box: np.ndarray,
        operators: Collection[str],
        max_size: int,
        rng: np.random.Generator,
        deadline: float = math.inf,
        whole: int = 0,
    ) -> None:
        """`x` has a variable in each row, and `weights` are factors on the errors.

        The rows are a sample of `whole` ones.
        """
        self.x, self.y, self.box, self.count = x, y, box, len(y)
        self.operators, self.max_size, self.rng = operators, max_size, rng
        self.deadline, self.whole = deadline, max(whole, len(y))
        self.turn = 1  # of the proposal
        self.least_error = math.inf  # that of the search's best formula
        self.evidence = float(self.count)  # in rows
        self.varying: list[int] = np.flatnonzero(np.less(*box.T)).tolist()
        self.positive = frozenset(np.flatnonzero(box[:, 0] >= 0).tolist())
        weights = weights / (weights.max() or 1.0)
        self.mean = float(weights**2 @ y / (weights @ weights))
        deviations = (y - self.mean) * weights
        unit = np.abs(deviations).max() or 1.0
        self.weights = weights / (unit * (np.linalg.norm(deviations / unit) or 1.0))

        places = np.minimum(np.arange(padded(self.count)), self.count - 1)
        inputs, (target, factors) = (
            aligned_zeros((len(x), len(places))),
            aligned_zeros((2, len(places))),
        )
        inputs[:], target[:], factors[: self.count] = x[:, places], y[places], self.weights
        self._rows = Rows(inputs, target, factors, box)

    @property
    def late(self) -> bool:
        """A proposal asks this in every long loop."""
        return time.perf_counter() > self.deadline

    def _problem(self, tree: Node, everything: bool = False) -> LeastSquares | None:
        problem = LeastSquares(tree, self.operators, self._rows, everything)
        return None if problem.is_too_large else problem

    def fit(self, tree: Node, iterations: int = 8, everything: bool = False) -> Trial:
        """Round constants are held, unless `everything` is to move."""
        if not (problem := self._problem(tree, everything)):
            return Trial(tree, math.inf, MAX_NODES, 0)
        error = problem.solve(iterations)
        if not error < math.inf:
            return Trial(tree, math.inf, len(problem.symbols), 0)
        if iterations:
            tree = problem.tree()
        return Trial(tree, error, len(problem.symbols), problem.parameters)

    def values(self, tree: Node) -> np.ndarray:
        problem = self._problem(tree)
        return problem.values()[: self.count] if problem else np.full(self.count, np.nan)

    def length(self, trial: Trial) -> float:
        """A rough stand-in for the archive's description length, in nats."""
        error = EXACT if trial.error <= EXACT else max(trial.error, CLOSE_ENOUGH)
        misfit = quick_score(error, self.count, trial.constants, self.evidence)
        return float(misfit + TUNED.constant_cost * trial.constants + NODE_PRICE * trial.size)

    def simplified(self, tree: Node) -> Node | None:
        try:
            return simplify(tree, self.operators, self.positive)
        except Inexpressible:
            return None
