import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dimorph
from dimorph import DynamicsRegressor, InputError
from dimorph.dynamics.series import Series, names_for

T = np.linspace(0, 10, 80)
QUICK = {"random_state": 0, "n_jobs": 1, "max_evaluations": 1500}  # polynomials and a round
GRID = np.random.default_rng(0).uniform(1, 9, (50, 2))


def predation(t, s):
    return 1.1 * s[0] - 0.43 * s[0] * s[1], 0.13 * s[0] * s[1] - 0.7 * s[1]


def assert_predation(system, tolerance=0.05):
    true = np.transpose(predation(0, GRID.T))
    assert (np.abs(system.predict(GRID) - true) < tolerance * np.abs(true).max(axis=0)).all()


@pytest.fixture(scope="module")
def fitted(path_of):
    frame = pd.DataFrame(path_of(predation, [10, 2], T, 0.02), columns=["hare", "<b>lynx"])
    return DynamicsRegressor(**QUICK).fit(T, frame)


def test_it_finds_the_equations_the_noise_and_the_start(fitted, path_of):
    assert_predation(fitted)
    assert [formula.size for formula in fitted.formulas_] == [7, 7]
    assert [noise.relative for noise in fitted.noise_] == pytest.approx([0.02] * 2, rel=0.3)
    assert [str(drift) for drift in fitted.drift_] == ["none"] * 2
    assert fitted.starts_[0] == pytest.approx([10, 2], rel=0.03)
    constants = fitted.constants_
    assert (abs(constants.value - [1.1, 0.43, 0.13, 0.7]) < 4 * constants.standard_error).all()
    assert (constants.standard_error < 0.02 * constants.value).all()
    assert 0.8 < fitted.rivals_.probability[0] <= fitted.rivals_.probability.sum() < 1
    assert fitted.rivals_.formulas[0] == fitted.formulas_


def test_the_printed_equations_are_the_simulated_ones(fitted, path_of):
    printed = [dimorph.Formula.parse(str(own), own.variables) for own in fitted.formulas_]
    expected = path_of(lambda t, s: [own(s) for own in printed], [3, 5], T)
    assert fitted.simulate([3, 5], T) == pytest.approx(expected, rel=1e-6)
    assert fitted.simulate({"<b>lynx": 5, "hare": 3}, T + 1e6) == pytest.approx(expected, rel=1e-6)
    assert fitted.simulate([3, 5], [0.0]).tolist() == [[3, 5]]


def test_it_is_saved_pickled_cloned_and_reported(fitted, tmp_path):
    fitted.save(tmp_path / "model.json")
    for twin in (dimorph.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))):
        assert (twin.formulas_, twin.noise_) == (fitted.formulas_, fitted.noise_)
        pd.testing.assert_frame_equal(twin.constants_, fitted.constants_)
        assert (twin.simulate([3, 5], T) == fitted.simulate([3, 5], T)).all()
    assert clone(fitted).get_params() == fitted.get_params()
    assert not hasattr(clone(fitted), "formulas_")
    dimorph.load(tmp_path / "model.json").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Phase portrait" in page and "<b>" not in page
    assert len(fitted.plot().axes) == 3


@pytest.mark.parametrize(
    "damage",
    [{"starts": [[1.0]]}, {"names": {"states": ["a", "b"]}}, {"rivals": []}, {"noise": []}],
)
def test_a_damaged_file_is_refused(fitted, tmp_path, damage):
    fitted.save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text(encoding="utf-8"))
    path.write_text(json.dumps(saved | {"system": saved["system"] | damage}))
    with pytest.raises(InputError, match="damaged"):
        dimorph.load(path)


def test_runs_with_uneven_times_gaps_and_outliers(path_of):
    rng = np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 10, count)) for count in (50, 70)]
    runs = [path_of(predation, s, t, 0.02) for s, t in zip(([10, 2], [3, 4]), times, strict=True)]
    runs[0][::3, 0], runs[1][1::4, 1] = np.nan, np.nan
    runs[1][30, 0] *= 2
    system = DynamicsRegressor(**QUICK).fit(times, runs)
    assert_predation(system)
    assert system.noise_[0].outliers == [80]


def test_units_and_the_origin_of_time_do_not_matter(path_of):
    units = np.array([1e-9, 1e12])
    readings = path_of(predation, [10, 2], T, 0.02) * units
    system = DynamicsRegressor(**QUICK).fit(1.7e9 + 1e4 * T, readings)
    true = np.transpose(predation(0, GRID.T))
    assert system.predict(GRID * units) * 1e4 / units == pytest.approx(true, abs=0.5)


