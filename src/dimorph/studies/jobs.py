"""Runs a study's independent jobs on all cores or on a cluster, with a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from dimorph.parallel.threads import is_abandoned, thread_count, threads


def stop_if_cancelled() -> None:
    """A long job calls this now and then, because Ctrl-C does not reach a thread."""
    if is_abandoned():
        raise CancelledError


def run_jobs(
    jobs: Sequence[Callable],
    *,
    n_jobs: int = -1,
    executor: Executor | None = None,
    progress: bool = False,
    on_result: Callable[[int, Any], None] = lambda index, result: None,
) -> list:
    """Each job's result, in the jobs' order. The first error cancels the jobs that are left.

    The jobs run on `executor`, or else on `n_jobs` threads. `progress` shows a bar on standard
    error. `on_result` gets each job's index and result as it ends, in the calling thread.
    """
    console = Console(stderr=True, quiet=not (progress and jobs))
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=progress)
    with nullcontext(executor) if executor else threads(thread_count(n_jobs)) as pool, bar:
        futures = {pool.submit(job): index for index, job in enumerate(jobs)}
        try:
            for future in bar.track(as_completed(futures), len(jobs), description="Runs"):
                on_result(futures[future], future.result())
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]
