"""What the runs so far say about the cost of a behaviour: a quadratic around the best run.

A solver's result depends smoothly on the values of a formula, however it is written. So a run
of any formula helps to place the constants of every other.
"""

from contextlib import suppress

import numpy as np

from dimorph.kernels.lsq.surrogate import Surrogate

FEWEST = 10  # runs that did not fail, before there is a model
NEIGHBOURS = 45  # the runs that a model is fitted to
DIRECTIONS = 16  # in which it has a slope and a curvature of its own
OFF_AXIS = 0.3  # the curvature in all others, as a share of the typical one
FLATTEST = 0.04  # the least curvature, which bounds a step
TYPICAL = 16  # the rank of the run whose rise in cost is the unit
LEAST_RISE = 0.08  # of that unit, as a share of the best cost
LEAST_HEIGHT = 0.1  # of a run on the bowl, in that unit
NOISE_BY_RISE = 0.05  # the standard deviation of a run about the quadratic, over its rise
RISE_AT_BEST = 0.3  # what is added to each rise there, since even the best run is not exact
NOISE_BY_CUBE = 0.005  # the variance that the terms of third order add
CONSTANT, LINEAR, SQUARE = 2.0, 2.5, 1.5  # the prior variances of the quadratic's terms
MILDEST = 12  # the runs that set each probe's scale
EVENING = 0.3  # the share of its part's mean scale that each probe gets besides
TINY = 1e-300  # keeps a divisor from zero


def bowl(
    bottom: np.ndarray, weights: np.ndarray, axes: np.ndarray, curvatures: np.ndarray
) -> Surrogate:
    """Returns the model whose cost is the squared distance from the behaviour `bottom`.

    Each value's difference is multiplied by its weight. Along the orthonormal rows of `axes` the
    square then counts `curvatures` times, and in all other directions once.
    """
    # With the weights W and axes A, a difference d misses by W d + Aᵀ (√curvatures - 1) A W d.
    stretch = (np.sqrt(curvatures) - 1)[:, None] * axes * weights
    return Surrogate(weights, axes, stretch, weights * bottom + stretch @ bottom @ axes)


def miss(model: Surrogate, behaviour: np.ndarray) -> np.ndarray:
    """Returns the vector whose square the model predicts as the cost beyond the least."""
    values = behaviour.ravel()
    return model.scale * values + model.right @ values @ model.left - model.target


def squares(rows: np.ndarray) -> np.ndarray:
    """Returns the sum of the squares of each row."""
    return np.vecdot(rows, rows)


def probe_scales(moves: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Returns how far the value at each probe must move for the same effect on the cost.

    `moves` has an axis each for the runs, the parts and the probes.
    """
    mildest = np.argsort(effects, kind="stable")[:MILDEST]
    # An effect grows as the square of a move, so move/√effect is the move of unit effect.
    scales = np.sqrt(np.mean(moves[mildest] ** 2 / effects[mildest, None, None], axis=0))
    by_part = scales.mean(axis=1, keepdims=True)
    by_part[by_part == 0] = by_part.max()  # a part that has not moved
    return np.ravel(scales + EVENING * by_part)


@np.errstate(all="ignore")
def fit_quadratic(behaviours: np.ndarray, costs: np.ndarray, zero: float) -> Surrogate | None:
    """Returns the model of these runs, which come best first, or None if they say too little.

    A perfect formula is taken to cost `zero`, and a failure as much as the worst run.
    """
    finite = costs[costs < np.inf]
    if len(finite) >= FEWEST and finite[0] > zero:
        with suppress(np.linalg.LinAlgError):
            model = _fit(behaviours, costs.clip(max=finite[-1]) - zero)
            return model if np.isfinite(model.target).all() else None
    return None


def _fit(behaviours: np.ndarray, costs: np.ndarray) -> Surrogate:
    """Returns the quadratic as a round bowl around the best run, plus a fitted correction."""
    least = costs[0]
    unit = max(costs[min(TYPICAL, len(costs) // 2)] - least, LEAST_RISE * least)
    rises = (costs - least) / unit
    moves = behaviours - behaviours[0]
    scales = probe_scales(moves, 1 + rises)
    steps = moves.reshape(len(moves), -1) / scales
    # The nearest runs are those with a short step and a small rise. The best run stays first.
    near = np.argsort(squares(steps) * (1 + rises) ** 2, kind="stable")[:NEIGHBOURS]
    steps, rises = steps[near], rises[near]

    # The axes span the commonest steps. One subspace iteration finds them sooner than an SVD.
    distances = squares(steps)
    lengths = np.sqrt(distances + np.median(distances / (1 + rises)) * (1 + rises))
    directions = steps / lengths[:, None]
    axes = np.linalg.qr(directions.T @ (directions @ directions[1 : DIRECTIONS + 1].T)).Q

    # In the coordinates z, a typical run lies on the round bowl |z|².
    along = steps @ axes
    off_axis = distances - squares(along)
    heights = squares(along) + OFF_AXIS * off_axis
    steepness = np.median((rises + LEAST_HEIGHT) / heights)
    z = along * np.sqrt(steepness)

    # Bayesian regression with a polynomial kernel of degree two (Rasmussen and Williams 2006,
    # equation 2.25). The farther and the worse a run is, the less it is trusted.
    noise = (NOISE_BY_RISE * (rises + RISE_AT_BEST)) ** 2 + (steepness * off_axis) ** 2
    noise += NOISE_BY_CUBE * rises**3 * unit / (least + unit)
    inner = z @ z.T
    covariance = CONSTANT + LINEAR * inner + SQUARE * inner**2 + np.diag(noise)
    weights = np.linalg.solve(covariance, rises - steepness * heights)
    # The fitted rise at z has the terms LINEAR Σ wᵢ zᵢ·z and SQUARE Σ wᵢ (zᵢ·z)². The eigenvectors
    # of the latter are the new axes, and its eigenvalues add to the round bowl's curvature of 1.
    corrections, rotation = np.linalg.eigh(SQUARE * (z.T * weights) @ z)
    curvatures = np.maximum(1 + corrections, FLATTEST)
    slopes = LINEAR * weights @ z @ rotation
    axes = rotation.T @ axes.T

    # Newton's step, shortened where it would promise a cost below zero
    step = -slopes / (2 * curvatures)
    gain = unit * curvatures @ step**2
    step *= np.sqrt(least / max(gain, least))
    bottom = behaviours[0].ravel() + scales * (step @ axes) / np.sqrt(steepness)
    # The model counts costs in units of that at its bottom, taken as at least half the best run's.
    cost_at_bottom = max(least - gain, least / 2)
    weight = np.sqrt(OFF_AXIS * steepness * unit / cost_at_bottom)
    return bowl(bottom, weight / scales, axes, curvatures / OFF_AXIS)
