"""What a paper needs of a fit: intervals, derived quantities, control, comparison and names."""

import numpy as np
import pytest
from scipy import optimize, stats

from dimorph import Formula
from dimorph.errors import InputError
from dimorph.formula.laws import law_named, laws
from dimorph.model.derived import derive
from dimorph.model.inversion import invert
from dimorph.settings import Settings

rng = np.random.default_rng(0)
DOSE = np.repeat([0, 0.5, 1, 2, 4, 8, 16, 32], 3).astype(float)
NOISE = rng.normal(size=48)
CURVE = "bottom + (top - bottom)/(1 + (dose/EC50)**h)"


def response(bottom, top, ec50, h):
    return bottom + (top - bottom) / (1 + (DOSE / ec50) ** h)


ROOTS = response(0.5, 8, 3, 2.5) + 0.4 * NOISE[:24]


def named(model):
    return {c.name if c.group is None else (c.name, c.group): c for c in model.entry().parameters}


def test_each_end_of_an_interval_raises_the_squares_by_students_t(fitted):
    model = fitted({"dose": DOSE}, ROOTS, template=CURVE, loss="mse")
    best = np.array([c.value for c in model.entry().parameters])
    least = np.sum((response(*best) - ROOTS) ** 2)
    for k, constant in enumerate(model.entry().parameters):
        for end in (constant.low, constant.high):
            others = optimize.least_squares(
                lambda v: response(*np.insert(v, k, end)) - ROOTS,  # noqa: B023
                np.delete(best, k),
            )
            t = np.sqrt((2 * others.cost - least) / (least / 20))
            assert t == pytest.approx(stats.t.ppf(0.975, 20), rel=2e-3)


def test_a_constant_that_the_data_do_not_bound_has_an_open_interval(fitted):
    x = np.linspace(0.1, 1, 12)
    model = fitted({"x": x}, 30 * x / (30 + x) + 0.05 * NOISE[:12], template="michaelis-menten")
    assert named(model)["K"].high == np.inf and 0 < named(model)["K"].low < 30
    assert derive(model, "2*K")[0].high == np.inf


def test_a_derived_quantity_has_the_interval_that_it_would_have_as_a_constant(fitted):
    model = fitted({"dose": DOSE}, ROOTS, template=CURVE, loss="mse")
    direct = "bottom + (top - bottom)/(1 + (dose/ED10)**h/9)"
    wanted = named(fitted({"dose": DOSE}, ROOTS, template=direct, loss="mse", constraints=["h>0"]))
    (found,) = derive(model, "EC50*9**(-1/h)")
    np.testing.assert_allclose(found[2:4], wanted["ED10"][2:4], rtol=1e-4)
    np.testing.assert_allclose(found[-2:], wanted["ED10"][-2:], rtol=0.015)
    np.testing.assert_allclose(
        derive(model, "log10(EC50)")[0][-2:], np.log10(named(model)["EC50"][-2:])
    )
    assert found.low < derive(model, "EC50*9**(-1/h)", 0.5)[0].low < found.value
    with pytest.raises(InputError, match="no constant 'ec50'; they are bottom, top, EC50, h"):
        derive(model, "2*ec50")


def test_groups_share_what_the_user_says_and_their_ratio_has_an_interval(fitted):
    dose, second = np.r_[DOSE, DOSE], np.repeat([0.0, 1.0], 24)
    y = np.r_[response(0.5, 8, 3, 1.2), response(0.5, 8, 3.3, 4)] + 0.2 * NOISE
    rules = ["h, top and bottom are shared", "EC50 by plant"]
    labels = {"plant": np.repeat(["A", "B"], 24)}
    model = fitted({"dose": dose}, y, labels, template=CURVE, constraints=rules, loss="mse")
    assert tuple(model.entry().formula.by_group) == ("EC50",)
    direct = CURVE.replace("EC50", "(EC50*ratio**second)")
    wanted = named(fitted({"dose": dose, "second": second}, y, template=direct, loss="mse"))[
        "ratio"
    ]
    (ratio,) = derive(model, "EC50['B']/EC50[A]")
    np.testing.assert_allclose(ratio[2:4] + ratio[-2:], wanted[2:4] + wanted[-2:], rtol=3e-3)
    assert [c.group for c in derive(model, "EC50/h")] == ["A", "B"]
    assert [c.group for c in invert(model, [4.0])] == ["A", "B"]


