"""Limits on structure and shape, checked by means other than those that enforce them."""

import os
import random

import numpy as np
import pytest
from arrays import find_formulas

from dimorph import Formula, InputError, SymbolicRegressor
from dimorph.constraints.parse import read_constraints
from dimorph.formula.operators import OPERATORS
from dimorph.formula.tree import call, constant, variable, walk

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 4, (120, 2))
A, B = X.T
NOISE = RNG.normal(0, 0.03, 120)
LAWS = [np.sin(np.sin(2 * A) + B), np.exp(-A * A / B) * 3 - 1, A / (1 + A) * B, np.cos(A * B) + A]
COUNT = 300 if os.environ.get("DIMORPH_THOROUGH") else 14


def limits(*texts, box=((0, 1), (1, 2)), variables=("x", "z")):
    return read_constraints(texts, variables, "out", np.array(box, float), (), 40)


def admits(text, *constraints):
    return not limits(*constraints).breach(Formula.parse(text, ("x", "z")).tree)


def grid(low, high):
    return np.stack(np.meshgrid(np.linspace(low, high, 301), np.linspace(B.min(), B.max(), 31)), -1)


def random_limits(rng):
    """Each constraint, with a plain test of it."""
    ops, costs = ["sin", "cos", "exp", "log", "tanh", "sqrt", "/"], {}

    def cost(tree):
        return sum(costs.get(node.op, 1) for node in walk(tree))

    def arguments(f, op):
        return [arg for node in walk(f.tree) if node.op == op for arg in node.args]

    size, count, room = rng.randint(5, 25), rng.randint(0, 3), rng.randint(1, 4)
    outer, inner, narrow, dear = (rng.choice(ops) for _ in range(4))
    low, high = rng.choice([(0.2, 4), (0, 10), (-3, 3), (1, 1000)])
    least, most, sign = rng.choice([-1, 0, 0.3]), rng.choice([0.8, 1, 5]), rng.choice([1, -1])
    points, scope = grid(low, high), f" for {low} <= x0 <= {high}"

    def monotone(f):
        values = f(points)
        return (sign * np.diff(values) >= -1e-12 * np.abs(values).max()).all()

    tests = {
        f"size <= {size}": lambda f: cost(f.tree) <= size,
        f"constants <= {count}": lambda f: len(f.constants) <= count,
        f"no {inner} in {outer}": lambda f: all(
            node.op != inner for arg in arguments(f, outer) for node in walk(arg)
        ),
        f"size in {narrow} <= {room}": lambda f: all(cost(a) <= room for a in arguments(f, narrow)),
        f"y > {least}{scope}": lambda f: (f(points) > least).all(),
        f"y <= {most}{scope}": lambda f: (f(points) <= most).all(),
        f"{'rises' if sign > 0 else 'falls'} with x0{scope}": monotone,
    }
    tests = dict(rng.sample(list(tests.items()), rng.randint(1, 4)))
    if rng.random() < 0.4:
        costs[dear] = 4
        tests[f"{dear} costs 4"] = lambda f: cost(f.tree) <= 40
    return tests


@pytest.mark.parametrize("seed", range(COUNT))
def test_no_formula_of_any_front_breaks_a_limit(seed):
    rng = random.Random(seed)
    tests = random_limits(rng)
    model = SymbolicRegressor(
        constraints=list(tests),
        max_evaluations=25_000,
        random_state=seed,
        loss=rng.choice(["mse", "mse", "mae"]),
        units=rng.choice([None, None, None, ["mm", "m", ""], ["m", "%", "km"]]),
    )
    try:
        model.fit(X, rng.choice(LAWS) + NOISE)
    except InputError as error:  # a constant obeys all others, but units may rule it out
        assert "no formula that obeys" in str(error)
        assert "constants <= 0" in tests or model.units
        return
    for formula in model.front_["formula"]:
        assert [text for text, test in tests.items() if not test(formula)] == [], formula


