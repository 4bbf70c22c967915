"""`dimorph closure --openfoam`: train a closure with the solver in the loop."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from dimorph.blackbox.external.runner import Runner
from dimorph.cli.common import say
from dimorph.cli.evolve import drive, explain_failure, say_how_it_ended
from dimorph.errors import InputError
from dimorph.io.overwriting import check_folder
from dimorph.model.model import Model
from dimorph.report.closure_runs import training_findings
from dimorph.report.findings import Findings
from dimorph.turbulence.openfoam import programs, staging
from dimorph.turbulence.openfoam.baseline import converge
from dimorph.turbulence.openfoam.loop import Plan, loop_case
from dimorph.turbulence.openfoam.reference import Reference

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster


def runs_folder(folder: Path | None, out: Path | None, cases: Sequence[Path], force: bool) -> Path:
    """With all that can be refused before any solver runs."""
    beside = out or Path("closure")
    folder = (folder or beside.with_name("-".join([*beside.stem.split(), "runs"]))).resolve()
    if unfit := re.search(r"""[\s"'$]""", str(folder)):
        raise InputError(
            f"OpenFOAM cannot run in {folder}, which holds {unfit[0]!r}; name another --folder"
        )
    for case in cases:
        if folder.is_relative_to(case.resolve()) and folder.parent != case.resolve():
            raise InputError(f"--folder must lie apart from the files of the case {case}")
        staging.needed_folders(case)
    # Only search/ has files removed, and that folder must prove itself by its journal.
    check_folder(folder, force or (folder / "baselines").is_dir())
    return folder


def train(
    cases: Sequence[Path],
    references: Sequence[Reference],
    plan: Plan,
    folder: Path,
    cluster: Cluster | None,
) -> tuple[Model, Findings]:
    if len(references) != len(cases):
        raise InputError(
            "give --openfoam CASE once for each reference file, not "
            f"{len(cases)} for {len(references)}"
        )
    library = programs.library(say)
    say(*(note for reference in references for note in reference.notes))
    baselines = [
        converge(path, reference, folder / "baselines", library, say)
        for path, reference in zip(cases, references, strict=True)
    ]
    case = loop_case(baselines, folder / "search", library, plan)
    with closing(Runner(case)) as runner:
        if runner.leader and runner.header and runner.header.solver != case.fingerprint():
            raise InputError(
                f"the runs in {folder} had other cases, references, variables or weights, so "
                "their costs do not hold; name another --folder"
            )
        stopped = drive(runner, cluster)
    if runner.search.best is None:
        explain_failure(runner, stopped)
    say_how_it_ended(runner, stopped)
    seconds = sum(run.seconds for run in runner.runs.values())
    model = case.model(runner.search, seconds, "interrupt" if stopped else "evaluations")
    return model, training_findings(model, runner.search, case.objective)
