"""`dimorph evolve`: evolve formulas with a solver as the judge."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dimorph.cli import common
from dimorph.cli.common import option, say
from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.blackbox.history import Candidate


def evolve(
    context: typer.Context,
    case_file: Annotated[Path, typer.Argument(metavar="CASE", help="The case, in TOML.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="Added to the end of the solver's command.")
    ] = None,
    runs: Annotated[int | None, option("N", "Solver runs in all, with those on disk.")] = None,
    jobs: Annotated[int | None, option("N", "Runs at once. Default: one for each core.")] = None,
    scheduler: common.Scheduler = None,
    seed: Annotated[int | None, option("N", "Default: a random one, which is printed.")] = None,
    folder: Annotated[Path | None, option("PATH", "Where the runs are kept.")] = None,
    same_solver: Annotated[
        bool,
        common.named_option("--same-solver", "Go on although the template or command changed."),
    ] = False,
    report: common.Report = None,
    force: common.Force = False,
    as_json: common.AsJson = False,
) -> None:
    """Evolve formulas with your own solver as the judge. Run it again to go on."""
    from dimorph.blackbox.external.case import read_case
    from dimorph.io.overwriting import REPORT, check_outputs
    from dimorph.parallel.threads import thread_count

    case = read_case(
        case_file,
        arguments or (),
        runs=runs,
        jobs=None if jobs is None else thread_count(jobs),
        seed=seed,
        folder=folder and str(folder.resolve()),
    )
    check_outputs([(report, REPORT)], [case_file, *map(Path, case.inputs)], force)
    if report and report.resolve().is_relative_to(case.template):
        raise InputError(f"cannot write {report}: the template must not change")
    from dimorph.cli.solver_loop import run_case

    runner, _ = run_case(case, common.cluster_for(context, scheduler), force, same_solver)
    search = runner.search
    assert search.best and search.chosen
    if as_json:
        facts = _facts(search.best) | {
            "runs": search.told,
            "failed": search.failed,
            "seed": search.seed,
            "chosen": _facts(search.chosen),
            "front": list(map(_facts, search.front)),
        }
        print(json.dumps(facts, indent=2))
    if report or not as_json:
        from dimorph.report import saving, terminal
        from dimorph.report.search_findings import search_findings

        findings = search_findings(search, f"Formulas for {case_file.name}")
        if not as_json:
            terminal.show(findings)
        if report:
            saving.write_report(report, [findings])
            say(f"Wrote the report to {report}.")
    say(f"It is in {runner.source_file('chosen')}, and the best in {runner.source_file('best')}.")


def _facts(candidate: "Candidate") -> dict[str, Any]:
    """Returns what `--json` prints of a candidate. A long bias is left out."""
    from dimorph.blackbox.bias import KEPT

    bias = candidate.bias if len(candidate.bias or ()) <= KEPT else None
    return {
        "formulas": candidate.texts,
        "cost": candidate.cost,
        "bias": bias,
        "size": candidate.size,
    }
