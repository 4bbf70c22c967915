"""How well a formula's constants are known, allowing for those that were rounded."""

import itertools
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, free, leaves, with_each_leaf
from dimorph.inference.constants import with_exponents
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import DISTINCT, Errors, from_roots
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.inference.fitting.profile import profile_ends
from dimorph.kernels.expr.karva import printed_order
from dimorph.kernels.workspace import MAX_COLUMNS
from dimorph.model.derived import PROFILE_LEVEL, student

ROUNDED_DISTINCT = 3e-5  # a pure number is exact if the others can mimic all but this share of it
HUGE = 1e300  # stands for an end that is infinite
MOST_PROFILED = 64  # constants; of more, only the shared ones are
MOST_WORK = 2e5  # rows times the square of the constants, for the profiles of a searched formula
USUAL_REFITS, SPARE_REFITS = 16, 40  # that those may take: for each constant, and beyond that
NUDGE, PROBED_ROWS = 1.001, 16  # a pure number may move if these rows stay finite under that factor


class Uncertainty(NamedTuple):
    """Columns are the constants of `opened`, in printed order."""

    opened: Node  # the formula, with the exponents of a power law written as constants
    # The ways to the two ends of each interval, and then the modes: independent changes of one
    # standard deviation each.
    table: np.ndarray
    by_group: Mapping[Node, np.ndarray]  # the same for each group's value, by the leaf
    shown: list[bool]  # which of the constants the formula itself has
    blind: np.ndarray  # changes of the constants that the data cannot see


def uncertainty(fit: Fit, fitter: Fitter, profile_until: float = 0.0) -> Uncertainty:
    """Returns the errors and the intervals, which are profiled until that time and then linear.

    A pure number is exact only if the structure fixes it, or another constant does its job. But
    where the data have an exact formula, all are taken at their word.
    """
    # `opened` has its roots and squares as powers, and `released` has its pure numbers set free.
    opened = released = fit.tree
    is_exact = fit.error <= fitter.data.rounding
    if not (fitter.noiseless or is_exact):
        if not any(leaf.name for leaf in leaves(opened)):  # else the form is given
            opened = with_exponents(fit.tree, fitter.rows.inputs)
        opened = fit.tree if fitter.space.malformed(opened) else opened
        released = _released(opened, fitter, min(MAX_COLUMNS, fitter.count) - 1 - fit.parameters)
    problem, constants = fitter.problem(released), leaves(opened)
    # The parameter of each constant, in printed order, or -1 if it has none.
    owners = problem.owners[printed_order(problem.symbols)]
    least = np.full(len(problem.leaves) + 1, DISTINCT)  # the last is for what no parameter owns
    least[owners[[not leaf.parameter for leaf in constants]]] = ROUNDED_DISTINCT
    is_fittable = problem.leaves and not problem.is_too_large
    # The inverse variance of the weighted errors, or 0 if the constants are to have no errors.
    unit = fitter.likelihood.precision(problem, fit.parameters) if is_fittable else 0.0
    errors = _errors(problem, unit, least[:-1])

    modes = np.zeros((len(errors.modes), len(problem.constants)))
    modes[:, problem.slots] = (errors.modes * units_of(problem.table)).clip(-HUGE, HUGE)
    critical = student(fitter.likelihood.freedom(fit.residuals, fit.parameters), PROFILE_LEVEL)
    # The linear interval: minus and plus t times each standard error, which is the modes' norm.
    reach = critical * np.hypot.reduce(modes, axis=0, initial=0) * [[-1], [1]]
    # Profiles need a noisy optimum of the likelihood.
    if profile_until and unit and not (is_exact or problem.is_off_optimum):
        profiled = _profiled(problem, modes, fitter, unit, critical, profile_until)
        reach[:, : profiled.shape[1]] = profiled
    table, originals = np.r_[reach.clip(-HUGE, HUGE), modes], {*map(id, leaves(fit.tree))}

    def printed(by_parameter: np.ndarray) -> np.ndarray:
        """Returns a column for each constant, which is 0 if no parameter owns that."""
        # The owner -1 picks the column of zeros at the end.
        return np.c_[by_parameter, np.zeros(len(by_parameter))][:, owners]

    return Uncertainty(
        opened,
        printed(table[:, problem.slots[0]]),
        {problem.leaves[k]: table[:, slots] for k, slots in problem.group_slots.items()},
        [id(leaf) in originals for leaf in constants],
        printed(errors.blind),
    )


