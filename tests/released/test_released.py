"""What users stored with a release still opens, whole. `save.py` made each folder, once."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import Formula, Search, load
from dimorph.cli.main import run

RELEASES = [path.parent for path in Path(__file__).parent.glob("*/expected.json")]
FORMAT_2 = [folder for folder in RELEASES if (folder / "assay.csv").exists()]
FURTHER = 12_000  # evaluations. A search that goes on exactly needs room for a whole epoch.
TABLES = ["plain", "units", "knowledge"]
MODELS = [*TABLES, "basis", "closure"]
since_format_2 = pytest.mark.parametrize(
    "expected", FORMAT_2, ids=lambda folder: folder.name, indirect=True
)
pytestmark = pytest.mark.filterwarnings("ignore:the saved search used")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def expected(request, tmp_path, monkeypatch):
    """What that release itself gave. The test runs in a copy of its folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return read("expected.json")


@pytest.fixture
def dimorph(capsys):
    def command(*words):
        assert run(list(words)) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return command


def read(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def close(values):
    return pytest.approx(values, rel=1e-12, abs=1e-15)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_whole_and_survives_saving(name):
    saved = read(f"{name}.json")
    front, options = saved["front"], saved["options"]
    load(f"{name}.json").save("again.json")
    for model in map(load, (f"{name}.json", "again.json")):
        assert model.front_["size"].tolist() == [row["size"] for row in front]
        assert model.front_["loss"].tolist() == [row["loss"] for row in front]
        assert np.flatnonzero(model.front_["chosen"]).tolist() == [saved["chosen"]]
        variables = [variable["name"] for variable in saved["variables"]]
        for row in front:
            formulas = (
                model.formulas(row["size"]) if saved.get("basis") else [model.formula(row["size"])]
            )
            assert list(formulas) == [Formula.parse(text, variables) for text in row["formulas"]]
        errors = front[saved["chosen"]]["standard_errors"]
        assert model.constants_["standard_error"].tolist() == errors
        assert model.n_evaluations_ == saved["run"]["evaluations"]
        assert model.random_state == options["seed"]
        if options.get("max_constants"):
            options["constraints"] = [f"formula constants <= {options['max_constants']}"]
        for key in ("operators", "max_size", "loss", "guesses", "constraints", "units"):
            assert json.loads(json.dumps(model.get_params()[key])) == options[key], key


@pytest.mark.parametrize("name", TABLES)
def test_every_formula_predicts_and_exports_what_it_did(name, expected, dimorph):
    model, X = load(f"{name}.json"), pd.read_csv("pendulum.csv").iloc[:, :3]
    for size, values in expected["predictions"][name].items():
        assert model.predict(X, size=int(size)) == close(values)
        table = dimorph("predict", f"{name}.json", "pendulum.csv", "--size", size)
        assert pd.read_csv(io.StringIO(table))["T [s]_predicted"].tolist() == close(values)
        exported = {}
        exec(dimorph("export", f"{name}.json", "--to", "python", "--size", size), exported)
        assert exported["formula"](*X.to_numpy().T) + np.zeros(len(X)) == close(values)


def test_a_basis_model_and_a_closure_predict_what_they_did(expected, dimorph):
    data = {key: np.array(values) for key, values in expected["basis"].items()}
    assert load("basis.json").predict(data["X"], data["basis"]) == close(data["predictions"])
    then = pd.read_csv(io.StringIO(expected["closure"]))
    now = pd.read_csv(io.StringIO(dimorph("predict", "closure.json", "flow.csv")))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-10, atol=1e-15)
    assert "subroutine stress" in dimorph(
        "export", "closure.json", "--to", "fortran", "--name", "stress"
    )


@pytest.mark.parametrize("name", MODELS)
def test_resuming_goes_on_and_loses_nothing(name, expected, dimorph):
    before, budget = load(f"{name}.json"), FURTHER
    if name == "basis":
        data = expected["basis"]
        model = load("basis.json").set_params(warm_start=True, max_evaluations=budget)
        model.fit(data["X"], data["y"], basis=data["basis"]).save("basis.json")
    else:
        words = ["closure", "flow.csv"] if name == "closure" else ["fit", "pendulum.csv"]
        dimorph(*words, "--out", f"{name}.json", "--resume", "--max-evaluations", str(budget))
    after = load(f"{name}.json")
    assert 0 < after.n_evaluations_ - before.n_evaluations_ <= 2 * budget
    for key in ("random_state", "loss", "operators", "constraints", "units"):
        assert after.get_params()[key] == before.get_params()[key], key
    # Rounding a constant afresh may cost a little. A formula larger than the chosen one fits the
    # noise, and may give way to a more probable one.
    chosen = before.front_["size"][before.front_["chosen"]].item()
    for size, loss in before.front_[["size", "loss"]].to_numpy():
        slack = 1.1 if size <= chosen else 1.2
        assert after.front_["loss"][after.front_["size"] <= size].min() <= slack * loss


