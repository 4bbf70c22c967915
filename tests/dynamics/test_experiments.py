"""Experiments as they are really run: hidden states, replicates, doses, runs and stiffness."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import least_squares

import dimorph
from dimorph import DynamicsRegressor, InputError

SIR = "dS/dt = -b*S*I/763; dI/dt = b*S*I/763 - g*I; S(0) = 762"


def fit(t, states, inputs=None, **options):
    given = {"random_state": 0, "n_jobs": 1, "max_evaluations": 600} | options
    return DynamicsRegressor(**given).fit(t, states, inputs)


def noisy(values, share, seed=0):
    return values * np.random.default_rng(seed).normal(1, share, np.shape(values))


def named(system):
    return system.constants_.set_index("name")


def assert_near(system, **true):
    found = named(system).loc[[*true]]
    assert (abs(found.value - [*true.values()]) < 4 * found.standard_error).all(), found


@pytest.fixture(scope="module")
def epidemic(path_of):
    def infected(b, g, first):
        rates = lambda t, s: (-b * s[0] * s[1] / 763, b * s[0] * s[1] / 763 - g * s[1])  # noqa: E731
        return path_of(rates, [762, first], t)[:, 1]

    t = np.arange(15.0)
    counts = infected(1.7, 0.45, 1) + np.random.default_rng(0).normal(0, 9, 15)
    return t, pd.DataFrame({"I": counts}), infected


def test_a_hidden_state_gets_the_optimum_of_least_squares_and_its_errors(epidemic, tmp_path):
    t, frame, infected = epidemic
    best = least_squares(lambda p: infected(*p, 1) - frame.I, [1.7, 0.45], diff_step=1e-6)
    errors = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal() * 2 * best.cost / 13)
    fit(t, frame, template=SIR + "; I(0) = 1").save(tmp_path / "model.json")
    system = dimorph.load(tmp_path / "model.json")
    found = system.constants_
    assert found.value.tolist() == pytest.approx(best.x, rel=0.002)
    assert found.standard_error.tolist() == pytest.approx(errors, rel=0.05)
    assert (found.high - found.low).tolist() == pytest.approx(2 * 2.16 * errors, rel=0.1)
    assert system.states_ == ["I", "S"] and system.starts_.tolist() == [[1, 762]]
    assert system.simulate(system.starts_[0], t)[:, 0] == pytest.approx(infected(*best.x, 1), abs=2)
    (ratio,) = system.derive("b/g").itertuples()
    assert ratio.value == pytest.approx(best.x[0] / best.x[1], rel=0.003)
    assert ratio.low < ratio.value < ratio.high < 1.15 * ratio.low


def test_a_band_allows_for_a_fitted_start_that_makes_up_for_a_constant(epidemic):
    t, frame, infected = epidemic
    system = fit(t, frame, template=SIR)
    low, high = system.simulate_interval(system.starts_[0], t, level=0.99, noise=False)
    true = infected(1.7, 0.45, 1)
    assert ((low[:, 0] < true) & (true < high[:, 0]))[4:].all() and (high - low)[:, 0].max() < 60
    low, high = system.simulate_interval(system.starts_[0], t, level=0.9)
    assert np.median((high - low)[:, 0]) == pytest.approx(2 * 1.645 * 9, rel=0.4)


def test_counts_of_an_epidemic_with_no_template_fit_or_are_said_not_to(epidemic, recwarn):
    t, frame, _ = epidemic
    system = fit(t, frame, max_evaluations=30_000)
    if system.fits_:
        path = system.simulate(system.starts_[0], t)[:, 0]
        assert np.var(path - frame.I) < 0.05 * frame.I.var()
    else:
        assert "Nothing fits" in str(recwarn.pop().message)


def test_a_reading_may_be_a_formula_of_hidden_states():
    t = np.linspace(0.5, 12, 30)  # the starts hold at 0
    b = 2 * 0.9 / (0.9 - 0.23) * (np.exp(-0.23 * t) - np.exp(-0.9 * t))
    frame = pd.DataFrame({"absorbance": noisy(1.3 * b + 0.11, 0.005)})
    template = "A' = -k*A; B' = k*A - m*B; absorbance = e*B + blank; A(0) = 2; B(0) = 0"
    system = fit(t, frame, template=template, constraints=["k > 0.5"])
    assert_near(system, k=0.9, m=0.23, e=1.3, blank=0.11)
    path = system.simulate(system.starts_[0], t)
    assert path[:, 0] == pytest.approx(frame.absorbance, abs=0.03)
    assert path[:, 2] == pytest.approx(b, rel=0.03)


@pytest.mark.parametrize("template", [None, "d2x/dt2 = f(x, dx/dt)", "x'' = -w*sin(x) - c*x'"])
def test_an_angle_alone_gets_an_equation_of_second_order(path_of, template):
    t = np.linspace(0, 15, 120)
    path = path_of(lambda t, s: (s[1], -2.3 * np.sin(s[0]) - 0.17 * s[1]), [2.0, 0.0], t)
    angle = path[:, 0] + np.random.default_rng(0).normal(0, 0.01, len(t))
    system = fit(t, pd.DataFrame({"x": angle}), template=template)
    assert system.states_ == ["x", "dx/dt"]
    assert system.simulate(system.starts_[0], t) == pytest.approx(path, abs=0.1)


def test_replicates():
    t = np.repeat(np.linspace(0, 10, 12), 2)
    system = fit(t, noisy(5 * np.exp(-0.31 * t), 0.03))
    assert system.predict([1.0, 4.0])[:, 0] == pytest.approx([-0.31, -1.24], rel=0.03)
    assert system.simulate([5], t)[:, 0] == pytest.approx(5 * np.exp(-0.31 * t), rel=0.06)


@pytest.fixture(scope="module")
def isomers():
    """A gives B and C, and C gives D."""
    t = np.array([0, 1, 3, 5, 8, 11, 15, 23, 36]) * 1e3
    matrix = np.array([[-9, 0, 0, 0], [6, 0, 0, 0], [3, 0, -25, 0], [0, 0, 25, 0]]) * 1e-5
    exact = np.array([expm(matrix * time)[:, 0] * 100 for time in t])
    shares = noisy(exact, 0.02)
    return t, pd.DataFrame(100 * shares / shares.sum(axis=1)[:, None], columns=[*"ABCD"])


def test_starts_can_be_fixed(isomers):
    template = "A' = -(p + q)*A; B' = p*A; C' = q*A - r*C; D' = r*C"
    system = fit(*isomers, template=f"{template}; A(0) = 100; B(0) = 0; C(0) = 0; D(0) = 0")
    assert system.starts_.tolist() == [[100, 0, 0, 0]]
    assert_near(system, p=6e-5, q=3e-5, r=25e-5)


def test_a_sum_that_the_data_keep_is_kept(isomers):
    system = fit(*isomers)
    assert system.conserved_ == ["A + B + C + D", "2*A + 3*B"]  # B gets two thirds of A
    anywhere = np.random.default_rng(0).uniform(0, 100, (5, 4))
    assert system.predict(anywhere).sum(axis=1) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("unit", "conserved"), [("g", ["A + B"]), ("mL", [])])
def test_a_conserved_sum_adds_only_like_units(unit, conserved):
    t = np.linspace(0, 6, 80)
    left = 5 * np.exp(-0.63 * t)
    frame = pd.DataFrame(noisy(np.c_[left, 6 - left], 0.005), columns=["A", "B"])
    system = fit(t, frame, units={"A": "g", "B": unit, "t": "s"})
    assert system.conserved_ == conserved
    assert system.predict([[2.0, 4.0]])[0] == pytest.approx([-1.26, 1.26], rel=0.02)


@pytest.fixture(scope="module")
def dosed():
    t = np.linspace(0, 24, 50)
    exact = 10 * np.exp(-0.3 * t) + 8 * np.exp(-0.3 * (t - 12)) * (t >= 12)
    return t, pd.DataFrame({"C": noisy(exact, 0.02)}), exact


def test_a_jump_is_named_and_not_fitted(dosed):
    t, frame, _ = dosed
    with pytest.warns(UserWarning, match=r"jump: C by \+7.\d+ at t = 12.2"):
        system = fit(t, frame, max_evaluations=30_000)
    assert system.formulas_[0].size == 3 and len(system.starts_) == len(system.jumps_) == 1
    assert system.predict([1.0])[0, 0] == pytest.approx(-0.3, rel=0.02)


def test_a_dose_at_a_time_or_from_a_column(dosed):
    t, frame, exact = dosed
    system = fit(t, frame, template="dC/dt = -k*C; C(12) += D")
    assert_near(system, k=0.3, D=8)
    assert system.simulate([10], t)[:, 0] == pytest.approx(exact, rel=0.03)

    t, levels = np.r_[t[:25], 12, t[25:]], np.r_[frame.C[:25], np.nan, frame.C[25:]]
    doses = pd.DataFrame({"dose": np.select([t == 0, t == 12], [20, 16], np.nan)})
    system = fit(t, pd.DataFrame({"C": levels}), doses, template="C(0) = 0; C += dose/V")
    assert_near(system, V=2)
    assert system.starts_[0] == pytest.approx([0], abs=1e-9) and system.formulas_[0].size == 3
    assert np.delete(system.simulate([0], t, doses), 25) == pytest.approx(exact, rel=0.03)


def test_an_input_that_is_constant_but_for_jumps_is_held():
    t = np.arange(40.0)
    heat, exact = np.where((t >= 5) & (t < 22), 3.0, 1.0), [1.0]
    for u in heat[:-1]:
        exact.append(u + (exact[-1] - u) * np.exp(-1 / 2.7))
    system = fit(t, pd.Series(noisy(exact, 0.003), name="T"), heat, template="(u0 - T)/lag")
    assert_near(system, lag=2.7)
    assert system.simulate([1], t, heat)[:, 0] == pytest.approx(exact, rel=0.003)


def test_a_template_has_constants_by_run():
    t, rng = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]), np.random.default_rng(0)
    rates = np.exp(rng.normal(0.3, 0.5, 6))
    curves = [8 * k / (k - 0.09) * (np.exp(-0.09 * t) - np.exp(-k * t)) for k in rates]
    runs = [pd.DataFrame({"C": curve + rng.normal(0, 0.1, len(t))}) for curve in curves]
    template = "dA/dt = -ka*A; dC/dt = ka*A/V - ke*C; A(0) = 4; C(0) = 0"
    system = fit(t, runs, template=template, constraints=["ke < 0.3"])
    found = named(system)
    assert found.loc["ka"].value.tolist() == pytest.approx(rates, rel=0.15)
    assert_near(system, V=0.5, ke=0.09)
    assert system.simulate([0, 4], t, run=3)[:, 0] == pytest.approx(curves[3], abs=0.3)
    assert len(system.derive("log(2)/ka")) == 6
    told = fit(t, runs, template=template, constraints=["ka shared", "V by run"])
    assert told.constants_.name.tolist() == ["ka", *"VVVVVV", "ke"]


def test_a_hidden_state_passes_its_unit_on_to_the_constants():
    t = np.array([0, 0.5, 1, 2, 4, 7, 12, 24])
    levels = pd.DataFrame({"C": noisy(9 * (np.exp(-0.1 * t) - np.exp(-0.7 * t)), 0.01)})
    given = t, levels, pd.DataFrame({"dose": [4.0] * 8})
    units = {"C": "mg/L", "t": "h", "dose": "mg"}
    template = "dA/dt = -ka*A; dC/dt = ka*A/V - ke*C; A(0) = dose; C(0) = 0"
    found = fit(*given, template=template, units=units).constants_.unit.str.lower()
    assert found.tolist() == ["1/h", "l", "1/h"]
    with pytest.raises(InputError, match="only a named constant can carry a unit"):
        fit(*given, template="dC/dt = -C", units=units)


def test_a_law_is_found_with_a_constant_by_run():
    t, rates = np.linspace(0, 1, 13), np.linspace(0.25, 0.55, 8)
    exact = [1 / (1 / 0.9 - rate * t) for rate in rates]
    runs = [noisy(path, 0.002, seed) for seed, path in enumerate(exact)]
    system = fit([t] * 8, runs)
    slopes = [system.formulas_[0].in_group(run)([1.2]) for run in range(8)]
    assert np.ravel(slopes) == pytest.approx(rates * 1.44, rel=0.05)
    assert system.simulate(system.starts_[5], t)[:, 0] == pytest.approx(exact[5], rel=0.01)


def test_a_rate_that_changes_in_time_gives_no_sure_law_of_the_state():
    t = np.linspace(0, 10, 100)
    decay = 10 * np.exp(-0.15 * np.minimum(t, 4.3) - 0.6 * np.maximum(t - 4.3, 0))
    assert fit(t, noisy(decay, 0.01), max_evaluations=30_000).rivals_.probability[0] < 0.8


def test_clean_runs_give_their_law_or_a_low_probability(path_of):
    def growth(t, s):
        return np.array([1, -2.2]) * 0.8 * s[0] * s[1] / (0.6 + s[1] + s[1] ** 2 / 7)

    t = np.linspace(0, 10, 40)
    runs = [path_of(growth, start, t) for start in ([0.1, 9], [0.2, 4], [0.05, 14])]
    system = fit(t, runs, max_evaluations=400)
    if system.rivals_.probability[0] > 0.5:
        assert system.predict([[3.0, 30.0]])[0] == pytest.approx(growth(0, [3, 30]), rel=0.01)


@pytest.mark.parametrize(("columns", "noise"), [("ABC", 0.0), ("ABC", 0.01)])
def test_robertsons_reactions(columns, noise):
    def rates(t, s):
        first, second, third = 0.04 * s[0], 3e7 * s[1] ** 2, 1e4 * s[1] * s[2]
        return third - first, first - second - third, second

    t = np.r_[0, np.geomspace(1e-4, 1e5, 40)]
    exact = solve_ivp(rates, t[[0, -1]], [1, 0, 0], "Radau", t, rtol=1e-9, atol=1e-14).y.T
    frame = pd.DataFrame(noisy(exact, noise), columns=[*"ABC"])[[*columns]]
    system = fit(t, frame, template="A' = c*B*C - a*A; B' = a*A - c*B*C - b*B**2; C' = b*B**2")
    assert named(system).value[[*"abc"]].tolist() == pytest.approx([0.04, 3e7, 1e4], rel=0.05)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("di/dt = -k*i", "did you mean 'I'"),
        ("I' = -k*I; Z(0) = 1", "no equation for the rate of Z"),
        ("I' = -k*I; I += 5", "a dose needs a time or an input"),
        ("I' = -k*I; I(0) = 2*I", "a start is made of"),
        ("I' = -k*I; I(3) = 2", "a run starts at 0"),
        ("I' = -k*I; I(1.2.3) = 2", "starts with one of"),
        ("I' = Z; Z' = 1; I(0) = 1; Z(-1) = 1", "at one time"),
        ("Z' = -k*Z; I = f(Z)", "only a rate"),
    ],
)
def test_a_wrong_template_names_its_cause(epidemic, template, cause):
    with pytest.raises(InputError, match=cause):
        fit(*epidemic[:2], template=template)


def test_states_that_start_at_zero_may_be_tiny():
    t = np.linspace(0, 10, 20)
    exact = 3e-14 * (1 - np.exp(-0.4 * t))
    system = fit(t, pd.DataFrame({"C": noisy(exact, 0.002)}), template="C' = a - k*C; C(0) = 0")
    assert system.simulate([0], t)[:, 0] / 1e-14 == pytest.approx(exact / 1e-14, rel=0.01)
