"""What a closure does in cases, beside SST; and whether it holds on finer meshes."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.model.model import Model
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging, walls
from dimorph.turbulence.openfoam.baseline import Baseline, Solution, converge
from dimorph.turbulence.openfoam.objective import Share
from dimorph.turbulence.openfoam.programs import Say

FINER_TRIES = 4  # closures of the front


Pairs = dict[str, tuple[float, float]]  # the closure's figure, and SST's


class CaseScore(NamedTuple):
    case: str
    role: str
    errors: Pairs  # the RMS error of each quantity of the reference
    walls: Pairs
    failure: str = ""


def score(closure: Closure, baseline: Baseline, role: str, library: Path) -> CaseScore:
    try:
        return _beside_sst(baseline.solve(closure, library), baseline, role)
    except Failed as failure:
        return CaseScore(baseline.name, role, {}, {}, str(failure))


def _beside_sst(solution: Solution, baseline: Baseline, role: str) -> CaseScore:
    def paired(figures: Callable[[Solution], dict[str, float]]) -> Pairs:
        ours, sst = figures(solution), figures(baseline.solution)
        return {name: (ours[name], sst[name]) for name in sst}

    at_walls = paired(lambda flow: walls.summary(flow.walls))
    return CaseScore(baseline.name, role, paired(baseline.rms), at_walls)


def finer(baseline: Baseline, library: Path) -> Baseline:
    """The same case with each cell halved each way, converged from the coarse flow."""
    coarse, latest = baseline.folder, staging.times(baseline.folder)[-1]
    with tempfile.TemporaryDirectory(dir=coarse.parent) as scratch:
        case = Path(shutil.copytree(coarse, Path(scratch, "case"), symlinks=True))
        programs.run(["refineMesh", "-overwrite"], case, baseline.name)
        for field in [path for path in (case / latest.name).iterdir() if path.is_file()]:
            field.unlink()
        mapping = ["mapFields", str(coarse.resolve()), "-consistent", "-sourceTime", "latestTime"]
        programs.run(mapping, case, baseline.name)
        fine = converge(case, baseline.reference, coarse.parent, library)
    return replace(fine, name=f"{baseline.name} on a finer mesh")


def held_on_finer_meshes(
    model: Model, baselines: Sequence[Baseline], library: Path, say: Say
) -> tuple[Model, list[CaseScore]]:
    """A coarse mesh can damp an instability. So the choice moves to shorter closures, until one
    converges on every finer mesh, and costs no more there than SST.
    """
    shares = []
    for baseline in baselines:
        say(f"Refining the mesh of {baseline.name}.")
        try:
            shares.append(Share.of(finer(baseline, library), 1 / len(baselines)))
        except InputError as error:
            say(f"Warning: the closure is not checked on a finer mesh of {baseline.name}: {error}.")
    for index in range(model.chosen, -1, -1)[:FINER_TRIES]:
        size = model.front[index].size
        try:
            solutions = [s.baseline.solve(Closure.of(model, size), library) for s in shares]
        except Failed as failure:
            say(f"With the closure of size {size}, {failure}.")
            continue
        pairs = list(zip(shares, solutions, strict=True))
        cost = sum(np.sum(s.flattened(s.baseline.misses(flow)) ** 2) for s, flow in pairs)
        if cost <= len(shares) / len(baselines):
            scores = [_beside_sst(flow, share.baseline, "finer") for share, flow in pairs]
            return replace(model, chosen=index), scores
        say(f"On the finer meshes, the closure of size {size} is worse than SST.")
    say("Warning: no closure held on the finer meshes, so the shortest is chosen.")
    return replace(model, chosen=0), []
