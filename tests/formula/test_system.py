import numpy as np
import pytest

from dimorph import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.system import System, sides_of
from dimorph.formula.template import Template
from dimorph.formula.tree import call, constant, variable


def system_of(**texts):
    return System.of({name: Template.parse(text, ["x", "R"]) for name, text in texts.items()})


def test_a_name_means_the_same_in_every_equation():
    system = system_of(y="a*x + f(x)", z="b - a*f(R)")
    assert (system.names, system.constants, [*system.calls]) == (("y", "z"), ("a", "b"), ["f"])
    parts, constants = {"f": call("square", variable(0))}, [constant(2), constant(7)]
    filled = system.filled(parts, constants)
    assert [evaluate(tree, [3.0, 5.0]) for tree in filled.args] == [15, -43]
    assert system.matched(filled) == (parts, dict(enumerate(constants)))
    stacked = system.stacked().filled(parts, constants)
    assert evaluate(stacked, np.array([[3, 5, 1, 0], [3, 5, 0, 1]]).T).tolist() == [15, -43]


@pytest.mark.parametrize("other", ["f(x, R)", "f*x"])
def test_a_name_that_is_used_in_two_ways_is_refused(other):
    with pytest.raises(InputError, match="use f in different ways"):
        system_of(y="f(x)", z=other)


def test_the_sides_of_each_equation():
    text = "y = where(x == 1, a, b)\n`z [m]` = g(x) where g(u) = u; h(u) = 1;"
    assert sides_of(text, ["y", r"z \[m\]"]) == [
        ("y", "where(x == 1, a, b)"),
        ("z [m]", "g(x) where g(u) = u; h(u) = 1"),
    ]
    assert sides_of("a*x", ["y"]) == [("", "a*x")]


def test_a_short_name_in_another_case_is_a_constant_unless_no_column_is_used():
    assert Template.parse("r*x*(1 - x/K)", ["x", "R"]).constants == ("r", "K")
    with pytest.raises(InputError, match="did you mean 'X'"):
        Template.parse("a*x + b", ["X"])
