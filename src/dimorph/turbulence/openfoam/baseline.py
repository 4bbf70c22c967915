"""A case that has converged with k-ω SST, from which every run of a closure starts."""

from __future__ import annotations

import math
import os
import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging, walls
from dimorph.turbulence.openfoam.export import FEATURES, LIBRARY, SST, routine
from dimorph.turbulence.openfoam.programs import Say, silent
from dimorph.turbulence.openfoam.reference import COLUMNS, MEASURED, VELOCITY, Reference
from dimorph.turbulence.tensors import Array

TOLERANCE = 2e-4  # of the change of U between two comparisons, which the monitor makes
MOST_ITERATIONS = 20_000  # of the baseline
WINDOW = 20  # the fewest iterations between two comparisons
PATIENCE = 8  # comparisons without progress, after which a run has stalled
LAMINAR = 0.05  # of the baseline's k
UNLIKE = 0.6  # a relative error of SST that shows a velocity to be of another flow
GROWTH = 10  # of the greatest speed, at which a run has diverged
LONGEST, LONGEST_OVER_SST = 1000, 10  # iterations of a run; it may take the most of the three
LONGEST_FOR_A_CELL = 40  # across the mesh
SOURCE = "closure.c"


# A run's flow at each point of the reference, as monitor.H writes it. Outside the mesh, cell is -1.
_SAMPLE = np.dtype(
    [(name, float) for name in ("cell", "volume", "energy")]
    + [("velocity", float, 3), ("gradient", float, (3, 3))]
    + [(name, float) for name in ("time_scale", *FEATURES)]
)
_PRESSURE = MEASURED.index("wall_pressure")


class Solution(NamedTuple):
    points: np.recarray  # of the reference
    cells: np.recarray  # some from all over the mesh
    walls: walls.Faces

    @classmethod
    def read(cls, folder: Path, count: int) -> Solution:
        samples: Any = np.rec.fromfile(folder / "samples.bin", _SAMPLE)
        return cls(
            samples[:count], samples[count:], np.rec.fromfile(folder / "walls.bin", walls.FACE)
        )

    @property
    def energy(self) -> float:
        return float(self.cells.volume @ self.cells.energy)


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
        return Solution.read(self.folder, len(self.reference.points))

    @cached_property
    def inside(self) -> np.ndarray:
        return self.solution.points.cell >= 0

    @cached_property
    def weights(self) -> Array:
        """Of each value of the reference. Those of a column add up to 1, if it has any.

        By default, the velocities in a cell share its volume, so clustered points count less.
        """
        points, given = self.solution.points, self.reference.weights
        weights = self.reference.given * (1.0 if given is None else given[:, None])
        weights[:, : len(VELOCITY)] *= self.inside[:, None]
        if given is None:
            _, cell, counts = np.unique(points.cell, return_inverse=True, return_counts=True)
            weights[:, : len(VELOCITY)] *= (points.volume / counts[cell])[:, None]
        return weights / np.where(weights.any(axis=0), weights.sum(axis=0), 1)

    @property
    def sizes(self) -> Array:
        """The RMS of each column of the reference."""
        return np.linalg.norm(self._weighted(self.reference.values), axis=0)

    def measured(self, solution: Solution | None = None) -> Array:
        """What that flow, or else SST's, has in the places of the reference's values."""
        points, _, faces = solution or self.solution
        return np.column_stack([points.velocity, walls.at_points(faces, self.reference)])

    def levelled(self, values: Array) -> Array:
        """Their pressures less the mean, since only differences of pressure have a meaning."""
        weights = self.weights[:, _PRESSURE]
        pressures = np.nan_to_num(values[:, _PRESSURE])
        return np.where(weights > 0, pressures - weights @ pressures, 0)

    def _weighted(self, values: Array) -> Array:
        values = np.where(self.weights > 0, values, 0)
        values[:, _PRESSURE] = self.levelled(values)
        return values * np.sqrt(self.weights)

    def misses(self, solution: Solution) -> Array:
        """Reference less result. The squares of a column add up to its mean square."""
        return self._weighted(self.reference.values - self.measured(solution))

    def rms(self, solution: Solution) -> dict[str, float]:
        """The error of each quantity of the reference."""
        misses, names = self.misses(solution), self.reference.quantities
        return {name: float(np.linalg.norm(misses[:, COLUMNS[name]])) for name in names}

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
        solution = Solution.read(case, len(self.inside))
        if not solution.energy >= LAMINAR * self.solution.energy:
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
    _check_match(baseline, say)
    return baseline


def _check_match(baseline: Baseline, say: Say) -> None:
    """That the reference is of this case, and in its units."""
    reference, case = baseline.reference, baseline.name
    if not len(baseline.solution.walls):
        raise InputError(f"{case} has no patch of the type wall, which k-omega SST needs")
    in_flow = reference.given[:, COLUMNS["velocity"]].any(axis=1) | ~reference.given.any(axis=1)
    outside = np.count_nonzero(in_flow & ~baseline.inside)
    if outside > in_flow.sum() / 2:
        raise InputError(
            f"{outside:,} of the {in_flow.sum():,} points of {reference.name} lie outside "
            f"the mesh of {case}; give them in the case's own coordinates"
        )
    if outside:
        say(f"Dropped {outside:,} points of {reference.name} that lie outside the mesh.")
    for name, error in baseline.rms(baseline.solution).items():
        size = np.linalg.norm(baseline.sizes[COLUMNS[name]])
        if not size:
            raise InputError(f"{reference.name} needs different pressures at two points or more")
        # At a wall, SST itself may miss by more than the value, as with a bubble's length.
        if error > UNLIKE * size and name == "velocity":
            raise InputError(
                f"SST misses the {name} of {reference.name} by {error / size:.0%} in {case}; give "
                "each case its own reference, in the case's units"
            )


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
    monitor["cells"] = Solution.read(copy, len(reference.points)).points.cell.astype(int).tolist()
    monitor |= {"window": max(WINDOW, iterations // WINDOW), "patience": PATIENCE, "growth": GROWTH}
    # A case that came converged took few iterations, so the size of its mesh counts too.
    across = math.isqrt(staging.cell_count(copy, "constant"))
    longest = max(LONGEST, LONGEST_OVER_SST * iterations, LONGEST_FOR_A_CELL * across)
    staging.set_run(copy, longest, monitor)
