"""The kernel and the hierarchy, against dense and obvious versions."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

from dimorph.formula.tree import call, chained, free, leaves, variable
from dimorph.inference.fitting.population import PRICE, marginalized
from dimorph.inference.uncertainty import uncertainty
from dimorph.options import Options
from dimorph.parameters.fitter import Linearization
from dimorph.structure.choice import structure_for
from dimorph.structure.problem import Problem

SIZES = [5, 16, 17, 300]  # within a vector, a whole one, and beyond a block


@pytest.fixture(params=range(3))
def case(request):
    """A fitter and its problem, in which b stands twice, and the residuals for a dense solver."""
    rng = np.random.default_rng(request.param)
    differs = np.array(
        [[True, False, False], [False, True, True], [True, True, False]][request.param]
    )
    groups, x = np.repeat(range(4), SIZES), rng.uniform(0.2, 3, sum(SIZES))
    table = [2.0, 0.7, 1.3] * (1 + differs * rng.uniform(-0.3, 0.3, (4, 3)))

    def law(table):
        a, b, c = table[groups].T
        return a * np.exp(-b * x) + b * x**c

    y = law(table) + 0.01 * rng.normal(size=len(x))
    data = Problem(x[:, None], y, None, ("x",), labels={"g": groups})
    options = Options(template="a*exp(-b*x) + b*x**c", loss="mse")
    space = structure_for(data, options, ("+", "*"))()
    fitter = space.fitter(len(x))
    tree = space.template.filled(
        {}, [free(1.7, name="a"), free(0.9, name="b"), free(1.1, name="c")]
    )
    problem = fitter.problem(fitter.problem(tree, partition=1).regrouped(differs))
    places = np.where(differs, np.arange(12).reshape(4, 3), np.arange(3))
    places = np.unique(places, return_inverse=True)[1].reshape(4, 3)
    start = np.zeros(places.max() + 1)
    start[places] = table
    dense = least_squares(lambda v: law(v[places]) - y, start, "3-point", xtol=1e-14, ftol=1e-14)
    return fitter, problem, dense, places, len(x) * y.var()


def test_it_reaches_the_optimum_of_a_dense_solver(case):
    fitter, problem, dense, places, scale = case
    assert problem.linear == 0b001
    assert problem.solve(100) * scale == pytest.approx(2 * dense.cost, rel=1e-8)
    np.testing.assert_allclose(problem.table, dense.x[places], rtol=1e-5)
    on_rows = fitter.data.values(problem.tree())
    np.testing.assert_allclose(problem.values(), on_rows, rtol=1e-12)


def test_standard_errors_are_those_of_the_dense_covariance(case):
    fitter, problem, dense, places, _ = case
    problem.solve(100)
    known = uncertainty(fitter.fit(problem.tree(), 0), fitter)
    variance = 2 * dense.cost / (fitter.count - len(dense.x))
    wanted = np.sqrt(np.linalg.inv(dense.jac.T @ dense.jac).diagonal() * variance)[places]
    found = np.hypot.reduce([table[2:] for table in known.by_group.values()], axis=1).T
    np.testing.assert_allclose(found, wanted[:, problem.differs], rtol=1e-3)
    shared = np.hypot.reduce(known.table[2:])[[0, 1, 3]]
    np.testing.assert_allclose(shared[~problem.differs], wanted[0, ~problem.differs], rtol=1e-3)


def test_a_linear_model_keeps_every_promise(case):
    rng, work = np.random.default_rng(0), case[1].work
    design, y = rng.normal(size=(5, 20, 3)), rng.normal(size=(5, 20))
    table = rng.normal(size=(5, 3))
    residuals = y - np.einsum("grk,gk->gr", design, table)
    columns = np.concatenate([design * np.abs(table)[:, None], residuals[..., None]], axis=2)
    linearization = Linearization(work, columns.mT @ columns, table, 100, 0.0)
    for mask in range(8):
        blocks = [
            design[..., k, None] * (np.eye(5)[:, None] if mask >> k & 1 else 1) for k in range(3)
        ]
        dense = np.concatenate(blocks, axis=2).reshape(100, -1)
        wanted = np.linalg.lstsq(dense, y.ravel())[1][0]
        assert linearization.error(mask) == pytest.approx(wanted, rel=1e-6)


@np.errstate(all="ignore")  # as in a search
def test_the_cost_of_differing_is_close_to_the_integral_at_the_best_width():
    values, error = np.random.default_rng(0).normal(0, 1, (40, 1)), 0.3
    _, cost = marginalized((values[:, :, None] / error) ** 2, values, np.array([True]))
    densities = [
        multivariate_normal.logpdf(
            values[:, 0] - values.mean(), cov=(error**2 + width**2) * np.eye(40)
        )
        for width in np.linspace(0.3, 2, 200)
    ]
    at_the_fit = -20 * np.log(2 * np.pi * error**2)
    assert cost - PRICE == pytest.approx(at_the_fit - max(densities), abs=0.2)


def test_constants_may_differ_by_different_columns():
    rng = np.random.default_rng(0)
    wool, tension, x = rng.integers(2, size=90), rng.integers(3, size=90), rng.uniform(1, 2, 90)
    design = np.c_[np.eye(2)[wool] * x[:, None], np.eye(3)[tension], x**2]
    y = design @ [1, 2, 3, 5, 4, 0.7] + 0.1 * rng.normal(size=90)
    best, (squares,), *_ = np.linalg.lstsq(design, y)
    data = Problem(x[:, None], y, None, ("x",), labels={"wool": wool, "tension": tension})
    fitter = structure_for(data, Options(loss="mse"), ("+", "*", "square"))().fitter(90)
    a, b = free(1).in_groups(best[:2], 1), free(1).in_groups(best[2:5], 2)
    terms = call("*", a, variable(0)), b, call("*", free(0.1), call("square", variable(0)))
    fit = fitter.fit(chained("+", terms))
    assert fit.parameters == 6 and fit.error * 90 * y.var() == pytest.approx(squares)
    np.testing.assert_allclose(fitter.values(fit.tree), fitter.data.values(fit.tree))
    known = uncertainty(fit, fitter)
    found = np.hypot.reduce(
        np.hstack([known.by_group[c][2:] for c in leaves(fit.tree)[:2]]), axis=0
    )
    wanted = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 84)
    np.testing.assert_allclose([*found, np.hypot.reduce(known.table[2:, -1])], wanted, rtol=1e-4)
