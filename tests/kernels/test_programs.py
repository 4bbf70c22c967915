"""Whole formulas in the kernels: values, derivatives, least squares and bounds, against NumPy."""

import math
import random

import numpy as np
import pytest
from scipy.optimize import least_squares

from dimorph import Formula
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import OPERATORS
from dimorph.formula.parser import define
from dimorph.formula.tree import call, constant, definitions, variable
from dimorph.kernels import symbols as s
from dimorph.kernels.expr import karva
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.kernels.expr.evaluation import append_karva, use_inputs
from dimorph.kernels.expr.operations import copy
from dimorph.kernels.expr.plan import forget, plan, run
from dimorph.kernels.jit import kernel
from dimorph.kernels.lsq.levenberg_marquardt import Program, Rows, fit_constants
from dimorph.kernels.simd.lanes import WIDTH, address, aligned_zeros
from dimorph.kernels.workspace import BLOCK, MAX_COLUMNS, MAX_ROWS, workspace

X, Y = variable(0), variable(1)
EDGES = [0, 5e-324, 1e-310, 2.0**-1022, 1e-160, 1e-17, 0.5, 1 - 2**-53, 1, 1 + 2**-52, 2, 3, 20]
EDGES += [math.pi / 2, math.pi, 709.78, 709.79, 745.1, 745.2, 1e13, 2.0**53, 1e22, 1.7e308, np.inf]
EDGES = np.r_[EDGES, np.negative(EDGES, dtype=float), -0.0, np.nan]
UNARY, BINARY = ([name for name in OPERATORS if OPERATORS[name].arity == n] for n in (1, 2))
DEFINED = [define("sigmoid(a) = 1/(1 + exp(-a))"), define("hill(a, n) = a**n/(2 + a**n) - a")]


@kernel
def values(space, symbols, constants, inputs, out):
    """Evaluates each row of `symbols` in turn, as an island does, into the rows of `out`."""
    work = space[0]
    for first in range(0, inputs.shape[1], MAX_ROWS):
        forget(work)
        use_inputs(work, inputs)
        work.inputs += 8 * first
        work.rows = min(work.rows - first, MAX_ROWS)
        for k in range(len(symbols)):
            work.nodes = 0
            append_karva(work, symbols[k], constants[k], 0)
            plan(work)
            for start in range(0, work.rows, BLOCK):
                rows = min(BLOCK, work.rows - start)
                run(work, start, rows)
                copy(address(out[k]) + 8 * (first + start), work.location[0], 8 * rows)


def parsed(text):
    return Formula.parse(text, ("x", "y")).tree


def encode(tree):
    return karva.encode(tree, definitions(tree))


def space(tree):
    return workspace(alphabet(definitions(tree)).definitions)


def compiled(tree, *columns):
    count = len(columns[0])
    inputs = aligned_zeros((len(columns), count + -count % WIDTH))
    inputs[:, :count] = columns
    symbols, constants = encode(tree)
    out = aligned_zeros((1, inputs.shape[1]))
    values(space(tree), symbols[None], constants[None], inputs, out)
    return out[0, :count]


def fitted(tree, inputs, target, weights=None, iterations=0, box=None, free=None):
    """The tree with its constants fitted, its squared error, and whether it is bounded."""
    symbols, constants = encode(tree)
    free = np.flatnonzero(symbols == s.CONSTANT) if free is None else np.array(free, np.int64)
    box = np.c_[inputs.min(axis=1), inputs.max(axis=1)] if box is None else np.array(box, float)
    rows = Rows(inputs, target, np.ones(len(target)) if weights is None else weights, box)
    owners, slots, count = np.full(len(symbols), -1), np.arange(len(free)), len(free) + 1
    owners[free], bounds = slots, np.tile([-np.inf, np.inf], (len(free), 1))
    program = Program(symbols, constants, owners, slots[None], np.array([0, len(target)]), bounds)
    starts, scratch, errors = (
        np.tile(constants[free], (2, 1)),
        np.zeros((3, 1, count, count)),
        np.zeros(1),
    )
    bounded = fit_constants(
        space(tree), program, rows, starts, (0, 0, -1), iterations, scratch, errors
    )
    constants[free], (error,) = starts[0], errors
    return karva.decode(symbols.tolist(), constants.tolist(), definitions(tree)), error, bounded


def constants_of(tree):
    symbols, constants = encode(tree)
    return constants[symbols == s.CONSTANT]


def with_constants(tree, new):
    symbols, constants = encode(tree)
    constants[symbols == s.CONSTANT] = new
    return karva.decode(symbols.tolist(), constants.tolist(), definitions(tree))


