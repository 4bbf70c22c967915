"""Interval arithmetic with outward slack and subdivision. Only a limit on shape compiles it."""

import math
import sys

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.intervals import (
    UNDEFINED,
    Interval,
    enclose,
    get_bounds,
    hull,
    set_bounds,
)
from dimorph.kernels.jit import helper, kernel

SLACK = 1e-13  # relative, and far more than any one operation's rounding
_LARGEST = sys.float_info.max
_LARGEST_ANGLE = 1e6  # beyond it, rounding could hide a peak or a pole
_ANY = -math.inf, math.inf
_WIDE = 8.0  # the ratio of an interval's ends, from which it is split in the logarithm


@helper
def _lowered(value: float) -> float:
    """Returns a lower bound with slack for its rounding.

    A result with few bits, such as 0 or 1, is exact. Nor does rounding ever cross 1 or -1.
    """
    if np.float32(value) == value:  # it has few bits, or is infinite
        return min(value, _LARGEST)
    lowered = value - SLACK * abs(value)
    return 1.0 if lowered < 1.0 < value else -1.0 if lowered < -1.0 < value else lowered


@helper
def _times(a: float, b: float) -> float:
    """Returns the product, in which 0 times infinity is 0."""
    return a * b if a and b else 0.0


@helper
def _slope_bounds(op: int, x: Interval, y: Interval) -> Interval:
    """Returns an operator's bounds within a slope, which may be infinite as that of sqrt is."""
    (a, b), (c, d) = x, y
    if op == s.DIVIDE:
        if c < 0.0 < d or c == d == 0.0:
            return _ANY
        op = s.MULTIPLY  # by the inverse
        c, d = 1.0 / d if d else -math.inf, 1.0 / c if c else math.inf
    if op == s.MULTIPLY:
        return hull(_times(a, c), _times(a, d), _times(b, c), _times(b, d))
    if op == s.POW and a < 0.0 <= b and c < 0.0:  # a pole where the base is 0
        return _ANY
    if op != s.ELSE:  # which reads the sign of a zero
        x = a + 0.0, b + 0.0  # -0.0 becomes 0.0
    return enclose(op, x, y)


@helper
def _value_bounds(op: int, x: Interval, y: Interval) -> Interval:
    """Returns an operator's bounds, which are undefined unless they are certainly finite.

    Only exp may overflow, on its way through a sum to a divisor or to tanh.
    """
    takes_infinity = op == s.ADD or op == s.TANH or (op == s.DIVIDE and x[1] < math.inf)
    low, high = enclose(op, x, y)
    overflows = high == math.inf and op != s.EXP and op != s.ADD
    if overflows or low == -math.inf or (max(x[1], y[1]) == math.inf and not takes_infinity):
        return UNDEFINED
    return low, high


@helper
def _bounds(steps: np.ndarray, spans: np.ndarray, is_slope: bool) -> Interval:
    """Returns the bounds of a program that `straight_line` made.

    `spans` starts with a row of bounds for each variable, and then gets one for each step.
    """
    first = len(spans) - len(steps)
    for k in range(len(steps)):
        op = int(steps[k, 0])
        low = high = steps[k, 1]  # the value, if the step is a CONSTANT
        if op != s.CONSTANT:
            x, y = get_bounds(spans, int(steps[k, 1])), get_bounds(spans, int(steps[k, 2]))
            low, high = _slope_bounds(op, x, y) if is_slope else _value_bounds(op, x, y)
            if s.SIN <= op <= s.TAN and max(-x[0], x[1]) > _LARGEST_ANGLE:
                low, high = UNDEFINED if op == s.TAN else (-1.0, 1.0)
            if op == s.CBRT:  # the C library's may round across 1
                low, high = low - SLACK * abs(low), high + SLACK * abs(high)
            low, high = _lowered(low), -_lowered(-high)  # both move outward
        if not low <= high:
            return UNDEFINED
        set_bounds(spans, first + k, (low, high))
    return get_bounds(spans, -1)


@helper
def _middle(low: float, high: float) -> float:
    """Returns where to split an interval: at 0, or in the middle of it or of its logarithm."""
    if 0.0 < _WIDE * low < high or low < _WIDE * high < 0.0:
        return math.copysign(math.sqrt(abs(low)) * math.sqrt(abs(high)), low)
    return 0.0 if low < 0.0 < high else low / 2 + high / 2


@kernel
def stays_within(
    steps: np.ndarray,
    boxes: np.ndarray,
    spans: np.ndarray,
    splittable: np.ndarray,
    limits: Interval,
    is_slope: bool,
    budget: int,
) -> bool:
    """Returns whether `budget` boxes prove that a program stays within `limits` on `boxes[0]`.

    It is branch and bound, with `boxes` as the stack. A box's last row holds its count of splits.
    """
    variables, top = len(spans) - len(steps), 0
    for _ in range(budget):
        box = boxes[top]
        for j in range(variables):
            set_bounds(spans, j, get_bounds(box, j))
        low, high = _bounds(steps, spans, is_slope)
        if limits[0] <= low and high <= limits[1]:
            top -= 1
            if top < 0:
                return True
            continue

        # A value outside the limits at the box's centre settles it.
        for j in range(variables):
            spans[j, 0] = spans[j, 1] = _middle(box[j, 0], box[j, 1])
        low, high = _bounds(steps, spans, is_slope)
        splits = int(box[-1, 0])
        if high < limits[0] or low > limits[1] or not len(splittable) or splits + 1 >= len(boxes):
            return False

        # Split the box at its centre, along each variable in turn. The lower half goes on top.
        box[-1, 0] += 1
        top += 1
        for j in range(len(box)):
            set_bounds(boxes[top], j, get_bounds(box, j))
        j = splittable[splits % len(splittable)]
        box[j, 0] = boxes[top, j, 1] = spans[j, 0]
    return False
