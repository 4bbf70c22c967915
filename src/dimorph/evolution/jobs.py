"""The search's pieces of work. Each is data in, data out, so any thread or process can do it."""

from __future__ import annotations

import math
import pickle
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dimorph.evolution.island import Island, PackedIsland, built, immigrate, unpacked
from dimorph.evolution.migration import Migration, emigrants
from dimorph.evolution.proposing import ShortSearch, proposed
from dimorph.evolution.restarts import Choices, RestartDraw
from dimorph.formula.serialization import Tree
from dimorph.inference.archive import Archive
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.likelihood.bounded import Digits
from dimorph.inference.scores import NO_WORST_ROWS, WorstRows
from dimorph.structure.scalar import Structure


class Focus(NamedTuple):
    """How formulas are judged. It changes a few times in a search."""

    worst: WorstRows = NO_WORST_ROWS
    noiseless: bool = False  # whether some formula is exact
    to_digits: Tree | None = None  # that formula, if it is exact only to the table's digits

    def fitter(self, base: Fitter, count: int) -> Fitter:
        """Returns a fitter that judges in this way, on so many rows and the worst ones."""
        likelihood = base.likelihood.noiseless if self.noiseless else base.likelihood
        if self.to_digits:
            likelihood = Digits(base.space, self.to_digits)
        fitter = base.on(count, self.worst, likelihood)
        fitter.noiseless = self.noiseless
        return fitter


class Snapshot:
    """The archive as a job knows it. Many jobs share one, so it is pickled only once."""

    def __init__(self, focus: Focus, fits: dict[int, Fit], rivals: dict[str, Fit]) -> None:
        self.focus = focus
        self.fits = {size: _slim(fit) for size, fit in fits.items()}
        self.rivals = {form: _slim(fit) for form, fit in rivals.items()}

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.focus, self.fits, self.rivals))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@lru_cache(4)
def _unpickled(snapshot: bytes) -> Snapshot:
    return Snapshot(*pickle.loads(snapshot))


def _slim(fit: Fit) -> Fit:
    """Drops what a fit holds for each row, which is too large to send."""
    return fit._replace(residuals=fit.residuals._replace(factors=None, response=None))


class Job(NamedTuple):
    """An island's epoch, a new island's first one, or a proposal's turn."""

    number: int
    snapshot: Snapshot
    credit: int  # the evaluations since the last local search
    quota: int = 0  # of evaluations on the fewest rows
    island: Island | PackedIsland | None = None
    proposal: tuple[int, int] | None = None  # which one, and its turn

    def packed(self) -> Job:
        return self._replace(island=self.island and self.island.packed())


class JobOutcome(NamedTuple):
    island: Island | PackedIsland | None  # unless it has stalled
    evaluations: int
    fits: list[Fit]  # that would join the archive
    debit: int  # what its local searches cost, in evaluations


class Worker:
    """Does jobs. It keeps nothing but caches, so threads may share one."""

    def __init__(self, structure: Structure, seed: int, search: ShortSearch) -> None:
        self.structure, self.seed, self.search = structure, seed, search
        self.base = structure.fitter()
        self.fitter = lru_cache(2)(lambda focus: focus.fitter(self.base, self.base.count))
        self._choices = lru_cache(16)(lambda context: Choices(structure, context))

    def archive(self, snapshot: Snapshot) -> Archive:
        """Returns an archive for one job to work on."""
        archive = Archive(self.fitter(snapshot.focus), bool(self.structure.settings.links))
        archive.fits, archive.rivals = dict(snapshot.fits), dict(snapshot.rivals)
        return archive

    @np.errstate(all="ignore")  # as in `api.fit_target`, which does not reach other threads
    def run(self, job: Job, deadline: float = math.inf) -> JobOutcome:
        """Does a job, and returns the formulas that it would add to the archive."""
        migration = Migration(self.structure, self.archive(job.snapshot), job.credit, deadline)
        # The snapshot's own fits are told by their identity, so that only new ones are returned.
        known = {*map(id, job.snapshot.fits.values()), *map(id, job.snapshot.rivals.values())}
        island, spent = None, 0
        if job.proposal:
            for tree in proposed(migration, self.search, self.seed, *job.proposal):
                migration.take_in(tree)
        else:
            before = self.island(job)
            island = before.evolved(job.quota)
            settings = self.structure.settings
            stalled = settings.restarts and island.has_stalled(job.quota)
            for chromosome in emigrants(before, island, stalled, job.quota, settings):
                migration.take_in(island.whole(chromosome))
            spent = island.age - before.age
            island = None if stalled else island
        fits = [fit for fit in migration.archive.members if id(fit) not in known]
        return JobOutcome(island, spent, fits, migration.debit)

    def island(self, job: Job) -> Island:
        """Returns the job's island as it is before the job, which may be newly drawn."""
        if isinstance(job.island, PackedIsland):
            part = self._choices(job.island.configuration.context).part
            return unpacked(job.island, self.structure, part)
        if job.island:
            return job.island
        rng, archive = np.random.default_rng([self.seed, job.number]), self.archive(job.snapshot)
        choices = self._choices(self.structure.draw_context(archive.best.tree, rng))
        configuration, genes = RestartDraw(choices, archive, rng).draw(job.number)
        island = built(job.number, configuration, self.structure, choices.part)
        if genes:
            immigrate(island, genes)
        return island
