"""Tells an exact law from a formula that has spent a constant on one bad reading."""

import numpy as np

from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.linear_algebra import finite, leverages

FAINT = 1e-6  # of an effect: less is as good as none


@np.errstate(all="ignore")
def memorizes(problem: LeastSquares, factors: np.ndarray | None = None) -> bool:
    """Returns whether some change of the constants moves one row alone, whose leverage is 1."""
    real = (problem.rows.weights if factors is None else factors) > 0
    slopes = np.delete(problem.slopes()[:, real], [*problem.stepped], axis=0)
    if not len(slopes) or real.sum() <= 2:
        return False
    # A row where the law is 0 must not outweigh the others.
    slopes /= np.abs(problem.values()[real]) + np.abs(slopes).max(axis=0)
    return bool(leverages(finite(slopes), FAINT).max() > 1 - FAINT**2)
