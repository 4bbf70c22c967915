"""`dimorph evolve`: evolve formulas with a solver as the judge."""

from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import option, say
from dimorph.errors import InputError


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
        option(None, "Go on although the template or command changed.", "--same-solver"),
    ] = False,
    report: Annotated[Path | None, common.results_option("FILE", "Write an HTML page.")] = None,
    force: common.Force = False,
    as_json: common.AsJson = False,
) -> None:
    """Evolve formulas with your own solver as the judge. Run it again to go on."""
    from dimorph.blackbox.external.case import read_case
    from dimorph.parallel.threads import thread_count

    case = read_case(
        case_file,
        arguments or (),
        runs=runs,
        jobs=None if jobs is None else thread_count(jobs),
        seed=seed,
        folder=folder and str(folder.resolve()),  # or None, if it is not given
    )
    results = common.ResultFlags(reports=[report] if report else None, force=force, as_json=as_json)
    results.check(case_file, *map(Path, case.inputs))
    if report and report.resolve().is_relative_to(case.template):
        raise InputError(f"cannot write {report}: the template must not change")
    from dimorph.cli.running import deliver
    from dimorph.cli.solver_loop import run_case
    from dimorph.report.search_findings import search_findings

    runner, _ = run_case(case, common.cluster_for(context, scheduler), force, same_solver)
    findings = search_findings(runner.search, f"Formulas for {case_file.name}")
    deliver(None, [findings], results)
    say(f"It is in {runner.source_file('chosen')}, and the best in {runner.source_file('best')}.")
