"""From the runs of a closure to its signed errors and its cost."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.turbulence.openfoam.baseline import Baseline, verdict
from dimorph.turbulence.openfoam.reference import COLUMNS, MEASURED
from dimorph.turbulence.tensors import Array

FAVOUR = 0.2  # the power of its smallness by which a small component's errors count more
NEGLIGIBLE = 0.005  # of the largest component: no error of SST, and no component, counts as less
HARM = 1.0  # the cost of passing a guard's tolerance. It is SST's, so no such closure is chosen.


class Share(NamedTuple):
    """A case's part of the cost."""

    baseline: Baseline
    factors: Array  # on the misses of each measured column
    allowed: Array  # the greatest miss of each value

    @classmethod
    def of(cls, baseline: Baseline, weight: float) -> Share:
        """Its quantities count equally. Each one's squared error counts against SST's."""
        sizes, factors = baseline.sizes, np.zeros(len(MEASURED))
        by_sst = np.linalg.norm(baseline.misses(baseline.solution), axis=0)
        quantities = baseline.reference.quantities
        for columns in map(COLUMNS.__getitem__, quantities):
            largest = sizes[columns].max()
            favours = np.maximum(sizes[columns] / largest, NEGLIGIBLE) ** -FAVOUR
            error = max(np.linalg.norm(favours * by_sst[columns]), NEGLIGIBLE * largest)
            factors[columns] = favours / error * np.sqrt(weight / len(quantities))
        return cls(baseline, factors, np.full(baseline.weights.shape, np.inf))

    @classmethod
    def guarding(cls, baseline: Baseline, allowed: Array, weight: float) -> Share:
        """Each quantity costs this weight, if all its values change by all that is allowed."""
        allowed = np.nan_to_num(allowed) * np.sqrt(baseline.weights)
        sizes = np.linalg.norm(allowed, axis=0)
        factors = np.sqrt(weight) / np.where(sizes > 0, sizes, np.inf)
        return cls(baseline, factors, allowed)

    def flattened(self, misses: Array) -> Array:
        """As signed errors: those that count, a column after another."""
        return (misses * self.factors).T[self.baseline.weights.T > 0]


class Objective(NamedTuple):
    shares: Mapping[str, Share]  # by the case's folder in a run

    def check(self, folder: Path) -> None:
        """So that a failure spares the cases after it."""
        for name, share in self.shares.items():
            if verdict(folder / name)[0]:
                share.baseline.judged(folder / name)

    def errors(self, folder: Path) -> Array:
        return np.concatenate(
            [
                share.flattened(share.baseline.misses(share.baseline.judged(folder / name)))
                for name, share in self.shares.items()
            ]
        )

    def cost(self, errors: Array) -> float:
        """A harmful closure keeps its errors, so that blending learns from it."""
        with np.errstate(invalid="ignore"):  # in columns that do not count
            limits = [share.flattened(share.allowed) for share in self.shares.values()]
        is_harmful = (np.abs(errors) > np.concatenate(limits)).any()
        return float(errors @ errors) + (HARM if is_harmful else 0.0)

    def rms(self, errors: Array) -> list[float]:
        """The error of the velocity in each case, from a run's signed errors."""
        found = []
        for share in self.shares.values():
            is_velocity = np.isin(range(len(MEASURED)), COLUMNS["velocity"])
            factors = share.flattened(np.ones_like(share.allowed) * is_velocity)
            part, errors = np.split(errors, [len(factors)])
            misses = part[factors > 0] / factors[factors > 0]
            found.append(float(np.linalg.norm(misses)) if len(misses) else np.nan)
        return found
