"""The noise kernel against a slow, obvious version, and against noise of known kinds."""

import math

import numpy as np
import pytest
from scipy import stats

from dimorph import Formula
from dimorph.evolution.archipelago import Archipelago
from dimorph.structure.scalar import Structure

LAW = Formula.parse("2.7*x0**1.3")


def table(seed, rows=200):
    rng = np.random.default_rng(seed)
    x = np.exp(rng.uniform(0, 4, rows))
    return x, LAW(x), rng


def fitted(x, y, weights=None, tree=LAW.tree, iterations=20):
    structure = Structure.of(np.c_[x], y, weights)
    fitter = Archipelago(structure).fitter
    fit = fitter.fit(tree, iterations)
    noise = fitter.noise(fit, outliers=True)
    return fit, noise, structure.positions(noise.outliers), fitter


def slow_misfit(y, f, knee, outliers, points, ratio):
    """Minus the log-likelihood, by SciPy's densities."""
    t, g = (v if knee == math.inf else np.arcsinh(v / knee) for v in (y, f))
    errors, kept = t - g, ~np.isin(np.arange(len(y)), outliers)
    shape = np.eye(kept.sum()) + ratio * (points[kept, None] == points[kept])
    variance = errors[kept] @ np.linalg.solve(shape, errors[kept]) / kept.sum()
    total = -stats.multivariate_normal(cov=variance * shape).logpdf(errors[kept])
    total -= stats.cauchy(scale=t.std()).logpdf(errors[~kept]).sum()
    return total + (np.log(np.hypot(knee, y)).sum() if knee < math.inf else 0)


@pytest.mark.parametrize("kind", ["absolute", "relative", "outliers", "repeated"])
def test_two_formulas_differ_in_misfit_as_their_densities_do(kind):
    x, f, rng = table(0, 120)
    points = np.arange(120) // (4 if kind == "repeated" else 1)
    x, f, draws = x[points], f[points], rng.normal(size=120)
    y = {
        "absolute": f + 3 * draws,
        "relative": f * np.exp(0.2 * draws),
        "outliers": f + 3 * draws + 300 * (np.arange(120) % 40 == 7),
        "repeated": f + 0.3 * draws + 3 * rng.normal(size=120)[points],
    }[kind]
    quick, slow = [], []
    for formula in (LAW, Formula.parse("2.71*x0**1.3")):
        fit, noise, outliers, _ = fitted(x, y, tree=formula.tree, iterations=0)
        assert (bool(outliers), noise.shared > 0) == (kind == "outliers", kind == "repeated")
        ratio, knee = noise.shared / (1 - noise.shared), fit.residuals.weighting.knee
        quick.append(fit.misfit)
        slow.append(
            slow_misfit(y, formula(x) / fit.residuals.noise.skew, knee, outliers, points, ratio)
        )
    assert abs(np.diff(slow)[0]) > 0.02
    assert np.diff(quick) == pytest.approx(np.diff(slow), abs=1e-3)


@pytest.mark.parametrize(
    ("read", "kind", "absolute", "relative"),
    [
        (lambda f, z: f + 2 * z[0], "absolute", 2, 0),
        (lambda f, z: f * (1 + 0.03 * z[0]), "relative", None, 0.03),
        (lambda f, z: f * np.exp(0.6 * z[0]), "logarithmic", None, 0.6),
        (lambda f, z: f * (1 + 0.03 * z[0]) + 1.5 * z[1], "mixed", 1.5, 0.03),
    ],
)
def test_the_kind_and_the_size_are_found(read, kind, absolute, relative):
    noises = []
    for x, f, rng in map(table, range(10)):
        noises.append(fitted(x, read(f, rng.normal(size=(2, 200))))[1])
    assert sum(noise.kind == kind for noise in noises) >= 8
    assert sum(bool(noise.outliers) for noise in noises) <= 1
    assert np.median([noise.relative for noise in noises]) == pytest.approx(relative, rel=0.15)
    if absolute:
        assert np.median([noise.absolute for noise in noises]) == pytest.approx(absolute, rel=0.25)


@pytest.mark.parametrize("rows", [40, 200, 6000])
def test_outliers_are_named_and_do_not_move_the_constants(rows):
    x, f, rng = table(rows, rows)
    y, spoiled = f * (1 + 0.02 * rng.uniform(-1, 1, rows)), np.arange(3, rows, 25)
    y[spoiled] *= rng.choice([0.1, 0.5, 2, 10], len(spoiled))
    fit, _, outliers, _ = fitted(x, y)
    assert outliers == spoiled.tolist()
    assert Formula(fit.tree, ("x",))(x) == pytest.approx(f, rel=0.02)


def test_an_outlier_is_named_with_its_copies_but_not_without_weight():
    x, f, rng = table(0, 50)
    y = f + rng.uniform(-1, 1, 50) + 900 * (np.arange(50) == 9)
    rows = np.r_[:50, 9, 9]
    assert fitted(x[rows], y[rows], np.r_[np.ones(51), 0])[2] == [9, 50]


def test_rows_that_crowd_together_are_a_regime_and_no_outliers():
    x, f, rng = table(0)
    y = f + rng.uniform(-1, 1, 200) + 80 * (np.abs(x - 7) < 1)
    assert not fitted(x, y, iterations=0)[2]


def test_weights_that_state_the_noise_leave_none_to_infer():
    x, f, rng = table(0)
    fit, noise, _, _ = fitted(x, f * (1 + 0.03 * rng.normal(size=200)), f**-2)
    assert fit.residuals.weighting.knee == math.inf
    assert noise.relative == pytest.approx(0.03, rel=0.2)  # a new reading comes with no weight


def test_under_log_normal_noise_the_formula_is_the_mean():
    x, f, rng = table(0)
    y = f * np.exp(0.5 * rng.normal(size=200))
    slope, intercept = np.polyfit(np.log(x), np.log(y), 1)
    found = Formula(fitted(x, y, iterations=200)[0].tree, ("x",)).constants
    variance = np.var(np.log(y) - intercept - slope * np.log(x))
    assert found == pytest.approx([np.exp(intercept + variance / 2), slope], rel=5e-3)
