"""One seed with one budget gives one formula, wherever the jobs run."""

import time
from concurrent.futures import BrokenExecutor

import numpy as np
import pytest
from arrays import find_formulas

from dimorph import Settings
from dimorph.evolution import archipelago, executors
from dimorph.evolution.warm_up import load_kernels
from dimorph.parallel import processes
from dimorph.parallel.threads import thread_count

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (200, 3))
Y = X[:, 0] ** 1.3 / (X[:, 1] + 0.7) + np.sin(3 * X[:, 2]) + RNG.normal(0, 0.02, 200)


def outcome(n_jobs, **options):
    model = find_formulas(X, Y, max_evaluations=20_000, n_jobs=n_jobs, **options)
    return model.front, model.run.evaluations


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(executors, "BEFORE_THREADS", 0)
    while not (started := processes.processes(2, load_kernels)):
        time.sleep(0.05)
    yield started
    started.shutdown()
    processes._pools.clear()


def test_processes_give_what_one_thread_gives(pool, monkeypatch):
    sent, submit = [], pool.submit
    monkeypatch.setattr(pool, "submit", lambda *job: sent.append(job) or submit(*job))
    for options in ({}, {"labels": {"kind": np.arange(200) % 3}}, {"template": "x0*f(x1) + g(x2)"}):
        sent.clear()
        assert outcome(2, **options) == outcome(1, **options)
        assert len(sent) > 20

    def broken(*job):
        raise BrokenExecutor

    monkeypatch.setattr(pool, "submit", broken)
    assert outcome(2) == outcome(1)


def test_islands_grow_in_number_and_a_seed_still_repeats(monkeypatch):
    monkeypatch.setattr(archipelago, "LONGEST_EPOCH", 500)
    monkeypatch.setattr(executors, "BEFORE_THREADS", 0)
    monkeypatch.setattr(executors, "BEFORE_PROCESSES", np.inf)
    whole = find_formulas(X, Y, max_evaluations=60_000, n_jobs=2)
    half = find_formulas(X, Y, max_evaluations=40_000, n_jobs=1)
    resumed = find_formulas(X, Y, max_evaluations=20_000, previous=half, n_jobs=1)
    assert whole.front == resumed.front
    assert len(whole.state["search"][-1]) > 16


def test_a_short_search_of_many_islands_still_finds_a_plane():
    wide = RNG.uniform(1, 2, (200, 11))
    plane = wide @ RNG.uniform(1, 3, 11)
    model = find_formulas(wide, plane, max_evaluations=10_000, settings=Settings(islands=256))
    assert np.allclose(model.entry().formula(wide), plane)


def test_the_default_is_all_cores_unless_the_environment_allows_fewer(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_count(None) == thread_count(-1)
