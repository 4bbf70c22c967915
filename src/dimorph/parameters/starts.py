"""Random starting values, drawn so that each constant suits the data that it meets.

The terms of a sum get like sizes, a function's argument a modest one, a constant beside a variable
one of its values, and a wave a frequency that the periodogram favours.
"""

import math
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, POWERS, VARIABLE, Node, columns_in, factors, terms
from dimorph.inference.linear_algebra import finite
from dimorph.inference.proposals.periodogram import axis, strongest

PROBES = 24  # rows
_MEETING = ("min", "max", *COMPARISONS)  # their sides are equal somewhere among the rows
_WAVES = ("sin", "cos", "tan")

# Ranges, each drawn from evenly on a logarithmic scale.
ABOUT_ONE = (0.2, 5.0)
BASE, EXPONENT = (0.3, 3.0), (0.3, 10.0)  # of a power whose exponent varies
ARGUMENT, ARC_ARGUMENT = (0.3, 20.0), (0.2, 1.0)  # of a function; of asin and acos
NARROWING = (1.0, 300.0)  # a further factor on an argument, for a narrow feature
OFFSET = (0.03, 10.0)  # times the size of the terms beside it
CANCELLING = (0.999, 1.001)
BESIDE_A_NUMBER = (0.3, 10.0)  # as for b*x in 1 + b*x, which often outweighs it
FEWEST_CYCLES, PART_OF_A_CYCLE = 0.1, (0.05, 0.5)

# Shares of the starts.
POSITIVE, POSITIVE_FACTOR, SAME_SIGN = 0.75, 0.6, 0.8
NARROW, CANCELS, FAVOURED = 0.25, 0.55, 0.5
BY_PIVOT, BY_RANGE = 0.4, 0.6  # how a branch's size is measured; the second is of the rest

BINS = 1 << 14  # of a periodogram
PEAK_WIDTH = 0.3  # cycles


class Aim(NamedTuple):
    """What a branch should come to, in each start."""

    size: np.ndarray
    is_phase: bool = False  # then `size` is its range over the rows


