"""Finds that a target depends on fewer variables, such as x₁/x₂ or x₁ − x₂, times a monomial.

A polynomial in the logarithms, or a good formula, stands in for y. The directions in which the
gradient of log|y| varies span the groups, as dimensional analysis would give them.
"""

import math
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, call, chained, constant, size, variable
from dimorph.structure.part import Part

MAX_VARIABLES = 12  # a quadratic in more needs too many rows
MAX_TERMS = 130
PROBES = 128  # rows at which the gradient is taken
UNEXPLAINED = 0.03  # the share of the gradient's variation that a reduction may miss
ROWS, ROWS_PER_TERM, MAX_DEGREE = 2048, 5, 5  # of the polynomial
MAX_GROUPS = 6
STEP = 1e-5  # of a finite difference, in standard deviations
STEADY = 0.01  # a variable with a smaller share of the variation is a factor of the monomial
MULTIPLES = (1, 2, 3, 4)  # by which a group's exponents may be made whole
MULTIPLE_PRICE = 1 / 12  # in distance from whole numbers
MAX_EXPONENT = 9
SUM_ODDS = 8.0  # against those of products, which are squared logarithms of gaps
DROPS_VARIABLE, EXPONENT_SPREAD = 0.3, 0.6  # in the draw of a monomial


class Reduction(NamedTuple):
    groups: tuple[Node, ...]
    exponents: np.ndarray  # of each variable, in each group that is a monomial
    odds: float


def _monomial(columns: list[int], exponents: np.ndarray) -> Node:
    pairs = zip(columns, exponents.tolist(), strict=True)
    powers = [call("pow", variable(column), constant(e)) for column, e in pairs if e]
    return chained("*", [constant(1), *powers])


