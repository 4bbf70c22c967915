"""Interval arithmetic with outward slack and subdivision. Only a limit on shape compiles it."""

import math
import sys

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.intervals import enclose, hull
from dimorph.kernels.jit import helper, kernel

SLACK = 1e-13  # relative, and far more than any one operation's rounding
_LARGEST = sys.float_info.max
_LARGEST_ANGLE = 1e6  # beyond it, rounding could hide a peak or a pole


@helper
def _lowered(value: float) -> float:
    """A result with few bits, such as 0 or 1, is exact. Nor does rounding ever cross 1 or -1."""
    if np.float32(value) == value:
        return min(value, _LARGEST)
    lowered = value - SLACK * abs(value)
    return 1.0 if lowered < 1.0 < value else -1.0 if lowered < -1.0 < value else lowered


@helper
def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


@helper
def _of_slope(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """A slope may be infinite where the values are not, as that of sqrt(x) is at 0."""
    if op == s.DIVIDE:
        if c < 0.0 < d or c == d == 0.0:
            return -math.inf, math.inf
        op, c, d = s.MULTIPLY, 1.0 / d if d else -math.inf, 1.0 / c if c else math.inf
    if op == s.MULTIPLY:
        return hull(_times(a, c), _times(a, d), _times(b, c), _times(b, d))
    if op == s.POW and a < 0.0 <= b and c < 0.0:
        return -math.inf, math.inf
    if op != s.ELSE:  # which reads the sign of a zero
        a, b = a + 0.0, b + 0.0
    return enclose(op, a, b, c, d)


@helper
def _of_value(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """NaN unless certainly finite. Only exp may overflow, on its way to a divisor or to tanh."""
    passes = op == s.ADD or op == s.TANH or (op == s.DIVIDE and b < math.inf)
    low, high = enclose(op, a, b, c, d)
    overflows = high == math.inf and op != s.EXP and op != s.ADD
    if overflows or low == -math.inf or (max(b, d) == math.inf and not passes):
        return math.nan, math.nan
    return low, high


@helper
def _bounds(steps: np.ndarray, spans: np.ndarray, is_slope: bool) -> tuple[float, float]:
    """Of a straight-line program, whose variables' bounds are the first of `spans`."""
    first = len(spans) - len(steps)
    low = high = math.nan
    for k in range(len(steps)):
        op = int(steps[k, 0])
        low = high = steps[k, 1]
        if op != s.CONSTANT:
            i, j = int(low), int(steps[k, 2])
            a, b, c, d = spans[i, 0], spans[i, 1], spans[j, 0], spans[j, 1]
            low, high = _of_slope(op, a, b, c, d) if is_slope else _of_value(op, a, b, c, d)
            if s.SIN <= op <= s.TAN and max(-a, b) > _LARGEST_ANGLE:
                low, high = (-1.0, 1.0) if op != s.TAN else (math.nan, math.nan)
            if op == s.CBRT:  # the C library's may round across 1
                low, high = low - SLACK * abs(low), high + SLACK * abs(high)
            low, high = _lowered(low), -_lowered(-high)
        if not low <= high:
            return math.nan, math.nan
        spans[first + k, 0], spans[first + k, 1] = low, high
    return low, high


@helper
def _middle(low: float, high: float) -> float:
    if 0.0 < 8.0 * low < high or low < 8.0 * high < 0.0:
        return math.copysign(math.sqrt(abs(low)) * math.sqrt(abs(high)), low)
    return 0.0 if low < 0.0 < high else low / 2 + high / 2


@kernel
def stays_within(
    steps: np.ndarray,
    boxes: np.ndarray,
    spans: np.ndarray,
    splittable: np.ndarray,
    limits: tuple[float, float],
    is_slope: bool,
    budget: int,
) -> bool:
    """Whether a program is proved to stay within `limits` on `boxes[0]`, in `budget` boxes.

    `boxes` is a stack. A box's last row holds how often it has been split.
    """
    variables, top = len(spans) - len(steps), 0
    for _ in range(budget):
        for j in range(variables):
            spans[j, 0], spans[j, 1] = boxes[top, j, 0], boxes[top, j, 1]
        low, high = _bounds(steps, spans, is_slope)
        if limits[0] <= low and high <= limits[1]:
            top -= 1
            if top < 0:
                return True
            continue
        for j in range(variables):
            spans[j, 0] = spans[j, 1] = _middle(boxes[top, j, 0], boxes[top, j, 1])
        low, high = _bounds(steps, spans, is_slope)
        depth = int(boxes[top, variables, 0])
        if high < limits[0] or low > limits[1] or not len(splittable) or depth + 1 >= len(boxes):
            return False
        boxes[top, variables, 0] = depth + 1
        for j in range(variables + 1):
            boxes[top + 1, j, 0], boxes[top + 1, j, 1] = boxes[top, j, 0], boxes[top, j, 1]
        j = splittable[depth % len(splittable)]
        boxes[top, j, 0] = boxes[top + 1, j, 1] = spans[j, 0]
        top += 1
    return False
