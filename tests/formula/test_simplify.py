"""A simplified tree is the same function, in the operators that are allowed."""

import math
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from dimorph import Formula
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import ALWAYS_ALLOWED, Inexpressible, Writer, simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS, OPERATORS
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import call, constant, fold, size, variable, walk

TREES = 6000 if os.environ.get("DIMORPH_THOROUGH") else 400
PLAIN = [0, 1, 1, -1, 2, -2, 3, 4, 0.5, -0.5, 1.5, 1 / 3, 0.37, -2.6, math.pi, math.pi / 2]
WILD = [math.nan, math.inf, -math.inf, 1e308, -1e200, 1e-200, 5e-324, 1e-20, 1e17, 700, -300]
COLUMNS = np.random.default_rng(0).uniform([[0.1], [-3], [-1]], [[3], [3], [1]], (3, 40))
POSITIVE = {0}
X, Y, Z = map(variable, range(3))


def random_tree(rng, nodes, names, constants):
    if nodes <= 1:
        return variable(rng.randrange(3)) if rng.random() < 0.7 else constant(rng.choice(constants))
    name = rng.choice(names)
    if OPERATORS[name].arity == 1:
        return call(name, random_tree(rng, nodes - 1, names, constants))
    if name == "pow" and rng.random() < 0.8:
        base = random_tree(rng, nodes - 2, names, constants)
        return call(name, base, constant(rng.choice(constants)))
    left = rng.randint(1, max(1, nodes - 2))
    sizes = (3, left, nodes - 1 - left)[-OPERATORS[name].arity :]
    return call(name, *(random_tree(rng, n, names, constants) for n in sizes))


def cases(seed, constants, sizes):
    """Each tree has few kinds of operator, so that they meet and cancel."""
    rng = random.Random(seed)
    for _ in range(TREES):
        names = rng.sample([*OPERATORS, *["exp", "log", "pow", "sqrt", "/"] * 2], 4)
        tree = random_tree(rng, rng.choice(sizes), [*names, "*", rng.choice("+-")], constants)
        yield tree, rng.choice([set(OPERATORS), set(names)])


def jittered(tree, rng):
    """The values with a small error at each operator, and NaN where a node is near no number."""

    def value(node, args):
        if not args:
            return evaluate(node, COLUMNS)
        result = OPERATORS[node.op].function(*args) * (1 + rng.normal(0, 1e-13, 40))
        extreme = (np.abs(result) > 1e100) | (np.abs(result) < 1e-100) | np.isnan(sum(args))
        return np.where(extreme, np.nan, result)

    return fold(tree, value)


def assert_equal(simple, tree):
    """Compares them in the rows where rounding decides nothing, and returns how many those are."""
    rng, expected = np.random.default_rng(0), evaluate(tree, COLUMNS)
    with np.errstate(all="ignore"):
        steady = np.all([abs(jittered(tree, rng) / expected - 1) < 1e-10 for _ in range(3)], axis=0)
    found = evaluate(simple, COLUMNS)
    np.testing.assert_allclose(found[steady], expected[steady], 1e-4, 1e-12, err_msg=text(tree))
    return steady.sum()


def text(tree):
    return str(Formula(tree, ("x", "y", "z")))


def parsed(source):
    return Formula.parse(source, ("x", "y", "z")).tree


def rewritten(tree, operators=OPERATORS, expand=False):
    return Writer(operators).tree(Algebra(POSITIVE, expand).normal(tree))


def assert_allowed(tree, operators):
    allowed = {*operators, *ALWAYS_ALLOWED, "constant", "variable"}
    allowed |= {"square", "cube"} if "pow" in operators else set()
    allowed |= {*COMPARISONS} if "where" in operators else set()
    assert {node.op for node in walk(tree)} <= allowed


@pytest.mark.parametrize("expand", [False, True])
def test_it_is_the_same_function_in_the_allowed_operators(expand):
    compared = 0
    for tree, operators in cases(expand, PLAIN, [4, 6, 9, 14, 25]):
        try:
            simple = rewritten(tree, operators, expand)
        except Inexpressible:
            assert operators != set(OPERATORS)
            continue
        assert_allowed(simple, operators)
        compared += assert_equal(simple, tree)
    assert compared > 15 * TREES


