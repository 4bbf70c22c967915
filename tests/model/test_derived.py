"""A derived quantity has the interval that it would have as a constant of the template."""

import warnings

import numpy as np
import pandas as pd
import pytest

from dimorph import SymbolicRegressor, load

X = pd.DataFrame({"t": [1.0, 2, 3, 4, 6, 8]})
Y = np.array([7.9, 11.1, 18.2, 15.7, 16.4, 20.3])


def fitted(template, X=X, y=Y, **options):
    return SymbolicRegressor(template=template, loss="mse", random_state=0, **options).fit(X, y)


@pytest.mark.parametrize(
    ("quantity", "direct"),
    [("A*k", "q/k*(1 - exp(-k*t))"), ("A*(1 - exp(-9*k))", "q*(1 - exp(-k*t))/(1 - exp(-9*k))")],
)
def test_on_six_rows_it_is_the_profile_and_near_it_without_them(quantity, direct, tmp_path):
    model = fitted("A*(1 - exp(-k*t))")
    wanted = fitted(direct).constants_.set_index("name").loc["q", ["low", "high"]].astype(float)
    np.testing.assert_allclose(
        model.derive(quantity).loc[0, ["low", "high"]].astype(float), wanted, 2e-3
    )
    model.save(tmp_path / "m.json")
    loaded = load(tmp_path / "m.json")
    with pytest.warns(UserWarning, match="approximate: give derive X and y"):
        rough = loaded.derive(quantity).loc[0, ["low", "high"]].astype(float)
    np.testing.assert_allclose(rough, wanted, 0.25)
    with warnings.catch_warnings(action="error"):
        pd.testing.assert_frame_equal(loaded.derive(quantity, X=X, y=Y), model.derive(quantity))
        pd.testing.assert_frame_equal(loaded.derive("1/k"), model.derive("1/k"))


def test_so_it_is_in_each_group():
    both, y = pd.concat([X.assign(g="a"), X.assign(g="b")]), np.r_[Y, 0.6 * Y[[0, 1, 3, 2, 5, 4]]]
    found = fitted("A*(1 - exp(-k*t))", both, y, constraints=["A by g", "k shared"]).derive("A*k")
    direct = fitted("q/k*(1 - exp(-k*t))", both, y, constraints=["q by g", "k shared"]).constants_
    np.testing.assert_allclose(found[["low", "high"]], direct[["low", "high"]][1:], 2e-3)


def test_beyond_its_domain_a_quantity_has_no_end():
    line = fitted("a + b*t", y=np.array([0.9, 2.3, 3.0, 4.2, 5.9, 8.2]))
    assert line.constants_["low"][0] < 0 < line.constants_["value"][0]
    assert line.derive("log(a)")["low"][0] == -np.inf
    assert line.derive("b/a")["high"][0] == np.inf
