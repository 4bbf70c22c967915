"""The kernels and the model of the cost, against NumPy."""

from unittest import mock

import numpy as np
import pytest

from dimorph import Formula, Search
from dimorph.blackbox.genes import round_tree
from dimorph.blackbox.history import History
from dimorph.blackbox.surrogate import fit_quadratic
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import free
from dimorph.kernels.lsq.surrogate import Surrogate


def misfit(model, behaviour):
    matrix = np.diag(model.scale) + model.left.T @ model.right
    return np.sum((matrix @ behaviour - model.target) ** 2)


def breeder_of(outputs):
    ranges = {"x": (0.5, 2), "y": (-1, 1)}
    return Search(["x", "y"], list("abc"[:outputs]), ranges=ranges, random_state=0)._breeding


def behaviour_of(breeder, trees):
    return np.concatenate([evaluate(tree, breeder.space.probes) for tree in trees])


def bred(breeder, model, parents, matings, rng):
    """The child as the kernel leaves it, and its predicted misfit."""
    breeder.matings, breeder.rng = matings, rng
    with mock.patch.object(breeder, "rounded", return_value=None) as rounded:
        breeder.set_parents(parents)
        breeder.child(model, 0.01, 0.2, 0)
    (chosen,) = rounded.call_args.args[0]
    return breeder.space.genome.read(chosen), chosen["error"]


def model_of(behaviour, rng):
    scale, (left, right) = (
        rng.uniform(1, 3, len(behaviour)),
        rng.normal(size=(2, 3, len(behaviour))),
    )
    return Surrogate(scale, left, right, scale * behaviour + left.T @ right @ behaviour)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_childs_promise_is_its_misfit(outputs):
    breeder, rng = breeder_of(outputs), np.random.default_rng(0)
    for _ in range(30):
        model = model_of(rng.normal(1, 0.2, outputs * breeder.space.probes.shape[1]), rng)
        trees, predicted = bred(breeder, model, [], 20, rng)
        behaviour = behaviour_of(breeder, trees)
        assert predicted == pytest.approx(misfit(model, behaviour), rel=1e-5)
        np.testing.assert_allclose(
            breeder.space.examine(trees).behaviour.ravel(), behaviour, 1e-9, 1e-9
        )


def test_inner_constants_are_fitted_and_idle_terms_dropped():
    breeder = breeder_of(1)
    start, law = map(Formula.parse, ("exp(-1*x)*y + x", "4*exp(-1.6*x)*y"))
    parents = [breeder.space.genome.write([start.tree])]
    model = model_of(100 * behaviour_of(breeder, [law.tree]), np.random.default_rng(0))
    (tree,), predicted = bred(breeder, model, parents, 1, np.random.default_rng(0))
    assert predicted < 0.1 < misfit(model, behaviour_of(breeder, [start.tree]))
    assert Formula(tree, law.variables).constants == pytest.approx((400, -1.6), rel=1e-3)


def test_the_surrogate_points_to_the_bottom_of_a_quadratic():
    rng = np.random.default_rng(0)
    basis, senses = rng.normal(size=(3, 32)), rng.normal(size=(3, 32))
    behaviours = 5 + (rng.normal(size=(40, 3)) + 2) @ basis
    errors = (behaviours - 5) @ senses.T
    order = np.argsort(costs := (errors**2).sum(axis=1))
    model = fit_quadratic(behaviours[order, None], costs[order], 0.0)
    bottom = np.linalg.solve(np.diag(model.scale) + model.left.T @ model.right, model.target)
    assert np.sum((senses @ (bottom - 5)) ** 2) < 0.3 * costs.min()


def test_the_best_runs_outlast_the_memory():
    history, individual = History(False), breeder_of(1).space.examine([Formula.parse("x").tree])
    for cost in range(1000):
        history.add("add", {}, individual.values, individual)
        history.close(history.trials[-1], cost, None)
    costs = set(history.arrays()[1])
    assert {0, 7, 999} <= costs and 8 not in costs
    assert len(costs) == 160 and not history.open


def rounded(value, tolerance):
    return round_tree(free(value), tolerance).value


def test_rounding():
    assert [rounded(9.8103, t) for t in (0, 1e-6, 1e-3, 0.05)] == [9.8103, 9.8103, 9.81, 10]
    rng = np.random.default_rng(0)
    for value, tolerance in zip(10 ** rng.uniform(-30, 30, 500), rng.random(500) ** 9, strict=True):
        assert (
            abs(rounded(float(-value), tolerance / 10) + value) <= (tolerance / 9 + 1e-15) * value
        )
