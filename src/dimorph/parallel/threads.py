"""Jobs on this machine's threads."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral

from dimorph.errors import InputError

_thread = threading.local()


def thread_count(jobs: int | None) -> int:
    """Returns the count of threads. As in scikit-learn, -1 is all cores and -2 is all but one.

    None is all too, or as many as OMP_NUM_THREADS says, which joblib and batch systems set.
    """
    if jobs is None:
        allowed = os.environ.get("OMP_NUM_THREADS", "")
        jobs = int(allowed) if allowed.isdecimal() and int(allowed) else -1
    if not isinstance(jobs, Integral) or jobs == 0:
        raise InputError(f"the count of jobs must be a whole number other than 0, not {jobs!r}")
    # Where the system tells, only the cores that this process may use count.
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return int(jobs) if jobs > 0 else max(1, cores + 1 + int(jobs))


def is_abandoned() -> bool:
    """Returns whether no one waits for this thread's job any more. A long job asks at times."""
    return hasattr(_thread, "is_abandoned") and _thread.is_abandoned()


def abandon_when(test: Callable[[], bool]) -> None:
    """Sets the test by which the jobs on this thread count as abandoned."""
    _thread.is_abandoned = test


@contextmanager
def threads(count: int) -> Iterator[Executor]:
    """Gives a pool that abandons the jobs left at its end, since Ctrl-C reaches no thread."""
    ended = threading.Event()
    pool = ThreadPoolExecutor(count, initializer=abandon_when, initargs=(ended.is_set,))
    try:
        yield pool
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
