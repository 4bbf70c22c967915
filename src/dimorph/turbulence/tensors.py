"""Pope's ten tensors and five invariants (J. Fluid Mech. 72, 1975), and the anisotropy."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimorph.errors import InputError

C_MU = 0.09

# A word is a matrix product of the strain S and the rotation R. An invariant is a word's trace,
# and a tensor is the trace-free part of a sum of words. The exported routines use this table too.
INVARIANTS = {"I1": "SS", "I2": "RR", "I3": "SSS", "I4": "RRS", "I5": "RRSS"}
TENSORS = {
    "T1": "S",
    "T2": "SR - RS",
    "T3": "SS",
    "T4": "RR",
    "T5": "RSS - SSR",
    "T6": "RRS + SRR",
    "T7": "RSRR - RRSR",
    "T8": "SRSS - SSRS",
    "T9": "RRSS + SSRR",
    "T10": "RSSRR - RRSSR",
}
# Beside those, a closure may have a coefficient gk: it makes the production of k, Pk, grow by the
# share shield*gk. The shield is 0 in an attached layer.
PRODUCTION, SHIELD = "Pk", "shield"
ELEMENTS = (*TENSORS, PRODUCTION)
ATTACHED = 4  # the most k that the shield allows such a layer, over the friction on its wall

Array = NDArray[np.float64]


def coefficient(element: str) -> str:
    """Such as g1 for T1."""
    return f"g{element[1:]}"


def products(definitions: Iterable[str]) -> list[str]:
    """The words to multiply out for these definitions. Each comes after its own beginning."""
    words = [word for definition in definitions for word in definition.split()[::2]]
    beginnings = {word[:end] for word in words for end in range(2, len(word) + 1)}
    return sorted(beginnings, key=lambda word: (len(word), word))


def trace(tensor: Array) -> Array:
    return np.einsum("...ii->...", tensor)


def trace_free(tensor: Array) -> Array:
    return tensor - trace(tensor)[..., None, None] / 3 * np.eye(3)


def pope_basis(
    gradient: ArrayLike,
    time_scale: ArrayLike,
    invariants: Sequence[str] = tuple(INVARIANTS),
    tensors: Sequence[str] = tuple(TENSORS),
) -> tuple[Array, Array]:
    """The invariants, (n, 5), and the tensors, (n, 10, 3, 3), or those that are named.

    `gradient[n, i, j]` is ∂Uᵢ/∂xⱼ at point n. The time scale is k/ε or 1/(0.09ω).
    """
    gradient, time_scale = np.asarray(gradient, dtype=float), np.asarray(time_scale, dtype=float)
    points = gradient.shape[:-2]
    if gradient.shape[-2:] != (3, 3) or time_scale.shape not in (points, ()):
        raise InputError(
            "the gradient must have shape (n, 3, 3) and the time scale (n,), not "
            f"{gradient.shape} and {time_scale.shape}"
        )
    for names, known in ((invariants, INVARIANTS), (tensors, TENSORS)):
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    scalars, basis = np.empty((*points, len(invariants))), np.empty((*points, len(tensors), 3, 3))
    with np.errstate(all="ignore"):
        scaled = gradient * time_scale[..., None, None]
        words = {"S": trace_free(scaled + scaled.mT) / 2, "R": (scaled - scaled.mT) / 2}
        for word in products(
            [*map(INVARIANTS.__getitem__, invariants), *map(TENSORS.__getitem__, tensors)]
        ):
            words[word] = words[word[:-1]] @ words[word[-1]]
        for j, name in enumerate(invariants):
            scalars[..., j] = trace(words[INVARIANTS[name]])
        for j, name in enumerate(tensors):
            first, *rest = TENSORS[name].split()
            total = words[first]
            if rest:
                total = total + words[rest[1]] if rest[0] == "+" else total - words[rest[1]]
            basis[..., j, :, :] = trace_free(total)
    return scalars, basis


def anisotropy(stress: ArrayLike) -> Array:
    """b = ⟨uᵢuⱼ⟩/2k − δᵢⱼ/3 from Reynolds stresses of shape (n, 3, 3)."""
    stress = np.asarray(stress, dtype=float)
    return stress / trace(stress)[..., None, None] - np.eye(3) / 3


def boussinesq(gradient: Array, time_scale: Array) -> Array:
    return -C_MU * pope_basis(gradient, time_scale, (), ("T1",))[1][..., 0, :, :]


def barycentric(b: Array) -> Array:
    """The shares of one-, two- and three-component turbulence, after Banerjee et al. (2007).

    They sum to 1. The last is negative where a normal stress is, and all are NaN where b is.
    """
    finite = np.isfinite(b.sum(axis=(1, 2)))
    low, middle, high = np.linalg.eigvalsh(np.where(finite[:, None, None], b, 0)).T
    shares = np.column_stack([high - middle, 2 * (middle - low), 3 * low + 1])
    return np.where(finite[:, None], shares, np.nan)


def unrealizable(b: Array) -> NDArray[np.bool_]:
    """Where no velocity field has these stresses, as b has an eigenvalue below −1/3."""
    return ~(barycentric(b)[:, 2] >= -1e-9)
