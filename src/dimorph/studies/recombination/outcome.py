"""Several runs of a setting, on parity or on a user's fitness, and what is measured on them."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.special import stdtrit

from dimorph.errors import InputError
from dimorph.parallel.threads import thread_count
from dimorph.settings import whole_number
from dimorph.studies.jobs import run_jobs
from dimorph.studies.recombination.model import (
    Fitness,
    Setting,
    simulate,
    usual_setting,
    working_bytes,
)

CONVERGED = 0.99
PLATEAU_END = 0.6  # on the plateau, selection alone holds 100 blocks at 0.54
CLIMB = np.array([0.7, 0.8])  # the fitnesses between which the gain of information is timed
_BYTES_PER_JOB = 3000


@dataclass(frozen=True, eq=False)
class Outcome:
    """The runs of one setting.

    `fitness` and `diversity` have a row for each run and a column for each generation from 0.
    Fitness is the parents' mean. Diversity is the share of bits in which two parents differ.
    """

    setting: Setting
    seed: int
    target: float | None  # the fitness that counts as converged
    fitness: np.ndarray = field(repr=False)
    diversity: np.ndarray = field(repr=False)

    def generations_to(self, level: float) -> np.ndarray:
        """Returns the generation in which each run first reaches `level`, or infinity."""
        reached = self.fitness >= level
        return np.where(reached.any(axis=1), reached.argmax(axis=1), np.inf)

    @property
    def generations_to_converge(self) -> float | None:
        """The runs' median time to the target, or None if half of them or more never reach it."""
        return None if self.target is None else median_time(self.generations_to(self.target))

    @property
    def final_fitness(self) -> float:
        """The runs' mean fitness in the last generation."""
        return float(self.fitness[:, -1].mean())


def median_time(times: Any) -> float | None:
    """Returns the median of times in which infinity means "never", or None if it is that."""
    median = float(np.median(times))
    return median if median < math.inf else None


def mean_interval(sample: np.ndarray) -> tuple[float, float] | None:
    """Returns Student's 95% interval for the mean, or None for a single value."""
    if len(sample) < 2:
        return None
    # stdtrit gives the quantile of Student's t, here with n - 1 degrees of freedom.
    error = stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / math.sqrt(len(sample))
    return sample.mean() - error, sample.mean() + error


def summarize(outcome: Outcome) -> dict[str, Any]:
    """Returns a setting and its measures, for a fitness that is a share of the optimum.

    A block holds 2f − 1 bits, so the climb from 0.7 to 0.8 gains 0.2 bits for each.
    """
    ends = outcome.generations_to(PLATEAU_END)
    # The diversity that is left when a run leaves the plateau
    left = [outcome.diversity[run, int(end)] for run, end in enumerate(ends) if end < math.inf]
    climb = median_time(list(map(_time_to_climb, outcome.fitness)))
    return {
        "reproduction": "asexual" if outcome.setting.crossover == "none" else "sexual",
        **asdict(outcome.setting),
        "runs": len(outcome.fitness),
        "seed": outcome.seed,
        "generations_to_converge": outcome.generations_to_converge,
        "runs_converged": int(np.isfinite(outcome.generations_to(CONVERGED)).sum()),
        "final_fitness": outcome.final_fitness,
        "final_fitness_interval": mean_interval(outcome.fitness[:, -1]),
        "plateau_generations": median_time(ends),
        "diversity_after_plateau": float(np.mean(left)) if left else None,
        "bits_per_generation": 0.2 * outcome.setting.blocks / climb if climb else None,
    }


