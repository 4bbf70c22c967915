"""Evaluates the workspace's program on a block of rows, and differentiates it in reverse."""

import math

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.operations import apply, apply_defined, fill, is_marked
from dimorph.kernels.expr.plan import register, variable
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import (
    STRIDE,
    address,
    copysign,
    either,
    fabs,
    load,
    negative,
    rint,
    splat,
    sqrt,
    store,
    where,
)
from dimorph.kernels.workspace import BLOCK, Record

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@inlined
def adjoint(work: Record, node: int) -> int:
    return address(work.adjoints) + node * (8 * BLOCK)


@helper
def evaluate(work: Record, start: int, rows: int) -> None:
    """Leaves each node's values at `work.location`. Variables are read in place."""
    end, steps = 8 * rows, 0
    for node in range(work.nodes - 1, -1, -1):  # free of branches, which would be unpredictable
        symbol = work.symbol[node]
        in_place = variable(work, symbol) + 8 * start
        work.location[node] = either(symbol > s.CONSTANT, in_place, register(work, node))
        work.steps[steps] = node
        steps += symbol <= s.CONSTANT
    for step in range(steps):
        node = work.steps[step]
        symbol, out = work.symbol[node], work.location[node]
        if symbol == s.CONSTANT:
            fill(out, work.constant[node], end)
            continue
        a, b = work.location[work.left[node]], work.location[work.right[node]]
        if s.is_defined(symbol):
            apply_defined(work, 3 * symbol, out, a, b, end)
        else:
            apply(symbol, out, a, b, end)


@helper
def _chain(op: int, second: bool, out: int, up: int, at: tuple[int, int, int], end: int) -> None:
    """The adjoint of an operator's first or second argument, from the operator's own at `up`."""
    i = 0
    while i < end:
        y, a, b = load(at[0] + i), load(at[1] + i), load(at[2] + i)
        if op == s.ADD:
            slope = splat(1.0)
        elif op == s.SUBTRACT:
            slope = splat(-1.0 if second else 1.0)
        elif op == s.MULTIPLY:
            slope = a if second else b
        elif op == s.DIVIDE:
            slope = (negative(y) if second else splat(1.0)) / b
        elif op == s.SQUARE:
            slope = a + a
        elif op == s.SQRT:
            slope = where(y == 0.0, 0.0, 0.5 / y)
        elif op == s.EXP:
            slope = y
        elif op == s.LOG:
            slope = 1.0 / a
        elif op == s.SIN or op == s.COS:  # `out` holds the other of the two
            slope = load(out + i) * (1.0 if op == s.SIN else -1.0)
        elif op == s.POW:  # for the exponent, `out` holds log|a|
            slope = where(a == 0.0, 0.0, y * (load(out + i) if second else b / a))
        elif op == s.TANH:
            slope = 1.0 - y * y
        elif op == s.CUBE:
            slope = 3.0 * a * a
        elif op == s.CBRT:
            slope = where(a == 0.0, 0.0, y / (3.0 * a))
        elif op == s.TAN:
            slope = 1.0 + y * y
        elif op == s.ASIN or op == s.ACOS:
            slope = (1.0 if op == s.ASIN else -1.0) / sqrt(1.0 - a * a)
        elif op == s.ATAN:
            slope = 1.0 / (1.0 + a * a)
        elif op == s.MIN or op == s.MAX:
            slope = where(y == a, 1.0 - second, 0.0 + second)
        elif op == s.ABS:
            slope = copysign(1.0, a)
        elif op == s.NEG:
            slope = splat(-1.0)
        elif op == s.SIGN or op == s.FLOOR or op == s.ROUND or s.LESS <= op <= s.GREATER:
            slope = splat(0.0)
        elif op == s.MOD:
            slope = rint((y - a) / b) if second else splat(1.0)
        elif op == s.WHERE:
            slope = where(a == 0.0, 0.0, 0.0 + second)
        elif op == s.ELSE:
            slope = is_marked(a) if second else 1.0 - is_marked(a)
        else:  # `out` holds the slope, which may have overflowed where the value did not
            slope = where(fabs(load(out + i)) < math.inf, load(out + i), 0.0)
            slope = slope * (_ERF_SLOPE if op == s.ERF else 1.0)
        above = load(up + i)  # 0 in a branch that is not taken, whose slope may be NaN
        store(out + i, where(above == 0.0, 0.0, slope * above))
        i += STRIDE


@helper
def mark_tuned(work: Record, count: int) -> None:
    """Marks the paths to the first `count` of `work.tuned`: only they need adjoints."""
    for node in range(work.nodes):
        work.varies[node] = 0
    for k in range(count):
        work.varies[work.tuned[k]] = 1
    for node in range(work.nodes - 1, -1, -1):
        if work.symbol[node] < s.CONSTANT:
            work.varies[node] = work.varies[work.left[node]] | work.varies[work.right[node]]


@helper
def differentiate(work: Record, rows: int) -> None:
    """Carries the adjoints, which the caller set at the roots, down to the tuned constants."""
    end = 8 * rows
    for node in range(work.nodes):
        op = work.symbol[node]
        if op >= s.CONSTANT or not work.varies[node]:
            continue
        a = work.location[work.left[node]]
        at = (work.location[node], a, work.location[work.right[node]])
        for side in range(s.arity(op)):
            child = work.left[node] + side
            if not work.varies[child]:
                continue
            out = adjoint(work, child)
            if op == s.SIN or op == s.COS:
                apply(s.SIN + s.COS - op, out, a, a, end)
            elif op == s.SINH or op == s.COSH:
                apply(s.SINH + s.COSH - op, out, a, a, end)
            elif op == s.POW and side:
                apply(s.ABS, out, a, a, end)
                apply(s.LOG, out, out, out, end)
            elif op == s.ERF:
                apply(s.SQUARE, out, a, a, end)
                apply(s.NEG, out, out, out, end)
                apply(s.EXP, out, out, out, end)
            elif s.is_defined(op):
                apply_defined(work, 3 * op + 1 + side, out, a, at[2], end)
            _chain(op, side == 1, out, adjoint(work, node), at, end)


@inlined
def append_karva(work: Record, symbols: Record, constants: Record, start: int) -> int:
    """Adds the expressed part of the Karva string at `start` to the program; returns its root."""
    root = work.nodes
    node, end = root, root + 1
    while node < end:
        symbol = symbols[start + node - root]
        work.symbol[node] = symbol
        work.constant[node] = constants[start + node - root]
        work.left[node] = end
        end += s.arity(symbol)
        work.right[node] = end - 1
        node += 1
    work.nodes = end
    return root