class Starts:
    """For a form whose variables after the last column are its parameters."""

    def __init__(
        self, form: Node, inputs: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.form, self.inputs, self.y, self.rng = form, inputs, y, rng
        self.columns = len(inputs)
        used = inputs[[j for j in sorted(columns_in(form)) if j < self.columns][:8]]
        self._ends = np.r_[used.argmin(axis=1), used.argmax(axis=1)].astype(int)

    def draw(self, table: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Fills in the NaNs of a table with a row for each start. They are whole columns."""
        self.table, self.count, self.residuals = table.copy(), len(table), residuals
        self.unset = {self.columns + k for k in np.flatnonzero(np.isnan(table[0])).tolist()}
        rows = self.rng.integers(len(self.y), size=(self.count, PROBES))
        # The first row is a start's pivot. It is often where most is left to explain.
        odds = np.nan_to_num((residuals / (np.abs(residuals).max() or 1.0)) ** 2) + 1e-12
        rows[::2, 0] = self.rng.choice(len(odds), len(rows[::2]), p=odds / odds.sum())
        rows[:, PROBES - len(self._ends) :] = self._ends
        self.rows = rows
        with np.errstate(all="ignore"):
            self._value(self.form, Aim(self._size(self.y[rows])))
        return np.where(np.isfinite(self.table) & (self.table != 0), self.table, 1.0)

    def _between(self, ends: tuple[float, float]) -> np.ndarray:
        low, high = ends
        return np.exp(self.rng.uniform(math.log(low), math.log(high), self.count))

    def _signs(self, positive: float) -> np.ndarray:
        return self._either(positive, 1.0, -1.0)

    def _either(self, share: float, a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        return np.where(self.rng.random(self.count) < share, a, b)

    def _size(self, values: np.ndarray) -> np.ndarray:
        """Its value at the pivot, its range, or its largest value."""
        values = np.broadcast_to(finite(values), self.rows.shape)
        largest = np.abs(values).max(axis=1)
        size = self._either(
            BY_PIVOT, np.abs(values[:, 0]), self._either(BY_RANGE, np.ptp(values, 1), largest)
        )
        return np.where(size > 0, size, np.where(largest > 0, largest, 1.0))

    def _is_open(self, node: Node) -> bool:
        return not self.unset.isdisjoint(columns_in(node))

    def _is_bare(self, node: Node) -> bool:
        return node.op == VARIABLE and node.column in self.unset

    def _set(self, node: Node, values: np.ndarray) -> np.ndarray:
        if node.column in self.unset:
            self.unset.remove(node.column)
            self.table[:, node.column - self.columns] = values
        return self.table[:, node.column - self.columns, None]

    def _value(self, node: Node, aim: Aim | None) -> np.ndarray:
        """On each start's rows, once the parameters in it are drawn."""
        if node.op == CONSTANT:
            return np.full((1, 1), node.value)
        if node.op == VARIABLE and node.column < self.columns:
            return self.inputs[node.column][self.rows]
        if node.op == VARIABLE:
            size = self._between(ABOUT_ONE) * (aim.size if aim else self._between(ABOUT_ONE))
            return self._set(node, size * self._signs(POSITIVE))
        if self._is_open(node):
            if node.op in ("+", "-", "neg", *_MEETING):
                self._draw_sum(node, None if node.op in COMPARISONS else aim)
            elif node.op == "where":
                for arg in node.args:
                    self._value(arg, aim)
            elif node.op in ("*", "/"):
                self._draw_product(node, aim)
            else:
                self._draw_function(node, aim)
        return operate(node.op, [self._value(arg, None) for arg in node.args])

    def _draw_function(self, node: Node, aim: Aim | None) -> None:
        arg, op = node.args[0], node.op
        if op == "pow" and min(columns_in(node.args[1]), default=self.columns) < self.columns:
            if self._is_bare(arg):
                self._set(arg, self._between(BASE))
            self._value(arg, None)
            self._value(node.args[1], Aim(self._between(EXPONENT)))
        elif op == "pow" or op in POWERS or op == "abs":
            exponent: np.ndarray | float = POWERS.get(op, 1.0)
            if op == "pow":
                exponent = self._value(node.args[1], Aim(np.ones(self.count)))[:, 0]
            self._value(arg, aim and aim._replace(size=aim.size ** (1 / exponent)))
        elif op in _WAVES:
            self._value(arg, Aim(2 * np.pi * self._cycles(arg), is_phase=True))
        else:
            modest = self._between(ARC_ARGUMENT if op in ("asin", "acos") else ARGUMENT)
            modest *= self._either(NARROW, self._between(NARROWING), 1.0)
            for arg in node.args:
                self._value(arg, Aim(modest))

    def _cycles(self, phase: Node) -> np.ndarray:
        """Across the range of its variable."""
        if (along := min(columns_in(phase))) >= self.columns:
            return self._between(PART_OF_A_CYCLE)
        x = self.inputs[along]
        cycles = self._between((FEWEST_CYCLES, len(np.unique(x)) / 2))
        if bins := axis(x, BINS):
            residuals = finite(self.residuals)
            peak = strongest([bins], residuals - residuals.mean(), np.ones(len(x)), slow=True)
            for frequency in peak.frequencies:
                favoured = self.rng.normal(
                    frequency * np.ptp(x) / (2 * np.pi), PEAK_WIDTH, self.count
                )
                cycles = self._either(FAVOURED, np.abs(favoured), cycles)
        return cycles

    def _draw_sum(self, node: Node, aim: Aim | None) -> None:
        """The terms that are settled come first, and bare parameters last."""
        sides = sorted(_sides(node), key=lambda s: (self._is_open(s[0]), self._is_bare(s[0])))
        (first, sign), is_phase = sides[0], bool(aim and aim.is_phase)
        total = sign * self._value(first, aim)
        if not is_phase:
            is_number = total.shape[1] == 1
            aim = Aim(self._size(total) * (self._between(BESIDE_A_NUMBER) if is_number else 1.0))
        for term, sign in sides[1:]:
            if self._is_bare(term) and is_phase:
                self._set(term, self.rng.uniform(-np.pi, np.pi, self.count))
            elif self._is_bare(term):  # it cancels the rest at the pivot, or is of its size
                pivot = np.broadcast_to(total, self.rows.shape)[:, 0]
                alike = np.copysign(self._size(total), pivot) * self._between(OFFSET)
                alike *= self._signs(SAME_SIGN) * sign
                centre = pivot if node.op in _MEETING else -sign * pivot
                self._set(term, self._either(CANCELS, centre * self._between(CANCELLING), alike))
            total = total + sign * self._value(term, aim)

    def _draw_product(self, node: Node, aim: Aim | None) -> None:
        pairs = factors(node, powers=False)
        open_ = [pair for pair in pairs if self._is_open(pair[0])]
        # One factor gives the product its size: at best a constant, else a power of one, or a sum.
        last, power = min(open_, key=lambda pair: _stiffness(pair[0], self.columns))
        rest: np.ndarray = np.ones((1, 1))
        for factor, exponent in pairs:
            if factor is not last:
                rest = rest * self._value(factor, None) ** exponent
        if aim and aim.is_phase and rest.shape[1] > 1:
            size = aim.size / np.ptp(rest, axis=1)
        elif aim:
            size = aim.size / self._size(rest)
        else:
            self._value(last, None)
            return
        if self._is_bare(last):
            self._set(last, size**power * (1 if aim.is_phase else self._signs(POSITIVE_FACTOR)))
        else:
            self._value(last, Aim(size**power, aim.is_phase and rest.shape[1] == 1))


def _stiffness(node: Node, columns: int) -> tuple[bool, bool, bool]:
    scales = node.op in ("+", "-", "neg", "pow", VARIABLE, *POWERS)
    return not scales, min(columns_in(node)) < columns, node.op != VARIABLE


def _sides(node: Node) -> list[tuple[Node, float]]:
    """A sum's terms with their signs. The sides of a comparison or a kink count as terms too."""
    if node.op in _MEETING:
        return [side for arg in node.args for side in _sides(arg)]
    return terms(node)
