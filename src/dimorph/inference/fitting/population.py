"""What it costs to let a parameter differ by group, and what its groups tell of each other.

The groups' values are draws from one normal population, on a logarithmic scale if they keep one
sign. Its width is inferred, so a parameter that all groups share gains nothing from being set free,
however many groups there are. This is the linear mixed model of Laird and Ware (1982), on the
formula as linearized about its fit.
"""

import math
from contextlib import suppress

import numpy as np

from dimorph.inference.linear_algebra import TINY

PRICE = 2.0  # nats, for the choice of a parameter and for the width of its population
LEAST_SHARE, MOST_SHARE = 1e-4, 3.0  # of the values' scatter, that a population's variance can be
LONGEST_STEP = 0.6  # on the common scale, beyond which a linearization is not trusted


def units_of(values: np.ndarray) -> np.ndarray:
    """Returns the units in which the kernels measure changes: each value's size, or 1 for 0."""
    return np.where(values == 0, 1.0, np.abs(values))


def marginalized(
    information: np.ndarray, table: np.ndarray, differs: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns the information on the populations' means, and the cost of the values about them."""
    with suppress(np.linalg.LinAlgError):
        total, cost = GroupPopulation(information, table, differs).integrated()
        if np.isfinite(total).all() and math.isfinite(cost):
            return total, cost
    return np.zeros(information.shape[1:]), math.inf


def on_common_scale(table: np.ndarray, differs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each value's offset from the median group's, and its relative change per offset."""
    median = np.sort(table, axis=0)[len(table) // 2]
    keeps_sign = (table * median > 0).all(axis=0)
    size = np.abs(table).mean(axis=0) + TINY
    logarithms = np.sign(median) * np.log(table / median)
    offsets = np.where(keeps_sign, logarithms, (table - median) / size)
    return np.where(differs, offsets, 0), np.where(keeps_sign | ~differs, 1, size / units_of(table))


class GroupPopulation:
    """That of the values in a table, given each group's information H on their relative changes.

    Below, the index d stands for the parameters that differ.
    """

    def __init__(self, information: np.ndarray, table: np.ndarray, differs: np.ndarray) -> None:
        offsets, stretch = on_common_scale(table, differs)
        self.differs, self.offsets, self.stretch = differs, offsets, stretch[:, differs]
        self.information = information * stretch[:, None] * stretch[:, :, None]
        # The values' own scatter, less what noise alone would give: one step of MacKay (1992).
        scatter = offsets[:, differs].var(axis=0) + TINY
        _, gains = self._posterior(scatter)
        shrunk = np.einsum("gij,gj->gi", gains, offsets)
        well_determined = np.einsum("gii->i", gains[:, :, differs]) * (1 - 1 / len(table))
        variances = shrunk.var(axis=0) * len(table) / well_determined
        self.variances = np.fmin(np.fmax(variances, LEAST_SHARE * scatter), MOST_SHARE * scatter)

    def _posterior(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each group's precision P = H_dd + 1/variances, and its gains P⁻¹ H_d."""
        rows, identity = self.information[:, self.differs], np.eye(len(variances))
        precision = rows[:, :, self.differs] * (1 + 1e-10 * identity) + identity / variances
        return precision, np.linalg.inv(precision) @ rows

    def integrated(self) -> tuple[np.ndarray, float]:
        """Integrates over each group's values. Returns Σ(H - H_d' P⁻¹ H_d) and the cost."""
        differs, offsets, variances = self.differs, self.offsets, self.variances
        precision, gains = self._posterior(variances)
        remaining = self.information - self.information[:, differs].mT @ gains
        # The same, but free of cancellation where the data leave no doubt about a group's values.
        remaining[:, differs] = gains / variances[:, None]
        remaining[:, :, differs] = remaining[:, differs].mT
        total = remaining.sum(axis=0)

        # The χ² of the offsets about their best common mean.
        scores = np.einsum("gij,gj->gi", remaining, offsets)
        score = scores.sum(axis=0)[differs]
        on_means = total[differs][:, differs]
        ridge = np.diag(1e-9 * on_means.diagonal() + 1e-12 / variances)  # against a singular one
        chi_squared = (scores * offsets).sum() - score @ np.linalg.solve(on_means + ridge, score)

        log_volume = np.linalg.slogdet(precision)[1].sum() + len(offsets) * np.log(variances).sum()
        return total, float(max(chi_squared, 0) + log_volume) / 2 + PRICE * len(variances)

    def steps(self, gradients: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Returns Newton's steps toward the posterior modes, from the log-likelihood's slopes."""
        precision, gains = self._posterior(variances)
        offsets = self.offsets[:, self.differs]
        known = np.einsum("gii->gi", gains[:, :, self.differs])
        means = np.average(offsets, 0, known + TINY)
        pulls = gradients * self.stretch - (offsets - means) / variances
        steps = np.linalg.solve(precision, pulls[..., None])[..., 0]
        return steps.clip(-LONGEST_STEP, LONGEST_STEP) * self.stretch
