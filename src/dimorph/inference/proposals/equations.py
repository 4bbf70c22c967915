"""Polynomial equations in some quantities and the target, and the formulas that solve them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, call, chained, constant
from dimorph.inference.linear_algebra import TINY
from dimorph.inference.links import Link
from dimorph.inference.proposals.table import WeightedTable

LEAST_ROWS, MAX_VARIABLES = 40, 10
ROUGH = 0.03  # an error that is likelier to be noise than a law that is yet to be found
LONG_SEARCH = 150_000  # evaluations, after which a rough table is tried too
LEAST_ERROR = 1e-20
AMPLIFIED = 100  # times the rounding of the target, for that of the inputs
ITERATIONS = 20  # of a law's fit
CANCELLED = 1e-4  # of the weights that make up one
ANGLE_SPANS = (0.5, 20)  # radians


class Polynomial(NamedTuple):
    exponents: np.ndarray  # a row for each term
    weights: np.ndarray


def may_have_a_law(table: WeightedTable) -> bool:
    """Tells whether the table is clean and small enough to search for an exact equation."""
    is_computed = len(np.unique(table.y)) == table.count  # readings of few digits often tie
    is_close = table.best.error < ROUGH or (is_computed and table.evaluations > LONG_SEARCH)
    is_small = len(table.varying) <= MAX_VARIABLES
    return is_close and is_small and table.count >= LEAST_ROWS and "/" in table.operators


def may_be_an_angle(table: WeightedTable, x: Node) -> bool:
    """Tells whether x is a variable whose range would suit an angle in radians."""
    return not x.args and ANGLE_SPANS[0] < np.ptp(table.box[x.column]) < ANGLE_SPANS[1]


class Monomials:
    """Products of powers of some bases, and lastly of the target as a link leaves it.

    A monomial is a row of exponents. Each base is scaled to a typical size of 1.
    """

    def __init__(self, table: WeightedTable, bases: list[Node], link: Link, rows: int) -> None:
        self.table, self.bases, self.link = table, bases, link
        self.solved = max(LEAST_ERROR, AMPLIFIED * table.rounding)  # the error of an exact law
        target, slope = link.inverted(table.x[:, :rows], table.y[:rows])
        if link.product:  # a product is the exponential of a sum
            target = np.log(target)
        self.columns = np.array([*(evaluate(base, table.x[:, :rows]) for base in bases), target])
        self.units = np.median(np.abs(self.columns), axis=1)
        self.logs = np.log(np.abs(self.columns) / self.units[:, None] + TINY)
        self.is_usable = bool(slope.all() and np.isfinite(self.logs).all())
        self._negative = (self.columns < 0).astype(float)

    def values(self, exponents: np.ndarray) -> np.ndarray:
        """Evaluates each monomial on the rows, by adding logarithms."""
        sizes = np.exp(exponents @ self.logs)
        if not self._negative.any():
            return sizes
        # A product is negative if it has an odd count of negative factors.
        negative_factors = exponents @ self._negative
        return np.where(negative_factors.astype(int) % 2, -sizes, sizes)

    def solutions(self, equation: Polynomial) -> Iterator[Node]:
        """Solves a linear or quadratic equation for y, and yields the roots that fit exactly."""
        weights = equation.weights / np.prod(self.units**equation.exponents, axis=1)
        # The last exponent is y's. Sorting the terms by it gives a·y² + b·y + c.
        powers = equation.exponents[:, -1] - equation.exponents[:, -1].min()
        c, b, a = (
            Polynomial(equation.exponents[powers == k, :-1], weights[powers == k]) for k in range(3)
        )
        if not powers.any():  # the equation does not hold the target
            return
        for root in self._roots(a, b, c):
            tree = self.link.around(call("exp", root) if self.link.product else root)
            fit = self.table.fit(tree, ITERATIONS)
            if fit.error <= self.solved and (simple := self.table.simplified(fit.tree)):
                yield simple

    def _roots(self, a: Polynomial, b: Polynomial, c: Polynomial) -> Iterator[Node]:
        """Yields the roots of a·t² + b·t + c, scaled so that the divisor's first term is 1."""
        divisor = a if len(a.weights) else b
        common, scale = divisor.exponents.min(axis=0), divisor.weights[0]
        a, b, c = (Polynomial(part.exponents - common, part.weights / scale) for part in (a, b, c))
        if not len(a.weights):
            yield call("/", self._tree(c, -1), self._tree(b))
            return
        if not len(b.weights):
            root = call("sqrt", call("/", self._tree(c, -1), self._tree(a)))
            yield from (root, call("neg", root))
            return
        discriminant = _discriminant(a, b, c)
        if not len(discriminant.weights):
            return
        # A square that leaves the root may change its sign from row to row.
        outside = discriminant.exponents.min(axis=0, keepdims=True) // 2
        inside = discriminant._replace(exponents=discriminant.exponents - 2 * outside)
        # The roots are (-b/2 ± √(discriminant/4))/a.
        for sign in (1, -1):
            factor = self._tree(Polynomial(outside, np.ones(1)), sign)
            top = call("*", factor, call("sqrt", self._tree(inside, 1 / 4)))
            yield call("/", call("+", top, self._tree(b, -1 / 2)), self._tree(a))

    def _tree(self, polynomial: Polynomial, factor: float = 1.0) -> Node:
        """Writes a multiple of a polynomial as a formula in the bases."""
        terms = [constant(0)]
        for row, weight in zip(*polynomial, strict=True):
            powers = [call("pow", self.bases[k], constant(row[k])) for k in np.flatnonzero(row)]
            terms.append(chained("*", [constant(factor * weight), *powers]))
        return chained("+", terms)


def _discriminant(a: Polynomial, b: Polynomial, c: Polynomial) -> Polynomial:
    """Returns b² − 4ac, without the terms that cancel."""
    products = [b.exponents + row for row in b.exponents]
    products += [c.exponents + row for row in a.exponents]
    weights = np.append(np.outer(b.weights, b.weights), -4 * np.outer(a.weights, c.weights))
    terms, places = np.unique(np.vstack(products), axis=0, return_inverse=True)
    sums = np.bincount(places.ravel(), weights)
    sizes = np.bincount(places.ravel(), np.abs(weights))
    is_left = np.abs(sums) > CANCELLED * sizes
    return Polynomial(terms[is_left], sums[is_left])
