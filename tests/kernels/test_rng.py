"""The generator's source, run as plain Python."""

import numpy as np
import pytest
from scipy import stats

from dimorph.kernels.rng import below, bits, gap, new_state, uniform

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # it wraps on purpose


def test_it_is_splitmix64():
    state = np.array([1234567], np.uint64)
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [int(bits(state)) for _ in published] == published


def test_each_tuple_of_seeds_has_its_own_stream():
    assert len({int(new_state(a, b)[0]) for a in range(30) for b in range(30)}) == 900


def test_draws_are_even():
    state = new_state(0)
    assert stats.kstest([uniform(state) for _ in range(5000)], "uniform").pvalue > 0.001
    counts = np.bincount([below(state, 7) for _ in range(5000)])
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("rate", [0.01, 0.5])
def test_a_gap_counts_the_failures_before_a_success(rate):
    state = new_state(1)
    gaps = np.array([gap(state, rate) for _ in range(5000)])
    assert gaps.mean() == pytest.approx((1 - rate) / rate, rel=0.07)
    assert np.mean(gaps == 0) == pytest.approx(rate, abs=4 * np.sqrt(rate / 5000))
    assert gap(state, 0.0) > 10**15
