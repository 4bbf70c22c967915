"""Worker processes on this machine. They stay for a while, so that the next search has them.

They are loky's, which need no `if __name__ == "__main__"` in the user's script.
"""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

IDLE_SECONDS = 60
MOST_PROCESSES = 32  # each takes about 200 MB

_pools: dict[int, tuple[Executor, Future[Any]]] = {}  # by their size, each with a first job


def warm() -> bool:
    """Returns whether an earlier search has started worker processes."""
    return bool(_pools)


def _start(prepare: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the search, which then ends well
    prepare()


def processes(count: int, prepare: Callable[[], None]) -> Executor | None:
    """Returns a pool of workers that have run `prepare`.

    It returns None while the first is still starting, and where none can be started.
    """
    # A worker starts no workers of its own, and a frozen application has no Python to start.
    if multiprocessing.parent_process() or getattr(sys, "frozen", False):
        return None
    if count not in _pools:
        from joblib.externals.loky import ProcessPoolExecutor, cpu_count

        workers = min(count, cpu_count(), MOST_PROCESSES)  # it knows a container's share
        pool = ProcessPoolExecutor(
            workers, timeout=IDLE_SECONDS, initializer=_start, initargs=(prepare,)
        )
        _pools[count] = pool, pool.submit(bool)  # a job that does nothing
    pool, first = _pools[count]
    return pool if first.done() else None


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keeps BLAS to one thread. More would fight for the cores, and round in another order."""
    return _libraries().limit(limits=1, user_api="blas")
