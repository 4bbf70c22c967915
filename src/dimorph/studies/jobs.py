"""Runs a study's independent jobs on all cores or on a cluster, with a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor
from contextlib import nullcontext
from operator import call
from typing import Any

from rich.console import Console
from rich.progress import track

from dimorph.parallel.threads import is_abandoned, thread_count, threads


def stop_if_cancelled() -> None:
    """Ends a job that no one waits for. Ctrl-C does not reach a thread, so long jobs call this."""
    if is_abandoned():
        raise CancelledError


def run_jobs(
    jobs: Sequence[Callable],
    keep: Callable[[Any], Any] = lambda result: result,
    *,
    n_jobs: int = -1,
    executor: Executor | None = None,
    progress: bool = False,
) -> list:
    """Returns the results in order, each passed through `keep`. An error cancels the rest.

    The jobs run on `executor`, or else on `n_jobs` threads.
    """
    console = Console(stderr=True, quiet=not progress)
    with nullcontext(executor) if executor else threads(thread_count(n_jobs)) as pool:
        results = track(
            pool.map(call, jobs), "Runs", len(jobs), console=console, disable=not progress
        )
        return list(map(keep, results))
