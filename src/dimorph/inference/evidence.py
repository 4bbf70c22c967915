"""Fits a formula's constants, and gives the one number that ranks it."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node
from dimorph.hyperparameters import NODE_PRICE, TUNED
from dimorph.inference.fitting.layout import Arrangement, rows_at
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import ALMOST_EXACT, FAILED, Likelihood, Residuals
from dimorph.inference.linear_algebra import TINY
from dimorph.inference.scores import NO_WORST_ROWS, WorstRows
from dimorph.inference.space import Space
from dimorph.model.noise import Noise

ITERATIONS = 12  # of a usual fit
NODES_PER_ROW = 8  # choosing so many can fit one row, as one constant can
ROUGH = 0.1  # of the variance: a fit with such an error is no law
ROUGH_SURCHARGE = 2.0  # the pole of so rough a fit costs so many times more again
WIDEST = 1e15  # the greatest width of a prior, which a constant that does nothing gets
POLE_ROWS = 20  # added to the rows, so that a pole costs on few rows too


class Fit(NamedTuple):
    tree: Node
    size: int
    residuals: Residuals
    length: float = math.inf  # of its description: minus the log of its evidence times its prior
    information: np.ndarray = np.zeros((0, 0))  # Fisher's, on its parameters' relative changes
    form: str = ""
    parameters: int = 0  # how many numbers were fitted

    @property
    def error(self) -> float:
        return self.residuals.error

    @property
    def misfit(self) -> float:
        return self.residuals.misfit


class Fitter:
    """Fits formulas on a dataset's first rows, and on the `worst` ones."""

    noiseless = False  # whether some formula is exact, so that the others hardly matter

    def __init__(self, space: Space, likelihood: Likelihood, count: int) -> None:
        self.space, self.likelihood = space, likelihood
        self.data, self.operators = space.data, space.operators
        self._pick(count, NO_WORST_ROWS)

    def _pick(self, count: int, worst: WorstRows) -> None:
        """Lays the first rows and the worst out for the kernels, and binds the likelihood."""
        first = np.setdiff1d(np.arange(count), worst.rows, assume_unique=True)
        self.picks = np.r_[first, np.array(worst.rows, int)]
        self.count, self.worst = len(self.picks), worst
        self.shares = self.data.weights[self.picks]
        if worst.rows:  # the first rows stand for the rest of the pool, which keeps its means
            self.shares[: len(first)] *= (worst.pool - len(worst.rows)) / len(first)
        self.shares /= self.shares.sum()

        self.likelihood = self.likelihood.on(self.picks, self.shares)
        padded = self.data.rows(self.picks, self.shares, self.space.box)
        # Least squares starts from the likelihood's working target, which need not be the reading.
        padded.target[:] = self.likelihood.working(padded.target, None, padded.weights)[0]
        self.rows = rows_at(padded, slice(self.count))
        self.arrangements = {SHARED: Arrangement.whole(padded, self.count)}  # by each partition
        if self.space.anchors is not None:
            self.arrangements[SHARED] = Arrangement.of(self.rows, anchors=self.space.anchors)

    def on(
        self, count: int, worst: WorstRows = NO_WORST_ROWS, likelihood: Likelihood | None = None
    ) -> Self:
        """Returns the same fitter on other rows."""
        fitter = copy.copy(self)
        fitter.likelihood = likelihood or self.likelihood
        fitter._pick(count, worst)
        return fitter

    def problem(self, tree: Node, partition: int = SHARED) -> LeastSquares:
        """Returns the least-squares problem of a formula on the fitter's rows."""
        return LeastSquares(tree, self.operators, self.rows, self.arrangements, partition)

    def values(self, tree: Node) -> np.ndarray:
        """Returns a formula's values on the fitter's rows."""
        return self.problem(tree).values()

    def adapted(self, tree: Node) -> Node:
        """Returns an island's formula, made ready for all the rows."""
        return tree

    def finished(self, fit: Fit) -> Fit:
        """Returns a finalist with the constants to report, which meet any anchors closely."""
        if self.space.anchors is None or self.solve(problem := self.problem(fit.tree), 0) is FAILED:
            return fit
        problem.meet_anchors()
        return fit._replace(tree=problem.tree())

    def variants(self, fit: Fit) -> Iterator[Fit]:
        """Yields the neighbours that only this kind of model has."""
        yield from ()

    def solve(self, problem: LeastSquares, iterations: int, like: Fit | None = None) -> Residuals:
        """Moves the problem's constants toward the greatest likelihood."""
        if problem.is_too_large:
            return FAILED
        return self.likelihood.fit(problem, iterations, like.residuals if like else None)

    def fit(self, tree: Node, iterations: int = ITERATIONS, like: Fit | None = None) -> Fit:
        """Fits and prices a formula. `like` is a fit of a similar one on the same rows."""
        problem = self.problem(tree)
        start = problem.constants.copy()
        residuals = self.solve(problem, iterations, like)
        if self.space.forbids_poles and not problem.bounded and residuals.error > ALMOST_EXACT:
            residuals = self._without_pole(problem, start, iterations)
        nodes, count = len(problem.symbols), problem.parameters
        size, spare = self.space.evolved_size(tree, nodes), residuals.rows - count
        # A formula that leaves too few rows spare gets an infinite length. The rows are an
        # effective number and need not be whole, hence the 0.01.
        least_spare = min(1 if self.space.is_curve_fit else 2, self.count - 1)
        if not residuals.misfit < math.inf or spare < least_spare - 0.01:
            return Fit(tree, size, residuals if spare > 0 else FAILED)
        if count and iterations:
            tree = problem.tree()

        # The constants have used up some of the rows, so the noise is larger than it looks.
        shrunk = max(spare, 1) / max(residuals.rows, 1)
        information, by_group = problem.information(shrunk / residuals.variance)
        # The misfit at the variance RSS/(n - p) is that at RSS/n, plus n/2·log(n/(n - p)) - p/2.
        length = residuals.misfit - residuals.rows / 2 * math.log(shrunk) - count / 2
        length += self._occam_cost(information, residuals) + by_group
        cost, form = self.space.prior(tree)
        if problem.differing:
            form += f" by {problem.partitions}: {problem.differing}"
        # Exact formulas differ only in how they are written, and the shortest reads best.
        by_size = self.noiseless or self.space.smooth_errors
        length += cost + (NODE_PRICE if by_size else TUNED.node_cost) * nodes
        length += NODE_PRICE * self.space.constraints.surcharge(tree)
        if not problem.bounded:
            severity = 1 + ROUGH_SURCHARGE * min(1.0, residuals.error / ROUGH)
            length += TUNED.pole_cost * (self.count + POLE_ROWS) * severity
        length = self.likelihood.rank(length, residuals, size)
        length = length if length < math.inf else math.inf  # and never NaN
        return Fit(tree, size, residuals, length, information, form, count)

    def _without_pole(self, problem: LeastSquares, start: np.ndarray, iterations: int) -> Residuals:
        """Fits again with each constant held that changed its sign, as a pole's usually has."""
        crossed = start * problem.constants <= 0  # the sign has changed, or one of them is 0
        problem.constants[:] = start
        with problem.holding(crossed):
            residuals = self.solve(problem, iterations) if crossed.any() else FAILED
        return residuals if problem.bounded else FAILED

    def prior_widths(self, information: np.ndarray, residuals: Residuals) -> np.ndarray:
        """Returns the width of each constant's prior, as a share of the constant.

        It is about its own size, or else what would move the formula by the target's spread.
        """
        # A relative change d adds information·d² to χ², and one by the spread adds rows/error.
        error = max(residuals.error, self.data.least_variance)
        signal = residuals.rows / error * TUNED.signal_share
        return np.sqrt(signal / (information.diagonal() + TINY)).clip(1, WIDEST)

    def _occam_cost(self, information: np.ndarray, residuals: Residuals) -> float:
        """Returns the cost of the digits that the data pin down: ½ log det(I + WFW).

        That is Laplace's integral for the information F and the prior widths W (MacKay 2003, 28).
        """
        widths = self.prior_widths(information, residuals)
        scaled = information * widths * widths[:, None]
        np.fill_diagonal(scaled, 1 + scaled.diagonal() * (1 + 1e-12))  # which is never singular
        return float(np.linalg.slogdet(scaled)[1]) / 2 + TUNED.constant_cost * len(widths)

    def noise(self, fit: Fit, outliers: bool = False) -> Noise:
        """Returns the noise of a new reading. With `outliers`, it lists those of the dataset."""
        if fit.error <= self.data.rounding:
            return Noise()
        tree, rows = fit.tree if outliers else None, fit.residuals.rows
        noise = self.likelihood.noise(fit.residuals, self.values(fit.tree), tree)
        # The constants have used up some of the rows, so the noise is larger than it looks.
        ratio = 1.0 if self.likelihood.is_known(noise) else rows / max(rows - fit.parameters, 1)
        return replace(
            noise,
            absolute=noise.absolute * ratio**0.5,
            relative=noise.relative * ratio**0.5,
            dispersion=noise.dispersion * ratio,
        )

    def mean_loss(self, fit: Fit) -> float:
        """Returns the loss as it is reported, on the fitter's rows."""
        p = self.values(fit.tree)
        return float(self.likelihood.losses(self.likelihood.y, p, self.shares) @ self.shares)

    def is_exact(self, fit: Fit) -> bool:
        """Returns whether a formula is exact on so many rows that it cannot be interpolation."""
        spare = self.count - fit.parameters - fit.size / NODES_PER_ROW
        return fit.error <= self.data.rounding and (spare > 2 or fit.size == 1)
