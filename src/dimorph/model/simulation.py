"""The path of a system of differential equations, by SciPy's LSODA. It needs no Numba."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from dimorph.formula.evaluate import evaluate, fold, operate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, columns_in

RELATIVE_TOLERANCE = 1e-10
ABSOLUTE_TOLERANCE = 1e-12  # this and the next two are shares of a state's size
RAMP = 1e-8  # the width that a jump in a rate gets
NEARLY_ZERO = 1e-6
MAX_STEPS = 2_000_000  # from one time to the next

Function = Callable[[Sequence[Any]], Any]  # of the states and then the inputs


def path_of(
    rates: Sequence[Node], start: np.ndarray, sizes: np.ndarray, t: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """From `start` at the first time, for states of about these `sizes`. NaN after a blow-up."""
    from scipy.integrate import LSODA

    path, clock = np.full((len(t), len(start)), np.nan), t - t[0]
    path[0], row = start, 1
    functions = [_compiled(rate, np.r_[start, inputs[0]], sizes) for rate in rates]
    columns = np.ascontiguousarray(inputs.T)

    def slopes(time: float, states: np.ndarray) -> np.ndarray:
        known = [np.interp(time, clock, column) for column in columns]
        for _ in range(2):
            values = np.array([function([*states, *known]) for function in functions])
            if np.isfinite(values).all():
                return values
            # Rounding can take a state that is used up below zero, where it has no root.
            states = np.where(states > -NEARLY_ZERO * sizes, states.clip(0), states)
        raise FloatingPointError

    least = np.where(start == 0, sizes, np.abs(start))  # a tiny start may grow
    tolerances = {"rtol": RELATIVE_TOLERANCE, "atol": ABSOLUTE_TOLERANCE * least}
    with suppress(FloatingPointError), warnings.catch_warnings(action="ignore"):
        for end in _corners(clock, columns):
            solver, steps = LSODA(slopes, clock[row - 1], path[row - 1], end, **tolerances), 0
            while solver.status == "running":
                steps += 1
                if solver.step() or steps > MAX_STEPS or solver.t == solver.t_old:
                    return path
                if solver.t >= clock[row]:
                    reached = int(np.searchsorted(clock, solver.t, "right"))
                    path[row:reached] = solver.dense_output()(clock[row:reached]).T
                    row, steps = reached, 0
    return path


def _compiled(rate: Node, point: np.ndarray, sizes: np.ndarray) -> Function:
    """The rate as a function, with a steep ramp for each jump that the states bring about.

    A path may slide along a jump, as x' = -sign(x) does along 0 (Filippov 1988). No step is short
    enough for that, but on a ramp it is merely stiff.
    """
    moved = point + np.pad(sizes, (0, len(point) - len(sizes)))

    def width(node: Node) -> float:
        """Of the ramp: a tiny share of how far the states move the operator's arguments."""
        moves = [abs(evaluate(arg, moved) - evaluate(arg, point)) for arg in node.args]
        return RAMP * float(np.nan_to_num(max(moves), posinf=0) or 1.0)

    def function(node: Node, args: list[Function]) -> Function:
        op = node.op
        if op == CONSTANT:
            return lambda _: node.value
        if op == VARIABLE:
            return itemgetter(node.column)
        if op == "where" and node.args[0].op in COMPARISONS:
            return lambda values: _blend(*(arg(values) for arg in args))
        if op in ("sign", "abs", *COMPARISONS) and columns_in(node) & {*range(len(sizes))}:
            ramp = width(node)
            return lambda values: _ramped(op, ramp, *(arg(values) for arg in args))
        return lambda values: operate(op, [arg(values) for arg in args])

    return fold(rate, function)


def _ramped(op: str, width: float, a: Any, b: Any = 0.0) -> Any:
    """Beyond the ramp it is the operator, and so is a comparison of equal sides."""
    if op == "abs":  # as in x/abs(x)
        return np.maximum(np.abs(a), width)
    if op == "sign":
        return np.clip(a / width, -1, 1)
    excess = a - b if op.startswith(">") else b - a
    return np.clip(excess / width + op.endswith("="), 0, 1)


def _blend(share: Any, a: Any, b: Any) -> Any:
    """A side that is not taken may have no value."""
    return np.where(share == 1, a, np.where(share == 0, b, share * a + (1 - share) * b))


def _corners(times: np.ndarray, inputs: np.ndarray) -> Sequence[float]:
    """Where the solver starts afresh, or it could step over a pulse; and the end."""
    slopes = np.diff(inputs) / np.diff(times)
    bends = ~np.isclose(slopes[:, 1:], slopes[:, :-1], atol=0).all(axis=0)
    return [*times[1:-1][bends], *times[1:][-1:]]
