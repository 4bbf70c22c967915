"""A case that has converged with k-ω SST, from which every run of a closure starts."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging
from dimorph.turbulence.openfoam.export import FEATURES, LIBRARY, SST, routine
from dimorph.turbulence.openfoam.programs import Say, silent
from dimorph.turbulence.openfoam.reference import Reference
from dimorph.turbulence.tensors import Array

TOLERANCE = 2e-4  # of the change of U between two comparisons, which the monitor makes
MOST_ITERATIONS = 20_000  # of the baseline
WINDOW = 20  # the fewest iterations between two comparisons
PATIENCE = 8  # comparisons without progress, after which a run has stalled
LAMINAR = 0.05  # of the baseline's k
UNLIKE = 0.6  # a relative error of SST that shows a reference to be of another flow
GROWTH = 10  # of the greatest speed, at which a run has diverged
LONGEST, LONGEST_OVER_SST = 1000, 10  # iterations of a run; it may take the more of the two
SOURCE = "closure.c"


# A run's flow at each point of the reference, as monitor.H writes it. Outside the mesh, cell is -1.
_SAMPLE = np.dtype(
    [(name, float) for name in ("cell", "volume", "energy")]
    + [("velocity", float, 3), ("gradient", float, (3, 3))]
    + [(name, float) for name in ("time_scale", *FEATURES)]
)
Solution = np.recarray


def _read(folder: Path) -> Solution:
    return np.rec.fromfile(folder / "samples.bin", _SAMPLE)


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
        return _read(self.folder)

    @cached_property
    def inside(self) -> np.ndarray:
        return self.solution.cell >= 0

    @cached_property
    def weights(self) -> Array:
        """By default, the points in a cell share its volume, so clustered points count less."""
        _, cell, counts = np.unique(self.solution.cell, return_inverse=True, return_counts=True)
        given = self.reference.weights
        weights = (self.solution.volume / counts[cell] if given is None else given) * self.inside
        return weights / weights.sum()

    def misses(self, velocity: Array) -> Array:
        """Reference less result, of shape (n, 3). Their squares add up to the mean square."""
        given = self.reference.velocity
        return np.where(np.isnan(given), 0, given - velocity) * np.sqrt(self.weights)[:, None]

    def rms(self, velocity: Array) -> float:
        return float(np.linalg.norm(self.misses(velocity)))

    def link(self, case: Path, seen_from: Path | None = None) -> None:
        """A case that shares this one's mesh and fields, and writes only files of its own."""
        case.mkdir(parents=True, exist_ok=True)
        for path in self.folder.iterdir():
            if not re.fullmatch(staging.OUTPUT, path.name) and not (case / path.name).is_symlink():
                target = os.path.relpath(path.resolve(), (seen_from or case).resolve())
                (case / path.name).symlink_to(target)

    def judged(self, case: Path) -> Solution:
        """The flow of a run that has ended. It raises `Failed` unless that is worth a cost."""
        if (outcome := verdict(case)[1]) != "converged":
            raise Failed(f"{self.name} {outcome}")
        solution = _read(case)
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
    case: Path, reference: Reference, home: Path, library: Path, say: Say = silent
) -> Baseline:
    """It is kept in `home`, under a name that changes with the case or the reference's points."""
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        copy, content = staging.copy_case(case, Path(scratch))
        key = programs.short_digest(
            content, library.name, reference.points.tobytes(), reference.absent
        )
        baseline = Baseline(str(case), home / key, reference)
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
    if baseline.rms(baseline.solution.velocity) > UNLIKE * baseline.rms(np.zeros(3)):
        raise InputError(
            f"SST misses {reference.name} by over {UNLIKE:.0%} in {case}; give each case its own "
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
    solution = _read(copy)
    monitor["cells"] = solution.cell.astype(int).tolist()
    monitor |= {"window": max(WINDOW, iterations // WINDOW), "patience": PATIENCE, "growth": GROWTH}
    staging.set_run(copy, max(LONGEST, LONGEST_OVER_SST * iterations), monitor)
