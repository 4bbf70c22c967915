"""Finds that a target is a monomial times a function of a few groups, such as x₁/x₂ or x₁ − x₂.

A polynomial in the variables' logarithms stands in for log|y|. The mean of its gradient gives the
monomial. The directions in which the gradient varies span the groups, as dimensional analysis
would give them.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.tree import ONE, Node, call, chained, constant, size, variable
from dimorph.structure.part import Part

MAX_VARIABLES = 12  # a quadratic in more needs too many rows
ROWS, ROWS_PER_TERM, MAX_TERMS, MAX_DEGREE = 2048, 5, 130, 5  # of the polynomial
RIDGE = 1e-9
PROBES = 128  # rows at which the gradient is taken
STEP = 1e-5  # of a finite difference, in standard deviations
USUAL_GRADIENTS = 0.8  # the quantile to which longer ones are cut, as they have no bound at a root
# Shares of the gradient's variation.
UNEXPLAINED = 0.03  # the most that the groups may miss
LEAST_REST, NEGLIGIBLE = 1e-7, 1e-5
STEADY = 0.01  # a variable with less is only a factor of the monomial
WHOLE_LOSS = 4  # times what the best directions miss, that whole exponents may miss
MAX_GROUPS, MAX_EXPONENT = 6, 9
LEAST_PIVOT = 0.3  # of the largest exponent
MULTIPLES = np.array([1, 2, 3, 4])  # by which a group's exponents may be made whole
MULTIPLE_PRICE = 1 / 12  # in distance from whole numbers
SUM_ODDS = 8.0  # against those of products, which are squared logarithms of gaps
DROPS_VARIABLE, EXPONENT_SPREAD = 0.3, 0.6  # in the draw of a monomial


class Reduction(NamedTuple):
    """Groups of which the target may be a function."""

    groups: tuple[Node, ...]
    exponents: np.ndarray  # of each variable, in each group that is a monomial
    odds: float


def _gradients(points: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    """Fits a polynomial to log y, and returns its gradient at the first points.

    Both the points and the result have a row for each variable.
    """
    # A term lists its factors. The last index stands for 1, which gives the lower degrees.
    terms = np.array([*combinations_with_replacement(range(len(points) + 1), degree)])

    def design(points: np.ndarray) -> np.ndarray:
        with_one = np.vstack([points, np.ones(points.shape[1])])
        return reduce(np.multiply, with_one[terms.T])

    weights = y / (y + np.median(y) / 2)  # noise swamps the logarithm of a small y
    weighted = design(points) * weights
    gram = weighted @ weighted.T + RIDGE * np.eye(len(terms))
    coefficients = np.linalg.solve(gram, weighted @ (np.log(y) * weights))
    probes = points[:, :PROBES]
    steps = STEP * np.eye(len(points))[:, :, None]
    return np.array([coefficients @ (design(probes + h) - design(probes)) for h in steps]) / STEP


class Symmetries:
    """The reductions that a table suggests."""

    def __init__(self, part: Part, operators: Collection[str]) -> None:
        self.part, self.operators = part, operators
        self.variables = [*map(variable, part.varying.tolist())]
        self.reductions: list[Reduction] = []
        count = len(self.variables)
        if not 2 <= count <= MAX_VARIABLES:
            return
        inputs, y = part.rows(slice(min(part.data.seen, ROWS)))
        x, y = inputs[part.varying][:, y != 0], np.abs(y[y != 0])
        room = min(MAX_TERMS, len(y) // ROWS_PER_TERM)
        degrees = [d for d in range(2, MAX_DEGREE + 1) if math.comb(count + d, d) <= room]
        if not degrees:
            return

        self.positive = part.box[part.varying, 0] > 0
        points = np.where(self.positive[:, None], np.log(x), x)
        self.spreads = points.std(axis=1)
        standardized = (points - points.mean(axis=1)[:, None]) / self.spreads[:, None]
        gradients = _gradients(standardized, y / y.max(), degrees[-1])
        if not np.isfinite(gradients).all():
            return

        # The gradient is split into its usual value and the rest, in which outliers are cut short.
        middle = np.median(gradients, axis=1)[:, None]
        lengths = np.linalg.norm(gradients - middle, axis=0)
        varying = (gradients - middle) * np.fmin(1, np.quantile(lengths, USUAL_GRADIENTS) / lengths)
        # `slopes` are the monomial's exponents, and `variation` is the covariance with a trace of
        # 1.
        self.slopes = (middle + varying).mean(axis=1) / self.spreads * self.positive
        covariance = np.cov(varying)
        self.variation = covariance / (covariance.trace() or 1.0)

        # The chain rule gives the slopes in the variables themselves, which sums need.
        by_variables = gradients / self.spreads[:, None]
        by_variables[self.positive] /= x[self.positive, :PROBES]
        self.reductions = [*self._products(), *self._sums(by_variables)]

    def _monomial(self, exponents: np.ndarray) -> Node:
        """Returns the product of the variables to these powers."""
        pairs = zip(self.variables, exponents.tolist(), strict=True)
        return chained("*", [ONE, *(call("pow", x, constant(e)) for x, e in pairs if e)])

    def _products(self) -> Iterator[Reduction]:
        """Yields some sets of monomials for each count of directions that spans the variation."""
        directions, shares, _ = np.linalg.svd(self.variation)
        rng = np.random.default_rng(0)
        for rank in range(1, min(len(shares), MAX_GROUPS + 1)):
            rest = max(shares[rank:].sum(), LEAST_REST)
            if rest > UNEXPLAINED:
                continue
            bases = {}
            for _ in range(2 + rank):
                exponents = self._whole(directions[:, :rank].T, rng)
                span = np.linalg.qr((exponents * self.spreads).T)[0]
                # The share of the variation that lies outside the span of these exponents.
                missed = 1 - np.trace(span.T @ self.variation @ span)
                if missed < min(UNEXPLAINED, WHOLE_LOSS * rest + NEGLIGIBLE):
                    with suppress(Inexpressible):
                        trees = map(self._monomial, exponents)
                        groups = (simplify(t, self.operators, self.part.positive) for t in trees)
                        bases[tuple(sorted(groups))] = exponents
            # A clear gap makes a rank likely, and of its bases the shortest.
            odds = np.exp([-sum(map(size, groups)) / 2 for groups in bases])
            odds *= math.log1p(shares[rank - 1] / rest) ** 2 / odds.sum()
            yield from map(Reduction, bases, bases.values(), odds.tolist())

    def _whole(self, directions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns whole exponents that span about the same, by elimination with random pivots."""
        rows, pivots = directions.copy(), []
        for k, row in enumerate(rows):
            pivot = np.argmax(np.abs(row) * rng.uniform(LEAST_PIVOT, 1, len(row)))
            pivots.append(pivot)
            row /= row[pivot]
            others = np.arange(len(rows)) != k
            rows[others] -= np.outer(rows[others, pivot], row)
        rows *= self.spreads[pivots, None] / self.spreads  # back from standardized variables
        for row, pivot in zip(rows, pivots, strict=True):
            row *= self.positive & self.positive[pivot]  # any other variable stands alone
            row[pivot] = 1
            # It takes the multiple that is nearest to whole numbers, and prefers a small one.
            multiples = np.outer(MULTIPLES, row)
            misses = np.abs(multiples - multiples.round()).max(axis=1)
            row[:] = multiples[np.argmin(misses + MULTIPLE_PRICE * MULTIPLES)]
            row[:] = row.clip(-MAX_EXPONENT, MAX_EXPONENT).round()
            row *= np.sign(row.sum() or row[row != 0][0])  # a group and its inverse are one
        return rows

    def _sums(self, gradients: np.ndarray) -> Iterator[Reduction]:
        """Pairs off variables whose gradients are equal or opposite, as sums or differences."""
        pairs = []
        for (i, a), (j, b) in combinations(enumerate(gradients), 2):
            # A function of u + v has equal slopes in both, and one of u - v opposite slopes.
            for op, gap in (("+", a - b), ("-", a + b)):
                pairs.append((gap @ gap / (a @ a + b @ b), i, j, op))
        unpaired, groups = set(range(len(gradients))), []
        for miss, i, j, op in sorted(pairs):
            if miss < UNEXPLAINED and {i, j} <= unpaired:
                groups.append(call(op, self.variables[i], self.variables[j]))
                unpaired -= {i, j}
        if groups:
            matters = (self.variation.diagonal() > STEADY) | ~self.positive
            groups += [self.variables[i] for i in sorted(unpaired) if matters[i]]
            yield Reduction(tuple(groups), np.zeros((0, len(gradients))), SUM_ODDS)

    def draw(self, rng: np.random.Generator) -> tuple[tuple[Node, ...], Node] | None:
        """Draws some groups, and a monomial that leaves a function of them alone.

        It returns None if the table suggests no groups.
        """
        odds = np.array([reduction.odds for reduction in self.reductions])
        if not odds.sum() > 0:
            return None
        groups, exponents, _ = self.reductions[rng.choice(len(odds), p=odds / odds.sum())]
        slopes = self.slopes.copy()
        if not len(exponents):  # the groups are sums, which explain all that varies
            slopes[self.variation.diagonal() >= STEADY] = 0
        # Any power of a group may go into the monomial, so one of its exponents is made whole.
        in_one_group = self.positive & (np.count_nonzero(exponents, axis=0) == 1)
        for row in exponents:
            if len(alone := np.flatnonzero(row * in_one_group)):
                k = rng.choice(alone)
                is_dropped = rng.random() < DROPS_VARIABLE
                whole = 0 if is_dropped else round(rng.normal(slopes[k], EXPONENT_SPREAD))
                slopes += row * (whole - slopes[k]) / row[k]
        groups = tuple(_perhaps_inverted(group, rng) for group in groups)
        return groups, self._monomial(np.round(2 * slopes) / 2)  # exponents in halves


def _perhaps_inverted(group: Node, rng: np.random.Generator) -> Node:
    """Turns a ratio upside down, half of the time."""
    return call("/", *group.args[::-1]) if group.op == "/" and rng.random() < 0.5 else group
