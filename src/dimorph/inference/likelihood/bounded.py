"""Errors that must stay within a bound on every row: a table's digits, or the user's tolerance."""

import math
from functools import lru_cache

import numpy as np

from dimorph.constraints.proofs import is_proved
from dimorph.constraints.shape import Shape
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, columns_in
from dimorph.hyperparameters import NODE_PRICE
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.likelihood.normal import (
    ALMOST_EXACT,
    FAILED,
    Emphasis,
    Likelihood,
    Residuals,
)
from dimorph.inference.linear_algebra import finite
from dimorph.inference.space import Space
from dimorph.settings import LARGEST_SIZE

PROBED_ROWS = 256
DIGITS = np.arange(1, 13)  # that a table may have been saved with; more count as exact
LEAST_DIGITS = 4  # a column with fewer holds settings, or readings that any smooth formula meets
SINGLE_DIGITS, SINGLE_ERROR = 7, 2.0**-22  # four roundings in single precision
UNROUNDED = (math.inf, 0.0, 0.0)  # what `_rounding` returns for a column that has lost no digits
SLACK = 1.5  # on a bound, since the constants are known only to the table's digits
ROWS_PER_NODE = 2  # on fewer, a search could meet the digits by chance
LAWSON_TURNS = 2  # for each iteration that a fit is given
# Shares of a tolerance: a formula must be within MARGIN, a fit ends at AIM, and below CLOSE_ENOUGH
# a closer fit is no better.
MARGIN, AIM, CLOSE_ENOUGH = 0.99, 0.8, 1e-3


def _last_place(values: np.ndarray, digits: np.ndarray | float) -> np.ndarray:
    """Returns the unit of each value's last place, if it has so many significant digits."""
    return 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)


@lru_cache(64)
def _rounding(probe: bytes) -> tuple[float, float, float]:
    """Returns a column's significant digits, its finest decimal place, and its error in binary."""
    values = np.frombuffer(probe)  # the cache needs bytes, since an array has no hash
    if not (values % 1).any():
        return UNROUNDED
    values = values[values != 0]
    in_single = np.abs(values.astype(np.float32) - values)
    # A row for each count of digits. A value has so few if it is a whole multiple of that last
    # place.
    multiples = values / _last_place(values, DIGITS[:, None])
    is_whole = np.abs(multiples - multiples.round()) < 1e-15 * 10.0 ** DIGITS[:, None]
    if not is_whole.any(axis=0).all():
        return UNROUNDED if in_single.any() else (math.inf, 0.0, SINGLE_ERROR)
    digits = DIGITS[is_whole.argmax(axis=0)]  # the fewest that write each value
    if digits.max() < LEAST_DIGITS:
        return UNROUNDED
    places = _last_place(values, digits)
    is_single = digits.max() >= SINGLE_DIGITS and (in_single <= places / 2).all()
    return digits.max(), places.min(), SINGLE_ERROR if is_single else 0.0


def half_units(values: np.ndarray) -> np.ndarray:
    """Returns how far rounding may have moved each value of a column, as its first rows show.

    A file keeps so many digits or so many decimals. The larger unit is right in either case.
    """
    digits, place, binary = _rounding(values[:PROBED_ROWS].astype(float).tobytes())
    unit = np.maximum(_last_place(values, digits), place)
    return np.maximum(unit / 2, binary * np.abs(values))


def may_be_rounding(y: np.ndarray, error: float, size: int) -> bool:
    """Returns whether it is worth asking if the readings' digits explain a formula's error."""
    is_close = error <= ALMOST_EXACT and len(y) >= ROWS_PER_NODE * size
    return is_close and any(half_units(y[:PROBED_ROWS]))


