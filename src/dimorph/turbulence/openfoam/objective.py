"""From the runs of a closure to its signed errors, whose squares add up to its cost."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.turbulence.openfoam.baseline import Baseline, verdict
from dimorph.turbulence.tensors import Array

FAVOUR = 0.2  # the power of its smallness by which a small component's errors count more
NEGLIGIBLE = 0.005  # of the largest component: no error of SST, and no component, counts as less


class Share(NamedTuple):
    """A case's part of the cost. Its squared error counts against SST's there."""

    baseline: Baseline
    factors: Array  # on the errors of each component; 0 leaves it out

    @classmethod
    def of(cls, baseline: Baseline, weight: float) -> Share:
        sizes = np.linalg.norm(baseline.misses(np.zeros(3)), axis=0)
        factors = np.where(sizes > 0, np.maximum(sizes / sizes.max(), NEGLIGIBLE) ** -FAVOUR, 0.0)
        error = np.linalg.norm(factors * baseline.misses(baseline.solution.velocity))
        return cls(baseline, factors * np.sqrt(weight) / max(error, NEGLIGIBLE * sizes.max()))


class Objective(NamedTuple):
    shares: Mapping[str, Share]  # by the case's folder in a run

    def check(self, folder: Path) -> None:
        """So that a failure spares the cases after it."""
        for name, share in self.shares.items():
            if verdict(folder / name)[0]:
                share.baseline.judged(folder / name)

    def errors(self, folder: Path) -> Array:
        parts = []
        for name, (baseline, factors) in self.shares.items():
            misses = baseline.misses(baseline.judged(folder / name).velocity) * factors
            parts.append(misses[:, factors > 0].T.ravel())
        return np.concatenate(parts)

    def rms(self, errors: Array) -> list[float]:
        """The error of the velocity in each case, from a run's signed errors."""
        found = []
        for baseline, factors in self.shares.values():
            used = factors[factors > 0, None]
            part, errors = np.split(errors, [len(used) * len(baseline.weights)])
            found.append(float(np.linalg.norm(part.reshape(len(used), -1) / used)))
        return found
