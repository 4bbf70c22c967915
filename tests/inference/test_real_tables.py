"""Few rows, real noise, and the claims that a run makes. No test rests on one seed's luck."""

import numpy as np
import pandas as pd
import pytest
from arrays import find_formulas
from scipy.optimize import curve_fit

from dimorph import Formula, SymbolicRegressor
from dimorph.inference.checks import memorizes
from dimorph.io.identifiers import is_identifier
from dimorph.io.selection import Choice, for_fitting
from dimorph.io.table import read_table
from dimorph.structure.scalar import Structure


def fit(X, y, seed=0, evaluations=20_000, **parameters):
    X = X if isinstance(X, pd.DataFrame) else np.c_[X].astype(float)
    return SymbolicRegressor(max_evaluations=evaluations, random_state=seed, **parameters).fit(X, y)


def draws(count):
    return map(np.random.default_rng, range(count))


def is_line(formula):
    steps = np.diff(formula(np.array([-50.0, 0, 50])))
    return steps[0] != 0 and steps[0] == pytest.approx(steps[1])


def exponents(formula, at):
    """Those of a plain power law, which are the same everywhere; else NaN."""
    moved = np.array(at) * np.exp(np.eye(len(at)))
    with np.errstate(all="ignore"):
        near, far = (np.log(formula(moved * k) / formula(np.c_[at].T * k)) for k in (1, 30))
    return np.where(np.abs(near - far) < 1e-9, near, np.nan)


def test_five_points_give_a_line():
    assert is_line(fit([1, 2, 3, 4, 5], [12.1, 13.8, 16.2, 17.9, 20.1]).formula_)


def test_four_to_six_points_give_a_line_in_nine_draws_of_ten():
    found = []
    for k, rng in enumerate(draws(30)):
        x = np.arange(1.0, 5 + k % 3)
        found.append(is_line(fit(x, 2 * x + 10 + rng.normal(0, 0.15, len(x)), k, 8000).formula_))
    assert sum(found) >= 27


def test_a_few_rows_of_noise_give_a_constant_in_eight_draws_of_ten():
    sizes = [
        fit(rng.uniform(1, 5, 5 + k % 6), rng.normal(7, 1, 5 + k % 6), k, 8000).formula_.size
        for k, rng in enumerate(draws(24))
    ]
    assert sizes.count(1) >= 20


def test_repeated_readings_are_no_more_evidence_than_their_points():
    same = 0
    for rng in draws(3):
        X = rng.uniform(0, 10, (25, 2))
        y = 2 * X[:, 0] + X[:, 1] + rng.normal(0, 1, 25)
        once, often = fit(X, y), fit(np.repeat(X, 5, 0), np.repeat(y, 5) + rng.normal(0, 0.01, 125))
        assert often.noise_.shared > 0.99 and often.formula_.size <= 9
        same += np.abs(often.predict(X) - once.predict(X)).max() < 0.1
    assert same >= 2


@pytest.mark.parametrize(("across", "up"), [(1000, 1), (1, 7)])
def test_other_units_give_the_same_curve(across, up):
    x, grid = np.linspace(1.3, 1.7, 6), np.c_[[1.0, 1.5, 2.0]]
    y = 0.83 * x**3.6 + np.array([-0.02, 0.01, 0.03, -0.03, 0.02, -0.01])
    other = fit(x * across, y * up).predict(grid * across) / up
    assert other == pytest.approx(fit(x, y).predict(grid), rel=5e-3)


def test_a_target_that_spans_decades_gives_a_power_law():
    found = []
    for rng in draws(3):
        body = np.exp(rng.uniform(-5, 9, 62))
        model = fit(body, 8.5 * body**0.75 * np.exp(rng.normal(0, 0.7, 62)))
        found.append(abs(exponents(model.formula_, [1.0])[0] - 0.75) < 0.09)
        assert model.noise_.relative > 0.4
    assert sum(found) >= 2


def test_noise_that_grows_with_the_target_is_not_fitted():
    found = []
    for rng in draws(4):
        x = np.exp(rng.uniform(0, 5, (500, 2)))
        y = 0.023 * x[:, 0] ** 0.8 * x[:, 1] ** 0.4 * rng.normal(1, 0.03, 500)
        found.append(exponents(fit(x, y, evaluations=50_000).formula_, [2.0, 3.0]))
    assert (np.abs(np.array(found) - [0.8, 0.4]).max(axis=1) < 0.01).sum() >= 3


