"""The closures that a search in the loop runs first."""

from collections.abc import Mapping, Sequence

import numpy as np

from dimorph.blackbox.genes import round_tree
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import ARITHMETIC
from dimorph.formula.tree import operators_in
from dimorph.model.model import root_mean_square
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import C_MU, Array

STEP = 0.15  # of Boussinesq's b
VISCOSITY_STEP = 0.04  # along T1, which the friction follows closely
QUADRATIC = -0.016  # QCR2000's g2 in a logarithmic layer


def over_sst(closure: Closure, k_ratio: float) -> Closure:
    """For a search with this `k_ratio`. Its least viscosity goes into g1, which may then vary."""
    texts = {name: str(g) for name, g in closure.terms.items()}
    texts |= {name: f"{closure.k_ratio / k_ratio!r}*({texts[name]})" for name in closure.tensors}
    if closure.least_viscosity:
        texts["T1"] = f"min({texts.get('T1', 0)}, {-C_MU * closure.least_viscosity / k_ratio!r})"
    terms = {name: _simplified(g, closure.variables) for name, g in texts.items()}
    return Closure(terms or closure.coefficients, closure.reach, k_ratio)


def first_guesses(
    points: Mapping[str, Array],
    norms: Mapping[str, Array],
    k_ratio: float,
    start: dict[str, str] | None = None,
) -> list[dict[str, str]]:
    """SST; a start, by default like QCR2000; and a step from it along each tensor and variable.

    Random formulas would be far too large, and fail. These give blending its first slopes.
    `norms` has the size of each tensor at the points, or of the stress that is like its effect.
    """
    sst = dict.fromkeys(norms, "0") | {"T1": f"{-C_MU / k_ratio:.4g}"}
    start = start or (sst | {"T2": f"{QUADRATIC / k_ratio:.2g}"} if "T2" in norms else sst)
    guesses = [sst, start]
    for name, values in {"1": np.ones_like(norms["T1"]), **points}.items():
        for tensor, norm in norms.items():
            if effect := root_mean_square(norm * values):
                # More eddy viscosity is safer than less, and so are more k and less normal stress.
                share = np.copysign(1, values.mean()) * (
                    -VISCOSITY_STEP if tensor == "T1" else STEP
                )
                step = share * C_MU * root_mean_square(norms["T1"]) / effect / k_ratio
                moved = _simplified(f"{start[tensor]} + {step:.2g}*{name}", list(points))
                guesses.append(start | {tensor: str(moved)})
    return guesses


def _simplified(text: str, variables: Sequence[str]) -> Formula:
    formula = Formula.parse(text, variables)
    operators = {*ARITHMETIC, *operators_in(formula.tree)}
    return Formula(round_tree(simplify(formula.tree, operators), 1e-4), formula.variables)