def test_a_search_keeps_every_result_and_goes_on(expected):
    told = [call for call in read("search.json")["calls"] if call[0] == "tell"]
    Search.load("search.json").save("again.json")
    for search in map(Search.load, ("search.json", "again.json")):
        front = [[c.id, c.texts, c.cost, list(c.bias)] for c in search.front]
        assert front == expected["search"]["front"]
        assert [[c.id, c.texts] for c in search.pending] == expected["search"]["pending"]
        assert (search.told, search.failed) == (len(told), sum(call[2] is None for call in told))
        waiting = search.pending
        assert [c.id for c in search.ask(2)] == [waiting[-1].id + 1, waiting[-1].id + 2]
        search.tell(waiting[0].id, -1.0, bias=np.zeros(len(search.best.bias)))
        assert search.best.texts == waiting[0].texts


def test_evolve_repeats_no_run(expected, dimorph, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    journal = Path("case/done/runs.jsonl")
    old = list(map(json.loads, journal.read_text().splitlines()[1:]))

    result = json.loads(dimorph("evolve", "case/case.toml", "--json"))
    assert {key: result[key] for key in expected["runs"]} == expected["runs"]
    assert not Path("case/calls").exists()

    result = json.loads(dimorph("evolve", "case/case.toml", "--runs", "16", "--json"))
    assert result["runs"] == 16 and result["cost"] <= expected["runs"]["cost"]
    assert sorted(Path("case/calls").read_text().split()) == ["13", "14", "15", "16"]
    runs = list(map(json.loads, journal.read_text().splitlines()[1:]))
    assert runs[:12] == old
    assert len({entry["formulas"]["f"] for entry in runs}) == 16


def same_table(now, then, tolerance=1e-6):
    now, then = pd.read_csv(io.StringIO(now)), pd.read_csv(io.StringIO(then))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=tolerance, atol=1e-9)


@since_format_2
def test_every_kind_predicts_what_it_did_and_survives_saving(expected, dimorph):
    for name, then in expected["kinds"].items():
        predicts_what_it_did(name, then, dimorph)


def predicts_what_it_did(name, then, dimorph):
    load(f"{name}.json").save("again.json")
    for path in (f"{name}.json", "again.json"):
        same_table(dimorph("predict", path, then["table"]), then["predictions"])
        if "intervals" in then:
            now = dimorph("predict", path, then["table"], "--interval", "0.9")
            # A file stores no band. It is worked out from the rivals, and gets three digits.
            same_table(now, then["intervals"], tolerance=1e-3)
        assert "double formula" in dimorph("export", path, "--to", "c")


@since_format_2
def test_named_constants_keep_their_names_groups_and_errors(expected):
    saved = read("curve.json")
    entry = saved["front"][saved["chosen"]]
    constants = load("curve.json").constants_
    assert constants["name"].tolist() == ["K", "Vm", "Vm", "Vm"]
    assert constants["group"].tolist()[1:] == ["A", "B", "C"]
    assert constants["standard_error"].tolist() == entry["standard_errors"]
    assert [*load("template.json").parts_] == ["f"]

    system = read("named-system.json")["system"]
    model = load("named-system.json")
    named = model.constants_.set_index("name")[["value", "standard_error"]]
    saved = system["constants"]
    if isinstance(saved, list):  # since format 3
        saved = {c["name"]: [c["value"], c["standard_error"]] for c in saved}
    assert {name: row.tolist() for name, row in named.iterrows()} == saved
    assert model.starts_.tolist() == system["starts"]


@since_format_2
@pytest.mark.parametrize("name", ["groups", "template", "switch"])
def test_a_search_with_groups_a_template_or_a_switch_resumes(name, expected, dimorph):
    before = load(f"{name}.json")
    dimorph(
        "fit", "assay.csv", "--out", f"{name}.json", "--resume", "--max-evaluations", str(FURTHER)
    )
    after = load(f"{name}.json")
    assert after.n_evaluations_ > before.n_evaluations_
    assert after.loss_ <= 1.2 * before.loss_
