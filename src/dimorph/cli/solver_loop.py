"""A search with a solver in the loop, as a command runs it: with progress and a clean stop."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import typer

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import Stopped, check_shared
from dimorph.blackbox.external.runner import FinishedRun, Runner
from dimorph.cli.common import say, stop_on_terminate
from dimorph.errors import ClusterError, InputError
from dimorph.kernels.gep.breeding import breed
from dimorph.kernels.jit import is_compiled
from dimorph.parallel.threads import thread_count, threads

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

QUIET_SECONDS, NEWS_SECONDS = 60, 1  # between two lines of progress
LOG_LINES, LOG_WIDTH = 15, 300  # of what is shown of a failed run's output
INTERRUPTED = 130  # the exit status


def run_case(
    case: Case, cluster: Cluster | None, force: bool = False, same_solver: bool = False
) -> tuple[Runner, bool]:
    """Runs the search, and returns its runner and whether the user stopped it.

    It runs on the `cluster`, if there is one. It raises an error unless a run has succeeded.
    """
    with closing(Runner(case, force)) as runner:
        if not is_compiled(breed):
            say("Compiling the search for this machine. Only the first run does this.")
        runner.resume(same_solver)
        stopped = _drive(runner, cluster)
    search = runner.search
    if not search.best:
        if stopped:
            say("Stopped before any run succeeded.")
            raise typer.Exit(INTERRUPTED)
        raise _total_failure(runner)
    if search.failed:
        causes = Counter(run.error for run in runner.runs.values() if run.cost is None)
        cause, count = causes.most_common()[0]
        say(f"{search.failed:,} failed; in {count:,}, {cause}. See {runner.log(0).parent}.")
    if stopped:
        say("Stopped. The same command goes on from here.")
    elif search.asked < case.runs:
        say("No new formula is left within these operators, constraints and max_size.")
    return runner, stopped


def _drive(runner: Runner, cluster: Cluster | None) -> bool:
    """Runs what is left of the budget, and says whether the user stopped it."""
    case = runner.case
    # By default all local cores work, or a whole batch runs on a cluster. More would be idle.
    workers = min(case.jobs or (runner.batch if cluster else thread_count(-1)), runner.batch)
    if cluster:
        cluster.prepare(partial(check_shared, case.template, case.folder))
        cluster.limit(workers)
    start = f"Resuming after {len(runner.runs):,} runs" if runner.runs else "Evolving"
    say(f"{start} with seed {runner.search.seed}, {workers} at a time, in {case.folder}.")
    try:
        # However the executor is left, no solver outlives it.
        with stop_on_terminate(), cluster or threads(workers) as executor:
            runner.run(executor, _progress(runner))
    except (KeyboardInterrupt, Stopped):
        return True
    except ClusterError as error:
        raise ClusterError(f"{error}. The same command goes on from here") from None
    finally:
        runner.finish()
    return False


def _progress(runner: Runner) -> Callable[[], None]:
    """Returns what prints a line for a new best, at most every second, and one each minute."""
    # These are the time of the last line, and the run that it showed.
    last, shown = -math.inf, runner.leader

    def show() -> None:
        nonlocal last, shown
        best, count = runner.leader, len(runner.runs)
        if best and time.monotonic() - last > (QUIET_SECONDS if best is shown else NEWS_SECONDS):
            last, shown = time.monotonic(), best
            say(f"{count:,} of {runner.case.runs:,} runs, cost {best.cost:.4g}: {_line(best)}")

    return show


def _line(run: FinishedRun) -> str:
    """Returns a run's formulas on one line."""
    return "; ".join(f"{name} = {formula}" for name, formula in run.formulas.items())


def _total_failure(runner: Runner) -> InputError:
    """Prints how the first run ended, and returns the error to end with."""
    if not runner.runs:
        return InputError(f"{runner.case.path}: no formula is finite on the variables' ranges")
    run = runner.runs[min(runner.runs)]
    # The solver's own output follows the first blank line of the log.
    log = runner.log(run.number).read_text("utf-8").partition("\n\n")[2].strip()
    say(f"Run {run.number} had {_line(run)}.{' It ended with:' if log else ''}")
    say(*(f"    {line[:LOG_WIDTH]}" for line in log.splitlines()[-LOG_LINES:]))
    return InputError(
        f"the first {runner.search.failed} runs all failed; in run {run.number}, {run.error}. "
        f"Its folder is {runner.folder(run.number)}"
    )
