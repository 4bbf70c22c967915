"""The table of constants, the figures and the files that go into a paper."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from dimorph import Formula, SymbolicRegressor
from dimorph.cli.main import run
from dimorph.report.wording import range_ends, supported

rng = np.random.default_rng(0)
DOSES = pd.DataFrame(
    {
        "dose": np.tile(np.repeat([0, *np.geomspace(1, 1000, 7)], 3), 2),
        "drug": np.repeat(["a & b_1", "=1+1"], 24),
    }
)
DOSES["effect"] = 5 / (1 + DOSES.dose / np.repeat([20, 90], 24)) + rng.normal(0, 0.1, 48)


@pytest.fixture(scope="module")
def doses():
    model = SymbolicRegressor(template="top/(1 + dose/EC50)", loss="mse")
    return model.fit(DOSES[["dose", "drug"]], DOSES.effect)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (66.9522, 4.8, "67.0 ± 4.8"),
        (46_812.3, 8230, "46800 ± 8200"),
        (0.99996, 0.00996, "1.000 ± 0.010"),
        (-5.6177e-9, 6.11e-10, "-5.62e-9 ± 6.1e-10"),
        (6.02214e23, 3.1e20, "6.0221e23 ± 3.1e20"),
        (0.003, 5.0, "0.0 ± 5.0"),
        (-0.003, 5.0, "0.0 ± 5.0"),
        (3e5, 1.7e11, "0 ± 1.7e11"),
        (2.5, 0.0, "2.5 ± 0"),
        (1 / 3, np.nan, "0.333333 ± ?"),
    ],
)
def test_a_value_has_the_digits_that_its_error_supports(value, error, text):
    assert " ± ".join(supported(value, error)) == text


def test_the_ends_of_a_range_can_be_told_apart():
    assert range_ends(1.7e9, 1.7e9 + 29) == ("1700000000", "1700000029")
    assert range_ends(-1 / 3, 0.0) == ("-0.333333", "0")
    assert range_ends(2.5, 2.5) == ("2.5", "2.5")


def test_the_screen_has_the_table_and_the_formula_that_is_evaluated(tmp_path, capsys):
    x = np.linspace(1, 9, 30)
    table = pd.DataFrame({"x": x, "y": 66.9 * x ** (4 / 3) - 80 + rng.normal(0, 30, 30)})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    page = tmp_path / "r.html"
    template = "a*x**1.3333333333333333 + b"
    assert run(["fit", str(path), "--template", template, "--report", str(page)]) == 0
    screen = capsys.readouterr().out
    (formula,) = re.findall(r"^y = (.*)", screen, re.M)
    assert re.fullmatch(r"[\d.]+\*x\*\*\(4/3\) - [\d.]+", formula)
    value, error = re.search(r"^ +b +(\S+) +(\S+)", screen, re.M).groups()
    assert len(error.replace(".", "")) == 2 and len(value.partition(".")[2]) == ("." in error)
    assert "+ (-" not in page.read_text(encoding="utf-8")


def test_doses_get_a_logarithmic_axis_that_keeps_the_control(doses):
    curves, residuals = doses.plot().axes
    assert curves.get_xscale() == residuals.get_xscale() == "symlog"
    assert curves.get_xlim()[0] < 0 and curves.get_yscale() == "linear"


@pytest.mark.parametrize(("space", "scale"), [(np.geomspace, "log"), (np.linspace, "linear")])
def test_an_axis_is_logarithmic_where_the_data_fill_its_decades(space, scale):
    x = space(0.01, 100, 30)[:, None]
    model = SymbolicRegressor(template="a*x0**b").fit(x, x[:, 0] * rng.lognormal(0, 0.1, 30))
    curve = model.plot().axes[0]
    assert (curve.get_xscale(), curve.get_yscale()) == (scale, scale)


def test_each_level_of_a_second_variable_has_its_curve_through_its_own_dots(tmp_path):
    X = pd.DataFrame({"p": np.tile(np.linspace(1, 5, 12), 3), "T": np.repeat([280, 300, 320], 12)})
    X["idle"], y = rng.random(36), 900 * X.p / X["T"] + rng.normal(0, 0.1, 36)
    model = SymbolicRegressor(template="a*p/T").fit(X, y)
    figure = model.plot()
    assert [text.get_text() for text in figure.legends[0].texts] == ["280", "300", "320"]
    lines = [line for line in figure.axes[0].lines if len(line.get_xdata())]
    dots = {(*xy,) for line in lines if line.get_marker() == "o" for xy in line.get_xydata()}
    assert dots == {*zip(X.p, y, strict=True)}
    curves = [line.get_xydata() for line in lines if line.get_marker() != "o"]
    slopes = [curve[0, 1] / curve[0, 0] for curve in curves]
    assert slopes == pytest.approx(model.constants_["value"][0] / np.array([280, 300, 320]))
    model.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(f"Residuals along {name}<" in page for name in X)
    assert "We fitted 36 readings of y against p and T" in page


def test_the_figures_and_the_table_are_saved_by_the_name_of_the_file(doses, tmp_path):
    for suffix in ("pdf", "svg", "png", "csv"):
        doses.report(tmp_path / f"r.{suffix}")
    pdf = (tmp_path / "r.pdf").read_bytes()
    assert len(re.findall(rb"/Type /Page\b", pdf)) == 4 and b"/Type3" not in pdf
    assert "<svg" in (tmp_path / "r.svg").read_text(encoding="utf-8")
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(tmp_path / "r.csv")
    assert table["group"].tolist()[1:] == ["'=1+1", "a & b_1"]
    columns = ["value", "standard_error"]
    np.testing.assert_allclose(table[columns], doses.constants_[columns], rtol=1e-14)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_table_compiles_as_latex(doses, tmp_path):
    doses.report(tmp_path / "table.tex")
    paper = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "table.tex").read_text().count(r"\\") == 4


def test_a_searched_formula_is_also_given_in_the_names_of_its_table(capsys):
    x = np.linspace(1, 9, 40)[:, None]
    y = 3.37 * x[:, 0] ** 1.62 - 7.9 + rng.normal(0, 0.01, 40)
    model = SymbolicRegressor(guesses="3.3*x0**1.6 - 8.1", max_evaluations=0, verbose=True)
    values = model.fit(x, y).constants_["value"]
    (form,) = re.findall(r"names of the table it is (.*)\.", capsys.readouterr().err)
    given = {"x0": x[:, 0]} | {f"c{k}": value for k, value in enumerate(values, 1)}
    np.testing.assert_allclose(Formula.parse(form)(given), model.predict(x), 1e-12)