def test_a_seed_repeats(path_of):
    readings = path_of(lambda t, s: -1.7 * s / (2.3 + s), [8], T, 0.02)
    first, second = (DynamicsRegressor(**QUICK).fit(T, readings[:, 0]) for _ in range(2))
    assert first.rivals_.equals(second.rivals_)
    assert first.predict([0.5, 6])[:, 0] == pytest.approx([-0.304, -1.229], rel=0.03)


def test_chaos(path_of):
    def lorenz(t, s):
        return 10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]

    t = np.arange(300) * 0.05
    readings = path_of(lorenz, [1, 1, 20], t, 0.02)
    system = DynamicsRegressor(**QUICK | {"max_evaluations": 600}).fit(t, readings)
    assert system.predict(readings) == pytest.approx(np.transpose(lorenz(0, readings.T)), abs=3)


def test_a_known_input_with_a_short_pulse(path_of):
    heat = np.where(np.arange(80) % 30 == 20, 9.0, 0.0)
    exact = np.ones((80, 1))
    for k in range(79):  # piece by piece, so that the reference sees each pulse
        rates = lambda t, s: 2.3 * np.interp(t, T, heat) - 0.7 * s  # noqa: E731
        exact[k + 1] = path_of(rates, exact[k], T[k : k + 2])[1]
    readings = exact * np.random.default_rng(0).normal(1, 0.01, exact.shape)
    system = DynamicsRegressor(**QUICK).fit(T, readings, pd.Series(heat, name="heat"))
    assert system.formulas_[0].variables == ("x0", "heat")
    assert system.simulate([1], T, heat) == pytest.approx(exact, rel=0.03)


def test_noise_alone_gives_no_equation():
    steps = np.random.default_rng(0).normal(size=(80, 2))
    with pytest.warns(UserWarning, match="Nothing fits"):
        system = DynamicsRegressor(**QUICK).fit(T, np.c_[steps[:, 0], steps[:, 1].cumsum()])
    assert not system.fits_ and system.rivals_.probability[0] < 0.1
    assert [str(formula) for formula in system.formulas_] == ["0", "0"]
    assert [str(drift) == "none" for drift in system.drift_] == [True, False]


@pytest.fixture(scope="module")
def enzyme(path_of):
    def rates(t, s):
        return np.array([-1, 2]) * 1.7 * s[0] / (2.3 + s[0])

    paths = (path_of(rates, [start, 0.1], T, 0.02, seed=start) for start in (8, 3))
    return [pd.DataFrame(path, columns=["S [mM]", "P [mM]"]) for path in paths]


def test_a_template_fixes_the_stoichiometry(enzyme):
    given = {"template": {"S": "-r(S)", "P": "2*r(S)"}, "constraints": ["r >= 0", "rises with S"]}
    system = DynamicsRegressor(**QUICK, **given).fit(T, enzyme)
    assert system.parts_["r"]([0.3, 7.0]) == pytest.approx([0.196, 1.280], rel=0.03)
    rates = system.predict(GRID)
    assert rates[:, 1] == pytest.approx(-2 * rates[:, 0], rel=1e-12)


def test_a_template_without_functions_is_a_plain_fit(enzyme):
    template = "dS/dt = -V*S/(K + S)\nP' = n*V*S/(K + S)"
    constants = DynamicsRegressor(**QUICK, template=template).fit(T, enzyme).constants_
    assert constants.name.tolist() == ["V", "K", "n"]
    assert (abs(constants.value - [1.7, 2.3, 2]) < 4 * constants.standard_error).all()


def test_limits_bind_each_equation(enzyme):
    given = {"operators": "+,-,*", "max_size": 5, "constraints": ["dS/dt <= 0"]}
    system = DynamicsRegressor(**QUICK, **given).fit(T, enzyme)
    assert all(own.size <= 5 and "/" not in str(own) for own in system.formulas_)
    assert (system.predict(pd.concat(enzyme))[:, 0] < 0).all()


def test_a_path_that_blows_up_ends_in_nan(path_of):
    t = np.linspace(0, 0.8, 20)
    system = DynamicsRegressor(**QUICK, template="x0**2").fit(t, 1 / (1 - t))
    with pytest.warns(UserWarning, match="no finite value from t = 1.5"):
        path = system.simulate([1], [0, 0.5, 1.5, 2])[:, 0]
    assert path[:2] == pytest.approx([1, 2]) and np.isnan(path[2:]).all()


