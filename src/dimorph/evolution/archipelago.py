"""The archive and the queue of jobs that feed it. Every decision falls between two jobs.

Outcomes are taken in the queue's order, and each puts its island's next job at the queue's end,
with the archive as it then is. So all jobs in the queue may run at once, and a seed repeats.
"""

import math
import time
from collections import deque
from typing import Any

from dimorph.evolution.jobs import Focus, Job, JobOutcome, Snapshot, Worker
from dimorph.evolution.migration import COMPACT, PIONEERS, THOROUGH, Migration
from dimorph.evolution.proposing import proposed
from dimorph.formula.tree import Node
from dimorph.inference.archive import Archive
from dimorph.inference.checks import memorizes
from dimorph.inference.constants import round_constants
from dimorph.inference.dataset import CHECKED_ROWS, JUDGED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.rounding import released
from dimorph.inference.likelihood.bounded import may_be_rounding
from dimorph.inference.proposals.schedule import PROPOSALS
from dimorph.inference.scores import find_worst_rows
from dimorph.parallel.threads import is_abandoned
from dimorph.parameters.catalogue import anonymous
from dimorph.structure.scalar import Structure

# Epochs start short, so that an easy law is found at once. Once they have their full length, the
# islands grow in number instead, and with them the cores that a search can use.
FIRST_EPOCH, LONGEST_EPOCH = 400, 16_000  # evaluations
ROUND_SHARE = 1 / 6  # of the evaluations so far, that one epoch of every island takes
MOST_ISLANDS = 64
FIRST_REFOCUS = 20_000  # evaluations
SHRINKING_SHARE = 1 / 40  # of the evaluations that an exact formula took, to shed one node
LAWS_TURN = 10_000  # evaluations, within which the islands find an easy law for less
ADOPTED_LAWS = 3  # from the catalogue, which the search may then improve on
ADOPTING, BRIEF = 12, 3  # iterations of a fit: to a new formula, and to other rows
DOUBT = 40_000  # evaluations, times the square of the constants beyond the first few
UNDOUBTED = 2  # constants
COARSE = 1e-15  # of the variance: a table whose digits leave more is met by many forms
SCANNED_ROWS = 4  # for each evaluation so far, in a search for the worst rows
PLANE = (0, 1)  # a proposal's number and turn: the first turn of the polynomials
UNFIT = 1e300  # the length of a stand-in for an empty front


