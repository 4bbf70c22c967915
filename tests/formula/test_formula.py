import copy
import math
import os
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import sympy

from dimorph import Formula, InputError
from dimorph.formula.algebra.derivative import JUMPING
from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import MAX_DEPTH
from dimorph.formula.tree import walk


def test_printed_text_reads_back_as_the_same_tree(formulas):
    for formula in formulas:
        again = Formula.parse(formula.literal, formula.variables)
        assert repr(again.tree) == repr(formula.tree)  # repr tells 0.0 from -0.0
        assert Formula.parse(str(formula), formula.variables) == formula
        assert again == formula == pickle.loads(pickle.dumps(formula))


@pytest.mark.parametrize(
    "text",
    [
        "0.41*x*(1 - exp(-x/26))",
        "-x**2 + (-x)**2 - 2**(-x) + (-2)**3",
        "-2**x",
        "x**1.5**x",
        "(x**1.5)**x",
        "x - (x - 1) - 1/x/(2*x)",
        "1.5e-6*x + 1e30/x + 1.2e9",
    ],
)
def test_text_means_what_it_means_in_python(text):
    formula = Formula.parse(text)
    assert formula(1.7) == pytest.approx(eval(text, {"x": 1.7, "exp": math.exp}), rel=1e-14)
    assert str(formula) == text.replace("x**1.5**x", "x**(1.5**x)")


def test_other_spellings():
    assert str(Formula.parse("2.0 × LN (x)^2 − +.5E1")) == "2*log(x)**2 - 5"
    assert Formula.parse("2*pi").constants == (2, math.pi)
    assert Formula.parse("2*pi", ["pi"])(3) == 6


def test_variables_come_in_order_of_appearance_unless_they_are_an_arrays_columns():
    assert Formula.parse("b/a + `wall dist`").variables == ("b", "a", "wall dist")
    assert Formula.parse("x2/x0")([[2, 0, 6]]) == [3]


def test_a_frame_is_matched_by_name():
    formula = Formula.parse("a/b", ["a", "idle", "b"])
    frame = pd.DataFrame({"note": ["p", "q"], "b": [2, 4], "a": [1, 1]})
    assert formula(frame).tolist() == formula(frame.to_dict("list")).tolist() == [0.5, 0.25]
    assert formula(frame.iloc[1]) == 0.25
    with pytest.raises(InputError, match="'b'"):
        formula(frame.drop(columns="b"))
    with pytest.raises(InputError, match="shape"):
        formula(np.ones((4, 2)))


def test_values_have_one_row_each_and_never_share_memory():
    X = np.arange(3.0)[:, None]
    assert Formula.parse("2", ["x"])(X).tolist() == [2, 2, 2]
    assert Formula.parse("2", ["x"])(pd.DataFrame({"z": X[:, 0]})).tolist() == [2, 2, 2]
    assert not np.shares_memory(Formula.parse("x")(X), X)


def test_no_operator_is_protected():
    values = Formula.parse("log(x) + 1/x**400")([-1, 0.001, np.nan, 1])
    np.testing.assert_array_equal(values, [np.nan, np.inf, np.nan, 1])


def test_sympy_keeps_names_and_exact_numbers():
    names = ["E", "I", "lambda", "y+"]
    e, i, lam, y = map(sympy.Symbol, names)
    formula = Formula.parse("2*E**2 + I**0.5 - `y+`*lambda**(-1.5)", names)
    assert formula.sympy() == 2 * e**2 + sympy.sqrt(i) - y * lam ** sympy.Rational(-3, 2)
    assert Formula.parse("cbrt(x)").sympy().subs("x", -8).doit() == -2
    value = 0.1 + 0.2
    assert sympy.lambdify("x", Formula.parse(f"{value}*x").sympy())(1.0) == value


@pytest.mark.parametrize(
    "text",
    [
        "1 - 2*tanh(x)**2*y + z/cosh(-x)",
        "tanh(-x)*tanh(x) + exp(sinh(y + tanh(2*x))) + tanh(2)",
        "sqrt(tanh(x*y + tanh(2)) - x)/tanh(z)",
    ],
)
def test_hyperbolic_functions_come_out_as_sympy_would_build_them(text):
    assert Formula.parse(text).sympy() == sympy.sympify(text)


def test_sympy_has_the_same_values(formulas):
    row = [0.3, 0.7, 1.1, 0.9, 0.2]
    compared = 0
    for formula in formulas:
        if formula.size <= 12 and abs(value := formula(row)) < 1e6 and "e30" not in str(formula):
            tests = (node for node in walk(formula.tree) if node.op in JUMPING)
            if not all(np.isfinite(evaluate(part, row)) for test in tests for part in walk(test)):
                continue  # SymPy's 1/0 has no sign
            symbols = dict(zip(map(sympy.Symbol, formula.variables), row, strict=True))
            exact = formula.sympy().xreplace(symbols)
            if not sympy.sympify(exact).has(sympy.zoo, sympy.nan):
                assert complex(exact) == pytest.approx(value, rel=1e-5, abs=1e-9), formula
                compared += 1
    assert compared > 50


def test_the_deepest_formula_needs_no_recursion():
    formula = Formula.parse("sin(" * (MAX_DEPTH - 1) + "x" + ")" * (MAX_DEPTH - 1))
    assert formula.size == MAX_DEPTH
    assert copy.deepcopy(formula) == formula
    namespace = {}
    exec(formula.export("python"), namespace)
    assert namespace["formula"](1.0) == formula(1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("2x", "expected an operator but found 'x', at character 2"),
        ("(x", "never closed"),
        ("x)", "never opened"),
        ("1,5*x", "comma"),
        ("min(x)", "2 arguments"),
        ("__import__('os')", "no function"),
        ("`x", "backtick"),
        ("1e999", "too large"),
        ("-" * 10_000 + "x", "limit of 500"),
        ("x" * 2_000_000, "limit of 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        Formula.parse(text)


def test_fuzzed_text_is_a_formula_or_a_clear_error(formulas):
    rng = random.Random(1)
    texts = [str(formula) for formula in formulas if formula.size < 40]
    bits = [*"()+-*/^,.`e019x \n\0²٣−\ud800", "**", "sin(", "min(", "neg(", "pi", "1e400", ""]
    count, accepted = 100_000 if os.environ.get("DIMORPH_THOROUGH") else 4000, 0
    for _ in range(count):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            text = (
                text[:at] + rng.choice(bits) * rng.choice([1, 1, 2]) + text[at + rng.randrange(3) :]
            )
        try:
            formula = Formula.parse(text)
        except InputError as error:
            assert "at character" in str(error)
            assert "\n" not in str(error)
        else:
            assert Formula.parse(str(formula), formula.variables) == formula
            accepted += 1
    assert count / 50 < accepted < count / 2
