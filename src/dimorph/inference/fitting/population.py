"""What it costs to let a parameter differ by group.

The groups' values are draws from one normal population, on a logarithmic scale if they keep one
sign. Its width is inferred, so a parameter that all groups share gains nothing from being set free,
however many groups there are. This is the linear mixed model of Laird and Ware (1982), on the
formula as linearized about its fit.
"""

import math
from contextlib import suppress

import numpy as np

PRICE = 2.0  # nats, for the choice of a parameter and for the width of its population
WIDTH_CHANGE = (1e-4, 3.0)  # the least and greatest factor by which a step changes a variance
TINY = 1e-300


def units_of(table: np.ndarray) -> np.ndarray:
    """In which the kernels measure each change."""
    return np.where(table == 0, 1.0, np.abs(table))


def marginalized(
    information: np.ndarray, table: np.ndarray, differs: np.ndarray
) -> tuple[np.ndarray, float]:
    """From each group's information: that on the means, and the cost of the values about them."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        offsets, stretch = on_common_scale(table, differs)
        information = information * stretch[:, None] * stretch[:, :, None]
        variances = _population_variances(information, offsets, differs)
        total, cost = _integrated(information, offsets, differs, variances)
        if np.isfinite(total).all() and math.isfinite(cost):
            return total, cost
    return np.zeros(information.shape[1:]), math.inf


def on_common_scale(table: np.ndarray, differs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's offset from the median group's; and the relative change per unit of offset."""
    values = table[:, differs]
    median = np.sort(values, axis=0)[len(values) // 2]
    keeps_sign = (values * median > 0).all(axis=0)
    size = np.abs(values).mean(axis=0) + TINY
    logarithms = np.sign(median) * np.log(values / median)
    offsets, stretch = np.zeros(table.shape), np.ones(table.shape)
    offsets[:, differs] = np.where(keeps_sign, logarithms, (values - median) / size)
    stretch[:, differs] = np.where(keeps_sign, 1.0, size / units_of(values))
    return offsets, stretch


def _posterior(
    information: np.ndarray, differs: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's precision P = H_dd + 1/variances on its own values; and the gains P⁻¹ H_d."""
    rows, identity = information[:, differs], np.eye(len(variances))
    precision = rows[:, :, differs] * (1 + 1e-10 * identity) + identity / variances
    return precision, np.linalg.inv(precision) @ rows


def _population_variances(
    information: np.ndarray, offsets: np.ndarray, differs: np.ndarray
) -> np.ndarray:
    """The values' own scatter, less what noise alone would give: one step of MacKay (1992)."""
    groups, scatter = len(offsets), offsets[:, differs].var(axis=0) + TINY
    _, gains = _posterior(information, differs, scatter)
    shrunk = (gains @ offsets[:, :, None])[..., 0]
    well_determined = np.einsum("gii->i", gains[:, :, differs]) * (1 - 1 / groups)
    variances = shrunk.var(axis=0) * groups / well_determined
    return np.fmin(np.fmax(variances, WIDTH_CHANGE[0] * scatter), WIDTH_CHANGE[1] * scatter)


def _integrated(
    information: np.ndarray, offsets: np.ndarray, differs: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, float]:
    """The Gaussian integral over each group's values, which leaves H - H_d' P⁻¹ H_d."""
    precision, gains = _posterior(information, differs, variances)
    remaining = information - information[:, differs].mT @ gains
    # The same, but free of cancellation where the data leave no doubt about a group's values.
    remaining[:, differs] = gains / variances[:, None]
    remaining[:, :, differs] = remaining[:, differs].mT
    total = remaining.sum(axis=0)

    # The χ² of the offsets about their best common mean.
    scores = (remaining @ offsets[:, :, None])[..., 0]
    score, on_means = scores.sum(axis=0)[differs], total[np.ix_(differs, differs)]
    on_means = on_means + np.diag(1e-9 * on_means.diagonal() + 1e-12 / variances)  # never singular
    chi_squared = (scores * offsets).sum() - score @ np.linalg.solve(on_means, score)

    log_volume = np.linalg.slogdet(precision)[1].sum() + len(offsets) * np.log(variances).sum()
    return total, float(max(chi_squared, 0) + log_volume) / 2 + PRICE * len(variances)
