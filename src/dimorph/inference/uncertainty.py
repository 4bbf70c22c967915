"""How well a formula's constants are known, allowing for those that were rounded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import POWERS, Node, call, exact, free, leaves, with_each_leaf
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import DISTINCT, Errors, from_roots
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.kernels.expr.karva import printed_order
from dimorph.kernels.workspace import MAX_COLUMNS

ROUNDED_DISTINCT = 3e-5  # a pure number is exact if the others can mimic all but this share of it
NUDGE = 1.001


class Uncertainty(NamedTuple):
    """Columns are the constants of `opened`, in printed order."""

    opened: Node  # the formula, with the exponents of a power law written as constants
    modes: np.ndarray  # independent changes of its constants, of one standard deviation each
    standard_errors: tuple[float, ...]  # of those constants that the formula itself shows
    by_group: Mapping[Node, np.ndarray]  # the modes of each group's value, by the leaf
    blind: np.ndarray  # changes of the constants that the data cannot see


def uncertainty(fit: Fit, fitter: Fitter) -> Uncertainty:
    """A pure number is exact only if the structure fixes it, or another constant does its job.

    Where the data have an exact formula, all are taken at their word.
    """
    opened = released = fit.tree
    if not (fitter.noiseless or fit.error <= fitter.data.rounding):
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
    errors = _errors(problem, fit, fitter, least[:-1])

    modes = np.zeros((len(errors.modes), len(problem.constants)))
    with np.errstate(over="ignore"):  # a huge constant that the data hardly know
        modes[:, problem.slots] = (errors.modes * units_of(problem.table)).clip(-1e300, 1e300)
    printed = modes[:, np.r_[problem.slots[0], 0][owners]] * (owners >= 0)
    parameters = enumerate(problem.leaves)
    by_group = {leaf: modes[:, problem.group_slots(k)] for k, leaf in parameters if leaf.differs}
    originals = {id(leaf) for leaf in leaves(fit.tree)}
    shown = np.hypot.reduce(printed, axis=0)[[id(leaf) in originals for leaf in constants]]
    blind = np.c_[errors.blind, np.zeros(len(errors.blind))][:, owners]
    return Uncertainty(opened, printed, tuple(shown.tolist()), by_group, blind)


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


@np.errstate(all="ignore")
def _errors(problem: LeastSquares, fit: Fit, fitter: Fitter, least: np.ndarray) -> Errors:
    """Of relative changes."""
    is_fittable = len(problem.free) and not problem.is_too_large
    if not is_fittable or not (unit := fitter.likelihood.precision(problem, fit.parameters)):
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
