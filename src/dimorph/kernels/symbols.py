"""The small integers that stand for operators, constants and variables in a gene.

The binary operators come first, then the unary ones, then the constant, and then the variables.
"""

from dimorph.formula.operators import OPERATORS
from dimorph.kernels.jit import inlined

SLOTS = 8  # for the user's operators of each arity, whose programs are data
_BINARY = [name for name, op in OPERATORS.items() if op.arity == 2]
_UNARY = [name for name, op in OPERATORS.items() if op.arity == 1]

# `where(c, a, b)` is two binary symbols, ELSE(WHERE(c, a), b). WHERE gives a where c holds and
# otherwise -0.0, which it gives nowhere else. ELSE puts b in the place of that mark.
_BINARY += ["where", "else"]

NAMES = [*_BINARY, *[""] * SLOTS, *_UNARY, *[""] * SLOTS]
CODES = {name: code for code, name in enumerate(NAMES) if name}
# A bit for each code that is kept for the user's operators, which have no name here.
_DEFINED = sum(1 << code for code, name in enumerate(NAMES) if not name)

FIRST_UNARY = len(_BINARY) + SLOTS
CONSTANT = len(NAMES)
VARIABLE = CONSTANT + 1  # column i is VARIABLE + i

# In the order of `OPERATORS`, on which the kernels' tests for a range of symbols rely too.
(
    ADD, SUBTRACT, MULTIPLY, DIVIDE, POW, MIN, MAX, MOD,
    LESS, AT_MOST, AT_LEAST, GREATER, WHERE, ELSE,
    NEG, SQUARE, CUBE, SQRT, CBRT, ABS, SIGN, EXP, LOG,
    SIN, COS, TAN, TANH, ASIN, ACOS, ATAN, SINH, COSH, ERF, FLOOR, ROUND,
) = CODES.values()  # fmt: skip


@inlined
def arity(symbol: int) -> int:
    """Returns the count of a symbol's arguments."""
    return int(symbol < FIRST_UNARY) + int(symbol < CONSTANT)


@inlined
def is_defined(op: int) -> bool:
    """Returns whether an operator is one of the user's."""
    return _DEFINED >> op & 1 == 1
