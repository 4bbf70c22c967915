"""A constant keeps its identity, whatever its value."""

import pickle

import numpy as np
import pytest
from pydantic import TypeAdapter

from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.serialization import Tree
from dimorph.formula.text import to_text
from dimorph.formula.tree import call, exact, free, held, leaves, opened, variable
from dimorph.inference.dataset import Dataset
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.kernels.expr.karva import level_order, with_constants

X = variable(0)
KINDS = [
    free(1),
    free(2),
    held(1),
    held(9.81),
    free(1, name="k", low=0.0, unit="1/s"),
    free(2, tie=3),
    free(1).in_groups([1, 2.5], partition=1),
]


def trees_with(leaf):
    choice = call("where", call(">", X, exact(3)), leaf, X)
    return [call("*", leaf, X), call("pow", X, leaf), call("sin", call("+", X, leaf)), choice]


@pytest.mark.parametrize("leaf", KINDS)
def test_it_survives_algebra_karva_checkpoints_and_pickling(leaf):
    saved = TypeAdapter(Tree)
    for tree in trees_with(leaf):
        assert leaf in leaves(simplify(tree))
        assert with_constants(level_order(tree), {}) == tree == pickle.loads(pickle.dumps(tree))
        assert saved.validate_json(saved.dump_json(tree), context={"columns": 1}) == tree


def test_what_is_computed_from_a_free_constant_is_free():
    product = simplify(call("*", exact(5), call("*", free(0.4), X)))
    assert product == call("*", free(2), X)
    assert simplify(call("*", exact(0.5), call("*", exact(2), X))) == X
    assert to_text(simplify(call("/", call("*", free(0.3), X), free(0.3))), ["x"]) == "x"


def test_equal_values_are_two_parameters_and_one_name_is_one():
    tree = call("+", call("*", free(2), free(2)), call("*", free(2, name="k"), free(2, name="k")))
    (form,), parameters = opened([tree], 1)
    assert (to_text(form, "xabk"), len(parameters)) == ("a*b + k*k", 3)


def test_a_fit_moves_the_free_constants_only_and_keeps_to_bounds():
    x = np.linspace(1, 2, 20)
    data = Dataset(x[:, None], 3 * x + 5)
    rows = data.rows(np.arange(20), np.full(20, 1 / 20), data.box)

    def fitted(slope, offset):
        problem = LeastSquares(call("+", call("*", slope, X), offset), (), rows)
        problem.solve(50)
        return [leaf.value for leaf in leaves(problem.tree())]

    assert fitted(free(1), free(1)) == pytest.approx([3, 5])
    assert fitted(held(2.9), free(1)) == pytest.approx([2.9, 5.15])
    assert fitted(exact(2), free(1)) == pytest.approx([2, 6.5])
    assert fitted(free(1, high=2.5), free(1)) == pytest.approx([2.5, 5.75])
