"""Groups and templates, from the table to the prediction, the report and the export."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import Formula, load

QUICK = "--max-evaluations 1e4 --seed 1 --jobs 1"
CURVE = "--template Vm*x/(K+x) --seed 1"
LEVELS = {"<b>low": 2.3, "high=1": 5.7, "mid": 4.1}


@pytest.fixture
def table(dimorph):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"state": np.repeat([*LEVELS], 12), "x": rng.uniform(0.2, 5, 36)})
    y = table["state"].map(LEVELS) * table["x"] / (0.8 + table["x"])
    table = table.assign(y=y + rng.normal(0, 0.02, 36))
    table.to_csv("groups.csv", index=False)
    return table


def predicted(dimorph, line):
    return pd.read_csv(io.StringIO(dimorph(f"predict {line}").out))


def test_text_that_repeats_is_a_group_all_the_way(dimorph, table):
    out, err = dimorph(f"fit groups.csv --out m.json --report r.html {QUICK}")
    assert "Column 'state' names 3 groups" in err
    assert all(label in out for label in LEVELS)
    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;low" in page
    assert "<b>" not in page
    values = predicted(dimorph, "m.json groups.csv --interval 0.9 --suggest 2")
    assert (values["y_predicted"] - table["y"]).std() < 0.04
    assert values["y"].between(values["y_low"], values["y_high"]).mean() > 0.8
    np.testing.assert_allclose(load("m.json").predict(table[["state", "x"]]), values["y_predicted"])
    own = table["state"] == "high=1"
    for group in ("high=1", "state=high=1"):
        formula = Formula.parse(dimorph(f"export m.json --group {group}").out)
        np.testing.assert_allclose(formula(table[own]), values["y_predicted"][own])
    assert "no group 'top'" in dimorph("export m.json --group top", status=2).err


def test_half_and_half_is_the_whole(dimorph, table):
    table.assign(state=table["state"].map(LEVELS)).to_csv("numbers.csv", index=False)
    whole = json.loads(dimorph(f"fit numbers.csv --group state --json {QUICK}").out)
    dimorph("fit numbers.csv --group state --out m.json --max-evaluations 5e3 --seed 1")
    half = dimorph("fit numbers.csv --out m.json --resume --max-evaluations 5e3 --json").out
    assert json.loads(half)["formula"] == whole["formula"]
    assert (whole["variables"], whole["groups"]) == (["x"], ["state"])


def test_a_group_that_the_fit_did_not_see(dimorph, table):
    other = table[:4].assign(state=["mid", None, "new", "mid"])
    other.to_csv("other.csv", index=False)
    out = dimorph(f"fit groups.csv --test other.csv --out m.json {CURVE}").out
    assert "on 2 test rows" in out
    assert "leaves out 2 test rows" in out
    err = dimorph("predict m.json other.csv", status=2).err
    assert "line 4: the fit saw no group 'new' in state" in err
    other[:2].to_csv("other.csv", index=False)
    assert predicted(dimorph, "m.json other.csv")["y_predicted"].isna().tolist() == [False, True]
    other[["x", "y"]].to_csv("other.csv", index=False)
    assert "needs the column 'state'" in dimorph("predict m.json other.csv", status=2).err


def test_other_text_is_left_out_and_no_row_is_lost(dimorph):
    table = pd.read_csv("law.csv")
    names, remarks = [f"run {k}" for k in range(60)], ["redone", "bubble"] * 3 + [None] * 54
    table.assign(name=names, remark=remarks, day=["Mo", "Tu"] * 29 + [None] * 2).to_csv(
        "text.csv", index=False
    )
    result = json.loads(dimorph(f"fit text.csv --json --out m.json {QUICK}").out)
    assert (result["groups"], result["rows"], result["formula"]) == (["day"], 60, "3*T/`[b]t`")
    assert predicted(dimorph, "m.json law.csv")["y_predicted"].notna().all()
    assert "never repeat" in dimorph("fit text.csv --group name", status=2).err


def test_a_curve_fit_gives_names_errors_and_correlations(dimorph, table):
    from scipy.optimize import curve_fit

    own = table[table["state"] == "mid"][["x", "y"]].assign(error=0.02)
    own.to_csv("one.csv", index=False)
    line = f"fit one.csv --sigma error --loss mse {CURVE}"
    result = json.loads(dimorph(line, "--json").out)
    values, covariance = curve_fit(
        lambda x, a, b: a * x / (b + x), own["x"], own["y"], [4, 1], own["error"], True
    )
    errors = np.sqrt(covariance.diagonal())
    constants = pd.DataFrame(result["constants"])
    assert (constants["name"].tolist(), result["degrees_of_freedom"]) == (["Vm", "K"], 10)
    np.testing.assert_allclose(constants[["value", "standard_error"]].T, [values, errors], 0.01)
    correlation = covariance[0, 1] / errors.prod()
    assert result["correlations"]["Vm"]["K"] == pytest.approx(correlation, abs=0.005)
    assert (
        f"Correlations: {result['correlations']['Vm']['K']:.2f} for Vm and K." in dimorph(line).out
    )
    out = dimorph("fit one.csv --ignore error --template a*b*x/(K+x)").out
    assert "The data cannot tell a and b apart" in out


def test_a_column_that_was_left_out_is_not_fitted_as_a_constant(dimorph):
    err = dimorph("fit law.csv --ignore idle --template idle*T", status=2).err
    assert "the column 'idle' is not among the inputs" in err


def test_an_unknown_function_is_shown_by_itself(dimorph):
    out = dimorph(f"fit law.csv --template T*f(`[b]t`) --report r.html {QUICK}").out
    assert "\nf(`[b]t`) = 3/`[b]t`\n" in out


def test_predict_reads_its_own_output_and_leaves_a_total_empty(dimorph):
    rows = [f"{g},{x},{k * x}" for g, k in (("=1+1", 2), ("cafe\u0301", 3)) for x in range(1, 7)]
    Path("sums.csv").write_text("\n".join(["g,x,y", *rows, "Total,42,105"]), encoding="utf-8")
    dimorph("fit sums.csv --template k*x --out sums.json")
    dimorph("predict sums.json sums.csv --out once.csv")
    *readings, total = dimorph("predict sums.json once.csv").out.splitlines()[1:]
    assert total == "Total,42,105,,"
    assert [round(float(row.split(",")[-1])) for row in readings[::6]] == [2, 3]