def random_tree(rng, nodes, names):
    if nodes <= 1:
        return rng.choice([X, Y, X, Y, constant(rng.choice([2, -1, 3, -2, rng.gauss(0, 2)]))])
    name = rng.choice(names)
    left = rng.randint(1, max(1, nodes - 2))
    sizes = [nodes - 1] if name in [*UNARY, DEFINED[0]] else [left, nodes - 1 - left]
    if name == "where":
        condition = random_tree(rng, 3, [">", "<=", "min"])
        return call(name, condition, *(random_tree(rng, size, names) for size in sizes))
    return call(name, *(random_tree(rng, size, names) for size in sizes))


def test_each_symbol_has_the_code_of_its_name():
    signs = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
    signs |= {"<": "less", "<=": "at_most", ">=": "at_least", ">": "greater"}
    assert {name: getattr(s, signs.get(name, name).upper()) for name in s.CODES} == s.CODES


@pytest.mark.parametrize("name", UNARY)
def test_a_function_is_numpys_to_the_last_digits(name):
    rng = np.random.default_rng(0)
    sizes = np.r_[10 ** rng.uniform(-323, 308, 4000), 10 ** rng.uniform(-3, 14, 4000)]
    sizes = np.r_[sizes, rng.uniform(0, 1, 4000), rng.uniform(0, 750, 2000)]
    near = np.r_[np.arange(2000) * math.pi / 2, 1 + np.outer([1, -1], 0.5 ** np.arange(53)).ravel()]
    x = np.r_[EDGES, sizes, -sizes, near, -near]
    tree = call(name, X)
    np.testing.assert_allclose(compiled(tree, x), evaluate(tree, [x]), rtol=2e-15, atol=1e-323)


@pytest.mark.parametrize("name", BINARY)
def test_an_operator_is_numpys_on_every_pair_of_edges(name):
    scattered = np.random.default_rng(0).normal(0, 10, 40)
    edges = np.r_[EDGES, scattered, scattered.round()]
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    tree = call(name, X, Y)
    found, expected = compiled(tree, a, b), evaluate(tree, [a, b])
    # A power is exp(b log a), so its error grows with the result's exponent.
    np.testing.assert_allclose(found, expected, 3e-13 * (name == "pow"), 1e-323 * (name == "pow"))


@pytest.mark.parametrize("text", ["where(c, a, b)", "f(c, a) where f(c, a) = where(c, a, -a)"])
def test_where_is_numpys_on_every_triple_of_edges(text):
    edges = [0, -0.0, 1, -2, -5e-324, np.inf, np.nan]
    columns = [grid.ravel() for grid in np.meshgrid(edges, edges, edges)]
    tree = Formula.parse(text, ("c", "a", "b")).tree
    np.testing.assert_array_equal(compiled(tree, *columns), evaluate(tree, columns))


def test_the_halves_of_a_where_mean_the_same_when_breeding_parts_them():
    x, y = np.random.default_rng(0).integers(-1, 2, (2, WIDTH)).astype(float)
    for symbol in (s.WHERE, s.ELSE):
        symbols, out = (
            np.array([symbol, s.VARIABLE, s.VARIABLE + 1], np.int16),
            np.empty((1, WIDTH)),
        )
        values(workspace(), symbols[None], np.zeros((1, 3)), np.array([x, y]), out)
        assert (out[0] == evaluate(karva.decode(symbols.tolist(), [0] * 3), [x, y])).all()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_angle_does_not_change_its_neighbours(name):
    x = np.linspace(-9, 9, WIDTH)
    alone = compiled(call(name, X), x)
    assert (compiled(call(name, X), np.r_[x[:-1], 1e300])[:-1] == alone[:-1]).all()


def test_random_trees_of_defined_operators_agree():
    rng, columns = random.Random(0), np.random.default_rng(0).uniform(0, 2, (2, BLOCK + WIDTH))
    for nodes in [2, 3, 7, 15] * 10:
        tree = random_tree(rng, nodes, [*"+*", *DEFINED])
        np.testing.assert_allclose(compiled(tree, *columns), evaluate(tree, columns), 1e-9, 1e-12)


@pytest.mark.parametrize("rows", [WIDTH, BLOCK, 2 * BLOCK + WIDTH])
def test_random_trees_of_exact_operators_agree_to_the_bit(rows):
    rng, columns = random.Random(rows), np.random.default_rng(0).normal(0, 2, (2, rows))
    names = [*"+-*/+-*/", "min", "max", "neg", "abs", "square", "cube"]
    for nodes in [1, 2, 3, 7, 31, 120, 400] * 10:
        tree = random_tree(rng, nodes, names)
        np.testing.assert_array_equal(compiled(tree, *columns), evaluate(tree, columns))