@pytest.mark.parametrize("expand", [False, True])
def test_no_constant_breaks_it(expand):
    for tree, operators in cases(2 + expand, PLAIN + 2 * WILD, [3, 5, 9, 14, 40]):
        with suppress(Inexpressible):
            simple = rewritten(tree, operators, expand)
            assert_allowed(simple, operators)
            assert all(math.isfinite(node.value) for node in walk(simple))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x*y/x + 0*z", "y"),
        ("x + x + x", "3*x"),
        ("x*y + x*z", "x*(y + z)"),
        ("x**0.1*x**0.2*x**0.7", "x"),
        ("x**1e-20", "x**1e-20"),
        ("exp(1e-20*x)**2", "exp(2e-20*x)"),
        ("sqrt(x**2)", "x"),
        ("sqrt(y**2)", "abs(y)"),
        ("y/sqrt(y**-2)", "y*abs(y)"),
        ("abs(2*y - 3)", "2*abs(y - 1.5)"),
        ("sqrt(x**(2*x**z))", "x**(x**z)"),
        ("exp(log(x)*x*x**(z - 1))", "x**(x**z)"),
        ("(x**2)**y*x**z", "x**(2*y + z)"),
        ("floor(y/49) + round((y - 2)/2.5)", "floor(y/49) + round((y - 2)/2.5)"),
        ("exp(log(x + y))", "x + y"),
        ("(x + y)*exp(log(x + y))**2", "(x + y)**3"),
        ("exp(x)*exp(y)/exp(x)", "exp(y)"),
        ("sin(y + pi/2)", "cos(y)"),
        ("(1e-200*x)**2", "(1e-200*x)**2"),
        ("(1e200*x)**2", "(1e200*x)**2"),
    ],
)
def test_examples(source, expected):
    assert text(simplify(parsed(source), positive=POSITIVE)) == expected


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("op", ["+", "*", "/", "min"])
def test_a_constant_that_is_not_finite_keeps_its_meaning(op, value):
    tree = call("tanh", call(op, Y, constant(value)))
    np.testing.assert_array_equal(evaluate(simplify(tree), COLUMNS), evaluate(tree, COLUMNS))


def test_a_power_is_written_with_what_there_is():
    assert text(simplify(parsed("sqrt(x)"), ["pow"])) == "x**0.5"
    assert text(simplify(parsed("x**0.3"), ["exp", "log"])) == "exp(0.3*log(x))"
    assert text(simplify(parsed("x**1.5"), ["sqrt"])) == "x*sqrt(x)"
    with pytest.raises(Inexpressible):
        simplify(parsed("x/y"), ["sqrt"])


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda u: call("sin", u),
        lambda u: call("sin", call("square", call("+", X, u))),
        lambda u: call("*", constant(3), call("+", Y, call("tanh", u))),
        lambda u: call("exp", call("log", call("+", call("exp", Z), u))),
        lambda u: call("sqrt", call("cube", call("+", X, u))),
    ],
)
def test_nesting_does_not_multiply_the_work(wrap, expand):
    """Work that doubled at each level would never end."""
    tree = X
    while size(tree) < 200:
        tree = wrap(tree)
    simple = rewritten(tree, expand=expand)
    assert size(simple) < 2000
    assert_equal(simple, tree)
    with suppress(Inexpressible):
        assert size(rewritten(tree, ["sqrt", "cube", "sin"], expand)) < 20_000


def test_a_negative_factor_gives_its_sign_to_the_sum():
    tree = call("-", constant(17), call("/", call("*", constant(-3), X), Y))
    tree = call("sin", call("+", tree, constant(-2)))
    assert str(Formula(without_double_signs(tree), ("x", "y"))) == "sin(17 + 3*x/y - 2)"


def test_moving_signs_changes_no_value_and_no_size():
    rng = random.Random(0)
    for _ in range(TREES):
        tree = random_tree(rng, 15, [*"+-*/+-*/", "pow", "sin"], PLAIN)
        plain = without_double_signs(tree)
        assert size(plain) == size(tree)
        np.testing.assert_array_equal(evaluate(plain, COLUMNS), evaluate(tree, COLUMNS))


@pytest.mark.parametrize("rest", ["z", "1", "z*(x + y)**2", "z*x*(x + y)"])
@pytest.mark.parametrize("op", ["*", "/"])
def test_a_bracket_may_be_its_own_common_factor(op, rest):
    tree = Formula.parse(f"x{op}(x + y) + y{op}(x + y) + {rest}", ["x", "y", "z"]).tree
    assert evaluate(simplify(tree), COLUMNS) == pytest.approx(evaluate(tree, COLUMNS))
