"""A formula's constants: which are round, and the digits to print."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import Node
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import inverse
from dimorph.inference.fitting.least_squares import LeastSquares, exponents
from dimorph.inference.fitting.population import units_of
from dimorph.inference.thresholds import within_steps

CURVE_FIT = 1e7  # a curve fit's digits must give back its least sum of squares
_VALUES, _COSTS = np.array(list(ROUND.items())).T
_ZERO, _ONE = _VALUES == 0, np.abs(_VALUES) == 1


def _rounded(fit: Fit, fitter: Fitter, limit: int) -> tuple[Node, int]:
    """Rounds up to `limit` constants, best first, moving the others to make up for each."""
    problem = fitter.problem(fit.tree)
    symbols, constants = problem.symbols, problem.constants
    values, spread, rows = constants[fit.free], inverse(fit.information), fit.residuals.rows
    units, free, count = units_of(values), np.ones(len(values), bool), len(values)
    roundable = np.array(
        [not (leaf.differs or leaf.name) for leaf in map(problem.nodes.__getitem__, fit.free)]
    )
    error = min(fit.error / fitter.data.rounding, 1.0)  # in units of the noise's variance
    # What the prior is likely to say. Zero takes a term with it.
    pure = (fit.free[:, None] == exponents(symbols)).any(axis=1, keepdims=True)
    coincidence = TUNED.coincidence_cost * (not fitter.space.units_known)
    priors = _COSTS - 4 * _ZERO + np.where(pure, -2.0 * _ONE, coincidence * ~_ZERO)
    with np.errstate(all="ignore"):
        widths = fitter.stretches(fit.information, fit.residuals)[:, None]
        while count and len(values) - count < limit:
            variances = np.abs(spread.diagonal())[:, None]
            errors = error + ((values[:, None] - _VALUES) / units[:, None]) ** 2 / variances / rows
            costs = np.log(np.maximum(errors, 1) / max(error, 1)) * (rows - count) / 2 + priors
            costs -= np.log1p(widths**2 / variances) / 2 + TUNED.constant_cost
            # One that another constant can stand in for becomes 1, at no cost.
            costs[(variances * fit.information.diagonal()[:, None] > 1e10) & _ONE] -= coincidence
            costs[~(free & roundable)[:, None] | np.isnan(costs)] = np.inf
            k, choice = divmod(int(costs.argmin()), len(_VALUES))
            if not costs[k, choice] < 0:
                break
            pull = spread[k] / spread[k, k]
            values[free] -= (units * pull * ((values[k] - _VALUES[choice]) / units[k]))[free]
            spread = spread - np.outer(pull, spread[k])
            values[k], free[k], error, count = _VALUES[choice], False, errors[k, choice], count - 1
    constants[fit.free] = values
    return problem.tree(fit.free[~free].tolist()), len(values) - count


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
    # Each may add this to χ²: together, far less than the noise can tell apart.
    allowance = min(1e-3 * rows, 0.1) / 4 if fit.error > fitter.data.rounding else rows / 400
    with np.errstate(all="ignore"):
        leeway = np.sqrt(allowance / sharpness)
    stepped = within_steps(problem.symbols)
    for place, slack in zip(places, leeway, strict=True):
        value = constants[place]
        shorter = (float(f"{value:.{digits}e}") for digits in range(17))
        near = (v for v in shorter if abs(v - value) <= min(slack, 0.005) * abs(value))
        safe = _jumping_no_row(near, place, problem, 1e-3 * fitter.data.spread)
        constants[place] = next(safe if place in stepped else near, value)
    return problem.tree()


def _sharpness(problem: LeastSquares, fit: Fit, fitter: Fitter) -> tuple[np.ndarray, np.ndarray]:
    """The places of the fitted numbers, and the information on each one alone."""
    if not len(fit.free):
        return fit.free, np.zeros(0)
    scale = CURVE_FIT if fitter.space.is_curve_fit and fit.error > fitter.data.rounding else 1.0
    if not (differs := problem.differs).any():
        return fit.free, fit.information.diagonal() * scale
    unit = scale / fitter.solve(problem, 0).variance
    each, count = np.einsum("gii->gi", problem.grams)[:, :-1] * unit, len(differs)
    places = len(problem.symbols) + problem.arrangement.present[:, None] * count + range(count)
    sharpness = np.r_[each.sum(axis=0)[~differs], each[:, differs].ravel() * len(each)]
    return np.r_[problem.free[~differs], places[:, differs].ravel()], sharpness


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