@pytest.mark.parametrize(
    "tree",
    [
        *(call(name, parsed("0.6*x + 0.1")) for name in UNARY),
        *(call(name, parsed("0.6*x + 0.1"), parsed("0.9*y - 0.05")) for name in BINARY),
        *(parsed(f"f(0.6*x + 0.1) where f(a) = a*{name}(a)") for name in UNARY),
        *(
            parsed(f"f(0.6*x + 0.1, 0.9*y) where f(a, b) = {Formula(call(name, X, Y), ('a', 'b'))}")
            for name in BINARY
        ),
        parsed(
            "0.3*f(g(f(0.5*x), 0.7)) + f(0.2 - 900*(y - 0.1)**2) where "
            "f(a) = 1/(1 + exp(-a)); g(a, b) = a**b"
        ),
        parsed("where(x > 0.55, 2*sqrt(1.1*x - 0.6), 0.7*log(0.6 - x)) + mod(3*x, 0.7*y)"),
        parsed("f(0.9*x, 0.8*y) where f(a, b) = where(a < b, sqrt(b - a + 0.01), a*b)"),
        *map(parsed, ["abs(x - 0.55)", "cbrt(x - 2)", "2.5*sin(1.5*x)**2/(0.3 + exp(-2*x*y))"]),
    ],
    ids=lambda tree: str(Formula(tree, ("x", "y"))),
)
def test_the_normal_equations_are_those_of_finite_differences(tree):
    rng = np.random.default_rng(0)
    inputs, (target, weights) = rng.uniform(0.1, 1, (2, 2, 2 * BLOCK + WIDTH))
    at = constants_of(tree)
    slopes = [
        evaluate(with_constants(tree, at + step), inputs)
        - evaluate(with_constants(tree, at - step), inputs)
        for step in 5e-7 * np.diag(abs(at))
    ]
    columns = np.array([*np.multiply(slopes, 1e6), target - evaluate(tree, inputs)]) * weights
    same, error, _ = fitted(tree, inputs, target, weights)
    assert same == tree
    assert error == pytest.approx(columns[-1] @ columns[-1], rel=1e-12)
    found = workspace()["gram"][0, : len(columns), : len(columns)]
    np.testing.assert_allclose(found, columns @ columns.T, rtol=1e-6)


@pytest.mark.parametrize("terms", [1, 7, 17, MAX_COLUMNS - 1])
def test_linear_constants_are_those_of_weighted_least_squares(terms):
    rng = np.random.default_rng(terms)
    inputs, target, weights = rng.normal(size=(terms, 400)), rng.normal(size=400), rng.random(400)
    tree = call("*", constant(1), X)
    for k in range(1, terms):
        tree = call("+", tree, call("*", constant(1), variable(k)))
    best, (least,), *_ = np.linalg.lstsq((inputs * weights).T, target * weights)
    tree, error, _ = fitted(tree, inputs, target, weights, 20)
    assert error == pytest.approx(least, rel=1e-6)
    np.testing.assert_allclose(
        Formula(tree, tuple(map(str, range(terms)))).constants, best, 0, 1e-3
    )


