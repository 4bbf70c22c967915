import numpy as np
import pytest

from dimorph import Formula
from dimorph.model.simulation import Simulation


def path(texts, start, t):
    rates = [Formula.parse(text, ["x", "v"][: len(texts)]).tree for text in texts]
    t, start = np.array(t, float), np.array(start, float)
    return Simulation(rates, 0, start, np.zeros(0), np.where(start, abs(start), 1.0)).path(
        t, np.zeros((len(t), 0))
    )


def test_hundreds_of_periods_between_two_times():
    assert path(["v", "-4*x"], [1, 0], [0, 1000])[1, 0] == pytest.approx(np.cos(2000), abs=1e-5)


@pytest.mark.parametrize("rate", ["-sign(x)", "where(x > 0, -1, 1)", "1 - 2*(x >= 0)", "-x/abs(x)"])
def test_a_path_slides_along_a_jump(rate):
    assert path([rate], [1], [0, 0.5, 2, 1000])[:, 0] == pytest.approx([1, 0.5, 0, 0], abs=1e-7)


def test_dry_friction_stops_an_oscillator():
    """Each half swing takes π, and ends 0.6 nearer to the middle."""
    found = path(["v", "-x - 0.3*sign(v)"], [2, 0], np.pi * np.array([0, 1, 2, 3, 50]))
    assert found[:, 0] == pytest.approx([2, -1.4, 0.8, -0.2, -0.2], abs=1e-4)


def test_a_side_that_is_not_taken_needs_no_value():
    found = path(["where(x > 0, -sqrt(x), 0)"], [1], [0, 1, 5])
    assert found[:, 0] == pytest.approx([1, 0.25, 0], abs=1e-6)
