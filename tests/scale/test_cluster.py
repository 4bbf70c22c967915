"""A real scheduler and workers on loopback must give what one thread gives."""

import itertools
import json
import os
import pickle
import re
import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from sklearn.base import clone

import dimorph
from dimorph import BasisRegressor, SymbolicRegressor, load
from dimorph.cli.main import run
from dimorph.errors import InputError
from dimorph.evolution.archipelago import Archipelago
from dimorph.parallel.cluster_access import connected
from dimorph.parallel.threads import is_abandoned

pytestmark = pytest.mark.filterwarnings("ignore:waiting for a worker")

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (200, 3))
Y = X[:, 0] ** 1.3 / (X[:, 1] + 0.7) + RNG.normal(0, 0.05, 200)
BUDGET = 60_000


def fitted(**changes):
    return SymbolicRegressor(max_evaluations=BUDGET, random_state=1, **changes).fit(X, Y)


def outcome(model):
    return model.front_.astype(str).to_numpy().tolist(), model.n_evaluations_


@pytest.fixture(scope="module")
def expected():
    return outcome(fitted())


@pytest.fixture
def at_epoch(monkeypatch):
    def arrange(epoch, action):
        advance, count = Archipelago.advance, itertools.count(1)

        def watched(search, *arguments):
            advance(search, *arguments)
            if next(count) == epoch:
                action()

        monkeypatch.setattr(Archipelago, "advance", watched)

    return arrange


def test_threads_and_a_cluster_give_the_same_front(shared, expected, at_epoch):
    assert outcome(fitted(n_jobs=2)) == expected
    ports = []
    at_epoch(5, lambda: ports.extend(c.status for c in psutil.Process().net_connections()))
    assert outcome(fitted(scheduler=shared.address)) == expected
    assert psutil.CONN_ESTABLISHED in ports and psutil.CONN_LISTEN not in ports


def test_a_client_stays_open_and_its_estimator_clones_and_pickles(shared):
    basis = np.random.default_rng(1).normal(size=(200, 2, 3))
    y = Y[:, None] * basis[:, 0]
    with Client(shared.address) as client:
        model = BasisRegressor(max_evaluations=10_000, random_state=0, scheduler=client)
        there = clone(model).fit(X, y, basis=basis)
        assert there.scheduler is client and client.submit(abs, -1).result() == 1
        assert pickle.loads(pickle.dumps(there)).scheduler == shared.address
    assert outcome(there) == outcome(model.set_params(scheduler=None).fit(X, y, basis=basis))


@pytest.mark.parametrize(
    "line",
    [
        "study recombination --block 2 --population 20 --generations 20 --runs 3 --json",
        "study gender --problem 2 --population 20 --generations 10 --runs 12 --json",
    ],
)
def test_a_study_is_the_same_on_a_cluster(shared, capsys, line):
    def untimed(entry):
        return {key: value for key, value in entry.items() if not re.search("seconds|speed", key)}

    results = []
    for more in ([], ["--scheduler", shared.address]):
        assert run([*line.split(), *more]) == 0
        results.append(json.loads(capsys.readouterr().out, object_hook=untimed))
    assert results[0] and results[0] == results[1]


def test_a_solver_runs_on_the_workers(shared, tmp_path, capsys):
    (tmp_path / "template").mkdir()
    (tmp_path / "template" / "solver.py").write_text(
        "import os, sys\nfrom math import *\n"
        "print(os.getppid(), file=open(sys.argv[1] + '/parents', 'a'))\n"
        "print('cost =', sum((2*x - ({{f}}))**2 for x in (0.5, 2.0)))\n"
    )
    command = json.dumps([sys.executable, "-I", "-S", "solver.py", "{case}"])
    (tmp_path / "case.toml").write_text(
        f'command = {command}\nfile = "solver.py"\nlanguage = "text"\noutputs = ["f"]\n'
        "runs = 12\nbatch = 4\nseed = 1\n[variables]\nx = [0.5, 2]\n"
    )
    evolve = ["evolve", str(tmp_path / "case.toml"), "--json"]
    assert run([*evolve, "--scheduler", shared.address]) == 0
    there = capsys.readouterr().out
    assert str(os.getpid()) not in (tmp_path / "parents").read_text().split()
    assert run([*evolve, "--folder", str(tmp_path / "here")]) == 0
    assert capsys.readouterr().out == there


