import pickle

import numpy as np
import pytest

from dimorph import Formula


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("x**1.3333333333333333", "x**(4/3)"),
        ("x**-0.14285714285714285*z", "x**(-1/7)*z"),
        ("z/0.6666666666666666 + (-0.3333333333333333)*x", "z/(2/3) - 1/3*x"),
        ("-2*(-1.697)*x/z", "2*1.697*x/z"),
        ("exp(-(0.53)*x)", "exp(-0.53*x)"),
        ("x + (-0.8)", "x - 0.8"),
        ("x - z*(-2.5)/x", "x + z*2.5/x"),
        ("x + (-2)**2 + 0.125*z + 1.3333", "x + (-2)**2 + 0.125*z + 1.3333"),
    ],
)
def test_a_formula_prints_as_people_write_it_and_keeps_every_bit(written, printed):
    formula, X = Formula.parse(written, ["x", "z"]), np.random.default_rng(0).random((99, 2))
    assert str(formula) == formula.export("text") == printed
    read = Formula.parse(printed, ["x", "z"])
    assert read == formula
    np.testing.assert_array_equal(read(X), formula(X))
    assert pickle.loads(pickle.dumps(formula)).constants == formula.constants