def _time_to_climb(run: np.ndarray) -> float:
    """Returns the generations of the climb, interpolated, since sex may need only two."""
    # The first generation at or above each of the two levels, or 0 if there is none
    after = np.argmax(run[:, None] >= CLIMB, axis=0)
    if not after.all():
        return math.inf
    start, end = after - (run[after] - CLIMB) / (run[after] - run[after - 1])
    return end - start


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
    """Returns an outcome for each setting, which depends on the seed and on nothing else."""
    workers = affordable_workers(settings, runs, seed, n_jobs, fitness)
    distinct = dict.fromkeys(settings)
    jobs = [partial(simulate, each, seed, run, fitness) for each in distinct for run in range(runs)]
    histories = iter(run_jobs(jobs, n_jobs=workers, executor=executor, progress=progress))
    # The axes are (generation, run, measure), so a transpose unpacks to fitness and diversity.
    stacked = {each: np.stack([next(histories) for _ in range(runs)], 1) for each in distinct}
    return [Outcome(each, seed, target, *stacked[each].T) for each in settings]


def free_memory() -> int:
    """Returns the bytes that are free, and in a container no more than its limit."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # ValueError: the limit is "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def affordable_workers(
    settings: Sequence[Setting], runs: int, seed: int, n_jobs: int, fitness: Fitness | None = None
) -> int:
    """Returns as many of `n_jobs` as fit in memory, and refuses runs that cannot be made."""
    runs = whole_number("the number of runs", runs, 1)
    whole_number("the seed", seed, 0)
    largest = max(settings, key=lambda setting: working_bytes(setting, fitness))
    each = working_bytes(largest, fitness)  # for each worker
    free = free_memory()
    # Two numbers a generation, held twice while the runs are stacked.
    curves = runs * sum(32 * (int(s.generations) + 1) + _BYTES_PER_JOB for s in settings)
    if each + curves > free:
        raise InputError(
            f"with a population of {largest.population:,} genomes of {largest.genome_length:,} "
            f"bits, so many runs and generations need {Decimal(each + curves) / 10**9:,.1f} GB of "
            f"memory, and {free / 10**9:,.1f} GB is free"
        )
    return min(thread_count(n_jobs), (free - curves) // each)


def compare(
    fitness: Fitness,
    genome_length: int,
    *,
    target: float | None = None,
    mutation_rate: float | None = None,
    block: int | None = None,
    population: int = 500,
    generations: int = 500,
    runs: int = 5,
    random_state: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    progress: bool = False,
) -> dict[str, Outcome]:
    """Evolves bit strings with and without sex, from the same random populations.

    Parameters
    ----------
    fitness
        Takes booleans of shape (genomes, genome_length) and returns a finite number for
        each row. Higher is better, and only the order matters to selection.
    genome_length
        The number of bits in a genome.
    target
        The mean fitness that counts as converged, such as 99% of the optimum. Without it,
        `generations_to_converge` is None.
    mutation_rate
        The chance that a bit flips. The default is 0.25 / genome_length.
    block
        Also tries crossover that keeps each run of this many bits whole.
    population
        The number of parents. Twice as many children are scored each generation.
    generations
        The length of every run.
    runs
        The number of runs for each kind of reproduction.
    random_state
        The seed.
    n_jobs
        The number of threads that call `fitness`, or -1 for all cores.
    executor
        Runs the jobs in place of those threads, such as a process pool.
    progress
        Shows a bar on standard error.

    Returns
    -------
    dict
        An `Outcome` under "asexual", under "sexual" and, given `block`, under "blockwise". Its
        fitness is in the function's own units.
    """
    if not callable(fitness):
        raise InputError(f"the fitness must be a function, not {type(fitness).__name__}")
    if target is not None and not math.isfinite(target):
        raise InputError(f"the target must be a finite number, not {target}")
    crossovers = {"asexual": "none", "sexual": "uniform"}
    if block is not None:
        crossovers["blockwise"] = "block"
    whole_number("the genome length", genome_length, 1)
    settings = [
        usual_setting(crossover, block, genome_length, mutation_rate, population, generations)
        for crossover in crossovers.values()
    ]
    outcomes = run_settings(
        settings,
        runs,
        random_state,
        fitness=fitness,
        target=target,
        n_jobs=n_jobs,
        executor=executor,
        progress=progress,
    )
    return dict(zip(crossovers, outcomes, strict=True))
