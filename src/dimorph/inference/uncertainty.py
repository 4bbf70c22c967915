"""How well a formula's constants are known, allowing for those that were rounded."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import POWERS, Node, call, exact, free, leaves, with_each_leaf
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
NUDGE = 1.001


class Uncertainty(NamedTuple):
    """Columns are the constants of `opened`, in printed order."""

    opened: Node  # the formula, with the exponents of a power law written as constants
    modes: np.ndarray  # independent changes of its constants, of one standard deviation each
    standard_errors: tuple[float, ...]  # of those constants that the formula itself shows
    by_group: Mapping[Node, np.ndarray]  # the modes of each group's value, by the leaf
    blind: np.ndarray  # changes of the constants that the data cannot see
    # The ways to the two ends of each shown constant's interval, and then any modes to keep.
    reach: np.ndarray
    reach_by_group: Mapping[Node, np.ndarray]


@np.errstate(all="ignore")
def uncertainty(fit: Fit, fitter: Fitter, is_chosen: bool = False) -> Uncertainty:
    """A pure number is exact only if the structure fixes it, or another constant does its job.

    Where the data have an exact formula, all are taken at their word. Only the chosen formula
    gets profile intervals; the others get linear ones.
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
    least = np.full(len(problem.free) + 1, DISTINCT)  # the last is for what no parameter owns
    least[[k for k, leaf in zip(owners, constants, strict=True) if not leaf.parameter]] = (
        ROUNDED_DISTINCT
    )
    is_fittable = len(problem.free) and not problem.is_too_large
    unit = fitter.likelihood.precision(problem, fit.parameters) if is_fittable else 0.0
    errors = _errors(problem, unit, least[:-1])

    modes = np.zeros((len(errors.modes), len(problem.constants)))
    modes[:, problem.slots] = (errors.modes * units_of(problem.table)).clip(-HUGE, HUGE)
    critical = student(fitter.likelihood.freedom(fit.residuals, fit.parameters), PROFILE_LEVEL)
    reach = critical * np.hypot.reduce(modes, axis=0, initial=0) * [[-1], [1]]
    if is_chosen and unit and _has_profiles(problem, fit, fitter):
        _profile(problem, modes, fitter, unit, critical, reach)
    rows = np.r_[reach.clip(-HUGE, HUGE), modes]
    printed = rows[:, np.r_[problem.slots[0], 0][owners]] * (owners >= 0)
    parameters = enumerate(problem.leaves)
    by_group = {leaf: rows[:, problem.group_slots(k)] for k, leaf in parameters if leaf.differs}
    originals = {id(leaf) for leaf in leaves(fit.tree)}
    shown = printed[:, [id(leaf) in originals for leaf in constants]]
    kept = None if is_chosen else 2
    return Uncertainty(
        opened,
        printed[2:],
        tuple(np.hypot.reduce(shown[2:], axis=0, initial=0).tolist()),
        {leaf: table[2:] for leaf, table in by_group.items()},
        np.c_[errors.blind, np.zeros(len(errors.blind))][:, owners],
        shown[:kept],
        {leaf: table[:kept] for leaf, table in by_group.items()},
    )


def _has_profiles(problem: LeastSquares, fit: Fit, fitter: Fitter) -> bool:
    """Shrunk values are no optimum of the likelihood, and a search has little time left."""
    is_shrunk = problem.is_crossed or any(c.parameter and c.parameter.width for c in problem.leaves)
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
    slots, firsts = np.unique(problem.slots, return_index=True)  # the shared ones come first
    groups, parameters = np.divmod(firsts, len(problem.free))
    bounds, given = problem.bounds[:, groups, parameters], problem.constants[slots]
    units = np.hypot.reduce(modes[:, slots], axis=0, initial=1e-300)  # so that no square overflows
    shared, modes = np.count_nonzero(~problem.differs), modes[:, slots] / units
    units[~modes.any(axis=0)] = 1.0
    profiled = slice(len(slots) if len(slots) <= MOST_PROFILED else shared)
    # A mode that moves no shared constant stands for one in each group.
    apart = modes[~modes[:, :shared].any(axis=1)]
    across = groups[profiled, None] != groups
    covariance = modes[:, profiled].T @ modes - apart[:, profiled].T @ apart * across
    redundant = slots[~modes.any(axis=0)].tolist()  # else any interval would be endless
    deviance = fitter.likelihood.deviance(problem, unit)
    with problem.holding(redundant):
        least = deviance()
    values = problem.constants[slots] / units  # not those given, where some were rounded

    def refit(k: int, start: np.ndarray) -> tuple[float, np.ndarray]:
        problem.constants[slots] = (start * units).clip(*bounds)
        with problem.holding([slots[k], *redundant]):
            return deviance() - least, problem.constants[slots] / units

    space = fitter.space
    in_time = (
        k for k in range(len(covariance)) if not (space.is_curve_fit and space.clock.is_up())
    )
    if least < math.inf:
        ends = profile_ends(values, covariance, bounds / units, refit, critical, in_time)
        ends = (ends * units[profiled]).clip(*bounds[:, profiled]) - given[profiled]
        reach[:, slots[profiled]] = np.fmin(ends[0], 0), np.fmax(ends[1], 0)
    problem.constants[slots] = given


def with_exponents(node: Node, inputs: np.ndarray) -> Node:
    """The search found x**2 in a product by rounding an exponent."""
    if node.op in ("*", "/"):
        return node._replace(args=tuple(with_exponents(arg, inputs) for arg in node.args))
    if node.op in ("square", "cube", "sqrt") and evaluate(node.args[0], inputs).min() > 0:
        return call("pow", node.args[0], exact(POWERS[node.op]))
    return node


def _released(tree: Node, fitter: Fitter, most: int) -> Node:
    """With up to so many of its pure numbers set free: those that could be a little different."""

    def may_move(place: int) -> bool:
        moved = with_each_leaf(tree, {place: free(constants[place].value * NUDGE)})
        finite = np.isfinite(evaluate(moved, fitter.outskirts.points[:, :2])).all()
        return bool(finite) and not fitter.space.malformed(moved)

    constants = leaves(tree)
    pure = [place for place, leaf in enumerate(constants) if leaf.value and not leaf.parameter]
    places = list(filter(may_move, pure))[: max(most, 0)]
    return with_each_leaf(tree, {place: free(constants[place].value) for place in places})


def _errors(problem: LeastSquares, unit: float, least: np.ndarray) -> Errors:
    """Of relative changes."""
    if not unit:
        return Errors(np.zeros((0, *problem.table.shape)), np.zeros((0, len(problem.free))))
    roots = problem.roots(unit)
    if not problem.is_crossed:
        return from_roots(roots, problem.differs, least)
    # A group's value then meets other groups' rows, so each is a parameter of one dense problem.
    _, firsts, columns = np.unique(problem.slots, return_index=True, return_inverse=True)
    columns = columns.reshape(problem.slots.shape)
    dense = np.concatenate(roots @ np.eye(len(firsts))[columns])
    errors = from_roots(dense[None], np.zeros(len(firsts), bool), least[firsts % len(least)])
    return Errors(errors.modes[:, 0, columns], errors.blind[:, columns[0]])
