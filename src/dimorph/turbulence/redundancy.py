"""The tensors and invariants that a flow can tell apart."""

from itertools import compress

import numpy as np

from dimorph.turbulence.tensors import INVARIANTS, TENSORS, Array, pope_basis, trace_free

# What is left of a tensor or an invariant, against a gradient of unit size, counts as the
# sampling noise of a DNS if its RMS is below this.
NOISE = 2e-3
# If it is below this share of what random gradients give, it can only act through huge terms that
# cancel. So it is in a duct, whose gradients are nearly those of a simple shear.
NEARLY = 0.2
DIRECTIONS = 5  # of a symmetric tensor with no trace
_POINTS = 20_000
_RANDOM = trace_free(np.random.default_rng(0).normal(size=(500, 3, 3)))


def _directions(gradient: Array) -> Array:
    """Returns some of the gradients at unit size, since redundancy does not depend on that."""
    kept = np.random.default_rng(0).permutation(gradient[gradient.any(axis=(1, 2))])[:_POINTS]
    kept /= np.abs(kept).max(axis=(1, 2), keepdims=True)  # so that no square overflows
    return kept / np.linalg.matrix_norm(kept, keepdims=True)


def _left(rows: Array, count: int) -> float:
    """Returns the RMS, over so many points, of the last row less its projection on the others."""
    last, span = rows[..., -1:, :], rows[..., :-1, :]
    return np.linalg.norm(last - last @ np.linalg.pinv(span, rtol=1e-6) @ span) / count**0.5


def _tensor_left(gradient: Array, names: list[str]) -> float:
    """Returns how much of the last tensor is no combination of the others at the same point."""
    _, basis = pope_basis(gradient, 1.0, (), names)
    return _left(basis.reshape(len(gradient), -1, 9), len(gradient))


def _invariants_left(gradient: Array) -> Array:
    """Returns how much of each invariant is no polynomial in those before it."""
    I1, I2, I3, I4, I5 = pope_basis(gradient, 1.0, tensors=())[0].T
    # Each list ends with the invariant to test, after the products of earlier ones of its degree.
    of_same_degree = [I1], [I1, I2], [I3], [I3, I4], [I1 * I1, I1 * I2, I2 * I2, I5]
    return np.array([_left(np.array(rows), len(gradient)) for rows in of_same_degree])


def independent(gradient: Array) -> set[str]:
    """Returns each tensor and invariant that neither vanishes nor follows from those before it.

    If the tensors span all five directions, all ten are kept: one of the rest is then a
    combination of five others only with long, rational coefficients.
    """
    gradient, random = _directions(gradient), _directions(_RANDOM)
    kept: list[str] = []
    for name in TENSORS:
        least = max(NOISE, NEARLY * _tensor_left(random, [name]))
        if len(kept) < DIRECTIONS and _tensor_left(gradient, [*kept, name]) > least:
            kept.append(name)
    is_new = _invariants_left(gradient) > np.maximum(NOISE, NEARLY * _invariants_left(random))
    # In a plane, all that the last three invariants see is the error in the divergence.
    # The least eigenvalue is 0 if the gradient's row and column vanish for some direction.
    out_of_plane = np.linalg.eigvalsh(gradient @ gradient.mT + gradient.mT @ gradient)[:, 0]
    is_new[2:] &= out_of_plane.mean() > NOISE**2
    return {*compress(INVARIANTS, is_new), *(TENSORS if len(kept) == DIRECTIONS else kept)}
