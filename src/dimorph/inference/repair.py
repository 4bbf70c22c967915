"""Moves a formula's constants as little as it takes to give it the shapes that are asked for."""

import math
from collections.abc import Callable

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.formula.evaluate import evaluate
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.population import units_of

MAX_ROWS = 512
STEPS = 6
STEP = 1e-7  # of a finite difference, in a constant's unit
DAMPING, LEAST_SLOPE = 1e-4, 1e-6  # which keep a step finite where the data leave it open
FEASIBLE = 1e-12  # the least residual of the dual problem, if the limits can be met
# A shape must survive a change of the constants by this share, which leaves room to prove it, and
# to print them with these digits.
_ROOM = ((1e-4, 6), (3e-3, 4), (3e-2, 3))


def repaired(fit: Fit, fitter: Fitter, checks: Checks, admits: Callable[[Fit], bool]) -> Fit | None:
    """Gauss-Newton steps under the checks, until `admits` proves the shapes."""
    problem, count = fitter.problem(fit.tree), min(fitter.count, MAX_ROWS)
    y, shares = fitter.rows.target[:count], fitter.shares[:count]
    inputs = np.c_[fitter.rows.inputs[:, :count], checks.points.reshape(len(checks.points), -1)]
    # The constants become further variables, so that one evaluation gives all differences.
    template, at = problem.form(len(inputs)), problem.constants[problem.free]
    units = units_of(at)

    def step(room: float) -> np.ndarray | None:
        trials = at + STEP * units * np.eye(len(at) + 1, len(at), -1)
        values = evaluate(template, [*inputs, *trials.T[:, :, None]])
        values = np.broadcast_to(values, (len(trials), inputs.shape[1]))
        if not np.isfinite(values).all():
            return None
        p = values[0, :count]
        margins = checks.margins(values[:, count:].reshape(len(trials), 2, -1))
        factors = fit.residuals.factors
        factors = fitter.likelihood.working(y, p, shares)[1] if factors is None else factors[:count]
        slopes = (values[1:, :count] - p) * factors / STEP
        gains = (margins[1:] - margins[0]) / STEP
        needed = room * np.linalg.norm(gains, axis=0) - margins[0]
        return _least_squares_above(slopes.T, (y - p) * factors, gains.T, needed)

    with np.errstate(all="ignore"):
        for room, digits in _ROOM:
            for _ in range(STEPS):
                if (change := step(room)) is None:
                    return None
                at = at + units * change
                if np.abs(change).max() < room / 3:
                    break
            problem.constants[problem.free] = [float(f"{value:.{digits}g}") for value in at]
            trial = fitter.fit(problem.tree(), 0)
            if admits(trial):
                return trial
    return None


def _least_squares_above(
    A: np.ndarray, b: np.ndarray, G: np.ndarray, h: np.ndarray
) -> np.ndarray | None:
    """Minimizes |Ax - b| where Gx >= h, by Lawson and Hanson's way through nonnegative weights."""
    from scipy.optimize import nnls

    scale, norms = np.abs(A).max(), np.linalg.norm(G, axis=1)
    if not 0 < scale < math.inf or not np.isfinite([*norms, *b]).all() or not norms.any():
        return None
    A, b = A / scale, b / scale
    G, h = G[norms > 0] / norms[norms > 0, None], h[norms > 0] / norms[norms > 0]
    damping = DAMPING * np.diag(np.linalg.norm(A, axis=0) + LEAST_SLOPE)
    inverse = np.linalg.inv(np.linalg.qr(np.r_[A, damping], "r"))
    unlimited = inverse @ (inverse.T @ (A.T @ b))
    system = np.r_[(G @ inverse).T, [h - G @ unlimited]]
    goal = np.eye(len(system))[-1]
    try:
        rest = system @ nnls(system, goal)[0] - goal
    except (RuntimeError, ValueError):  # it did not converge, or a number overflowed
        return None
    return unlimited - inverse @ rest[:-1] / rest[-1] if rest[-1] < -FEASIBLE else None
