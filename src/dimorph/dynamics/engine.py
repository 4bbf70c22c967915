"""From time series to a result: runs the search within its budget, and then the last fit."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from dimorph.dynamics.likelihood import FINE, KalmanFilter, SystemFit
from dimorph.dynamics.search import SystemSearch, TableSearch
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import UNKNOWNS, SystemSpace, unrounded, untied
from dimorph.dynamics.summary import distinct, summary
from dimorph.errors import InputError
from dimorph.evolution.progress import Progress
from dimorph.evolution.warm_up import load_kernels
from dimorph.formula.serialization import Tree, written
from dimorph.formula.text import expression, quoted
from dimorph.formula.tree import call
from dimorph.model.model import Run
from dimorph.model.result import Result
from dimorph.model.saved import Count
from dimorph.options import Options

SEARCHED_ROWS = 1000  # which make a batch
FEW_STATES = 4  # more of them get fewer rows
MOST_BATCHES = 20  # in the last fit. It gets one for each second of the limit.
LEAST_GAIN = 1.0  # nats, which count as progress
PATIENCE, MOST_ROUNDS = 4, 16  # of a search with no budget
EXACT_PATIENCE = 2  # rounds, in which an exact system may yet get shorter
FINALISTS = 4  # on more rows than the search saw
FINAL_SHARE = 0.25  # of the time limit at most, and of a second for each batch
SPARE_SHARE, SPARE_SECONDS = 0.02, 0.1  # of that limit, and beyond it, for the summary

_STATE = TypeAdapter(tuple[Count, list[list[Tree]]])  # the rounds, and the archive

Watcher = Callable[[Progress], None] | None


def find_system(
    series: Series,
    options: Options,
    table_search: TableSearch,
    previous: Result | None = None,
    on_progress: Watcher = None,
) -> Result:
    """Searches for the equations of a series, anew or on from the `previous` result."""
    spaces = [SystemSpace(series, options, text) for text in _templates(series, options)]
    if previous and previous.system:
        spaces = [space for space in spaces if space.names == previous.system.names]
        if not spaces:
            raise InputError("cannot resume with other states or inputs than the model's")
        if previous.options.get("template") != options.template:
            raise InputError("cannot resume with another template than the model's")
    with np.errstate(all="ignore"):
        engines = [SystemEngine(space, table_search, previous) for space in spaces]
        if len(engines) > 1:  # the order that begins better goes on
            for engine in engines:
                for _ in engine.begin():
                    if not engine.filter.has_time():
                        break
        engine = min(engines, key=lambda engine: engine.least)
        try:
            return engine.result(engine.run(on_progress))
        except KeyboardInterrupt:
            if not engine.archive.fits:
                raise
            return engine.result("interrupt")


def _templates(series: Series, options: Options) -> list[str]:
    """Returns the templates to try: the user's, or "" for none.

    A lone state that both rises and falls also gets one of second order.
    """
    if options.template or options.constraints or series.dimension > 1 or not series.turns:
        return [str(options.template or "")]
    names = series.names
    arguments = ", ".join(map(quoted, names.states + names.rates + names.inputs))
    return ["", f"{names.states[0]}'' = acceleration({arguments})"]


class SystemEngine(SystemSearch):
    """A search with its clock and its budget."""

    def __init__(
        self, space: SystemSpace, table_search: TableSearch, previous: Result | None
    ) -> None:
        # The search sees one batch of rows, and the last fit sees `batches` times as many.
        self.time_limit = limit = space.options.time_limit or math.inf
        self.batch = int(SEARCHED_ROWS * min(1, FEW_STATES / space.series.dimension))
        self.batches = min(len(space.series.times) / self.batch, limit, MOST_BATCHES)
        kalman = KalmanFilter(space, space.series.thinned(self.batch))
        # Compiling is not on the clock: neither of the search, nor of the filter or the proofs.
        load_kernels()
        kalman.filtered(space.candidate(), kalman.first_variances)
        space.breaches(space.candidate())

        self.started = time.perf_counter()
        last_fit = min(FINAL_SHARE * self.batches + SPARE_SECONDS, FINAL_SHARE * limit)
        kalman.deadline = self.started + (1 - SPARE_SHARE) * limit - last_fit
        super().__init__(kalman, table_search)
        self.past = Run(0, 0.0, "", 0, ())  # nothing is spent yet
        if previous:
            self.past = previous.models[0].run
            self._resume(previous.models[0].state or {})

    def _resume(self, state: dict) -> None:
        """Fills the archive with the systems of a saved search."""
        context = {"columns": max(self.space.arities, default=0)}
        try:
            self.rounds, archive = _STATE.validate_python(state["search"], context=context)
            self.rng = np.random.default_rng([self.space.options.seed, self.rounds])
            for unknowns in archive:
                self.offer(call(UNKNOWNS, *unknowns), self.filter.first_variances)
        except (ValueError, LookupError):
            raise InputError(
                "the model holds no state of a search for these runs, so it cannot be resumed"
            ) from None

    def run(self, on_progress: Watcher) -> str:
        """Searches until the budget is spent or all has settled, and returns why it ended."""
        limit = self.space.options.max_evaluations
        budget = math.inf if limit is None else max(limit, 1)
        record = math.inf  # the length at the last progress
        first_round = record_round = self.rounds
        for _ in self.steps():
            if self.least < record - LEAST_GAIN:
                record = self.least
                record_round = self.rounds
            if not self.filter.has_time():
                return "time"
            if self.filter.evaluations >= budget:
                return "evaluations"
            idle = self.rounds - record_round  # the rounds without progress
            if idle >= EXACT_PATIENCE and self.archive.best.is_exact:
                return "exact"
            is_settled = idle >= PATIENCE or self.rounds >= first_round + MOST_ROUNDS
            if is_settled and self.time_limit == budget == math.inf:
                break
            if on_progress:
                on_progress(self._progress(self.filter.evaluations / budget))
        return "settled"

    def _progress(self, done: float) -> Progress:
        """Returns the report on a search that has `done` this share of its evaluations."""
        names = self.space.names
        best = self.archive.best
        sides = zip(names.rates, self.space.equations(best.tree), strict=False)
        text = "; ".join(f"{left} = {expression(right, names.variables)}" for left, right in sides)
        spent = self._spent("")
        done = max(done, (spent.seconds - self.past.seconds) / self.time_limit)
        checkpoint = partial(self.result, "running")
        return Progress(spent.evaluations, spent.seconds, done, text, best.misfit, checkpoint)

    def _spent(self, stop: str) -> Run:
        """Returns the evaluations and the seconds so far, with those before any resuming."""
        seconds = self.past.seconds + time.perf_counter() - self.started
        return Run(self.past.evaluations + self.filter.evaluations, seconds, stop, 0, ())

    def result(self, stop: str) -> Result:
        """Returns what has been found. A search that has ended in time gets its last fit first."""
        fits = self.archive.members
        state = {"search": [self.rounds, [written(fit.tree.args) for fit in fits]]}
        if stop not in ("interrupt", "running"):
            fits = self._refitted(distinct(fits)) or fits
        return summary(fits, self._spent(stop), state)

    def _refitted(self, fits: list[SystemFit]) -> list[SystemFit]:
        """Fits the rivals again with a finer integrator, and on more rows if there are any."""
        rows = round(self.batch * max(self.batches, 1))
        kalman = KalmanFilter(self.space, self.space.series.thinned(rows), FINE)
        spare = SPARE_SHARE * (self.space.options.time_limit or 0.0)
        kalman.deadline = max(self.started + self.time_limit - spare, time.perf_counter() + spare)
        final = SystemSearch(kalman, self.table_search)
        has_more = self.batches > 1
        for fit in fits[:FINALISTS] if has_more else fits:
            if kalman.has_time():
                final.offer(fit.tree, fit.variances, settle=False)
            if has_more and kalman.has_time():  # what seemed round or equal may not be
                final.offer(unrounded(untied(fit.tree)), fit.variances, settle=False)
            if not final.archive.fits:  # without the best, the others would win unfairly
                break
        return final.archive.members
