"""The paper's question, put to a fitness function of your own."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from dataclasses import replace

from dimorph.errors import InputError
from dimorph.studies.recombination.model import Fitness, Setting
from dimorph.studies.recombination.outcome import Outcome, run_settings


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
    base = Setting("none", 1 if block is None else block, genome_length, 0, population, generations)
    rate = 0.25 / genome_length if mutation_rate is None else mutation_rate
    crossovers = {"asexual": "none", "sexual": "uniform"}
    if block is not None:
        crossovers["blockwise"] = "block"
    outcomes = run_settings(
        [replace(base, crossover=each, mutation_rate=rate) for each in crossovers.values()],
        runs,
        random_state,
        fitness=fitness,
        target=target,
        n_jobs=n_jobs,
        executor=executor,
        progress=progress,
    )
    return dict(zip(crossovers, outcomes, strict=True))
