"""From time series to a result: runs the search within its budget, and then the last fit."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from dimorph.dynamics.fitting import SystemFitter
from dimorph.dynamics.likelihood import FINE
from dimorph.dynamics.search import SystemSearch, TableSearch
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import UNKNOWNS, SystemSpace, released, untied, with_parts
from dimorph.dynamics.summary import distinct, summary
from dimorph.errors import InputError
from dimorph.evolution.progress import Progress
from dimorph.evolution.warm_up import load_kernels
from dimorph.formula.serialization import Tree, written
from dimorph.formula.text import expression, quoted
from dimorph.formula.tree import ZERO, call
from dimorph.inference.evidence import Fit
from dimorph.model.model import Run
from dimorph.model.result import Result
from dimorph.model.saved import Count
from dimorph.options import Options

SEARCHED_ROWS, FITTED_ROWS = 1000, 20_000
FEW_STATES = 4  # more of them get fewer rows
PATIENCE, MOST_ROUNDS = 4, 16  # of a search with no budget
EXACT_PATIENCE = 2  # rounds, in which an exact system may yet get shorter
FINALISTS = 4
FINAL_PASSES = 240  # of the filter with no equations, which take as long as the last fit
FINAL_SHARE = 0.25  # of the time limit, at most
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
    load_kernels()  # Compiling is not on the clock: of the search, the proofs and the filter.
    spaces[0].obeying(spaces[0].candidate(ZERO for _ in spaces[0].functions))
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
        series = space.series
        self.space, self.limit = space, space.options.time_limit or math.inf
        share = min(1.0, FEW_STATES / len(series.names.states))
        fitter = SystemFitter(space, space.thinned(int(SEARCHED_ROWS * share)))
        fitter.filter.seconds_for_a_row()  # which compiles it
        self.started = time.perf_counter()
        row, final = FINAL_PASSES * fitter.filter.seconds_for_a_row(), FINAL_SHARE * self.limit
        self.rows = int(min(FITTED_ROWS * share, len(series.times), final / row))  # of the last fit
        kept = min(max(self.rows, len(fitter.series.times)) * row + SPARE_SECONDS, final)
        fitter.deadline = self.started + (1 - SPARE_SHARE) * self.limit - kept
        self.search = SystemSearch(fitter, table_search)
        self.past = previous.models[0].run if previous else Run(0, 0.0, "", 0, ())
        if previous:
            self._resume(previous)

    def _resume(self, previous: Result) -> None:
        search, columns = self.search, max([0, *self.space.arities])
        if previous.options.get("template") != self.space.options.template:
            raise InputError("cannot resume with another template than the model's")
        try:
            state = (previous.models[0].state or {}).get("search")
            rounds, saved = _STATE.validate_python(state, context={"columns": columns})
            search.resume(rounds, [call(UNKNOWNS, *unknowns) for unknowns in saved])
        except (ValueError, LookupError):
            raise InputError(
                "the model holds no state of a search, so it cannot be resumed"
            ) from None

    def _spent(self, stop: str) -> Run:
        seconds = self.past.seconds + time.perf_counter() - self.started
        return Run(self.past.evaluations + self.search.evaluations, seconds, stop, 0, ())

    def run(self, on_progress: Callable[[Progress], None] | None) -> str:
        """Gives why it stopped."""
        search, options = self.search, self.space.options
        budget = math.inf if options.max_evaluations is None else max(options.max_evaluations, 1)
        level, gained, first = math.inf, search.rounds, search.rounds
        for _ in search.steps():
            best = search.archive.best
            if best.length < level - 1:
                level, gained = best.length, search.rounds
            if not search.has_time():
                return "time"
            if search.evaluations >= budget:
                return "evaluations"
            idle = search.rounds - gained
            if idle >= EXACT_PATIENCE and search.fitter.filter.is_exact(best.residuals.variances):
                return "exact"
            is_settled = idle >= PATIENCE or search.rounds >= first + MOST_ROUNDS
            if is_settled and self.limit == budget == math.inf:
                break
            if on_progress:
                on_progress(self._progress(best, search.evaluations / budget))
        return "settled"

    def _progress(self, best: Fit, done: float) -> Progress:
        names, spent = self.space.names, self._spent("")
        sides = zip(names.rates, self.space.equations(best.tree), strict=False)
        text = "; ".join(f"{left} = {expression(right, names.variables)}" for left, right in sides)
        done = max(done, (spent.seconds - self.past.seconds) / self.limit)
        checkpoint = partial(self.result, "running")
        return Progress(spent.evaluations, spent.seconds, done, text, best.misfit, checkpoint)

    def result(self, stop: str) -> Result:
        fits, fitter = self.search.archive.members, self.search.fitter
        state = {"search": [self.search.rounds, [written(fit.tree.args) for fit in fits]]}
        if stop not in ("interrupt", "running"):
            fits, fitter = self._refitted(fits, fitter)
        result = summary(fits, fitter, self._spent(stop))
        first, *others = result.models
        return replace(result, models=(replace(first, state=state), *others))

    def _refitted(self, fits: list[Fit], seen: SystemFitter) -> tuple[list[Fit], SystemFitter]:
        """The rivals, integrated finely. With more rows, what seemed round is fitted again."""
        more = self.rows > len(seen.series.times)
        spare = SPARE_SHARE * (self.space.options.time_limit or 0.0)
        end = max(self.started + self.limit - spare, time.perf_counter() + spare)
        fitter = SystemFitter(
            self.space, self.space.thinned(self.rows) if more else seen.series, end, FINE
        )
        final = SystemSearch(fitter, self.search.table_search)
        for fit in distinct(fits, self.space)[: FINALISTS if more else None]:
            loose = dict(enumerate(map(released, self.space.parts(untied(fit.tree)))))
            for tree in [fit.tree, with_parts(fit.tree, loose)] if more else [fit.tree]:
                if fitter.has_time():
                    final.offer(tree, fit.residuals.variances.values, settle=False)
            if not final.archive.fits:  # without the best, the others would win unfairly
                return fits, seen
        for fit in final.archive.members[:FINALISTS]:  # also those that drift
            if fitter.has_time():
                final.offer(fitter.rounded(fit)[0], fit.residuals.variances.values, settle=False)
        return final.archive.members, fitter
