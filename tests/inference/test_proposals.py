"""Formulas that are computed from the rows: each part against a slow version, then whole fits."""

from itertools import permutations

import numpy as np
import pytest
from arrays import find_formulas
from sklearn.linear_model import LinearRegression

from dimorph import Formula, SymbolicRegressor
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import DEFAULT_OPERATORS
from dimorph.formula.tree import call, constant, size, variable, walk
from dimorph.inference.proposals.periodogram import axis, strongest
from dimorph.inference.proposals.pursuit import sums_of_monomials
from dimorph.inference.proposals.relations import relations
from dimorph.inference.proposals.separability import AdditiveModel
from dimorph.inference.proposals.stepwise import Stepwise, forward_selection
from dimorph.inference.proposals.table import QuickFit, WeightedTable
from dimorph.inference.proposals.tangent import Tangent, replaced_at, times

NAMES = ("a", "b", "c", "d", "e")


def tree(text):
    return Formula.parse(text, NAMES).tree


def table_of(law, seed=0, rows=400, noise=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, (len(NAMES), rows))
    y = evaluate(tree(law), x) + noise * rng.normal(size=rows)
    table = WeightedTable(
        x, y, np.ones(rows), np.c_[x.min(1), x.max(1)], DEFAULT_OPERATORS, 50, rng
    )
    table.varying = sorted({n.column for n in walk(tree(law)) if n.op == "variable"})
    table.best = QuickFit(constant(1), 1e-4, 1, 0)
    return table


def found(X, y, evaluations=60_000, **options):
    model = find_formulas(np.c_[X], y, max_evaluations=evaluations, **options)
    return model.entry().formula, model.run.stop


def test_a_periodogram_agrees_with_sums_over_the_rows():
    rng = np.random.default_rng(0)
    for rate in rng.uniform(20, 900, 5):
        t = rng.uniform(3, 4, 300)
        y = np.sin(rate * t + 1) + rng.normal(0, 0.5, 300)
        rates = np.arange(10, 1000, 0.5)
        powers = 2 * np.abs(np.exp(1j * np.outer(rates, t)) @ y) ** 2 / 300
        peak = strongest([axis(t, 8192)], y, np.ones(300), False)
        assert peak.frequencies[0] == pytest.approx(rates[powers.argmax()], abs=1.5)
        assert peak.power == pytest.approx(powers.max(), rel=0.1)


def test_a_trend_is_no_line():
    t = np.random.default_rng(0).uniform(0, 1, 500)
    assert strongest([axis(t, 8192)], t - t.mean(), np.ones(500), False).power < 0.05 * 500 / 12


def test_the_score_test_predicts_what_a_refit_gains():
    table = table_of("2.3*a*exp(0.4*b)/(c + 1.3) + 3e-5*d*e + 2e-5*a*a")
    trial = table.fit(tree("2.3*a*exp(0.4*b)/(c + 1.3) + 1e-4"), 50)
    tangent = Tangent(table, trial.tree)
    gains, weights = tangent.scores(np.array([*tangent.effects.values()]), table.x[3:])
    for site, own, starts in zip(tangent.effects, gains, weights, strict=True):
        for k in range(2):
            term = times(starts[k], variable(3 + k))
            node = call("*", site.node, call("+", constant(1), term))
            node = node if site.scales else call("+", site.node, term)
            after = table.fit(replaced_at(trial.tree, site.path, node), 50).error
            assert own[k] == pytest.approx(trial.error - after, abs=0.02 * trial.error)


@pytest.mark.parametrize("seed", range(5))
def test_stepwise_regression_keeps_just_the_terms_that_matter(seed):
    rng = np.random.default_rng(seed)
    columns, true = rng.normal(size=(40, 300)), sorted(rng.choice(40, 6, replace=False).tolist())
    y = rng.uniform(0.5, 1, 6) @ columns[true] + rng.normal(0, 0.1, 300)
    regression = Stepwise(columns, y / np.linalg.norm(y), np.full(40, 6.0))
    assert regression.pruned([*range(40)]) == regression.grown([0]) == true
    expected = np.linalg.lstsq(columns[true].T, y)[0] / np.linalg.norm(y)
    assert regression.weights(true) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("propose", "turn", "law"),
    [
        (relations, 1, "(1.7*a*b - 0.3*c)/(1 + 0.6*a + 2.2*b*c)"),
        (relations, 1, "sqrt((1 + 0.3*a**2*b**2)/(2.1 + a**4 + 0.7*b**2))"),
        (relations, 1, "asin((0.3*a - 0.1*b)/(1 + 0.2*a*b))"),
        (relations, 1, "0.4*a - b*sqrt(1 + 0.3*a*b)"),
        (relations, 2, "(a + 0.7*sin(c))/(3.5 + b*sin(c))"),
        (sums_of_monomials, 2, "1/(0.8/(a*b) + 1.3*log(c)/d + 2.1*e/b**2)"),
        (sums_of_monomials, 4, "sqrt(a*b + 0.3*c**2 + 0.2*d*cos(e))"),
        (sums_of_monomials, 5, "(a*b - 0.7*c**2/d + e)/(1 + 0.6*d)"),
        (sums_of_monomials, 7, "1.3*a*b + sqrt(c**2*d + 0.4*e**3)"),
    ],
)
def test_an_exact_relation_is_found_by_linear_algebra(propose, turn, law):
    table = table_of(law)
    table.turn = turn
    with np.errstate(all="ignore"):
        exact = [t for t in propose(table, constant(1)) if table.fit(t).error < 1e-20]
    assert min(map(size, exact)) <= 2 * size(tree(law))


