from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import numpy as np
import pytest

from dimorph.errors import InputError
from dimorph.studies.recombination import Outcome, Setting, compare, model, outcome, run_settings

SMALL = Setting("uniform", 5, 100, 0.001, population=41, generations=30)


def parity_fitness(genomes, block):
    """Counts each row's blocks of odd parity, which is the paper's equation 6."""
    return (genomes.reshape(len(genomes), -1, block).sum(axis=2) % 2).sum(axis=1)


def ones(genomes):
    return genomes.sum(axis=1)


def test_a_run_depends_on_its_seed_alone(monkeypatch):
    (alone,) = run_settings([SMALL], 3, seed=7, n_jobs=1)
    monkeypatch.setattr(model, "_WORDS_BETWEEN_CHECKS", 5000)
    _, together = run_settings([replace(SMALL, block=2), SMALL], 3, seed=7, n_jobs=2)
    (other,) = run_settings([SMALL], 3, seed=8)
    assert np.array_equal(alone.fitness, together.fitness)
    assert len({run.tobytes() for run in [*alone.fitness, *other.fitness]}) == 6


def test_clones_start_without_diversity():
    random, clones = run_settings([SMALL, replace(SMALL, clones=True)])
    assert random.diversity[:, 0] == pytest.approx(np.full(5, 0.5), abs=0.04)
    assert not clones.diversity[:, 0].any()


def test_measures_of_known_curves():
    fitness = np.array([[0.5, 0.65, 0.85, 1], [0.5, 0.65, 0.85, 0.99], [0.5, 0.5, 0.5, 0.5]])
    diversity = np.tile([0.5, 0.3, 0.2, 0.1], (3, 1))
    summary = outcome.summarize(Outcome(SMALL, 0, 0.99, fitness, diversity))
    assert summary["generations_to_converge"] == 3
    assert summary["runs_converged"] == 2
    assert summary["final_fitness"] == pytest.approx(0.83)
    assert summary["plateau_generations"] == 1
    assert summary["diversity_after_plateau"] == pytest.approx(0.3)
    assert summary["bits_per_generation"] == pytest.approx(2 * 0.2 * SMALL.blocks)


def test_uniform_crossover_loses_on_long_blocks_and_block_crossover_wins():
    kinds = ("block", "none", "uniform")
    settings = [Setting(kind, 10, 1000, 0.0001, generations=1200) for kind in kinds]
    whole, asexual, mixed = (each.generations_to_converge for each in run_settings(settings, 1))
    assert 3 * whole < asexual < mixed / 3


def test_a_users_parity_function_repeats_the_built_in_one_exactly():
    fitness = partial(parity_fitness, block=5)
    results = compare(fitness, 100, block=5, mutation_rate=0.001, population=41, generations=30)
    assert list(results) == ["asexual", "sexual", "blockwise"]
    for result, kind in zip(results.values(), ("none", "uniform", "block"), strict=True):
        (built_in,) = run_settings([replace(SMALL, crossover=kind)])
        assert result.fitness / 20 == pytest.approx(built_in.fitness)


def test_a_users_fitness_keeps_its_own_units():
    results = compare(
        lambda x: 0.5 * (ones(x) - 60), 60, target=-0.3, population=60, generations=60
    )
    assert results["sexual"].generations_to_converge < 30
    assert -0.3 < results["sexual"].final_fitness <= 0
    assert results["asexual"].fitness.shape == (5, 61)
    assert compare(ones, 10, generations=20, runs=1)["sexual"].generations_to_converge is None


def test_runs_can_go_to_other_processes():
    run = partial(compare, partial(np.sum, axis=1), 20, generations=5, runs=2)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert np.array_equal(run(executor=pool)["sexual"].fitness, run()["sexual"].fitness)


@pytest.mark.parametrize(
    ("fitness", "options", "message"),
    [
        (np.sum, {}, "one real number for each"),
        (lambda x: x, {}, r"shape \(500, 10\)"),
        (lambda x: ones(x) * 1j, {}, "complex"),
        (lambda x: ones(x) * np.nan, {}, "NaN"),
        ([1, 2], {}, "must be a function"),
        (ones, {"target": np.nan}, "target"),
        (ones, {"block": 3}, "does not divide"),
        (ones, {"population": 2.5}, "whole number"),
        (ones, {"population": np.int64(2**62)}, "memory"),
    ],
)
def test_compare_names_what_is_wrong(fitness, options, message):
    with pytest.raises(InputError, match=message):
        compare(fitness, 10, **options)


def test_fewer_runs_go_at_once_when_memory_is_short(monkeypatch):
    large = replace(SMALL, population=10**6)
    monkeypatch.setattr(outcome, "free_memory", lambda: int(2.5 * model.working_bytes(large)))
    assert outcome.affordable_workers([SMALL, large], runs=5, seed=0, n_jobs=8) == 2
