"""From the runs of a closure to its signed errors and its cost."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.turbulence.openfoam.baseline import Baseline, Solution, verdict
from dimorph.turbulence.openfoam.reference import COLUMNS, MEASURED
from dimorph.turbulence.tensors import Array

FAVOUR = 0.2  # the power of its smallness by which a small component's errors count more
NEGLIGIBLE = 0.005  # of the largest component: no error of SST, and no component, counts as less
HARM = 1.0  # the cost of passing a guard's tolerance. It is SST's, so no such closure is chosen.


class Share(NamedTuple):
    """A case's part of the cost."""

    baseline: Baseline
    factors: Array  # on the misses of each measured column
    allowed: Array | float = np.inf  # the greatest miss of each value, if the case is a guard

    @property
    def counted(self) -> np.ndarray:
        """Which misses are signed errors. They are taken a column after another."""
        return self.baseline.weights.T > 0

    def errors(self, solution: Solution) -> Array:
        """Returns the case's signed errors in this solution."""
        return (self.baseline.misses(solution) * self.factors).T[self.counted]


def against_sst(baseline: Baseline, weight: float) -> Share:
    """Returns the share in which the quantities count equally, each against SST's error in it."""
    factors = np.zeros(len(MEASURED))
    by_sst = np.linalg.norm(baseline.misses(baseline.solution), axis=0)
    quantities = baseline.reference.quantities
    for quantity in quantities:
        columns = COLUMNS[quantity]
        sizes = baseline.sizes[columns]
        favours = np.maximum(sizes / sizes.max(), NEGLIGIBLE) ** -FAVOUR
        error = max(np.linalg.norm(favours * by_sst[columns]), NEGLIGIBLE * sizes.max())
        # So the squares of SST's own errors add up to `weight`, unless they are negligible.
        factors[columns] = favours / error * np.sqrt(weight / len(quantities))
    return Share(baseline, factors)


def within(baseline: Baseline, allowed: Array, weight: float) -> Share:
    """Returns a guard's share. A quantity costs `weight` if all its values change as allowed."""
    allowed = np.nan_to_num(allowed) * np.sqrt(baseline.weights)
    sizes = np.linalg.norm(allowed, axis=0)
    # A column with no values is divided by infinity, which gives it the factor 0.
    return Share(baseline, np.sqrt(weight) / np.where(sizes > 0, sizes, np.inf), allowed)


class Objective(NamedTuple):
    """The `Judge` of a closure's runs."""

    shares: dict[str, Share]  # by the case's folder in a run

    def check(self, folder: Path) -> None:
        """Raises `Failed` if a case has ended badly, which spares the cases after it."""
        for name, share in self.shares.items():
            if verdict(folder / name)[0]:  # it has 0 iterations until it has run
                share.baseline.judged(folder / name)

    def result(self, folder: Path) -> tuple[float, Array]:
        """Returns a run's cost, and the signed errors of all its cases.

        The cost is their squares, and a penalty for harm. Blending still learns from such a run.
        """
        each, penalty = [], 0.0
        for name, share in self.shares.items():
            solution = share.baseline.judged(folder / name)
            each.append(share.errors(solution))
            if np.any(abs(share.baseline.misses(solution)) > share.allowed):
                penalty = HARM
        errors = np.concatenate(each)[self._order()]
        return float(errors @ errors) + penalty, errors

    def rms(self, errors: Array) -> list[float]:
        """Returns the error of the velocity in each case, or NaN where it has no velocities."""
        # The argsort undoes `_order`. Each case then takes its errors off the front of the array.
        errors, each = errors[np.argsort(self._order())], []
        for share in self.shares.values():
            columns, _ = np.nonzero(share.counted)  # the measured column of each error
            weighted, errors = np.split(errors, [len(columns)])
            misses = (weighted / share.factors[columns])[np.isin(columns, COLUMNS["velocity"])]
            each.append(float(np.linalg.norm(misses)) or np.nan)
        return each

    def _order(self) -> np.ndarray:
        """Returns the order that spreads the guards' errors, which come first, among the rest.

        The search sums errors up by stretches, and in one the guards' would hide each other.
        """
        shares = self.shares.values()
        # Only a guard has an array as `allowed`.
        guards = sum(share.counted.sum() for share in shares if np.ndim(share.allowed))
        others = sum(share.counted.sum() for share in shares) - guards
        # Both kinds are spread evenly from 0 to 1, so sorting interleaves them.
        places = np.r_[np.linspace(0, 1, guards), np.linspace(0, 1, others)]
        return np.argsort(places, kind="stable")
