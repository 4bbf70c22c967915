"""Tells an exact law from a formula that has spent a constant on one bad reading."""

import numpy as np

from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.thresholds import within_steps
from dimorph.inference.linear_algebra import finite, leverages

STEP = 1e-6
FAINT = 1e-6  # of an effect: less is as good as none


def memorizes(problem: LeastSquares, factors: np.ndarray | None = None) -> bool:
    """Whether some change of the constants moves one row alone, which then has leverage 1."""
    real = (problem.rows.weights if factors is None else factors) > 0
    places = sorted({*problem.free.tolist()} - within_steps(problem.symbols))
    if not places or real.sum() <= 2:
        return False

    def values(place: int, factor: float) -> np.ndarray:
        kept = problem.constants[place]
        problem.constants[place] *= factor
        moved, problem.constants[place] = problem.values()[real], kept
        return moved

    with np.errstate(all="ignore"):
        slopes = np.array([values(k, 1 + STEP) - values(k, 1 - STEP) for k in places]) / (2 * STEP)
        # A row where the law is 0 must not outweigh the others.
        slopes /= np.abs(problem.values()[real]) + np.abs(slopes).max(axis=0)
    return bool(leverages(finite(slopes), FAINT).max() > 1 - FAINT**2)
