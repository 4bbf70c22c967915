"""Runs a search within a budget, on threads or on a cluster."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dimorph.errors import ClusterError
from dimorph.evolution import checkpoint
from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.budget import Deadlines
from dimorph.evolution.executors import Dispatcher, run_elsewhere
from dimorph.evolution.progress import Progress
from dimorph.evolution.warm_up import load_kernels
from dimorph.formula.text import expression
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import Node, constant
from dimorph.inference.constants import shortened
from dimorph.inference.evidence import Fit
from dimorph.inference.finalists import fit_guess
from dimorph.inference.likelihood.normal import ALMOST_EXACT
from dimorph.inference.selection import finish
from dimorph.model.model import Model, Run
from dimorph.options import Options
from dimorph.settings import DEFAULT_EVALUATIONS
from dimorph.structure.entries import entry_of, rival_of
from dimorph.structure.scalar import Structure

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

PROGRESS_INTERVAL, AFTER_INTERRUPT = 0.15, 0.2  # seconds
LEAST_GAIN = 2.0  # nats
PATIENCE_PER_ROW, PATIENCE = 1500, (150_000, 750_000)  # evaluations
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
        """Compiles the kernels, and only then starts the clock.

        `spent` is the seconds that went into the structure, which count too.
        """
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
        if guesses and not search.issued:
            search.adopt([guess.fitted.tree for guess in self.guesses])
        default = math.inf if options.time_limit else DEFAULT_EVALUATIONS
        further = options.max_evaluations
        self.budget = granted + (default if further is None else further)
        self.may_settle = further is None and not options.time_limit
        # The evaluations at the start and at the last gain, and the best length after that gain.
        self.first = self.gained = search.evaluations
        self.level, self.reported = math.inf, 0.0

    @property
    def seconds(self) -> float:
        return self.past.seconds + time.perf_counter() - self.started

    def run(
        self,
        cores: int = 1,
        on_progress: Callable[[Progress], None] | None = None,
        build: Callable[[], Structure] | None = None,
    ) -> Model:
        """Searches until there is a reason to stop, and returns the model.

        `build` makes the structure anew, which lets other processes help.
        """
        deadlines = Deadlines(self.search, self.started, self.options.time_limit or math.inf)
        try:
            with closing(Dispatcher(self.search, build, cores)) as dispatcher:
                if self.cluster:
                    dispatcher.remote = self.cluster
                    # With no job, each process only builds its worker.
                    setup = partial(run_elsewhere, dispatcher.key, dispatcher.recipe, None)
                    self.cluster.prepare(setup)
                while not (stop := self._reason_to_stop(until := deadlines.search())):
                    if on_progress:
                        self._report(on_progress, until, deadlines.refit)
                    if outcome := dispatcher.next_outcome(until):
                        self.search.advance(outcome, until)
        except KeyboardInterrupt:
            return self.result("interrupt", time.perf_counter() + AFTER_INTERRUPT)
        except ClusterError as error:
            error.model = self.result("running")
            raise
        return self.result(stop, deadlines.local_search)

    def _reason_to_stop(self, until: float) -> str:
        """Returns the word for why the search should stop now, or '' if it should go on."""
        search = self.search
        self._note(search.archive.best)
        if self.structure.clock.stop:
            return self.structure.clock.stop
        if search.is_solved():
            return "digits" if search.focus.to_digits else "exact"
        if not len(self.structure.part.varying):
            return self.structure.exhausted
        if search.evaluations + max(search.next_job().quota, 1) > self.budget:
            return "evaluations"
        if self.may_settle and self._has_settled():
            return "settled"
        return "time" if time.perf_counter() >= until else ""

    def _has_settled(self) -> bool:
        """Tells whether the best formula has gained nothing for long.

        More rows can bear out a longer formula, which takes longer to find. And a formula that is
        all but exact only approximates a law, which is worth the whole budget.
        """
        search = self.search
        patience = np.clip(PATIENCE_PER_ROW * search.fitter.count, *PATIENCE)
        # Beyond its patience, it waits half as long as it took to reach the last gain.
        waited = search.evaluations - self.gained > patience + (self.gained - self.first) / 2
        return waited and search.archive.best.error > ALMOST_EXACT and search.archive.refits

    def _report(self, on_progress: Callable[[Progress], None], until: float, saving: float) -> None:
        """Reports progress at once, and then at intervals.

        It stops doing so when fewer seconds are left than `saving` a checkpoint would take.
        """
        search, structure, now = self.search, self.structure, time.perf_counter()
        if self.reported and not self.reported + PROGRESS_INTERVAL <= now < until - saving:
            return
        self.reported = now
        of_evaluations = (search.evaluations - self.first) / (self.budget - self.first)
        done = max(of_evaluations, (now - self.started) / (until - self.started))
        best = tidied(structure.printed(shortened(search.archive.best, search.fitter)))
        text = expression(best, structure.training.variables + structure.training.basis)
        _, _, loss, _ = self.history[-1]
        save = partial(self.result, "running")
        on_progress(Progress(search.evaluations, self.seconds, done, text, loss, save))

    def _note(self, best: Fit) -> None:
        """Adds a new best formula to the history, and notes when it last gained."""
        if best is not self.noted:
            if abs(best.length - self.level) > LEAST_GAIN:
                self.level, self.gained = best.length, self.search.evaluations
            point = self.structure.rows.loss(self.search.fitter.mean_loss(best)), best.size
            # A step of the history is (evaluations, seconds, loss, size).
            if not self.history or self.history[-1][2:] != point:
                self.history.append((self.search.evaluations, self.seconds, *point))
        self.noted = best

    def result(self, stop: str, deadline: float = math.inf) -> Model:
        """Finishes a copy of the search, and returns it as a model that can be resumed."""
        search, structure = self.search, self.structure
        front, rivals, checks, verdict = finish(
            search.gathered(deadline),
            self.guesses,
            searched=bool(search.evaluations) or self.budget > 0,
            quick=stop == "running",
            deadline=deadline,
        )
        # What whole epochs left of a budget of evaluations is kept for a resumed search.
        granted = self.budget if stop == "evaluations" else search.evaluations
        return Model(
            training=structure.training,
            front=tuple(entry_of(finalist, structure) for finalist in front),
            chosen=front.index(rivals[0]),
            options=self.options.to_json(),
            state=checkpoint.save(search, granted),
            kind=structure.kind,
            rivals=tuple(rival_of(rival, structure) for rival in rivals),
            checks=checks,
            verdict=verdict,
            run=Run(
                search.evaluations, self.seconds, stop, structure.unseen_rows, (*self.history,)
            ),
        )