@pytest.mark.parametrize(
    ("start", "law"),
    [
        ("1e-6*x**1.4/(x + 30)", "1.458e-6*x**1.5/(x + 110.4)"),
        ("2*exp(-0.001*x) + 0.1", "3*exp(-0.004*x) + 0.7"),
        ("2*x + 5*x", "0.5*x"),  # the constants are redundant
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_fit_is_as_good_as_minpacks(start, law, noise):
    inputs, tree = np.linspace(200, 1000, 64)[None], parsed(start)
    target = evaluate(parsed(law), inputs) * np.random.default_rng(0).normal(1, noise, 64)
    weights = np.full(64, 1 / np.linalg.norm(target))
    peer = least_squares(
        lambda c: (evaluate(with_constants(tree, c), inputs) - target) * weights,
        constants_of(tree),
        method="lm",
        x_scale="jac",
    )
    tree, error, _ = fitted(tree, inputs, target, weights, 60)
    assert error <= 2 * peer.cost * (1 + 1e-5) + 1e-26
    own = (evaluate(tree, inputs) - target) * weights
    assert error == pytest.approx(own @ own, rel=1e-9, abs=1e-28)


def test_only_the_free_constants_move():
    inputs = np.linspace(1, 2, 32)[None]
    tree, _, _ = fitted(parsed("2*x + 7"), inputs, 2 * inputs[0] + 1, None, 20, free=[2])
    assert Formula(tree, ("x",)).constants == (2, pytest.approx(1))


@pytest.mark.parametrize("start", ["x**1.2", "sqrt(0.7*x)", "cbrt(2*x)", "0.7*asin(0.9*x)"])
def test_a_row_at_zero_does_not_stop_the_fit(start):
    inputs, tree = np.linspace(0, 1, 32)[None], parsed(start)
    target = evaluate(with_constants(tree, 1.1 * constants_of(tree)), inputs)
    assert fitted(tree, inputs, target, None, 40)[1] < 1e-20


def test_a_formula_that_is_not_finite_has_no_error_and_keeps_its_constants():
    inputs, tree = np.linspace(0, 1, 32)[None], parsed("log(x - 0.5)")
    assert fitted(tree, inputs, inputs[0], None, 20) == (tree, math.inf, False)


def bounds(tree, box):
    ones = np.ones((2, WIDTH))
    bounded = fitted(tree, ones, ones[0], box=box, free=[])[2]
    return tuple(workspace()["bounds"][0, 0]) if bounded else None


def test_the_bounds_hold_every_value_and_are_tight_for_one_operator():
    rng, certain = random.Random(0), 0
    for trial in range(3000):
        box = [sorted(rng.choice([0, 1, rng.gauss(0.5, 1), rng.gauss(0, 4)]) for _ in "ab")]
        box.append(sorted(rng.gauss(1, 2) for _ in "ab"))
        name = rng.choice(list(OPERATORS))
        single = call(name, *(X, Y, X)[: OPERATORS[name].arity])
        tree = (
            random_tree(rng, rng.randint(3, 9), [*OPERATORS, *DEFINED, "pow"])
            if trial % 2
            else single
        )
        if found := bounds(tree, box):
            certain += 1
            grid = np.meshgrid(np.linspace(*box[0], 200), np.linspace(*box[1], 5))
            seen = evaluate(tree, grid)
            slack = 1e-9 * (1 + np.abs(found).max())
            assert found[0] - slack <= seen.min() <= seen.max() <= found[1] + slack, (tree, box)
            if tree is single and name not in ("mod", "where"):
                assert found == pytest.approx((seen.min(), seen.max()), rel=1e-9, abs=0.05)
    assert certain > 1800


@pytest.mark.parametrize(
    ("text", "inside", "across"),
    [
        ("1/x", (1e-300, 1), (-1, 1)),
        ("x**-2", (-2, -1), (-1, 1)),
        ("x**0.5", (0, 1), (-0.1, 1)),
        ("x**-0.5", (0.1, 1), (0, 1)),
        ("log(x)", (1e-300, 1), (0, 1)),
        ("tan(x)", (-1.5, 1.5), (1.5, 1.6)),
        ("asin(x)", (-1, 1), (0, 1.01)),
        ("exp(x)", (-1000, 700), (0, 710)),
        ("1/(1.1 + sin(x))/cos(x)", (-1.5, 1.5), (1, 2)),
    ],
)
def test_a_pole_or_an_overflow_in_the_box_is_seen(text, inside, across):
    assert bounds(parsed(text), [inside, inside])
    assert not bounds(parsed(text), [across, across])


@pytest.mark.parametrize(
    ("rows", "variables"), [(WIDTH, 2), (2 * MAX_ROWS + WIDTH, 2), (BLOCK + WIDTH, 70)]
)
def test_a_formula_has_the_same_values_among_others_as_alone(rows, variables):
    """Together they share functions of a bare variable. Seventy variables overfill that memo."""
    rng, draws = random.Random(rows), np.random.default_rng(0)
    names = [*"+-*/+-*/", "pow", *UNARY]
    symbols, constants = np.zeros((200, 32), np.int16), np.zeros((200, 32))
    for k in range(200):
        found, numbers = encode(random_tree(rng, rng.choice([1, 2, 3, 7, 20]), names))
        found = np.where(
            found > s.CONSTANT, s.VARIABLE + draws.integers(variables, size=len(found)), found
        )
        symbols[k, : len(found)], constants[k, : len(found)] = found, numbers
    inputs, (together, alone) = aligned_zeros((variables, rows)), aligned_zeros((2, 200, rows))
    for _ in range(2):  # nothing is remembered of other values at the same address
        inputs[:] = draws.normal(0, 2, inputs.shape)
        values(workspace(), symbols, constants, inputs, together)
        for k in range(200):
            values(workspace(), symbols[k, None], constants[k, None], inputs, alone[k, None])
        np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("outer", "+-*/")
@pytest.mark.parametrize("inner", "+-*/")
def test_two_operators_in_one_loop_round_as_they_do_apart(inner, outer):
    columns, first = np.random.default_rng(0).normal(0, 2, (3, WIDTH)), call(inner, X, Y)
    for tree in (call(outer, first, variable(2)), call(outer, variable(2), first)):
        np.testing.assert_array_equal(compiled(tree, *columns), evaluate(tree, columns))
