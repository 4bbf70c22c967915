"""A case that has converged with k-ω SST, from which every run of a closure starts."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging
from dimorph.turbulence.openfoam.export import FEATURES, LIBRARY, SST, routine
from dimorph.turbulence.openfoam.reference import Reference
from dimorph.turbulence.tensors import Array

TOLERANCE = 2e-4  # of the change of U between two comparisons, which the monitor makes
MOST_ITERATIONS = 20_000  # of the baseline
PATIENCE = 8  # comparisons without progress, after which a run has stalled
LAMINAR = 0.05  # of the baseline's k
SOURCE = "closure.c"


class Solution(NamedTuple):
    """A run's flow at the points of the reference, as monitor.H writes it."""

    cells: Array  # -1 outside the mesh
    volumes: Array
    energy: Array
    velocity: Array
    gradient: Array
    time_scale: Array
    features: dict[str, Array]

    @classmethod
    def read(cls, folder: Path) -> Solution:
        rows = np.fromfile(folder / "samples.bin").reshape(-1, 16 + len(FEATURES))
        features = dict(zip(FEATURES, rows[:, 16:].T, strict=True))
        gradient = rows[:, 6:15].reshape(-1, 3, 3)
        return cls(
            rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:6], gradient, rows[:, 15], features
        )


def verdict(folder: Path) -> tuple[int, str]:
    """The count of iterations, and "converged" or what the run did instead."""
    if not (folder / "verdict.txt").is_file():
        return 0, "did not converge"
    count, word = (folder / "verdict.txt").read_text("ascii").split()
    return int(count), word


def compiling() -> list[str]:
    """The command that turns a run's source into its library."""
    flags = ["-O1", "-shared", "-fPIC", f"-I{LIBRARY}"]
    return [programs.c_compiler(), *flags, SOURCE, "-o", staging.CLOSURE, "-lm"]


def solving(library: Path, case: str) -> list[str]:
    return ["simpleFoam", "-case", case, "-lib", f'"{library}"']


@dataclass(frozen=True)
class Baseline:
    name: str  # the case, as the user gave it
    folder: Path
    reference: Reference

    @cached_property
    def solution(self) -> Solution:
        return Solution.read(self.folder)

    @cached_property
    def inside(self) -> np.ndarray:
        return self.solution.cells >= 0

    @cached_property
    def weights(self) -> Array:
        """By default, the points in a cell share its volume, so clustered points count less."""
        _, cell, counts = np.unique(self.solution.cells, return_inverse=True, return_counts=True)
        given = self.reference.weights
        weights = (self.solution.volumes / counts[cell] if given is None else given) * self.inside
        return weights / weights.sum()

    def misses(self, velocity: Array) -> Array:
        """Reference less result, of shape (n, 3). Their squares add up to the mean square."""
        given = self.reference.velocity
        return np.where(np.isnan(given), 0, given - velocity) * np.sqrt(self.weights)[:, None]

    def link(self, case: Path, seen_from: Path | None = None) -> None:
        """A case that shares this one's mesh and fields, and writes only files of its own."""
        case.mkdir(parents=True)
        for path in self.folder.iterdir():
            if not re.fullmatch(staging.OUTPUT, path.name):
                target = os.path.relpath(path.resolve(), (seen_from or case).resolve())
                (case / path.name).symlink_to(target)

    def judged(self, case: Path) -> Solution:
        """The flow of a run that has ended. It raises `Failed` unless that is worth a cost."""
        if (outcome := verdict(case)[1]) != "converged":
            raise Failed(f"{self.name} {outcome}")
        solution = Solution.read(case)
        if not self.weights @ solution.energy >= LAMINAR * (self.weights @ self.solution.energy):
            raise Failed(f"{self.name} turned laminar")
        return solution

    def solve(self, closure: Closure, library: Path) -> Solution:
        """One run, apart from any search."""
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as name:
            self.link(Path(name, "case"))
            _run(closure, library, Path(name), self.name)
            return self.judged(Path(name, "case"))


def _run(closure: Closure, library: Path, folder: Path, subject: str) -> None:
    (folder / SOURCE).write_text(routine(closure), encoding="utf-8")
    programs.run(compiling(), folder, subject)
    programs.run(solving(library, "case"), folder, subject)


def converge(
    case: Path, reference: Reference, home: Path, library: Path, say: Callable[[str], None]
) -> Baseline:
    """It is kept in `home`, under a name that changes with the case or the reference's points."""
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        copy, key = staging.copy_case(case, Path(scratch))
        key += f"{library.name} {TOLERANCE} {PATIENCE}".encode()
        key += reference.points.tobytes() + bytes(reference.absent)
        baseline = Baseline(str(case), home / hashlib.sha256(key).hexdigest()[:16], reference)
        if not baseline.folder.is_dir():
            say(f"Converging {case} with k-omega SST.")
            staging.prepare(copy, baseline.name)
            _first_run(copy, reference, library, baseline.name)
            copy.rename(baseline.folder)
    outside = np.count_nonzero(~baseline.inside)
    if outside > len(reference.points) / 2:
        raise InputError(
            f"{outside:,} of the {len(reference.points):,} points of {reference.name} lie outside "
            f"the mesh of {case}; give them in the case's own coordinates"
        )
    if outside:
        say(f"Dropped {outside:,} points of {reference.name} that lie outside the mesh.")
    if np.linalg.norm(baseline.misses(baseline.solution.velocity)) > 0.6 * np.linalg.norm(
        baseline.misses(np.zeros(3))
    ):
        raise InputError(
            f"SST misses {reference.name} by over 60% in {case}; give each case its own "
            "reference, in the case's unit of velocity"
        )
    return baseline


def _first_run(copy: Path, reference: Reference, library: Path, subject: str) -> None:
    """It leaves the copy ready for runs that start from its result."""
    monitor = {
        "tolerance": TOLERANCE,
        "features": list(FEATURES),
        "absent": [int(axis) for axis in reference.absent],
        "points": reference.points.tolist(),
    }
    staging.set_run(copy, MOST_ITERATIONS, monitor | {"patience": 4 * PATIENCE})
    _run(SST, library, copy.parent, subject)
    iterations, outcome = verdict(copy)
    if outcome != "converged":
        raise InputError(
            f"{subject} {outcome} with k-omega SST itself, so no closure can be judged on it; "
            "try lower relaxation factors or more diffusive schemes"
        )
    solution = Solution.read(copy)
    monitor["cells"] = solution.cells.astype(int).tolist()
    monitor |= {"window": max(20, iterations // 20), "patience": PATIENCE, "growth": 10}
    staging.set_run(copy, max(1000, 10 * iterations), monitor)
