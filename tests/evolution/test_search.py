"""What a search promises, under budgets of evaluations."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from arrays import find_formulas

from dimorph import Formula
from dimorph.errors import InputError
from dimorph.evolution import engine as run
from dimorph.formula.algebra.simplify import ALWAYS_ALLOWED
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import size, walk
from dimorph.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (120, 3))
A, B, C = X.T
NOISE = RNG.normal(size=120)
ROUGH = A**1.3 / B + np.sin(3 * C) + 0.05 * NOISE
WEIGHTS = RNG.uniform(0.2, 3, 120)


def search(X, y, weights=None, **options):
    X, y = np.c_[X].astype(float), np.asarray(y, float)
    return find_formulas(X, y, weights, **{"max_evaluations": 20_000} | options)


def chosen(result):
    return result.front[result.chosen]


def formula(result, columns="abc"):
    return Formula(chosen(result).tree, tuple(columns))


def outcome(result):
    return result.front, result.chosen, result.run.evaluations


def assert_sound(result, X, y, weights=None, max_size=50):
    """Sizes rise, losses fall, and each loss is what NumPy gives for the tree."""
    sizes, losses = [size(m.tree) for m in result.front], [m.loss for m in result.front]
    assert sizes == sorted(set(sizes))
    assert sizes[-1] <= max_size
    assert losses == sorted(set(losses), reverse=True)
    for member in result.front:
        loss = np.average((evaluate(member.tree, np.c_[X].T) - y) ** 2, weights=weights)
        assert member.loss == pytest.approx(loss, rel=1e-6, abs=1e-28 * np.mean(np.square(y)))
        assert len(member.standard_errors) == sum(n.op == "constant" for n in walk(member.tree))
        assert all(0 <= error < np.inf for error in member.standard_errors)


@pytest.mark.parametrize(
    "settings",
    [
        None,
        "gep",
        "ggep",
        Settings(islands=1, restarts=False),
        Settings(gender="none", tuning=False, links=("outer",)),
        Settings(population=4, genes=1, head=1, sections=6, mate_choice=9),
        Settings(genes=16, head=15, mutation=0.02, edit=0, constants=(), flood_threshold=0.5),
        Settings(genes=3, head=64, links=()),
    ],
    ids=["default", "gep", "ggep", "one island", "outer", "least", "most genes", "longest head"],
)
def test_the_front_is_sound_and_the_same_on_two_threads(settings):
    result = search(X, ROUGH, WEIGHTS, settings=settings)
    assert_sound(result, X, ROUGH, WEIGHTS)
    assert result.run.stop == "evaluations"
    assert 15_000 < result.run.evaluations < 22_000
    assert outcome(search(X, ROUGH, WEIGHTS, settings=settings, n_jobs=2)) == outcome(result)


def test_only_the_seed_changes_the_course():
    result, order = outcome(search(X, ROUGH, WEIGHTS)), np.argsort(NOISE)
    assert outcome(search(X[order], ROUGH[order], WEIGHTS[order])) == result
    for scale in (1e-200, 3.7, 1e200):
        assert outcome(search(X, ROUGH, WEIGHTS * scale)) == result
    outlier = np.r_[X, [[0, -5, 1e9]]], np.r_[ROUGH, 1e30], np.r_[WEIGHTS, 0]
    assert outcome(search(*outlier)) == result
    assert outcome(search(X, ROUGH, WEIGHTS, seed=1)) != result


@pytest.mark.parametrize(
    "operators",
    ["+", "+ - *", "* /", "+ * pow", "+ * sqrt", "+ exp log", "sin", "+ min max abs", None],
)
def test_the_whole_front_keeps_to_the_operators(operators):
    names = operators.split() if operators else list(OPERATORS)
    result = search(X - [0, 0, 1.5], ROUGH, operators=names)
    assert_sound(result, X - [0, 0, 1.5], ROUGH)
    assert chosen(result).loss < 0.5 * ROUGH.var()
    allowed = {*names, *ALWAYS_ALLOWED, *(["square", "cube"] if "pow" in names else [])}
    assert {n.op for member in result.front for n in walk(member.tree) if n.args} <= allowed


@pytest.mark.parametrize("max_size", [1, 2, 3, 7, 120])
@pytest.mark.parametrize("y", [ROUGH, 2.3 * A * B / C + 1], ids=["noisy", "exact"])
def test_the_whole_front_keeps_to_the_size(y, max_size):
    assert_sound(search(X, y, max_size=max_size), X, y, max_size=max_size)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["ordinary", "weighted"])
def test_constants_and_standard_errors_are_those_of_least_squares(weights):
    root = np.ones(120) if weights is None else np.sqrt(weights)
    y = 3.73 * A + 17.41 + 0.02 * NOISE / root
    result = search(A, y, weights, operators=["+", "*"])
    design = np.c_[A, np.ones(120)] * root[:, None]
    best, (squares,), *_ = np.linalg.lstsq(design, y * root)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 118)
    order = np.argsort(formula(result).constants)
    assert np.abs(np.take(formula(result).constants, order) - best).max() < 0.3 * errors.min()
    assert np.take(chosen(result).standard_errors, order) == pytest.approx(errors, rel=1e-3)


def test_the_error_on_unseen_rows_estimates_the_noise():
    rng = np.random.default_rng(1)
    X = rng.uniform(1, 2, (6000, 2))
    y = 2.7 * X[:, 0] / X[:, 1] + rng.normal(0, 0.1, 6000)
    result = search(X, y)
    assert_sound(result, X, y)
    assert result.run.unseen_rows > 100
    assert chosen(result).unseen_loss == pytest.approx(0.01, rel=0.25)
    assert chosen(result).unseen_loss != chosen(result).loss


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_targets_unit_changes_only_the_constants(scale):
    result = search(X, 1.7 * scale * A**2 / B)
    assert result.run.stop == "exact"
    assert formula(result).size <= 6
    np.testing.assert_allclose(formula(result)(X), 1.7 * scale * A**2 / B, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_a_noisy_line_has_the_same_constants_in_any_unit(scale):
    y = 3.73 * A + 17.41 + 0.02 * NOISE
    plain, scaled = (search(A, y * unit, operators=["+", "*"]) for unit in (1, scale))
    assert np.divide(formula(scaled).constants, scale) == pytest.approx(
        formula(plain).constants, rel=1e-3
    )
    assert np.divide(chosen(scaled).standard_errors, scale) == pytest.approx(
        chosen(plain).standard_errors, rel=1e-3
    )


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("y", [A / B, 1.7 * A + 2.9 * B], ids=["ratio", "sum"])
def test_the_inputs_unit_changes_only_the_constants(y, scale):
    found = formula(search(X * scale, y))
    assert found.size <= 7
    np.testing.assert_allclose(found(X * scale), y, rtol=1e-12)


def test_a_small_signal_on_a_large_offset_is_found():
    found = formula(search(X, 1e9 + A * B))
    assert found.size == 5
    np.testing.assert_allclose(found(X) - 1e9, A * B, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("settings", [None, "ggep"])
def test_a_tiny_table_gets_a_small_formula(rows, settings):
    result = search(X[:rows], ROUGH[:rows], settings=settings)
    assert_sound(result, X[:rows], ROUGH[:rows])
    assert len(formula(result).constants) <= max(1, rows - 2)
    assert formula(result).size <= 2 * rows + 3


@pytest.mark.parametrize(
    ("X", "y", "text"),
    [
        (X * [0, 1, 0], 3 * B**2, "3*b**2"),
        (X * 0, np.arange(120) % 5, "2"),
        (X, 0 * A, "0"),
        (X[:, :0], np.arange(120) % 5, "2"),
        (np.c_[A > 1.5, B, C], (A > 1.5) * B, "a*b"),
        (X - 1.5, (A - 1.5) * (B - 1.5) / (C - 1.5), "a*b/c"),
        (-X, -(A**2) * B, "b*a**2"),
    ],
    ids=["zero columns", "all zero", "zero target", "no columns", "switch", "signs", "negative"],
)
def test_zeros_and_signs(X, y, text):
    assert str(formula(search(X, y))) == text


def test_six_planets_give_keplers_law():
    """The distances are known to three digits, about as well as he knew them."""
    periods = np.array([87.97, 224.70, 365.26, 686.98, 4332.6, 10759.2])
    axes = [float(f"{axis:.3g}") for axis in (periods / 365.26) ** (2 / 3)]
    found = formula(search(axes, periods), "a")
    exponents = np.diff(np.log(found(np.array([0.01, 1, 100, 10_000])))) / np.log(100)
    assert exponents == pytest.approx(1.5, abs=0.01)


def test_sutherlands_law_in_si_units():
    T = np.linspace(200, 1500, 100)
    result = search(T, 1.458e-6 * T**1.5 / (T + 110.4), max_evaluations=1_000_000)
    assert result.run.stop == "exact"
    assert formula(result, "T")(np.array([20.0])) == pytest.approx(1.458e-6 * 20**1.5 / 130.4)


@pytest.mark.parametrize("seed", range(3))
def test_the_chosen_formula_has_no_pole_between_the_rows(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.uniform(0, 1, 12), rng.uniform(2, 3, 12)]
    y = np.tanh(2 * x - 3) + rng.normal(0, 0.1, 24)
    found = formula(search(x, y, seed=seed, max_evaluations=60_000), "x")
    assert np.abs(found(np.linspace(x.min(), x.max(), 100_001))).max() < 3


def test_a_longer_run_never_loses_its_best():
    results = [search(X, ROUGH, max_evaluations=0)]
    for _ in range(4):
        results.append(search(X, ROUGH, previous=results[-1]))
    for before, after in itertools.pairwise(results):
        was, now = chosen(before), chosen(after)
        assert after.run.history[: len(before.run.history)] == before.run.history
        assert now.loss < 1.5 * was.loss or size(now.tree) < size(was.tree)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_keeps_the_best_and_can_be_resumed(monkeypatch, n_jobs):
    def watch(progress):
        assert 0 <= progress.done <= 1
        if progress.evaluations > 8000:
            assert progress.checkpoint().run.stop == "running"
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "PROGRESS_INTERVAL", 0)
    result = search(X, ROUGH, on_progress=watch, n_jobs=n_jobs)
    assert result.run.stop == "interrupt"
    assert chosen(result).loss < 0.5 * ROUGH.var()
    assert_sound(result, X, ROUGH)
    rest = search(X, ROUGH, previous=result, max_evaluations=20_000 - result.run.evaluations)
    assert outcome(rest) == outcome(search(X, ROUGH))


def test_fitting_predicting_and_saving_never_import_sympy(tmp_path):
    script = """
import sys, numpy as np, dimorph
X = np.random.default_rng(0).uniform(1, 2, (50, 2))
model = dimorph.SymbolicRegressor(max_evaluations=5000).fit(X, np.sin(X.prod(axis=1)))
model.predict(X), model.save("model.json"), dimorph.load("model.json").predict(X)
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("weights", [-WEIGHTS, 0 * A, A[:5], A * np.inf, A * np.nan])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError, match="weights"):
        search(X, ROUGH, weights)
