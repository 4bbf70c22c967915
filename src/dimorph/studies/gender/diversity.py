"""What happens inside a population over the generations: diversity and the gender ratio."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.workspace import workspace
from dimorph.studies.gender.cells import Cell
from dimorph.studies.gender.methods import OUTLOOK
from dimorph.studies.jobs import run_jobs, stop_if_cancelled

MEASURES = {
    "diversity": "Distinct fitness values\nin the population (%)",
    "parent_diversity": "Distinct fitness values\namong the parents (count)",
    "males": "Males, who undershoot (%)",
    "rarer_sign": "The rarer sign of the error (%)",
}
POPULATION, MOST_RUNS, MOST_GENERATIONS = 200, 50, 1000


def _distinct(costs: np.ndarray) -> int:
    """Single precision, so that two spellings of one function count once."""
    return len(np.unique(np.minimum(costs, 1e38).astype(np.float32)))


def follow(cell: Cell, seed: int, run: int) -> list[dict[str, Any]]:
    """A row with `MEASURES` for each generation before a success.

    In every method, a male here is one that undershoots, and one with no sign is left out.
    """
    island, no_trace, rows = cell.start(seed, run), np.zeros(0), []
    ranking = island.ranking
    for generation in range(min(cell.generations, MOST_GENERATIONS) + 1):
        stop_if_cancelled()
        before = ranking.costs.copy()
        evolve(workspace(), island, cell.sample, cell.rules, 1, no_trace)
        living = ranking.order[: cell.population]
        if ranking.costs[living[0]] <= cell.rules["tolerance"][0]:
            break
        errors = ranking.errors[living, 0]
        males, females = np.count_nonzero(errors > 0), np.count_nonzero(errors < 0)
        share = 100 * males / (males + females) if males + females else np.nan
        diversity = 100 * _distinct(ranking.costs[living]) / cell.population
        parents = _distinct(before[island.parents]) if generation else np.nan
        values = zip(MEASURES, (diversity, parents, share, min(share, 100 - share)), strict=True)
        rows.append(cell.keys | {"generation": generation} | dict(values))
    return rows


def worth_following(cells: Sequence[Cell]) -> list[Cell]:
    """The methods with two genders or none, at one population. Problem 1 is over too soon."""
    cells = [cell for cell in cells if cell.problem.tolerance and cell.method not in OUTLOOK]
    cells = [cell for cell in cells if cell.problem.name != "1"] or cells
    nearest = min((c.population for c in cells), key=lambda n: abs(n - POPULATION), default=0)
    return [cell for cell in cells if cell.population == nearest]


def mean_courses(cells: Sequence[Cell], runs: int, seed: int, **workers: Any) -> pd.DataFrame:
    """Each measure's mean over the runs that are still unsolved, and how many those are."""
    jobs = [
        partial(follow, cell, seed, run) for cell in cells for run in range(min(runs, MOST_RUNS))
    ]
    if not (jobs and (rows := [row for course in run_jobs(jobs, **workers) for row in course])):
        return pd.DataFrame()
    groups = pd.DataFrame(rows).groupby([*cells[0].keys, "generation"], sort=False)
    return groups.mean().assign(runs=groups.size()).reset_index()