def test_the_example_gives_a_plain_power_law(request):
    table = pd.read_csv(request.config.rootpath / "examples" / "pipe.csv")
    X = table.drop(columns="dp")
    for seed in range(2):
        formula = fit(X, table["dp"], seed, 100_000).formula_
        assert exponents(formula, X.mean()) == pytest.approx([-1.25, 1.75, 0.75, 0.25, 0], abs=0.02)


@pytest.mark.parametrize("exponent", [0.75, 2.0])
def test_a_standard_error_allows_for_the_rounded_exponent(exponent):
    x = np.linspace(20, 60, 40)
    y = 3.7 * x**exponent
    y += 0.002 * y.mean() * np.random.default_rng(0).normal(size=40)
    model = fit(x, y, loss="mse")
    assert len(model.formula_.constants) == 1 or exponent in model.formula_.constants
    error = curve_fit(lambda x, a, b: a * x**b, x, y, [3.7, exponent])[1][0, 0] ** 0.5
    assert model.constants_["standard_error"][0] == pytest.approx(error, rel=0.05)


def test_two_constants_that_do_one_job_get_no_huge_error():
    x = np.linspace(1, 9, 30)
    y = 2.7 * x / (x + 1.3) + np.random.default_rng(0).normal(0, 0.01, 30)
    constants = fit(x, y, evaluations=0, guesses=["2.5*x0/(0.9*x0 + 1.1)"]).constants_
    assert (constants["standard_error"] < 0.02 * constants["value"].abs()).all()
    assert (constants["standard_error"] > 0).sum() == 2


def test_a_guess_is_fitted_and_stays_in_the_result():
    x = np.arange(1.0, 16)
    y = 690 / (1 + np.exp(4.4 - 0.68 * x)) * np.random.default_rng(0).uniform(0.98, 1.02, 15)
    model = find_formulas(
        np.c_[x], y, guesses=["700/(1 + exp(5 - 0.75*x0))**(1/1.3)"], max_evaluations=60_000
    )
    (guess,) = (rival for rival in model.rivals if rival.guess)
    assert len(guess.formula.constants) == 5
    assert guess.formula(x) == pytest.approx(y, rel=0.04)
    assert 0 < sum(rival.probability for rival in model.rivals) < 1


@pytest.mark.parametrize("y", [np.r_[np.full(9, 3.0), 4], np.r_[np.zeros(99), 5], np.eye(100)[40]])
def test_no_formula_merely_memorizes_a_row(y):
    model = fit(np.arange(1, len(y) + 1), y, evaluations=60_000)
    assert model.formula_.size == 1
    assert model._model.run.stop != "exact"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3.1*x + 47.3*x**-55.5", True),
        ("3.1*x - 197.1*tanh(x**5) + 197.2", True),  # only the two together serve the first row
        ("3.1*x + 47.3*exp(-2.1*x)", False),
        ("1.3*(x - 1)**2 + 0.7*log(x)", False),
    ],
)
@np.errstate(all="ignore")  # as in a search
def test_constants_that_can_move_one_row_alone(text, expected):
    x = np.arange(1.0, 30)[:, None]
    fitter = Structure.of(x, x[:, 0]).fitter(len(x))
    assert memorizes(fitter.problem(Formula.parse(text).tree)) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_slip_in_an_exact_table_is_an_outlier(seed):
    x = np.arange(1.0, 30)
    model = fit(x, np.r_[50, 3 * x[1:]], seed, 30_000)
    assert (str(model.formula_), model.noise_.outliers) == ("3*x0", [0])


def test_exact_is_said_only_of_an_exact_fit():
    X = np.random.default_rng(0).uniform(1, 5, (60, 2))
    assert find_formulas(0 * X + 2, X[:, 0]).run.stop == "constant"
    for offset, law in [(9192631770, 0.01 * X[:, 0]), (1.7e12, 2 * X[:, 0] * X[:, 1])]:
        model = find_formulas(X, offset + law, max_evaluations=100_000)
        assert (model.run.stop, model.entry().size <= 7) == ("exact", True)
        assert model.entry().formula(X) - offset == pytest.approx(law, abs=1e-3 * law.std())
        noisy = offset + law + 0.1 * law.std() * np.random.default_rng(1).normal(size=60)
        assert find_formulas(X, noisy, max_evaluations=5000).run.stop == "evaluations"


