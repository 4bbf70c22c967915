"""Fits a formula's constants, and gives the one number that ranks it."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import Node
from dimorph.hyperparameters import NODE_PRICE, TUNED
from dimorph.inference.fitting.arrangement import Arrangement
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.importance_sampling import NO_WORST_ROWS, WorstRows
from dimorph.inference.likelihood.normal import ALMOST_EXACT, FAILED, Likelihood, Residuals
from dimorph.inference.linear_algebra import TINY
from dimorph.inference.space import Space
from dimorph.model.noise import Noise

NODES_PER_ROW = 8  # choosing so many can fit one row, as one constant can
ROUGH = 0.1  # of the variance: a fit with such an error is no law
ROUGH_SURCHARGE = 2.0  # its pole costs so many times more again
WIDEST = 1e15  # prior, for a constant that does nothing
POLE_ROWS = 20  # added to the rows, so that a pole costs on few rows too


class Fit(NamedTuple):
    tree: Node
    size: int
    residuals: Residuals
    length: float = math.inf  # minus the log of its evidence times its prior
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

    arrangements: Mapping[int, Arrangement] = {}  # of the rows, by each partition into groups

    def __init__(self, space: Space, likelihood: Likelihood, count: int) -> None:
        self.space, self.likelihood, self.data = space, likelihood, space.data
        self.operators = space.operators
        self.noiseless = False  # whether some formula is exact, so that the others hardly matter
        self.least_spare = 1 if space.is_curve_fit else 2  # rows beyond the fitted constants
        self._pick(count, NO_WORST_ROWS)

    def _pick(self, count: int, worst: WorstRows) -> None:
        self.picks, self.shares = worst.with_first(self.data, count)
        self.count, self.worst = len(self.picks), worst
        self.rows = self.data.rows(self.picks, self.shares, self.space.box)
        self.likelihood = self.likelihood.on(self.picks, self.shares)
        target = self.rows.target
        target[:] = self.likelihood.working(target, None, np.ones(len(target)))[0]
        if (anchors := self.space.anchors) is not None:
            one_group = np.zeros(self.count, np.intp)
            self.arrangements = {SHARED: Arrangement.of(self.rows, one_group, 1, anchors)}

    def on(
        self, count: int, worst: WorstRows = NO_WORST_ROWS, likelihood: Likelihood | None = None
    ) -> Self:
        """The same on other rows."""
        fitter = copy.copy(self)
        fitter.likelihood = likelihood or self.likelihood
        fitter._pick(count, worst)
        return fitter

    def problem(self, tree: Node, partition: int = SHARED) -> LeastSquares:
        return LeastSquares(tree, self.operators, self.rows, self.arrangements, partition)

    def adapted(self, tree: Node) -> Node:
        """An island's formula, made ready for all the rows."""
        return tree

    def finished(self, fit: Fit) -> Fit:
        """A finalist, with the constants to report."""
        if self.space.anchors is None or self.solve(problem := self.problem(fit.tree), 0) is FAILED:
            return fit
        problem.meet_anchors()
        return fit._replace(tree=problem.tree())

    def variants(self, fit: Fit) -> Iterator[Fit]:
        """The neighbours that only this kind of model has."""
        return iter(())

    def solve(self, problem: LeastSquares, iterations: int, like: Fit | None = None) -> Residuals:
        if problem.is_too_large:
            return FAILED
        with np.errstate(all="ignore"):
            return self.likelihood.fit(problem, iterations, like.residuals if like else None)

    def fit(self, tree: Node, iterations: int = 12, like: Fit | None = None) -> Fit:
        """`like` is a fit of a similar formula on the same rows."""
        problem = self.problem(tree)
        start = problem.constants.copy()
        residuals = self.solve(problem, iterations, like)
        if self.space.forbids_poles and not problem.bounded and residuals.error > ALMOST_EXACT:
            residuals = self._without_pole(problem, start, iterations)
        nodes, count = len(problem.symbols), problem.parameters
        size, spare = self.space.evolved_size(tree, nodes), residuals.rows - count
        if not residuals.misfit < math.inf or spare < min(self.least_spare, self.count - 1) - 0.01:
            return Fit(tree, size, residuals if spare > 0 else FAILED)
        if count and iterations:
            tree = problem.tree()

        # The constants have used up some of the rows, so the noise is larger than it looks.
        shrunk = max(spare, 1) / max(residuals.rows, 1)
        information, by_group = problem.information(shrunk / residuals.variance)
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
        length = length if length < math.inf else math.inf
        return Fit(tree, size, residuals, length, information, form, count)

    def _without_pole(self, problem: LeastSquares, start: np.ndarray, iterations: int) -> Residuals:
        """A constant that kept a divisor from zero has usually changed its sign: it is held."""
        crossed = start * problem.constants <= 0
        problem.constants[:] = start
        with problem.holding(crossed):
            residuals = self.solve(problem, iterations) if crossed.any() else FAILED
        return residuals if problem.bounded else FAILED

    def stretches(self, information: np.ndarray, residuals: Residuals) -> np.ndarray:
        """The width of each constant's prior, as a share of the constant.

        It is about its own size, or else what would move the formula by the target's spread.
        """
        signal = residuals.rows / max(residuals.error, self.data.rounding) * TUNED.signal_share
        return np.sqrt(signal / (information.diagonal() + TINY)).clip(1, WIDEST)

    def _occam_cost(self, information: np.ndarray, residuals: Residuals) -> float:
        """The digits of the constants that the data pin down: ½ log det(I + WFW).

        That is Laplace's integral for the information F and the prior widths W (MacKay 2003, 28).
        """
        count = len(information)
        with np.errstate(all="ignore"):
            widths = self.stretches(information, residuals)
            scaled = information * widths * widths[:, None]
            scaled.flat[:: count + 1] = 1 + scaled.diagonal() * (1 + 1e-12)
            return float(np.linalg.slogdet(scaled)[1]) / 2 + TUNED.constant_cost * count

    def values(self, tree: Node) -> np.ndarray:
        return self.problem(tree).values()[: self.count]

    @np.errstate(all="ignore")
    def noise(self, fit: Fit, outliers: bool = False) -> Noise:
        """Of a new reading. With `outliers`, it lists those rows of the dataset."""
        if fit.error <= self.data.rounding:
            return Noise()
        tree, rows = fit.tree if outliers else None, fit.residuals.rows
        noise = self.likelihood.noise(fit.residuals, self.values(fit.tree), tree)
        # The constants have used up some of the rows, so the noise is larger than it looks.
        ratio = 1.0 if self.likelihood.is_known(noise) else rows / max(rows - fit.parameters, 1)
        absolute, relative = noise.absolute * ratio**0.5, noise.relative * ratio**0.5
        return replace(
            noise, absolute=absolute, relative=relative, dispersion=noise.dispersion * ratio
        )

    @np.errstate(all="ignore")
    def mean_loss(self, fit: Fit) -> float:
        p = self.values(fit.tree)
        return float(self.likelihood.losses(self.likelihood.y, p, self.shares) @ self.shares)

    def is_exact(self, fit: Fit) -> bool:
        """Exact on so many rows that it cannot be interpolation."""
        spare = self.count - fit.parameters - fit.size / NODES_PER_ROW
        return fit.error <= self.data.rounding and (spare > 2 or fit.size == 1)
