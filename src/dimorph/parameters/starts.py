"""Random starting values, drawn so that each constant suits the data that it meets.

The terms of a sum get like sizes, a function's argument a modest one, a constant beside a variable
one of its values, and a wave a frequency that the periodogram favours. All starts are drawn at
once, each on a few rows of its own. The first of those is its pivot.
"""

from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, POWERS, VARIABLE, Node, columns_in, factors, terms
from dimorph.inference.fitting.population import units_of
from dimorph.inference.linear_algebra import finite
from dimorph.inference.proposals.periodogram import axis, strongest

PROBES = 24  # rows
MOST_ENDS = 8  # variables, whose least and greatest rows are among those
_MEETING = ("min", "max", *COMPARISONS)  # their sides are equal somewhere among the rows
_WAVES = ("sin", "cos", "tan")

# Ranges, each drawn from evenly on a logarithmic scale.
ABOUT_ONE = (0.2, 5.0)
ARGUMENT = (0.3, 20.0)  # of a function
NARROWING = (1.0, 300.0)  # a further factor on an argument, for a narrow feature
OFFSET = (0.03, 10.0)  # times the size of the terms beside it
CANCELLING = (0.999, 1.001)  # not exactly, or a divisor would be 0 at the pivot
FEWEST_CYCLES, PART_OF_A_CYCLE = 0.1, (0.05, 0.5)

# Shares of the starts.
POSITIVE, POSITIVE_FACTOR = 0.75, 0.6
NARROW, CANCELS, FAVOURED, BY_PIVOT = 0.25, 0.55, 0.5, 0.4

BINS = 1 << 14  # of a periodogram
PEAK_WIDTH = 0.3  # cycles


class Aim(NamedTuple):
    """What a branch should come to, in each start."""

    size: np.ndarray
    is_phase: bool = False  # then `size` is its range over the rows


