"""The tensors and invariants that a flow can tell apart."""

import numpy as np

from dimorph.turbulence.tensors import INVARIANTS, TENSORS, Array, pope_basis, trace_free

# What is left of a tensor or an invariant, against a gradient of unit size, counts as the
# sampling noise of a DNS if its RMS is below this.
NOISE = 2e-3
# If it is below this share of what random gradients give, it can only act through huge terms that
# cancel. So it is in a duct, whose gradients are nearly those of a simple shear.
NEARLY = 0.2
_POINTS = 20_000


def _directions(gradient: Array) -> Array:
    """The gradients at unit size, since redundancy does not depend on their size."""
    largest = np.abs(gradient).max(axis=(1, 2))
    scaled = gradient[largest > 0] / largest[largest > 0, None, None]
    if len(scaled) > _POINTS:
        scaled = scaled[np.random.default_rng(0).choice(len(scaled), _POINTS, replace=False)]
    return scaled / np.linalg.norm(scaled, axis=(1, 2), keepdims=True)


def _random_directions() -> Array:
    return _directions(trace_free(np.random.default_rng(0).normal(size=(500, 3, 3))))


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values) / np.sqrt(max(len(values), 1)))


def independent_tensors(gradient: Array) -> set[str]:
    """Each that adds a direction to those before it.

    If they span all five directions, all ten are kept: one of the rest is then a combination of
    five others only with long, rational coefficients.
    """
    basis = pope_basis(_directions(gradient), 1.0, ())[1].reshape(-1, len(TENSORS), 9)
    usual = pope_basis(_random_directions(), 1.0, ())[1]
    kept: list[int] = []
    for j in range(len(TENSORS)):
        span = basis[:, kept]
        rest = basis[:, [j]] - basis[:, [j]] @ np.linalg.pinv(span, rtol=1e-6) @ span
        if _rms(rest) > max(NOISE, NEARLY * _rms(usual[:, j])):
            kept.append(j)
    return {name for j, name in enumerate(TENSORS) if j in kept or len(kept) >= 5}


def _unexplained(gradient: Array) -> list[float]:
    """The RMS of what is left of each invariant by those before it."""
    I1, I2, I3, I4, I5 = pope_basis(gradient, 1.0, tensors=())[0].T
    of_same_degree = [
        (I1, []),
        (I2, [I1]),
        (I3, []),
        (I4, [I3]),
        (I5, [I1 * I1, I1 * I2, I2 * I2]),
    ]
    rests = []
    for values, others in of_same_degree:
        columns = np.reshape(others, (len(others), len(values))).T
        rests.append(_rms(values - columns @ np.linalg.lstsq(columns, values)[0]))
    return rests


def independent_invariants(gradient: Array) -> set[str]:
    """Those that neither vanish nor follow from the ones before them."""
    gradient = _directions(gradient)
    rests = zip(INVARIANTS, _unexplained(gradient), _unexplained(_random_directions()), strict=True)
    kept = {name for name, rest, usual in rests if rest > max(NOISE, NEARLY * usual)}
    # In a plane, all that the last three see is the error in the divergence.
    least = np.linalg.eigvalsh(gradient @ gradient.mT + gradient.mT @ gradient)[:, 0]
    return kept & {"I1", "I2"} if _rms(np.sqrt(np.abs(least))) <= NOISE else kept
