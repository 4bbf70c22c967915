"""Each loss against its definition, and against a general optimizer."""

import math

import numpy as np
import pytest
from arrays import find_formulas
from scipy import stats
from scipy.optimize import minimize

from dimorph import Formula
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.inference.likelihood.losses import quantile

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (300, 2))
LAW = 2.7 * X[:, 0] / (X[:, 1] + 0.43)
NOISY = LAW * np.exp(0.1 * RNG.standard_t(4, 300))
WEIGHTS = RNG.uniform(0.5, 2, 300)
GUESS = "2.2*x0/(x1 + 0.2)"


def pinball(y, p):
    return 0.9 * (y - p) if y > p else 0.1 * (p - y)


def uncompilable(y, p):
    return math.fsum([abs(y - p)]) ** 1.5 - 10


DEFINITIONS = {
    "mse": lambda y, p: (p - y) ** 2,
    "mae": lambda y, p: np.abs(p - y),
    "relative": lambda y, p: (p / y - 1) ** 2,
    "log": lambda y, p: np.log(p / y) ** 2,
    pinball: np.vectorize(pinball),
    uncompilable: np.vectorize(uncompilable),
}


def chosen(y, weights=None, **options):
    result = find_formulas(X, y, weights, **options)
    return result.front[result.chosen]


@pytest.mark.parametrize("loss", DEFINITIONS, ids=lambda loss: getattr(loss, "__name__", loss))
def test_the_constants_minimize_the_weighted_loss(loss):
    def mean(p):
        return np.average(DEFINITIONS[loss](NOISY, p), weights=WEIGHTS)

    member = chosen(NOISY, WEIGHTS, loss=loss, guesses=[GUESS], max_evaluations=0)
    best = minimize(
        lambda c: mean(c[0] * X[:, 0] / (X[:, 1] + c[1])), [2.7, 0.43], method="Nelder-Mead"
    )
    p = evaluate(member.tree, X.T)
    assert member.loss == pytest.approx(mean(p), rel=1e-6)
    assert member.loss - best.fun < 1e-3 * (best.fun - mean(NOISY))
    assert member.squared_error == pytest.approx(np.average((p - NOISY) ** 2, weights=WEIGHTS))


def test_hubers_loss_is_squared_up_to_twice_the_median_error():
    member = chosen(NOISY, loss="huber", max_evaluations=5000)
    errors = np.abs(evaluate(member.tree, X.T) - NOISY)
    delta = 2 * np.median(errors)
    by_definition = np.where(errors < delta, errors**2 / (2 * delta) + delta / 2, errors)
    assert member.loss == pytest.approx(by_definition.mean(), rel=0.01)


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_a_robust_loss_finds_the_law_among_outliers(loss):
    y = LAW * np.where(np.arange(300) % 20, 1, 10)
    member = chosen(y, loss=loss, max_evaluations=100_000)
    assert evaluate(member.tree, X.T) == pytest.approx(LAW, rel=1e-3)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_a_target_that_is_mostly_zero_is_fitted(loss):
    y = np.maximum(X[:, 0] - 2.7, 0) * X[:, 1]
    member = chosen(y, loss=loss, operators="+ - * max", max_evaluations=100_000)
    assert member.squared_error < 0.01 * y.var()


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("rmse", LAW, "one of auto, mse, mae"),
        ("relative", LAW * (LAW > 2), "is 0 in a row"),
        ("log", LAW - 2, "keeps one sign"),
        (lambda y, p: (p - 2 * y) ** 2, LAW, "least where the prediction equals"),
    ],
)
def test_a_loss_that_cannot_work_is_explained(loss, y, message):
    with pytest.raises(InputError, match=message):
        chosen(y, loss=loss)


@pytest.mark.parametrize("text", ["2.7*x0/(x1 + 0.43)", "x0", "1.1*sin(x0)*x1**0.3 + x0**2/3"])
@pytest.mark.parametrize("evaluations", [0, 2000])
def test_the_result_is_never_worse_than_a_guess(text, evaluations):
    guess = Formula.parse(text).tree
    member = chosen(NOISY, guesses=[text], max_evaluations=evaluations)
    assert member.loss <= np.mean((evaluate(guess, X.T) - NOISY) ** 2) * (1 + 1e-12)


@pytest.mark.parametrize("count", [1, 50, 5000])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.8, 0.98])
def test_a_quantile_is_the_least_value_with_its_share_of_the_weight(count, share):
    rng = np.random.default_rng(count)
    values = rng.normal(size=count).round(3)
    values[1:4] = math.inf
    few_light = np.where(rng.random(count) < 0.05, 0.125, 1)
    for weights in (np.ones(count), few_light, rng.integers(1, 9, count) ** 4.0):
        wanted = np.quantile(values, share, weights=weights, method="inverted_cdf")
        assert quantile(values, weights, share) == wanted


def test_a_profile_under_the_log_loss_is_that_of_the_logarithms():
    x = np.linspace(1, 9, 8)
    y = 3 * np.exp(-0.4 * x + np.random.default_rng(0).normal(0, 0.6, 8))
    line = stats.linregress(x, np.log(y))
    reach = stats.t.ppf(0.975, 6) * np.array([-1, 1])
    entry = find_formulas(np.c_[x], y, template="a*exp(b*x0)", loss="log").entry()
    assert entry.intervals[0] == pytest.approx(
        np.exp(line.intercept + reach * line.intercept_stderr), rel=5e-3
    )
    assert entry.intervals[1] == pytest.approx(line.slope + reach * line.stderr, rel=5e-3)
