"""Thresholds against a slow search, and rewritten switches against their values."""

import numpy as np
import pytest

from dimorph import Formula
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import size
from dimorph.inference.fitting.thresholds import Profile
from dimorph.inference.joining import Joiner

X = np.random.default_rng(0).uniform([[1], [-2], [1]], [[100], [2], [3]], (3, 400))


def parsed(text):
    return Formula.parse(text, ("a", "b", "c")).tree


@pytest.mark.parametrize("ties_below", [True, False])
def test_a_threshold_costs_no_more_than_the_best_of_all_places(ties_below):
    rng = np.random.default_rng(0)
    for digits in [0, 1, 12] * 20:
        values, (below, above) = rng.normal(0, 3, 30).round(digits), rng.exponential(1, (2, 30))
        least = min(np.where(values <= t, below, above).sum() for t in np.unique(values)[:-1])
        best = Profile(values, below, above).best(ties_below)
        lower = values <= best if ties_below else values < best
        assert np.where(lower, below, above).sum() <= least * (1 + 0.5 / 30) + 1e-12


def test_a_sure_threshold_is_short():
    values = np.array([1.0, 2.07, 2.31, 9.0])
    profile = Profile(values, 1.0 * (values > 2.2), 1.0 * (values < 2.2))
    assert profile.best() == 2.2


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("24/min(48, a)", "max(0.5, 24/a)"),
        ("3*a + 10 - abs(a - 30)", "min(4*a - 20, 2*a + 40)"),
        ("c*max(2*b - 1, max(0, -2*b - 1))", "2*c*max(0, abs(b) - 0.5)"),
        ("c*(3 + tanh(1e5*b))", "c*where(b > 0, 4, 2)"),
        ("where(b > 0, b + 2, b - 2)", "b + 2*sign(b)"),
        ("where(b < 0, -c*b**2, c*b**2)", "b*c*abs(b)"),
        ("min(a*b, 40*b)", "min(a*b, 40*b)"),  # b may be negative, so it stays inside
    ],
)
def test_a_switch_is_restated_as_the_same_function_and_plainly(text, plain):
    tree = parsed(text)
    restated = [*Joiner(X, [0, 1, 2], OPERATORS, {0, 2}).restated(tree)]
    same = [other for other in restated if np.allclose(evaluate(other, X), evaluate(tree, X))]
    assert min(map(size, same)) <= size(parsed(plain))
