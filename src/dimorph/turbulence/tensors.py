"""Pope's ten tensors and five invariants (J. Fluid Mech. 72, 1975), and the anisotropy."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.linalg import trace
from numpy.typing import ArrayLike, NDArray

from dimorph.errors import InputError

C_MU = 0.09
TINY = 1e-300  # keeps a tensor of zero from a division by zero
ROUNDING = 1e-9  # of an eigenvalue of b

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
    """Returns the name of an element's coefficient, such as g1 for T1."""
    return f"g{element[1:]}"


BY_COEFFICIENT = {coefficient(element): element for element in ELEMENTS}


def products(names: Iterable[str]) -> list[str]:
    """Returns the words to multiply out for these invariants and tensors, shortest first."""
    # Every second piece of "SR - RS" is a word, which is multiplied out letter by letter.
    words = [word for name in names for word in (INVARIANTS | TENSORS)[name].split()[::2]]
    beginnings = {word[:end] for word in words for end in range(2, len(word) + 1)}
    return sorted(beginnings, key=lambda word: (len(word), word))


def trace_free(tensor: Array) -> Array:
    """Returns the deviatoric part of each tensor."""
    return tensor - trace(tensor)[..., None, None] / 3 * np.eye(3)


def inner(first: Array, second: Array) -> Array:
    """Returns the double contraction, in the shape of a tensor's factor."""
    return (first * second).sum(axis=(-2, -1), keepdims=True)


def part_along(tensor: Array, axis: Array) -> Array:
    """Returns the projection of each tensor on another."""
    return inner(tensor, axis) / (inner(axis, axis) + TINY) * axis


def strain(gradient: Array) -> Array:
    """Returns the trace-free rate of strain."""
    return trace_free(gradient + gradient.mT) / 2


@np.errstate(all="ignore")
def scaled_gradient(
    gradient: ArrayLike, time_scale: ArrayLike, reach: float | None = None
) -> Array:
    """Returns their product. The time scale is cut where that would be larger than `reach`."""
    gradient = np.asarray(gradient, float)
    time_scale = np.asarray(time_scale, float)
    if gradient.shape[-2:] != (3, 3) or time_scale.shape not in (gradient.shape[:-2], ()):
        raise InputError(
            "the gradient must have shape (n, 3, 3) and the time scale (n,), not "
            f"{gradient.shape} and {time_scale.shape}"
        )
    if reach:
        time_scale = np.minimum(time_scale, reach / np.linalg.matrix_norm(gradient))
    return gradient * time_scale[..., None, None]


@np.errstate(all="ignore")
def pope_basis(
    gradient: ArrayLike,
    time_scale: ArrayLike,
    invariants: Sequence[str] = tuple(INVARIANTS),
    tensors: Sequence[str] = tuple(TENSORS),
) -> tuple[Array, Array]:
    """Returns the invariants, (n, 5), and the tensors, (n, 10, 3, 3), or those that are named.

    `gradient[n, i, j]` is ∂Uᵢ/∂xⱼ at point n. The time scale is k/ε or 1/(0.09ω).
    """
    scaled = scaled_gradient(gradient, time_scale)
    for names, known in (invariants, INVARIANTS), (tensors, TENSORS):
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    words = {"S": strain(scaled), "R": (scaled - scaled.mT) / 2}
    for word in products([*invariants, *tensors]):
        words[word] = words[word[:-1]] @ words[word[-1]]
    points = scaled.shape[:-2]
    scalars = np.empty((*points, len(invariants)))
    basis = np.empty((*points, len(tensors), 3, 3))
    for j, name in enumerate(invariants):
        scalars[..., j] = trace(words[INVARIANTS[name]])
    for j, name in enumerate(tensors):
        # Such as [("", "SR"), ("-", "RS")]
        signed = re.findall(r"(-?) ?(\w+)", TENSORS[name])
        basis[..., j, :, :] = sum(-words[word] if minus else words[word] for minus, word in signed)
    return scalars, trace_free(basis)


def anisotropy(stress: ArrayLike) -> Array:
    """Returns b = ⟨uᵢuⱼ⟩/2k − δᵢⱼ/3 from Reynolds stresses of shape (n, 3, 3)."""
    return stress / trace(np.asarray(stress))[..., None, None] - np.eye(3) / 3


def eigenvalues(b: Array) -> Array:
    """Returns those of each b, the least first. They are NaN where b is not finite."""
    finite = np.isfinite(b).all(axis=(1, 2))
    values = np.full((len(b), 3), np.nan)
    values[finite] = np.linalg.eigvalsh(b[finite])
    return values


def unrealizable(b: Array) -> np.ndarray:
    """Says where no velocity field has these stresses, as b has an eigenvalue below −1/3."""
    return ~(eigenvalues(b)[:, 0] >= -1 / 3 - ROUNDING)
