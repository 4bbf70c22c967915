"""The small integers that stand for operators, constants and variables in a gene."""

from dimorph.formula.operators import OPERATORS
from dimorph.kernels.jit import inlined

SLOTS = 8  # for the user's operators of each arity, whose programs are data
_BINARY, _UNARY = ([name for name, op in OPERATORS.items() if op.arity == n] for n in (2, 1))

# `where(c, a, b)` is two binary symbols, ELSE(WHERE(c, a), b). WHERE gives a where c holds and
# otherwise -0.0, which it gives nowhere else. ELSE puts b in the place of that mark.
_BINARY += ["where", "else"]

NAMES = [*_BINARY, *[""] * SLOTS, *_UNARY, *[""] * SLOTS]
CODES = {name: code for code, name in enumerate(NAMES) if name}

FIRST_UNARY = len(_BINARY) + SLOTS
CONSTANT = len(NAMES)
VARIABLE = CONSTANT + 1  # column i is VARIABLE + i

ADD, SUBTRACT, MULTIPLY, DIVIDE = (CODES[name] for name in "+-*/")
POW, MIN, MAX, NEG, ABS = (CODES[name] for name in ("pow", "min", "max", "neg", "abs"))
SQUARE, CUBE, SQRT, CBRT = (CODES[name] for name in ("square", "cube", "sqrt", "cbrt"))
EXP, LOG, SIN, COS, TAN = (CODES[name] for name in ("exp", "log", "sin", "cos", "tan"))
TANH, ASIN, ACOS, ATAN = (CODES[name] for name in ("tanh", "asin", "acos", "atan"))
SINH, COSH, ERF, SIGN = (CODES[name] for name in ("sinh", "cosh", "erf", "sign"))
MOD, FLOOR, ROUND, WHERE, ELSE = (CODES[n] for n in ("mod", "floor", "round", "where", "else"))
LESS, AT_MOST, AT_LEAST, GREATER = (CODES[name] for name in ("<", "<=", ">=", ">"))
_DEFINED = sum(1 << code for code, name in enumerate(NAMES) if not name)


@inlined
def arity(symbol: int) -> int:
    return int(symbol < FIRST_UNARY) + int(symbol < CONSTANT)


@inlined
def is_defined(op: int) -> bool:
    return _DEFINED >> op & 1 == 1
