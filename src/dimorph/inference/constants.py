"""A formula's constants: which are round, and the digits to print."""

import math
from collections.abc import Iterator

import numpy as np

from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import inverse
from dimorph.inference.fitting.layout import exponents
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.rounding import COSTS, IS_ZERO, VALUES, round_values, shortenings
from dimorph.inference.fitting.thresholds import within_steps

TERM_SAVED = 4.0  # nats, when a constant becomes 0 and takes its term with it
POWER_SAVED = 2.0  # and when an exponent becomes 1
REDUNDANT = 1e10  # a constant's variance over what it would be if the others were known
IS_ONE = np.abs(VALUES) == 1

NOISY_ALLOWANCE = 0.025  # the χ² that dropping one constant's digits may add, on many rows
ROW_ALLOWANCE = 2.5e-4  # and for each of a few rows
EXACT_ALLOWANCE = 2.5e-3  # for each row of an exact fit, whose noise is only rounding
CURVE_FIT = 1e7  # times less: a curve fit's digits must give back its least sum of squares
JUMP = 1e-3  # of the target's spread: a row that changes by more has crossed a step


@np.errstate(all="ignore")
def _rounded(fit: Fit, fitter: Fitter, limit: int) -> tuple[Node, int]:
    """With up to `limit` constants made round; and how many."""
    problem, covariance = fitter.problem(fit.tree), inverse(fit.information)
    # What the prior is likely to say. One that another constant can stand in for is no coincidence.
    coincidence = 0.0 if fitter.space.units_known else TUNED.coincidence_cost
    is_exponent = (fit.free[:, None] == exponents(problem.symbols)).any(axis=1, keepdims=True)
    is_redundant = covariance.diagonal() * fit.information.diagonal() > REDUNDANT
    prices = COSTS - TERM_SAVED * IS_ZERO - coincidence * (is_redundant[:, None] & IS_ONE)
    prices += np.where(is_exponent, -POWER_SAVED * IS_ONE, coincidence * ~IS_ZERO)
    leaves = [problem.nodes[place] for place in fit.free]
    prices[[leaf.differs or bool(leaf.name) for leaf in leaves]] = np.inf

    values, widths = problem.constants[fit.free], fitter.stretches(fit.information, fit.residuals)
    error = min(fit.error / fitter.data.rounding, 1.0)
    found = round_values(
        values, covariance, widths, prices, fit.residuals.rows, limit=limit, error=error
    )
    problem.constants[fit.free] = found.values
    return (problem.tree(fit.free[found.pure].tolist()) if found.pure else fit.tree), len(
        found.pure
    )


def round_constants(fit: Fit, fitter: Fitter) -> Fit:
    """The linear prediction may fail for many constants at once; then it tries fewer."""
    limit = len(fit.free)
    while limit and fit.length < math.inf:
        tree, count = _rounded(fit, fitter, limit)
        if not count:
            break
        simple = fitter.space.simplified(tree)
        trial = fitter.fit(simple, like=fit) if simple else None
        # Simplifying may bring a rounded constant back, so a step must shed one or some nodes.
        simpler = trial and (len(trial.free), trial.size) < (len(fit.free), fit.size)
        if trial and simpler and trial.length < fit.length:
            fit, limit = trial, len(trial.free)
        else:
            limit = count // 2
    return fit


def shortened(fit: Fit, fitter: Fitter) -> Node:
    """Without the digits that the data do not support."""
    problem = fitter.problem(fit.tree)
    places, sharpness = _sharpness(problem, fit, fitter)
    constants, rows = problem.constants, fit.residuals.rows
    if fit.error <= fitter.data.rounding:
        _snap(problem, places, fitter)
        allowance = EXACT_ALLOWANCE * rows
    else:
        allowance = min(ROW_ALLOWANCE * rows, NOISY_ALLOWANCE)
        allowance /= CURVE_FIT if fitter.space.is_curve_fit else 1
    with np.errstate(all="ignore"):
        slacks = np.sqrt(allowance / sharpness)
    is_given = fitter.space.is_curve_fit  # then no rounding has made a constant 0
    stepped = within_steps(problem.symbols)
    for place, slack in zip(places, slacks, strict=True):
        value = constants[place]
        numbers = shortenings(0.0 if is_given and 1 < slack < math.inf else value, slack)
        if place in stepped:
            numbers = _jumping_no_row(numbers, place, problem, JUMP * fitter.data.spread)
        constants[place] = next(numbers, value)
    return problem.tree()


def _sharpness(problem: LeastSquares, fit: Fit, fitter: Fitter) -> tuple[np.ndarray, np.ndarray]:
    """The places of the fitted numbers, and the information on each one alone."""
    if not (len(fit.free) and (differs := problem.differs).any()):
        return fit.free, fit.information.diagonal()
    unit = 1 / fitter.solve(problem, 0).variance
    each = np.einsum("gii->gi", problem.grams)[:, :-1] * unit
    each[:, differs] *= len(each)  # the groups share one allowance
    places, which = np.unique(problem.slots, return_inverse=True)
    return places, np.bincount(which.ravel(), each.ravel())


def _snap(problem: LeastSquares, places: np.ndarray, fitter: Fitter) -> None:
    """Such as 412.29999999999995 and its phase, whose last digits can only go together."""
    before = problem.constants.copy()
    for place in places:
        short = float(f"{before[place]:.8e}")
        if abs(short - before[place]) < 1e-11 * abs(short):
            problem.constants[place] = short
    if not fitter.solve(problem, 0).error <= fitter.data.rounding:
        problem.constants[:] = before


def _jumping_no_row(
    numbers: Iterator[float], place: int, problem: LeastSquares, jump: float
) -> Iterator[float]:
    """The slopes say nothing of a row that crosses a step."""
    before = problem.values()
    for number in numbers:
        problem.constants[place] = number
        if np.abs(problem.values() - before).max() <= jump:
            yield number