@pytest.mark.parametrize(
    ("t", "states", "options", "cause"),
    [
        (T[::-1], GRID[:1].repeat(80, 0), {}, "row 1: times must rise"),
        (np.r_[T[:49], T[47]], GRID, {}, "row 49: times must rise"),
        (np.r_[T[:49], np.nan], GRID, {}, "time is missing"),
        (T[:5], GRID[:5], {}, "too few points"),
        (T[:50], GRID * [1, np.nan], {}, "'x1' has 0"),
        (T[:50], GRID * [1, np.inf], {}, "'x1' is inf"),
        (T, GRID, {}, "has shape"),
        ([T[:50]] * 2, [GRID] * 3, {}, "count of runs"),
        (T[:50], np.tile(GRID, 11), {}, "1 to 20 states"),
        (T[:50], [["a", "b"]] * 50, {}, "must hold numbers"),
        (T[:50], GRID, {"template": "-f(x0)"}, "starts with one of dx0/dt"),
        (T[:50], GRID, {"template": "x0 = 1; z = 2"}, "starts with one of"),
        (T[:50], GRID, {"template": "x0 = 1; x0' = 2"}, "two equations"),
        (T[:50], GRID, {"template": "x0 = f(x0); x1 = f(x0, x1)"}, "different ways"),
        (T[:50], GRID, {"template": "x0 = sin(w*t)"}, "as an input"),
        (T[:50], GRID, {"constraints": ["rises with z"]}, "no variable 'z'"),
    ],
)
def test_bad_input_names_its_cause(t, states, options, cause):
    with pytest.raises(InputError, match=cause):
        DynamicsRegressor(**QUICK, **options).fit(t, states)


@pytest.mark.parametrize("turns", [2, 2000])
def test_thinning_keeps_the_path_resolved_and_its_rare_readings(turns):
    t = np.arange(100_000.0)
    values = np.c_[np.sin(t * turns * 2e-5 * np.pi), np.full(len(t), np.nan), t > 101]
    values[7007::10_000, 1] = 1.0
    thin = Series.of(names_for(["x", "y"], ["u"]), [(t, values)]).thinned(1000)
    assert 500 < len(thin.times) < 2500 and np.isfinite(thin.states[:, 1]).sum() >= 10
    assert np.abs(np.diff(thin.states[:, 0]))[~thin.starts[1:]].max() < 0.3
    assert {101, 102} <= {*thin.times} and (thin.times == t[thin.rows]).all()


@pytest.mark.heavy
def test_the_ignition_example_finds_its_rate(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["ignition.py"])
    found = runpy.run_path(Path(__file__).parents[2] / "examples/ignition.py", None, "__main__")
    fuel, temperature = np.array([0.01, 0.08]), np.array([700.0, 2200.0])  # beyond the data
    true = 4e4 * fuel**1.6 * np.exp(-9000 / temperature)
    assert found["system"].parts_["r"](np.c_[fuel, temperature]) == pytest.approx(true, rel=0.1)


def test_a_limit_holds_even_against_the_data():
    t = np.linspace(0, 8, 30)
    system = DynamicsRegressor(**QUICK, constraints=["dx0/dt <= 5"]).fit(t, t**2)
    assert 4 < system.predict(np.linspace(0, 64, 200)).max() <= 5


def test_a_rate_passes_through_a_point_against_the_data():
    system = DynamicsRegressor(**QUICK, constraints=["dx0/dt = 0 at x0 = 0"])
    system.fit(T, 3 - 2 * np.exp(-0.4 * T))
    assert system.predict([0.0, 2.0])[:, 0] == pytest.approx([0, 0.4], rel=0.05, abs=1e-6)


def test_a_frame_with_dates_as_its_index_and_missing_values():
    index = pd.date_range("2024-01-01", periods=30, freq="h", name="when", tz="UTC")
    frame = pd.DataFrame({"c": np.exp(-0.13 * np.arange(30))}, index, dtype="Float64")
    frame.iloc[5] = pd.NA
    system = DynamicsRegressor(**QUICK, template="-k*c").fit(frame.index, frame)
    assert system.constants_.value[0] == pytest.approx(0.13 / 3600, rel=1e-5)
    assert system.simulate(frame.iloc[0], index)[-1] == pytest.approx(np.exp(-0.13 * 29), rel=1e-4)
