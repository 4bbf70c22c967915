"""Several outputs under one template."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

from dimorph import InputError, SymbolicRegressor, load

rng = np.random.default_rng(0)
t = np.linspace(0.1, 5, 60)
X = pd.DataFrame({"t [s]": t})
NOISE = np.array([0.02, 30.0])
TEMPLATE = "A = a*exp(-k*t); B = b*(1 - exp(-k*t))"


def outputs(a, k, b):
    return np.c_[a * np.exp(-k * t), b * (1 - np.exp(-k * t))]


Y = pd.DataFrame(
    outputs(2.2, 0.73, 900) + rng.normal(0, NOISE, (60, 2)), columns=["A [m]", "B [g]"]
)


def test_a_shared_constant_is_fitted_to_all_outputs_each_by_its_noise(tmp_path):
    given = {"template": TEMPLATE, "units": True, "loss": "mse", "random_state": 0}
    SymbolicRegressor(**given).fit(X, Y).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    best = least_squares(lambda p: ((outputs(*p) - Y.to_numpy()) / NOISE).ravel(), [2, 1, 900])
    errors = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal())
    first, second = (one.constants_.set_index("name") for one in model.estimators_)
    assert first.loc["k"].equals(second.loc["k"])
    found = pd.concat([first, second.loc[["b"]]])
    assert (np.abs(found.value - best.x) < 0.5 * errors).all()
    assert found.standard_error.tolist() == pytest.approx(errors, rel=0.25)
    assert found.unit.tolist() == ["m", "1/s", "g"]
    low, high = model.predict_interval(X, 0.9)
    assert np.median(high - low, axis=0) == pytest.approx(2 * 1.645 * NOISE, rel=0.25)


def test_a_shared_function_with_groups_and_resuming():
    frame = pd.DataFrame({"x": np.tile(t, 2), "site": np.repeat(["p", "q"], 60)})
    law, gain = frame.x / (1 + frame.x), np.where(frame.site == "p", 3.3, 5.7)
    y = pd.DataFrame({"u": law, "v": gain * law}) + rng.normal(0, 0.003, (120, 2))
    template = {"u": "f(x)", "v": "g*f(x)"}
    model = SymbolicRegressor(template=template, max_evaluations=20_000, random_state=0)
    before = model.fit(frame, y).n_evaluations_
    predicted = model.set_params(warm_start=True).fit(frame, y).predict(frame)
    assert predicted[:, 1] / predicted[:, 0] == pytest.approx(gain, rel=0.01)
    assert predicted[:, 0] == pytest.approx(law, abs=0.01) and model.n_evaluations_ > before


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"template": "A = a*t"}, "one equation for each"),
        ({"template": "A = a*t; A = b*t"}, "one equation for each"),
        ({"template": TEMPLATE, "constraints": ["A > 0"]}, "no limit on just one"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(InputError, match=cause):
        SymbolicRegressor(**given).fit(X, Y)
