"""Derived quantities, inversion, comparisons and readings as they come, in both interfaces."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import InputError, SymbolicRegressor, load
from dimorph.cli.main import run

rng = np.random.default_rng(0)
t, lot = np.tile(np.linspace(0, 6, 20), 2), np.repeat(["a", "b"], 20)
DECAY = pd.DataFrame({"t": t, "lot": lot, "y": 8 * np.exp(-np.where(lot == "a", 0.3, 0.6) * t)})
DECAY["y"] = (DECAY.y + rng.normal(0, 0.1, 40)).round(3)
FIGURES = ["value", "standard_error", "low", "high"]
FIT = ["fit", "t.csv", "--template", "A*exp(-k*t)", "--jobs", "1"]


@pytest.fixture
def dimorph(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DECAY.to_csv("t.csv", index=False)

    def command(*words, status=0):
        assert run(list(words)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return command


def test_derived_quantities_are_the_same_in_the_command_and_in_python(dimorph):
    wanted = ["--derive", "half_life = log(2)/k", "--derive", "k['b']/k['a']"]
    found = json.loads(dimorph(*FIT, *wanted, "--json", "--out", "m.json").out)
    derived = pd.DataFrame(found["derived"])
    assert derived["name"].tolist() == ["half_life", "half_life", "k['b']/k['a']"]
    assert ((derived.low < [2.31, 1.155, 2]) & (derived.high > [2.31, 1.155, 2])).all()
    half_lives = load("m.json").derive("log(2)/k")
    assert half_lives["group"].tolist() == ["a", "b"]
    np.testing.assert_allclose(half_lives[FIGURES], derived[FIGURES][:2])
    np.testing.assert_allclose(
        load("m.json").constants_[FIGURES], pd.DataFrame(found["constants"])[FIGURES]
    )
    screen = dimorph(*FIT, *wanted, "--report", "r.html").out
    assert "95% interval" in screen and "half_life" in screen
    assert "<mi>A</mi>" in Path("r.html").read_text(encoding="utf-8")


def test_a_slip_in_a_derived_quantity_does_not_cost_the_fit(dimorph):
    output = dimorph(*FIT, "--derive", "log(2)/kk", "--out", "m.json", status=2)
    assert "no constant 'kk'" in output.err and "y = " in output.out
    assert load("m.json").constants_["name"][0] == "A"


def test_inverting_gives_the_input_for_each_reading_in_its_group(dimorph):
    dimorph(*FIT, "--out", "m.json")
    Path("new.csv").write_text("lot,y\na,4\nb,4\nb,\na,-1\n")
    output = dimorph("predict", "m.json", "new.csv", "--invert")
    table = pd.read_csv(io.StringIO(output.out))
    assert table.t_predicted[:2].tolist() == pytest.approx([2.31, 1.155], rel=0.03)
    assert table.t_predicted[2:].isna().all() and "never has the value" in output.err
    model, columns = load("m.json"), ["t_predicted", "t_standard_error", "t_low", "t_high"]
    np.testing.assert_allclose(model.invert([4.0])[FIGURES], table[columns][:2], rtol=1e-4)
    in_b = model.invert(4.0, X={"lot": "b"})
    np.testing.assert_allclose(in_b[FIGURES], table[columns][1:2], rtol=1e-4)


def test_of_two_inputs_the_one_that_is_not_given_is_solved_for(dimorph):
    X = pd.DataFrame(rng.uniform(1, 3, (30, 2)), columns=["u", "v"])
    model = SymbolicRegressor(template="a*u*v").fit(X, 2 * X.u * X.v + rng.normal(0, 0.01, 30))
    model.save("m.json")
    assert model.invert([8, 10], X={"u": 2})["value"].tolist() == pytest.approx([2, 2.5], rel=0.01)
    Path("new.csv").write_text("v,y\n2,6\n")
    table = pd.read_csv(io.StringIO(dimorph("predict", "m.json", "new.csv", "--invert").out))
    assert table.u_predicted[0] == pytest.approx(1.5, rel=0.01)
    assert model.invert([np.nan], X={"u": 2})["value"].isna().all()
    assert model.invert([], X={"u": 2}).empty
    with pytest.raises(InputError, match="all but one"):
        model.invert([8])


def test_several_templates_are_ranked(dimorph):
    screen = dimorph(*FIT, "--template", "a + b*t", "--out", "m.json").out
    assert screen.index("A*exp(-k*t)") < screen.index("a + b*t")
    rivals = load("m.json").rivals_.groupby("template")["probability"].sum()
    assert rivals["A*exp(-k*t)"] > 100 * rivals["a + b*t"]


def test_limits_and_error_bars_in_a_file_are_those_given_in_python(dimorph):
    below = DECAY.y < 1
    table = DECAY.assign(dt=0.02, dy=0.1, y=DECAY.y.astype(str).mask(below, "<1"))
    table.to_csv("t.csv", index=False)
    found = json.loads(dimorph(*FIT, "--sigma", "dy", "--json", "--ignore", "dt").out)
    assert found["rows"] == 40 and f"{below.sum()} readings as censored" in found["methods"]
    model, X = SymbolicRegressor(template="A*exp(-k*t)"), DECAY[["t", "lot"]]
    model.fit(X, DECAY.y.clip(1), sigma=0.1, censored=-below.astype(int))
    constants = pd.DataFrame(found["constants"])
    np.testing.assert_allclose(model.constants_[FIGURES], constants[FIGURES], rtol=1e-3)
    assert constants["value"].tolist() == pytest.approx([8, 0.3, 0.6], rel=0.03)

    DECAY.assign(dt=0.05, dy=0.1).to_csv("t.csv", index=False)
    found = json.loads(dimorph(*FIT, "--sigma", "dy", "--x-sigma", "t=dt", "--json").out)
    model.fit(X, DECAY.y, sigma=0.1, x_sigma={"t": 0.05})
    constants = pd.DataFrame(found["constants"])
    np.testing.assert_allclose(model.constants_[FIGURES], constants[FIGURES], rtol=1e-3)
    plain = model.fit(X, DECAY.y, sigma=0.1).constants_
    assert (constants["standard_error"] > plain["standard_error"]).all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sigma": 0}, "above zero"),
        ({"sigma": [1, 2]}, "one for each of 40 rows"),
        ({"sigma": 1, "sample_weight": 2}, "not both"),
        ({"x_sigma": {"time": 1}}, "by variable: 't'"),
        ({"x_sigma": {"t": -1}}, "negative"),
        ({"censored": np.full(40, 2)}, "takes 1 for"),
        ({"censored": np.ones(40)}, "every reading"),
    ],
)
def test_bad_error_bars_and_limits_are_refused_with_their_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        SymbolicRegressor(template="a*t").fit(DECAY[["t"]], DECAY.y, **given)


def test_a_tolerance_may_be_a_percentage_and_the_run_says_whether_it_holds(dimorph):
    x = np.linspace(1, 2, 50)
    pd.DataFrame({"x": x, "y": x + 0.002 * np.sin(9 * x)}).to_csv("t.csv", index=False)
    fit = ["fit", "t.csv", "--max-evaluations", "2000", "--seed", "0", "--jobs", "1"]
    screen = dimorph(*fit, "--tolerance", "0.5%").out
    assert "worst error" in screen and ", within the tolerance of 0.005" in screen
    assert "y = x\n" in screen and "too short to check" in screen
    assert "not within" in dimorph(*fit, "--tolerance", "1e-9", "--max-size", "3").out
    assert "such as 0.1%" in dimorph(*fit, "--tolerance", "tight", status=2).err