class Archipelago:
    """The state of a search: its archive, its queue of jobs and its counts."""

    def __init__(self, structure: Structure, seed: int = 0) -> None:
        self.structure, self.data, self.settings = structure, structure.data, structure.settings
        self.worker, self.focus = Worker(structure, seed, short_search), Focus()
        self.archive = Archive(self.worker.base, bool(self.settings.links))
        self.queue: deque[Job] = deque()
        self.issued = self.evaluations = self.islands = 0
        # The evaluations at the last local search, when the worst rows were last picked, and when
        # the best formula became exact.
        self.searched_locally = self.focused = 0
        self.exact_since: int | None = None
        self._members: list[Fit] = []  # those of the last snapshot
        self._offer_simplest()
        self._note_exact()

    @property
    def fitter(self) -> Fitter:
        return self.archive.fitter

    def _offer_simplest(self) -> None:
        """Starts the archive with the simplest formulas of the structure, such as a constant."""
        fitter = self.fitter
        starts = self.structure.simplest(fitter.likelihood.centre)
        for start in starts:
            fit = fitter.fit(released(start), THOROUGH)
            if self.structure.malformed(fit.tree):
                fit = fitter.fit(start, THOROUGH)
            self.archive.offer(self.archive.repaired(fit))
            self.archive.offer(round_constants(fit, fitter))
            if not self.archive.fits:
                self.archive.offer(fitter.fit(start, 0))
        if not self.archive.fits:  # none obeys the constraints; the front leaves this one out
            # The archive's keys are sizes, so 0 marks a stand-in.
            self.archive.fits[0] = fitter.fit(starts[0], 0)._replace(length=UNFIT)

    def adopt(self, trees: list[Node]) -> None:
        """Offers these formulas to the archive, as far as the operators can write them."""
        for tree in filter(None, map(self.structure.simplified, trees)):
            fit = self.fitter.fit(tree, ADOPTING if self.archive.refits else 0)
            self.archive.offer(self.archive.repaired(fit))
            if self.archive.refits:
                self.archive.offer(round_constants(fit, self.fitter))
        self._note_exact()

    def next_job(self) -> Job:
        """Returns the first job of the queue, after adding any islands whose time has come."""
        wanted = self.settings.islands
        if self.settings.restarts:
            grown = int(ROUND_SHARE * self.evaluations / LONGEST_EPOCH)
            wanted = max(wanted, min(grown, MOST_ISLANDS))
        before, self.islands = self.islands, wanted
        for _ in range(before, wanted):
            self._issue(quota=self._quota)
        if not before and self.settings.proposals:
            self._issue(proposal=PLANE)
        return self.queue[0]

    @property
    def _quota(self) -> int:
        """Gives the evaluations of the next epoch."""
        share = int(ROUND_SHARE * self.evaluations / self.islands)
        return min(max(FIRST_EPOCH, share), LONGEST_EPOCH)

    def _issue(self, **task: Any) -> None:
        """Queues a job. It shares the last snapshot of the archive, unless that has changed."""
        fits, rivals = self.archive.fits, self.archive.rivals
        members = [*fits.values(), *rivals.values()]
        if [*map(id, members)] != [*map(id, self._members)]:
            self._members, self._snapshot = members, Snapshot(self.focus, fits, rivals)
        credit = self.evaluations - self.searched_locally
        self.queue.append(Job(self.issued, self._snapshot, credit, **task))
        self.issued += 1

    def advance(self, outcome: JobOutcome, deadline: float = math.inf) -> None:
        """Takes in the outcome of the first job, and queues what follows from it."""
        job = self.queue.popleft()
        before, best = self.evaluations, self.archive.best
        self.evaluations += outcome.evaluations
        # A local search uses up the credit so far, and leaves a debt if it cost more than that.
        if outcome.debit:
            self.searched_locally = max(self.searched_locally + outcome.debit, self.evaluations)
        # A fit that was judged under an earlier focus is scored again, with no iterations.
        is_current = job.snapshot.focus == self.focus
        for fit in outcome.fits:
            self.archive.offer(fit if is_current else self.fitter.fit(fit.tree, 0))
        if self.archive.best is not best and self._note_exact():
            Migration(self.structure, self.archive, 0, deadline).improve(self.archive.best)
        if job.proposal:
            return
        if before < LAWS_TURN <= self.evaluations:
            catalogue = self.structure.catalogue
            laws = catalogue.fits(self.fitter)[:ADOPTED_LAWS] if catalogue else []
            self.adopt([anonymous(fit.tree) for fit in laws])
        if not outcome.island:  # it has stalled, so a new one starts
            self._find_worst_rows()
        self._issue(quota=self._quota, island=outcome.island)
        is_exact = self.focus.noiseless and not self.focus.to_digits
        if is_exact or not self.settings.proposals:
            return
        # A proposal is due whenever the evaluations have passed another of its turns.
        for number, proposal in enumerate(PROPOSALS):
            turn = proposal.turns(self.evaluations)
            if turn > proposal.turns(before) and (number, turn) != PLANE:
                self._issue(proposal=(number, turn))

    def gathered(self, deadline: float = math.inf) -> Archive:
        """Returns a copy of the archive, with what the islands have found since they reported."""
        migration = Migration(self.structure, self.archive.copy(), 0, deadline)
        # Islands that never restart report every gain at once, so they hold nothing back.
        if self.focus.noiseless or not (self.settings.restarts and self.evaluations):
            return migration.archive
        if any(job.proposal == PLANE for job in self.queue):  # no search may lose to a plane
            for tree in proposed(migration, short_search, self.worker.seed, *PLANE):
                migration.take_in(tree)
        for job in self.queue:
            if job.island and job.island.cost < math.inf and time.perf_counter() < deadline:
                island = self.worker.island(job)
                others = island.champions() if island.number < PIONEERS else ()
                for chromosome in (island.leader, *others):
                    migration.take_in(island.whole(chromosome))
        return migration.archive

    def refocus(self, focus: Focus, iterations: int = 0) -> None:
        """Judges the whole archive anew, on other rows or under another likelihood."""
        archive, fits = self.archive, self.archive.members
        archive.fits, archive.rivals = {}, {}
        self.focus = focus
        archive.fitter = self.worker.fitter(focus)
        self.exact_since = self.evaluations if focus.noiseless else None
        for fit in fits:
            refitted = self.fitter.fit(fit.tree, iterations if archive.refits else 0)
            archive.offer(refitted if archive.admits(refitted) else self.fitter.fit(fit.tree, 0))
        if not archive.fits:
            self._offer_simplest()

    def _find_worst_rows(self) -> None:
        """Adds the rows on which the best formula errs most to those that formulas are judged on.

        A pass over many rows is dear, so it waits until the evaluations have doubled.
        """
        due = self.evaluations > 2 * self.focused + FIRST_REFOCUS
        if self.data.seen > JUDGED_ROWS and due and not self.focus.noiseless:
            self.focused = self.evaluations
            tree, rows = self.archive.best.tree, SCANNED_ROWS * self.evaluations
            worst = find_worst_rows(self.data, self.fitter.likelihood, tree, rows)
            self.refocus(Focus(worst), BRIEF)
            self._note_exact()

    def _note_exact(self) -> bool:
        """Tells whether the best formula has just become exact. From then on only size counts."""
        best, worst = self.archive.best, self.focus.worst
        is_exact = self.fitter.is_exact(best)
        if self.focus.noiseless:
            if not is_exact:
                self.refocus(Focus(worst))
            return False
        # A formula may also count as exact if its errors could be the rounding of its digits.
        is_plain = self.archive.refits and self.fitter.likelihood.reports_squares
        y = self.data.y[: self.fitter.count]
        if not (is_exact or (is_plain and may_be_rounding(y, best.error, best.size))):
            return False
        focus = Focus(noiseless=True, to_digits=None if is_exact else best.tree)
        if self._is_exact(focus, min(self.data.count, CHECKED_ROWS)):
            self.refocus(focus._replace(worst=worst), 0 if is_exact else BRIEF)
        return self.focus.noiseless

    def _is_exact(self, focus: Focus, rows: int) -> bool:
        """Tells whether the best formula is exact on so many rows, once it is refitted to them."""
        checker = focus.fitter(self.worker.base, rows)
        problem = checker.problem(self.archive.best.tree)
        return checker.solve(problem, BRIEF).error <= self.data.rounding and not memorizes(problem)

    @property
    def has_shrunk(self) -> bool:
        """Tells whether a formula is exact, and has had its time to shed nodes."""
        # Where no variable varies, there is nothing to shed.
        if self.exact_since is None or not len(self.structure.part.varying):
            return self.exact_since is not None
        best = self.archive.best
        per_node = self.structure.shrinking + SHRINKING_SHARE * self.exact_since
        wait = (best.size - COMPACT) * per_node
        if self.focus.to_digits:  # with enough constants, a mere approximation meets the digits too
            wait = max(wait, DOUBT * max(best.parameters - UNDOUBTED, 0) ** 2)
        if self.focus.to_digits or self.data.rounding > COARSE:  # so the named laws get their turn
            wait = max(wait, LAWS_TURN)
        return self.evaluations >= self.exact_since + wait

    def is_solved(self) -> bool:
        """Tells whether the best formula has shrunk and is exact on every row of a large table.

        If some rows differ, the search goes on with them.
        """
        if self.has_shrunk and self.data.count > CHECKED_ROWS:
            tree, likelihood = self.archive.best.tree, self.fitter.likelihood
            worst = find_worst_rows(self.data, likelihood, tree, self.data.count, unseen=True)
            if not self._is_exact(self.focus._replace(worst=worst), JUDGED_ROWS):
                self.refocus(Focus(worst), BRIEF)
        return self.has_shrunk


def short_search(
    structure: Structure, guess: Node, seed: int, evaluations: int, deadline: float
) -> Node:
    """Runs a whole search within one job, and returns its best formula."""
    search = Archipelago(structure, seed)
    search.adopt([guess])
    while search.evaluations < evaluations and not search.has_shrunk:
        if time.perf_counter() > deadline or is_abandoned():
            break
        search.advance(search.worker.run(search.next_job(), deadline), deadline)
    return structure.printed(search.archive.best.tree)
