"""The path of a system of differential equations, by SciPy's LSODA. It needs no Numba."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.evaluate import evaluate, operate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, columns_in, fold
from dimorph.model.regimen import rises

RELATIVE_TOLERANCE = 1e-10
ABSOLUTE_TOLERANCE = 1e-12  # this and the next two are shares of a state's size
RAMP = 1e-8  # the width that a jump in a rate gets
NEARLY_ZERO = 1e-6
MAX_STEPS = 2_000_000  # from one time to the next

ENSEMBLE_TOLERANCE = 1e-6
BLOWN_UP = 1e9  # times a state's size, beyond which one path of many all but stops
MOST_KICKS = 100

Kick = Callable[[NDArray, float], NDArray]  # a random change of states, for so much time
Function = Callable[[Sequence[Any]], Any]  # of the states, the inputs and the constants


@dataclass
class Simulation:
    """The integration of one path, or of many if the start and the constants have a further axis.

    The `program` and the count of `pulses` are a regimen's.
    """

    program: Sequence[Node]
    pulses: int
    start: NDArray
    constants: NDArray
    sizes: NDArray  # the states' typical ones

    def path(self, t: NDArray, inputs: NDArray, kick: Kick | None = None) -> NDArray:
        """Returns the states at these times, which are NaN after a blow-up."""
        count = len(self.start)
        clock = t - t[0]
        gaps = np.diff(t, prepend=t[0])
        constants = self.constants.T.flat[: len(self.constants)]  # of the first path
        point = np.r_[self.start.T.flat[:count], inputs[0], constants]  # all values at the start
        functions = [_compiled(tree, point, self.sizes) for tree in self.program]
        self.rates = functions[:count]
        updates = functions[count:]
        slopes = rises(gaps, inputs) / np.where(gaps, gaps, 1)[:, None]

        # The solver starts afresh where an input bends or jumps, or it could step over a pulse.
        stops = (gaps == 0) | np.roll(gaps == 0, -1)  # the rows on both sides of a gap of no time
        # Then come the rows where a slope changes, where a held input jumps, and with a pulse.
        stops[:-1] |= ~np.isclose(slopes[1:], slopes[:-1], atol=0).all(axis=1)
        stops[1:] |= ((slopes[1:] == 0) & (inputs[1:] != inputs[:-1])).any(axis=1)
        stops |= inputs[:, inputs.shape[1] - self.pulses :].any(axis=1)
        if kick:
            stops[:: math.ceil(len(t) / MOST_KICKS)] = True

        path = np.full((len(t), *self.start.shape), np.nan)
        states = self.start
        first = -1  # the row of those states
        with suppress(FloatingPointError), warnings.catch_warnings(action="ignore"):
            for last in np.flatnonzero(stops).tolist():
                rows = slice(first + 1, last + 1)
                if gaps[last]:
                    times = clock[rows] - clock[first]
                    self._integrate(states, times, inputs[first], slopes[last], path[rows])
                    path[last] += kick(path[last], times[-1]) if kick else 0
                else:
                    path[last] = states
                if updates:
                    for row in range(first + 1, last + 1):
                        path[row] = self._values(updates, path[row], inputs[row])
                states = path[last]
                first = last
        return path

    def _values(self, functions: list[Function], states: NDArray, inputs: NDArray) -> NDArray:
        """Returns the values of these functions, of which there is one for each state."""
        variables = [*states, *inputs, *self.constants]
        values = np.empty(states.shape)
        for j, function in enumerate(functions):
            values[j] = function(variables)
        return values

    def _integrate(
        self, start: NDArray, times: NDArray, inputs: NDArray, slopes: NDArray, out: NDArray
    ) -> None:
        """Fills `out` from time 0 on, with inputs that run straight. A blow-up raises an error.

        SciPy sees the states of one path after those of another, so its Jacobian is banded.
        """
        from scipy.integrate import LSODA

        if not np.isfinite(start).all():
            raise FloatingPointError
        shape = start.T.shape
        sizes = np.resize(self.sizes, start.size)
        is_single = start.ndim == 1

        def rates(time: float, flat: NDArray) -> NDArray:
            """Returns the rates of all paths, in SciPy's order."""
            found = self._values(
                self.rates, flat.reshape(shape).T, inputs + time * slopes
            ).T.ravel()
            if not is_single:
                # A path that blows up slows down as a whole. At a sudden stop the solver, whose
                # steps all paths share, would stall.
                reach = np.abs(flat / sizes).reshape(shape).max(axis=1) / BLOWN_UP
                found /= np.repeat(1 + reach**4, len(start))
                return np.where(np.isfinite(found), found, 0)
            if np.isfinite(found).all():
                return found
            # Rounding can take a state that is used up below zero, where it has no root.
            if (is_used_up := (flat < 0) & (flat > -NEARLY_ZERO * sizes)).any():
                return rates(time, np.where(is_used_up, 0.0, flat))
            raise FloatingPointError

        least = np.abs(self.start.T.ravel())  # a tiny start may grow
        atol = ABSOLUTE_TOLERANCE * np.where(least, least, sizes)
        rtol = RELATIVE_TOLERANCE if is_single else ENSEMBLE_TOLERANCE
        band = None if is_single else len(start) - 1
        solver = LSODA(
            rates, 0, start.T.ravel(), times[-1], rtol=rtol, atol=atol, lband=band, uband=band
        )
        row = steps = 0
        while solver.status == "running":
            steps += 1
            # `step` returns a message if it fails, and else None.
            if solver.step() or steps > MAX_STEPS or solver.t == solver.t_old:
                raise FloatingPointError
            if solver.t >= times[row]:
                reached = int(np.searchsorted(times, solver.t, "right"))
                out[row:reached] = solver.dense_output()(times[row:reached]).reshape(*shape, -1).T
                row = reached
                steps = 0