@pytest.mark.parametrize(
    ("text", "constraint", "expected"),
    [
        ("1 - exp(-3*x)", "0 <= out < 1", True),
        ("1 - exp(-3*x)", "positive", False),
        ("tanh(x*z)", "y <= 1 for 0 <= x <= 1e3", True),
        ("x*x - x + 0.2501", "y > 0", True),
        ("1 - 2*exp(-1e18*(x - 0.123456789)**2)", "y > 0", False),  # no sample would meet the dip
        ("x + 1e-9/(0.3 - x)", "rises with x", False),  # it does rise, on both sides of a pole
        ("acos(cbrt(x))", "y >= 0", False),  # a cube root just under 1 may round to over 1
        ("x*log(x)", "y <= 1", False),  # NaN at 0
        ("x - 0.1*sign(x - 0.5)", "rises with x", False),
        ("x + sign(x - 0.5)", "rises with x", True),
        ("where(x > 0.5, 2*x, x)", "rises with x", True),
        ("where(x > 0.5, 0.9*x, x)", "rises with x", False),
        ("where(x < 0.5, 2*x, x)", "rises with x", False),
        ("where(x > 0.3, x + 0.8, 2 - 2*x)", "y >= 1", True),
        ("where(x > 0.3, x + 0.6, 2 - 2*x)", "y >= 1", False),
        ("floor(4*x) + round(3*x)", "rises with x", True),
        ("x - 0.01*floor(4*x)", "rises with x", False),
        ("x - 0.01*round(3*x)", "rises with x", False),
        ("mod(x, 0.4)", "rises with x", False),
        ("mod(x, 0.4)", "rises with x for 0.45 <= x <= 0.75", True),
        ("mod(z*x - 7, 0.4)", "0 <= y <= 0.41", True),
        ("sqrt(x)*z + x**0.8", "increasing in x", True),
        ("x**3", "rises with x for -1 <= x <= 1", True),
        ("x**2", "rises with x for -0.001 <= x <= 1", False),
        ("2*x/(0.3 + x)", "rises with x for 0 <= x <= 1e9", True),
        ("max(x, 0.5) - abs(x - 2)", "rises with x", True),
        ("f(900*x) where f(a) = 1/(1 + exp(-a))", "rises with x for -5 <= x <= 5", True),
        ("sin(x)/z", "falls with z for 0 <= x <= 3 and 1 <= z <= 9", True),
        ("sin(x)/z", "falls with z for x <= 3.2", False),
        ("sin(1 + cos(x))", "no sin, cos in sin", False),
        ("cos(sin(x))", "no sin, cos in sin", True),
        ("log(1 + exp(z))*x", "no z in log", False),
        ("log(x)*z", "no z in log", True),
        ("sqrt(x + sin(z))", "no `x`, cos in sqrt or log", False),
        ("sqrt(z + cos(z))", "no x, cos in sqrt or log", False),
        ("x + z", "use every variable", True),
        ("x + 1", "Use all variables", False),
        ("x + 1", "must use x", True),
        ("x + 1", "uses x and z", False),
        ("exp(x**2)", "no pow within exp", False),
        ("(x + z)**1.5", "size in exponent <= 1", True),
        ("x**(z + 1)", "size in exponent <= 1", False),
        ("2*x + 1", "constants < 2", False),
    ],
)
def test_what_is_admitted(text, constraint, expected):
    assert admits(text, constraint) == expected


def test_a_proof_is_never_contradicted_by_a_fine_grid():
    rng, proved = random.Random(0), 0

    def tree(nodes):
        if nodes <= 1:
            return rng.choice([variable(0), variable(0), variable(1), constant(rng.gauss(0, 2))])
        op = OPERATORS[rng.choice([*OPERATORS, *"+-*/" * 3])]
        left = rng.randint(1, nodes - 1)
        sizes = [nodes - 1] if op.arity == 1 else [left, nodes - 1 - left]
        test = [call(rng.choice("<>"), tree(1), tree(1))] if op.name == "where" else []
        return call(op.name, *test, *map(tree, sizes))

    for low, high in [(0, 1), (-2, 3), (0.5, 40)]:
        points, box = grid(low, high), [(low, high), (B.min(), B.max())]
        positive, rising = limits("y >= 0", box=box), limits("rises with x", box=box)
        for _ in range(10 * COUNT + 200):
            formula = Formula(tree(rng.randint(2, 10)), ("x", "z"))
            values = formula(points)
            if not positive.breach(formula.tree):
                assert (values >= 0).all() and np.isfinite(values).all(), formula
            if not rising.breach(formula.tree):
                assert (np.diff(values) >= -1e-9 * (1 + np.abs(values[:, 1:]))).all(), formula
                proved += "x" in formula.used_variables
    assert proved > 100


def test_a_variable_is_kept_out_of_a_function():
    model = SymbolicRegressor(constraints=["no x1 in log"], max_evaluations=30_000, random_state=0)
    model.fit(X, np.log(A) * np.log(1 + B) + NOISE)
    logs = [n for f in model.front_["formula"] for n in walk(f.tree) if n.op == "log"]
    assert logs and not any(variable(1) in walk(log) for log in logs)
    assert model.loss_ < 0.003