def test_timestamps_give_the_slow_wave_and_no_alias():
    t = 1.7e9 + 60 * np.arange(100)
    formula = fit(t, np.sin((t - t[0]) / 500), evaluations=300_000).formula_
    assert formula(t + 23) == pytest.approx(np.sin((t + 23 - t[0]) / 500), abs=1e-6)


@pytest.mark.parametrize("unit", [1, 24])
def test_a_column_that_counts_the_days_is_a_variable_like_any_other(unit):
    rng, day = np.random.default_rng(0), np.arange(1.0, 31)
    X = pd.DataFrame({"day": day * unit, "drift": day + rng.normal(0, 0.7, 30)})
    model = fit(X, 5 * np.exp(0.1 * day) * rng.normal(1, 0.02, 30), evaluations=60_000)
    assert model.formula_.used_variables == ("day",)
    later = pd.DataFrame({"day": [40.0 * unit], "drift": [0.0]})
    assert model.predict(later) == pytest.approx(5 * np.exp(4), rel=0.05)


@pytest.mark.parametrize("name", ["id", "Sample ID", "row"])
def test_a_column_is_an_identifier_by_its_name(name, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 5, 40)})
    table["y"] = 2 * table["x"] + rng.normal(0, 2, 40)
    table = table.sort_values("y")
    table.insert(0, name, np.arange(1, 41))
    with pytest.warns(UserWarning, match="numbers the rows"):
        assert fit(table[[name, "x"]], table["y"]).formula_.used_variables == ("x",)
    table.to_csv(tmp_path / "sorted.csv", index=False)
    data = for_fitting(read_table(tmp_path / "sorted.csv"), Choice())
    assert data.variables == ("x",) and "numbers the rows" in data.notes[0]
    assert not is_identifier("ID", np.array([10.0, 15, 20, 25, 32, 40]))


@pytest.mark.parametrize("loss", ["auto", "mse"])
def test_exact_holds_on_the_small_rows_too(loss):
    u = np.geomspace(1e-2, 50, 200)
    y = 2.5 * np.expm1(u)
    model = find_formulas(np.c_[u], y, loss=loss, max_evaluations=150_000)
    is_right = np.allclose(model.entry().formula(u), y, rtol=1e-6, atol=0)
    assert (model.run.stop == "exact") == is_right
    assert is_right or loss == "mse"


def test_an_approximation_of_a_clean_table_has_no_outlier():
    kelvin = np.linspace(273.16, 640, 200)
    tau = 1 - kelvin / 647.096
    series = -7.86 * tau + 1.844 * tau**1.5 - 11.79 * tau**3 + 22.68 * tau**3.5 - 15.96 * tau**4
    for seed in range(3):
        model = fit(kelvin, 22.064 * np.exp(647.096 / kelvin * series), seed, 30_000)
        assert model.noise_.outliers == []


def test_under_least_squares_the_band_and_the_errors_have_one_even_noise():
    rng, x = np.random.default_rng(0), np.repeat(np.arange(1.0, 9), 8)
    y = np.round(2 * x * rng.normal(1, 0.15, len(x)), 1)
    model = fit(x, y, template="a*x0", loss="mse")
    noise = np.sqrt(((model.predict(np.c_[x]) - y) ** 2).sum() / (len(x) - 1))
    assert (model.noise_.absolute, model.noise_.relative) == (pytest.approx(noise, 1e-4), 0)
    assert model.constants_["standard_error"][0] == pytest.approx(noise / np.linalg.norm(x), 1e-4)


@pytest.mark.parametrize("loss", ["auto", "mse"])
def test_equal_scores_count_each(loss):
    x = np.repeat(np.arange(1.0, 6), 200)
    y = np.round(20 + 0.2 * x + np.random.default_rng(0).normal(0, 0.5, len(x)))
    model = fit(x, y, loss=loss)
    assert model.predict(np.c_[[1.0, 3, 5]]) == pytest.approx([20.2, 20.6, 21], abs=0.1)
    assert model.noise_.outliers == []


def test_rivals_share_the_probability_where_the_data_cannot_tell():
    x = np.linspace(10, 14, 8)
    rivals = fit(x, 3.3 * x**1.7 * np.random.default_rng(0).normal(1, 0.02, 8)).rivals_
    assert rivals["probability"].sum() < 1
    assert rivals["probability"].is_monotonic_decreasing and rivals["probability"][0] < 0.9
    assert len({tuple(f(np.array([5.0, 30])).round(3)) for f in rivals["formula"]}) == len(rivals)
