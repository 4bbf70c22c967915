"""Moves a formula's constants as little as it takes to give it the shapes that are asked for."""

from collections.abc import Callable

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.inference.linear_algebra import finite, least_squares_above
from dimorph.kernels.lsq.levenberg_marquardt import Rows

STEPS = 6
# A shape must survive a change of the constants by this share, which leaves room to prove it, and
# to print them with these digits.
_ROOM = ((1e-4, 6), (3e-3, 4), (3e-2, 3))


@np.errstate(all="ignore")
def repaired(fit: Fit, fitter: Fitter, checks: Checks, admits: Callable[[Fit], bool]) -> Fit:
    """Takes Gauss-Newton steps under the checks, and returns the first fit that `admits` proves.

    If there is none, it returns the given fit. The checks are on a typical group, and a step
    changes a constant alike in all groups.
    """
    problem = fitter.problem(fit.tree)
    for room, digits in _ROOM:
        for _ in range(STEPS):
            fitter.solve(problem, 0)
            margins, slopes = _margins(problem, checks)
            needed = room * np.linalg.norm(slopes, axis=0) - margins
            change = least_squares_above(problem.grams.sum(axis=0), slopes.T, needed)
            if change is None:
                return fit
            problem.constants[problem.slots] += units_of(problem.table) * change
            if np.abs(change).max() < room / 3:
                break
        problem.constants[:] = [float(f"{value:.{digits}g}") for value in problem.constants]
        if admits(trial := fitter.fit(problem.tree(), 0)):
            return trial
    return fit


def _margins(problem: LeastSquares, checks: Checks) -> tuple[np.ndarray, np.ndarray]:
    """Returns by how much the formula passes each check, and its slopes in the constants."""
    points = np.ascontiguousarray(checks.points.reshape(len(checks.points), -1))
    rows = Rows(points, points[0], points[0], problem.rows.box)  # only their inputs matter
    checked = LeastSquares(problem.tree(), problem.operators, rows)
    margins = checks.margins(checked.values().reshape(2, -1))  # each check has two points
    slopes = checks.margins(checked.slopes().reshape(-1, 2, len(margins))) - checks.c
    return margins, finite(slopes)
