"""A case that has converged with k-ω SST, from which every run of a closure starts."""

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.io.overwriting import make_folder
from dimorph.turbulence.model import SST, Closure
from dimorph.turbulence.openfoam import programs, staging, walls
from dimorph.turbulence.openfoam.export import FEATURES, LIBRARY, routine
from dimorph.turbulence.openfoam.reference import COLUMNS, PRESSURE, Reference
from dimorph.turbulence.tensors import Array

TOLERANCE = 2e-4  # of the change of U between two comparisons, which the monitor makes
MOST_ITERATIONS = 20_000  # of the baseline
WINDOW = 20  # the fewest iterations between two comparisons
PATIENCE = 8  # comparisons without progress, after which a run has stalled
FIRST_PATIENCE = 32  # the same for the baseline, which may start far from its solution
CELLS_FOR_PATIENCE = 4  # across a fine mesh, for each such comparison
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


class Solution(NamedTuple):
    points: np.recarray  # of the reference
    cells: np.recarray  # some from all over the mesh
    walls: walls.Faces

    @property
    def energy(self) -> float:
        """The turbulent energy in the sampled cells."""
        return self.cells.volume @ self.cells.energy


def verdict(folder: Path) -> tuple[int, str]:
    """Returns a run's count of iterations, and "converged" or what it did instead."""
    if not (path := folder / "verdict.txt").is_file():
        return 0, "did not converge"
    count, word = path.read_text("ascii").split()
    return int(count), word


def commands(*cases: str) -> list[list[str]]:
    """Returns the commands that compile a run's source, and then solve the cases beside it."""
    compiling = [
        programs.c_compiler(),
        "-O1",
        "-shared",
        "-fPIC",
        f"-I{LIBRARY}",
        SOURCE,
        "-o",
        staging.CLOSURE,
        "-lm",
    ]
    library = f'"{programs.library()}"'
    return [compiling, *(["simpleFoam", "-case", case, "-lib", library] for case in cases)]


@dataclass(frozen=True)
class Baseline:
    """A case that SST has solved, with the reference that a closure's flow is compared with."""

    name: str  # the case, as the user gave it
    folder: Path
    reference: Reference

    def read(self, case: Path) -> Solution:
        """Returns the flow that the monitor has written in a case's folder."""
        samples: Any = np.rec.fromfile(case / "samples.bin", _SAMPLE)
        count = len(self.reference.points)  # these come first, and then the sampled cells
        return Solution(
            samples[:count], samples[count:], np.rec.fromfile(case / "walls.bin", walls.FACE)
        )

    @cached_property
    def solution(self) -> Solution:
        """The flow with SST."""
        return self.read(self.folder)

    @property
    def inside(self) -> np.ndarray:
        """Which of the reference's points lie in the mesh."""
        return self.solution.points.cell >= 0

    @cached_property
    def weights(self) -> Array:
        """The weight of each value of the reference. Those of a column add up to 1, if it has any.

        By default, the velocities in a cell share its volume, so clustered points count less.
        """
        points, given = self.solution.points, self.reference.weights
        # counts[cell] is, for each point, how many points lie in its cell.
        _, cell, counts = np.unique(points.cell, return_inverse=True, return_counts=True)
        # `reference.given` marks the values there are, and `given` holds the user's weights.
        weights = self.reference.given * (1.0 if given is None else given[:, None])
        shares = points.volume / counts[cell] if given is None else 1
        weights[:, COLUMNS["velocity"]] *= (self.inside * shares)[:, None]
        return weights / np.where(weights.any(axis=0), weights.sum(axis=0), 1)

    def weighted(self, values: Array) -> Array:
        """Returns values whose squares add up to each column's mean square.

        A pressure counts from its mean.
        """
        values = np.where(self.weights > 0, values, 0)
        values[:, PRESSURE] -= self.weights[:, PRESSURE] @ values[:, PRESSURE]
        return values * np.sqrt(self.weights)

    @property
    def sizes(self) -> Array:
        """The RMS of each column of the reference."""
        return np.linalg.norm(self.weighted(self.reference.values), axis=0)

    def measured(self, solution: Solution) -> Array:
        """Returns what that flow has in the places of the reference's values."""
        at_walls = walls.at_points(solution.walls, self.reference)
        return np.column_stack([solution.points.velocity, at_walls])

    def misses(self, solution: Solution) -> Array:
        """Returns the reference less that flow, weighted."""
        return self.weighted(self.reference.values - self.measured(solution))

    def rms(self, solution: Solution) -> dict[str, float]:
        """Returns the error of each quantity of the reference."""
        misses = self.misses(solution)
        return {
            name: float(np.linalg.norm(misses[:, COLUMNS[name]]))
            for name in self.reference.quantities
        }

    def link(self, case: Path, seen_from: Path) -> None:
        """Makes a case that shares this one's mesh and fields, and writes only files of its own.

        Its links are relative, and hold in a copy of the case at `seen_from`.
        """
        case.mkdir(parents=True, exist_ok=True)
        for path in self.folder.iterdir():
            link = case / path.name
            if not re.fullmatch(staging.OUTPUT, path.name) and not link.is_symlink():
                link.symlink_to(os.path.relpath(path.resolve(), seen_from.resolve()))

    def judged(self, case: Path) -> Solution:
        """Returns the flow of a run that has ended, or raises `Failed` if it has no cost."""
        if (outcome := verdict(case)[1]) != "converged":
            raise Failed(f"{self.name} {outcome}")
        solution = self.read(case)
        if not solution.energy >= LAMINAR * self.solution.energy:  # so NaN fails too
            raise Failed(f"{self.name} turned laminar")
        return solution

    def run(self, closure: Closure, case: Path) -> None:
        """Compiles the closure beside the case, and solves the case with it."""
        (case.parent / SOURCE).write_text(routine(closure), encoding="utf-8")
        for command in commands(case.name):
            programs.run(command, case.parent, self.name)

    def solve(self, closure: Closure) -> Solution:
        """Returns the flow with this closure, from a run apart from any search."""
        with TemporaryDirectory(dir=self.folder.parent) as scratch:
            case = Path(scratch, "case")
            self.link(case, case)
            self.run(closure, case)
            return self.judged(case)