def test_reading_off_a_line_gives_fiellers_interval(fitted):
    x = np.linspace(0, 10, 12)
    y = 1 + 2 * x + NOISE[:12]
    (b, a), covariance = np.polyfit(x, y, 1, cov=True)
    variance, t = np.sum((a + b * x - y) ** 2) / 10, stats.t.ppf(0.975, 10)
    spread = [covariance[0, 0], 2 * covariance[0, 1], covariance[1, 1] + variance]
    wanted = np.roots(np.polymul([b, a - 7], [b, a - 7]) - t * t * np.array(spread))
    (found,) = invert(fitted({"x": x}, y, template="a + b*x", loss="mse"), [7.0])
    assert found.value == pytest.approx((7 - a) / b, rel=1e-5)
    np.testing.assert_allclose([found.low, found.high], np.sort(wanted), rtol=1e-3)


def test_a_value_that_the_curve_has_never_or_twice_is_not_read_off(fitted):
    x = np.linspace(0, 10, 24)
    model = fitted(
        {"x": x}, 5 * np.exp(-((x - 5) ** 2) / 4) + 0.05 * NOISE[:24], template="gaussian"
    )
    assert np.isnan([c.value for c in invert(model, [2.0, 9.0])]).all()


def test_a_bound_holds_and_the_result_says_that_it_acts(fitted):
    p = np.geomspace(0.01, 1, 24)
    y = 200 * 2 * p / (1 + (2 * p) ** 0.3) ** (1 / 0.3) * (1 + 0.01 * NOISE[:24])
    model = fitted({"p": p}, y, template="toth", constraints=["0 < qm < 50"])
    assert named(model)["qm"].value == 50 == named(model)["qm"].high > named(model)["qm"].low
    assert (model.entry().filling.at_bounds, model.entry().law) == (("qm",), "Toth")


@pytest.mark.parametrize("template", ["a + b*x**n*z", None])
def test_the_curve_passes_through_a_point(fitted, template):
    x, z = rng.uniform(1, 4, (2, 48))
    y = 2.3 + x**0.8 * z + 0.1 * NOISE
    model = fitted({"x": x, "z": z}, y, template=template, constraints=["y = 2 at x = 0"])
    assert model.r2(model.entry()) > 0.95
    for entry in model.front:
        np.testing.assert_allclose(entry.formula([[0, 1.5], [0, 3]]), 2, atol=1e-5)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("3 < EC50 < 2", "no value of EC50"),
        ("k shared", "no template with a constant 'k'"),
        ("EC50 by dose", "not among the columns of labels"),
        ("dose = 0 at y = 1", "begins with the target"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(fitted, rule, cause):
    with pytest.raises(InputError, match=cause):
        fitted({"dose": DOSE}, ROOTS, template=CURVE, constraints=[rule])


def test_templates_are_ranked_and_a_wrong_one_lacks_fit(fitted):
    templates = ["a + b*dose", "log-logistic", "A*exp(-k*dose)"]
    model = fitted({"dose": DOSE}, ROOTS, template=templates, constraints=["k > 0"], loss="mse")
    assert [rival.template for rival in model.rivals] == [templates[k] for k in (1, 2, 0)]
    assert sum(rival.probability for rival in model.rivals) == pytest.approx(1)
    line = fitted({"dose": DOSE}, ROOTS, template=templates[0], loss="mse")
    pure = np.sum(np.var(ROOTS.reshape(8, 3), axis=1) * 3)
    ratio = (24 * line.entry().rms ** 2 - pure) / 6 / (pure / 16)
    right, wrong = ({check.name: check for check in m.checks}["lack of fit"] for m in (model, line))
    assert wrong.statistic == pytest.approx(ratio) and right.passed and not wrong.passed


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_search_names_a_law_and_prints_its_usual_constants(fitted, noise):
    x = np.geomspace(0.1, 10, 48)
    y = 1.31 / (1 / x + 0.766) + noise * NOISE
    entry = fitted({"S": x}, y).entry()
    assert (entry.law, entry.filling.form) == ("Michaelis-Menten", "Vm*S/(K + S)")
    np.testing.assert_allclose(entry.formula.constants, [1.31 / 0.766, 1 / 0.766], rtol=0.02)
    assert not fitted({"S": x}, y, settings=Settings(catalogue=False)).entry().law


def test_every_law_reads_and_names_only_its_own_constants():
    assert len(laws()) >= 60 and law_named("Michaelis Menten") is laws()["michaelis-menten"]
    for law in laws().values():
        assert {"x", *law.positive} <= {*Formula.parse(law.formula).variables}
        assert law.same_as in ("", *laws())
    assert (
        laws()["monod"].written("S [g/l]", ["Ks"]).formula == "mu_max*`S [g/l]`/(Ks_0 + `S [g/l]`)"
    )


def test_run_outs_get_the_fit_of_the_log_normal_likelihood(fitted):
    T = np.repeat([423.0, 443, 463, 493], 12)
    lives = np.exp(-13.9 + 9900 / T + 0.6 * NOISE)
    y, ran_out = np.minimum(lives, 5448), lives > 5448

    def misfit(v):
        z = (np.log(y) - v[0] - v[1] * (1000 / T - 2.2)) / np.exp(v[2])
        return -np.where(ran_out, stats.norm.logsf(z), stats.norm.logpdf(z) - v[2]).sum()

    level, slope, _ = optimize.minimize(misfit, [8, 9, 0]).x
    model = fitted({"T": T}, y, censored=ran_out.astype(np.int8), template="arrhenius")
    (life,) = derive(model, "A*exp(-Ta/403)")
    assert life.value == pytest.approx(np.exp(level + slope * (1000 / 403 - 2.2)), rel=5e-3)
    assert life.low < np.exp(-13.9 + 9900 / 403) < life.high


def test_readings_below_a_limit_do_not_hold_a_decay_up(fitted):
    t = np.linspace(0, 12, 48)
    y = 10 * np.exp(-0.5 * t) + 0.1 * NOISE
    below = -(y < 1).astype(np.int8)
    rate = named(fitted({"t": t}, np.maximum(y, 1), censored=below, template="A*exp(-k*t)"))["k"]
    assert abs(rate.value - 0.5) < 3 * rate.standard_error < 0.03


def test_errors_in_x_give_the_fit_of_orthogonal_distances(fitted):
    true = np.linspace(1, 10, 24)
    x, y = true + 0.6 * NOISE[:24], 0.3 * true**1.5 + 0.3 * NOISE[24:]

    def distances(v):
        return np.r_[(v[0] * v[2:] ** v[1] - y) / 0.3, (v[2:] - x) / 0.6]

    dense = optimize.least_squares(distances, np.r_[0.3, 1.5, true])
    errors = np.sqrt(np.linalg.inv(dense.jac.T @ dense.jac).diagonal())
    stated = {"x_sigma": {"x": np.full(24, 0.6)}, "source": {"sigma": "s"}}
    entry = fitted({"x": x}, y, weights=np.full(24, 0.3**-2), template="a*x**n", **stated).entry()
    np.testing.assert_allclose(entry.formula.constants, dense.x[:2], rtol=2e-3)
    np.testing.assert_allclose(entry.standard_errors, errors[:2], rtol=0.01)


def test_counts_get_the_interval_of_the_likelihood_ratio(fitted):
    x = np.linspace(0.1, 1, 12)
    y = np.random.default_rng(1).poisson(3 * x) * 1.0
    (rate,) = fitted({"x": x}, y, template="k*x", loss="poisson").entry().parameters
    for end in (rate.low, rate.high):
        fall = np.sum(stats.poisson.logpmf(y, rate.value * x) - stats.poisson.logpmf(y, end * x))
        assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), rel=0.01)


