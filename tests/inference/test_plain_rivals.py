"""Tables that follow no law: the plain rivals, the choice among approximations, and the checks."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from sklearn.linear_model import RidgeCV

from dimorph import Formula, SymbolicRegressor
from dimorph.inference.extrapolation import singularity
from dimorph.inference.smooth.additive import IDENTITY, Design, Smooth, Spline, plain_rivals
from dimorph.inference.smooth.sample import RivalSample
from dimorph.model.noise import Noise
from dimorph.structure.scalar import Structure


def fit(X, y, seed=0, evaluations=20_000, **parameters):
    X = X if isinstance(X, pd.DataFrame) else np.c_[X].astype(float)
    return SymbolicRegressor(max_evaluations=evaluations, random_state=seed, **parameters).fit(X, y)


def failed(model):
    return {check.name for check in model._model.checks if not check.passed}


def test_a_spline_is_natural_and_its_ridge_is_its_bending():
    z = np.sort(np.random.default_rng(0).normal(size=50))
    spline, weights = Spline(z, 6), np.random.default_rng(1).normal(size=(2, 4))
    fine, bendings = np.linspace(z[0], z[-1], 4001), []
    for line in weights:
        natural = CubicSpline(spline._knots, line @ spline(spline._knots), bc_type="natural")
        assert line @ spline(fine) == pytest.approx(natural(fine), abs=1e-9)
        bendings.append(np.mean(natural(fine, 2) ** 2) / (line @ line))
    assert bendings[0] == pytest.approx(bendings[1], rel=1e-2)


def test_left_out_predictions_are_those_of_fitting_again():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 1))
    sample = RivalSample(Structure.of(X, X[:, 0] + rng.normal(size=25)).fitter(25), Noise())
    ridge = Smooth(Design(sample, logarithms=False, is_plane=True), IDENTITY)
    design = ridge.design.on_sample.T
    # The penalty follows from the normal equations: X'(y - Xw) = λw.
    penalty = np.diag([0, design[:, 1] @ (sample.y - ridge.fitted) / ridge.weights[1]])
    for row in range(25):
        rest, y = np.delete(design, row, 0), np.delete(sample.y, row)
        weights = np.linalg.solve(rest.T @ rest + penalty, rest.T @ y)
        assert ridge.left_out[row] == pytest.approx(design[row] @ weights)


def test_many_weak_effects_do_as_well_as_a_shrunk_plane():
    ours, planes = [], []
    for rng in map(np.random.default_rng, range(5)):
        X = rng.normal(50, 10, (1040, 6))
        y = X @ rng.choice([-1, 1], 6) + rng.normal(0, 20, 1040)
        model = fit(X[:40], y[:40])
        assert not model._model.verdict.is_law and model.rivals_["probability"][0] < 0.5
        ours.append(model.score(X[40:], y[40:]))
        planes.append(RidgeCV(np.logspace(0, 5)).fit(X[:40], y[:40]).score(X[40:], y[40:]))
    assert np.mean(ours) > np.mean(planes) - 0.07


def test_a_law_is_called_one_and_beats_the_flexible_model():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (200, 3))
    model = fit(X, 2.7 * X[:, 0] * X[:, 1] / X[:, 2] ** 1.3 * rng.normal(1, 0.02, 200))
    verdict = model._model.verdict
    assert verdict.is_law and verdict.plane_r2 < 0.9 < 0.99 < verdict.r2
    assert 0.8 < model.rivals_["probability"].sum() < 1
    assert not failed(model)


@pytest.mark.parametrize("multiplies", [False, True])
def test_labels_alone_add_or_multiply_also_at_a_new_combination(multiplies):
    rng = np.random.default_rng(0)
    first, second = np.indices((3, 4, 8)).reshape(3, -1)[:2]
    a, b = np.array([10.0, 20, 45])[first], np.array([1.0, 2, 4, 7])[second]
    mean = a * b if multiplies else a + 5 * b
    X = pd.DataFrame({"wool": np.array([*"ABC"])[first], "tension": np.array([*"klmn"])[second]})
    is_new = (first == 2) & (second == 3)
    model = fit(X[~is_new], (mean * rng.normal(1, 0.04, len(mean)))[~is_new])
    assert model.predict(X) == pytest.approx(mean, rel=0.15)
    low, high = model.predict_interval(X[is_new])
    assert (low < mean[is_new]).all() and (mean[is_new] < high).all()


def test_a_positive_target_stays_positive_within_the_ranges():
    rng = np.random.default_rng(0)
    size, distance = rng.uniform(5, 7.5, 150), np.exp(rng.uniform(0, 5.5, 150))
    y = np.exp(0.6 * size - 4.5 - 0.17 * np.log(distance) ** 2) * rng.gamma(4, 1 / 4, 150)
    model = fit(np.c_[size, distance], y)
    box = np.dstack(np.meshgrid(np.linspace(5.1, 7.4, 9), np.geomspace(1.1, 240, 9))).reshape(-1, 2)
    assert model.predict(box).min() > 0 and model.predict_interval(box)[0].min() >= 0


def test_no_wave_serves_as_a_look_up_table():
    rng, run = np.random.default_rng(0), np.repeat(np.arange(1.0, 12), 16)
    x = np.tile(np.linspace(1, 9, 16), 11)
    y = (x + rng.normal(0, 0.3, 11)[run.astype(int) - 1]) * rng.normal(1, 0.01, len(x))
    space = Structure.of(np.c_[run, x], y)
    assert not space.is_tame(Formula.parse("x1 + 0.3*sin(267.8/x0 + 1)", ["x0", "x1"]).tree)
    assert space.is_tame(Formula.parse("x1 + 0.3*sin(0.6*x0)", ["x0", "x1"]).tree)
    assert fit(np.c_[run, x], y, evaluations=60_000).score(np.c_[run, x], y) > 0.98


def test_two_last_readings_that_fall_away_are_a_bend_or_lie_in_the_band():
    x, y = np.arange(1.0, 11), np.r_[2 * np.arange(1.0, 9), 17.1, 14.2]
    for seed in range(3):
        model = fit(x, y, seed)
        low, high = model.predict_interval([[10.0]], level=0.99)
        assert low <= 14.2 <= high or model.predict([[10.0]]) == pytest.approx(14.2, abs=0.5)
        assert high - low > 0.01  # no formula has spent a constant on one of the two


def test_a_round_value_that_the_data_exclude_is_not_chosen():
    x = np.linspace(-10, 10, 25)
    noise = np.random.default_rng(0).normal(0, 0.2, 25)
    noise -= np.polyval(np.polyfit(x, noise, 1), x)
    assert fit(x, x + 0.15 + noise).predict([[0.0]]) == pytest.approx(0.15, abs=0.02)
    low, high = fit(x, x + 0.04 + noise).predict_interval([[0.0]], noise=False)
    assert low < 0.04 < high

    x = np.geomspace(1, 20, 50)
    noise = np.random.default_rng(0).normal(0, 0.01, 50)
    noise -= np.polyval(np.polyfit(np.log(x), noise, 1), np.log(x))
    low, high = np.log(fit(x, x**2.008 * np.exp(noise)).predict([[1.0], [20.0]]))
    assert (high - low) / np.log(20) == pytest.approx(2.008, abs=0.003)


@pytest.mark.parametrize(
    ("text", "at"),
    [("1/(13 - x0)", 13), ("sqrt(12 - x0)", 12), ("(x0 - 14)**-2", 14), ("1/(x0 + 1)", None)],
)
def test_a_pole_just_beyond_the_data_is_found(text, at):
    x = np.linspace(1, 10, 30)
    found = singularity(Formula.parse(text).tree, Structure.of(np.c_[x], x))
    assert (found and found.at) == pytest.approx(at, abs=0.2)


def test_a_pole_that_the_data_demand_is_named():
    x = np.linspace(1, 10, 60)
    model = fit(x, np.random.default_rng(0).normal(1, 0.005, 60) * 7.3 / (12.7 - x))
    assert failed(model) == {"pole"}


def test_the_checks_see_a_trend_a_growing_spread_and_correlation():
    rng, x = np.random.default_rng(0), np.linspace(1, 9, 200)

    def line(y):
        return failed(fit(x, y, template="a + b*x", loss="mse"))

    assert line(2 * x + rng.normal(0, 1, 200)) == set()
    assert "trend" in line(x**2 + rng.normal(0, 1, 200))
    assert line(2 * x * rng.normal(1, 0.1, 200)) == {"spread"}
    assert "correlation" in line(2 * x + np.convolve(rng.normal(size=202), [1, 1, 1], "valid"))


def test_labels_that_explain_nothing_give_one_band_for_all():
    labels = pd.DataFrame({"batch": np.repeat([*"abcd"], 15)})
    y = np.tile(np.random.default_rng(0).normal(7, 1, 15), 4)
    model = SymbolicRegressor(max_evaluations=5000, random_state=0).fit(labels, y)
    low, high = model.predict_interval(labels)
    assert model.formula_.size == 1 and low.shape == (60,)
    assert 0.8 < np.mean((low < y) & (y < high)) <= 1


def test_a_point_to_pass_through_makes_no_groups():
    x = np.linspace(-3, 3, 80)
    y = 3 * np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.3, 80)
    limits = {"constraints": ["y = 0 at x0 = 0"], "operators": "+,*", "max_size": 7}
    model = fit(x, y, evaluations=1500, **limits)
    assert model.predict([[0.0]]) == pytest.approx(0, abs=1e-5)
    assert "correlation" in [*model.checks_.name]


@pytest.mark.parametrize("noise", [1e-8, 0.01])
def test_a_close_formula_is_kept_on_a_heavy_tail_though_it_is_no_law(noise):
    rng = np.random.default_rng(0)
    X = np.exp(rng.uniform(-2, 2, (600, 3)))
    y = X[:, 0] ** 3 * X[:, 1] ** 2 / X[:, 2] ** 3 * (1 + (1e-6 + 3 * noise) * np.sin(2 * X[:, 0]))
    model = fit(X[:300], (y * rng.normal(1, noise, 600))[:300], evaluations=3000)
    assert not model._model.verdict.is_law
    assert np.abs(model.predict(X[300:]) / y[300:] - 1).max() < 1e-4 + 20 * noise


def test_one_huge_reading_does_not_unseat_a_formula_that_follows_all_decades():
    rng = np.random.default_rng(0)
    X = np.exp(rng.uniform(-2, 2, (600, 2)))
    X[0] = 60, 0.02
    law = X[:, 0] ** 3 / (X[:, 1] ** 2 + 0.1 * X[:, 1] ** 3)
    y = law * rng.normal(1, 0.003, 600) * np.r_[0.3, np.ones(599)]
    model = fit(X[:300], y[:300], evaluations=20_000)
    assert np.abs(model.predict(X[300:]) / law[300:] - 1).max() < 0.02


def test_an_approximation_has_a_value_past_the_root_of_a_broken_power():
    x = np.linspace(0, 4, 200)
    y = (4.3 - x) ** 2.6 * (1 + 0.002 * np.sin(x**2))
    model = SymbolicRegressor(max_evaluations=1, guesses=["(4.3 - x0)**2.6"], random_state=0)
    model.fit(np.c_[x], y)
    assert model.predict([[3.0], [5.0]]) == pytest.approx([1.3**2.6, 0], abs=0.05)


def test_a_wave_with_under_two_rows_to_a_period_is_refused():
    x = 3.25 + 0.5 * np.r_[:40, 45, 90]
    space = Structure.of(np.c_[x], np.sin(x))
    trees = [Formula.parse(f"2*cos({rate}*x0 + 0.3)").tree for rate in (0.9, 6.2, 6.4, -11.3)]
    assert [*map(space.is_aliased, trees)] == [False, False, True, True]


def test_the_label_with_the_most_groups_counts_where_every_row_is_a_combination_of_its_own():
    rng, (n, p, k, half) = np.random.default_rng(0), np.indices((2, 2, 2, 3)).reshape(4, -1)
    block = 2 * half + (n + p + k) % 2
    X = pd.DataFrame({"n": n, "p": p, "k": k, "block": block}).astype("category")
    mean = 50 + 6 * n + np.array([0, 9, 14, -7, -3, 4])[block]
    model = fit(X, mean + rng.normal(0, 1, 24))
    assert model.predict(X) == pytest.approx(mean, abs=2)


def test_a_shrunk_value_lies_in_the_middle_of_its_interval():
    rng, (first, second) = np.random.default_rng(0), np.indices((3, 4, 5)).reshape(3, -1)[:2]
    X = pd.DataFrame({"first": first, "second": second}).astype("category")
    y = 30 + 6 * second + 2 * first + rng.normal(0, 6, 60)
    constants = fit(X, y).constants_.dropna(subset="low")
    assert len(constants) >= 4
    assert ((constants["low"] + constants["high"]) / 2).tolist() == pytest.approx(
        constants["value"].tolist()
    )


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 10])
def test_a_handful_of_random_readings_proves_no_formula(rows):
    for rng in map(np.random.default_rng, range(4)):
        model = fit(rng.random((rows, 2)), rng.normal(size=rows), evaluations=3000)
        assert model.rivals_["probability"].sum() < 0.6


@pytest.mark.parametrize("copies", [1, 2])
def test_the_plane_finds_an_exact_line_among_columns_that_repeat_each_other(copies):
    x = np.random.default_rng(1).uniform(10, 30, (400, 3))
    standardized = (x - x.mean(axis=0)) / x.std(axis=0)
    X = np.tile(np.c_[x, standardized], copies).astype(np.float32).astype(float)
    sample = RivalSample(Structure.of(X, 3 * x[:, 0]).fitter(400), Noise())
    assert plain_rivals(sample)[0].error < 1e-4


def test_an_approximation_has_no_wave_that_most_rows_cannot_follow():
    x = np.r_[np.linspace(0, 0.1, 10), np.arange(1.0, 21)]
    space, wave = Structure.of(np.c_[x], x), Formula.parse("sin(5*x0)").tree
    assert space.is_aliased(wave, share=0.5) and not space.is_aliased(wave)
