"""Small inputs that break tools of this kind, from the data to the printed formula."""

import numpy as np
import pandas as pd
import pytest
import sympy

from dimorph import Formula, Settings, SymbolicRegressor

AB = np.random.default_rng(0).uniform(1, 2, (100, 2))
A, B = AB.T
TEN = np.linspace(0, 10, 50)


def fit(X, y, weights=None, **parameters):
    X = X if isinstance(X, pd.DataFrame) else np.c_[X]
    parameters = {"max_evaluations": 50_000, "random_state": 0} | parameters
    return SymbolicRegressor(**parameters).fit(X, y, weights)


@pytest.mark.parametrize(
    ("X", "y", "text"),
    [
        (AB * 1e-4, A / B, "x0/x1"),
        (A, 1e30 * A**2, "1e30*x0**2"),
        (A, 1.5e-6 * A, "1.5e-6*x0"),
        (TEN, 2 * TEN**2 - 5 * TEN + 3, "2*x0**2 - 5*x0 + 3"),
        ([3.0], [2.0], "2"),
        (AB, np.full(100, 0.1), "0.1"),
        (np.c_[np.full(100, 3), A], A**2, "x1**2"),
    ],
    ids=["small", "large", "SI", "whole", "one row", "constant target", "constant column"],
)
def test_the_law_is_printed_in_the_users_units(X, y, text):
    model = fit(X, y)
    assert str(model.formula_) == text
    assert model.predict(np.c_[X]).shape == (len(y),)


def test_of_two_equal_columns_one_is_idle():
    assert len(fit(np.c_[A, A], 3 * A**2).formula_.used_variables) == 1


def test_noise_gives_a_constant():
    rng = np.random.default_rng(0)
    assert fit(rng.normal(size=(200, 3)), rng.normal(size=200)).formula_.size == 1


def test_negative_bases_mean_the_same_everywhere():
    x, y = np.array([-8.0, -1, 1, 8, 27]), np.array([-2, -1, 1, 2, 3])
    for row in fit(x, y).front_.itertuples():
        exec(row.formula.export("python"), namespace := {})
        symbolic = sympy.lambdify("x0", row.formula.sympy())
        for function in (row.formula, namespace["formula"], symbolic):
            assert np.mean((function(x) - y) ** 2) == pytest.approx(row.loss, abs=1e-12)


@pytest.mark.filterwarnings("error")
def test_a_candidate_that_overflows_loses():
    x = np.arange(1.0, 101)
    model = fit(x, x + np.sin(x), operators=["+", "*", "exp", "pow"])
    assert all(np.isfinite(formula(x)).all() for formula in model.front_["formula"])


@pytest.mark.parametrize("genes", [1, 3, 5])
def test_any_count_of_genes_links(genes):
    assert fit(AB, A * B + A, settings=Settings(genes=genes)).loss_ < 1e-25


def test_a_weight_of_two_is_the_row_twice():
    y = A**1.3 + np.sin(3 * B) + np.random.default_rng(1).normal(0, 0.05, 100)
    weighted = fit(AB, y, np.where(np.arange(100) < 30, 2, 1))
    assert weighted.formula_ == fit(np.r_[AB, AB[:30]], np.r_[y, y[:30]]).formula_


def test_each_awkward_name_stays_itself():
    names = ["E", "I", "N", "S", "gamma", "lambda", "wall dist", "y+", "Δp [Pa]", "T", "t"]
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (100, 11)), columns=names)
    y = X.iloc[:, ::2].prod(axis=1) / X.iloc[:, 1::2].prod(axis=1)
    formula = fit(X, y).formula_
    np.testing.assert_allclose(Formula.parse(str(formula))(X), y)
    assert {symbol.name for symbol in formula.sympy().free_symbols} == set(names)


@pytest.mark.parametrize("law", ["a - 1000000", "3/(1000012 - a)", "a - 3"])
def test_a_column_far_from_zero_has_one_offset(law):
    X = pd.DataFrame({"a": 1000001 + np.linspace(0, 8, 65)})
    model = SymbolicRegressor(max_evaluations=20_000, random_state=0).fit(X, Formula.parse(law)(X))
    assert model.formula_.size <= Formula.parse(law).size
    np.testing.assert_allclose(model.predict(X), Formula.parse(law)(X), 1e-8)
