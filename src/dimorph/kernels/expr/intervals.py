"""Interval arithmetic: whether a program is certain to be finite on a box."""

import math

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.workspace import Record

Interval = tuple[float, float]
UNDEFINED = math.nan, math.nan  # the bounds of what may have no value


@inlined
def get_bounds(table: np.ndarray, row: int) -> Interval:
    return table[row, 0], table[row, 1]


@inlined
def set_bounds(table: np.ndarray, row: int, bounds: Interval) -> None:
    table[row, 0], table[row, 1] = bounds


@helper
def hull(a: float, b: float, c: float, d: float) -> Interval:
    """Returns the least interval that holds four numbers."""
    return min(a, b, c, d), max(a, b, c, d)


@helper
def _reaches(low: float, high: float, phase: float, period: float) -> bool:
    """Returns whether an interval holds the phase plus some whole number of periods."""
    return np.ceil((low - phase) / period) * period + phase <= high


@helper
def _switch(op: int, a: float, b: float, c: float, d: float) -> Interval:
    """Returns the bounds of an operator with a jump, on [a, b] and [c, d].

    The bounds of a branch that is never taken are the mark, -0.0, and count for nothing.
    """
    if op == s.WHERE:
        # Adding 0.0 turns a true -0.0 into 0.0, so that it is not taken for the mark.
        return (-0.0, -0.0) if a == b == 0.0 else (c + 0.0, d + 0.0)
    if op == s.ELSE:
        if a == b == 0.0 and math.copysign(1.0, b) < 0.0:
            return c, d
        return (a, b) if c == d == 0.0 and math.copysign(1.0, d) < 0.0 else (min(a, c), max(b, d))
    if op == s.MOD:
        if c <= 0.0 <= d:
            return UNDEFINED
        low, high = a % c, b % c
        # With a fixed divisor and no jump between a and b, the remainder only rises.
        unbroken = c == d and b - a < abs(c) and low <= high
        return (low, high) if unbroken else (min(c, 0.0), max(d, 0.0))
    if op < s.AT_LEAST:  # x < y is y > x
        a, b, c, d = c, d, a, b
    # A comparison is 1 at its lowest if it always holds, and at its highest if it ever does.
    if op == s.LESS or op == s.GREATER:
        return 1.0 * (a > d), 1.0 * (b > c)
    return 1.0 * (a >= d), 1.0 * (b >= c)


@helper
def _binary(op: int, a: float, b: float, c: float, d: float) -> Interval:
    """Returns the bounds of a binary operator on [a, b] and [c, d]."""
    if op == s.ADD:
        return a + c, b + d
    if op == s.SUBTRACT:
        return a - d, b - c
    if op == s.MULTIPLY:
        return hull(a * c, a * d, b * c, b * d)
    if op == s.MIN:
        return min(a, c), min(b, d)
    if op == s.MAX:
        return max(a, c), max(b, d)
    if op == s.DIVIDE:
        return UNDEFINED if c <= 0.0 <= d else hull(a / c, a / d, b / c, b / d)
    if op != s.POW:
        return _switch(op, a, b, c, d)
    if a < 0.0 and (c != d or c != np.rint(c)):  # a negative base needs one whole exponent
        return UNDEFINED
    low, high = hull(a**c, a**d, b**c, b**d)
    # A base that crosses 0 may have its extreme, or a pole, there.
    return hull(low, high, 0.0**c, 0.0**c) if a < 0.0 < b else (low, high)


