"""From time series to a model: runs the search within its budget, and then the last fit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from dimorph.dynamics.fitting import FINE, Fitter
from dimorph.dynamics.rounding import rounded
from dimorph.dynamics.search import Search
from dimorph.dynamics.series import Series
from dimorph.dynamics.space import Candidate, Space
from dimorph.dynamics.summary import Outcome, distinct, formulas_of, summary
from dimorph.evolution import warm_up
from dimorph.formula.formula import Formula
from dimorph.formula.tree import ZERO
from dimorph.kernels import jit, kalman
from dimorph.model.model import Run
from dimorph.options import Options
from dimorph.parallel.threads import thread_count

SEARCHED_ROWS, FITTED_ROWS = 1000, 20_000
FEW_STATES = 4  # more of them get fewer rows
PATIENCE, MOST_ROUNDS = 4, 16  # of a search with no budget
FINALISTS = 4
FINAL_PASSES = 60  # of the filter, for which time is kept


def is_compiled() -> bool:
    return warm_up.is_compiled() and jit.is_compiled(kalman.run_filter)


def find_system(
    series: Series,
    options: Options,
    jobs: int | None = None,
    on_progress: Callable[[float, Sequence[Formula]], None] = lambda seconds, formulas: None,
) -> Outcome:
    """`on_progress` is first called with no formulas, once the options have been accepted."""
    space, threads = Space(series, options), thread_count(jobs)
    share = min(1.0, FEW_STATES / len(series.names.states))
    on_progress(0.0, [])
    warm_up.load_kernels()  # Compiling is not on the clock: of the search, proofs and filter.
    space.breach(Candidate((ZERO,) * len(space.calls), (1.0,) * len(space.template.constants)))
    with np.errstate(all="ignore"):
        fitter = Fitter(space, series.thinned(int(SEARCHED_ROWS * share)))
        _time_for_a_row(fitter)
        started, limit = time.perf_counter(), options.time_limit or math.inf
        row = 4 * FINAL_PASSES * _time_for_a_row(fitter)
        rows = int(min(FITTED_ROWS * share, len(series.times), limit / 4 / row))
        rows = max(rows, len(fitter.series.times))
        spare = 0.02 * (options.time_limit or 0.0)
        fitter.deadline = started + limit - min(rows * row + 0.1 + spare, limit / 3)
        search = Search(fitter, threads)
        stop = _run(search, lambda best: on_progress(time.perf_counter() - started, best))
        if stop != "interrupt":
            last = series.thinned(rows) if rows > len(fitter.series.times) else fitter.series
            end = max(started + limit - spare, time.perf_counter() + spare)
            search = _refitted(search, Fitter(space, last, end, FINE))
        result = summary(search.ranked, search.fitter, series)
    return result.after(Run(fitter.evaluations, time.perf_counter() - started, stop, 0, ()))


def _time_for_a_row(fitter: Fitter) -> float:
    """In one pass, with the simplest equations."""
    started = time.perf_counter()
    fitter.run(fitter.program([ZERO] * fitter.d), np.zeros(0), fitter.noise)
    return (time.perf_counter() - started + 1e-6) / len(fitter.series.times)


def _run(search: Search, show: Callable[[Sequence[Formula]], None]) -> str:
    """Gives why it stopped."""
    space, options, level, gained = search.space, search.space.options, math.inf, 0
    unbounded = options.time_limit is None and options.max_evaluations is None
    budget = math.inf if options.max_evaluations is None else options.max_evaluations
    try:
        for turn in search.steps():
            show(formulas_of((best := search.ranked[0]).candidate, space))
            if search.least < level - 1:
                level, gained = search.least, turn
            if not search.has_time():
                return "time"
            if search.fitter.evaluations >= budget:
                return "evaluations"
            if turn >= gained + 2 and search.fitter.is_exact(best):
                return "exact"
            if turn >= min(gained + PATIENCE, MOST_ROUNDS) and (unbounded or not space.calls):
                break
    except KeyboardInterrupt:
        if not search.fits:
            raise
        return "interrupt"
    return "settled"


def _refitted(search: Search, fitter: Fitter) -> Search:
    """The rivals, integrated finely. With more rows, what seemed round is fitted again."""
    final, more = Search(fitter), fitter.series is not search.fitter.series
    for fit in distinct(search.ranked, fitter.space)[: FINALISTS if more else None]:
        parts = enumerate(fit.candidate.parts)
        loose = tuple(fitter.space.loosened(part, k, final.rng) for k, part in parts)
        for candidate in (fit.candidate, *[fit.candidate._replace(parts=loose)] * more):
            if fitter.has_time():
                final.offer(candidate, fit.noise, settle=False)
        if not final.fits:  # without the best, the others would win unfairly
            return search
    for fit in final.ranked[:FINALISTS]:  # also those that drift
        if fitter.has_time():
            final.offer(rounded(fit, fitter.space)[0], fit.noise, settle=False)
    return final
