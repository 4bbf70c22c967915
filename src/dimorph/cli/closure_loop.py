"""`dimorph closure --openfoam`: train a closure with the solver in the loop."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dimorph.cli.closure_flags import BasisFlags, LoopFlags
from dimorph.cli.common import ResultFlags, SearchFlags, say
from dimorph.cli.running import deliver
from dimorph.cli.solver_loop import run_case
from dimorph.errors import InputError
from dimorph.io.overwriting import check_folder, make_folder
from dimorph.io.table import ReadOptions, read_table
from dimorph.model.model import Run
from dimorph.model.result import Result
from dimorph.options import Options
from dimorph.parallel.threads import thread_count
from dimorph.report import terminal
from dimorph.report.closure_findings import score_findings, training_findings
from dimorph.settings import whole_number
from dimorph.turbulence.flows import parse_mapping
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, proof, staging
from dimorph.turbulence.openfoam.baseline import converge
from dimorph.turbulence.openfoam.guard import guards
from dimorph.turbulence.openfoam.loop import loop_case
from dimorph.turbulence.openfoam.objective import against_sst
from dimorph.turbulence.openfoam.plan import Plan
from dimorph.turbulence.openfoam.reference import QUANTITIES, Reference, read_reference
from dimorph.turbulence.tensors import BY_COEFFICIENT

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

MARK = ".dimorph-closure"  # an empty file, by which the command knows its own folder
MOST_WEIGHT = 1e6  # of a case
Pairs = Sequence[tuple[Path, Reference]]  # each case with its reference


def plan_of(
    tensors: list[str],
    invariants: list[str],
    basis: BasisFlags,
    loop: LoopFlags,
    search: SearchFlags,
) -> Plan:
    """Returns what the options ask of a search in the loop."""
    listed = re.findall(r"[^,\s]+", " ".join(basis.features or ()))
    # Unless the template says otherwise, g1 is that of Boussinesq's closure, b = -0.09*T1.
    template = {"g1": "-0.09"} if loop.template else {}
    for equation in filter(str.strip, (loop.template or "").split(";")):
        left, _, right = map(str.strip, equation.partition("="))
        if left not in BY_COEFFICIENT:
            raise InputError("--template takes some of g1 to g10 and gk, as in 'g2 = a; gk = b'")
        template[left] = right
    return Plan(
        tensors,
        invariants,
        [name for name in listed if name != "none"] if listed else None,
        not basis.no_production,
        list(map(Closure.load, loop.guess or ())),
        template,
        Options(operators=search.operators, max_size=search.max_size, settings=loop.preset),
        # None and 0 need no check.
        search.seed and whole_number("--seed", search.seed, 0, 2**63 - 1),
        whole_number("--runs", loop.runs, 1),
        None if search.jobs == -1 else thread_count(search.jobs),
    )


def read_pairs(
    files: Sequence[Path], cases: Sequence[Path], reading: ReadOptions, mapping: Sequence[str]
) -> Pairs:
    """Returns each case, checked, with the reference from its file."""
    if len(files) != len(cases):
        raise InputError(
            f"give a case once for each reference file, not {len(cases)} for {len(files)}: with "
            "--openfoam, or with --test-openfoam for a --test"
        )
    mapped = parse_mapping(mapping, QUANTITIES)
    references = [read_reference(read_table(path, reading), mapped) for path in files]
    for case in cases:
        staging.needed_folders(case)
    say(*(note for reference in references for note in reference.notes))
    return list(zip(cases, references, strict=True))


def show_scores(closure: Closure, pairs: Pairs) -> None:
    """Runs a closure in the cases and prints its figures beside SST's, for `dimorph predict`."""
    runs = [proof.solve_once(closure, *pair, say) for pair in pairs]
    terminal.show(score_findings([proof.beside_sst(*run, "test") for run in runs]))


def _claim_folder(folder: Path | None, results: ResultFlags, pairs: Pairs) -> Path:
    """Makes the folder for the baselines and the runs, unless it is unfit or someone else's.

    Files are only ever removed in its `search`, which must prove itself by its journal.
    """
    # By default, the model "my fit.json" gets the folder "my-fit-runs" beside it.
    beside = results.out or Path("closure")
    folder = (folder or beside.with_name("-".join([*beside.stem.split(), "runs"]))).resolve()
    if unfit := re.search(r"""[\s"'$]""", str(folder)):
        raise InputError(
            f"OpenFOAM cannot run in {folder}, which holds {unfit[0]!r}; name another --folder"
        )
    for case, _ in pairs:
        if folder.is_relative_to(case.resolve()) and folder.parent != case.resolve():
            raise InputError(f"--folder must lie apart from the files of the case {case}")
    check_folder(folder, results.force or (folder / MARK).exists())
    programs.library(say)  # without OpenFOAM, no folder is left behind
    make_folder(folder)
    (folder / MARK).touch()
    return folder


def train(
    training: Pairs,
    tests: Pairs,
    plan: Plan,
    flags: LoopFlags,
    results: ResultFlags,
    cluster: Cluster | None,
) -> None:
    """Trains a closure on the training cases, scores it on all, and delivers the result."""
    weights = flags.case_weight or [1.0] * len(training)
    if len(weights) != len(training) or not all(0 < weight <= MOST_WEIGHT for weight in weights):
        raise InputError("give --case-weight once for each --openfoam, as a positive number")
    if not 0 <= flags.channel_weight <= 100:
        raise InputError(f"--channel-weight must be from 0 to 100, not {flags.channel_weight}")
    folder = _claim_folder(flags.folder, results, [*training, *tests])
    home = folder / "baselines"
    baselines = [converge(*pair, home, say) for pair in training]
    tested = [converge(*pair, home, say) for pair in tests]  # so that a bad one is refused early
    user_flows = list(map(against_sst, baselines, np.divide(weights, sum(weights))))
    guard_flows = list(guards(home, flags.channel_weight)) if flags.channel_weight else []
    case = loop_case(user_flows, guard_flows, plan, folder / "search")
    runner, stopped = run_case(case, cluster)
    search = runner.search
    seconds = sum(run.seconds for run in runner.runs.values())
    stop = "interrupt" if stopped else "evaluations"
    # The run has no unseen rows and no history.
    model = case.model(search, Run(search.told, seconds, stop, 0, ()))
    scores: list[proof.CaseScore] = []
    roles = {"guard": [s.baseline for s in guard_flows], "training": baselines, "test": tested}
    with suppress(KeyboardInterrupt):  # it ends the checks, and the closure is kept
        if not stopped:
            if model.chosen and not flags.no_finer:
                model, scores = proof.held_on_finer_meshes(model, baselines, say)
            closure = Closure.of(model)
            # These go before any scores on the finer meshes.
            scores[:0] = [proof.score(closure, b, role) for role in roles for b in roles[role]]
    deliver(Result.of(model), [training_findings(model, search, case.judge, scores)], results)
