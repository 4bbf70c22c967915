"""One operator, or two in a row, on a block of values that is known by its address."""

import math
from itertools import product

from dimorph.kernels import symbols as s
from dimorph.kernels.jit import helper, inlined, separate, specialized
from dimorph.kernels.simd import maths
from dimorph.kernels.simd.lanes import (
    STRIDE,
    Lanes,
    address,
    copysign,
    fabs,
    floor,
    fmod,
    load,
    negative,
    rint,
    splat,
    sqrt,
    store,
    where,
)
from dimorph.kernels.workspace import Record

_PAIRS = s.CONSTANT + 1  # the first of their codes
_SWAPPED = 4  # added to an arithmetic operator, it swaps the arguments


@inlined
def pair(inner: int, outer: int, second: bool) -> int:
    """Returns the code for outer(inner(a, b), c), or if `second` for outer(c, inner(a, b)).

    Both are arithmetic. Of the four, - and / have the odd codes, and only they mind the order.
    """
    # Past `_PAIRS`, the two lowest bits hold `inner`, the next two `outer`, and the fifth a swap.
    return _PAIRS + inner + 4 * (outer + _SWAPPED * (outer & second))


@inlined
def is_marked(x: Lanes) -> Lanes:
    """Returns 1 for the -0.0 that WHERE leaves for ELSE, and otherwise 0."""
    return where(x == 0.0, 0.5 - copysign(0.5, x), 0.0)


@inlined
def _arithmetic(op: int, x: Lanes, y: Lanes) -> Lanes:
    """Returns x + y, x - y, x * y or x / y, perhaps with the two swapped."""
    if op >= _SWAPPED:
        op, x, y = op - _SWAPPED, y, x
    if op == s.ADD:
        return x + y
    if op == s.SUBTRACT:
        return x - y
    return x * y if op == s.MULTIPLY else x / y


@inlined
def _binary(op: int, x: Lanes, y: Lanes) -> Lanes:
    """Returns a binary operator's values, which are NumPy's."""
    if op <= s.DIVIDE:
        return _arithmetic(op, x, y)
    if op == s.POW:
        return maths.power(x, y)
    if op == s.MIN:
        return maths.minimum(x, y)
    if op == s.MAX:
        return maths.maximum(x, y)
    if op == s.MOD:
        rest = fmod(x, y)  # it has the sign of x, and NumPy's has that of y
        return where(rest * copysign(1.0, y) < 0.0, rest + y, copysign(rest, y))
    if op == s.WHERE:
        # A condition of NaN stays NaN. Adding 0.0 keeps a true -0.0 from looking like the mark.
        return where(x == 0.0, -0.0, where(x == x, y + 0.0, x))
    if op == s.ELSE:
        return where(is_marked(x) > 0.0, y, x)
    if_above = 1.0 if op >= s.AT_LEAST else 0.0  # what is left is a comparison
    if_equal = 1.0 if s.LESS < op < s.GREATER else 0.0  # AT_MOST and AT_LEAST
    return where(x > y, if_above, where(x < y, 1.0 - if_above, where(x == y, if_equal, math.nan)))


@inlined
def _unary(op: int, x: Lanes) -> Lanes:
    """Returns a unary operator's values, which are NumPy's."""
    if op == s.SQUARE:
        return x * x
    if op == s.CUBE:
        return x * x * x
    if op == s.SQRT:
        return sqrt(x)
    if op == s.CBRT:
        return maths.cbrt(x)
    if op == s.EXP:
        return maths.exp(x)
    if op == s.LOG:
        return maths.log(x)
    if op == s.SIN:
        return maths.sin(x)
    if op == s.COS:
        return maths.cos(x)
    if op == s.TAN:
        return maths.sin(x) / maths.cos(x)
    if op == s.ASIN:
        return maths.atan(x / sqrt((1.0 - x) * (1.0 + x)))
    if op == s.ACOS:  # by the tangent of the half angle
        return maths.atan(sqrt((1.0 - x) / (1.0 + x))) * 2.0
    if op == s.ATAN:
        return maths.atan(x)
    if op == s.SINH or op == s.COSH:
        return maths.hyperbolic(x, op == s.SINH)
    if op == s.TANH or op == s.ERF:
        return maths.tanh(x if op == s.TANH else maths.atanh_erf(x))
    if op == s.SIGN:  # 0 and NaN stay
        return where(fabs(x) > 0.0, copysign(1.0, x), fabs(x))
    if op == s.FLOOR:
        return floor(x)
    if op == s.ROUND:
        return rint(x)
    return fabs(x) if op == s.ABS else negative(x)


def _loop(code: int, out: int, a: int, b: int, c: int, end: int) -> None:
    """Does the work of `operate`. It is compiled once for each code."""
    i = 0
    while i < end:
        x = load(a + i)
        if code >= _PAIRS:
            inner = _arithmetic((code - _PAIRS) & 3, x, load(b + i))  # this undoes `pair`
            store(out + i, _arithmetic((code - _PAIRS) >> 2, inner, load(c + i)))
        elif code >= s.FIRST_UNARY:
            store(out + i, _unary(code, x))
        else:
            store(out + i, _binary(code, x, load(b + i)))
        i += STRIDE


_pairs = {pair(*case) for case in product(range(4), range(4), (False, True))}
_loops = specialized(_loop, [*s.CODES.values(), *sorted(_pairs)])


@separate
def operate(code: int, out: int, a: int, b: int, c: int, end: int) -> None:
    """Applies a built-in operator or a `pair` to `end` bytes of the values at a, b and c."""
    _loops(code, out, a, b, c, end)


@inlined
def apply(op: int, out: int, a: int, b: int, end: int) -> None:
    """Applies a built-in operator. A unary one ignores b."""
    operate(op, out, a, b, b, end)


@inlined
def fill(out: int, value: float, end: int) -> None:
    """Sets `end` bytes of doubles to one value."""
    i = 0
    while i < end:
        store(out + i, splat(value))
        i += STRIDE


@inlined
def copy(out: int, a: int, end: int) -> None:
    """Copies `end` bytes of doubles."""
    i = 0
    while i < end:
        store(out + i, load(a + i))
        i += STRIDE


@helper
def apply_defined(work: Record, program: int, out: int, a: int, b: int, end: int) -> None:
    """Runs a program of a user's operator. Its last step writes to `out`."""
    # See `DEFINITIONS` for the layout of a program's rows and operands.
    first, last = int(work.definitions[program, 0]), int(work.definitions[program, 1]) - 1
    work.operands[0], work.operands[1] = a, b
    for row in range(first, last + 1):
        op, left = int(work.definitions[row, 0]), work.definitions[row, 1]
        to = out if row == last else address(work.scratch[row - first])
        work.operands[2 + row - first] = to
        if op == s.CONSTANT:
            fill(to, left, end)  # its value stands in the place of the left operand
        else:
            right = int(work.definitions[row, 2])
            apply(op, to, work.operands[int(left)], work.operands[right], end)
