"""Runs a search within a budget, on threads or on a cluster."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from dimorph.errors import ClusterError
from dimorph.evolution import checkpoint, epochs
from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.budget import Deadlines
from dimorph.evolution.progress import Progress
from dimorph.evolution.warm_up import load_kernels
from dimorph.formula.text import expression
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import Node, constant
from dimorph.inference.constants import shortened
from dimorph.inference.evidence import Fit
from dimorph.inference.finalists import fit_guess
from dimorph.inference.selection import finish
from dimorph.model.model import Model, Run
from dimorph.options import Options
from dimorph.parameters.catalogue import anonymous
from dimorph.settings import DEFAULT_EVALUATIONS
from dimorph.structure.scalar import Structure

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

PROGRESS_INTERVAL = 0.15  # seconds
LAWS_TURN = 10_000  # evaluations, within which the islands find an easy law for less
ADOPTED_LAWS = 3  # which the search may then improve on
FOR_STARTS = 0.75  # of the time limit: the most that the search for starting values may take


class Engine:
    """A search with its clock, its budget and its history. With `previous` it resumes."""

    def __init__(
        self,
        structure: Structure,
        options: Options,
        guesses: Sequence[Node] = (),
        previous: Model | None = None,
        spent: float = 0.0,
        cluster: Cluster | None = None,
    ) -> None:
        """`spent` is the seconds that went into the structure. Compiling is not on the clock."""
        self.structure, self.options, self.cluster = structure, options, cluster
        load_kernels()
        structure.compile()
        structure.constraints.breach(constant(0))  # which compiles the proofs
        if cluster:
            cluster.prepare(load_kernels)

        self.started = time.perf_counter() - spent
        structure.clock.deadline = self.started + FOR_STARTS * (options.time_limit or math.inf)
        self.search = search = Archipelago(structure, options.seed)
        granted = checkpoint.restore(search, previous, options.to_json()) if previous else 0
        self.past = previous.run if previous else Run(0, 0.0, "", 0, ())
        self.history = list(self.past.history)
        self.noted: Fit | None = None
        self.guesses = [
            fit_guess(structure.from_printed(tree), k + 1, search.archive)
            for k, tree in enumerate(guesses)
        ]
        if guesses and not search.epochs:
            search.adopt([guess.fitted.tree for guess in self.guesses])
        default = math.inf if options.time_limit else DEFAULT_EVALUATIONS
        further = options.max_evaluations
        self.budget = granted + (default if further is None else further)

    @property
    def seconds(self) -> float:
        return self.past.seconds + time.perf_counter() - self.started

    def run(self, threads: int = 1, on_progress: Callable[[Progress], None] | None = None) -> Model:
        deadlines = Deadlines(self.search, self.started, self.options.time_limit or math.inf)
        try:
            with closing(epochs.outcomes(self.search, threads, self.cluster)) as outcomes:
                stop = self._loop(outcomes, deadlines, on_progress)
        except KeyboardInterrupt:
            return self.result("interrupt", time.perf_counter() + 0.2)
        except ClusterError as error:
            error.model = self.result("running")
            raise
        return self.result(stop, deadlines.local_search)

    def _loop(
        self,
        outcomes: epochs.Outcomes,
        deadlines: Deadlines,
        on_progress: Callable[[Progress], None] | None,
    ) -> str:
        """Runs epochs, and returns why it stopped."""
        search, first, reported = self.search, self.search.evaluations, -math.inf
        while True:
            self._note(search.archive.best)
            if self.structure.clock.stop:
                return self.structure.clock.stop
            if search.is_solved():
                return "exact"
            if not len(self.structure.part.varying):
                return self.structure.exhausted
            if search.evaluations + search.island(search.epochs).quota > self.budget:
                return "evaluations"
            until, now = deadlines.search(), time.perf_counter()
            search.deadline = until
            if now >= until:
                return "time"
            # A report may lead to a checkpoint, which must end in time too.
            due = reported + PROGRESS_INTERVAL <= now < until - deadlines.refit
            if on_progress and (due or reported == -math.inf):
                reported, timed = now, (now - self.started) / (until - self.started)
                done = max((search.evaluations - first) / (self.budget - first), timed)
                best = tidied(self.structure.printed(shortened(search.archive.best, search.fitter)))
                save, loss = partial(self.result, "running"), self.history[-1][2]
                text = expression(
                    best, self.structure.training.variables + self.structure.training.basis
                )
                on_progress(Progress(search.evaluations, self.seconds, done, text, loss, save))
            if outcome := next(outcomes):
                before = search.evaluations
                search.advance(*outcome)
                if before < LAWS_TURN <= search.evaluations:
                    laws = self.structure.law_fits(search.fitter)[:ADOPTED_LAWS]
                    search.adopt([anonymous(fit.tree) for fit in laws])

    def _note(self, best: Fit) -> None:
        if best is not self.noted:
            point = self.structure.users_loss(self.search.fitter.mean_loss(best)), best.size
            if not self.history or self.history[-1][2:] != point:
                self.history.append((self.search.evaluations, self.seconds, *point))
        self.noted = best

    def result(self, stop: str, deadline: float = math.inf) -> Model:
        search, structure = self.search, self.structure
        front, rivals, checks, verdict = finish(
            search.gathered(deadline),
            self.guesses,
            searched=bool(search.evaluations) or self.budget > 0,
            quick=stop == "running",
            deadline=deadline,
        )
        entries = tuple(map(structure.entry, front))
        state = checkpoint.save(
            search, self.budget if stop == "evaluations" else search.evaluations
        )
        run = Run(search.evaluations, self.seconds, stop, structure.unseen_rows, (*self.history,))
        options = self.options.to_json()
        chosen, listed = front.index(rivals[0]), tuple(map(structure.rival, rivals))
        return Model(
            structure.training,
            entries,
            chosen,
            options,
            run,
            state,
            structure.kind,
            listed,
            checks,
            verdict,
        )