@pytest.mark.parametrize("noise", [0, 1])
def test_every_variable_is_used_even_where_the_law_needs_only_one(noise):
    model = SymbolicRegressor(constraints=["use every variable"], max_evaluations=20_000)
    model.set_params(random_state=0).fit(np.c_[X, np.ones(120)], 2.5 * A**2 + noise * NOISE)
    assert all(f.used_variables == ("x0", "x1") for f in model.front_["formula"])
    assert model.loss_ < 1e-20 + 0.0012 * noise and model.formula_.size <= 10


def test_constants_give_way_to_a_shape():
    """The best line is negative at 0. The best that is not passes through the origin."""
    y = 2 * A - 0.5 + NOISE
    constraints = ["y >= 0 for x0 >= 0"]
    model = SymbolicRegressor(guesses=["3*x0 + 1"], constraints=constraints, max_evaluations=0)
    assert model.fit(X, y).formula_.constants == pytest.approx((A @ y / (A @ A), 0), abs=2e-3)


def test_the_search_finds_a_good_formula_where_the_law_itself_is_banned():
    y = np.sin(A) + A * B / 4 + NOISE
    model = SymbolicRegressor(
        constraints=["rises with x0"], max_evaluations=200_000, random_state=0
    )
    assert model.fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("settings", [None, "ggep"])
@pytest.mark.parametrize(("constraint", "expected"), [("7 <= y <= 7", 7), ("y < 0", -0.001)])
def test_a_constant_is_always_within_reach(constraint, expected, settings):
    model = SymbolicRegressor(constraints=[constraint], settings=settings, max_evaluations=0)
    assert model.fit(X, A).formula_.constants == pytest.approx([expected], abs=1e-3)


def test_a_cost_turns_the_choice_away_from_an_operator():
    y = np.sin(A / 4) + NOISE / 30
    model = SymbolicRegressor(operators="+ - * sin", max_evaluations=60_000, random_state=0)
    assert "sin" in str(model.fit(X, y).formula_)
    assert "sin" not in str(model.set_params(constraints=["sin costs 25"]).fit(X, y).formula_)


def test_columns_are_named_as_users_would():
    names = ("wall dist [m]", "size")
    (shape,) = limits("out falls with wall dist for `size` <= pi/2", variables=names).shapes
    assert (shape.column, shape.high, shape.box[1].tolist()) == (0, 0, [1, np.pi / 2])
    assert limits("formula size < 9", variables=names).max_size == 8
    with pytest.raises(InputError, match="backticks"):
        limits("size < 9", variables=names)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["smooth"], "not understood"),
        (["rises with w"], "no variable 'w'.*'x', 'z'"),
        (["no sine in sin"], "no operator 'sine'"),
        (["y < z"], "'z' is not a finite number"),
        (["x > 0"], "only says where"),
        (["y > 0 for x > 5"], "is empty"),
        (["y > 1", "out <= 1 for x < 0.5"], "not even a constant"),
        (["size >= 3"], "upper limit"),
        (["size <= 0"], "whole number"),
        (["sin costs 0.5"], "whole number"),
        (["size <= 9 for x > 0"], "only a limit on shape"),
    ],
)
def test_a_mistake_is_explained(texts, message):
    with pytest.raises(InputError, match=message):
        limits(*texts)


@pytest.mark.parametrize(
    ("template", "limit", "cause"),
    [
        ("a*x0 + b", "use x1", "the template does not use 'x1'"),
        ("a*x0 + f(x0)", "use x1", "the template does not use 'x1'"),
        ("a*exp(x0)", "no x0 in exp", "the template has 'x0' within exp"),
        ("a*x0 + b", "constants <= 1", "the template has 2 constants"),
    ],
)
def test_a_limit_that_a_template_cannot_meet_is_refused(template, limit, cause):
    X = np.random.default_rng(0).uniform(1, 2, (30, 2))
    with pytest.raises(InputError, match=cause):
        find_formulas(X, X[:, 0], template=template, constraints=[limit])


def test_a_variable_is_barred_within_an_unknown_function():
    X = np.random.default_rng(0).uniform(1, 2, (30, 2))
    given = {"template": "a*x0 + f(x1)", "constraints": ["no x1 in exp"], "max_evaluations": 3000}
    model = find_formulas(X, 2 * X[:, 0] + np.exp(X[:, 1]), **given)
    assert "exp" not in str(model.entry().formula)
