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
    """A likelihood whose `judge` gives the factors, and any response, of each step."""

    may_grow = True
    inner_steps: int | None = None  # of least squares, between two reweightings; by default, all
    halvings = 3  # of a step that goes uphill
    weights_are_precisions = False  # else they count readings

    def _prepare(self) -> None:
        """Splits each row's weight into a count of readings and the root of their precision."""
        counts = self.shares / (self.data.weights[self.picks] if self.weights_are_precisions else 1)
        self.counts = counts * (self.readings / counts.sum())
        self.roots = np.sqrt(self.shares * self.readings / self.counts)

    def turns(self, iterations: int) -> int:
        """Returns the most reweightings of a fit that is given so many iterations."""
        return iterations

    def is_settled(self, before: Residuals, after: Residuals) -> bool:
        """Returns whether another turn would change nothing, however much this one gained."""
        return False

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        residuals = self._descend(problem, iterations, like)
        if residuals is not FAILED:
            self._step(problem, residuals, 0)  # which leaves the information under the last weights
        return residuals

    def _descend(
        self, problem: LeastSquares, iterations: int, like: Residuals | None = None
    ) -> Residuals:
        """Reweights and steps in turn, and returns the residuals where that ends.

        The first step takes the weights of `like`, if they suit any formula.
        """
        turns = self.turns(iterations) if iterations and problem.leaves else 0
        if turns and like and like.factors is not None and like.response is None:
            best = like._replace(misfit=math.inf)
        else:
            best = self.judge(problem.values())
        for _ in range(0 if best.factors is None else turns):
            last, best = best, self._downhill(problem, best, iterations)
            is_small = last.misfit - best.misfit < TOLERANCE / iterations**2
            is_exact = best.error <= self.data.rounding
            if best is last or is_small or is_exact or self.is_settled(last, best):
                break
        return best if best.misfit < math.inf else FAILED

    def _downhill(self, problem: LeastSquares, last: Residuals, iterations: int) -> Residuals:
        """Takes a step and halves it until the misfit is no greater, or else takes it back."""
        before = problem.constants.copy()
        self._step(problem, last, self.inner_steps or iterations)
        for _ in range(1 + self.halvings):
            trial = self.judge(problem.values())
            is_better = trial.misfit <= last.misfit or trial.error <= self.data.rounding
            if is_better and trial is not FAILED:
                return trial
            if trial.misfit < last.misfit + CONVERGED:
                break
            problem.constants[:] = (problem.constants + before) / 2
        problem.constants[:] = before
        return last

    def _step(self, problem: LeastSquares, residuals: Residuals, iterations: int) -> None:
        """Solves the least-squares problem that these residuals pose."""
        problem.aim(self.y if residuals.response is None else residuals.response)
        problem.solve(iterations, residuals.factors)

    def deviance(self, problem: LeastSquares, unit: float) -> Callable[[], float]:
        """Goes by the likelihood ratio, unless the weights are the same for every formula.

        Where the noise was fitted to whole readings, it becomes Fisher's F (Bates and Watts 1988).
        """
        best = self.judge(problem.values())
        is_even = best.weighting.knee == math.inf and best.noise.kind not in VARIANCES
        if self.infers_noise and is_even and best.response is None:
            return super().deviance(problem, unit)

        def ratio() -> float:
            return 2 * (self._descend(problem, REFIT).misfit - best.misfit)

        freedom = self.freedom(best, problem.parameters)
        if freedom == ENDLESS_FREEDOM or not self.has_plain_rows:
            return lambda: unit * ratio()
        return lambda: freedom * np.expm1(ratio() / best.rows)
