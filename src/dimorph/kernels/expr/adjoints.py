"""Reverse-mode differentiation of the workspace's program, after it has been evaluated."""

import math

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.operations import apply, apply_defined, is_marked
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import (
    STRIDE,
    Lanes,
    address,
    copysign,
    fabs,
    load,
    negative,
    rint,
    splat,
    sqrt,
    store,
    where,
)
from dimorph.kernels.workspace import Record

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@inlined
def adjoint(work: Record, node: int) -> int:
    """Returns the address of a block of the result's slopes in a node's value."""
    return address(work.adjoints[node])


@helper
def mark_paths(work: Record) -> None:
    """Spreads `work.varies` from the leaves up to the roots: only those nodes need adjoints."""
    for node in range(work.nodes - 1, -1, -1):
        if work.symbol[node] < s.CONSTANT:
            work.varies[node] = work.varies[work.left[node]] | work.varies[work.right[node]]


@inlined
def _prepare(work: Record, op: int, side: int, out: int, a: int, b: int, end: int) -> None:
    """Writes the part of a slope that needs an elementary function, if it has one.

    `out`, a and b are the addresses of `end` bytes. `_slope` gets the result as `prepared`.
    """
    if op == s.SIN or op == s.COS:
        apply(s.SIN + s.COS - op, out, a, a, end)  # the other of the two
    elif op == s.SINH or op == s.COSH:
        apply(s.SINH + s.COSH - op, out, a, a, end)
    elif op == s.POW and side:  # log|a|
        apply(s.ABS, out, a, a, end)
        apply(s.LOG, out, out, out, end)
    elif op == s.ERF:  # exp(-a²)
        apply(s.SQUARE, out, a, a, end)
        apply(s.NEG, out, out, out, end)
        apply(s.EXP, out, out, out, end)
    elif s.is_defined(op):
        apply_defined(work, 3 * op + 1 + side, out, a, b, end)  # its slope: see `DEFINITIONS`


@inlined
def _slope(op: int, side: int, y: Lanes, a: Lanes, b: Lanes, prepared: Lanes) -> Lanes:
    """Returns the slope of y = op(a, b): in a on side 0, and in b on side 1."""
    if op == s.ADD:
        return splat(1.0)
    if op == s.SUBTRACT:
        return splat(-1.0 if side else 1.0)
    if op == s.MULTIPLY:
        return a if side else b
    if op == s.DIVIDE:
        return (negative(y) if side else splat(1.0)) / b
    if op == s.SQUARE:
        return a + a
    if op == s.SQRT:
        return where(y == 0.0, 0.0, 0.5 / y)
    if op == s.EXP:
        return y
    if op == s.LOG:
        return 1.0 / a
    if op == s.SIN:
        return prepared
    if op == s.COS:
        return negative(prepared)
    if op == s.POW:  # y log|a| in the exponent, and y b/a in the base
        return where(a == 0.0, 0.0, y * (prepared if side else b / a))
    if op == s.TANH:
        return 1.0 - y * y
    if op == s.CUBE:
        return 3.0 * a * a
    if op == s.CBRT:
        return where(a == 0.0, 0.0, y / (3.0 * a))
    if op == s.TAN:
        return 1.0 + y * y
    if op == s.ASIN or op == s.ACOS:
        return (1.0 if op == s.ASIN else -1.0) / sqrt(1.0 - a * a)
    if op == s.ATAN:
        return 1.0 / (1.0 + a * a)
    if op == s.MIN or op == s.MAX:  # 1 on the side that was chosen
        return where(y == a, 1.0 - side, float(side))
    if op == s.ABS:
        return copysign(1.0, a)
    if op == s.NEG:
        return splat(-1.0)
    if op == s.SIGN or op == s.FLOOR or op == s.ROUND or s.LESS <= op <= s.GREATER:
        return splat(0.0)
    if op == s.MOD:  # y = a - n b for a whole number n, so the slope in b is -n
        return rint((y - a) / b) if side else splat(1.0)
    if op == s.WHERE:
        return where(a == 0.0, 0.0, float(side))
    if op == s.ELSE:
        return is_marked(a) if side else 1.0 - is_marked(a)
    # What is left is SINH, COSH, ERF or a user's operator.
    finite = where(fabs(prepared) < math.inf, prepared, 0.0)  # it may overflow where y does not
    return finite * (_ERF_SLOPE if op == s.ERF else 1.0)


@helper
def differentiate(work: Record, rows: int) -> None:
    """Carries the adjoints, which the caller set at the roots, down to the constants that vary."""
    for node in range(work.nodes):
        op = work.symbol[node]
        if op >= s.CONSTANT or not work.varies[node]:
            continue
        y, parent = work.location[node], adjoint(work, node)
        a, b = work.location[work.left[node]], work.location[work.right[node]]
        for side in range(s.arity(op)):
            child = work.left[node] + side  # in Karva order, the arguments are neighbours
            if not work.varies[child]:
                continue
            out = adjoint(work, child)
            _prepare(work, op, side, out, a, b, 8 * rows)
            for i in range(0, 8 * rows, STRIDE):
                slope = _slope(op, side, load(y + i), load(a + i), load(b + i), load(out + i))
                above = load(parent + i)  # 0 in a branch that is not taken, whose slope may be NaN
                store(out + i, where(above == 0.0, 0.0, slope * above))