def test_small_groups_borrow_from_the_rest(fitted):
    draw = np.random.default_rng(2)
    groups, x = np.repeat(np.arange(60), 2), draw.uniform(0.3, 5, 120)
    slopes = 2 * np.exp(0.15 * draw.normal(size=60))
    y = slopes[groups] * x + 0.7 * draw.normal(size=120)
    formula = fitted({"x": x}, y, {"g": groups}, loss="mse").entry().formula
    found = formula({"x": np.full(60, 3.0), "g": np.arange(60)}) / 3
    alone = np.bincount(groups, x * y) / np.bincount(groups, x * x)
    assert np.std(found - slopes) < 0.9 * np.std(alone - slopes)


def test_a_constant_can_be_held(fitted):
    held = named(fitted({"dose": DOSE}, ROOTS, template="log-logistic", constraints=["bottom = 0"]))
    written = named(fitted({"dose": DOSE}, ROOTS, template="top/(1 + (dose/EC50)**h)"))
    assert held["bottom"][2:4] == (0, 0)
    np.testing.assert_allclose(held["EC50"][-2:], written["EC50"][-2:], rtol=1e-3)


def test_a_quantity_is_endless_only_beyond_a_pole(fitted):
    model = fitted({"dose": DOSE}, ROOTS, template=CURVE)
    near = named(model)["EC50"].value - 0.01
    assert derive(model, f"1/(EC50 - {near})")[0].high == np.inf
    assert 0 <= derive(model, f"(EC50 - {near})**2")[0].low <= 1.0001e-4


def test_a_lopsided_profile_is_followed_to_its_end(fitted):
    x = np.linspace(60, 90, 24)
    y = 2e-3 * x**2.2 + 2.5 * NOISE[:24]
    scale = named(fitted({"x": x}, y, template="a*x**n", loss="mse"))["a"]
    logarithm = named(fitted({"x": x}, y, template="exp(b)*x**n", loss="mse"))["b"]
    np.testing.assert_allclose(scale[-2:], np.exp(logarithm[-2:]), rtol=5e-3)
