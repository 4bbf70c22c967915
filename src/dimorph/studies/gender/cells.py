"""A cell of the grid is a problem, a method and a population. This runs cells on the engine."""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic import TypeAdapter

from dimorph.errors import InputError
from dimorph.evolution.kernel_settings import make_rules
from dimorph.evolution.minibatch import Configuration, Minibatch, most_rows
from dimorph.inference.dataset import Dataset
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.links import Link
from dimorph.inference.space import Space
from dimorph.io.journal import Journal
from dimorph.kernels import jit
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.gep.population import Population, new_population
from dimorph.kernels.lsq.columns import Sample
from dimorph.kernels.rng import new_state
from dimorph.kernels.workspace import workspace
from dimorph.settings import Settings, whole_number
from dimorph.structure.part import Part
from dimorph.studies.gender.methods import METHODS
from dimorph.studies.gender.problems import StudyProblem
from dimorph.studies.jobs import run_jobs, stop_if_cancelled

COUNTS = (30, 50, 75, 100, 150, 200, 250, 300)  # the generations at which a run is read
LEAST_POPULATION, LARGEST_POPULATION = 10, 10_000
MOST_GENERATIONS, MOST_RUNS = 100_000, 10_000

_BATCH = 10  # runs in a job
_SLICE = 200_000  # evaluations between two looks at Ctrl-C
_ENTRY = TypeAdapter(dict[str, list[list[tuple[float, int, float]]]])  # of the journal
# A thread's own time leaves out other programs, but on Windows it ticks only every 16 ms.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


@dataclass(frozen=True)
class Cell:
    problem: StudyProblem
    method: str
    population: int
    generations: int = 300

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}: use {', '.join(METHODS)}")
        if self.population < LEAST_POPULATION:
            raise InputError(
                f"a population of {self.population} is too small for its tournaments, which take "
                f"a tenth of it: use at least {LEAST_POPULATION}"
            )
        whole_number("the population", self.population, LEAST_POPULATION, LARGEST_POPULATION)
        whole_number("the number of generations", self.generations, 1, MOST_GENERATIONS)

    @cached_property
    def settings(self) -> Settings:
        changes = self.problem.changes | METHODS[self.method].changes
        return Settings.preset("ggep", population=self.population, **changes)

    @cached_property
    def rules(self) -> np.ndarray:
        rules = make_rules(self.settings, tuple("+-*/"), len(self.sample.inputs), max_size=1)
        if self.problem.tolerance is not None:
            rules["tolerance"] = self.problem.tolerance
        return rules

    @cached_property
    def sample(self) -> Sample:
        data, sections = Dataset(self.problem.X, self.problem.y), self.settings.sections
        data.seen, data.unseen = data.count, 0  # the paper holds no rows back
        plain = Configuration("plain", Link(), 0, most_rows(sections))
        space = Space(data, ())
        return Minibatch(Part(space), Likelihood(space), plain, sections).sample

    @property
    def keys(self) -> dict[str, Any]:
        """Which name it in a table."""
        return {"problem": self.problem.name, "method": self.method, "population": self.population}

    @property
    def counts(self) -> list[int]:
        return [*(count for count in COUNTS if count < self.generations), self.generations]

    def budget(self, generations: int) -> int:
        """The evaluations that every method gets. Balancing and floods are paid out of them."""
        return self.population + generations * self.settings.children

    def start(self, seed: int, run: int) -> Population:
        return new_population(self.rules[0], new_state(seed, self.population, run))


class CellRuns(NamedTuple):
    """Each array has a row for each run and a column for each of `cell.counts`."""

    cell: Cell
    best: np.ndarray  # the least mean squared error
    evaluations: np.ndarray  # below the budget only after a success
    seconds: np.ndarray


def run_once(cell: Cell, seed: int, run: int) -> list[tuple[float, int, float]]:
    """The best fitness, the evaluations and the seconds at each of `cell.counts`."""
    island, trace = cell.start(seed, run), np.zeros(cell.generations + 1)
    space, sample, rules = workspace(), cell.sample, cell.rules
    spent, seconds, solved, readings = 0, 0.0, False, []
    for budget in map(cell.budget, cell.counts):
        while spent < budget and not solved:
            stop_if_cancelled()
            started = _clock()
            spent += evolve(space, island, sample, rules, min(budget - spent, _SLICE), trace)
            seconds += _clock() - started
            solved = trace[island.generation[0]] <= rules["tolerance"][0]
        # A generation that ends past the budget does not count yet.
        last = max(0, island.generation[0] - 1) if spent > budget else island.generation[0]
        readings.append((float(trace[last]), min(spent, budget), seconds * min(1, budget / spent)))
    return readings


def _load_kernel(cell: Cell) -> None:
    """So that no run's time holds the compiler's, here or on a worker."""
    if not cast(Any, evolve).signatures:
        evolve(workspace(), cell.start(0, 0), cell.sample, cell.rules, 0, np.zeros(1))


def _run_batch(cell: Cell, seed: int, runs: range) -> list[list[tuple[float, int, float]]]:
    _load_kernel(cell)
    return [run_once(cell, seed, run) for run in runs]


def _fingerprint(cell: Cell, seed: int, code: bytes) -> str:
    """Of all that decides a cell's runs, so that no stored run of anything else is reused."""
    digest = hashlib.sha256(code + f"{cell.settings} {cell.problem.tolerance}".encode())
    for values in (cell.problem.X, cell.problem.y):
        digest.update(values.tobytes())
    return f"{digest.hexdigest()[:20]} {cell.generations} {seed}"


def check_runs(runs: int, seed: int) -> None:
    whole_number("the number of runs", runs, 1, MOST_RUNS)
    whole_number("the seed", seed, 0)


def run_cells(
    cells: Sequence[Cell],
    runs: int = 100,
    seed: int = 0,
    *,
    journal: Path | None = None,
    **workers: Any,
) -> list[CellRuns]:
    """Runs that the file `journal` holds are not run again, and new ones are added to it.

    `workers` are the options of `run_jobs`.
    """
    check_runs(runs, seed)
    code = jit.source_hash(Path(__file__), jit.PACKAGE / "kernels").encode()
    names = [_fingerprint(cell, seed, code) for cell in cells]
    # Cells take turns, so that a slow spell of the machine falls on every method alike.
    batches = [range(first, min(first + _BATCH, runs)) for first in range(0, runs, _BATCH)]
    jobs = {
        f"{name} {batch}": partial(_run_batch, cell, seed, batch)
        for batch in batches
        for name, cell in zip(names, cells, strict=True)
    }
    done: dict[str, Any] = {}
    with ExitStack() as stack:
        if journal:
            log = Journal(journal, lambda e: done.update(_ENTRY.validate_python(e)), True)
            stack.callback(log.close)

        def keep(index: int, result: Any) -> None:
            done[left[index]] = result
            if journal:
                log.add({left[index]: result})

        if left := [key for key in jobs if key not in done]:
            if not workers.get("executor"):  # Ctrl-C could not stop the compiler on another thread
                _load_kernel(cells[0])
            run_jobs([jobs[key] for key in left], on_result=keep, **workers)
    outcomes = []
    for name, cell in zip(names, cells, strict=True):
        readings = np.concatenate([done[f"{name} {batch}"] for batch in batches])
        best, evaluations, seconds = np.moveaxis(readings, 2, 0)
        outcomes.append(CellRuns(cell, best, evaluations.astype(int), seconds))
    return outcomes