def _fitted_gradients(points: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Of log|y| by each standardized coordinate, on the rows where noise does not swamp it."""
    count, room = len(points), min(MAX_TERMS, len(y) // ROWS_PER_TERM)
    degree = max(
        (d for d in range(2, MAX_DEGREE + 1) if math.comb(count + d, d) <= room), default=0
    )
    if not degree:
        return None
    terms = np.array(list(combinations_with_replacement(range(count + 1), degree))).T

    def design(points: np.ndarray) -> np.ndarray:
        return reduce(np.multiply, np.vstack([points, np.ones(points.shape[1])])[terms])

    weights = y / (y + np.median(y) / 2)
    weighted = design(points) * weights
    gram = weighted @ weighted.T + 1e-9 * np.eye(len(weighted))
    coefficients = np.linalg.solve(gram, weighted @ (np.log(y) * weights))
    at = points[:, :PROBES]
    steps = STEP * np.eye(count)[:, :, None]
    return np.array([coefficients @ (design(at + h) - design(at)) for h in steps]) / STEP


class Symmetries:
    @np.errstate(all="ignore")
    def __init__(self, part: Part, operators: Collection[str], tree: Node | None = None) -> None:
        """Of the data, or of a formula that fits them."""
        self.part, self.operators = part, operators
        self.columns, self.reductions = part.varying.tolist(), list[Reduction]()
        if not 2 <= len(self.columns) <= MAX_VARIABLES:
            return
        inputs, y = part.rows(slice(min(part.data.seen, ROWS)))
        inputs, y = inputs[:, y != 0], np.abs(y[y != 0])
        if not len(y):
            return
        x, self.positive = inputs[self.columns], part.box[self.columns, 0] > 0
        points = np.where(self.positive[:, None], np.log(x), x)
        self.spreads = points.std(axis=1)
        points = (points - points.mean(axis=1)[:, None]) / self.spreads[:, None]
        gradients = (
            self._gradients(tree, inputs[:, :PROBES])
            if tree
            else _fitted_gradients(points, y / y.max())
        )
        if gradients is None or not np.isfinite(gradients).all():
            return

        # The mean gradient is the monomial's, and its covariance spans the groups.
        middle = np.median(gradients, axis=1)[:, None]
        lengths = np.linalg.norm(gradients - middle, axis=0)  # they have no bound near a root
        varying = (gradients - middle) * np.fmin(1, np.quantile(lengths, 0.8) / lengths)
        self.slopes = (middle[:, 0] + varying.mean(axis=1)) / self.spreads * self.positive
        varying -= varying.mean(axis=1)[:, None]
        self.variation = varying @ varying.T / ((varying**2).sum() or 1.0)

        by_variables = gradients / self.spreads[:, None]
        by_variables /= np.where(self.positive[:, None], x[:, :PROBES], 1)
        found = {r.groups: r for r in (*self._products(), *self._sums(by_variables))}
        self.reductions = list(found.values())

    def _gradients(self, tree: Node, inputs: np.ndarray) -> np.ndarray:
        moved = np.repeat(inputs[:, None], len(self.columns) + 1, axis=1)
        for k, column in enumerate(self.columns):
            moved[column, k] += STEP * self.spreads[k] * (inputs[column] if self.positive[k] else 1)
        values = evaluate(tree, moved)
        return (values[:-1] / values[-1] - 1) / STEP

    def _products(self) -> Iterator[Reduction]:
        shares, directions = (part[..., ::-1] for part in np.linalg.eigh(self.variation))
        rng = np.random.default_rng(0)
        for rank in range(1, min(len(shares), MAX_GROUPS + 1)):
            rest = max(shares[rank:].sum(), 1e-7)
            if rest > UNEXPLAINED:
                continue
            bases = {}
            for _ in range(2 + rank):
                exponents = self._whole(directions[:, :rank].T, rng)
                span = np.linalg.qr((exponents * self.spreads).T)[0]
                missed = 1 - np.trace(span.T @ self.variation @ span)
                groups = list(map(self._group, exponents))
                if missed < min(UNEXPLAINED, 4 * rest + 1e-5) and all(groups):
                    bases[tuple(sorted(g for g in groups if g))] = exponents
            # A clear gap makes a rank likely, and of its bases the shortest.
            odds = np.exp([-sum(map(size, groups)) / 2 for groups in bases])
            odds *= math.log1p(max(shares[rank - 1], 0) / rest) ** 2 / odds.sum()
            yield from map(Reduction, bases, bases.values(), odds.tolist())

    def _group(self, exponents: np.ndarray) -> Node | None:
        try:
            return simplify(_monomial(self.columns, exponents), self.operators, self.part.positive)
        except Inexpressible:
            return None

    def _whole(self, directions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Whole exponents that span about the same, by elimination with random pivots."""
        rows, pivots = directions.copy(), []
        for k in range(len(rows)):
            pivots.append(int(np.argmax(np.abs(rows[k]) * rng.uniform(0.3, 1, len(rows[k])))))
            rows[k] /= rows[k, pivots[k]]
            others = np.arange(len(rows)) != k
            rows[others] -= np.outer(rows[others, pivots[k]], rows[k])
        rows = rows / self.spreads * self.spreads[pivots, None]
        for row, pivot in zip(rows, pivots, strict=True):
            row *= (self.positive & self.positive[pivot]) | (np.arange(len(row)) == pivot)
            row *= min(
                MULTIPLES,
                key=lambda m: np.abs(m * row - np.round(m * row)).max() + m * MULTIPLE_PRICE,
            )
        rows = np.round(rows.clip(-MAX_EXPONENT, MAX_EXPONENT))
        leading = rows[np.arange(len(rows)), (rows != 0).argmax(axis=1)]
        return rows * np.sign(rows.sum(axis=1) + leading / 100)[:, None]

    def _sums(self, gradients: np.ndarray) -> Iterator[Reduction]:
        """Two variables whose gradients are equal or opposite act as their sum or difference."""
        pairs = sorted(
            (np.sum((a + sign * b) ** 2) / np.sum(a**2 + b**2), i, j, op)
            for (i, a), (j, b) in combinations(enumerate(gradients), 2)
            for sign, op in ((1, "-"), (-1, "+"))
        )
        left = set(np.flatnonzero((np.diag(self.variation) > STEADY) | ~self.positive).tolist())
        unpaired, groups = set(range(len(gradients))), []
        for miss, i, j, op in pairs:
            if miss < UNEXPLAINED and {i, j} <= unpaired:
                groups.append(call(op, variable(self.columns[i]), variable(self.columns[j])))
                unpaired -= {i, j}
        if groups:
            groups += [variable(self.columns[i]) for i in sorted(left & unpaired)]
            yield Reduction(tuple(groups), np.eye(len(gradients))[[]], SUM_ODDS)

    def draw(self, rng: np.random.Generator) -> tuple[tuple[Node, ...], Node] | None:
        """Some groups, and a monomial that leaves a function of them alone."""
        odds = np.array([reduction.odds for reduction in self.reductions])
        if not odds.sum() > 0:
            return None
        groups, exponents, _ = self.reductions[rng.choice(len(odds), p=odds / odds.sum())]
        steady = np.diag(self.variation) < STEADY
        slopes = self.slopes.copy() if len(exponents) else np.where(steady, self.slopes, 0)
        for row in exponents[(exponents * self.positive).any(axis=1)]:
            # Any power of a group may go into the monomial: make one of its variables' whole.
            alone = np.flatnonzero((row != 0) & (np.count_nonzero(exponents, axis=0) == 1))
            if len(alone):
                k = rng.choice(alone)
                whole = (
                    0
                    if rng.random() < DROPS_VARIABLE
                    else round(rng.normal(slopes[k], EXPONENT_SPREAD))
                )
                slopes += row * (whole - slopes[k]) / row[k]
        if "/" in self.operators:
            groups = tuple(
                call("/", *g.args[::-1]) if g.op == "/" and rng.random() < 0.5 else g
                for g in groups
            )
        return groups, _monomial(self.columns, np.round(2 * slopes) / 2)
