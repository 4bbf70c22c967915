"""Runs the cells on the engine, and reads each run's best fitness or its population."""

import sys
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from dimorph.io.journal import Journal
from dimorph.kernels import jit
from dimorph.studies.gender.cells import OUTLOOK, Cell
from dimorph.studies.jobs import run_jobs

MOST_RUNS = 10_000
FOLLOWED_POPULATION = 200
FOLLOWED_RUNS = 50
FOLLOWED_GENERATIONS = 1000

_BATCH = 10  # runs in a job
_SLICE = 200_000  # evaluations between two looks at Ctrl-C
# A thread's own time leaves out other programs, but on Windows it ticks only every 16 ms.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class Reading(NamedTuple):
    """A run after so many generations."""

    run: int
    generations: int
    budget: int
    evaluations: int  # below the budget only after a success
    best_fitness: float  # the least mean squared error
    success: bool | None  # None if the problem has no exact answer
    seconds: float


def _load_kernel(cell: Cell) -> None:
    """Loads or compiles the kernel, so that this counts in no run's time."""
    cell.evolve(cell.start(0, 0), 0)


def run_batch(cell: Cell, seed: int, runs: range) -> list[Reading]:
    """Makes these runs of a cell, and returns a reading of each at every count of generations."""
    _load_kernel(cell)
    tolerance = cell.problem.tolerance
    readings = []
    for run in runs:
        island = cell.start(seed, run)
        trace = np.zeros(cell.generations + 1)
        spent, seconds = 0, 0.0
        for generations, budget in cell.budgets().items():
            # Until something is spent, there is no population that could be solved.
            while spent < budget and not (spent and cell.is_solved(island)):
                started = _clock()
                spent += cell.evolve(island, min(budget - spent, _SLICE), trace)
                seconds += _clock() - started
            # A generation that ends past the budget does not count yet.
            best = trace.item(max(0, island.generation[0] - (spent > budget)))
            success = best <= tolerance if tolerance else None
            counted = min(spent, budget)
            taken = round(seconds * counted / spent, 7)  # the time of the counted evaluations
            readings.append(Reading(run, generations, budget, counted, best, success, taken))
    return readings


def fingerprint(cells: Sequence[Cell], *more: object) -> str:
    """Returns a hash of all that decides these cells' runs, but for the code."""
    return joblib.hash([more, *((c.problem, repr(c.settings), c.generations) for c in cells)])


def run_cells(
    cells: Sequence[Cell], runs: int, seed: int = 0, *, journal: Path | None = None, **workers: Any
) -> pd.DataFrame:
    """Returns a row for each reading. Runs that the file `journal` holds are not run again.

    `workers` are the options of `run_jobs`.
    """
    code = jit.source_hash(Path(__file__).parent, jit.PACKAGE / "kernels")
    jobs = {}  # by a key that changes with anything that decides their runs
    for cell in cells:
        name = fingerprint([cell], seed, code)
        for first in range(0, runs, _BATCH):
            batch = range(first, min(first + _BATCH, runs))
            jobs[f"{first:05} {batch.stop} {name}"] = cell, seed, batch
    done: dict[str, list] = {}
    log = journal and Journal(journal, done.update, disposable=True)  # None without a file
    with closing(log) if log else nullcontext():
        # By their keys the cells take turns, so a slow spell falls on every method alike.
        to_run = sorted(jobs.keys() - done.keys())
        if to_run and not workers.get("executor"):  # Ctrl-C could not stop a compiler on a thread
            _load_kernel(cells[0])

        def keep(readings: list[Reading]) -> None:
            key = to_run.pop(0)  # results come in the order of the jobs
            done[key] = readings
            if log:
                log.add({key: readings})

        run_jobs([partial(run_batch, *jobs[key]) for key in to_run], keep, **workers)
    return pd.DataFrame(
        cell.keys | Reading(*reading)._asdict()
        for key, (cell, _, _) in jobs.items()
        for reading in done[key]
    )


def _distinct(costs: np.ndarray) -> int:
    """Counts the costs in single precision, so that two spellings of one function count once."""
    # The cap is near the largest number in single precision, so the cast cannot overflow.
    return len(np.unique(np.minimum(costs, 1e38).astype(np.float32)))


def follow(cell: Cell, seed: int, run: int) -> list[dict]:
    """Returns the diversity and the gender ratio in each generation before a success.

    In every method, a male here is one that undershoots, and one with no sign is left out.
    """
    island = cell.start(seed, run)
    ranking = island.ranking
    rows = []
    for generation in range(min(cell.generations, FOLLOWED_GENERATIONS) + 1):
        previous_costs = ranking.costs.copy()
        cell.evolve(island, 1)  # one generation, as it always runs whole ones
        living = ranking.order[: cell.population]
        if cell.is_solved(island):
            break
        errors = ranking.errors[living, 0]
        signed = errors[abs(errors) > 0]  # neither 0 nor NaN
        males = 100 * np.mean(signed > 0) if len(signed) else np.nan
        measures = {
            "generation": generation,
            "diversity": 100 * _distinct(ranking.costs[living]) / cell.population,
            "parent_diversity": _distinct(previous_costs[island.parents]) if generation else np.nan,
            "males": males,
            "rarer_sign": min(males, 100 - males),
        }
        rows.append(cell.keys | measures)
    return rows


def mean_courses(cells: Sequence[Cell], runs: int, seed: int, **workers: Any) -> pd.DataFrame:
    """Returns the means of `follow` over the runs that are still unsolved, and their count.

    It follows the methods with two genders or none, at one population. Problem 1 is over too soon.
    """
    cells = [cell for cell in cells if cell.problem.tolerance and cell.method not in OUTLOOK]
    cells = [cell for cell in cells if cell.problem.name != "1"] or cells
    if not cells:
        return pd.DataFrame()
    nearest = min(cells, key=lambda cell: abs(cell.population - FOLLOWED_POPULATION))
    jobs = [
        partial(follow, cell, seed, run)
        for cell, run in product(cells, range(min(runs, FOLLOWED_RUNS)))
        if cell.population == nearest.population
    ]
    rows = pd.DataFrame(chain(*run_jobs(jobs, **workers)))
    if rows.empty:  # every run was solved at once
        return rows
    groups = rows.groupby([*nearest.keys, "generation"], sort=False)
    return groups.mean().assign(runs=groups.size()).reset_index()
