"""Stairs and sawteeth: evenly spaced jumps along a variable, which `floor` and `mod` can write."""

import math
from collections.abc import Collection, Iterator
from itertools import combinations_with_replacement, product

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, call, constant, replaced, variable
from dimorph.inference.linear_algebra import regress, scaled
from dimorph.inference.proposals.periodogram import axis, strongest
from dimorph.inference.proposals.simple import likely_columns, part_of, simplest
from dimorph.inference.proposals.table import WeightedTable

ROWS = 1024
LEAST_ROWS, ROWS_PER_TERM = 12, 4
TRIED_COLUMNS = 2
BINS, PADDING = 4096, 8  # of the periodogram
REACHES = (0.2, 0.1, 0.03, 0.01)  # of a period: how far each round looks for the jumps
NARROWING = 0.4 ** np.arange(6)  # the grids of one round
EXACT_ERROR = 1e-20
AS_GOOD = 6  # in χ², by which a period with fewer digits may fit worse
# Pairs of changes to try: row 0 is for the period, and row 1 for the edge.
_GRID = np.array([*product(np.linspace(-1, 1, 7), repeat=2)]).T
_GRID = _GRID[:, np.argsort(np.hypot(*_GRID), kind="stable")]  # of equals, the nearest wins
# The digits of a period and the places of an offset, the shortest pairs first.
_DIGITS = sorted(product(range(8), range(-1, 7)), key=lambda pair: pair[0] + 2 * pair[1])


def stairs(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes formulas with stairs, at the period that a periodogram of a trend's errors shows."""
    if table.count < LEAST_ROWS or {"floor", "round", "mod"}.isdisjoint(table.operators):
        return
    table = part_of(table, np.arange(table.count) < ROWS)
    columns = likely_columns(table)
    centred = table.x[columns] - table.x[columns].mean(axis=1)[:, None]
    plane = np.vstack([np.ones(table.count), scaled(centred)])
    quadratic = np.array([a * b for a, b in combinations_with_replacement(plane, 2)])
    has_many_rows = table.count > ROWS_PER_TERM * len(plane) ** 2
    trend = (quadratic if has_many_rows else plane) * table.weights
    target = table.y * table.weights
    left = target - regress(trend, target) @ trend

    axes = {j: along for j in columns if (along := axis(table.x[j], BINS, PADDING))}
    peaks = {j: strongest([along], left, np.ones(table.count), True) for j, along in axes.items()}
    for j in sorted(peaks, key=lambda j: -peaks[j].power)[:TRIED_COLUMNS]:
        if not peaks[j].power or table.late:
            return
        u, period = table.x[j], 2 * math.pi / abs(peaks[j].frequencies[0])
        middle = float(np.median(u))
        # The phase of the errors' Fourier coefficient at this period.
        angle = np.angle(left @ np.exp(2j * math.pi * (u - middle) / period))
        # A sawtooth jumps where its first harmonic passes through 0, upward or downward.
        edges = (middle + period * (angle / (2 * math.pi) + k) for k in (-0.25, 0.25))
        found = [_Jumps(u, period, edge, trend, plane * table.weights, target) for edge in edges]
        period, offset = min(found, key=lambda jumps: jumps.error).shortest()
        for step in _steps(variable(j), period, offset, table.operators):
            yield _with_step(step, table, columns)


class _Jumps:
    """Jumps along u: one at `edge`, and the others a `period` apart.

    The target is a sum of the `trend` columns, plus the count of jumps so far times a sum of the
    `heights` columns.
    """

    def __init__(
        self,
        u: np.ndarray,
        period: float,
        edge: float,
        trend: np.ndarray,
        heights: np.ndarray,
        target: np.ndarray,
    ) -> None:
        """Fits the heights by least squares, and the places on ever finer grids, in turn."""
        self.u, self.period, self.edge = u, period, edge
        for reach in REACHES:
            count = np.floor((self.u - self.edge) / self.period)
            design = np.vstack([trend, heights * count, heights[0] * count**2])
            weights = regress(design, target)
            self._left = target - weights[: len(trend)] @ trend
            self._slope = weights[len(trend) : -1] @ heights
            self._bend = weights[-1] * heights[0]
            for width in reach * self.period * NARROWING:
                # A change of the period by so much moves a jump half the range away by `width`.
                periods = self.period + _GRID[0] * width * 2 * self.period / np.ptp(self.u)
                edges = self.edge + _GRID[1] * width
                errors = self._errors(np.floor((self.u - edges[:, None]) / periods[:, None]))
                k = int(errors.argmin())
                self.period, self.edge, self.error = periods[k], edges[k], errors[k]

    def _errors(self, counts: np.ndarray) -> np.ndarray:
        """Returns the squared error for each way to count the jumps before the rows."""
        return ((self._left - counts * (self._slope + counts * self._bend)) ** 2).sum(axis=-1)

    def shortest(self) -> tuple[float, float]:
        """Returns the period and the place of a jump near 0, with as few digits as fit as well."""
        bar = self.error * (1 + AS_GOOD / len(self.u)) + EXACT_ERROR
        for digits, places in _DIGITS:
            for period in self._periods(digits):
                for offset in self._offsets(period, places):
                    counts = np.floor((self.u - offset) / period)
                    # The heights were fitted to jumps counted from `edge`, so these are too.
                    if self._errors(counts - round((self.edge - offset) / period)) <= bar:
                        return period, offset
        return self.period, math.remainder(self.edge, self.period)

    def _periods(self, digits: int) -> list[float]:
        """Returns the period rounded: directly, as a frequency, and as a multiple of π."""
        turns = [math.pi * float(f"{self.period / math.pi:.0e}")] if digits == 1 else []
        frequency = float(f"{1 / self.period:.{digits}e}")
        return [float(f"{self.period:.{digits}e}"), 1 / frequency, *turns]

    def _offsets(self, period: float, places: int) -> list[float]:
        """Returns the place of the first jump, rounded to so many places of the period."""
        if places < 0:  # as of floor(x/4) or round(x/4)
            return [0.0, -period / 2]
        unit = 10.0 ** (math.floor(math.log10(period)) - places)
        near = self.edge % period / unit
        return [float(f"{end * unit:.12g}") for end in (round(near), math.ceil(near))]


def _steps(x: Node, period: float, offset: float, operators: Collection[str]) -> Iterator[Node]:
    """Yields the stairs as each of floor, round and mod that is allowed would write them."""

    def shifted(by: float) -> Node:
        return call("-", x, constant(by)) if by else x

    if "floor" in operators:
        yield call("floor", call("/", shifted(offset), constant(period)))
    if "round" in operators:
        yield call("round", call("/", shifted(offset + period / 2), constant(period)))
    if "mod" in operators:
        yield call("mod", shifted(offset), constant(period))


def _with_step(step: Node, table: WeightedTable, columns: list[int]) -> Node:
    """Fits a simple formula in which the step is one more variable."""
    x = np.vstack([table.x, evaluate(step, table.x)])
    wider = table.with_rows(x, table.y, table.weights)
    wider.max_size *= 2  # the formula is the whole one, and not a side of a switch
    tree = simplest(wider, [*columns, len(table.x)], constant(table.mean))
    return replaced(tree, variable(len(table.x)), step)
