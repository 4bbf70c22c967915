"""Iteratively reweighted least squares (Green 1984): the one loop of all but plain normal noise."""

import math
from collections.abc import Callable

import numpy as np

from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import (
    ENDLESS_FREEDOM,
    FAILED,
    REFIT,
    Likelihood,
    Residuals,
)
from dimorph.model.noise import VARIANCES

TOLERANCE = 24.0  # nats, over the square of the iterations: a smaller gain ends the loop
CONVERGED = 0.01  # nats: a step that loses less was not too long, but at the optimum


class Reweighted(Likelihood):
    inner_steps: int | None = None  # of least squares, between two reweightings; by default, all
    may_grow = True
    halvings = 3  # of a step that goes uphill
    _null_loss: float | None = None  # the best constant's, unless the squared error is reported

    def _count_readings(self, precisions: np.ndarray) -> None:
        """Splits each row's weight into a count of readings and the root of their precision."""
        counts = self.shares / precisions
        self.counts = counts * (self.readings / counts.sum())
        self.roots = np.sqrt(self.shares * self.readings / self.counts)

    def turns(self, iterations: int) -> int:
        return iterations

    def is_settled(self, before: Residuals, after: Residuals) -> bool:
        """Whether another turn would change nothing, however much this one gained."""
        return False

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        residuals = self._descend(problem, iterations, like)
        if residuals.misfit < math.inf:
            self._step(problem, residuals, 0)
        return residuals

    def _descend(
        self, problem: LeastSquares, iterations: int, start: Residuals | None
    ) -> Residuals:
        """The first step takes the weights of `start`, if they suit any formula."""
        turns = self.turns(iterations) if iterations and problem.leaves else 0
        if turns and start and start.factors is not None and start.response is None:
            best = start._replace(misfit=math.inf)
        else:
            best = self._judged(problem)
        for _ in range(turns if best.factors is not None else 0):
            before = problem.constants.copy()
            self._step(problem, best, self.inner_steps or iterations)
            trial = self._downhill(problem, before, best.misfit)
            if trial is None:
                problem.constants[:] = before
                break
            gain = best.misfit - trial.misfit
            settled, best = gain < TOLERANCE / iterations**2 or self.is_settled(best, trial), trial
            if settled or best.error <= self.data.rounding:
                break
        return best if best.misfit < math.inf else FAILED

    def _downhill(
        self, problem: LeastSquares, before: np.ndarray, misfit: float
    ) -> Residuals | None:
        """Halves the step from the constants `before`, until the misfit is no greater."""
        for _ in range(1 + self.halvings):
            trial = self._judged(problem)
            if trial is not FAILED and (
                trial.misfit <= misfit or trial.error <= self.data.rounding
            ):
                return trial
            if trial.misfit < misfit + CONVERGED:
                break
            problem.constants[:] = (problem.constants + before) / 2
        return None

    def _judged(self, problem: LeastSquares) -> Residuals:
        return self.judge(problem.values()[: len(self.y)])

    def _step(self, problem: LeastSquares, residuals: Residuals, iterations: int) -> None:
        measured = problem.rows.target
        if residuals.response is not None:
            problem.aim(residuals.response)
        problem.solve(iterations, residuals.factors)
        if residuals.response is not None and iterations:
            problem.aim(measured)

    def mean_loss(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, squared: float
    ) -> tuple[float, float]:
        if self._null_loss is None:
            return super().mean_loss(y, p, weights, squared)
        mean = float(np.average(self.losses(y, p, weights), weights=weights))
        return mean / self._null_loss, mean

    def deviance(self, problem: LeastSquares, unit: float) -> Callable[[], float]:
        """By the likelihood ratio, unless the weights are the same for every formula.

        Where the noise was fitted to whole readings, it becomes Fisher's F (Bates and Watts 1988).
        """
        best = self._judged(problem)
        is_even = best.weighting.knee == math.inf and best.noise.kind not in VARIANCES
        if self.infers_noise and is_even and best.response is None:
            return super().deviance(problem, unit)

        def ratio() -> float:
            return 2 * (self._descend(problem, REFIT, None).misfit - best.misfit)

        freedom = self.freedom(best, problem.parameters)
        if freedom == ENDLESS_FREEDOM or self.data.has_marks:
            return lambda: unit * ratio()
        return lambda: freedom * np.expm1(ratio() / best.rows)
