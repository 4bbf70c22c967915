"""Several targets in one estimator, one command and one model file."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import DataConversionWarning

from dimorph import InputError, SymbolicRegressor, load
from dimorph.cli.main import run
from dimorph.constraints.parse import constraints_for_each
from dimorph.model import model_file
from dimorph.options import Options
from dimorph.structure.outputs import MOMENT, search_each
from dimorph.structure.problem import Problem

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 3, (60, 2)), columns=["u", "v"])
Y = pd.DataFrame({"lift": 3 * X.u * X.v, "a, b": 5 / X.v}) + rng.normal(0, 0.01, (60, 2))
QUICK = ["--max-evaluations", "4000", "--seed", "0", "--jobs", "1"]


def regressor(**parameters):
    return SymbolicRegressor(**{"max_evaluations": 4000, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def test_each_target_gets_what_it_would_get_alone(model):
    alone = [regressor().fit(X, Y[name]) for name in Y]
    assert model.formulas_ == tuple(own.formula_ for own in alone)
    np.testing.assert_allclose(model.predict(X), Y, atol=0.05)
    low, high = model.predict_interval(X, 0.8)
    np.testing.assert_array_equal([low[:, 1], high[:, 1]], alone[1].predict_interval(X, 0.8))
    assert model.score(X, Y) == model.score(X, Y.iloc[:, ::-1]) > 0.999
    picks = model.suggest(X, 3)
    assert len({*picks}) == 3 and {own.suggest(X)[0] for own in alone} <= {*picks}
    assert not hasattr(model, "formula_")
    with pytest.raises(InputError, match="estimators_"):
        model.front_  # noqa: B018


def test_one_column_is_one_target_also_after_several():
    model = regressor().fit(X, Y)
    with pytest.warns(DataConversionWarning):
        model.fit(X, Y[["lift"]])
    assert model.predict(X).shape == (60,) and model.formulas_ == (model.formula_,)


def test_half_the_budget_saved_and_the_other_half_is_the_whole(model, tmp_path):
    regressor(max_evaluations=2000).fit(X, Y).save(tmp_path / "m.json")
    resumed = load(tmp_path / "m.json").set_params(warm_start=True).fit(X, Y)
    assert (resumed.formulas_, resumed.n_evaluations_) == (model.formulas_, model.n_evaluations_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(resumed)).predict(X), model.predict(X))
    for other in (Y.iloc[:, ::-1], Y.lift):
        with pytest.raises(InputError, match="cannot resume"):
            resumed.fit(X, other)


@pytest.mark.parametrize(
    ("stop", "expected"), [("exact", [4, 5.5, 10]), ("interrupt", [4, MOMENT, MOMENT])]
)
def test_the_time_limit_is_shared_and_ctrl_c_ends_all(model, stop, expected):
    own, limits = model.estimators_[0]._model, []

    def search(k, problem, options, previous):
        limits.append(options.time_limit)
        return replace(own, run=replace(own.run, seconds=1.0, stop=stop))

    problems = [Problem(X.to_numpy(), X.u, None, ("u", "v"), target) for target in "abc"]
    search_each(Options(time_limit=12), problems, (), search)
    assert limits == expected


def test_a_limit_or_a_unit_goes_to_the_target_that_it_names():
    limits = ["y > 0", "size <= 9", "0 <= t <= 1", "y rises with t"]
    assert constraints_for_each(limits, ["t"], ["x", "y"]) == [["size <= 9"], limits]
    assert constraints_for_each(["y > 0"], ["t"], ["a", "b"]) == [["y > 0"]] * 2
    by_name = {"u": "m", "v": "s", "lift": "m*s", "a, b": "1/s"}
    for units in (by_name, [*by_name.values()]):
        model = regressor(units=units).fit(X, Y)
        assert [f.used_variables for f in model.formulas_] == [("u", "v"), ("v",)]


@pytest.mark.parametrize(
    "damage",
    [
        {"names": ["a", "a"]},
        {"names": ["a"]},
        {"models": [{}]},
        {"classes": [1, 2]},
        {"options": {}},
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage):
    model.save(path := tmp_path / "m.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match="damaged"):
        load(path)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = X.join(Y).assign(s1=0.01, s2=0.02)
    table.loc[0, "lift"] = np.nan
    table.to_csv("t.csv", index=False)

    def command(*arguments, status=0):
        assert run(list(arguments)) == status, capsys.readouterr().err
        return capsys.readouterr()[bool(status)]

    return command


def test_commands(command, tmp_path):
    fit = ["fit", "t.csv", *QUICK, "--json", "--out", "m.json"]
    first = [*fit, "--target", "lift,4", "--sigma", "s1,s2", "--test", "t.csv"]
    lift, other = json.loads(command(*first, "--report", "r.html"))["outputs"]
    assert (lift["rows"], other["rows"], other["variables"]) == (59, 60, ["u", "v"])
    assert lift["chi2"] > 2 * other["chi2"]
    assert (tmp_path / "r.html").read_text("utf-8").count("<h1>A formula for") == 2
    table = pd.read_csv(io.StringIO(command("predict", "m.json", "t.csv", "--interval", "0.9")))
    np.testing.assert_allclose(table[["lift_predicted", "a, b_predicted"]], Y, atol=0.05)
    assert (table["a, b_low"] < table["a, b_high"]).all()
    exec(command("export", "m.json", "--to", "python"), code := {})
    np.testing.assert_allclose(code["formula_a_b"](X.u, X.v), table["a, b_predicted"])
    assert command("export", "m.json", "--target", "lift") == lift["formula"] + "\n"
    again = json.loads(command(*fit, "--resume"))["outputs"]
    assert again[1]["evaluations"] > other["evaluations"] and "chi2" in again[1]


def test_a_column_whose_name_holds_a_comma_is_one_target(command):
    assert json.loads(command("fit", "t.csv", "--target", "a, b", *QUICK, "--json"))["rows"] == 59


def test_a_run_that_was_killed_before_its_last_target_resumes(command):
    fit = ["fit", "t.csv", *QUICK, "--out", "m.json"]
    command(*fit, "--target", "3,4", "--columns", "u,v")
    whole = model_file.load("m.json")
    model_file.save(replace(whole, models=whole.models[:1]), "m.json")
    assert "resume it" in command("predict", "m.json", "t.csv", status=2)
    command("export", "m.json", "--target", "lift")
    command(*fit, "--resume")
    assert load("m.json").formulas_[1] == whole.models[1].entry().formula


def test_outputs_that_share_a_template_keep_their_limits_and_errors_in_x():
    both = pd.DataFrame({"a": 2 * X.u, "b": 2 * X.u**2})
    both += np.random.default_rng(1).normal(0, 0.1, both.shape)
    model = SymbolicRegressor(template="a = k*u; b = k*u**2", loss="mse")
    model.fit(X, both.clip(upper=10), censored=both > 10)
    assert model.formulas_[1].constants[0] == pytest.approx(2, abs=0.02)
    model.fit(X, both, x_sigma={"u": 0.001})
    assert model.formulas_[1].constants[0] == pytest.approx(2, abs=0.02)
