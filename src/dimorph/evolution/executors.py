"""Runs the queue's jobs here, on threads, on processes or on a cluster, and keeps their order."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from functools import cached_property
from itertools import islice

import numpy as np

from dimorph.evolution.archipelago import Archipelago, short_search
from dimorph.evolution.jobs import Job, JobOutcome, Worker
from dimorph.evolution.warm_up import load_kernels
from dimorph.parallel.processes import one_blas_thread, processes, warm
from dimorph.parallel.threads import threads
from dimorph.structure.scalar import Structure

PATIENCE = 0.05  # seconds, after which the caller may see the clock again
# Seconds of a search. Jobs are too short to share at first, and processes take a second to start.
BEFORE_THREADS, BEFORE_PROCESSES = 0.1, 1.5
MOST_THREADS = 8  # a third of a job holds the GIL
MOST_CELLS = 2_000_000  # of a table that each process may copy
REMEMBERED = 4  # searches, by a process that several may share

_workers: dict[str, Worker] = {}


@np.errstate(all="ignore")
def run_elsewhere(key: str, recipe: bytes | None, job: Job | None) -> JobOutcome | None:
    """Runs a job in another process. Returns None if that lacks the search and needs its recipe."""
    worker = _workers.get(key)
    if not worker and recipe:
        build, seed = pickle.loads(recipe)
        worker = _workers[key] = Worker(build(), seed, short_search)
        for old in [*_workers][:-REMEMBERED]:  # all but the newest
            _workers.pop(old, None)
    if not (worker and job):
        return None
    with one_blas_thread():
        outcome = worker.run(job)
    return outcome._replace(island=outcome.island and outcome.island.packed())


class Dispatcher(ExitStack):
    """Runs a search's jobs, at first here, then on threads, and then on processes.

    `build` makes the search's structure anew, for another process.
    """

    def __init__(
        self, search: Archipelago, build: Callable[[], Structure] | None, cores: int
    ) -> None:
        super().__init__()
        self.search, self.build, self.cores = search, build, cores
        self.key, self.started = uuid.uuid4().hex, time.perf_counter()
        self.remote: Executor | None = None
        self.running: deque[Future[JobOutcome | None]] = deque()  # the first jobs of the queue
        small = search.data.count * len(search.data.box) <= MOST_CELLS
        # A loss that the user wrote may not survive a journey that nobody asked for.
        self._may_spawn = bool(build) and small and not callable(search.structure.loss)
        self.enter_context(one_blas_thread())

    @cached_property
    def recipe(self) -> bytes:
        """Gives what another process needs to make a worker for this search."""
        from joblib import wrap_non_picklable_objects

        return pickle.dumps((wrap_non_picklable_objects(self.build), self.search.worker.seed))

    @cached_property
    def _threads(self) -> Executor:
        return self.enter_context(threads(min(self.cores, MOST_THREADS)))

    def next_outcome(self, deadline: float) -> JobOutcome | None:
        """Returns the outcome of the queue's first job, or None if that is not yet done."""
        search, seconds = self.search, time.perf_counter() - self.started
        if not self.remote and (self.cores == 1 or seconds < BEFORE_THREADS):
            return search.worker.run(search.queue[0], deadline)
        try:
            if not self.remote and self._may_spawn and (seconds > BEFORE_PROCESSES or warm()):
                self.remote = processes(self.cores, load_kernels)
            self._submit(deadline)
            # A result of None asks for the recipe, which the next `_submit` sends.
            if wait([self.running[0]], PATIENCE).done and self.running[0].result():
                return self.running.popleft().result()
        except (BrokenExecutor, OSError):  # the system has ended a process, or allows none
            self.remote, self._may_spawn = None, False
            self.running.clear()
        return None

    def _submit(self, deadline: float) -> None:
        """Starts the jobs that are waiting, and sends the recipe wherever it was lacking."""
        queue, running = self.search.queue, self.running
        for k, future in enumerate([*running]):
            if future.done() and not future.result():
                running[k] = self._send(queue[k], self.recipe)
        # Processes get the whole queue at once, and threads only its front.
        ahead = None if self.remote else 2 * MOST_THREADS
        for job in islice(queue, len(running), ahead):
            if self.remote:
                running.append(self._send(job, None))
            else:
                running.append(self._threads.submit(self.search.worker.run, job, deadline))

    def _send(self, job: Job, recipe: bytes | None) -> Future[JobOutcome | None]:
        assert self.remote
        return self.remote.submit(run_elsewhere, self.key, recipe, job.packed())

    def close(self) -> None:
        for future in self.running:
            future.cancel()
        super().close()
