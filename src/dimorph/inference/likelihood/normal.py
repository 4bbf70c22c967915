"""The likelihoods that all others build on: plain least squares, and its reweighted form."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from dimorph.formula.tree import Node
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.space import Space
from dimorph.kernels.noise import STEEPEST
from dimorph.model.noise import VARIANCES, Noise, transformed

REFIT = 90  # iterations, for a point of a profile
ALMOST_EXACT = 1e-6  # of the variance
NEARLY_EXACT = 2.0  # times the rounding: the least error of a formula that is not exact
ENDLESS_FREEDOM = 1e6  # degrees of freedom of a known noise, at which Student's t is normal
NO_SECANT = 1e-6  # over a smaller transformed error, a secant is only rounding

TOLERANCE = 24.0  # nats, over the square of the iterations: a smaller gain ends the loop
CONVERGED = 0.01  # nats: a step that loses less was not too long, but at the optimum


class Weighting(NamedTuple):
    """The shape of a noise: enough to weight rows that it was not inferred from."""

    knee: Annotated[float, Field(gt=0)] = math.inf  # above it, the noise grows with the target
    cutoff: float = math.inf  # the transformed error beyond which a row is an outlier

    def factors(self, y: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Returns the factors under which least squares has this noise's gradient at `p`.

        For the transform T, that gradient is (T(y) - T(p))·T'(p). So the weight on y - p is the
        secant of T from p to y, times its slope at p. An outlier gets none.
        """
        errors = transformed(y, self.knee) - transformed(p, self.knee)
        kept = np.abs(errors) <= self.cutoff
        kept |= kept.mean() < 0.5  # most rows cannot be outliers
        if self.knee == math.inf:
            return kept.astype(float)
        slopes = 1 / np.hypot(self.knee, p)
        secants = np.where(np.abs(errors) > NO_SECANT, errors / (y - p), slopes)
        return kept * np.sqrt(secants) * np.sqrt(np.minimum(slopes, STEEPEST * secants))


class Emphasis(NamedTuple):
    """How one island weights its rows, so that its least squares stands in for the likelihood."""

    relative: float | None = 1.0  # the most that errors count by their size; None: by the noise
    trimmed: float = 0.0  # the share of the rows that it leaves out, as the best formula's outliers
    needs_reference: bool = False  # whether the weights depend on the best formula
    shrinks: bool = False  # whether that formula fits well enough, so that only a shorter one helps


class Residuals(NamedTuple):
    """What a likelihood makes of a formula's errors."""

    misfit: float  # minus the log-likelihood at the noise that fits best, with that noise's prior
    error: float  # on the scale of a squared error: about 1 for a constant, and 0 for an exact fit
    rows: float = 0.0  # how many count as independent
    factors: np.ndarray | None = None  # on the errors in least squares, if they depend on the fit
    noise: Noise = Noise()  # as the likelihood has it, with no allowance for the constants
    weighting: Weighting = Weighting()
    response: np.ndarray | None = None  # what least squares fits, if not the readings
    variance: float = 1.0  # of its weighted errors


FAILED = Residuals(math.inf, math.inf)


