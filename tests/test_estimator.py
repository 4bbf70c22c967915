import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from dimorph import Formula, InputError, Settings, SymbolicRegressor, load


def regressor(**parameters):
    return SymbolicRegressor(**{"max_evaluations": 20_000, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def noisy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 3, (300, 2)), columns=["a", "wall dist"])
    y = 2.7 * X["a"] ** 1.3 + np.sin(2 * X["wall dist"]) + rng.normal(0, 0.05, len(X))
    return X, y.rename("Δp")


@pytest.fixture(scope="module")
def model(noisy):
    return regressor().fit(*noisy)


@parametrize_with_checks([regressor(max_evaluations=1500, max_size=12)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_formula_printed_is_the_formula_evaluated(model, noisy):
    X, y = noisy
    assert list(model.front_.columns[:3]) == ["size", "loss", "formula"]
    for row in model.front_.itertuples():
        predicted = model.predict(X, size=row.size)
        np.testing.assert_array_equal(predicted, Formula.parse(str(row.formula), list(X))(X))
        assert np.mean((predicted - y) ** 2) == pytest.approx(row.loss)
    (chosen,) = model.front_.query("chosen").itertuples()
    assert (chosen.formula, chosen.loss) == (model.formula_, model.loss_)
    assert chosen.r2 == pytest.approx(model.score(X, y))
    assert tuple(model.constants_["value"]) == model.formula_.constants
    with pytest.raises(InputError, match="its sizes are 1, "):
        model.predict(X, size=999)


def test_reordered_or_missing_columns_are_refused(model, noisy):
    for columns in (["wall dist", "a"], ["a"]):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(noisy[0][columns])


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_any_array_works_and_none_is_modified(dtype):
    X = np.asfortranarray(np.random.default_rng(0).integers(1, 20, (40, 2)).astype(dtype))
    y = X[:, 0] * X[:, 1]
    X.flags.writeable = y.flags.writeable = False
    assert str(regressor().fit(X, pd.Series(y)).formula_) == "x0*x1"


def test_a_saved_or_pickled_model_is_the_same_model(model, noisy, tmp_path):
    model.save(tmp_path / "model.json")
    for other in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.front_, model.front_)
        np.testing.assert_array_equal(other.predict(noisy[0]), model.predict(noisy[0]))
        assert other.get_params() == model.get_params()


@pytest.mark.parametrize("settings", [None, "ggep", Settings(population=32, links=("sum",))])
def test_half_save_load_half_equals_the_whole(noisy, tmp_path, settings):
    regressor(settings=settings, max_evaluations=10_000).fit(*noisy).save(tmp_path / "half.json")
    resumed = load(tmp_path / "half.json").set_params(warm_start=True).fit(*noisy)
    whole = regressor(settings=settings, n_jobs=2).fit(*noisy)
    pd.testing.assert_frame_equal(resumed.front_, whole.front_)
    assert resumed.n_evaluations_ == whole.n_evaluations_


def test_a_warm_start_refuses_other_data_and_keeps_the_model(model, noisy):
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    with pytest.raises(InputError, match="other data"):
        warm.fit(noisy[0], noisy[1] + 1)
    assert warm.formula_ == model.formula_


def test_another_engine_restarts_from_the_front(model, noisy, tmp_path):
    model.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["state"]["engine"] = "another"
    path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="restarting from its front"):
        resumed = load(path).set_params(warm_start=True, max_evaluations=1000).fit(*noisy)
    assert resumed.loss_ < 1.05 * model.loss_


def test_rows_without_weight_are_absent(noisy, tmp_path):
    X, y = noisy
    weights = np.r_[0, np.ones(len(y) - 1)]
    weighted = regressor().fit(X.mask(X.iloc[0] == X, 1e9), y.mask(weights == 0, 1e9), weights)
    plain = regressor().fit(X[1:], y[1:])
    pd.testing.assert_frame_equal(weighted.front_, plain.front_)
    weighted.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["variables"][0]["max"] < 3


def test_grid_search(noisy):
    search = GridSearchCV(clone(regressor(max_evaluations=2000)), {"max_size": [1, 15]}, cv=2)
    assert search.fit(*noisy).best_params_ == {"max_size": 15}


@pytest.mark.parametrize(
    "parameters",
    [{"loss": "l7"}, {"n_jobs": 0}, {"random_state": -1}, {"operators": ["?"]}, {"time_limit": 0}],
)
def test_a_bad_parameter_is_an_input_error(noisy, parameters):
    with pytest.raises(InputError):
        regressor(**parameters).fit(*noisy)


def test_a_budget_may_be_written_as_a_float(noisy):
    assert 0 < regressor(max_evaluations=1e3).fit(*noisy).n_evaluations_ <= 1000
    with pytest.raises(InputError, match="max_evaluations"):
        regressor(max_evaluations=0.5).fit(*noisy)


@pytest.mark.parametrize("repeats", [1, 5])
def test_whole_numbers_as_text_with_a_word_among_them_are_refused(repeats):
    counts = np.arange(100) // repeats
    X = pd.DataFrame({"t": np.linspace(1, 2, 100), "count": counts.astype(str)})
    X.loc[7, "count"] = "n.d."
    with pytest.raises(InputError, match=r"'count' holds numbers, but also 'n\.d\.'"):
        regressor().fit(X, 2 * counts)


def test_a_word_that_is_as_frequent_as_the_numbers_beside_it_names_a_group():
    X = pd.DataFrame({"t": np.linspace(1, 2, 40), "lot": ["1", "2", "3", "control"] * 10})
    assert regressor(max_evaluations=500).fit(X, X.t)._model.training.groups == ("lot",)


def test_verbose_writes_to_standard_error(noisy, capsys):
    fitted = regressor(verbose=True, max_evaluations=1000).fit(*noisy)
    output = capsys.readouterr()
    assert not output.out
    assert f"Δp = {fitted.formula_}\n" in output.err


def test_it_displays_itself_in_a_notebook(model, noisy, tmp_path):
    assert "<math" in model._repr_mimebundle_()["text/html"]
    assert "SymbolicRegressor" in regressor()._repr_mimebundle_()["text/html"]
    assert model.formula_.export("latex") in model.formula_._repr_latex_()
    _, parity = model.plot().axes
    (dots,) = (line for line in parity.lines if line.get_marker() == "o")
    np.testing.assert_array_equal(dots.get_ydata(), model.predict(noisy[0]))
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert (len(loaded.plot().axes), len(loaded.plot(*noisy).axes)) == (1, 2)


def test_uncertainty_survives_saving_and_needs_no_numba(model, noisy, tmp_path):
    X, y = noisy
    low, high = model.predict_interval(X)
    assert 0.85 < ((low < y) & (y < high)).mean() < 0.96
    assert model.rivals_["formula"][0] == model.formula_
    model.save(tmp_path / "model.json")
    X.to_pickle(tmp_path / "X.pickle")
    code = """import sys, dimorph, pandas
model, X = dimorph.load("model.json"), pandas.read_pickle("X.pickle")
print(model.noise_, len(model.rivals_), model.predict_interval(X)[0].sum(), model.suggest(X, 3))
assert "numba" not in sys.modules"""
    said = subprocess.check_output([sys.executable, "-X", "utf8", "-c", code], cwd=tmp_path)
    expected = f"{model.noise_} {len(model.rivals_)} {low.sum()} {model.suggest(X, 3)}"
    assert said.decode().strip() == expected
