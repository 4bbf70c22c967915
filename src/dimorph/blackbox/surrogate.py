"""What the runs so far say about the cost of a behaviour: a quadratic around the best.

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
ELITE = slice(1, 40)  # the runs that set each probe's scale
LEAST_SPREAD = 0.15  # of a probe's scale, as a share of the mean
LEAST_HEIGHT = 0.1  # of a run on the bowl, in that unit
BY_RISE, AT_BEST, BY_DISTANCE, BY_CUBE = 0.05, 0.3, 0.01, 0.005  # the parts of a run's noise
TINY = 1e-300  # keeps a divisor from zero


@np.errstate(all="ignore")
def fit_quadratic(
    behaviours: np.ndarray, costs: np.ndarray, zero: float, stride: float = 1.0
) -> Surrogate | None:
    """Its target lies that share of the way from the best run to the quadratic's bottom.

    None where the runs, best first, say too little. A perfect formula costs `zero`.
    """
    finite = costs[costs < np.inf] - zero
    if len(finite) >= FEWEST and finite[0] > 0:
        with suppress(np.linalg.LinAlgError):  # a failure counts as the worst run
            model = _fit(behaviours, np.minimum(costs - zero, finite[-1]), stride)
            return model if np.isfinite(model.target).all() else None
    return None


def miss(model: Surrogate, values: np.ndarray) -> np.ndarray:
    """The vector whose square the model predicts as the cost beyond the least."""
    return model.scale * values + (model.right @ values) @ model.left - model.target


def usual_move(moves: np.ndarray) -> np.ndarray:
    """Each column's quantile, a little above its median."""
    return np.sort(moves, axis=0)[int(0.6 * len(moves))]


def squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def root_mean_squares(rows: np.ndarray) -> np.ndarray:
    """As a column, and never zero."""
    return np.sqrt(np.mean(rows**2, axis=1, keepdims=True)) + TINY


def _fit(behaviours: np.ndarray, costs: np.ndarray, stride: float) -> Surrogate:
    centre, least = behaviours[0], costs[0]
    unit = max(costs[min(TYPICAL, len(costs) // 2)] - least, LEAST_RISE * least)
    moves, rises = behaviours - centre, (costs - least) / unit

    # Each probe counts by how far good behaviours differ there.
    elite = np.abs(moves[ELITE]) / np.sqrt(1 + rises[ELITE, None])
    spread = usual_move(elite)
    spread += LEAST_SPREAD * spread.mean() + TINY
    moves /= spread
    distances = squares(moves)
    near = np.argsort(distances * (1 + rises) ** 2, kind="stable")[:NEIGHBOURS]
    moves, rises, distances = moves[near], rises[near], distances[near]

    # Coordinates along the commonest moves, in which a typical run lies on a round bowl.
    reach = distances + np.median(distances / (1 + rises)) * (1 + rises)
    rows = moves / np.sqrt(reach)[:, None]
    axes = np.linalg.qr(rows.T @ (rows @ rows[1 : DIRECTIONS + 1].T))[0]  # one subspace iteration
    z = moves @ axes
    off_axis = np.maximum(distances - squares(z), 0.0)
    heights = distances - (1 - OFF_AXIS) * off_axis
    curvature = np.median((rises + LEAST_HEIGHT) / heights)
    z, heights, off_axis = z * np.sqrt(curvature), heights * curvature, off_axis * curvature

    # A quadratic is the less to be trusted, the farther and the worse a run is.
    noise = (BY_RISE * (rises + AT_BEST)) ** 2 + (BY_DISTANCE * heights) ** 2 + off_axis**2
    noise += BY_CUBE * rises**3 * unit / (least + unit)
    slope, hessian = _regress(z, rises - heights, noise)
    curvatures, rotation = np.linalg.eigh(hessian)
    roots = np.sqrt(np.maximum(1 + curvatures, FLATTEST))
    step = -0.5 * (slope @ rotation) / roots
    gain = step @ step * unit
    if gain > least:  # no cost is below zero
        step *= np.sqrt(least / gain)

    # The model's unit is the cost at its bottom, which is never taken to be under half the best.
    size = np.sqrt(unit / max(least - gain, 0.5 * least))
    left = rotation.T @ axes.T
    scale = size * np.sqrt(curvature * OFF_AXIS) / spread
    right = (roots / np.sqrt(OFF_AXIS) - 1)[:, None] * left * scale
    target = scale * centre + (right @ centre) @ left + stride * size * step @ left
    return Surrogate(scale, left, right, target)


def _regress(z: np.ndarray, rises: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A quadratic's slope and curvature, by Bayesian regression in its kernel form.

    Rasmussen and Williams (2006), equation 2.25, with a polynomial kernel of degree two.
    """
    constant, linear, square = 2.0, 2.5, 1.5  # the prior variances
    inner = z @ z.T
    covariance = constant + inner * (linear + square * inner) + np.diag(noise)
    weights = np.linalg.solve(covariance, rises)
    return linear * weights @ z, square * (z.T * weights) @ z