@pytest.mark.parametrize("op", "+*")
def test_backfitting_leaves_the_function_of_one_variable(op):
    table = table_of(f"(a + 2)**1.5 {op} cos(2*b) {op} log(1 + c)")
    model, undo = AdditiveModel(table, op, 16), np.subtract if op == "+" else np.divide
    target, weights = model.partial_residuals(2)
    gaps = undo(target, np.log(1 + table.x[2]))[weights >= np.median(weights)]
    assert model.lead > 1e6
    assert gaps == pytest.approx(np.median(gaps), rel=1e-3)


@pytest.mark.parametrize("op", "+*")
def test_a_target_that_does_not_separate_has_no_lead(op):
    table = table_of("sin(a*b) + c")
    table.best = table.fit(tree("sin(a*b) + 1.01*c"), 0)
    assert AdditiveModel(table, op, 16).lead < 1


@pytest.mark.parametrize(
    ("law", "high"),
    [
        ("230*sin(377.1*a + 0.8)", 1.5),
        ("1.2*sin(53.3*a) + 0.4*cos(171.7*a + 0.3) + 2.6", 4),
        ("1.9*exp(-0.7*a)*sin(61.3*a + 0.4)", 4),
        ("0.6*sin(3.1*a**2 + 22.7*a)", 5),
        (
            "2.4*exp(-(a - 2.1)**2/0.07) + 0.9*exp(-(a - 3.3)**2/0.3) + 1.6*exp(-(a - 6.2)**2/0.2)",
            8,
        ),
    ],
)
def test_waves_and_peaks_are_found_on_a_small_budget(law, high):
    x, fresh = np.random.default_rng(0).uniform(0, high, (2, 600))
    formula, _ = found(x, evaluate(tree(law), [x]), 30_000)
    assert formula(fresh) == pytest.approx(evaluate(tree(law), [fresh]), abs=1e-7)
    assert formula.size <= size(tree(law)) + 4


def test_a_wave_is_found_in_noise_as_large_as_itself():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2, 800)
    formula, _ = found(t, np.sin(314.16 * t + 1) + rng.normal(0, 1, 800))
    assert formula.size <= 10
    assert np.std(formula(t) - np.sin(314.16 * t + 1)) < 0.15


@pytest.mark.parametrize("seed", range(3))
def test_no_wave_or_peak_is_seen_in_noise(seed):
    rng = np.random.default_rng(seed)
    assert found(rng.uniform(0, 9, (300, 2)), rng.normal(3, 1, 300))[0].size == 1


def test_on_an_even_grid_the_lowest_frequency_is_taken():
    t = np.arange(200.0)
    formula, stop = found(t, np.sin(7 * t))  # 7 is round, and so would be the cheaper one
    assert stop == "exact"
    assert formula(t + 0.5) == pytest.approx(np.sin((7 - 2 * np.pi) * (t + 0.5)), abs=1e-6)


@pytest.mark.parametrize(("columns", "evaluations"), [(11, 500), (30, 5000), (60, 5000)])
def test_a_search_does_not_lose_to_linear_regression(columns, evaluations):
    rng = np.random.default_rng(columns)
    X, fresh = rng.normal(size=(2, 500, columns))
    weights = rng.uniform(0.5, 2, columns) * rng.choice([-1, 1], columns)
    y = X @ weights + rng.normal(0, 0.3, 500)
    ours = SymbolicRegressor(max_evaluations=evaluations).fit(X, y).predict(fresh)
    theirs = LinearRegression().fit(X, y).predict(fresh)
    assert np.std(ours - fresh @ weights) < 1.2 * np.std(theirs - fresh @ weights)


def test_the_users_limit_on_size_binds_a_polynomial_too():
    X = np.random.default_rng(0).normal(size=(300, 20))
    assert found(X, X @ np.arange(1.5, 21), 5000, max_size=50)[0].size <= 50


def test_a_sparse_polynomial_among_many_columns_is_printed_multiplied_out():
    X = np.random.default_rng(0).uniform(-2, 2, (600, 40))
    y = 1.3 * X[:, 3] * X[:, 17] - 0.7 * X[:, 3] * X[:, 30] + 2.1 * X[:, 8] ** 2 + 0.9 * X[:, 39]
    formula, stop = found(X, y, 20_000)
    assert (stop, sorted(map(abs, formula.constants))) == ("exact", [0.7, 0.9, 1.3, 2.1])


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_a_column_of_mostly_zeros_and_any_scale_stops_no_proposal(scale):
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(1, 3, 90), scale * np.eye(90)[0], scale * rng.normal(size=90)]
    y = np.exp(X[:, 0]) + rng.normal(0, 0.01, 90)
    formula, stop = found(X, y, 45_000)
    assert (stop, np.std(formula(X) - y) < 0.02) == ("evaluations", True)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_best_subset_of_each_size(seed):
    rng = np.random.default_rng(seed)
    columns, y = rng.normal(size=(7, 7)) @ rng.normal(size=(7, 30)), rng.normal(size=30)
    columns /= np.linalg.norm(columns, axis=1)[:, None]
    prices, variance = rng.uniform(0, 1, 7), 5.0

    def score(picks):
        chosen = columns[list(picks)]
        occam = np.log(variance * np.linalg.qr(chosen.T, "r").diagonal() ** 2 + 1).sum() / 2
        return np.linalg.lstsq(chosen.T, y)[1][0] + prices[list(picks)].sum() + occam

    beams = forward_selection(columns, y, lambda errors, count: errors, prices, variance, 35)
    for count, beam in zip(range(1, 4), beams, strict=False):
        assert beam[0].score == pytest.approx(score(beam[0].picks))
        assert beam[0].score == pytest.approx(min(map(score, permutations(range(7), count))))
        assert len({frozenset(subset.picks) for subset in beam}) == len(beam)
