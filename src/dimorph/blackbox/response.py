"""How the signed errors respond to a formula's values: a linear model around one run.

It is a Gaussian process (Rasmussen and Williams 2006, chapters 2 and 5) over the nearest runs.
So it knows how far the line holds, which is the trust region, and in which directions no run has
gone, which is where a mutation teaches the most.
"""

from typing import NamedTuple

import numpy as np

from dimorph.blackbox.surrogate import root_mean_squares, squares, usual_move
from dimorph.kernels.lsq.surrogate import Surrogate

PARENTS = 36  # the runs that the model is fitted to
AXES = 16  # in which it has a slope
UNEVEN = 0.7  # how far each probe has a scale of its own, and not its output's
JITTER = 1e-3  # the variance of a run about the line, as a share of its change
ROUGH = 0.3  # that of the curvature which no other run shares
SATURATION = 0.3  # that of a change as large as a poor formula's errors
REACHES = 0.01 * 8.0 ** np.arange(7)  # squared, in typical steps: where the curve leaves the line
NUGGETS = np.array([0.0, 0.03, 1.0])  # the solver's own noise, likewise
TRUST = 2.0  # the damping of a step that is as long as the reach
LEAST_LEFT = 0.1  # no step is expected to leave less of the squared error
TO_FAILURE = 0.6  # the share of the way to a failed run that a step may go
DAMPING_ROUNDS = 8
FLATTEST = 1e-4  # the least curvature
SELDOM_MOVED = 0.05  # of the scale that a part gets from all its moves, however few
MILDEST = 12  # the runs that set each probe's scale


class Response(NamedTuple):
    """A step is a change of the behaviour, divided by `scale`."""

    centre: np.ndarray
    errors: np.ndarray  # at the centre
    scale: np.ndarray
    axes: np.ndarray  # orthonormal steps, as columns
    slopes: np.ndarray  # of the errors, along each axis
    covariance: np.ndarray  # the slopes' covariance, as a share of `variance`
    variance: float  # of the slope in a direction that no run has taken
    reach: float  # the squared step at which the curvature matters as much as the slope
    left_out_errors: np.ndarray  # how badly the line predicts each error of an unseen run

    def blend(self, caution: float, failures: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """The mix of the parents whose errors cancel, and the squared error that is left.

        It is a Levenberg-Marquardt step, with the slopes' uncertainty as a ridge.
        """
        gradient, unit = self.slopes @ self.errors, np.eye(len(self.slopes))
        hessian = self.slopes @ self.slopes.T + caution * self.variance * self.covariance
        along, damping = -np.linalg.solve(hessian, gradient), 0.0
        for _ in range(DAMPING_ROUNDS):  # the curvature's error grows with the step
            wanted = TRUST * self.variance * (along @ along) / self.reach
            damping = np.sqrt(damping * wanted) if damping else wanted
            along = -np.linalg.solve(hessian + damping * unit, gradient)
        for failure in failures:  # it stops short of them
            way = (failure - self.centre) / self.scale
            share = way @ self.axes @ along / max(way @ way, along @ along / 4)
            along *= TO_FAILURE / max(share, TO_FAILURE)
        now = self.errors @ self.errors
        left = max(now + (2 * gradient + hessian @ along) @ along, LEAST_LEFT * now)
        return self.centre + self.scale * (self.axes @ along), left

    def unknown(self, step: np.ndarray) -> np.ndarray:
        """The part of it whose effect the runs have not shown."""
        along = step @ self.axes
        return step - self.axes @ (along - self.covariance @ along)

    def effect(self, change: np.ndarray) -> float:
        """The expected square of what it does to the errors."""
        along = (step := change / self.scale) @ self.axes
        uncertain = step @ step - along @ along + along @ self.covariance @ along
        return np.sum((along @ self.slopes) ** 2) + self.variance * uncertain

    def surrogate(self, target: np.ndarray, left: float, caution: float) -> Surrogate:
        """The cost of missing the target. With little caution, what no run has seen is cheap."""
        off_axis = caution * self.variance
        curvatures, rotation = np.linalg.eigh(
            self.slopes @ self.slopes.T / off_axis + self.covariance
        )
        axes, scale = rotation.T @ self.axes.T, np.sqrt(off_axis / left) / self.scale
        right = (np.sqrt(np.maximum(curvatures, FLATTEST)) - 1)[:, None] * axes * scale
        return Surrogate(scale, axes, right, scale * target + (right @ target) @ axes)


def fit_response(behaviours: np.ndarray, errors: np.ndarray) -> Response:
    """Around the first run. The reach and the nugget are those of the greatest likelihood.

    `behaviours` has an axis each for the runs, the parts and the probes.
    It raises LinAlgError if the runs say nothing, as when all have the same errors.
    """
    moves, changes = behaviours[1:] - behaviours[0], errors[1:] - errors[0]
    effects = squares(changes)
    scale = _scale(moves, effects + 1e-12 * np.median(effects))
    lengths = squares(steps := moves.reshape(len(moves), -1) / scale)
    near = np.argsort(lengths * (effects + errors[0] @ errors[0]), kind="stable")[:PARENTS]
    if not len(near := near[lengths[near] > 0]):
        raise np.linalg.LinAlgError
    steps, changes, effects, lengths = steps[near], changes[near], effects[near], lengths[near]

    nearest = slice(max(3, len(near) // 2))
    typical, gain = np.median(lengths[nearest]), np.mean((effects / lengths)[nearest])
    gain = np.median((effects / lengths)[nearest]) or gain
    saturated = effects / gain * effects / (effects + np.median(squares(errors)))
    inner = steps @ steps.T
    straight = inner + np.diag(JITTER * lengths + SATURATION * saturated)
    curved = inner**2 + np.diag(ROUGH * lengths**2)
    reaches, nuggets = (typical * grid.reshape(-1, 1, 1) for grid in np.meshgrid(REACHES, NUGGETS))
    kernels = straight + curved / reaches + nuggets * (1 + np.eye(len(near)))
    inverses = np.linalg.inv(kernels)
    variances = np.einsum("kij,ij->k", inverses, changes @ changes.T) / len(near)
    k = np.argmin(np.linalg.slogdet(kernels)[1] + len(near) * np.log(variances))

    trusted = steps / np.sqrt(np.diag(kernels[k]))[:, None]
    axes = np.linalg.svd(trusted, full_matrices=False)[2][:AXES].T
    weights = (along := steps @ axes).T @ inverses[k]
    return Response(
        centre=behaviours[0].ravel(),
        errors=errors[0],
        scale=scale,
        axes=axes,
        slopes=weights @ changes,
        covariance=np.eye(len(weights)) - weights @ along,
        variance=variances[k],
        reach=reaches[k].item(),
        left_out_errors=(1 / np.diag(inverses[k])) @ (inverses[k] @ changes) ** 2,
    )


def _scale(moves: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """How far the value at each probe must move for the same effect on the errors."""
    mildest = np.argsort(effects, kind="stable")[:MILDEST]
    local = usual_move(np.abs(moves[mildest]) / np.sqrt(effects[mildest, None, None]))
    overall = np.sqrt((moves**2).mean(axis=(0, 2)) / effects.mean())
    floor = SELDOM_MOVED * np.where(overall > 0, overall, overall.max())
    return (UNEVEN * local + (1 - UNEVEN) * root_mean_squares(local) + floor[:, None]).ravel()
