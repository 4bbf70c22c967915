"""What a closure does in cases, beside SST; and whether it holds on finer meshes."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.io.files import PathLike
from dimorph.model.model import Model
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging, walls
from dimorph.turbulence.openfoam.baseline import Baseline, Solution, converge
from dimorph.turbulence.openfoam.objective import against_sst
from dimorph.turbulence.openfoam.reference import Reference
from dimorph.turbulence.tensors import Array

FINER_TRIES = 4  # closures of the front

Pairs = dict[str, tuple[float, float]]  # the closure's figure, and SST's


class CaseScore(NamedTuple):
    case: str
    role: str
    errors: Pairs  # the RMS error of each quantity of the reference
    walls: Pairs
    failure: str = ""


def beside_sst(baseline: Baseline, solution: Solution, role: str) -> CaseScore:
    """Returns the figures of a closure's flow, each paired with SST's."""

    def paired(ours: dict[str, float], sst: dict[str, float]) -> Pairs:
        return {name: (ours[name], sst[name]) for name in sst}

    errors = paired(baseline.rms(solution), baseline.rms(baseline.solution))
    at_walls = paired(walls.summary(solution.walls), walls.summary(baseline.solution.walls))
    return CaseScore(baseline.name, role, errors, at_walls)


def score(closure: Closure, baseline: Baseline, role: str) -> CaseScore:
    """Runs the closure in a case, and returns its figures or why it failed."""
    try:
        return beside_sst(baseline, baseline.solve(closure), role)
    except Failed as failure:
        return CaseScore(baseline.name, role, {}, {}, str(failure))


def solve_once(
    closure: Closure, case: Path, reference: Reference, say: programs.Say = programs.silent
) -> tuple[Baseline, Solution]:
    """Returns a case's baseline and its flow with the closure, and leaves no file behind."""
    with TemporaryDirectory() as home:
        baseline = converge(case, reference, Path(home), say)
        try:
            return baseline, baseline.solve(closure)
        except Failed as failure:
            raise InputError(f"with this closure, {failure}") from None


def solve(closure: Closure, case: PathLike, points: Mapping[str, ArrayLike]) -> Array:
    """Returns the converged velocity, (n, 3), at points that are given by some of x, y and z.

    It is NaN outside the mesh. The case is only read.
    """
    reference = Reference.of({axis: points[axis] for axis in "xyz" if axis in points})
    baseline, solution = solve_once(closure, Path(case), reference)
    return np.where(baseline.inside[:, None], solution.points.velocity, np.nan)


def finer(baseline: Baseline) -> Baseline:
    """Returns the same case with each cell halved each way, converged from the coarse flow."""
    coarse = baseline.folder.resolve()
    with TemporaryDirectory(dir=coarse.parent) as scratch:
        case = shutil.copytree(coarse, Path(scratch, "case"), symlinks=True)
        programs.run(["refineMesh", "-overwrite"], case, baseline.name)
        # The latest fields are of the coarse mesh, so mapFields is to write them anew.
        for field in filter(Path.is_file, [*staging.times(case)[-1].iterdir()]):
            field.unlink()
        mapping = ["mapFields", str(coarse), "-consistent", "-sourceTime", "latestTime"]
        programs.run(mapping, case, baseline.name)
        name = f"{baseline.name} on a finer mesh"
        return converge(case, baseline.reference, coarse.parent, name=name)


def held_on_finer_meshes(
    model: Model, baselines: Sequence[Baseline], say: programs.Say
) -> tuple[Model, list[CaseScore]]:
    """Returns the model with a choice that holds on finer meshes, and its scores there.

    A coarse mesh can damp an instability. So the choice moves to shorter closures, until one
    converges on every finer mesh, and costs no more there than SST.
    """
    refined = []
    for baseline in baselines:
        say(f"Refining the mesh of {baseline.name}.")
        try:
            refined.append(finer(baseline))
        except InputError as error:
            say(f"Warning: the closure is not checked there: {error}.")
    # The shortest closure, at index 0, is not tried: it is what remains if no other holds.
    for index in range(model.chosen, 0, -1)[:FINER_TRIES]:
        size = model.front[index].size
        try:
            runs = [(fine, fine.solve(Closure.of(model, size))) for fine in refined]
        except Failed as failure:
            say(f"With the closure of size {size}, {failure}.")
            continue
        costs = [np.sum(against_sst(fine, 1).errors(flow) ** 2) for fine, flow in runs]
        if sum(costs) <= len(costs):  # SST costs 1 in each case
            return replace(model, chosen=index), [beside_sst(*run, "finer") for run in runs]
        say(f"On the finer meshes, the closure of size {size} is worse than SST.")
    say("Warning: no closure held on the finer meshes, so the shortest is chosen.")
    return replace(model, chosen=0), []
