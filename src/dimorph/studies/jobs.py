"""Runs a study's independent jobs on all cores or on a cluster, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import psutil
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from dimorph.parallel.threads import is_abandoned, thread_count, threads

T = TypeVar("T")


def free_memory() -> int:
    """In bytes. In a container, no more than its limit."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # ValueError: the limit is "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def stop_if_cancelled() -> None:
    """A long job calls this now and then, because Ctrl-C does not reach a thread."""
    if is_abandoned():
        raise CancelledError


def run_jobs(
    jobs: Sequence[Callable[[], T]],
    *,
    n_jobs: int = -1,
    executor: Executor | None = None,
    progress: bool = False,
    on_result: Callable[[int, T], None] | None = None,
) -> list[T]:
    """Each job's result, in the jobs' order. The first error cancels the jobs that are left.

    The jobs run on `executor`, or else on `n_jobs` threads. `progress` shows a bar on standard
    error. `on_result` gets each job's index and result as it ends, in the calling thread.
    """
    with ExitStack() as stack:
        pool = executor or stack.enter_context(threads(thread_count(n_jobs)))
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        if progress:
            stack.enter_context(bar)
        task = bar.add_task("Runs", total=len(jobs))
        futures = {pool.submit(job): index for index, job in enumerate(jobs)}
        try:
            for future in as_completed(futures):
                result = future.result()
                if on_result:
                    on_result(futures[future], result)
                bar.advance(task)
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]
