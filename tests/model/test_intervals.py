from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from dimorph import Formula, InputError, SymbolicRegressor
from dimorph.model.intervals import interval
from dimorph.model.model import Rival
from dimorph.model.noise import Noise
from dimorph.model.suggestion import suggest

GRID = np.linspace(0.5, 6, 12)[:, None]


def rival(text, probability=1.0, modes=(), noise=Noise(0.1), freedom=30.0):  # noqa: B008
    formula = Formula.parse(text, ["x"])
    return Rival(formula, probability, formula, list(modes), freedom, noise)


def draws(own, count, noise, rng):
    """Constants, and then a reading, as the rival states them."""
    widen = np.sqrt(own.freedom / rng.chisquare(own.freedom, (count, 1)))
    modes = np.reshape(own.modes, (len(own.modes), len(own.formula.constants)))
    constants = own.formula.constants + widen * rng.normal(size=(count, len(modes))) @ modes
    text = str(own.formula)
    for k, value in enumerate(own.formula.constants):
        text = text.replace(f"{value:g}", "abc"[k], 1)
    values = Formula.parse(text)(dict(zip("abc", constants.T[..., None], strict=False), x=GRID.T))
    return own.noise.moved(values, noise * widen * rng.normal(size=values.shape))


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("noise", [False, True])
def test_a_line_has_the_textbook_interval(noise, offset):
    x = np.arange(1.0, 9)
    y = offset + 3.3 + 1.7 * x + np.random.default_rng(0).normal(0, 0.3, len(x))
    guess = f"1.6*x0 + {offset + 3.1}"
    model = SymbolicRegressor(loss="mse", guesses=guess, max_evaluations=0).fit(x[:, None], y)
    residuals = y - offset - np.polyval(np.polyfit(x, y - offset, 1), x)
    leverage = 1 / len(x) + (GRID[:, 0] - x.mean()) ** 2 / ((x - x.mean()) ** 2).sum()
    half = stats.t.ppf(0.975, 6) * np.sqrt(residuals @ residuals / 6 * (noise + leverage))
    low, high = model.predict_interval(GRID, 0.95, noise=noise)
    np.testing.assert_allclose(
        [model.predict(GRID) - low, high - model.predict(GRID)], [half] * 2, 0.01
    )


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("scatter", [Noise(0.2), Noise(0.01, 0.1), Noise(1e-3, 0.5)])
def test_a_mixture_agrees_with_monte_carlo(level, noise, scatter):
    rivals = [
        rival("2.5*x**1.1", 0.6, [[0.1, -0.02], [0.03, 0.0]], scatter),
        rival("3.5*x - 0.7", 0.3, [[0.05, 0.05], [0.0, 0.06]], scatter),
        rival("4.5*exp(0.3*x)", 0.1, [[0.2, -0.005]], scatter),
    ]
    rng = np.random.default_rng(0)
    drawn = np.concatenate([draws(r, int(40_000 * r.probability), noise, rng) for r in rivals])
    low, high = interval(rivals, GRID, level, noise)
    tails = np.array([(drawn < low).mean(axis=0), (drawn > high).mean(axis=0)])
    # The intervals are of first order in the constants, and these draws are not.
    np.testing.assert_allclose(tails, (1 - level) / 2, rtol=0.12, atol=0.004)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("shape", [0.3, 4, 10.1, 30, 2500])
def test_a_skewed_reading_has_the_quantiles_of_its_gamma_distribution(shape, level):
    skewed = rival("2*x", noise=Noise(0.1, kind="gamma", dispersion=1 / shape), freedom=1e9)
    exact = stats.gamma(shape, scale=2 * GRID[:, 0] / shape).interval(level)
    exact = np.minimum(exact[0], 2 * GRID[:, 0]), np.maximum(exact[1], 2 * GRID[:, 0])
    misses = np.subtract(interval([skewed], GRID, level, True), exact)
    assert (abs(misses) < 0.004 * (exact[1] - exact[0])).all()


def test_a_wild_or_undefined_rival_counts_only_by_its_probability():
    alone = interval([rival("2*x")], GRID, 0.9, True)
    for other in ("exp(200*x)", "sqrt(-x)"):
        mixed = interval([rival("2*x", 0.99), rival(other, 0.01)], GRID, 0.9, True)
        np.testing.assert_allclose(mixed, alone, atol=0.015)


def test_an_exact_formula_has_no_width_and_an_undefined_one_no_bounds():
    low, high = interval([rival("sqrt(x)", noise=Noise())], np.array([[4.0], [-1]]), 0.9, True)
    np.testing.assert_array_equal([low, high], [[2, np.nan]] * 2)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_intervals_scale_with_the_target(scale):
    def at(unit):
        texts = {f"{2 * unit}*x": 0.7, f"{2.1 * unit}*x": 0.3}
        rivals = [rival(t, p, [[0.03 * unit]], Noise(0.1 * unit)) for t, p in texts.items()]
        return np.array(interval(rivals, GRID, 0.9, True)) / unit

    np.testing.assert_allclose(at(scale), at(1.0), 1e-4)


def test_suggest_measures_a_line_at_both_ends_and_rivals_where_they_part():
    line = rival("2*x + 1", modes=[[0.02, -0.065], [0.0, 0.03]])  # known best at 3.25
    assert sorted(suggest([line], GRID, 2)) == [0, len(GRID) - 1]
    bump = rival("2*x + 1 + exp(-(4*x - 12)**2)", 0.3)
    assert GRID[suggest([replace(line, probability=0.7), bump], GRID, 1), 0] == [3.0]
    assert sorted(suggest([line], GRID, 99)) == list(range(len(GRID)))


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "0.9", None, np.nan])
def test_a_wrong_level_or_count_is_refused(wrong):
    with pytest.raises(InputError, match="between 0 and 1"):
        interval([rival("x")], GRID, wrong, True)
    with pytest.raises(InputError, match="1 or more"):
        suggest([rival("x")], GRID, wrong)
