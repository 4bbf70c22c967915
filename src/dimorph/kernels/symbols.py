"""The small integers that stand for operators, constants and variables in a gene."""

from __future__ import annotations

from dimorph.formula.operators import OPERATORS
from dimorph.kernels.jit import inlined

NAMES = sorted(OPERATORS, key=lambda name: -OPERATORS[name].arity)
CODES = {name: code for code, name in enumerate(NAMES)}

FIRST_UNARY = sum(operator.arity == 2 for operator in OPERATORS.values())
CONSTANT = len(NAMES)
VARIABLE = CONSTANT + 1  # column i is VARIABLE + i

ADD, SUBTRACT, MULTIPLY, DIVIDE = (CODES[name] for name in "+-*/")
POW, MIN, MAX, NEG, ABS = (CODES[name] for name in ("pow", "min", "max", "neg", "abs"))
SQUARE, CUBE, SQRT, CBRT = (CODES[name] for name in ("square", "cube", "sqrt", "cbrt"))
EXP, LOG, SIN, COS, TAN = (CODES[name] for name in ("exp", "log", "sin", "cos", "tan"))
TANH, ASIN, ACOS, ATAN = (CODES[name] for name in ("tanh", "asin", "acos", "atan"))


@inlined
def arity(symbol: int) -> int:
    return int(symbol < FIRST_UNARY) + int(symbol < CONSTANT)
