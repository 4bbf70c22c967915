"""What a run says of its noise, its rivals and its error bars."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dimorph import load

QUICK = "--max-evaluations 1e4 --seed 1 --jobs 1"


def test_outliers_are_named_by_their_line_in_the_file(dimorph):
    x = np.linspace(1, 9, 60)
    y = 4.3 * x * np.random.default_rng(0).normal(1, 0.03, len(x))
    y[[10, 40]] *= 3
    lines = ["A title", "x,y", "0.5,", *(f"{a},{b}" for a, b in zip(x, y, strict=True))]
    Path("bad.csv").write_text("\n".join(lines))
    out = dimorph(f"fit bad.csv {QUICK} --out m.json --report r.html").out
    for text in (out, Path("r.html").read_text("utf-8")):
        assert "% of the value; 2 outliers (lines 14, 44)" in text
    assert "On the other rows, R² 0.99" in out
    assert load("m.json").noise_.outliers == [10, 40]
    noise = json.loads(dimorph(f"fit bad.csv --json {QUICK}").out)["noise"]
    assert noise["outliers"] == [14, 44]
    assert noise["relative"] == pytest.approx(0.03, rel=0.25)


def test_exact_rows_with_one_bad_reading_have_no_noise(dimorph):
    Path("slip.csv").write_text("x,y\n1,50\n" + "".join(f"{x},{3 * x}\n" for x in range(2, 30)))
    line = "fit slip.csv --guess 2*x --max-evaluations 0 --report r.html"
    assert "Noise: none; 1 outlier (line 2)" in dimorph(line).out


def test_doubt_is_said_only_where_there_is_some(dimorph):
    Path("few.csv").write_text("x,y\n1,1.3\n2,1.9\n3,2.6\n4,2.7\n5,3.2\n")
    result = json.loads(dimorph(f"fit few.csv --json {QUICK}").out)
    first, second, *_ = result["rivals"]
    assert first["formula"] == result["formula"]
    assert second["formula"] in result["doubt"]
    assert 0.5 < sum(rival["probability"] for rival in result["rivals"]) <= 1
    assert result["doubt"] in dimorph(f"fit few.csv {QUICK} --out m.json").out
    assert "The data cannot tell" in load("m.json")._repr_html_()
    assert "cannot tell" not in dimorph(f"fit law.csv {QUICK}").out


def test_a_guess_that_loses_is_still_shown(dimorph):
    out = dimorph(f"fit noisy.csv --ignore error --guess 2*exp(T) {QUICK}").out
    (line,) = [line for line in out.splitlines() if line.startswith("Your guess, fitted, is ")]
    assert "exp(T)" in line
    assert line.endswith("probability <1%.")


@pytest.mark.parametrize(
    ("sigma", "verdict"), [(0.1, ": believable"), (0.03, "too high"), (1.0, "too low")]
)
def test_chi2_is_judged_in_words(dimorph, sigma, verdict):
    pd.read_csv("noisy.csv").assign(error=sigma).to_csv("bars.csv", index=False)
    line = "fit bars.csv --sigma error --columns T --guess 2*T --max-evaluations 0 --json"
    result = json.loads(dimorph(line).out)
    assert verdict in result["chi2_verdict"]
    expected = sigma / np.linalg.norm(pd.read_csv("bars.csv")["T"])
    assert result["constants"][0]["standard_error"] == pytest.approx(expected, rel=0.01)


def test_a_rounded_constant_costs_no_degree_of_freedom(dimorph):
    x, z = np.linspace(1, 9, 40), np.resize([1, 2, 5], 40)  # alone, x would give a named law
    y = 2.345 * x**1.5 * z + np.random.default_rng(0).normal(0, 0.1, len(x))
    pd.DataFrame({"x": x, "z": z, "s": 0.1, "y": y}).to_csv("power.csv", index=False)
    result = json.loads(dimorph(f"fit power.csv --sigma s --json --operators *,pow {QUICK}").out)
    assert [c["value"] for c in result["constants"] if c["standard_error"]][1:] == [1.5]
    assert result["degrees_of_freedom"] == 39


def test_predict_adds_an_interval_and_suggestions(dimorph):
    dimorph(f"fit noisy.csv --ignore error --out m.json {QUICK}")
    model, X = load("m.json"), pd.read_csv("noisy.csv").iloc[:, :3]
    pd.concat([X[:1].assign(T=np.nan), X]).to_csv("new.csv", index=False)
    for _ in range(2):  # the second replaces the first
        dimorph("predict m.json new.csv --interval 0.8 --suggest 2 --out p.csv")
    table = pd.read_csv("p.csv")
    assert table.iloc[0, 3:].isna().all()
    np.testing.assert_allclose(
        table[["y_low", "y_high"]][1:].T, model.predict_interval(X, 0.8), 1e-4
    )
    assert table["suggested"].dropna().sort_values().index.tolist() == [*model.suggest(X, 2) + 1]
    again = pd.read_csv(io.StringIO(dimorph("predict m.json p.csv --interval 0.8").out))
    assert list(again.columns[-3:]) == ["y_predicted_again", "y_low_again", "y_high_again"]
    assert "between 0 and 1" in dimorph("predict m.json new.csv --interval 90", status=2).err
    assert "--size" in dimorph("predict m.json new.csv --interval 0.9 --size 1", status=2).err


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_r2_is_a_number_at_any_scale(dimorph, scale):
    table = pd.read_csv("noisy.csv")[["T", "y"]]
    table.assign(y=table["y"] * scale).to_csv("far.csv", index=False)
    line = f"fit far.csv --test far.csv --out m.json {QUICK}"
    result, model = json.loads(dimorph(line, "--json").out), load("m.json")
    errors = model.predict(table[["T"]]) / scale - table["y"]
    r2 = 1 - (errors**2).mean() / table["y"].var(ddof=0)
    found = result["r2"], result["test_r2"], model.front_.query("chosen")["r2"].item()
    assert (*found, model.score(table[["T"]], table["y"] * scale)) == pytest.approx([r2] * 4)
    assert result["rms"] / scale == pytest.approx((errors**2).mean() ** 0.5)
    assert not {"nan", "inf", "0"} & set(dimorph(line).out.split())
