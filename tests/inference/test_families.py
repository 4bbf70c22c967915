"""Each family of noise against SciPy's density, and on targets that come from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from dimorph import InputError, SymbolicClassifier, SymbolicRegressor
from dimorph.inference.dataset import Dataset
from dimorph.inference.likelihood.families import Binomial, Counts, Gamma, Poisson, Tweedie
from dimorph.inference.space import Space
from dimorph.structure.scalar import Structure

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, 600)
GRID = np.c_[[1.0, 3.0, 5.0]]


def fit(x, y, weights=None, evaluations=20_000, **parameters):
    model = SymbolicRegressor(max_evaluations=evaluations, random_state=0, **parameters)
    return model.fit(np.c_[x], y, weights)


def judged(kind, y, mean_of, weights=None):
    data = Dataset(np.c_[X], y * 1.0, weights)
    rows = np.arange(data.count)
    mean = mean_of(data.inputs(rows)[0])
    family = kind(Space(data, ())).on(rows, np.full(data.count, 1 / data.count))
    residuals = family.judge(mean)
    return residuals.misfit - family.price, residuals.noise, data.y, mean


def test_the_costs_are_those_of_scipys_densities():
    rng = np.random.default_rng(1)
    cost, _, y, mean = judged(Poisson, rng.poisson(2 * X), lambda x: 2 * x)
    assert cost == pytest.approx(-stats.poisson.logpmf(y, mean).sum())

    cost, noise, y, mean = judged(Counts, rng.poisson(rng.gamma(2, 3 * X)), lambda x: 6 * x)
    size = 1 / noise.dispersion
    assert size == pytest.approx(2, rel=0.2)
    assert cost - 2 == pytest.approx(-stats.nbinom.logpmf(y, size, size / (size + mean)).sum())

    cost, noise, y, mean = judged(Gamma, rng.gamma(3, X), lambda x: 3 * x)
    shape = 1 / noise.dispersion
    assert shape == pytest.approx(stats.gamma.fit(y / mean, floc=0)[0], rel=0.02)
    assert cost == pytest.approx(-stats.gamma.logpdf(y, shape, scale=mean / shape).sum())

    shares = rng.binomial(20, X / 6) / 20
    cost, _, y, mean = judged(Binomial, shares, lambda x: x / 6, np.full(600, 20.0))
    expected = -stats.binom.logpmf(np.round(20 * y), 20, mean).sum()
    assert cost == pytest.approx(expected - 600 * np.log(20))


@pytest.mark.parametrize("kind", [Poisson, Gamma, Tweedie, Binomial])
def test_a_deviance_has_the_slope_that_the_variance_gives(kind):
    y, mean, step = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.2, 0.6]), 1e-6
    slopes = (kind.deviances(y, mean + step) - kind.deviances(y, mean - step)) / (2 * step)
    variance = {Poisson: mean, Gamma: mean**2, Tweedie: mean**1.5, Binomial: mean * (1 - mean)}
    assert slopes == pytest.approx(-2 * (y - mean) / variance[kind], rel=1e-6)
    assert kind.deviances(y, y) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("read", "slope", "slack", "kinds"),
    [
        (lambda rng: 3 * X * (rng.random(600) < 0.15), 0.45, 0.25, ["tweedie"]),
        (lambda rng: rng.poisson(0.06 * X), 0.06, 0.5, ["poisson", "negative binomial"]),
        (lambda rng: rng.poisson(rng.gamma(2, 3 * X)), 6, 0.15, ["negative binomial"]),
        (lambda rng: rng.exponential(2 * X), 2, 0.15, ["gamma"]),
        (lambda rng: 2 * X * rng.lognormal(-0.32, 0.8, 600), 2, 0.15, ["logarithmic"]),
        (lambda rng: 2 * X + 0.3 * rng.standard_t(3, 600), 2, 0.02, ["student", "absolute"]),
    ],
)
def test_the_formula_is_the_mean_and_the_band_holds_the_readings(read, slope, slack, kinds):
    rng = np.random.default_rng(2)
    model = fit(X, read(rng) * 1.0)
    assert model.noise_.kind in kinds
    assert model.predict(GRID[1:]) == pytest.approx(slope * GRID[1:, 0], rel=slack)
    low, high = model.predict_interval(np.c_[X])
    new = read(rng)
    assert 0.85 < np.mean((low <= new) & (new <= high)) < 0.99
    assert low.min() >= 0


def logistic_regression(dose, responded):
    design = np.c_[np.ones(len(dose)), dose]

    def cost(weights):
        return np.logaddexp(0, design @ weights).sum() - responded @ design @ weights

    weights = optimize.minimize(cost, [0, 0], tol=1e-10).x
    mean = special.expit(design @ weights)
    return weights, np.sqrt(np.linalg.inv(design.T * (mean * (1 - mean)) @ design).diagonal())


def test_a_row_for_each_subject_gives_logistic_regressions_curve_and_errors():
    dose = np.repeat(np.arange(5.0), 200)
    responded = np.concatenate([np.arange(200) < count for count in (22, 56, 104, 150, 182)]) * 1.0
    weights, errors = logistic_regression(dose, responded)
    doses = np.c_[np.arange(5.0)]
    curve = special.expit(weights[0] + weights[1] * doses[:, 0])
    assert fit(dose, responded).predict(doses) == pytest.approx(curve, abs=0.02)
    classifier = SymbolicClassifier(max_evaluations=20_000, random_state=0)
    classifier.fit(np.c_[dose], responded)
    assert classifier.predict_proba(doses)[:, 1] == pytest.approx(curve, abs=0.03)
    for loss in ("auto", "binomial"):
        constants = fit(dose, responded, template="1/(1 + exp(-(a + b*x)))", loss=loss).constants_
        constants = constants.set_index("name").loc[["a", "b"]]
        assert constants["value"].tolist() == pytest.approx(weights, rel=2e-3)
        assert constants["standard_error"].tolist() == pytest.approx(errors, rel=0.01)


@pytest.mark.parametrize("has_totals", [False, True])
def test_shares_get_a_curve_between_0_and_1(has_totals):
    dose, totals = np.array([0, 2.5, 4, 5, 8, 10]), np.array([50, 51, 47, 45, 48, 50])
    shares = np.array([0, 7, 15, 24, 41, 45]) / totals
    model = fit(dose, shares, totals if has_totals else None)
    wide = np.c_[np.linspace(0, 20, 41)]
    low, high = model.predict_interval(wide)
    assert model.noise_.kind == "binomial"
    assert low.min() >= 0 and high.max() <= 1
    assert model.predict(np.c_[dose]) == pytest.approx(shares, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_share_keeps_below_1_though_no_row_reaches_that(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.5, 4, 80)
    model = fit(x, rng.binomial(20, x / 4.4) / 20, np.full(80, 20.0), 5000)
    assert model.predict(np.c_[x]).max() < 1
    assert 0.8 < model.predict([[6.0]]) <= 1


def test_a_shared_error_swallows_no_trend_in_counts():
    rng, dose = np.random.default_rng(0), np.repeat([0.0, 80, 160, 235, 310], 10)
    counts = np.round(np.repeat([14, 13.5, 12, 6, 0], 10) * rng.normal(1, 0.15, 50))
    model = fit(dose, counts)
    constants = model.rivals_.query("size == 1")["probability"].sum()
    assert constants < 0.01 and model.predict([[0.0]]) > 3 * model.predict([[310.0]])
    assert model.predict_interval(np.c_[np.linspace(0, 310, 20)])[0].min() >= 0


def test_a_named_family_reports_its_deviance_and_refuses_what_it_cannot_be():
    counts = np.random.default_rng(0).poisson(np.exp(0.5 * X)) * 1.0
    model = fit(X, counts, template="exp(b*x)", loss="poisson")
    mean = model.predict(np.c_[X])
    assert (counts - mean) @ X == pytest.approx(0, abs=1e-2)  # the score equation
    assert model.loss_ == pytest.approx(2 * np.mean(special.kl_div(counts, mean)))
    for loss, y in (("poisson", X - 2), ("binomial", X), ("gamma", np.floor(X - 1))):
        with pytest.raises(InputError, match="needs a target that"):
            fit(X, y, loss=loss)


def test_correlated_errors_are_named_and_widen_the_band():
    time, inside, sizes = np.arange(300.0), [], []
    for seed in range(4):
        shocks, errors = np.random.default_rng(seed).normal(size=300), np.zeros(300)
        for k in range(1, 300):
            errors[k] = 0.9 * errors[k - 1] + shocks[k]
        frame = pd.DataFrame({"t": time})
        model = SymbolicRegressor(max_evaluations=60_000, random_state=seed)
        model.fit(frame, 10 + 0.1 * time + errors)
        low, high = model.predict_interval(frame, noise=False)
        inside.append(np.mean((low <= 10 + 0.1 * time) & (10 + 0.1 * time <= high)))
        sizes.append(model.formula_.size)
        assert model.noise_.correlation > 0.7 and "correlated" in str(model.noise_)
    assert np.median(sizes) <= 7 and np.mean(inside) > 0.7


def test_no_correlation_swallows_a_trend_along_a_scattered_variable():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 80)
    y = 3 * np.sin(2 * x) * np.exp(x / 3) + np.abs(x) ** 0.5 + rng.normal(0, 0.3, 80)
    model = fit(x, y, evaluations=3000, operators="+,*", max_size=7)
    assert not model.noise_.correlation and model.score(np.c_[x], y) > 0.1


def test_neither_a_bias_nor_a_trend_passes_for_correlated_errors():
    time = np.arange(20.0)
    y = time + np.random.default_rng(0).normal(0, 0.3, 20) - 10
    fitter = Structure.of(np.c_[time], y).fitter(20)
    white, order = fitter.likelihood, np.argsort(fitter.data.inputs(fitter.picks)[0])
    ordered, line = white.in_order(np.array([order[:-1], order[1:]])), order.argsort() - 10.0
    assert ordered.judge(line + 2).misfit == white.judge(line + 2).misfit
    assert white.judge(0 * line).misfit - ordered.judge(0 * line).misfit < 8