class Digits(Likelihood):
    """A formula is exact if it is within the rounding of the target and of its inputs.

    The slopes of the `reference`, which is one such formula, carry the latter to the target.
    """

    def __init__(self, space: Space, reference: Node) -> None:
        super().__init__(space)
        self.reference = reference

    def _prepare(self) -> None:
        """Finds each row's bound, from the digits of its reading and of its inputs."""
        inputs = self.data.inputs(self.picks)
        values, bounds = evaluate(self.reference, inputs), half_units(self.y)
        for column in columns_in(self.reference):
            moved = inputs.copy()
            moved[column] += half_units(inputs[column])
            bounds += finite(np.abs(evaluate(self.reference, moved) - values))
        # No bound may be 0, since its inverse is a weight.
        self.bounds = SLACK * np.maximum(bounds, bounds.max() * 1e-100)

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Weights a close fit by the rows' bounds, and calls it exact if it then keeps to all."""
        error = problem.solve(iterations)
        if error <= ALMOST_EXACT:
            squares = problem.solve(iterations, 1 / self.bounds)
            if (np.abs(problem.values() - self.y) <= self.bounds).all():
                return self._of_error(0.0)._replace(variance=max(squares, 1) / len(self.y))
            error = problem.solve(0)
        return self._of_error(self._inexact(error))


class Tolerance(Likelihood):
    """Of the formulas whose worst relative error is within a bound, the shortest is the best."""

    has_noise = is_rowwise = reports_squares = False

    def __init__(self, space: Space, bound: float) -> None:
        super().__init__(space)
        if not self.data.y.all():
            raise InputError("a tolerance is on the relative error, so the target may not be 0")
        self.bound, self._finite = bound, Shape("", space.box)  # a shape that asks only for values

    def fit(self, problem: LeastSquares, iterations: int, like: Residuals | None) -> Residuals:
        """Tends to the minimax fit by Lawson's algorithm.

        That multiplies each row's weight by its error again and again. The RMS error under any such
        weights is a lower bound on the worst error.
        """
        rows = len(self.y)
        shares = np.full(rows, 1 / rows)
        worst, best = self._errors(problem).max(), problem.constants.copy()
        for turn in range(1 + LAWSON_TURNS * iterations if iterations else 0):
            squares = problem.solve(2 if turn else iterations, np.sqrt(shares) / np.abs(self.y))
            errors = self._errors(problem)
            if errors.max() < worst:
                worst, best = errors.max(), problem.constants.copy()
            if not squares < self.bound**2 or worst <= AIM * self.bound:
                break
            shares *= errors / (shares @ errors)
        problem.constants[:] = best
        if not problem.solve(0, 1 / np.abs(self.y)) < math.inf:
            return FAILED
        # The rows say nothing of a pole between them.
        if worst <= self.bound and not (problem.bounded or is_proved(self._finite, problem.tree())):
            worst = 2 * self.bound
        error = max(worst, CLOSE_ENOUGH * self.bound) ** 2
        return Residuals(rows / 2 * math.log(error), self._inexact(error), rows, variance=error)

    def _errors(self, problem: LeastSquares) -> np.ndarray:
        """Returns each row's relative error, which is infinite where the formula has no value."""
        return np.fmin(self.losses(self.y, problem.values(), self.shares), np.inf)

    def _excess(self, residuals: Residuals) -> float:
        """Returns the log of the worst error over the bound, with a margin for shorter digits."""
        return residuals.misfit / residuals.rows - math.log(MARGIN * self.bound)

    def rank(self, length: float, residuals: Residuals, size: int) -> float:
        """Returns a rank by size within the bound. Any formula beyond it comes after all those."""
        if (excess := self._excess(residuals)) <= 0:
            # The excess is scaled down, so that it only breaks ties between equal sizes.
            return NODE_PRICE * size + excess / LARGEST_SIZE
        return NODE_PRICE * (size + LARGEST_SIZE * (1 + excess))

    def working(
        self, y: np.ndarray, p: np.ndarray | None, weights: np.ndarray, damping: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        return y, np.sqrt(weights) * np.abs(y).min() / np.abs(y)

    def emphasis(self, best: Residuals | None, rng: np.random.Generator) -> Emphasis:
        return Emphasis(0.0, shrinks=bool(best and self._excess(best) <= 0))

    def losses(self, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.abs(p / y - 1)
