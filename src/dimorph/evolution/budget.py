"""The time to keep for finishing, found by rehearsing on a few rows with the front as it is."""

import math
import time

from dimorph.evolution.archipelago import Archipelago
from dimorph.inference.dataset import CHECKED_ROWS, JUDGED_ROWS
from dimorph.inference.scores import losses_of
from dimorph.parallel.blocks import BLOCK
from dimorph.parallel.threads import thread_count

LOCAL_SEARCH_SECONDS = 0.04
_SAVING = 0.003  # seconds for each island, whose best formula is gathered too
_CHECKS = 0.1  # seconds for the plain rivals and the checks


class Deadlines:
    def __init__(self, search: Archipelago, started: float, time_limit: float) -> None:
        self.archipelago, self.started, self.end = search, started, started + time_limit
        self.refit = self.last_pass = 0.0  # seconds
        # Finishing a small table is quick, so an easy law need not wait for a rehearsal.
        self.due = started + time_limit / 10 * (
            search.data.count <= JUDGED_ROWS or time_limit == math.inf
        )

    @property
    def local_search(self) -> float:
        saving = _SAVING * self.archipelago.islands
        return self.end - self.refit - self.last_pass - saving - _CHECKS

    def search(self) -> float:
        """The front changes, so it rehearses again after a quarter of the time left."""
        if (before := time.perf_counter()) >= self.due:
            self._rehearse()
            now = time.perf_counter()
            self.due = now + max((self.local_search - now) / 4, 20 * (now - before), 0.2)
        # Under a limit that is too short for the table, the search still gets a quarter of it.
        return max(self.local_search - LOCAL_SEARCH_SECONDS, (3 * self.started + self.end) / 4)

    def _rehearse(self) -> None:
        archive, data = self.archipelago.archive, self.archipelago.data
        fitter = archive.fitter
        trees = [fit.tree for fit in (*archive.front, *archive.rivals.values())]
        checked, rows = min(data.count, CHECKED_ROWS), min(data.count, BLOCK)
        data.block(slice(rows), range(min(len(data.box), 32)))  # a pass meets no cold rows
        start = time.perf_counter()
        for tree in trees:
            fitter.fit(tree, 3 if archive.refits else 0)
        middle = time.perf_counter()
        losses_of(trees, fitter.likelihood, range(rows))
        self.refit = (middle - start) * checked / fitter.count * (4 if checked <= 10_000 else 3)
        threads = min(data.threads, thread_count(-1)) if data.count > 4 * BLOCK else 1
        self.last_pass = (time.perf_counter() - middle) * (data.count + data.unseen) / rows
        self.last_pass /= threads**0.7
