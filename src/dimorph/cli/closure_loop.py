"""`dimorph closure --openfoam`: train a closure with the solver in the loop."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dimorph.blackbox.external.runner import Runner
from dimorph.cli.common import say
from dimorph.cli.evolve import drive, explain_failure, say_how_it_ended
from dimorph.errors import InputError
from dimorph.io.overwriting import check_folder
from dimorph.io.table import ReadOptions, read_table
from dimorph.model.model import Model
from dimorph.report import terminal
from dimorph.report.closure_runs import score_findings, training_findings
from dimorph.report.findings import Findings
from dimorph.turbulence.flows import parse_mapping
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging
from dimorph.turbulence.openfoam.baseline import Baseline, converge
from dimorph.turbulence.openfoam.loop import Plan, loop_case
from dimorph.turbulence.openfoam.proof import CaseScore, held_on_finer_meshes, score
from dimorph.turbulence.openfoam.reference import QUANTITIES, Reference, read_reference

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

Pairs = Sequence[tuple[Path, Reference]]  # each case with its reference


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


def read_pairs(
    files: Sequence[Path], cases: Sequence[Path], reading: ReadOptions, mapping: Sequence[str]
) -> Pairs:
    if len(files) != len(cases):
        raise InputError(
            f"give a case once for each reference file, not {len(cases)} for {len(files)}: with "
            "--openfoam, or with --test-openfoam for a --test"
        )
    mapped = parse_mapping(mapping, QUANTITIES)
    references = [read_reference(read_table(path, reading), mapped) for path in files]
    return list(zip(cases, references, strict=True))


def _converged(pairs: Pairs, home: Path, library: Path) -> list[Baseline]:
    say(*(note for _, reference in pairs for note in reference.notes))
    return [converge(case, reference, home, library, say) for case, reference in pairs]


def show_scores(closure: Closure, pairs: Pairs) -> None:
    """For `dimorph predict`."""
    library = programs.library(say)
    with tempfile.TemporaryDirectory() as home:
        baselines = _converged(pairs, Path(home), library)
        scores = [score(closure, baseline, "test", library) for baseline in baselines]
    if failure := scores[0].failure:
        raise InputError(f"with this closure, {failure}")
    terminal.show(score_findings(scores))


def train(
    training: Pairs, tests: Pairs, plan: Plan, folder: Path, cluster: Cluster | None
) -> tuple[Model, Findings]:
    library = programs.library(say)
    baselines = _converged(training, folder / "baselines", library)
    tested = _converged(tests, folder / "baselines", library)  # so that a bad one is refused early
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
    scores: list[CaseScore] = []
    with suppress(KeyboardInterrupt):  # it ends the checks, and the closure is kept
        on_finer: list[CaseScore] = []
        if plan.finer and not stopped:
            model, on_finer = held_on_finer_meshes(model, baselines, library, say)
        guards = [share.baseline for share in case.objective.shares.values()][: -len(baselines)]
        roles = {} if stopped else {"guard": guards, "training": baselines, "test": tested}
        for role, cases in roles.items():
            scores += [score(Closure.of(model), baseline, role, library) for baseline in cases]
        scores += on_finer
    return model, training_findings(model, runner.search, case.objective, scores)
