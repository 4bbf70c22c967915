"""Draws the groups' values toward their mean, so that a small group borrows from the others.

Each is the mode of its posterior under the population of `population.py`, whose mean and width are
estimated by expectation-maximization (Laird and Ware 1982).
"""

import numpy as np

from dimorph.inference.fitting.least_squares import LeastSquares, mask_of
from dimorph.inference.fitting.population import TINY, on_common_scale, units_of

LEAST_GROUPS = 4  # fewer say too little of a population's width
ROUNDS, EM_STEPS = 3, 15
MOST_STEP = 1.0  # on the common scale, beyond which a linearization is not trusted


@np.errstate(all="ignore")
def shrink(problem: LeastSquares, unit: float) -> np.ndarray:
    """Moves the problem's solution, and gives the width of each parameter's population.

    `unit` is the inverse variance of its weighted errors.
    """
    differs, picks = problem.differs, np.flatnonzero(problem.differs)
    for _ in range(ROUNDS):
        table, grams = problem.table, problem.grams * unit
        offsets, stretch = (part[:, differs] for part in on_common_scale(table, differs))
        information = grams[:, picks[:, None], picks] * stretch[:, None] * stretch[:, :, None]
        evidence = grams[:, picks, -1] * stretch + (information @ offsets[..., None])[..., 0]
        mean, variances = np.median(offsets, axis=0), offsets.var(axis=0) + TINY
        for _ in range(EM_STEPS):
            covariances = np.linalg.inv(information + np.diag(1 / variances))
            modes = (covariances @ (evidence + mean / variances)[..., None])[..., 0]
            mean = modes.mean(axis=0)
            squares = ((modes - mean) ** 2).sum(axis=0) + np.einsum("gii->i", covariances)
            # Two groups less keep the width from collapsing to 0 (Chung and others 2013).
            variances = squares / (len(table) - 2)
        values, steps = table[:, differs], modes - offsets
        by_ratio = values * np.exp(np.sign(values) * steps.clip(-MOST_STEP, MOST_STEP))
        is_logarithmic = (stretch == 1).all(axis=0)
        table[:, differs] = np.where(
            is_logarithmic, by_ratio, values + steps * stretch * units_of(values)
        )
        (table,), (squares,) = problem.descend(
            table[None], ROUNDS, problem.factors, ~mask_of(differs)
        )
        if not squares < np.inf:
            break
        problem.assign(table)
    widths = np.zeros(len(differs))
    widths[differs] = np.sqrt(variances)
    return widths
