"""A closure as one routine in C, Fortran or Python, from the velocity gradient to b."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from dimorph.closure.tensors import INVARIANTS, TENSORS, products
from dimorph.formula.formula import Formula

Terms = Mapping[str, Formula]

_LOCALS = {
    *("grad", "tau", "b", "S", "R", "i", "j", "n", "third", "matmul", "transpose"),
    *INVARIANTS,
    *(f"g{name[1:]}" for name in TENSORS),
    *products([*INVARIANTS.values(), *TENSORS.values()]),
}


def _invariants(terms: Terms) -> list[str]:
    return [name for name in INVARIANTS if any(name in g.used_variables for g in terms.values())]


def conventions(terms: Terms) -> list[str]:
    """What a solver must agree on, in ASCII, and the definitions that this closure uses."""
    return [
        "b_ij = <u_i u_j>/(2k) - delta_ij/3, so the Reynolds stress is 2k (b_ij + delta_ij/3).",
        "grad_ij = dU_i/dx_j. OpenFOAM's grad(U) is the transpose of this.",
        "tau = k/epsilon, or 1/(0.09 omega).",
        "S = dev(tau (grad + grad^T)/2) and R = tau (grad - grad^T)/2; dev removes the trace.",
        *(f"{name} = tr({INVARIANTS[name]})" for name in _invariants(terms)),
        *(f"{name} = dev({TENSORS[name]})" for name in terms),
        "b is not clipped to the realizable range.",
    ]


WRITERS: dict[str, Callable[[Terms, Sequence[str], str], str]] = {}
