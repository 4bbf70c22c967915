"""The search finds kinks, switches and stairs where they are, and only there."""

import numpy as np
import pytest

from dimorph import Formula, SymbolicRegressor, load
from dimorph.formula.algebra.regimes import has_switch
from dimorph.formula.tree import walk
from dimorph.structure.scalar import Structure

RNG = np.random.default_rng(0)
X, FRESH = RNG.uniform([0, 1, -2], [1, 30, 2], (2, 400, 3))
NOISE = RNG.normal(size=400)


def law(text):
    return Formula.parse(text, ("x0", "x1", "x2"))


def fitted(x, y, evaluations=60_000, seed=0, **options):
    model = SymbolicRegressor(max_evaluations=evaluations, random_state=seed, n_jobs=1, **options)
    return model.fit(x, y)


def used(model):
    return {n.op for formula in model.front_["formula"] for n in walk(formula.tree) if n.args}


@pytest.mark.parametrize(
    "text",
    [
        "where(x0 > 0.6, 2*x1, x1**2)",
        "min(20, 1.5*x0*x1)",
        "max(0.44, 7.5/x1)",
        "2.4*x1*max(0, abs(x2) - 0.35)",
        "0.8*x2 + 2.3*sign(x2)",
    ],
)
def test_a_default_search_writes_the_law_as_it_is(text):
    found = fitted(X, law(text)(X)).formula_
    assert found.size <= law(text).size and has_switch(found.tree)
    assert np.isclose(found(FRESH), law(text)(FRESH), 1e-9).mean() > 0.99


def test_a_saved_switch_says_so_in_every_export(tmp_path):
    fitted(X, law("where(x0 > 0.6, 2*x1, x1**2)")(X)).save(tmp_path / "model.json")
    formula = load(tmp_path / "model.json").formula_
    for language, words in {
        "text": "where(x0 > 0.6, 2*x1, x1**2)",
        "latex": r"\mathrm{if}\ x_{0} > 0.6",
        "python": "np.where(x0 > 0.6, 2*x1, ",
        "c": "x0 > 0.6 ? 2.0*x1 : ",
        "fortran": "x0 > 0.6d0)",
        "excel": "=IF(A2>0.6,2*B2,B2^2)",
        "torch": "torch.where(x0 > c[0], ",
        "jax": "jnp.where(x0 > constants[0], ",
        "julia": "x0 > 0.6 ? 2.0*x1 : ",
        "matlab": "real_where(x0 > 0.6, 2.*x1, ",
    }.items():
        assert words in formula.export(language), language


def test_a_tower_of_powers_is_printed_as_one():
    x = np.random.default_rng(0).uniform(0.5, 2, (200, 3))
    found = fitted(x, x[:, 0] ** x[:, 1] ** x[:, 2], 2_000_000).formula_
    assert str(found) == "x0**(x1**x2)"


def test_a_jump_under_noise_is_a_switch_with_an_error_on_its_place():
    model = fitted(X, law("where(x1 > 13.7, 5 + x0, 3*x0)")(X) + 0.1 * NOISE)
    assert "where(x1" in str(model.formula_) and "tanh" not in str(model.formula_)
    k = np.abs(np.subtract(model.formula_.constants, 13.7)).argmin()
    error = model.constants_["standard_error"][k]
    assert abs(model.formula_.constants[k] - 13.7) < 4 * error < 1


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("3*floor(x1/4) + 1", "floor"),
        ("x0*floor((x1 - 1.5)/2.7)", "floor"),
        ("0.5*round(x1/7)", "round"),
        ("1.5*mod(x1, 3.7) + x0", "mod"),
    ],
)
def test_stairs_and_sawteeth_come_back(text, named):
    found = fitted(X, law(text)(X), operators=["default", named]).formula_
    assert found.size <= law(text).size
    assert np.isclose(found(FRESH), law(text)(FRESH), 1e-9).mean() > 0.97


def test_the_width_of_noisy_stairs_has_an_error():
    model = fitted(X, law("3*floor(x1/3.7) + 1")(X) + 0.2 * NOISE, operators="+,*,/,floor")
    k = np.abs(np.subtract(model.formula_.constants, 3.7)).argmin()
    assert abs(model.formula_.constants[k] - 3.7) < 4 * model.constants_["standard_error"][k] < 0.1


def test_stairs_on_whole_numbers_are_right_on_every_edge():
    x = np.arange(300.0)[:, None]
    y = 3 * np.floor(x[:, 0] / 49) + 1
    found = [fitted(x, y, seed=seed, operators="+,*,/,floor").formula_ for seed in range(3)]
    assert set(map(str, found)) == {"3*floor(x0/49) + 1"}


def test_an_exact_formula_beats_one_that_misses_two_whole_readings():
    x = np.arange(300.0)[:, None]
    y = 3 * np.floor(x[:, 0] / 49) + 1
    model = fitted(x, y, operators="+,*,/,floor", guesses=["3*floor(0.0205*x0) + 1"])
    assert np.array_equal(model.predict(x), y)


@pytest.mark.parametrize(
    ("operators", "allowed"),
    [("+,*", set()), ("+,*,>", {">"}), ("+,*,where", {"where", *"<>", "<=", ">="})],
)
def test_only_the_named_operators_appear(operators, allowed):
    y = law("where(x0 > 0.6, 2*x1, x2)")(X)
    model = fitted(X, y, 20_000, operators=operators)
    assert used(model) <= {"+", "-", "*", "neg", *allowed}
    assert (model.score(X, y) > 1 - 1e-12) == bool(allowed)


def test_noise_and_smooth_laws_get_no_switch():
    laws = ["0*x0", "2*x1 + 3", "5*tanh(2*x2)", "8*x1/(4 + x1)", "x2**2*x0"]
    models = [fitted(X[:60], law(text)(X[:60]) + 0.2 * NOISE[:60], 20_000) for text in laws]
    assert sum(has_switch(model.formula_.tree) for model in models) == 0


@pytest.mark.parametrize(
    ("text", "admitted"),
    [("abs(x2)", True), ("abs(x2 + 3)", False), ("min(x1, 20)", True), ("min(x1, 31)", False)],
)
def test_a_switch_that_nobody_named_must_switch(text, admitted):
    assert (Structure.of(X, NOISE).breach(law(text).tree) is None) == admitted
    assert Structure.of(X, NOISE, operators="+,abs,min").breach(law(text).tree) is None


@pytest.mark.parametrize("odd", [1, 2])
def test_no_switch_serves_a_row_or_two(odd):
    x = np.arange(30.0)[:, None]
    model = fitted(x, 3.0 + (x[:, 0] >= 30 - odd), 20_000)
    assert not has_switch(model.formula_.tree) or model.loss_ > 1e-6


@pytest.mark.parametrize(
    "given",
    [{"guesses": ["where(x1 > 9, 1.5*x0, 1)"]}, {"template": "where(x1 > c, a*x0, b)"}],
    ids=["guess", "template"],
)
def test_the_users_threshold_is_fitted(given):
    y = law("where(x1 > 13.7, 8*x0, -1)")(X) + 0.05 * NOISE
    found = fitted(X, y, 0, **given).formula_
    assert found.constants == pytest.approx((13.7, 8, -1), rel=0.02)
