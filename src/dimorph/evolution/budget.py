"""The time to keep for finishing, found by rehearsing on a few rows with the front as it is."""

import math
import time

from dimorph.evolution.archipelago import BRIEF, Archipelago
from dimorph.inference.dataset import CHECKED_ROWS, JUDGED_ROWS
from dimorph.inference.scores import losses_of
from dimorph.parallel.blocks import BLOCK
from dimorph.parallel.threads import thread_count

LOCAL_SEARCH_SECONDS = 0.04
GATHERING = 0.003  # seconds for each island, whose best formula is taken in too
CHECKING = 0.1  # seconds for the plain rivals and the checks
FIRST_REHEARSAL = 1 / 10  # of the time limit, on a small table
NEXT_REHEARSAL = 1 / 4  # of the time that is left
REHEARSAL_SHARE, LEAST_PAUSE = 1 / 20, 0.2  # of the time at most; and seconds between two
LEAST_SEARCH = 1 / 4  # of a time limit, even if that is too short for the table
WARM_COLUMNS = 32  # the most that are read before a pass is timed
REFITS = 4  # of each formula while finishing, in units of a brief fit
THREAD_GAIN = 0.7  # n threads are n to this power times as fast


class Deadlines:
    """When each stage must end, for the whole fit to keep its time limit."""

    def __init__(self, search: Archipelago, started: float, time_limit: float) -> None:
        self.archipelago, self.end = search, started + time_limit
        # The islands may run at least until `soonest`, and the next rehearsal is at `due`.
        self.soonest = started + LEAST_SEARCH * time_limit
        self.refit = self.last_pass = 0.0  # seconds
        # Finishing a small table is quick, so an easy law need not wait for a rehearsal.
        can_wait = search.data.count <= JUDGED_ROWS or time_limit == math.inf
        self.due = started + FIRST_REHEARSAL * time_limit if can_wait else started

    @property
    def local_search(self) -> float:
        """Gives the time by which the last local search must end."""
        gathering = GATHERING * self.archipelago.islands
        return self.end - self.refit - self.last_pass - gathering - CHECKING

    def search(self) -> float:
        """Returns the time by which the islands must stop. It changes with the front."""
        before = time.perf_counter()
        if before >= self.due:
            self._rehearse()
            now = time.perf_counter()
            left, taken = self.local_search - now, now - before
            self.due = now + max(NEXT_REHEARSAL * left, taken / REHEARSAL_SHARE, LEAST_PAUSE)
        return max(self.local_search - LOCAL_SEARCH_SECONDS, self.soonest)

    def _rehearse(self) -> None:
        """Times the front's refits and a pass over a few rows, and scales both to the table."""
        archive, data = self.archipelago.archive, self.archipelago.data
        fitter = archive.fitter
        trees = [fit.tree for fit in (*archive.front, *archive.rivals.values())]
        checked, rows = min(data.count, CHECKED_ROWS), min(data.count, BLOCK)
        # These rows are read once beforehand, since the real pass meets no cold rows either.
        data.block(slice(rows), range(min(len(data.box), WARM_COLUMNS)))
        start = time.perf_counter()
        for tree in trees:
            fitter.fit(tree, BRIEF if archive.refits else 0)
        middle = time.perf_counter()
        losses_of(trees, fitter.likelihood, range(rows))
        self.refit = (middle - start) * checked / fitter.count * REFITS
        # A pass over only a few blocks counts as one thread's work. -1 asks for all cores.
        threads = min(data.threads, thread_count(-1)) if data.count > 4 * BLOCK else 1
        self.last_pass = (time.perf_counter() - middle) * (data.count + data.unseen) / rows
        self.last_pass /= threads**THREAD_GAIN