def _compiled(rate: Node, point: NDArray, sizes: NDArray) -> Function:
    """Returns the rate as a function, with a steep ramp for each jump that the states bring about.

    A path may slide along a jump, as x' = -sign(x) does along 0 (Filippov 1988). No step is short
    enough for that, but on a ramp it is merely stiff.
    """
    # `point` holds the states, the inputs and the constants. Each state moves by its size.
    moved = point + np.pad(sizes, (0, len(point) - len(sizes)))

    def width(node: Node) -> float:
        """Returns a tiny share of how far the states move the operator's arguments."""
        moves = [abs(evaluate(arg, moved) - evaluate(arg, point)) for arg in node.args]
        return RAMP * float(np.nan_to_num(max(moves), posinf=0) or 1.0)

    def function(node: Node, args: list[Function]) -> Function:
        """Returns a node's function, from those of its arguments."""
        op = node.op
        if op == CONSTANT:
            return lambda _: node.value
        if op == VARIABLE:
            return itemgetter(node.column)
        if op == "where" and node.args[0].op in COMPARISONS:
            return lambda values: _blend(*(arg(values) for arg in args))
        # The states are the first columns.
        if op in ("sign", "abs", *COMPARISONS) and columns_in(node) & {*range(len(sizes))}:
            ramp = width(node)
            return lambda values: _ramped(op, ramp, *(arg(values) for arg in args))
        return lambda values: operate(op, [arg(values) for arg in args])

    return fold(rate, function)


def _ramped(op: str, width: float, a: Any, b: Any = 0.0) -> Any:
    """Returns the operator's value, but for a ramp of this width. Equal sides compare as usual."""
    if op == "abs":  # as in x/abs(x)
        return np.maximum(np.abs(a), width)
    if op == "sign":
        return np.clip(a / width, -1, 1)
    excess = a - b if op.startswith(">") else b - a
    # The ramp lies above equality for > and <, and below it for >= and <=.
    return np.clip(excess / width + op.endswith("="), 0, 1)


def _blend(share: Any, a: Any, b: Any) -> Any:
    """Returns this share of a and the rest of b. A side that is not taken may have no value."""
    return np.where(share == 1, a, np.where(share == 0, b, share * a + (1 - share) * b))
