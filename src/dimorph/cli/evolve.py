"""`dimorph evolve`: evolve formulas with a solver as the judge."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from dimorph.cli import common
from dimorph.cli.common import say
from dimorph.errors import ClusterError, InputError

if TYPE_CHECKING:
    from dimorph.blackbox.external.runner import FinishedRun, Runner
    from dimorph.blackbox.history import Candidate
    from dimorph.parallel.cluster import Cluster

QUIET_SECONDS, NEWS_SECONDS = 60, 1  # between two lines of progress


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def evolve(
    context: typer.Context,
    case_file: Annotated[Path, typer.Argument(metavar="CASE", help="The case, in TOML.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="Added to the end of the solver's command.")
    ] = None,
    runs: Annotated[int | None, _option("N", "Solver runs in all, with those on disk.")] = None,
    jobs: Annotated[int | None, _option("N", "Runs at once. Default: one for each core.")] = None,
    scheduler: common.Scheduler = None,
    seed: Annotated[int | None, _option("N", "Default: a random one, which is printed.")] = None,
    folder: Annotated[Path | None, _option("PATH", "Where the runs are kept.")] = None,
    same_solver: Annotated[
        bool, typer.Option("--same-solver", help="Go on although the template or command changed.")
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
    from dimorph.blackbox.external.runner import Runner

    cluster = common.cluster_for(context, scheduler)
    with closing(Runner(case, force)) as runner:
        stopped = drive(runner, cluster, same_solver)
    search = runner.search
    if not (search.best and search.chosen):
        explain_failure(runner, stopped)
    if as_json:
        counts = {"runs": search.told, "failed": search.failed, "seed": search.seed}
        others = {"chosen": _as_json(search.chosen), "front": list(map(_as_json, search.front))}
        print(json.dumps(_as_json(search.best) | counts | others, indent=2))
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
    say_how_it_ended(runner, stopped)


def drive(runner: Runner, cluster: Cluster | None, same_solver: bool = False) -> bool:
    """Runs the search with progress lines, and says whether the user stopped it."""
    from dimorph.blackbox.external.job import Stopped, check_shared
    from dimorph.kernels.gep.breeding import breed
    from dimorph.kernels.jit import is_compiled
    from dimorph.parallel.threads import thread_count, threads

    case = runner.case
    if not is_compiled(breed):
        say("Compiling the search for this machine. Only the first run does this.")
    runner.resume(same_solver)
    workers = min(case.jobs or (runner.batch if cluster else thread_count(-1)), runner.batch)
    if cluster:
        cluster.prepare(partial(check_shared, case.template, case.folder))
        cluster.limit(workers)
    done = len(runner.runs)
    start = f"Resuming after {done:,} runs" if done else "Evolving"
    say(f"{start} with seed {runner.search.seed}, {workers} at a time, in {case.folder}.")
    try:
        # However the executor is left, no solver outlives it.
        with common.stop_on_terminate(), cluster or threads(workers) as executor:
            runner.run(executor, _progress(runner))
    except (KeyboardInterrupt, Stopped):
        return True
    except ClusterError as error:
        raise ClusterError(f"{error}. The same command goes on from here") from None
    finally:
        runner.finish()
    return False


def _progress(runner: Runner) -> Callable[[], None]:
    """A line for a new best, at most every second, and one each minute in any case."""
    last, shown = -math.inf, runner.leader

    def show() -> None:
        nonlocal last, shown
        best, count = runner.leader, len(runner.runs)
        if best and time.monotonic() - last > (QUIET_SECONDS if best is shown else NEWS_SECONDS):
            last, shown = time.monotonic(), best
            say(f"{count:,} of {runner.case.runs:,} runs, cost {best.cost:.4g}: {_line(best)}")

    return show


def _line(entry: FinishedRun) -> str:
    return "; ".join(f"{name} = {formula}" for name, formula in entry.formulas.items())


def _as_json(candidate: Candidate) -> dict[str, Any]:
    from dimorph.blackbox.bias import KEPT

    bias = candidate.bias if len(candidate.bias or ()) <= KEPT else None
    return {
        "formulas": candidate.texts,
        "cost": candidate.cost,
        "bias": bias,
        "size": candidate.size,
    }


def say_how_it_ended(runner: Runner, stopped: bool) -> None:
    search, runs = runner.search, runner.runs.values()
    if search.failed:
        cause, count = Counter(run.error for run in runs if run.cost is None).most_common(1)[0]
        say(f"{search.failed:,} failed; in {count:,}, {cause}. See {runner.log(0).parent}.")
    if stopped:
        say("Stopped. The same command goes on from here.")
    elif search.asked < runner.case.runs:
        say("No new formula is left within these operators, constraints and max_size.")


def explain_failure(runner: Runner, stopped: bool) -> NoReturn:
    if stopped:
        say("Stopped before any run succeeded.")
        raise typer.Exit(130)
    if not runner.runs:
        raise InputError(f"{runner.case.path}: no formula is finite on the variables' ranges")
    run = runner.runs[min(runner.runs)]
    log = runner.log(run.number).read_text(encoding="utf-8").partition("\n\n")[2].strip()
    say(f"Run {run.number} had {_line(run)}.{' It ended with:' if log else ''}")
    say(*(f"    {line[:300]}" for line in log.splitlines()[-15:]))
    raise InputError(
        f"the first {runner.search.failed} runs all failed; in run {run.number}, {run.error}. "
        f"Its folder is {runner.folder(run.number)}"
    )
