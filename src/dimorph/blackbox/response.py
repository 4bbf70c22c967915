"""How the signed errors respond to a formula's values: a linear model around one run.

It is a Gaussian process (Rasmussen and Williams 2006, chapters 2 and 5) over the nearest runs.
So it knows how far the line holds, which is the trust region, and in which directions no run has
gone, which is where a mutation teaches the most.
"""

from typing import NamedTuple

import numpy as np

from dimorph.blackbox.surrogate import bowl, miss, probe_scales, squares
from dimorph.kernels.lsq.surrogate import Surrogate

PARENTS = 36  # the runs that the model is fitted to
AXES = 16  # in which it has a slope
LEAST_EFFECT = 1e-12  # of a run on the errors, as a share of the median one
JITTER = 1e-3  # the variance of a run about the line, as a share of its change
ROUGH = 0.3  # that of the curvature which no other run shares
REACHES = 0.01 * 8.0 ** np.arange(7)  # squared, in typical steps: where the curve leaves the line
NUGGETS = 0.0, 0.03, 1.0  # the solver's own noise, likewise
TRUST = 2.0  # the damping of a step that is as long as the reach
LEAST_LEFT = 0.1  # no step is expected to leave less of the squared error
DAMPING_ROUNDS = 8
LEAST_CURVATURE = 1e-4


class Response(NamedTuple):
    """The model. A step is a change of the behaviour, divided by `scales`."""

    centre: np.ndarray
    errors: np.ndarray  # at the centre
    scales: np.ndarray
    axes: np.ndarray  # orthonormal steps, as columns
    slopes: np.ndarray  # of the errors, along each axis
    covariance: np.ndarray  # of the slopes, as a share of `variance`
    variance: float  # of the slope in a direction that no run has taken
    reach: float  # the squared step at which the curvature matters as much as the slope
    left_out_errors: np.ndarray  # how badly the line predicts each error of an unseen run

    def hessian(self, caution: float) -> np.ndarray:
        """Returns Gauss-Newton's matrix, with this share of the slopes' uncertainty as a ridge."""
        return self.slopes @ self.slopes.T + caution * self.variance * self.covariance

    def blend(self, caution: float) -> tuple[np.ndarray, float]:
        """Returns the mix of the runs whose errors cancel, and the squared error that is left.

        It is a Levenberg-Marquardt step, whose damping keeps it in the trust region.
        """
        gradient, hessian = self.slopes @ self.errors, self.hessian(caution)
        # It starts as the Gauss-Newton step, -H⁻¹g. The damping λ then makes it -(H + λI)⁻¹g.
        step, damping = -np.linalg.solve(hessian, gradient), 0.0
        for _ in range(DAMPING_ROUNDS):  # the curvature's error grows with the step
            wanted = TRUST * self.variance * squares(step) / self.reach
            # The geometric mean keeps the damping from swinging between two values.
            damping = np.sqrt(damping * wanted) if damping else wanted
            step = -np.linalg.solve(hessian + damping * np.eye(len(step)), gradient)
        now = squares(self.errors)
        # The model's squared error after the step s is |e|² + 2 g·s + s·Hs.
        left = max(now + (2 * gradient + hessian @ step) @ step, LEAST_LEFT * now)
        return self.centre + self.scales * (self.axes @ step), left

    def surrogate(self, target: np.ndarray, left: float, caution: float) -> Surrogate:
        """Returns the model of the cost of missing the target, where the error `left` remains.

        With little caution, a miss in a direction that no run has taken is cheap.
        """
        off_axis = caution * self.variance
        # The bowl's axes are the Hessian's, and its curvatures count in units of that off the axes.
        curvatures, rotation = np.linalg.eigh(self.hessian(caution) / off_axis)
        weights = np.sqrt(off_axis / left) / self.scales
        return bowl(target, weights, rotation.T @ self.axes.T, curvatures.clip(LEAST_CURVATURE))

    def unknown(self, change: np.ndarray) -> np.ndarray:
        """Returns the part of a change of the behaviour whose effect the runs have not shown."""
        along = change / self.scales @ self.axes
        # Along the axes, the covariance is the share that is still unknown. Off them, all is.
        return change - self.scales * (self.axes @ (along - self.covariance @ along))

    def effect(self, change: np.ndarray) -> float:
        """Returns the expected square of what a change of the behaviour does to the errors."""
        return float(squares(miss(self.surrogate(0 * change, left=1, caution=1), change)))


def fit_response(behaviours: np.ndarray, errors: np.ndarray) -> Response:
    """Returns the model around the first run.

    `behaviours` has an axis each for the runs, the parts and the probes.
    It raises LinAlgError if the runs say nothing, as when all have the same errors.
    """
    moves = behaviours[1:] - behaviours[0]
    changes = errors[1:] - errors[0]
    effects = squares(changes)
    scales = probe_scales(moves, effects + LEAST_EFFECT * np.median(effects))
    steps = moves.reshape(len(moves), -1) / scales
    lengths = squares(steps)
    # The nearest runs are those with a short step and a small effect on the errors.
    near = np.argsort(lengths * (effects + squares(errors[0])), kind="stable")[:PARENTS]
    near = near[lengths[near] > 0]
    if not near.size:
        raise np.linalg.LinAlgError
    steps, changes, lengths = steps[near], changes[near], lengths[near]

    # Each pair of a reach and a nugget gives a kernel: a line, a parabola and noise.
    typical = np.median(lengths[: max(3, len(near) // 2)])  # a squared step of the nearer half
    # Both have the shape (pairs, 1, 1), so `kernels` is (pairs, runs, runs).
    reaches, nuggets = typical * np.reshape(np.meshgrid(REACHES, NUGGETS), (2, -1, 1, 1))
    inner = steps @ steps.T
    line = inner + np.diag(JITTER * lengths)
    parabola = inner**2 + np.diag(ROUGH * lengths**2)
    kernels = line + parabola / reaches + nuggets * (1 + np.eye(len(near)))

    # The marginal likelihood chooses one (equation 5.8, with the variance at its maximum).
    inverses = np.linalg.inv(kernels)
    # For each kernel K and the changes Y, the variance is trace(Yᵀ K⁻¹ Y) over the count of runs.
    variances = np.einsum("kij,ij->k", inverses, changes @ changes.T) / len(near)
    best = np.argmin(np.linalg.slogdet(kernels).logabsdet + len(near) * np.log(variances))
    inverse = inverses[best]

    # The axes are the main directions of the steps, each divided by its run's prior deviation.
    trusted_steps = steps / np.sqrt(np.diag(kernels[best]))[:, None]
    axes = np.linalg.svd(trusted_steps, full_matrices=False).Vh[:AXES].T
    # With the steps X along them, the slopes have the mean Xᵀ K⁻¹ Y and covariance I - Xᵀ K⁻¹ X.
    along = steps @ axes
    weights = along.T @ inverse
    return Response(
        centre=behaviours[0].ravel(),
        errors=errors[0],
        scales=scales,
        axes=axes,
        slopes=weights @ changes,
        covariance=np.eye(len(weights)) - weights @ along,
        variance=variances[best],
        reach=reaches[best].item(),
        left_out_errors=1 / np.diag(inverse) @ (inverse @ changes) ** 2,  # equation 5.12
    )
