"""From the runs of a closure to its signed errors and its cost."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.turbulence.openfoam.baseline import Baseline, Solution, verdict
from dimorph.turbulence.openfoam.reference import COLUMNS, MEASURED, VELOCITY
from dimorph.turbulence.tensors import Array

FAVOUR = 0.2  # the power of its smallness by which a small component's errors count more
NEGLIGIBLE = 0.005  # of the largest component: no error of SST, and no component, counts as less
HARM = 1.0  # the cost of passing a guard's tolerance. It is SST's, so no such closure is chosen.


class Share(NamedTuple):
    """A case's part of the cost."""

    baseline: Baseline
    factors: Array  # on the misses of each measured column
    allowed: Array | float = np.inf  # the greatest miss of each value

    @property
    def counted(self) -> np.ndarray:
        """Which misses are signed errors. They are taken a column after another."""
        return self.baseline.weights.T > 0

    def errors(self, solution: Solution) -> Array:
        return (self.baseline.misses(solution) * self.factors).T[self.counted]

    def misses(self, errors: Array) -> Array:
        """The inverse of `errors`."""
        misses = np.zeros(self.counted.shape)
        misses[self.counted] = errors / self.factors[np.nonzero(self.counted)[0]]
        return misses.T


def against_sst(baseline: Baseline, weight: float) -> Share:
    """Its quantities count equally. Each one's squared error counts against SST's."""
    sizes, factors = baseline.sizes, np.zeros(len(MEASURED))
    by_sst = np.linalg.norm(baseline.misses(baseline.solution), axis=0)
    quantities = baseline.reference.quantities
    for quantity in quantities:
        columns = COLUMNS[quantity]
        largest = sizes[columns].max()
        favours = np.maximum(sizes[columns] / largest, NEGLIGIBLE) ** -FAVOUR
        error = max(np.linalg.norm(favours * by_sst[columns]), NEGLIGIBLE * largest)
        factors[columns] = favours / error * np.sqrt(weight / len(quantities))
    return Share(baseline, factors)


def within(baseline: Baseline, allowed: Array, weight: float) -> Share:
    """Each quantity costs this weight, if all its values change by all that is allowed."""
    allowed = np.nan_to_num(allowed) * np.sqrt(baseline.weights)
    sizes = np.linalg.norm(allowed, axis=0)
    return Share(baseline, np.sqrt(weight) / np.where(sizes > 0, sizes, np.inf), allowed)


class Objective(NamedTuple):
    shares: dict[str, Share]  # by the case's folder in a run

    def check(self, folder: Path) -> None:
        """So that a failure spares the cases after it."""
        for name, share in self.shares.items():
            if verdict(folder / name)[0]:
                share.baseline.judged(folder / name)

    def errors(self, folder: Path) -> Array:
        each = [s.errors(s.baseline.judged(folder / name)) for name, s in self.shares.items()]
        return np.concatenate(each)[self._order]

    def cost(self, errors: Array) -> float:
        """A harmful closure keeps its errors, so that blending learns from it."""
        is_harmful = any((np.abs(m) > share.allowed).any() for share, m in self._by_case(errors))
        return float(errors @ errors) + (HARM if is_harmful else 0.0)

    def rms(self, errors: Array) -> list[float]:
        """The error of the velocity in each case that has one."""
        velocities = (misses[:, : len(VELOCITY)] for _, misses in self._by_case(errors))
        return [float(np.linalg.norm(misses)) or np.nan for misses in velocities]

    @property
    def _order(self) -> np.ndarray:
        """The search sums the errors up by stretches. Side by side, the guards' few would fall
        into one stretch and hide each other, so they are spread over all.
        """
        shares = self.shares.values()
        is_guard = np.repeat(
            [np.ndim(s.allowed) for s in shares], [s.counted.sum() for s in shares]
        )
        places = np.empty(len(is_guard))
        for kind in is_guard > 0, is_guard == 0:
            places[kind] = np.linspace(0, 1, kind.sum())
        return np.argsort(places, kind="stable")

    def _by_case(self, errors: Array) -> list[tuple[Share, Array]]:
        shares = self.shares.values()
        ends = np.cumsum([share.counted.sum() for share in shares])
        parts = np.split(errors[np.argsort(self._order)], ends)
        return [(share, share.misses(part)) for share, part in zip(shares, parts, strict=False)]
