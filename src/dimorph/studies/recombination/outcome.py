"""Several runs of a setting, and what is measured on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from dimorph.errors import InputError
from dimorph.parallel.threads import thread_count
from dimorph.settings import whole_number
from dimorph.studies.intervals import mean_interval, median_time
from dimorph.studies.jobs import free_memory, run_jobs
from dimorph.studies.recombination.model import Fitness, Setting, simulate, working_bytes

CONVERGED = 0.99
PLATEAU_END = 0.6  # on the plateau, selection alone holds 100 blocks at 0.54
_BYTES_PER_JOB = 3000


@dataclass(frozen=True, eq=False)
class Outcome:
    """`fitness` and `diversity` have a row for each run and a column for each generation from 0.

    Fitness is the parents' mean. Diversity is the share of bits in which two parents differ.
    """

    setting: Setting
    seed: int
    target: float | None  # the fitness that counts as converged
    fitness: np.ndarray = field(repr=False)
    diversity: np.ndarray = field(repr=False)

    def generations_to(self, level: float) -> np.ndarray:
        """The generation in which each run first reaches `level`, or infinity."""
        reached = self.fitness >= level
        return np.where(reached.any(axis=1), reached.argmax(axis=1), np.inf)

    @property
    def generations_to_converge(self) -> float | None:
        """The median over the runs. None if half of them or more never reach the target."""
        return None if self.target is None else median_time(self.generations_to(self.target))

    @property
    def final_fitness(self) -> float:
        return float(self.fitness[:, -1].mean())


def summarize(outcome: Outcome) -> dict[str, Any]:
    """A setting and its measures, as plain values, for a fitness that is a share of the optimum."""
    ends = outcome.generations_to(PLATEAU_END)
    left = [
        run[int(end)] for run, end in zip(outcome.diversity, ends, strict=True) if end < math.inf
    ]
    return {
        "reproduction": outcome.setting.reproduction,
        **asdict(outcome.setting),
        "runs": len(outcome.fitness),
        "seed": outcome.seed,
        "generations_to_converge": outcome.generations_to_converge,
        "runs_converged": int(np.isfinite(outcome.generations_to(CONVERGED)).sum()),
        "final_fitness": outcome.final_fitness,
        "final_fitness_interval": mean_interval(outcome.fitness[:, -1]),
        "plateau_generations": median_time(ends),
        "diversity_after_plateau": float(np.mean(left)) if left else None,
        "bits_per_generation": _bits_per_generation(outcome),
    }


def _bits_per_generation(outcome: Outcome) -> float | None:
    """The pace from a fitness of 0.7 to 0.8, counting 2f − 1 bits for each block."""
    times = [_time_at(run, 0.8) - _time_at(run, 0.7) for run in outcome.fitness]
    time = median_time([math.inf if math.isnan(each) else each for each in times])
    return 0.2 * outcome.setting.blocks / time if time else None


def _time_at(run: np.ndarray, level: float) -> float:
    """Interpolated, because sex can cross the whole span in two or three generations."""
    after = int(np.argmax(run >= level))
    if after == 0:
        return math.nan
    return float(after - (run[after] - level) / (run[after] - run[after - 1]))


def run_settings(
    settings: Sequence[Setting],
    runs: int = 5,
    seed: int = 0,
    *,
    fitness: Fitness | None = None,
    target: float | None = CONVERGED,
    n_jobs: int = -1,
    executor: Executor | None = None,
    progress: bool = False,
) -> list[Outcome]:
    """An outcome for each setting, which depends on the seed and on nothing else."""
    workers = affordable_workers(settings, runs, seed, n_jobs, fitness)
    distinct = list(dict.fromkeys(settings))
    jobs = [
        partial(simulate, setting, seed, run, fitness)
        for setting in distinct
        for run in range(runs)
    ]
    histories = run_jobs(jobs, n_jobs=workers, executor=executor, progress=progress)
    outcomes = {}
    for index, setting in enumerate(distinct):
        stacked = np.stack(histories[index * runs : (index + 1) * runs], axis=1)
        outcomes[setting] = Outcome(setting, seed, target, *stacked.T)
    return [outcomes[setting] for setting in settings]


def affordable_workers(
    settings: Sequence[Setting], runs: int, seed: int, n_jobs: int, fitness: Fitness | None = None
) -> int:
    """As many of `n_jobs` as fit in memory. Raises InputError if the runs cannot be made."""
    whole_number("the number of runs", runs, 1)
    whole_number("the seed", seed, 0)
    free = free_memory()
    largest = max(settings, key=lambda setting: working_bytes(setting, fitness))
    each = working_bytes(largest, fitness)
    if each > free:
        raise InputError(
            f"a population of {largest.population:,} genomes of {largest.genome_length:,} bits "
            f"needs {_gigabytes(each)} of memory, and {_gigabytes(free)} is free"
        )
    # Two numbers a generation, held twice while the runs are stacked.
    curves = int(runs) * sum(32 * (int(s.generations) + 1) + _BYTES_PER_JOB for s in settings)
    if each + curves > free:
        raise InputError(
            f"so many runs and generations need {_gigabytes(each + curves)} of memory, "
            f"and {_gigabytes(free)} is free"
        )
    return min(thread_count(n_jobs), (free - curves) // each)


def _gigabytes(count: int) -> str:
    return f"{Decimal(count) / 10**9:,.1f} GB"