def _profiled(
    problem: LeastSquares,
    modes: np.ndarray,
    fitter: Fitter,
    unit: float,
    critical: float,
    deadline: float,
) -> np.ndarray:
    """Returns the ways from the first constants to the ends of their profile intervals.

    It returns none if the fit is too slow to repeat.
    """
    is_quick = fitter.count * problem.parameters**2 <= MOST_WORK or fitter.space.is_curve_fit
    if not is_quick or fitter.space.clock.stop:
        return np.zeros((2, 0))
    given, bounds = problem.constants.copy(), problem.bounds.T.copy()
    errors = np.hypot.reduce(modes, axis=0, initial=0)
    is_redundant = errors == 0  # such a constant is held, or any interval would be endless
    units = units_of(errors)  # in which no square overflows
    count = len(given) if problem.parameters <= MOST_PROFILED else len(problem.leaves)
    covariance = (modes / units)[:, :count].T @ (modes / units)
    deviance, refits = fitter.likelihood.deviance(problem, unit), itertools.count()
    with problem.holding(is_redundant):
        least = deviance()
    if not least < math.inf:
        return np.zeros((2, 0))
    values = problem.constants / units  # not those given, where some were rounded

    # See `Refit`: it holds constant k, and returns the added deviance and the new values.
    def refit(k: int, start: np.ndarray) -> tuple[float, np.ndarray]:
        is_slow = not fitter.space.is_curve_fit and next(refits) > USUAL_REFITS * k + SPARE_REFITS
        if is_slow or time.perf_counter() > deadline:
            raise TimeoutError
        problem.constants[:] = (start * units).clip(*bounds)
        with problem.holding(is_redundant | (np.arange(len(start)) == k)):
            return deviance() - least, problem.constants / units

    ends = profile_ends(values, covariance, bounds / units, refit, critical, range(count))
    low, high = (ends * units[:count]).clip(*bounds[:, :count]) - given[:count]
    return np.array([np.fmin(low, 0), np.fmax(high, 0)])


def _released(tree: Node, fitter: Fitter, most: int) -> Node:
    """Sets up to so many pure numbers free: those that could be a little different."""
    constants = leaves(tree)

    def may_move(place: int) -> bool:
        moved = with_each_leaf(tree, {place: free(constants[place].value * NUDGE)})
        values = evaluate(moved, fitter.rows.inputs[:, :PROBED_ROWS])
        return np.isfinite(values).all() and not fitter.space.malformed(moved)

    pure = [place for place, leaf in enumerate(constants) if leaf.value and not leaf.parameter]
    places = list(filter(may_move, pure))[: max(most, 0)]
    return with_each_leaf(tree, {place: free(constants[place].value) for place in places})


def _errors(problem: LeastSquares, unit: float, least: np.ndarray) -> Errors:
    """Returns the errors of the parameters' relative changes. Without a fit there are none."""
    if not unit:
        return Errors(np.zeros((0, *problem.slots.shape)), np.zeros((0, len(least))))
    roots = problem.roots(unit)
    if not problem.is_crossed:
        return from_roots(roots, problem.differs, least)
    # A group's value then meets other groups' rows, so each is a parameter of one dense problem.
    _, firsts, columns, _ = np.unique_all(problem.slots)
    # Rows of the identity move each group's columns to the places of its own slots.
    dense = np.concatenate(roots @ np.eye(len(firsts))[columns])
    errors = from_roots(dense[None], np.zeros(len(firsts), bool), least[firsts % len(least)])
    return Errors(errors.modes[:, 0, columns], errors.blind[:, columns[0]])