class Likelihood:
    """A likelihood gives the misfit, the information, the working response and a new row's noise.

    `on` binds it to some rows. The `p` of a method are a formula's values on the rows.
    """

    has_noise = True  # else its loss is that of the worst row, and nothing is inferred
    infers_noise = False  # then its misfit tells which fit is better, and its loss does not
    may_grow = False  # whether the noise may grow with the target
    is_of_the_mean = True  # whether its best formula is the mean reading
    is_rowwise = True  # whether a row's loss depends on no other row
    reports_squares = True  # whether its loss is the squared error
    has_plain_rows = True  # whether each is a reading at known inputs, as plain rivals assume
    picks: np.ndarray  # the rows of the dataset that it is bound to
    y: np.ndarray
    shares: np.ndarray  # of the rows' weight
    readings: float  # that the rows stand for

    def __init__(self, space: Space) -> None:
        self.space, self.data = space, space.data
        self.centre = space.data.mean  # the best constant

    @property
    def noiseless(self) -> Likelihood:
        """The likelihood that serves as well where a formula is exact."""
        return self

    def on(self, picks: np.ndarray, shares: np.ndarray) -> Self:
        """Returns a copy for fits to these rows of the dataset."""
        bound = copy.copy(self)
        bound.picks, bound.y, bound.shares = picks, self.data.y[picks], shares
        bound.readings = self.data.readings(picks, copies_count=self.space.is_curve_fit)
        bound._prepare()
        return bound

    def _prepare(self) -> None:
        """Computes what depends on the rows, and on no formula."""

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Fits the constants. `like` are a similar formula's, whose weights are a good start."""
        error, rounding = problem.solve(iterations), self.data.rounding
        if error <= rounding and (strictness := self.data.strictness(self.y)) is not None:
            error = problem.solve(iterations, problem.rows.weights * strictness)
            if error > rounding:  # it is not exact on the small readings
                error = self._inexact(problem.solve(0))
        return self._of_error(error)

    def judge(self, p: np.ndarray) -> Residuals:
        """Returns the misfit of these values, with the factors and response of any next step."""
        return self._of_error(self._squared_error(p))

    def _squared_error(self, p: np.ndarray) -> float:
        """Returns the mean squared error as a share of the target's variance."""
        return float(((self.y - p) / self.data.spread) ** 2 @ self.shares)

    def _inexact(self, error: float) -> float:
        """Returns the error, raised so far that it cannot pass for that of an exact fit."""
        return max(error, NEARLY_EXACT * self.data.rounding)

    def _of_error(self, error: float) -> Residuals:
        """Returns the misfit n/2 log(error) that normal noise has at its best variance."""
        if not error < math.inf:
            return FAILED
        count, floored = self.readings, max(error, self.data.rounding)
        return Residuals(count / 2 * math.log(floored), error, count, variance=floored / count)

    def rank(self, length: float, residuals: Residuals, size: int) -> float:
        """Returns the number that ranks a formula, which by default is its description length."""
        return length

    def precision(self, problem: LeastSquares, parameters: int) -> float:
        """Readies the problem for its standard errors, and returns the unit of its information.

        That is 0 where the formula has no fit.
        """
        residuals = self.fit(problem, 0, None)
        if not residuals.misfit < math.inf:
            return 0.0
        stated = self.space.precision  # then the error bars count, and not the scatter
        if stated and self.has_plain_rows:
            problem.solve(0, np.where(problem.factors > 0, np.sqrt(stated * self.shares), 0))
        if stated or self.is_known(residuals.noise):
            return 1.0
        # One over the unbiased variance: (n - p)/n, over the variance that fits best.
        return max(residuals.rows - parameters, 1) / max(residuals.rows, 1) / residuals.variance

    def deviance(self, problem: LeastSquares, unit: float) -> Callable[[], float]:
        """Returns a function that refits the problem and gives its χ², up to a constant.

        `precision` must have readied the problem.
        """
        factors = problem.factors
        return lambda: unit * problem.solve(REFIT, factors)

    def freedom(self, residuals: Residuals, parameters: int) -> float:
        """Returns the degrees of freedom of the noise's estimate."""
        if self.space.precision or self.is_known(residuals.noise):
            return ENDLESS_FREEDOM
        correlation = residuals.noise.correlation
        # Under the correlation ρ, the n - p spare rows count for (1 - ρ)/(1 + ρ) as many.
        return max((residuals.rows - parameters) * (1 - correlation) / (1 + correlation), 1.0)

    def is_known(self, noise: Noise) -> bool:
        """Returns whether the mean alone gives the variance, so that none is estimated."""
        return noise.kind == "poisson" or (noise.kind == "binomial" and noise.dispersion == 1)

    def in_order(self, successors: np.ndarray) -> Self:
        """Returns a likelihood that may find errors alike in these pairs of rows, or this one."""
        return self

    def noise(self, residuals: Residuals, p: np.ndarray, tree: Node | None) -> Noise:
        """Returns the noise of a new reading. Given the formula's tree, it lists the outliers."""
        even = Noise(self.data.spread * math.sqrt(self._squared_error(p)))
        return even if residuals.factors is None else residuals.noise

    def expected(self, p: np.ndarray) -> np.ndarray:
        """Returns the mean reading, where the formula's value is `p`."""
        return p

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns what least squares fits to improve on `p`, and the factors on its errors."""
        return y, np.sqrt(weights)

    def linearize(self, problem: LeastSquares, factors: np.ndarray) -> np.ndarray:
        """Readies the problem for a step of plain least squares, and returns the step's factors."""
        return factors

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        """Draws how an island weights its rows. `best` is given if it follows the best formula."""
        return Emphasis()

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns each row's loss, as it is reported."""
        return (p - y) ** 2

    def mean_loss(
        self, y: np.ndarray, p: np.ndarray, weights: np.ndarray, squared: float
    ) -> tuple[float, float]:
        """Returns the mean loss in a form that ranks at any scale, and as it is reported.

        `squared` is the mean squared error as a share of the target's variance.
        """
        if self.reports_squares:
            return squared, squared * self.data.spread * self.data.spread
        losses = self.losses(y, p, weights)
        mean = np.average(losses, weights=weights) if self.has_noise else losses.max()
        return mean, mean

    def worst_acceptable(self, least: float) -> float:
        """Returns the greatest loss of a formula that may be chosen, beside one with the least."""
        return math.inf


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
            # The infinite misfit lets any first step pass as downhill.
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
        """Returns a function that gives the likelihood ratio, or χ² if the weights are fixed.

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
        # The ratio is n·log(S/S₀) for the sums of squares, and F is freedom·(S/S₀ - 1).
        return lambda: freedom * np.expm1(ratio() / best.rows)
