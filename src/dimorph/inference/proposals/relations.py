"""Exact laws that solve a polynomial equation: ratios of polynomials, and those with one root.

y = P/Q makes Q*y - P vanish, and a root makes some A*y**2 + B*y + C vanish. So among the monomials
in the variables and y, in the order of their degrees, the first that those before it explain gives
the simplest such equation.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, combinations_with_replacement

import numpy as np

from dimorph.formula.tree import Node, call, columns_in, variable
from dimorph.inference.links import Link, fixed_links
from dimorph.inference.proposals.equations import (
    Monomials,
    Polynomial,
    may_be_an_angle,
    may_have_a_law,
)
from dimorph.inference.proposals.stepwise import Stepwise, unit
from dimorph.inference.proposals.table import WeightedTable

ROWS, ROWS_PER_TERM = 360, 1.4
MOST_TERMS, FEW_TERMS = 240, 80  # of an equation before it is pruned; few under an outer function
MAX_DEGREE = 8
KEPT_TERMS = 24
MOST_WITH_ANGLE = 4  # variables. With more, the degree would be too low to find much.
TERM_PRICE = 8.0  # nats
DROP = 1e-3  # of the least that is left of any earlier column. An approximation gains gradually.


def relations(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes the solutions of the simplest equation in y and the variables.

    At its second turn it also tries each angle's sine and cosine in that angle's place.
    """
    if not may_have_a_law(table):
        return
    plain = [*map(variable, table.varying)]
    outers = [link for link in fixed_links("outer", table.y, table.operators) if not link.product]
    for bases in [plain] if table.turn == 1 else [plain, *_with_an_angle(table, plain)]:
        for link in (Link(), *outers):
            monomials = Monomials(table, bases, link, ROWS)
            most = FEW_TERMS if link in outers else MOST_TERMS
            if monomials.is_usable and not table.late and (equation := _equation(monomials, most)):
                yield from monomials.solutions(equation)


def _with_an_angle(table: WeightedTable, plain: list[Node]) -> Iterator[list[Node]]:
    """Yields the variables with one as its sine or cosine, or two as the cosine of their gap."""
    angles = [x for x in plain if may_be_an_angle(table, x) and len(plain) <= MOST_WITH_ANGLE]
    functions = [call(op, x) for op in ("cos", "sin") for x in angles]
    functions += [call("cos", call("-", *pair)) for pair in combinations(angles, 2)]
    for function in functions:
        if function.op in table.operators:
            yield [function, *(x for x in plain if x.column not in columns_in(function))]


@cache
def _exponents(bases: int, most: int, degree_in_y: int) -> np.ndarray:
    """Lists the monomials of as many whole degrees as fit, the lowest first and y last in a row."""
    rows: list[np.ndarray] = []
    for degree in range(MAX_DEGREE + 1):
        # A pick lists a monomial's factors, so counting them gives its exponents.
        picks = combinations_with_replacement(range(bases + 1), degree)
        further = [np.bincount(np.array(pick, int), minlength=bases + 1) for pick in picks]
        further = [row for row in further if row[-1] <= degree_in_y]
        if len(rows) + len(further) > most:
            break
        rows += further
    return np.array(rows)


def _equation(monomials: Monomials, most: int) -> Polynomial | None:
    """Finds the simplest polynomial in the bases and the target that vanishes on all rows."""
    # Under an outer function, which gets fewer terms, the equation must be linear in y.
    has_root = most == MOST_TERMS and "sqrt" in monomials.table.operators
    most = min(most, int(monomials.logs.shape[1] / ROWS_PER_TERM))
    exponents = _exponents(len(monomials.bases), most, 2 if has_root else 1)
    levels = [len(np.unique(column)) for column in monomials.columns]
    exponents = exponents[(exponents < levels).all(axis=1)]  # higher powers would repeat these
    columns = monomials.values(exponents)
    columns /= np.abs(columns).max(axis=0)  # so that no row with large values decides

    # The diagonal of a QR decomposition holds what the earlier columns leave of each.
    left = np.abs(np.asarray(np.linalg.qr(unit(columns).T, "r")).diagonal())
    drops = np.flatnonzero(left[1:] < DROP * np.minimum.accumulate(left)[:-1])
    if not len(drops):
        return None
    last = int(drops[0]) + 1  # the first monomial that the earlier ones explain
    length = np.linalg.norm(columns[last])
    regression = Stepwise(columns[:last], columns[last] / length, np.full(last, TERM_PRICE))
    used = regression.pruned([*range(last)])
    weights = np.r_[regression.weights(used), -1 / length]
    return Polynomial(exponents[[*used, last]], weights) if len(used) < KEPT_TERMS else None
