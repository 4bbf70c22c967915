"""Groups and templates in the estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score

from dimorph import BasisRegressor, Formula, InputError, SymbolicRegressor, load

RNG = np.random.default_rng(0)
X = pd.DataFrame({"state": ["a", "b", "c"] * 12, "x": RNG.uniform(1, 5, 36)})
SLOPES = {"a": 2.3, "b": 4.1, "c": 5.7}
Y = X["state"].map(SLOPES) * X["x"] + 1.7 + RNG.normal(0, 0.05, 36)


def line(**parameters):
    return SymbolicRegressor(template="m*x + k", loss="mse", random_state=0, **parameters)


@pytest.fixture(scope="module")
def model():
    return line().fit(X, Y)


def test_constants_and_intervals_are_those_of_linear_regression(model):
    from scipy import stats

    design = np.c_[np.ones(36), pd.get_dummies(X["state"]).to_numpy() * X[["x"]].to_numpy()]
    values, (squares,), *_ = np.linalg.lstsq(design, Y)
    covariance = squares / 32 * np.linalg.inv(design.T @ design)
    constants = model.constants_
    assert constants["name"].tolist() == ["k", "m", "m", "m"]
    assert constants["group"].fillna("").tolist() == ["", "a", "b", "c"]
    np.testing.assert_allclose(constants["value"], values, 2e-3)
    np.testing.assert_allclose(constants["standard_error"], covariance.diagonal() ** 0.5, 0.02)
    low, high = model.predict_interval(X, noise=False)
    half = stats.t.ppf(0.95, 32) * np.einsum("ij,jk,ik->i", design, covariance, design) ** 0.5
    np.testing.assert_allclose((high - low) / 2, half, 0.1)


def test_one_group_has_a_plain_formula(model):
    plain = model.formula(group={"state": "b"})
    assert type(plain) is Formula
    assert plain == model.formula(group="b")
    np.testing.assert_array_equal(plain(X[1::3]), model.predict(X[1::3]))
    for group, message in (("d", "no group 'd'"), ({"sate": "b"}, "no group column 'sate'")):
        with pytest.raises(InputError, match=message):
            model.formula(group=group)


def test_groups_survive_saving_and_any_spelling(model, tmp_path):
    model.save(tmp_path / "m.json")
    for other in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert list(other.feature_names_in_) == ["state", "x"]
        for frame in (X, X[["x", "state"]], X.astype({"state": "category"})):
            np.testing.assert_array_equal(other.predict(frame), model.formula_(X))
        np.testing.assert_array_equal(other.predict_interval(X), model.predict_interval(X))
    assert len(load(tmp_path / "m.json").plot(X, Y).legends[0].texts) == 3


def test_an_unknown_group_is_refused(model):
    for method in (model.predict, model.predict_interval, model.suggest):
        with pytest.raises(InputError, match="no group 'd' in state"):
            method(X.replace("a", "d"))
        with pytest.raises(InputError, match="needs the column 'state'"):
            method(X[["x"]])


def test_a_reading_in_one_group_settles_little_in_another(model):
    possible = pd.DataFrame({"state": np.repeat([*SLOPES], 3), "x": [50.0, 51, 52] * 3})
    assert sorted(possible["state"][model.suggest(possible, 3)]) == [*SLOPES]


def test_which_columns_are_groups():
    codes = X["state"].map({"a": 1, "b": 2, "c": 3})
    for labels in (codes.astype("category"), codes.astype(str), X["state"].replace("a", None)):
        assert line().fit(X.assign(state=labels), Y).score(X.assign(state=labels), Y) > 0.999
    assert line().fit(X.astype({"x": str}), Y).formula_.variables == ("x",)
    unnamed = SymbolicRegressor(template="m*x1 + k").fit(X.set_axis([0, 1], axis=1), Y)
    assert unnamed.score(X.to_numpy(), Y) > 0.999
    with pytest.raises(InputError, match="'name' holds labels that never repeat"):
        line().fit(X.assign(name=[f"run {k}" for k in range(36)]), Y)
    with pytest.raises(InputError, match=r"'x' holds numbers, but also 'n\.d\.'"):
        line().fit(X.assign(x=["n.d.", *X["x"][1:].astype(str)]), Y)
    basis = np.ones((36, 1))
    fitted = BasisRegressor(template="(m*x + k)*T1").fit(X, Y, basis=basis)
    assert fitted.score(X, Y, basis=basis) > 0.999


def test_cross_validation_takes_a_frame_with_groups():
    assert cross_val_score(line(), X, Y, cv=KFold(2)).min() > 0.999


def test_the_parts_of_a_template_make_up_the_formula():
    model = SymbolicRegressor(template="c + f(2*x)", max_evaluations=5000, random_state=0)
    model.fit(X[["x"]], 3 / X["x"] + 1.7)
    c = model.constants_.set_index("name")["value"]["c"]
    np.testing.assert_allclose(
        c + model.parts_["f"](2 * X["x"].to_numpy()), model.predict(X[["x"]])
    )


def test_labels_that_differ_only_in_unicode_form_are_one_group():
    X = pd.DataFrame(
        {"x": np.linspace(1, 2, 30), "site": ["Z\u00fcrich", "Zu\u0308rich", "Bern"] * 10}
    )
    y = X.x * np.where(X.site == "Bern", 3, 5)
    model = SymbolicRegressor(template="a*x").fit(X, y)
    assert model.constants_["group"].tolist() == ["Bern", "Zürich"]
    np.testing.assert_allclose(model.predict(X), y)


def test_labels_alone_give_intervals_and_suggestions():
    model = SymbolicRegressor().fit(X[["state"]], X["state"].map(SLOPES) + 0.01 * X["x"])
    low, high = model.predict_interval(X[["state"]])
    assert (low < high).all()
    assert sorted(X["state"][model.suggest(X[["state"]], 3)]) == [*SLOPES]
