import json

import numpy as np
import pandas as pd
import pytest

from dimorph.cli.main import run
from dimorph.kernels import jit
from dimorph.studies.gender import runs as study_runs


@pytest.fixture
def study(capsys):
    def call(options, *more, status=0):
        assert run(["study", "gender", *options.split(), *map(str, more)]) == status
        return capsys.readouterr()

    return call


def test_one_cell_as_json(study):
    rows = json.loads(study("--problem 1 --population 60 --generations 80 --runs 12 --json").out)
    assert [row["method"] for row in rows] == ["gep", "ggep", "random"]
    for row in rows:
        low, high = row["success_rate_interval"]
        assert 0.5 < low <= row["success_rate"] <= high <= 1
        assert (row["runs"], row["generations"], row["evaluations"]) == (12, 80, 60 + 80 * 30)


def test_one_run_has_no_interval_of_its_mean(study):
    printed = study("--problem sine --population 10 --generations 1 --runs 1 --json").out
    assert "NaN" not in printed
    row = json.loads(printed)[0]
    assert row["mean_best_fitness_interval"] is row["success_rate"] is None


def test_the_files_hold_the_printed_result(study, tmp_path):
    options = "--problem 2 --population 20 --population 30 --generations 40 --runs 4 --extended"
    printed = json.loads(study(f"{options} --json --out", tmp_path).out)
    runs = pd.read_csv(tmp_path / "runs.csv").query("generations == 40")
    means = runs.groupby(["population", "method"], sort=False)[["success", "best_fitness"]].mean()
    assert means.success.tolist() == [row["success_rate"] for row in printed]
    assert means.best_fitness.tolist() == pytest.approx([r["mean_best_fitness"] for r in printed])
    table = pd.read_csv(tmp_path / "table2.csv").query("method == 'ggep'").set_index("property")
    assert table.paper["success rate (%)"] == "0 to 92"
    least = means.best_fitness[:, "ggep"].min()
    assert float(table.measured["best mean fitness"]) == pytest.approx(least, rel=0.01)
    for name in ("figure4", "figure5", "figure6", "figure7", "methods", "courses"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_is_compared_with_gep_and_its_name_stays_text(study, tmp_path):
    x = np.linspace(1, 2, 30)
    pd.DataFrame({"y": np.exp(x), "x": x}).to_csv(path := tmp_path / "=a.csv", index=False)
    options = "--population 20 --generations 5 --runs 3 --target y --table"
    printed = study(options, path, "--out", tmp_path).out
    assert printed.startswith("=a.csv: 3 runs")
    assert "against gep" in printed
    assert set(pd.read_csv(tmp_path / "runs.csv").problem) == {"'=a.csv"}


def test_an_interrupted_study_resumes_without_a_folder(study, monkeypatch, tmp_path):
    options = "--problem 2 --population 20 --generations 9 --runs 20 --jobs 1"
    study(options.replace("9", "1"))  # so that the engine is loaded before the cache moves
    monkeypatch.setattr(jit, "CACHE", tmp_path)
    batches, real = [], study_runs.run_batch

    def interrupted_once(*job):
        batches.append(job)
        if len(batches) == 4:
            raise KeyboardInterrupt
        return real(*job)

    monkeypatch.setattr(study_runs, "run_batch", interrupted_once)
    study(options, status=130)
    stored, before = len(next(tmp_path.iterdir()).read_text().split("\n")) - 1, len(batches)
    assert "Problem 2: 20 runs" in study(options).out
    assert len(batches) - before == 6 - stored < 6
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--problem 4", "unknown problem '4'"),
        ("--method gp", "unknown method 'gp'"),
        ("--population 3", "population must be a whole number from 10"),
        ("--population 1000000", "population must be"),
        ("--generations 0", "generations must be"),
        ("--runs 0", "runs must be"),
        ("--seed -1", "seed must be"),
        ("--jobs 0", "jobs must be"),
        ("--target y", "no table"),
        ("--table absent.csv", "absent.csv"),
    ],
)
def test_bad_input_gets_one_line(study, options, cause):
    (line,) = study(options, status=2).err.splitlines()
    assert cause in line
