"""Physical units."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dimorph import Formula, InputError, SymbolicRegressor, load
from dimorph.cli.main import run
from dimorph.units.reading import read_units

RNG = np.random.default_rng(0)
A, B, C, D = RNG.uniform(1, 5, (4, 200))
NOISE = RNG.normal(0, 0.01, 200)
FLOW = {"rho [kg/m3]": 900 + 20 * A, "v [m/s]": B, "D [mm]": 10 * C, "mu [mPa s]": D}
REYNOLDS = (900 + 20 * A) * B * 10 * C / D


def fitted(columns, target, y, **parameters):
    parameters = {"units": True, "max_evaluations": 60_000, "random_state": 0} | parameters
    return SymbolicRegressor(**parameters).fit(pd.DataFrame(columns), pd.Series(y, name=target))


@pytest.mark.parametrize(
    ("columns", "target", "y", "expected"),
    [
        ({"a [m2]": -A}, "r [m]", 2 * np.sqrt(A), "2*sqrt(abs(a))"),
        ({"a [m]": A}, "r [m]", 0 * A, "0"),
        ({"m [kg]": A, "v [m/s]": B}, "E [J]", A * B**2 / 2, "0.5*m*v**2"),
        ({"m [g]": A, "v [km/h]": B}, "E [mJ]", A * B**2 / 25.92, "m*v**2/25.92"),
        ({"a [m]": A, "b [mm]": 1e3 * B}, "c [cm]", 100 * (A + B), "100*a + 0.1*b"),
        (
            {"a [m]": A, "b [m]": B, "c [m]": C},
            "r [m]",
            np.hypot(A - B, C),
            "sqrt((a - b)**2 + c**2)",
        ),
        ({"r [m]": A, "t [deg]": 30 * B}, "h [m]", A * np.sin(B * np.pi / 6), "r*sin(t*pi/180)"),
        ({"T [°C]": 20 * A, "k [J/K]": B}, "E [J]", B * (20 * A + 273.15), "k*(T + 273.15)"),
        ({"a [degC]": A, "b [degF]": B}, "c [°C]", (A + (B - 32) / 1.8) / 2, "a/2 + (b - 32)/3.6"),
        ({"v [m/s]": A - 3, "t [s]": np.floor(B) - 1}, "s [m]", (A - 3) * (np.floor(B) - 1), "v*t"),
    ],
)
def test_a_law_is_found_in_the_columns_own_units(columns, target, y, expected):
    model = fitted(columns, target, y)
    law = Formula.parse(expected, [name.split()[0] for name in columns])
    elsewhere = np.random.default_rng(1).uniform(10, 50, (20, len(columns)))
    np.testing.assert_allclose(model.formula_(elsewhere), law(elsewhere), 1e-9)
    assert model.formula_.size <= law.size + 6
    assert not any(model.constants_["unit"])


@pytest.mark.parametrize("loss", ["mse", "mae", "relative", lambda y, p: abs(y - p) ** 1.5 - 3])
def test_every_formula_is_dimensionally_right_and_has_its_loss_in_the_targets_unit(loss):
    y = 0.158 * REYNOLDS**-0.23 * FLOW["rho [kg/m3]"] * B**2 * (1 + NOISE) / 1e3
    model, X = fitted(FLOW, "tau [kPa]", y, loss=loss), pd.DataFrame(FLOW)
    assert model.score(X, y) > 0.999
    mass, length, time = 2.0, 3.0, 5.0
    scaled = X * [mass / length**3, length / time, length, mass / length / time]
    losses = {
        "mse": lambda y, p: (y - p) ** 2,
        "mae": lambda y, p: abs(y - p),
        "relative": lambda y, p: (p / y - 1) ** 2,
    }
    for formula, reported in zip(model.front_["formula"], model.front_["loss"], strict=True):
        np.testing.assert_allclose(formula(scaled), formula(X) * mass / length / time**2, 1e-9)
        assert reported == pytest.approx(losses.get(loss, loss)(y, formula(X)).mean())


def test_a_constant_carries_what_the_columns_cannot_form(tmp_path):
    period = 2 * np.pi * np.sqrt(A / 981) * (1 + NOISE / 10)
    fitted({"L": A}, "T", period, units={"L": "cm", "T": "s"}).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert model.units == {"L": "cm", "T": "s"}
    ((value, unit),) = model.constants_[["value", "unit"]].itertuples(index=False)
    assert (value, unit) == (pytest.approx(0.2006, abs=1e-4), "s/cm**0.5")
    assert "<td>s/cm**0.5</td>" in model._repr_html_()


def test_the_data_decide_an_exponent_that_is_nearly_whole():
    model = fitted({"a [m]": A}, "t [s]", 3.3 * A**1.02)
    assert model.formula_.constants == pytest.approx((3.3, 1.02))


def test_many_columns_get_their_groups_from_some_choices():
    X = np.random.default_rng(0).uniform(1, 2, (100, 16))
    columns = {f"c{j} [{('m', 's', 'kg', 'm/s')[j % 4]}]": X[:, j] for j in range(16)}
    model = fitted(columns, "y [m]", X[:, 1] * X[:, 3])
    assert model.formula_.used_variables == ("c1 [s]", "c3 [m/s]")


def test_a_constant_of_one_is_printed_if_it_has_a_unit():
    model = fitted({"a [m]": A, "b [s]": B}, "F [N]", A * B)
    assert (str(model.formula_)[:2], list(model.constants_["unit"])) == ("1*", ["N/(m*s)"])


def test_a_guess_is_fitted_without_breaking_its_units():
    y = 0.023 * REYNOLDS**0.8 * D / (10 * C)
    model = fitted(
        FLOW, "G [kg/m2/s]", y, guesses=["0.1*(rho*v*D/mu)**0.7*mu/D"], max_evaluations=0
    )
    assert model.formula_.constants == pytest.approx((0.023, 0.8))
    for guess, message in [("rho*D", "has the unit kg\\*mm/m\\*\\*3"), ("rho + v", "unlike units")]:
        with pytest.raises(InputError, match=f"guess 1 .*{message}"):
            fitted(FLOW, "G [kg/m2/s]", y, guesses=[guess])


def test_half_the_budget_twice_is_the_whole(tmp_path):
    y = np.log(REYNOLDS) * np.sin(REYNOLDS / 1e5) + NOISE
    fitted(FLOW, "f", y, max_evaluations=20_000).save(tmp_path / "model.json")
    resumed = load(tmp_path / "model.json").set_params(warm_start=True)
    resumed.fit(pd.DataFrame(FLOW), pd.Series(y, name="f"))
    assert resumed.formula_ == fitted(FLOW, "f", y, max_evaluations=40_000).formula_


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("kg/m³", "kg/m**3"),
        ("m s-1", "m/s"),
        ("kNm", "kJ"),
        ("W/(m2·K)", "W/m^2/K"),
        ("-", ""),
        ("µm", "um"),
    ],
)
def test_units_are_read_as_tables_write_them(typed, plain):
    units = read_units(True, [f"a [{typed}]", "b (s)"], f"c [{plain}]")
    assert units.dimensions[:, 0].tolist() == units.dimensions[:, 2].tolist()
    assert units.factors[0] == pytest.approx(units.factors[2])


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"a": "furlongz"}, "unknown unit 'furlongz' of the column 'a'"),
        ({"a": "m/"}, "unknown unit"),
        ({"a": "m**9**9**9"}, "unknown unit"),
        ({"a": "dBm"}, "not linear"),
        ({"q": "m"}, "no column 'q'"),
        (["m"], "a list of 2"),
        (True, "no column's name holds a unit"),
    ],
)
def test_a_mistake_is_named(units, message):
    with pytest.raises(InputError, match=message):
        fitted({"a": A}, "b", B, units=units)


@pytest.mark.parametrize("head", ["m,v,E\ng,[m/s],(J)", "m [g],v (m/s),E [J]"])
def test_the_command_reads_units_from_the_header(head, tmp_path, capsys):
    np.savetxt(
        tmp_path / "t.csv", np.c_[A, B, A * B**2 / 2e3], "%.17g", ",", header=head, comments=""
    )
    assert run(["fit", str(tmp_path / "t.csv"), "--units"]) == 0
    printed = capsys.readouterr().out
    assert "= 0.0005*" in printed
    assert "in gram;" in printed and "in meter/second;" in printed and "in joule." in printed


def test_units_apply_only_when_asked_for():
    assert fitted({"a [m]": A, "b [s]": B}, "c [kg]", A + B, units=None).formula_.size == 3
    code = "import sys, dimorph.api; sys.exit('pint' in sys.modules or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
