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

SEARCHED_ROWS = 1000
FEW_STATES = 4  # more of them get fewer rows
MOST_BATCHES = 20  # of as many rows, in the last fit. It gets one for each second of the limit.
PATIENCE, MOST_ROUNDS = 4, 16  # of a search with no budget
EXACT_PATIENCE = 2  # rounds, in which an exact system may yet get shorter
FINALISTS = 4  # on more rows than the search saw
FINAL_SHARE = 0.25  # of the time limit at most, and of a second for each batch
SPARE_SHARE, SPARE_SECONDS = 0.02, 0.1  # of that limit, and beyond it, for the summary

_STATE = TypeAdapter(tuple[Count, list[list[Tree]]])  # the rounds, and the archive


def find_system(
    series: Series,
    options: Options,
    table_search: TableSearch,
    previous: Result | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    spaces = [SystemSpace(series, options, text) for text in _templates(series, options)]
    if previous and previous.system:
        spaces = [space for space in spaces if space.names == previous.system.names]
        if not spaces:
            raise InputError("cannot resume with other states or inputs than the model's")
        if previous.options.get("template") != options.template:
            raise InputError("cannot resume with another template than the model's")
    with np.errstate(all="ignore"):
        engines = [SystemEngine(space, table_search, previous) for space in spaces]
        for engine in engines if engines[1:] else ():  # the order that begins better goes on
            all(engine.search.has_time() for _ in engine.search.begin())
        engine = min(engines, key=lambda engine: engine.search.least)
        try:
            return engine.result(engine.run(on_progress))
        except KeyboardInterrupt:
            if not engine.search.archive.fits:
                raise
            return engine.result("interrupt")


def _templates(series: Series, options: Options) -> list[str]:
    """The user's or none. A lone state that turns may also be of second order."""
    names = series.names
    if options.template or options.constraints or names.states[1:] or not series.turns:
        return [str(options.template or "")]
    arguments = ", ".join(map(quoted, [*names.states, *names.rates, *names.inputs]))
    return ["", f"{names.states[0]}'' = acceleration({arguments})"]


class SystemEngine:
    """A search with its clock and its budget."""

    def __init__(
        self, space: SystemSpace, table_search: TableSearch, previous: Result | None
    ) -> None:
        self.space, self.limit = space, space.options.time_limit or math.inf
        self.batch = int(SEARCHED_ROWS * min(1, FEW_STATES / len(space.names.states)))
        self.batches = min(len(space.series.times) / self.batch, self.limit, MOST_BATCHES)
        kalman = KalmanFilter(space, space.series.thinned(self.batch))
        load_kernels()  # Compiling is not on the clock: of the search, the filter and the proofs.
        kalman.filtered(space.candidate(), kalman.first_variances)
        space.breaches(space.candidate())

        self.started = time.perf_counter()
        kept = min(FINAL_SHARE * self.batches + SPARE_SECONDS, FINAL_SHARE * self.limit)
        kalman.deadline = self.started + (1 - SPARE_SHARE) * self.limit - kept
        self.past = previous.models[0].run if previous else Run(0, 0.0, "", 0, ())
        state: object = (previous.models[0].state or {}).get("search") if previous else (0, [])
        try:
            context = {"columns": max([0, *space.arities])}
            rounds, archive = _STATE.validate_python(state, context=context)
            self.search = SystemSearch(kalman, table_search, rounds)
            for unknowns in archive:
                self.search.offer(call(UNKNOWNS, *unknowns), kalman.first_variances)
        except (ValueError, LookupError):
            raise InputError(
                "the model holds no state of a search for these runs, so it cannot be resumed"
            ) from None

    def _spent(self, stop: str) -> Run:
        seconds = self.past.seconds + time.perf_counter() - self.started
        return Run(self.past.evaluations + self.search.evaluations, seconds, stop, 0, ())

    def run(self, on_progress: Callable[[Progress], None] | None) -> str:
        """Gives why it stopped."""
        search, most = self.search, self.space.options.max_evaluations
        budget = math.inf if most is None else max(most, 1)
        level, gained, first = math.inf, search.rounds, search.rounds
        for _ in search.steps():
            if search.least < level - 1:
                level, gained = search.least, search.rounds
            if not search.has_time():
                return "time"
            if search.evaluations >= budget:
                return "evaluations"
            idle = search.rounds - gained
            if idle >= EXACT_PATIENCE and search.archive.best.is_exact:
                return "exact"
            is_settled = idle >= PATIENCE or search.rounds >= first + MOST_ROUNDS
            if is_settled and self.limit == budget == math.inf:
                break
            if on_progress:
                on_progress(self._progress(search.archive.best, search.evaluations / budget))
        return "settled"

    def _progress(self, best: SystemFit, done: float) -> Progress:
        names, spent = self.space.names, self._spent("")
        sides = zip(names.rates, self.space.equations(best.tree), strict=False)
        text = "; ".join(f"{left} = {expression(right, names.variables)}" for left, right in sides)
        done = max(done, (spent.seconds - self.past.seconds) / self.limit)
        checkpoint = partial(self.result, "running")
        return Progress(spent.evaluations, spent.seconds, done, text, best.misfit, checkpoint)

    def result(self, stop: str) -> Result:
        fits = self.search.archive.members
        state = {"search": [self.search.rounds, [written(fit.tree.args) for fit in fits]]}
        if stop not in ("interrupt", "running"):
            fits = self._refitted(distinct(fits)) or fits
        return summary(fits, self._spent(stop), state)

    def _refitted(self, fits: list[SystemFit]) -> list[SystemFit]:
        """The rivals, integrated finely. With more rows, what seemed round is fitted again."""
        has_more = self.batches > 1
        rows = round(self.batch * self.batches) if has_more else self.batch
        kalman = KalmanFilter(self.space, self.space.series.thinned(rows), FINE)
        spare = SPARE_SHARE * (self.space.options.time_limit or 0.0)
        kalman.deadline = max(self.started + self.limit - spare, time.perf_counter() + spare)
        final = SystemSearch(kalman, self.search.table_search)
        for fit in fits[: FINALISTS if has_more else None]:
            for tree in [fit.tree, unrounded(untied(fit.tree))] if has_more else [fit.tree]:
                if kalman.has_time():
                    final.offer(tree, fit.variances, settle=False)
            if not final.archive.fits:  # without the best, the others would win unfairly
                break
        return final.archive.members
