"""From flows to a basis fit, in which each flow has the same weight."""

from collections.abc import Callable, Collection, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.model.basis_rows import Basis
from dimorph.structure.problem import Problem
from dimorph.turbulence.domain import Data, attainable
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.redundancy import independent_invariants, independent_tensors
from dimorph.turbulence.tensors import (
    ELEMENTS,
    INVARIANTS,
    PRODUCTION,
    SHIELD,
    TENSORS,
    Array,
    pope_basis,
)

DEFAULTS: dict[str, Any] = {
    "operators": ("+", "-", "*", "/", "square", "sqrt", "exp", "log", "tanh"),
    "max_size": 80,
    "loss": "mse",  # what a closure misses is no noise
    "constraints": ["formula constants <= 16"],
}
WIDENING = 2  # the limiter's reach, over the largest scaled gradient in the data
PRODUCTION_AS_STRESS = 0.2  # the size of b in a log layer, where the production is k/tau
STREAMWISE = 0.25  # the factor on an error in the streamwise normal stress


def row_weights(flow: Flow, a_priori: bool) -> Array:
    """The mean flow feels 2k b. At a wall k vanishes, and only a near-pole could follow b."""
    weights = np.ones(len(flow.b))
    if not a_priori and flow.energy is not None:
        weights = np.maximum(flow.energy / flow.energy.max(), 1e-6) ** 2
    return weights / weights.sum()


def as_felt(tensors: Array, gradient: Array) -> Array:
    """Tensors of shape (n, k, 3, 3), with their streamwise normal stress made less of.

    In a shear flow that is the largest part of b, and moves nothing. Left whole, its error drowns
    the small difference between the other two normal stresses, which drives secondary flows.
    """
    basis = pope_basis(gradient, 1.0, (), ("T2", "T3"))[1]
    axis = (basis[:, 0] - 2 * basis[:, 1])[:, None]  # in a simple shear, diag(-2, 1, 1)
    axis /= np.linalg.norm(axis, axis=(2, 3), keepdims=True) + 1e-300
    return tensors - (1 - STREAMWISE) * (tensors * axis).sum(axis=(2, 3), keepdims=True) * axis


def needed_basis(
    gradients: Sequence[Array], tensors: Sequence[str], invariants: Sequence[str]
) -> tuple[Sequence[str], Sequence[str], list[str]]:
    """Those that are given, or else all that some flow can tell apart; and the redundant ones."""
    if not any(gradient.any() for gradient in gradients):
        raise InputError("the velocity gradient is zero in every row, and so is every tensor")
    # A small flow must not drown among a large one's points, but two flows may differ.
    parts = [np.concatenate(gradients), *(gradients if len(gradients) > 1 else ())]
    dropped: list[str] = []

    def needed(names: Collection[str], independent: Callable[[Array], set[str]]) -> list[str]:
        found = set().union(*map(independent, parts))
        dropped.extend(name for name in names if name not in found)
        return [name for name in names if name in found]

    tensors = tensors or needed(TENSORS, independent_tensors)
    return tensors, invariants or needed(INVARIANTS, independent_invariants), dropped


def _with_production(
    basis: Array, b: Array, production: Array, deficit: Array
) -> tuple[Array, Array]:
    """The equation of k as a tenth component: deficit = gk * production, both over k/tau.

    The deficit is that of k-corrective frozen RANS (Schmelzer, Dwight and Cinnella 2020).
    """
    points, tensors = basis.shape[:2]
    widened = np.zeros((points, tensors + 1, 10))
    widened[:, :-1, :-1] = basis.reshape(points, tensors, 9)
    widened[:, -1, -1] = PRODUCTION_AS_STRESS * production
    return widened, np.column_stack([b.reshape(points, 9), PRODUCTION_AS_STRESS * deficit])


def training_problem(
    flows: Sequence[Flow],
    tensors: Sequence[str] = (),
    invariants: Sequence[str] = (),
    a_priori: bool = False,
) -> tuple[Problem, str]:
    """With a note on its basis."""
    features = tuple(flows[0].features)
    if taken := [name for name in features if name in INVARIANTS or name in ELEMENTS]:
        raise InputError(f"a feature cannot be named {taken[0]!r}, as Pope's basis has that name")
    gradients = [flow.scaled_gradient for flow in flows]
    tensors, invariants, dropped = needed_basis(gradients, tensors, invariants)
    variables = (*invariants, *features)
    deficits = [flow.deficit * flow.time_scale for flow in flows if flow.deficit is not None]
    if 0 < len(deficits) < len(flows):
        raise InputError("only some files have k_deficit; leave it out with --no-production")
    elements = (*tensors, PRODUCTION) if deficits else tuple(tensors)
    note = f"Fitting the coefficients of {', '.join(elements)} in {', '.join(variables)}."
    if dropped:
        note += f" The flow makes {', '.join(dropped)} redundant."
    gradient = np.concatenate(gradients)
    scalars, basis = pope_basis(gradient, 1.0, invariants, tensors)
    columns = [np.concatenate([flow.features[name] for flow in flows]) for name in features]
    X = np.column_stack([scalars, *columns])
    b = np.concatenate([flow.b for flow in flows])
    weights = np.concatenate([row_weights(flow, a_priori) for flow in flows])
    data = Data(gradient, X, b, weights, invariants, elements)
    domain = data.loose_domain() if a_priori else data.strict_domain()
    ratios = [flow.energy_ratio for flow in flows if flow.energy_ratio] or [1.0]
    if deficits:  # the corrected k is to be the true one
        ratios = [1.0]
        production = -2 * X[:, variables.index(SHIELD)] * (b * gradient).sum(axis=(1, 2))
    source = {
        "a_priori": a_priori,
        "reach": reach_for(gradient, WIDENING),
        "k_ratio": float(f"{geometric_mean(ratios):.3g}"),
        "least_viscosity": 1.0,
    }
    if not a_priori:
        b = attainable(b, gradient, weights)
        basis, b = as_felt(basis, gradient), as_felt(b[:, None], gradient)[:, 0]
    if deficits:
        basis, b = _with_production(basis, b, production, np.concatenate(deficits))
    pope = Basis(basis, elements, domain, "closure")
    return Problem(X, b, weights, variables, "b", True, source, pope), note
