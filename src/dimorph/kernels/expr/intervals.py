"""Interval arithmetic: whether a program is certain to be finite on a box."""

import math

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.jit import helper
from dimorph.kernels.workspace import Record


@helper
def hull(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    return min(min(a, b), min(c, d)), max(max(a, b), max(c, d))


@helper
def _reaches(low: float, high: float, phase: float, period: float) -> bool:
    return np.ceil((low - phase) / period) * period + phase <= high


@helper
def _switch(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Of an operator with a jump, on [a, b] and [c, d].

    The bounds of a branch that is never taken are the mark, -0.0, and count for nothing.
    """
    if op == s.WHERE:
        return (-0.0, -0.0) if a == b == 0.0 else (c + 0.0, d + 0.0)
    if op == s.ELSE:
        if a == b == 0.0 and math.copysign(1.0, b) < 0.0:
            return c, d
        return (a, b) if c == d == 0.0 and math.copysign(1.0, d) < 0.0 else (min(a, c), max(b, d))
    if op == s.MOD:
        if c <= 0.0 <= d:
            return math.nan, math.nan
        low, high = a % c, b % c
        unbroken = c == d and b - a < abs(c) and low <= high
        return (low, high) if unbroken else (min(c, 0.0), max(d, 0.0))
    if op < s.AT_LEAST:  # x < y is y > x
        a, b, c, d = c, d, a, b
    # A comparison is 1 at its lowest if it always holds, and at its highest if it ever does.
    if op == s.LESS or op == s.GREATER:
        return 1.0 * (a > d), 1.0 * (b > c)
    return 1.0 * (a >= d), 1.0 * (b >= c)


@helper
def _binary(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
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
        return (math.nan, math.nan) if c <= 0.0 <= d else hull(a / c, a / d, b / c, b / d)
    if op != s.POW:
        return _switch(op, a, b, c, d)
    if a < 0.0 and (c != d or c != np.rint(c)):
        return math.nan, math.nan
    low, high = hull(a**c, a**d, b**c, b**d)
    return hull(low, high, 0.0**c, 0.0**c) if a < 0.0 < b else (low, high)


@helper
def _monotonic(op: int, x: float) -> float:
    """The functions that only rise, or only fall."""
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
        return (x > 0.0) * 1.0 - (x < 0.0)
    if op == s.FLOOR:
        return np.floor(x)
    return np.rint(x) if op == s.ROUND else math.atan(x)


@helper
def _unary(op: int, a: float, b: float) -> tuple[float, float]:
    if op == s.SQUARE or op == s.ABS or op == s.COSH:
        low, high = max(max(a, -b), 0.0), max(-a, b)
        if op == s.COSH:
            return math.cosh(low), math.cosh(high)
        return (low, high) if op == s.ABS else (low * low, high * high)
    if op == s.SIN or op == s.COS:
        u, v, peak = math.cos(a), math.cos(b), 0.0
        if op == s.SIN:
            u, v, peak = math.sin(a), math.sin(b), math.pi / 2
        low = -1.0 if _reaches(a, b, peak - math.pi, 2 * math.pi) else min(u, v)
        return low, 1.0 if _reaches(a, b, peak, 2 * math.pi) else max(u, v)
    if op == s.TAN and _reaches(a, b, math.pi / 2, math.pi):
        return math.nan, math.nan
    if op == s.NEG or op == s.ACOS:
        a, b = b, a
    return _monotonic(op, a), _monotonic(op, b)


@helper
def enclose(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """The bounds of a built-in operator on [a, b] and, if it takes two arguments, [c, d]."""
    return _unary(op, a, b) if op >= s.FIRST_UNARY else _binary(op, a, b, c, d)


@helper
def _defined(work: Record, op: int) -> tuple[float, float]:
    """The bounds of a user's operator, whose arguments are the first two of `work.spans`."""
    first, spans = int(work.definitions[3 * op, 0]), work.spans
    low = high = math.nan
    for row in range(first, int(work.definitions[3 * op, 1])):
        step = int(work.definitions[row, 0])
        low = high = work.definitions[row, 1]
        if step != s.CONSTANT:
            i, j = int(low), int(work.definitions[row, 2])
            low, high = enclose(step, spans[i, 0], spans[i, 1], spans[j, 0], spans[j, 1])
        if not low <= high:  # a step may overflow, as in a sigmoid, but not fail
            break
        spans[2 + row - first, 0], spans[2 + row - first, 1] = low, high
    return low, high


@helper
def is_bounded(work: Record, box: np.ndarray) -> bool:
    """Leaves each node's bounds in `work.low` and `work.high`. `box[i]` bounds variable i."""
    for node in range(work.nodes - 1, -1, -1):
        symbol, left, right = work.symbol[node], work.left[node], work.right[node]
        if symbol > s.CONSTANT:
            low, high = box[symbol - s.VARIABLE, 0], box[symbol - s.VARIABLE, 1]
        elif symbol == s.CONSTANT:
            low = high = work.constant[node]
        elif s.is_defined(symbol):
            work.spans[0, 0], work.spans[0, 1] = work.low[left], work.high[left]
            work.spans[1, 0], work.spans[1, 1] = work.low[right], work.high[right]
            low, high = _defined(work, symbol)
        else:
            a, b = work.low[left], work.high[left]
            low, high = enclose(symbol, a, b, work.low[right], work.high[right])
        if not high - low < math.inf:
            return False
        work.low[node], work.high[node] = low, high
    return True
