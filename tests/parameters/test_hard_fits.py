"""Curve fits that defeat plain Levenberg-Marquardt, or its standard errors."""

import time

import numpy as np
import pytest

from dimorph.errors import InputError
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.space import Clock

PEAKS = " + ".join(f"a{k}*exp(-((x - m{k})/s{k})**2)" for k in range(13))


def spectrum(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 100, 400)
    centres = np.linspace(5, 95, 13) + rng.uniform(-1.5, 1.5, 13)
    heights, widths = rng.uniform(1, 10, 13), rng.uniform(0.8, 2.5, 13)
    clean = heights @ np.exp(-(((x - centres[:, None]) / widths[:, None]) ** 2))
    return x, clean + 0.05 * rng.normal(size=len(x)), centres


def test_thirteen_peaks_are_found(fitted):
    x, y, centres = spectrum(0)
    entry = fitted({"x": x}, y, template=PEAKS).entry()
    found = sorted(c.value for c in entry.parameters if c.name.startswith("m"))
    np.testing.assert_allclose(found, centres, atol=0.15)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_peak_too_many_keeps_a_width(fitted, noise):
    x = np.linspace(0, 10, 21)
    peak = 3 * np.exp(-((x - 4) ** 2))
    y = peak + noise * np.random.default_rng(3).normal(size=21)
    template = "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/w)**2)"
    entry = fitted({"x": x}, y, template=template, loss="mse").entry()
    np.testing.assert_allclose(entry.formula(x), peak, atol=1e-9 + 4 * noise)


def test_the_time_limit_ends_a_curve_fit(fitted):
    x, y, _ = spectrum(1)
    model = fitted({"x": x}, y, template=PEAKS, time_limit=0.01)
    assert model.run.stop == "time" and np.isfinite(model.entry().formula(x)).all()


def test_a_slow_profile_ends_at_the_time_limit(fitted, monkeypatch):
    """Each refit takes 0.2 s here, and the first interval alone would take several."""
    refits, deviance = [], Likelihood.deviance

    def slow(*given):
        refit = deviance(*given)
        return lambda: refits.append(time.sleep(0.2)) or refit()

    monkeypatch.setattr(Likelihood, "deviance", slow)
    x = np.linspace(0.1, 1, 12)
    y = 3 * x / (2 + x) + 0.02 * np.random.default_rng(0).normal(size=12)
    model = fitted({"x": x}, y, template="a*x/(b + x)", loss="mse", time_limit=0.5)
    assert len(refits) <= 4
    for constant in model.entry().parameters:
        assert (constant.low + constant.high) / 2 == pytest.approx(constant.value)


def test_an_interrupt_keeps_the_best_fit_so_far(fitted, monkeypatch):
    looks, is_up = iter(range(10**6)), Clock.is_up

    def interrupted(clock):
        if next(looks) == 80:
            raise KeyboardInterrupt
        return is_up(clock)

    monkeypatch.setattr(Clock, "is_up", interrupted)
    x, y, _ = spectrum(1)
    model = fitted({"x": x}, y, template=PEAKS)
    assert model.run.stop == "interrupt" and model.r2(model.entry()) > 0.2


@pytest.mark.parametrize("loss", ["mse", "auto"])
@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("a + b*x + c*x**2", 1.7e9 + np.linspace(0, 86400, 100)),
        ("a + b*x + c*x**2 + d*x**3", np.arange(2000.0, 2025)),
    ],
)
def test_a_polynomial_far_from_zero_reaches_its_optimum_with_errors(fitted, text, x, loss):
    degree, u = text.count("+"), (x - x.mean()) / np.ptp(x)
    y = 20 + 3 * u - 8 * u**degree + 0.1 * np.random.default_rng(0).normal(size=len(x))
    weights, covariance = np.polyfit(u, y, degree, cov=True)
    entry = fitted({"x": x}, y, template=text, loss=loss).entry()
    assert entry.rms == pytest.approx(np.std(np.polyval(weights, u) - y), rel=1e-4)
    highest = entry.parameters[-1].standard_error * np.ptp(x) ** degree
    assert highest == pytest.approx(covariance[0, 0] ** 0.5, rel=0.01)


def test_a_threshold_is_known_to_about_the_gap_between_rows(fitted):
    x = np.linspace(0, 10, 51)
    y = 2 * (x > 4.3) + 0.05 * np.random.default_rng(0).normal(size=51)
    _, threshold = fitted({"x": x}, y, template="h*(x > p)").entry().parameters
    assert 4.2 <= threshold.value < 4.4 and 0.03 < threshold.standard_error < 0.2


def test_constants_that_nearly_cancel_have_the_errors_of_the_full_jacobian(fitted):
    """The vapour pressure of water, as a formula that was not made for it."""
    T = np.linspace(275, 370, 200)
    y = np.exp(73.649 - 7258.2 / T - 7.3037 * np.log(T) + 4.1653e-6 * T**2)
    guess = "exp(70.1 - 7100.5*T**(-1.01) - 7.1*log(T) + 4.1e-6*T**2.1)"
    y *= 1 + 1e-9 * np.random.default_rng(0).normal(size=200)
    model = fitted({"T": T}, y, guesses=[guess], max_evaluations=0, loss="mse")
    _, b, p, _, d, q = model.entry().formula.constants
    values = model.entry().formula(T)
    inner = [T**0, T**p, b * T**p * np.log(T), np.log(T), T**q, d * T**q * np.log(T)]
    slopes = np.array(inner) * values
    lengths = np.linalg.norm(slopes, axis=1)
    wanted = np.linalg.norm(np.linalg.pinv(slopes.T / lengths), axis=1) / lengths
    wanted *= np.sqrt(np.sum((values - y) ** 2) / (200 - 6))
    np.testing.assert_allclose(model.entry().standard_errors, wanted, rtol=0.02)


def test_too_many_groups_are_refused(fitted):
    x = np.linspace(1, 2, 3003)
    with pytest.raises(InputError, match="'batch' names 1,001 groups"):
        fitted({"x": x}, x, {"batch": np.arange(3003) // 3})


@pytest.mark.parametrize("seed", range(4))
def test_of_two_mirrored_optima_that_with_a_positive_factor_is_given(fitted, seed):
    t = np.geomspace(0.2, 24, 12)
    y = 9 * (np.exp(-0.08 * t) - np.exp(-1.5 * t)) + np.random.default_rng(seed).normal(0, 0.2, 12)
    entry = fitted({"t": t}, y, template="A*(exp(-k*t) - exp(-j*t))", loss="mse").entry()
    assert entry.parameters[0].value == pytest.approx(9, rel=0.15)
