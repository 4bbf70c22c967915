"""Sparse polynomials, by stepwise regression."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from dimorph.formula.tree import Node, chained, constant, variable
from dimorph.inference.linear_algebra import TINY, regress
from dimorph.inference.proposals.stepwise import Stepwise
from dimorph.inference.proposals.table import EXACT, WeightedTable

MAX_CANDIDATES = 400  # monomials, beyond the linear ones
SHORT = 12  # terms
FACTOR_PRICE = 2.0  # nats
MAX_DEGREE = 9
MAX_DENSE = 130  # terms of a full polynomial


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
    if degree == 1 < most:
        monomials += _likely_products(table)
    units = np.abs(table.box).max(axis=1)
    values: dict[tuple[int, ...], np.ndarray] = {(): table.weights / table.weights.max()}
    for m in monomials[1:]:
        values[m] = values[m[:-1]] * (table.x[m[-1]] / units[m[-1]])
    prices = np.array(
        [FACTOR_PRICE * len(m) + math.log(len(columns)) * len(set(m)) for m in monomials]
    )
    regression = Stepwise(np.array([*values.values()]), table.y * table.weights, prices)

    full = [[*range(count)] for count in counts if count <= min(MAX_DENSE, table.count - 2)]
    plane = [regression.pruned(terms) for terms in full[:1]]
    found = [regression.pruned(terms) for terms in full[1:] if not table.late]
    found += [regression.grown(terms) for terms in ([0], *plane) if not table.late]
    best = sorted(found, key=regression.score)[:1]
    for terms in plane if best == plane else plane + best:
        # A long one of high degree fits anything, and says nothing.
        is_long = len(terms) > SHORT and len(monomials[terms[-1]]) > 2
        if is_long and regression.error(terms) > EXACT:
            continue
        products = []
        for k, weight in zip(terms, regression.weights(terms), strict=True):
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
