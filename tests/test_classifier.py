import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from dimorph import InputError, SymbolicClassifier, load
from dimorph.cli.main import run

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 5, (600, 3)), columns=["a", "b", "idle"])


def classifier(**parameters):
    return SymbolicClassifier(**{"max_evaluations": 20_000, "random_state": 0} | parameters)


@parametrize_with_checks([classifier(max_evaluations=500, max_size=12)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_formula_is_the_log_odds():
    odds = 3 * X.a / X.b - 4
    y = np.where(rng.logistic(size=len(X)) < odds, "yes", "no")
    model = classifier().fit(X, y)
    assert model.formula_.used_variables == ("a", "b")
    np.testing.assert_array_equal(model.decision_function(X), model.formula_(X))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(model.formula_(X)))
    assert abs(model.predict_proba(X)[:, 1] - expit(odds)).mean() < 0.04
    assert model.loss_ == pytest.approx(log_loss(y, model.predict_proba(X)))


def test_constants_and_their_errors_are_those_of_logistic_regression():
    """On four points that are each read many times."""
    x = np.repeat([1.0, 2.0, 3.0, 4.0], 500)[:, None]
    y = rng.logistic(size=len(x)) < 0.77 * x[:, 0] - 2.3
    model = classifier(guesses=["0.1*x0 - 0.1"], max_evaluations=0).fit(x, y)
    plain = LogisticRegression(C=1e9, tol=1e-8).fit(x, y)
    p, design = plain.predict_proba(x)[:, 1], np.c_[x, np.ones(len(x))]
    errors = np.diag(np.linalg.inv(design.T * (p * (1 - p)) @ design)) ** 0.5
    np.testing.assert_allclose(model.predict_proba(x)[:, 1], p, atol=0.003)
    np.testing.assert_allclose(model.constants_["standard_error"], errors, rtol=0.02)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_classes_that_a_line_separates_get_moderate_constants(unit):
    x = np.r_[np.linspace(1, 4, 15), np.linspace(6, 9, 15)][:, None] * unit
    model = classifier().fit(x, x[:, 0] > 5 * unit)
    assert model.score(x, x[:, 0] > 5 * unit) == 1
    assert 2 < abs(model.decision_function(x)).max() < 15
    assert np.isfinite(model.constants_["standard_error"]).all()


def test_labels_that_are_noise_mostly_get_a_constant():
    draws = [np.random.default_rng(seed).random(150) < 0.3 for seed in range(5)]
    assert sum(classifier().fit(X[:150], y).formula_.size == 1 for y in draws) >= 4


@pytest.mark.parametrize("names", [["-", "=1+1", "é"], [3, -1, 7], [True, False]])
def test_classes_in_a_file_and_in_the_commands(tmp_path, capsys, names):
    y = np.array(names)[np.digitize(X.a, [2.3, 3.7][: len(names) - 1])]
    model = classifier().fit(X, y)
    assert model.score(X, y) > 0.97 and len(model.formulas_) == (3 if len(names) == 3 else 1)
    model.save(path := str(tmp_path / "m.json"))
    loaded = load(path)
    assert loaded.classes_.dtype == y.dtype and loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.set_params(warm_start=True).fit(X, y).n_evaluations_ > model.n_evaluations_

    X.to_csv(rows := str(tmp_path / "t.csv"), index=False)
    assert run(["predict", path, rows]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"class_predicted": str})
    np.testing.assert_allclose(table.iloc[:, 3:-1], model.predict_proba(X), rtol=1e-6)
    as_text = ["'" * (own in ("-", "=1+1")) + str(own) for own in model.predict(X)]
    assert table["class_predicted"].tolist() == as_text
    for kind in ("xlsx", "parquet"):
        assert run(["predict", path, rows, "--out", str(tmp_path / f"p.{kind}")]) == 0
    assert run(["export", path, "--to", "c"]) == 0


def test_a_row_where_the_formula_has_no_value_gets_even_odds():
    y = rng.logistic(size=len(X)) < 4 * np.log(X.a) - 4
    model = classifier(guesses=["log(a) - 1"], max_evaluations=0).fit(X, y)
    with pytest.warns(UserWarning, match="no value in 1 of"):
        assert model.predict_proba(-X[:1]).tolist() == [[0.5, 0.5]]


def test_what_a_classifier_cannot_do_is_refused():
    with pytest.raises(InputError, match="one class"):
        classifier().fit(X, np.ones(len(X)))
    for odd, cause in ((None, "no label in row 2"), (np.nan, "no label"), (3, "mixes text")):
        with pytest.raises(InputError, match=cause):
            classifier().fit(X[:4], np.array(["a", "b", odd, "a"], object))
    with pytest.raises(InputError, match="only one loss"):
        classifier(loss="mae").fit(X, X.a > 2)


@pytest.mark.parametrize("template", [None, "k*(dose - median)"])
def test_the_log_odds_may_differ_by_group(template):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"dose": rng.uniform(0, 10, 800), "sex": rng.choice(["f", "m"], 800)})
    odds = 1.2 * (table.dose - np.where(table.sex == "f", 3, 7))
    model = classifier(template=template).fit(table, rng.logistic(size=800) < odds)
    assert abs(model.predict_proba(table)[:, 1] - expit(odds)).mean() < 0.035
    if template:
        constants = model.constants_
        assert constants["name"].tolist() == ["k", "median", "median"]
        assert (abs(constants["value"] - [1.2, 3, 7]) < 3 * constants["standard_error"]).all()
        assert (constants["standard_error"] < 0.2).all()