def converge(
    case: Path,
    reference: Reference,
    home: Path,
    say: programs.Say = programs.silent,
    name: str = "",
) -> Baseline:
    """Returns the case's baseline, which is solved unless `home` already holds it.

    Its folder there has a name that changes with the case or the reference's points.
    """
    library = programs.library(say)
    name = name or str(case)
    make_folder(home)
    with TemporaryDirectory(dir=home) as scratch:
        copy, content = staging.copy_case(case, Path(scratch))
        points = reference.points.tobytes()
        folder = home / programs.short_digest(content, library.name, points, reference.absent)
        if not folder.is_dir():
            say(f"Converging {name} with k-omega SST.")
            _first_run(Baseline(name, copy, reference))
            copy.rename(folder)
    baseline = Baseline(name, folder, reference)
    _check_match(baseline, say)
    return baseline


def _check_match(baseline: Baseline, say: programs.Say) -> None:
    """Raises an error unless the reference is of this case, and in its units."""
    reference, case = baseline.reference, baseline.name
    if not len(baseline.solution.walls):
        raise InputError(f"{case} has no patch of the type wall, which k-omega SST needs")
    velocity = COLUMNS["velocity"]
    # A point must be in the mesh unless it gives only quantities at a wall.
    in_flow = reference.given[:, velocity].any(axis=1) | ~reference.given.any(axis=1)
    outside = np.count_nonzero(in_flow & ~baseline.inside)
    if outside > in_flow.sum() / 2:
        raise InputError(
            f"{outside:,} of the {in_flow.sum():,} points of {reference.name} lie outside "
            f"the mesh of {case}; give them in the case's own coordinates"
        )
    if outside:
        say(f"Dropped {outside:,} points of {reference.name} that lie outside the mesh.")
    errors = baseline.rms(baseline.solution)
    speed = np.linalg.norm(baseline.sizes[velocity])
    if "wall_pressure" in errors and not baseline.sizes[PRESSURE]:
        raise InputError(f"{reference.name} needs different pressures at two points or more")
    # At a wall, SST itself may miss by more than the value, as with a bubble's length.
    if (error := errors.get("velocity", 0)) > UNLIKE * speed:
        raise InputError(
            f"SST misses the velocity of {reference.name} by {error / speed:.0%} in {case}; give "
            "each case its own reference, in the case's units"
        )


def _first_run(baseline: Baseline) -> None:
    """Solves the case with SST, and leaves its folder ready for runs that start from there."""
    copy, reference = baseline.folder, baseline.reference
    monitor = {
        "tolerance": TOLERANCE,
        "features": list(FEATURES),
        "absent": list(map(int, reference.absent)),
        "points": reference.points.tolist(),
    }
    staging.prepare(copy, baseline.name)
    staging.set_run(copy, MOST_ITERATIONS, monitor | {"patience": FIRST_PATIENCE})
    baseline.run(SST, copy)
    iterations, outcome = verdict(copy)
    if outcome != "converged":
        raise InputError(
            f"{baseline.name} {outcome} with k-omega SST itself, so no closure can be judged on "
            "it; try lower relaxation factors or more diffusive schemes"
        )
    # Later runs are told the cell of each point.
    monitor["cells"] = baseline.solution.points.cell.astype(int).tolist()
    # A case that came converged took few iterations, so the size of its mesh counts too.
    across = math.isqrt(staging.cell_count(copy, "constant"))  # as if the mesh were a square
    patience = max(PATIENCE, across // CELLS_FOR_PATIENCE)
    monitor |= {"window": max(WINDOW, iterations // WINDOW), "patience": patience, "growth": GROWTH}
    longest = max(LONGEST, LONGEST_OVER_SST * iterations, LONGEST_FOR_A_CELL * across)
    staging.set_run(copy, longest, monitor)