class Starts:
    """Draws starts for a form whose variables after the last column are its parameters.

    A branch's values have a row for each start and a column for each probe, the pivot first.
    """

    def __init__(
        self, form: Node, inputs: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.form, self.inputs, self.y, self.rng = form, inputs, y, rng
        used = inputs[self._variables(form)[:MOST_ENDS]]
        # The rows in which each variable is least and greatest.
        self._ends = np.r_[used.argmin(axis=1), used.argmax(axis=1)]

    def draw(self, table: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Returns a table with a row for each start, in which the columns of NaN are drawn."""
        self.count, self.residuals = len(table), residuals
        # The values of each parameter that has any, by its column in the form.
        given = enumerate(table.T, len(self.inputs))
        self.drawn = {column: values for column, values in given if not np.isnan(values[0])}
        self.rows = self.rng.integers(len(self.y), size=(self.count, PROBES))
        # Every other pivot is where much is left to explain.
        # The tiny term keeps the odds from all being 0.
        odds = finite(residuals / np.abs(residuals).max()) ** 2 + 1e-12
        self.rows[::2, 0] = self.rng.choice(len(odds), len(table[::2]), p=odds / odds.sum())
        self.rows[:, PROBES - len(self._ends) :] = self._ends
        self._value(self.form, Aim(self._size(self.y[self.rows])))
        table = finite(np.transpose([self.drawn[column] for column in sorted(self.drawn)]))
        return np.where(table, table, 1.0).copy("C")  # no start is 0

    def _between(self, ends: tuple[float, float]) -> np.ndarray:
        """Draws evenly on a logarithmic scale."""
        low, high = np.log(ends)
        return np.exp(self.rng.uniform(low, high, self.count))

    def _either(self, share: float, a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        """Gives this share of the starts a, and the others b."""
        return np.where(self.rng.random(self.count) < share, a, b)

    def _size(self, values: np.ndarray) -> np.ndarray:
        """Returns a branch's largest size, or that at the pivot, which places a narrow feature."""
        sizes = np.abs(finite(values))
        return units_of(self._either(BY_PIVOT, sizes[:, 0], sizes.max(axis=1)))

    def _variables(self, node: Node) -> list[int]:
        """Returns the columns of the table that a branch uses."""
        return sorted(column for column in columns_in(node) if column < len(self.inputs))

    def _is_open(self, node: Node) -> bool:
        """Returns whether a branch has a parameter that is yet to be drawn."""
        return any(j >= len(self.inputs) and j not in self.drawn for j in columns_in(node))

    def _is_bare(self, node: Node) -> bool:
        """Returns whether a branch is such a parameter, and nothing more."""
        return node.op == VARIABLE and self._is_open(node)

    def _value(self, node: Node, aim: Aim | None = None) -> np.ndarray:
        """Draws a branch's open parameters, and returns its values on each start's rows."""
        if node.op == CONSTANT:
            return np.full((1, 1), node.value)
        if node.op == VARIABLE and node.column < len(self.inputs):
            return self.inputs[node.column][self.rows]
        if node.op == VARIABLE:
            size = self._between(ABOUT_ONE) * (aim.size if aim else self._between(ABOUT_ONE))
            return self.drawn.setdefault(node.column, self._either(POSITIVE, size, -size))[:, None]
        if self._is_open(node):
            if node.op in ("+", "-", "neg", *_MEETING):
                self._draw_sum(node, None if node.op in COMPARISONS else aim)
            elif node.op in ("*", "/"):
                self._draw_product(node, aim)
            else:
                self._draw_function(node, aim)
        return operate(node.op, list(map(self._value, node.args)))

    def _draw_function(self, node: Node, aim: Aim | None) -> None:
        """Gives the arguments sizes at which the function varies, or at which it meets its aim."""
        arg, op = node.args[0], node.op
        if op in ("pow", "abs", *POWERS) and not (op == "pow" and self._variables(node.args[1])):
            exponent: np.ndarray | float = POWERS.get(op, 1.0)
            if op == "pow":
                exponent = self._value(node.args[1], Aim(np.ones(self.count)))[:, 0]
            # If there is an aim, the base of a power aims at its root.
            aim = aim and aim._replace(size=aim.size ** (1 / exponent))
        elif op in _WAVES:
            aim = Aim(2 * np.pi * self._cycles(arg), is_phase=True)
        elif op != "where":
            aim = Aim(self._between(ARGUMENT) * self._either(NARROW, self._between(NARROWING), 1))
        for arg in node.args:
            self._value(arg, aim)

    def _cycles(self, phase: Node) -> np.ndarray:
        """Draws how many cycles a wave makes across the range of its variable."""
        if not (variables := self._variables(phase)):
            return self._between(PART_OF_A_CYCLE)
        x, residuals = self.inputs[variables[0]], finite(self.residuals)
        # The points resolve at most one cycle for every two of them.
        cycles = self._between((FEWEST_CYCLES, len(np.unique(x)) / 2))
        if bins := axis(x, BINS):
            peak = strongest([bins], residuals - residuals.mean(), np.ones(len(x)), slow=True)
            for frequency in peak.frequencies:
                near = self.rng.normal(frequency * np.ptp(x) / (2 * np.pi), PEAK_WIDTH, self.count)
                cycles = self._either(FAVOURED, np.abs(near), cycles)
        return cycles

    def _draw_sum(self, node: Node, aim: Aim | None) -> None:
        """Draws terms as large as the first. Settled terms come first, and bare parameters last."""
        sides = _sides(node)
        sides.sort(key=lambda side: (self._is_open(side[0]), self._is_bare(side[0])))
        first, sign = sides[0]
        total, is_phase = sign * self._value(first, aim), aim and aim.is_phase
        aim = aim if is_phase else Aim(self._size(total))
        for term, sign in sides[1:]:
            if self._is_bare(term) and is_phase:
                self.drawn[term.column] = self.rng.uniform(-np.pi, np.pi, self.count)
            elif self._is_bare(term):  # it cancels the rest at the pivot, or is of its size
                # `centre` makes the sum 0 at the pivot, or makes the two sides meet there.
                pivot = total[:, 0] * self._between(CANCELLING)
                alike = sign * np.copysign(self._size(total), pivot) * self._between(OFFSET)
                centre = pivot if node.op in _MEETING else -sign * pivot
                self.drawn[term.column] = self._either(CANCELS, centre, alike)
            total = total + sign * self._value(term, aim)

    def _draw_product(self, node: Node, aim: Aim | None) -> None:
        """Draws all factors but one freely. That one gives the product the size of its aim."""
        pairs = factors(node, powers=False)
        scaler, power = min((pair for pair in pairs if self._is_open(pair[0])), key=self._stiffness)
        rest = np.ones((1, 1))
        for factor, exponent in pairs:
            if factor is not scaler:
                rest = rest * self._value(factor) ** exponent
        if not aim:
            self._value(scaler)
            return
        rest_varies = rest.shape[1] > 1
        rest_size = np.ptp(rest, axis=1) if aim.is_phase and rest_varies else self._size(rest)
        size = aim.size / rest_size
        if self._is_bare(scaler):
            signs = 1 if aim.is_phase else self._either(POSITIVE_FACTOR, 1, -1)
            self.drawn[scaler.column] = signs * size**power
        else:
            self._value(scaler, Aim(size**power, aim.is_phase and not rest_varies))

    def _stiffness(self, pair: tuple[Node, float]) -> tuple[bool, ...]:
        """Ranks factors by how hard they are to scale: a constant, its power, a sum, the rest."""
        node = pair[0]
        scales = node.op in ("+", "-", "neg", "pow", VARIABLE, *POWERS)
        return not scales, bool(self._variables(node)), node.op != VARIABLE


def _sides(node: Node) -> list[tuple[Node, float]]:
    """Returns a sum's terms with their signs. The sides of a comparison or a kink count too."""
    if node.op in _MEETING:
        return _sides(node.args[0]) + _sides(node.args[1])
    return terms(node)