def test_a_lost_workers_solver_ends_and_only_named_variables_reach_its_rerun(
    own, tmp_path, monkeypatch
):
    (tmp_path / "template").mkdir()
    (tmp_path / "template" / "solver.py").write_text(
        "import json, os, sys, time\n"
        "first = not os.path.exists(log := sys.argv[1] + '/log')\n"
        "entry = [os.getpid(), os.getppid(), os.getcwd(), dict(os.environ)]\n"
        "print(json.dumps(entry), file=open(log, 'a'), flush=True)\n"
        "time.sleep(60*first)\n"
        "open('solution', 'w'); print('cost = 1')  # {{f}}\n"
    )
    command = json.dumps([sys.executable, "-I", "-S", "solver.py", "{case}"])
    (tmp_path / "case.toml").write_text(
        f'command = {command}\nfile = "solver.py"\nlanguage = "text"\noutputs = ["f"]\n'
        "environment = ['LICENCE', 'OMP_NUM_THREADS=4']\nruns = 1\n[variables]\nx = [0.5, 2]\n"
    )
    for _ in range(2):
        own.add_worker(env=os.environ | {"OMP_NUM_THREADS": "1", "SLURM_JOB_ID": "node"})
    monkeypatch.setenv("MY_TOKEN", "secret")
    monkeypatch.setenv("LICENCE", "mine")
    monkeypatch.setenv("SLURM_JOB_ID", "login")
    log = tmp_path / "log"

    def lose_the_worker():
        any((log.exists() and log.read_text()) or time.sleep(0.02) for _ in range(3000))
        time.sleep(0.2)
        next(w for w in own.workers if w.pid == json.loads(log.read_text())[1]).kill()

    with ThreadPoolExecutor(1) as pool:
        lost = pool.submit(lose_the_worker)
        assert run(["evolve", str(tmp_path / "case.toml"), "--scheduler", own.address]) == 0
    lost.result()
    (pid, _, folder, _), (_, _, other, environment) = map(json.loads, log.read_text().splitlines())
    with suppress(psutil.NoSuchProcess):
        solver = psutil.Process(pid)
        assert any(solver.status() == psutil.STATUS_ZOMBIE or time.sleep(0.02) for _ in range(500))
    assert folder != other and (tmp_path / "case-runs" / "runs" / "000001" / "solution").exists()
    found = [environment.get(name) for name in ("OMP_NUM_THREADS", "LICENCE", "SLURM_JOB_ID")]
    assert found == ["4", "mine", "node"] and "MY_TOKEN" not in environment


def test_a_job_that_is_left_behind_learns_of_it(shared, tmp_path):
    script = (
        "import time\n(folder / 'began').touch()\n"
        "while not is_abandoned(): time.sleep(0.01)\n(folder / 'ended').touch()"
    )

    def appears(name):
        return any((tmp_path / name).exists() or time.sleep(0.02) for _ in range(1500))

    with connected(shared.address) as cluster:
        cluster.submit(exec, script, {"folder": tmp_path, "is_abandoned": is_abandoned})
        assert appears("began") and not (tmp_path / "ended").exists()
    assert appears("ended")


def test_a_killed_worker_changes_nothing(shared, expected, at_epoch):
    at_epoch(20, shared.workers[0].kill)
    assert outcome(fitted(scheduler=shared.address)) == expected
    assert shared.workers[0].poll() is not None


def test_a_lost_scheduler_leaves_a_checkpoint(
    own, expected, at_epoch, tmp_path, monkeypatch, capsys
):
    own.add_worker()
    at_epoch(20, own.scheduler.kill)
    monkeypatch.chdir(tmp_path)
    np.savetxt("table.csv", np.c_[X, Y], delimiter=",", header="x0,x1,x2,y", comments="")
    fit = ["fit", "table.csv", "--max-evaluations"]
    assert run([*fit, str(BUDGET), "--seed", "1", "--scheduler", own.address]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert f"lost the Dask scheduler at {own.address}" in message
    path = re.search(r"--out (\S+) --resume", message)[1]
    spent = load(path).n_evaluations_
    assert 0 < spent < BUDGET / 2
    assert run([*fit, str(BUDGET - spent), "--out", path, "--resume"]) == 0
    assert outcome(load(path)) == expected


def test_an_estimator_keeps_its_search_when_the_scheduler_ends(own, expected, at_epoch):
    own.add_worker()
    at_epoch(20, lambda: (own.scheduler.terminate(), own.scheduler.wait()))
    model = SymbolicRegressor(max_evaluations=BUDGET, random_state=1, scheduler=own.address)
    with pytest.raises(InputError, match=r"lost the Dask scheduler.*warm_start"):
        model.fit(X, Y)
    model.set_params(scheduler=None, warm_start=True, max_evaluations=BUDGET - model.n_evaluations_)
    assert outcome(model.fit(X, Y)) == expected


@pytest.mark.parametrize(
    ("addition", "cause"),
    [("# another", "has another version"), ("import absent", "cannot run this version")],
)
def test_a_worker_with_another_dimorph_is_named(own, tmp_path, addition, cause):
    copy = shutil.copytree(Path(dimorph.__file__).parent, tmp_path / "other" / "dimorph")
    with (copy / "errors.py").open("a") as file:
        print(addition, file=file)
    own.add_worker(env=os.environ | {"PYTHONPATH": str(copy.parent)})
    with pytest.raises(InputError, match=cause):
        fitted(scheduler=own.address)


def test_an_address_with_no_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("dimorph.parallel.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as held:  # bound, so that nothing else can listen there
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach a Dask scheduler at {address}"):
            fitted(scheduler=address)


@pytest.mark.parametrize("scheduler", ["", " ", 8786, True])
def test_what_is_no_address_starts_no_cluster(scheduler):
    with pytest.raises(InputError, match="Client or an address"):
        fitted(scheduler=scheduler)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=re.escape("dimorph[cluster]")):
        fitted(scheduler="")
