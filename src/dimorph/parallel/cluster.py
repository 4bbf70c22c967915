"""A Dask cluster as an executor. Dask places each job, and runs it again if its worker is lost."""

import asyncio
import logging
import pickle
import time
import warnings
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import cache, partial
from typing import Any

from distributed import Client, KilledWorker, Reschedule, get_worker

from dimorph.errors import ClusterError, InputError
from dimorph.kernels import jit
from dimorph.parallel.threads import abandon_when, is_abandoned

CONNECT_SECONDS = 4
_SILENT_SECONDS = 2  # of waiting for a worker, before the user is told
_POLL_SECONDS = 0.2
_TRIES = 5  # Dask gives a job up when four workers have died holding it, whatever killed them
_AT_ONCE = 4096  # jobs; a study's others wait here, and not in the scheduler's memory


@cache
def version() -> str:
    """Returns a digest of the sources, since two checkouts may carry the same number."""
    return jit.source_hash(jit.PACKAGE)[:8]


def run_on_worker(wanted: str, job: bytes) -> bytes:
    """Returns a job's result or its error. Every version must keep this name and signature."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    # "clos" matches the statuses closing, closing_gracefully and closed.
    abandon_when(lambda: not task or task.state == "cancelled" or "clos" in worker.status.name)
    reply: tuple[Any, Exception | None]
    try:
        if version() != wanted:
            raise ClusterError(
                f"the Dask worker at {worker.address} has another version of dimorph "
                f"({version()}, not {wanted}): install the same on both, and restart the worker"
            )
        reply = pickle.loads(job)(), None
    except Exception as error:
        reply = None, error
    if is_abandoned():  # a worker that is closing may have cut the job short
        raise Reschedule
    return pickle.dumps(reply)


class _Parcel(bytes):
    """A job that runs when it is unpickled. The scheduler sees bytes, and needs no dimorph."""

    def __reduce__(self) -> tuple[Any, ...]:
        return run_on_worker, (version(), bytes(self))


class _OwnClient(Client):
    def __del__(self) -> None:
        """Does nothing. Dask's own hangs at exit if the client never connected."""


def _connect(address: Any) -> Client:
    """Returns a new client of the scheduler at an address."""
    # Given anything but an address, Dask would start a cluster of its own, and open ports.
    if not isinstance(address, str) or not address.strip():
        raise InputError(
            "the scheduler must be a Dask Client or an address such as tcp://host:8786, "
            f"not {address!r}"
        )
    try:
        return _OwnClient(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = " ".join(str(error).split())  # on one line
        raise ClusterError(f"cannot reach a Dask scheduler at {address}: {cause}") from None


class Cluster(futures.Executor):
    """An executor on Dask, which closes a Client that it made, and leaves the user's open."""

    def __init__(self, scheduler: Any) -> None:
        self._own = not isinstance(scheduler, Client)
        self._client: Any = _connect(scheduler) if self._own else scheduler
        if self._client.status != "running" or self._client.asynchronous:
            raise ClusterError("the Dask Client must be connected, and not asynchronous")
        self.address: str = self._client.scheduler.address
        self._open: set[futures.Future[Any]] = set()
        self._lost = ClusterError(f"lost the Dask scheduler at {self.address}")
        self.limit(_AT_ONCE)

    def limit(self, jobs: int) -> None:
        """Lets at most so many jobs be on the cluster at once."""
        self._room = asyncio.Semaphore(jobs)

    def prepare(self, job: Callable[[], Any] = bool) -> None:
        """Waits for a first worker. Then checks each one's version, and runs the job there.

        The default job does nothing.
        """
        started, has_warned = time.monotonic(), False
        while not (workers := self._workers()):
            if not has_warned and time.monotonic() - started > _SILENT_SECONDS:
                has_warned = True
                warnings.warn(f"waiting for a worker to join {self.address}", stacklevel=2)
            time.sleep(_POLL_SECONDS)
        waiting = {self._send(job, workers=[w], allow_other_workers=True) for w in workers}
        while waiting:  # in short waits, which Ctrl-C can end on Windows too
            done, waiting = futures.wait(waiting, _POLL_SECONDS, futures.FIRST_EXCEPTION)
            for future in done:
                future.result()

    def _workers(self) -> dict[str, int]:
        """Returns each worker's count of threads, by its address."""
        try:
            return dict(self._client.nthreads(callback_timeout=3 * CONNECT_SECONDS))
        except (OSError, AttributeError):  # a closed client has no scheduler
            raise self._lost from None

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        return self._send(partial(fn, *args, **kwargs))

    def _send(self, job: Callable[[], Any], **placement: Any) -> futures.Future[Any]:
        """Starts a job on the client's event loop, and returns its future."""
        if self._client.status != "running":
            raise self._lost
        loop = self._client.loop.asyncio_loop
        future = asyncio.run_coroutine_threadsafe(self._run(job, placement), loop)
        self._open.add(future)
        future.add_done_callback(self._open.discard)
        return future

    async def _run(self, job: Callable[[], Any], placement: dict[str, Any]) -> Any:
        """Returns a job's result, and tries again where its workers died."""
        async with self._room:
            # The worker's task is `pickle.loads`, which `_Parcel` turns into `run_on_worker`.
            parcel = pickle.dumps(_Parcel(pickle.dumps(job)))
            for _ in range(_TRIES):
                with suppress(KilledWorker):
                    result, error = pickle.loads(await self._reply(parcel, placement))
                    if error:
                        raise error
                    return result
        raise ClusterError("every Dask worker that took one job died: see the workers' logs")

    async def _reply(self, parcel: bytes, placement: dict[str, Any]) -> bytes:
        """Sends a pickled job, and returns the pickled reply."""
        if self._client.status != "running":
            raise self._lost
        task = self._client.submit(pickle.loads, parcel, pure=False, **placement)
        reply = asyncio.ensure_future(task)
        try:
            # Dask would go on asking a lost scheduler for a result for half a minute.
            while not reply.done() and self._client.status == "running":
                await asyncio.wait([reply], timeout=_POLL_SECONDS)
            return bytes(reply.result())
        except (ImportError, AttributeError) as error:
            raise ClusterError(
                f"a Dask worker cannot run this version of dimorph ({error}): install it there"
            ) from None
        except (OSError, futures.CancelledError, asyncio.InvalidStateError):
            raise self._lost from None
        finally:
            reply.cancel()
            task.release()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Abandons the jobs that are left."""
        for future in self._open.copy():
            future.cancel()
        if self._own:
            # Dask logs a traceback if it is stopped while it looks for a lost scheduler.
            logger = logging.getLogger("distributed.client")
            disabled, logger.disabled = logger.disabled, True
            with suppress(OSError):  # which a timeout is, too
                self._client.close(timeout=CONNECT_SECONDS)
            logger.disabled = disabled
