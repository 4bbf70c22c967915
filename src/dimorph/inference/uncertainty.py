"""How well a formula's constants are known, allowing for those that were rounded."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, free, leaves, with_each_leaf
from dimorph.inference.constants import with_exponents
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import DISTINCT, Errors, from_roots
from dimorph.inference.fitting.layout import identity
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.inference.fitting.profile import profile_ends
from dimorph.kernels.expr.karva import printed_order
from dimorph.kernels.workspace import MAX_COLUMNS
from dimorph.model.derived import PROFILE_LEVEL, student

ROUNDED_DISTINCT = 3e-5  # a pure number is exact if the others can mimic all but this share of it
HUGE = 1e300  # stands for an end that is infinite
MOST_PROFILED = 64  # constants; of more, only the shared ones are
USUAL_REFITS = 16  # for both ends of an interval
MOST_WORK = 2e5  # rows times the square of the constants, for the profiles of a searched formula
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


@np.errstate(all="ignore")
def uncertainty(fit: Fit, fitter: Fitter, profiles: bool = False) -> Uncertainty:
    """A pure number is exact only if the structure fixes it, or another constant does its job.

    Where the data have an exact formula, all are taken at their word. Without `profiles`, the
    intervals are linear.
    """
    opened = released = fit.tree
    if not (fitter.noiseless or fit.error <= fitter.data.rounding):
        if not any(leaf.name for leaf in leaves(opened)):  # else the form is given
            opened = with_exponents(fit.tree, fitter.rows.inputs)
        opened = fit.tree if fitter.space.malformed(opened) else opened
        released = _released(opened, fitter, min(MAX_COLUMNS, fitter.count) - 1 - fit.parameters)
    problem = fitter.problem(released)
    constants, places = leaves(opened), printed_order(problem.symbols)
    owners = problem.owners[places]
    least = np.full(len(problem.leaves) + 1, DISTINCT)  # the last is for what no parameter owns
    least[owners[[not leaf.parameter for leaf in constants]]] = ROUNDED_DISTINCT
    is_fittable = len(problem.leaves) and not problem.is_too_large
    unit = fitter.likelihood.precision(problem, fit.parameters) if is_fittable else 0.0
    errors = _errors(problem, unit, least[:-1])

    modes = np.zeros((len(errors.modes), len(problem.constants)))
    modes[:, problem.slots] = (errors.modes * units_of(problem.table)).clip(-HUGE, HUGE)
    critical = student(fitter.likelihood.freedom(fit.residuals, fit.parameters), PROFILE_LEVEL)
    reach = critical * np.hypot.reduce(modes, axis=0, initial=0) * [[-1], [1]]
    if profiles and unit and _has_profiles(problem, fit, fitter):
        _profile(problem, modes, fitter, unit, critical, reach)
    table, originals = np.r_[reach.clip(-HUGE, HUGE), modes], {*map(id, leaves(fit.tree))}

    def printed(by_parameter: np.ndarray) -> np.ndarray:
        return np.c_[by_parameter, np.zeros(len(by_parameter))][:, owners]

    return Uncertainty(
        opened,
        printed(table[:, problem.slots[0]]),
        {problem.leaves[k]: table[:, slots] for k, slots in problem.group_slots.items()},
        [id(leaf) in originals for leaf in constants],
        printed(errors.blind),
    )


def _has_profiles(problem: LeastSquares, fit: Fit, fitter: Fitter) -> bool:
    """Shrunk values are no optimum of the likelihood, and a search has little time left."""
    is_shrunk = problem.is_crossed or any(identity(leaf).width for leaf in problem.leaves)
    is_quick = fitter.count * problem.parameters**2 <= MOST_WORK or fitter.space.is_curve_fit
    return is_quick and not (
        is_shrunk or fitter.space.clock.stop or fit.error <= fitter.data.rounding
    )


def _profile(
    problem: LeastSquares,
    modes: np.ndarray,
    fitter: Fitter,
    unit: float,
    critical: float,
    reach: np.ndarray,
) -> None:
    """Writes the ways to the ends of the profile intervals over the linear ones in `reach`."""
    given, bounds, space = problem.constants.copy(), problem.bounds.T.copy(), fitter.space
    # Such a constant is held, or any interval would be endless.
    is_redundant = np.count_nonzero(modes, axis=0) == 0
    units = np.where(is_redundant, 1.0, np.hypot.reduce(modes, axis=0))  # so no square overflows
    profiled = slice(None if problem.parameters <= MOST_PROFILED else len(problem.leaves))
    covariance = (modes / units)[:, profiled].T @ (modes / units)
    deviance = fitter.likelihood.deviance(problem, unit)
    with problem.holding(is_redundant):
        least = deviance()
    values = problem.constants / units  # not those given, where some were rounded

    refits: list[int] = []

    def refit(k: int, start: np.ndarray) -> tuple[float, np.ndarray]:
        refits.append(k)
        problem.constants[:] = (start * units).clip(*bounds)
        with problem.holding(is_redundant | (np.arange(len(start)) == k)):
            return deviance() - least, problem.constants / units

    def is_in_time(k: int) -> bool:
        """A search has little time left, so it gives up after a profile that was slow."""
        return not space.clock.is_up() if space.is_curve_fit else len(refits) <= USUAL_REFITS * k

    in_time = filter(is_in_time, range(len(covariance)))
    if least < math.inf:
        ends = profile_ends(values, covariance, bounds / units, refit, critical, in_time)
        ends = (ends * units[profiled]).clip(*bounds[:, profiled]) - given[profiled]
        reach[:, profiled] = np.fmin(ends[0], 0), np.fmax(ends[1], 0)


def _released(tree: Node, fitter: Fitter, most: int) -> Node:
    """With up to so many of its pure numbers set free: those that could be a little different."""

    def may_move(place: int) -> bool:
        moved = with_each_leaf(tree, {place: free(constants[place].value * NUDGE)})
        finite = np.isfinite(evaluate(moved, fitter.rows.inputs[:, :PROBED_ROWS])).all()
        return bool(finite) and not fitter.space.malformed(moved)

    constants = leaves(tree)
    pure = [place for place, leaf in enumerate(constants) if leaf.value and not leaf.parameter]
    places = list(filter(may_move, pure))[: max(most, 0)]
    return with_each_leaf(tree, {place: free(constants[place].value) for place in places})


def _errors(problem: LeastSquares, unit: float, least: np.ndarray) -> Errors:
    """Of relative changes."""
    if not unit:
        return Errors(np.zeros((0, *problem.table.shape)), np.zeros((0, len(problem.leaves))))
    roots = problem.roots(unit)
    if not problem.is_crossed:
        return from_roots(roots, problem.differs, least)
    # A group's value then meets other groups' rows, so each is a parameter of one dense problem.
    _, firsts, columns = np.unique(problem.slots, return_index=True, return_inverse=True)
    columns = columns.reshape(problem.slots.shape)
    dense = np.concatenate(roots @ np.eye(len(firsts))[columns])
    errors = from_roots(dense[None], np.zeros(len(firsts), bool), least[firsts % len(least)])
    return Errors(errors.modes[:, 0, columns], errors.blind[:, columns[0]])