@helper
def _monotonic(op: int, x: float) -> float:
    """Returns the value of a function that only rises, or only falls."""
    if op == s.NEG:
        return -x
    if op == s.CUBE:
        return x * x * x
    if op == s.SQRT:
        return math.sqrt(x)
    if op == s.CBRT:
        return math.copysign(abs(x) ** (1 / 3), x)
    if op == s.EXP:
        return math.exp(x)
    if op == s.LOG:
        return math.log(x)
    if op == s.TAN:
        return math.tan(x)
    if op == s.TANH:
        return math.tanh(x)
    if op == s.ASIN:
        return math.asin(x)
    if op == s.ACOS:
        return math.acos(x)
    if op == s.SINH:
        return math.sinh(x)
    if op == s.ERF:
        return math.erf(x)
    if op == s.SIGN:
        return np.sign(x) + 0.0
    if op == s.FLOOR:
        return np.floor(x)
    return np.rint(x) if op == s.ROUND else math.atan(x)


@helper
def _unary(op: int, a: float, b: float) -> Interval:
    """Returns the bounds of a unary operator on [a, b]."""
    if op == s.SQUARE or op == s.ABS or op == s.COSH:
        low, high = max(a, -b, 0.0), max(-a, b)  # of the absolute value
        if op == s.COSH:
            return math.cosh(low), math.cosh(high)
        return (low, high) if op == s.ABS else (low * low, high * high)
    if op == s.SIN or op == s.COS:
        at_ends = (math.sin(a), math.sin(b)) if op == s.SIN else (math.cos(a), math.cos(b))
        peak = math.pi / 2 if op == s.SIN else 0.0
        low = -1.0 if _reaches(a, b, peak - math.pi, math.tau) else min(at_ends)
        high = 1.0 if _reaches(a, b, peak, math.tau) else max(at_ends)
        return low, high
    if op == s.TAN and _reaches(a, b, math.pi / 2, math.pi):
        return UNDEFINED
    if op == s.NEG or op == s.ACOS:  # these fall
        a, b = b, a
    return _monotonic(op, a), _monotonic(op, b)


@helper
def enclose(op: int, x: Interval, y: Interval) -> Interval:
    """Returns the bounds of a built-in operator. A unary one ignores y."""
    return _unary(op, x[0], x[1]) if op >= s.FIRST_UNARY else _binary(op, x[0], x[1], y[0], y[1])


@helper
def _defined(work: Record, op: int, x: Interval, y: Interval) -> Interval:
    """Returns the bounds of a user's operator."""
    steps, operands = work.definitions, work.operand_bounds
    set_bounds(operands, 0, x)
    set_bounds(operands, 1, y)
    # Row 3*op holds the first row of the operator's steps, and their end: see `DEFINITIONS`.
    first, bounds = int(steps[3 * op, 0]), UNDEFINED
    for row in range(first, int(steps[3 * op, 1])):
        symbol, left, right = int(steps[row, 0]), steps[row, 1], steps[row, 2]
        bounds = left, left  # a CONSTANT has its value in the place of its left operand
        if symbol != s.CONSTANT:
            x, y = get_bounds(operands, int(left)), get_bounds(operands, int(right))
            bounds = enclose(symbol, x, y)
        if not bounds[0] <= bounds[1]:  # a step may overflow, as in a sigmoid, but not fail
            break
        set_bounds(operands, 2 + row - first, bounds)
    return bounds


@helper
def is_bounded(work: Record, box: np.ndarray) -> bool:
    """Returns whether the program is certain to be finite, if `box[i]` bounds variable i.

    It leaves each node's bounds in `work.bounds`.
    """
    for node in range(work.nodes - 1, -1, -1):
        symbol = work.symbol[node]
        if symbol > s.CONSTANT:
            low, high = get_bounds(box, symbol - s.VARIABLE)
        elif symbol == s.CONSTANT:
            low = high = work.constant[node]
        else:
            x = get_bounds(work.bounds, work.left[node])
            y = get_bounds(work.bounds, work.right[node])
            is_defined = s.is_defined(symbol)
            low, high = _defined(work, symbol, x, y) if is_defined else enclose(symbol, x, y)
        if not high - low < math.inf:  # also for NaN
            return False
        set_bounds(work.bounds, node, (low, high))
    return True
