"""Sums by stepwise regression: of monomials, and of one term's copies in many columns."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from dimorph.formula.tree import (
    ONE,
    Node,
    chained,
    columns_in,
    constant,
    replaced,
    size,
    terms,
    variable,
)
from dimorph.hyperparameters import NODE_PRICE
from dimorph.inference.linear_algebra import TINY, finite, regress
from dimorph.inference.proposals.stepwise import Stepwise
from dimorph.inference.proposals.table import EXACT, WeightedTable
from dimorph.inference.proposals.tangent import times

MAX_CANDIDATES = 400  # monomials, beyond the linear ones
SHORT = 12  # terms
FACTOR_PRICE = 2.0  # nats
MAX_DEGREE = 9
MAX_DENSE = 130  # terms of a full polynomial


MAX_COPIES = 64  # of one term


def polynomials(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes a pruned plane, and the best sparse polynomial.

    That one is either pruned from a full polynomial, or grown from a constant or the plane.
    """
    columns = table.varying
    most = MAX_DEGREE if "*" in table.operators else 1
    counts = [math.comb(len(columns) + d, d) for d in range(1, most + 1)]  # of monomials, by degree
    degree = max(1, sum(count <= MAX_CANDIDATES for count in counts))
    # A monomial is the tuple of its factors' columns.
    monomials = [m for d in range(degree + 1) for m in combinations_with_replacement(columns, d)]
    if degree == 1 < most:  # products are allowed, but there are too many to try all
        monomials += _likely_products(table)
    units = np.abs(table.box).max(axis=1)
    values: dict[tuple[int, ...], np.ndarray] = {(): table.weights / table.weights.max()}
    for m in monomials[1:]:  # each is an earlier monomial times its last factor
        values[m] = values[m[:-1]] * (table.x[m[-1]] / units[m[-1]])
    # A monomial pays for each factor, and for the choice of each distinct column.
    prices = np.array(
        [FACTOR_PRICE * len(m) + math.log(len(columns)) * len(set(m)) for m in monomials]
    )
    regression = Stepwise(np.array([*values.values()]), table.y * table.weights, prices)

    # The monomials are in the order of their degrees, so a full polynomial is the first so many.
    full = [[*range(count)] for count in counts if count <= min(MAX_DENSE, table.count - 2)]
    plane = [regression.pruned(kept) for kept in full[:1]]
    found = [regression.pruned(kept) for kept in full[1:] if not table.late]
    found += [regression.grown(kept) for kept in ([0], *plane) if not table.late]
    best = sorted(found, key=regression.score)[:1]
    for kept in plane if best == plane else plane + best:
        # A long one of high degree fits anything, and says nothing.
        is_long = len(kept) > SHORT and len(monomials[kept[-1]]) > 2
        if is_long and regression.error(kept) > EXACT:
            continue
        products = []
        for k, weight in zip(kept, regression.weights(kept), strict=True):
            coefficient = weight / table.weights.max() / np.prod(units[[*monomials[k]]])
            products.append(chained("*", [constant(coefficient), *map(variable, monomials[k])]))
        yield chained("+", products)


def _likely_products(table: WeightedTable) -> list[tuple[int, ...]]:
    """Returns the pairs of columns whose products correlate best with a plane's residuals."""
    columns = np.array(table.varying[:MAX_CANDIDATES])
    x = table.x[columns] / np.abs(table.box[columns]).max(axis=1)[:, None]
    x = (x - x.mean(axis=1)[:, None]) / (x.std(axis=1)[:, None] + TINY)
    left = table.deviations
    if len(columns) < table.count / 2:
        plane = np.vstack([x, np.ones(table.count)]) * (table.weights / table.weights.max())
        left = left - regress(plane, left) @ plane
    first, second = np.triu_indices(len(columns))
    scores = np.abs((x * left) @ x.T)[first, second]
    best = np.argsort(-scores, kind="stable")[: MAX_CANDIDATES // 2]
    return list(zip(columns[first[best]].tolist(), columns[second[best]].tolist(), strict=True))


def repeats(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Copies each term in one variable to every other variable, and proposes the best sum."""
    present = [term for term, _ in terms(parent)]
    copies = [
        replaced(term, variable(*columns_in(term)), variable(column))
        for term in present
        if len(columns_in(term)) == 1
        for column in table.varying[:MAX_COPIES]
    ]
    pool = [*dict.fromkeys([ONE, *present, *copies])]
    columns = finite(np.array([*map(table.values, pool)]) * table.weights)
    prices = NODE_PRICE * np.array([*map(size, pool)])
    regression = Stepwise(columns, table.y * table.weights, prices)
    kept = regression.grown([0])  # from the constant term
    if any(pool[k] not in (ONE, *present) for k in kept):
        yield chained("+", map(times, regression.weights(kept), (pool[k] for k in kept)))
