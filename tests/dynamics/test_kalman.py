"""The filter, against the dense Gaussian of a linear system and against SciPy's integrator."""

import numpy as np
import pytest
from scipy.linalg import expm

from dimorph import Formula
from dimorph.dynamics.fitting import fitted
from dimorph.dynamics.likelihood import VARIANCE_COSTS, KalmanFilter
from dimorph.dynamics.series import Series, names_for
from dimorph.dynamics.space import UNKNOWNS, SystemSpace
from dimorph.formula.tree import call
from dimorph.kernels import integration
from dimorph.options import Options

NAMES = names_for(["x", "y"])


def prepared(runs, *texts, names=NAMES):
    series = Series.of(names, runs)
    space = SystemSpace(series, Options(max_size=50), "")
    trees = [Formula.parse(text, names.variables).tree for text in texts]
    return KalmanFilter(space, space.series), call(UNKNOWNS, *trees)


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_system_gives_its_dense_gaussian(seed):
    rng, n, matrix = np.random.default_rng(seed), 14, np.array([[-0.31, 1.1], [-0.7, 0.0]])
    t = np.cumsum(rng.uniform(0.02, 0.1, n))
    y = np.array([expm(matrix * time) @ [1.0, 2.0] for time in t]) + rng.normal(0, 0.05, (n, 2))
    y[rng.choice(n, 4, replace=False), [0, 1, 0, 1]] = np.nan
    kalman, candidate = prepared([(t, y)], "1.1*y - 0.31*x", "-0.7*x")
    noise = np.array([[0.01, 0, 0.02, 0], [0.02, 0, 0.005, 0]])
    found = kalman.filtered(candidate, noise)

    # Each state is a sum of the pushes before it, carried on by the flow.
    flow = np.block([[expm(matrix * (a - b)) * (a >= b) for b in t] for a in t])
    pushes = np.zeros((2 * n, 2 * n))
    pushes[:2, :2] = np.diag(kalman.data.spans**2)
    for k, gap in enumerate(np.diff(t), 1):
        half = (expm(matrix * gap) + np.eye(2)) / 2
        pushes[2 * k : 2 * k + 2, 2 * k : 2 * k + 2] = half * noise[:, 2] * gap @ half.T
    mean, read = flow[:, :2] @ kalman.data.guesses[0], np.isfinite(y.ravel())
    states = flow @ pushes @ flow.T
    readings = (states + np.diag(np.tile(noise[:, 0], n)))[np.ix_(read, read)]
    errors, root = (y.ravel() - mean)[read], np.linalg.cholesky(readings)
    white = np.linalg.solve(root, errors)

    cost = found.misfit - np.sum(VARIANCE_COSTS * np.log1p(noise * found.scores[1]))
    assert cost == pytest.approx(white @ white / 2 + np.log(root.diagonal()).sum(), abs=1e-4)
    assert found.errors[read] == pytest.approx(white, abs=1e-4)
    smoothed = mean + states[:, read] @ np.linalg.solve(readings, errors)
    assert found.path.ravel() == pytest.approx(smoothed, abs=1e-5)
    given = rng.normal(size=(n, 2, 3))
    expected = np.linalg.solve(root, (flow @ given.reshape(-1, 3))[read])
    assert found.whitened(given)[read] == pytest.approx(expected, abs=1e-3)

    for j, part in np.argwhere(noise):  # the slope in each variance
        more = noise.copy()
        more[j, part] *= 1.001
        other = kalman.filtered(candidate, more)
        rise = other.misfit - np.sum(VARIANCE_COSTS * np.log1p(more * other.scores[1])) - cost
        slope = (found.scores[1] - found.scores[0])[j, part] / 2
        assert rise == pytest.approx(slope * noise[j, part] / 1000, rel=0.02, abs=1e-6)


def test_paths_and_their_slopes_agree_with_scipy(path_of):
    t, names = np.linspace(0, 6, 13), names_for(["x", "y"], ["u"])
    u = np.cos(t)

    def exact(damping):
        def rates(time, s):
            return s[1], np.interp(time, t, u) - np.sin(s[0]) - damping * s[1]

        return path_of(rates, [2.0, 0.0], t)

    runs = [(t, np.c_[exact(0.3), u])] * 2
    kalman, candidate = prepared(runs, "y", "u - sin(x) - 0.3*y", names=names)
    simulated = kalman.filtered(candidate, np.array([[1e-16, 0, 0, 0]] * 2)).simulated
    assert simulated == pytest.approx(np.vstack([exact(0.3)] * 2), abs=1e-6)
    slopes = kalman.filtered(candidate, np.array([[1e-10, 0, 0, 0]] * 2)).trace.slopes
    assert slopes[1, :, 2] == pytest.approx((exact(0.3003) - exact(0.3))[1] * 1000, rel=0.01)


@pytest.mark.parametrize("rate", ["1.1*exp(exp(9.1*x))", "log(-1.1 - x**2)"])
def test_an_exploding_or_undefined_system_has_no_fit(rate):
    t = np.linspace(0, 5, 30)
    kalman, candidate = prepared([(t, np.c_[2 + np.sin(t), np.cos(t)])], rate, "-x")
    with np.errstate(all="ignore"):
        assert fitted(kalman, candidate, kalman.first_variances).length == np.inf


@pytest.mark.parametrize("speed", [3.1e2, 3.1e5, 3.1e9])
def test_a_stiff_path_and_its_slopes_agree_with_the_matrix_exponential(speed):
    def exact(slow):
        return np.array([expm(np.array([[-speed, speed], [-slow, 0]]) * u) @ [1, 1] for u in t])

    t = np.linspace(0, 5, 11)
    kalman, candidate = prepared([(t, exact(0.7))], f"{speed}*(y - x)", "-0.7*x")
    found = kalman.filtered(candidate, np.array([[1e-10, 0, 0, 0]] * 2))
    assert found.simulated == pytest.approx(exact(0.7), abs=2e-5)
    assert found.trace.slopes[1, :, 3] == pytest.approx(
        (exact(0.7007) - exact(0.7))[1] * 1e3, rel=0.01
    )


def test_the_implicit_method_has_order_three():
    """The conditions of Hairer and Wanner (1996, table IV.7.1)."""
    alpha, weights = np.array(integration._IMPLICIT[:4]), np.array(integration._IMPLICIT[4])
    beta, one = alpha + integration._GAMMAS, np.ones(4)
    sums = [one, beta @ one, (alpha @ one) ** 2, beta @ beta @ one]
    assert np.array(sums) @ weights == pytest.approx([1, 1 / 2, 1 / 3, 1 / 6], abs=1e-13)
