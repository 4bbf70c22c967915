"""A search ends when its answer has settled, meets the table's digits, or is within a tolerance."""

import numpy as np
import pytest
from arrays import find_formulas
from scipy.special import j0

from dimorph import SymbolicRegressor
from dimorph.errors import InputError
from dimorph.inference.likelihood.bounded import half_units

RNG = np.random.default_rng(0)
X = RNG.uniform(0.5, 30, (300, 2))
Y = 3.7 * X[:, 0] / (X[:, 1] + 1.3)


def saved(values, form):
    if form == "single":
        return values.astype(np.float32).astype(float)
    if form == "single as text":
        return values.astype(np.float32).astype(str).astype(float)
    return np.char.mod(form, values).astype(float)


FORMS = ["%.6g", "%.4f", "%.9e", "single", "single as text"]


@pytest.mark.parametrize("form", FORMS)
def test_the_inferred_rounding_holds_on_every_row_and_is_not_loose(form):
    values = np.exp(RNG.uniform(-4, 6, 2000)) * RNG.choice([-1, 1], 2000)
    shares = np.abs(saved(values, form) - values) / half_units(saved(values, form))
    assert 0.2 < shares.max() <= 1 + 1e-4


@pytest.mark.parametrize("values", [X[:, 0], np.arange(100_000.0, 100_300), X[:, 0].round(1)])
def test_full_precision_whole_numbers_and_settings_count_as_unrounded(values):
    assert not half_units(values).any()


@pytest.mark.parametrize("form", FORMS)
def test_a_law_that_is_exact_to_the_digits_ends_the_search(form):
    model = find_formulas(saved(X, form), saved(Y, form), max_evaluations=10**6)
    assert (model.run.stop, model.entry().formula.size) == ("digits", 7)
    assert model.run.evaluations < 300_000
    assert model.entry().formula(X) == pytest.approx(Y, rel=1e-5)


def test_a_slight_noise_is_no_rounding():
    y = saved(Y * RNG.normal(1, 1e-4, 300), "%.6g")
    assert find_formulas(saved(X, "%.6g"), y, max_evaluations=40_000).run.stop == "evaluations"


def test_a_default_search_settles_and_a_given_budget_is_spent():
    x, y = X[:30], Y[:30] + RNG.normal(0, 0.3, 30)
    settled = find_formulas(x, y).run
    assert settled.stop == "settled" and settled.evaluations < 10**6
    longer = find_formulas(x, y, max_evaluations=settled.evaluations + 50_000).run
    assert longer.stop == "evaluations" and longer.evaluations > settled.evaluations


def test_a_tolerance_gives_a_short_formula_that_holds_between_the_rows():
    x, fine = np.linspace(0, 2, 600)[:, None], np.linspace(0, 2, 20_001)[:, None]
    sizes = []
    for tolerance in (3e-2, 1e-5):
        model = SymbolicRegressor(tolerance=tolerance, max_evaluations=100_000, random_state=0)
        model.fit(x, j0(x[:, 0]))
        worst = np.abs(model.predict(x) / j0(x[:, 0]) - 1).max()
        assert model.loss_ == pytest.approx(worst) and worst <= tolerance
        assert np.abs(model.predict(fine) / j0(fine[:, 0]) - 1).max() < 1.05 * tolerance
        sizes.append(model.formula_.size)
    assert sizes[0] <= 8 and sizes[0] < sizes[1] <= 24


def test_a_tolerance_refuses_what_has_no_meaning():
    with pytest.raises(InputError, match="may not be 0"):
        find_formulas(X, Y - Y[0], tolerance=0.01)
    with pytest.raises(InputError, match="place of a loss"):
        find_formulas(X, Y, tolerance=0.01, loss="mae")
