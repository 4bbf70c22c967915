"""From flows to a basis fit, in which each flow has the same weight."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.model.basis_rows import Basis
from dimorph.structure.problem import Problem
from dimorph.turbulence.domain import FlowRows
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.redundancy import independent
from dimorph.turbulence.tensors import (
    ELEMENTS,
    INVARIANTS,
    PRODUCTION,
    SHIELD,
    TENSORS,
    Array,
    inner,
    part_along,
    pope_basis,
)

DEFAULTS: dict[str, Any] = {
    "operators": ("+", "-", "*", "/", "square", "sqrt", "exp", "log", "tanh"),
    "max_size": 80,
    "loss": "mse",  # what a closure misses is no noise
    "constraints": ["formula constants <= 16"],
}
PRODUCTION_AS_STRESS = 0.2  # the size of b in a log layer, where the production is k/tau
LEAST_ENERGY = 1e-6  # that a row counts with, as a share of the largest k
STREAMWISE = 0.25  # the factor on an error in the streamwise normal stress


def row_weights(flow: Flow, a_priori: bool) -> Array:
    """Returns the weight of each row, which goes as k² unless the fit is a priori."""
    # The mean flow feels 2k b. At a wall k vanishes, and only a near-pole could follow b.
    weights = np.maximum(flow.energy / flow.energy.max(), LEAST_ENERGY) ** (0 if a_priori else 2)
    return weights / weights.sum()


def as_felt(tensors: Array, gradient: Array) -> Array:
    """Returns tensors of shape (n, k, 3, 3) with less of their streamwise normal stress.

    In a shear flow that is the largest part of b, and moves nothing. Left whole, its error drowns
    the small difference between the other two normal stresses, which drives secondary flows.
    """
    basis = pope_basis(gradient, 1.0, (), ("T2", "T3"))[1]
    axis = basis[:, :1] - 2 * basis[:, 1:]  # in a simple shear, diag(-2, 1, 1)
    return tensors - (1 - STREAMWISE) * part_along(tensors, axis)


def needed_basis(
    gradients: Sequence[Array], tensors: Sequence[str], invariants: Sequence[str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Returns the tensors and invariants that are given, or else all that some flow needs."""
    if not (moving := [gradient for gradient in gradients if gradient.any()]):
        raise InputError("the velocity gradient is zero in every row, and so is every tensor")
    # A small flow must not drown among a large one's points, but two flows may differ.
    parts = [np.concatenate(moving), *moving] if len(moving) > 1 else moving
    found = set().union(*map(independent, parts))
    tensors = tensors or [name for name in TENSORS if name in found]
    return tensors, invariants or [name for name in INVARIANTS if name in found]


def training_problem(
    flows: Sequence[Flow],
    tensors: Sequence[str] = (),
    invariants: Sequence[str] = (),
    a_priori: bool = False,
) -> Problem:
    """Returns the fit of b, and of any deficit in the equation of k, on Pope's basis."""
    features = tuple(flows[0].features)
    if taken := [name for name in features if name in INVARIANTS or name in ELEMENTS]:
        raise InputError(f"a feature cannot be named {taken[0]!r}, as Pope's basis has that name")
    gradients = [flow.scaled_gradient for flow in flows]
    tensors, invariants = needed_basis(gradients, tensors, invariants)
    variables = (*invariants, *features)
    deficits = [flow.deficit * flow.time_scale for flow in flows if flow.deficit is not None]
    if 0 < len(deficits) < len(flows):
        raise InputError("only some files have k_deficit; leave it out with --no-production")
    elements = (*tensors, PRODUCTION) if deficits else tuple(tensors)

    gradient = np.concatenate(gradients)
    scalars, basis = pope_basis(gradient, 1.0, invariants, tensors)
    columns = [np.concatenate([flow.features[name] for flow in flows]) for name in features]
    X = np.column_stack([scalars, *columns])
    b = np.concatenate([flow.b for flow in flows])
    weights = np.concatenate([row_weights(flow, a_priori) for flow in flows])
    rows = FlowRows(gradient, X, b, weights, invariants, elements)
    if not a_priori:
        basis = as_felt(basis, gradient)
        b = as_felt(rows.attainable()[:, None], gradient)[:, 0]
    ratios = [flow.energy_ratio for flow in flows if flow.energy_ratio]
    if deficits:
        # The equation of k is a tenth component: deficit = gk * production, both over k/tau. The
        # deficit is that of k-corrective frozen RANS (Schmelzer, Dwight and Cinnella 2020).
        # The production over k/tau is -2 b:(tau grad U), and it counts only as far as the shield.
        production = -2 * X[:, variables.index(SHIELD)] * inner(rows.b, gradient).ravel()
        # The basis becomes (rows, tensors + 1, 9 + 1). Only the new element has the new component.
        basis = np.pad(basis.reshape(len(X), -1, 9), [(0, 0), (0, 1), (0, 1)])
        basis[:, -1, -1] = PRODUCTION_AS_STRESS * production
        b = np.column_stack([b.reshape(-1, 9), PRODUCTION_AS_STRESS * np.concatenate(deficits)])
        ratios = []  # the corrected k is to be the true one

    source = {
        "a_priori": a_priori,
        "reach": reach_for(gradient),
        "k_ratio": float(f"{geometric_mean(ratios or [1]):.3g}"),
        "least_viscosity": 1.0,
    }
    domain = rows.loose_domain() if a_priori else rows.strict_domain()
    return Problem(
        X, b, weights, variables, "b", True, source, Basis(basis, elements, domain, "closure")
    )
