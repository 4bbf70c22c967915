"""How the signed errors respond to a formula's values: a linear model around one run.

It is a Gaussian process (Rasmussen and Williams 2006, chapters 2 and 5) over the nearest runs.
So it knows how far the line holds, which is the trust region, and in which directions no run has
gone, which is where a mutation teaches the most.
"""

from typing import NamedTuple

import numpy as np

from dimorph.blackbox.surrogate import TINY, squares, usual_move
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
    left_out_errors: (
        np.ndarray
    )  # how badly the line predicts each error of a run that it has not seen

    def blend(self, caution: float, failures: np.ndarray) -> tuple[np.ndarray, float]:
        """The mix of the parents whose errors cancel, and the squared error that is left.

        It is a Levenberg-Marquardt step, with the slopes' uncertainty as a ridge.
        """
        gradient, unit = self.slopes @ self.errors, np.eye(len(self.slopes))
        hessian = self.slopes @ self.slopes.T + caution * self.variance * self.covariance
        along, damping = -np.linalg.solve(hessian, gradient), 0.0
        for _ in range(8):  # the curvature's error grows with the step, and so damps it
            wanted = TRUST * self.variance * (along @ along) / self.reach
            damping = np.sqrt(damping * wanted) if damping else wanted
            along = -np.linalg.solve(hessian + damping * unit, gradient)
        to_failures = (failures - self.centre) / self.scale  # it stops short of a run that failed
        beyond = (
            to_failures @ self.axes @ along / np.maximum(squares(to_failures), 0.25 * along @ along)
        )
        along *= TO_FAILURE / beyond.max(initial=TO_FAILURE)
        now = self.errors @ self.errors
        left = max(now + (2 * gradient + hessian @ along) @ along, LEAST_LEFT * now)
        return self.centre + self.scale * (self.axes @ along), left

    def unknown(self, changes: np.ndarray) -> np.ndarray:
        """The part of each change of behaviour whose effect the runs have not shown."""
        steps = changes / self.scale
        known = steps @ self.axes @ (np.eye(len(self.covariance)) - self.covariance) @ self.axes.T
        return (steps - known) * self.scale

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
        right = (np.sqrt(np.maximum(curvatures, 1e-4)) - 1)[:, None] * axes * scale
        return Surrogate(scale, axes, right, scale * target + (right @ target) @ axes)


def fit_response(behaviours: np.ndarray, errors: np.ndarray, outputs: int) -> Response:
    """Around the first run. The reach and the nugget are those of the greatest likelihood.

    It raises LinAlgError if the runs say nothing, as when all have the same errors.
    """
    moves, changes = behaviours[1:] - behaviours[0], errors[1:] - errors[0]
    effects = squares(changes)
    scale = _scale(moves, effects + 1e-12 * np.median(effects), outputs)
    lengths = squares(steps := moves / scale)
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
        centre=behaviours[0],
        errors=errors[0],
        scale=scale,
        axes=axes,
        slopes=weights @ changes,
        covariance=np.eye(len(weights)) - weights @ along,
        variance=variances[k],
        reach=reaches[k].item(),
        left_out_errors=(1 / np.diag(inverses[k])) @ (inverses[k] @ changes) ** 2,
    )


def _scale(moves: np.ndarray, effects: np.ndarray, outputs: int) -> np.ndarray:
    """How far the value at each probe must move for the same effect on the errors."""
    order = np.argsort(effects, kind="stable")[:PARENTS]
    moves, effects = moves[order].reshape(len(order), outputs, -1), effects[order]
    mild = np.abs(moves[:MILDEST]) / np.sqrt(effects[:MILDEST, None, None])
    local = usual_move(mild)
    typical = np.sqrt((local**2).mean(axis=1))
    shape = 1 - UNEVEN + UNEVEN * local / np.where(typical > 0, typical, 1.0)[:, None]
    parts = (moves**2).sum(axis=2)
    # An output that has seldom moved takes its scale from the moves that it made.
    stand_in = np.sqrt(parts.sum(axis=0) / effects.sum() / moves.shape[2])
    gains = 1 / (typical + 0.05 * np.where(stand_in > 0, stand_in, stand_in.max())) ** 2
    for _ in range(3 * (outputs > 1)):  # each output answers for the effects of the moves it led
        predicted = parts @ gains / moves.shape[2] + TINY
        leads = (parts * gains / moves.shape[2] / predicted[:, None]) ** 2
        gains *= np.exp(np.log(effects / predicted) @ leads / (leads.sum(axis=0) + 0.5))
    return (shape / np.sqrt(gains)[:, None]).ravel()
