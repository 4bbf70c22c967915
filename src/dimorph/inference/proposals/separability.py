"""Separation of variables: a sum or a product of functions of one variable each.

Such a function is found far sooner alone, where what the formula misses elsewhere is only noise.
"""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import (
    Node,
    call,
    chained,
    constant,
    size,
    substituted,
    variable,
)
from dimorph.inference.linear_algebra import TINY, finite, regress
from dimorph.inference.proposals.table import WeightedTable

MAX_VARIABLES = 12
ROWS_PER_TERM = 6
LEAST_DEGREE, MAX_DEGREE, TREND_DEGREE = 6, 40, 4  # of the polynomials
SKEWED = 0.25  # a column's median over its greatest value, below which its logarithm serves
SWEEPS, SETTLED = 30, 0.9  # of backfitting, which ends with one that leaves this share of the error
LEAD = 5  # times the model's error, that the best formula must have for a search of each variable
LINKS = {"+": ("sum",), "*": ("product", "inverse")}  # for the search of a piece, by the operator
AS_WELL = 2  # times the model's error
SLACK = 3  # nodes
LARGE_ROW = 3 / 4  # the quantile of the target's size at which the best formula is cut


def separated(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Tests whether the target separates and, if so, searches for each function in turn."""
    count = len(table.varying)
    degree = min(MAX_DEGREE, table.count // (ROWS_PER_TERM * count))
    if not 1 < count <= MAX_VARIABLES or degree < LEAST_DEGREE:
        return
    models = [AdditiveModel(table, op, degree) for op in "+*" if op in table.operators]
    model = max(models, key=lambda model: model.lead, default=None)
    if not (model and model.lead > LEAD):
        return
    known = [model.known_piece(k) for k in range(count)]
    pieces = [*filter(None, known)]
    unknown = [k for k in range(count) if not known[k]]
    for done, k in enumerate(unknown):
        room = (table.max_size - sum(map(size, pieces))) // (len(unknown) - done)
        target, weights = model.partial_residuals(k)
        piece = table.search(
            column=table.varying[k],
            target=target,
            weights=weights * model.trends[k],
            guess=model.sections[k],
            max_size=room + SLACK,
            evaluations=table.evaluations // len(unknown),
            links=LINKS[model.op],
        )
        pieces.append(piece)
        model.put(k, piece)
    yield chained(model.op, pieces)


class AdditiveModel:
    """y as a sum or a product of one polynomial for each variable, by backfitting.

    A product may change its sign, so it is not fitted on logarithms. These only give a trend that
    takes out its size. The best formula's own function of a variable is one more term.
    """

    def __init__(self, table: WeightedTable, op: str, degree: int) -> None:
        self.table, self.op, self.x, self.y = table, op, table.x, table.y
        self.joined = np.sum if op == "+" else np.prod
        self.sections = [_section(table, column) for column in table.varying]
        bases = [chebvander(_scaled(self.x[column]), degree).T for column in table.varying]
        trends = np.ones((len(bases), len(self.y)))
        if op == "*":
            smooth = np.array(bases)[:, : TREND_DEGREE + 1]
            weights = regress(np.vstack([*smooth]), np.log(np.abs(self.y) + TINY))
            # The indices are the variable j, the degree d and the row r.
            trends = np.exp(np.einsum("jd,jdr->jr", weights.reshape(len(bases), -1), smooth))
        self.trends, self.weights = trends, 1 / trends.prod(axis=0)
        # The last row of each basis is the best formula's own function of that variable.
        self.bases = [
            np.vstack([basis * trend, finite(evaluate(section, self.x))])
            for basis, trend, section in zip(bases, trends, self.sections, strict=True)
        ]
        self.pieces = trends.copy() if op == "*" else 0 * trends

        self.error = np.inf
        for _ in range(SWEEPS):
            before = self.error
            for k in range(len(bases)):
                self._refit(k)
            self.error = self._error_of(self.joined(self.pieces, axis=0))
            if not self.error < SETTLED * before:
                break
        spare = 1 - len(bases) * degree / len(self.y)
        best = evaluate(table.best.tree, self.x)
        # How many times closer it is than the best formula, for the rows that it leaves spare.
        self.lead = np.nan_to_num(self._error_of(best) * spare / self.error)

    def _error_of(self, values: np.ndarray) -> float:
        return float(np.sum(((self.y - values) * self.weights) ** 2))

    def partial_residuals(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the others leave for the kth function, and the factors on its errors."""
        rest = self.joined(np.delete(self.pieces, k, axis=0), axis=0)
        if self.op == "+":
            return self.y - rest, self.weights
        return finite(self.y / rest), self.weights * np.abs(rest)

    def _refit(self, k: int) -> None:
        """Fits the kth polynomial to its partial residuals."""
        target, weights = self.partial_residuals(k)
        columns = self.bases[k] * weights
        lengths = np.linalg.norm(columns, axis=1) + TINY
        coefficients = regress(columns / lengths[:, None], target * weights) / lengths
        self.pieces[k] = coefficients @ self.bases[k]

    def known_piece(self, k: int) -> Node | None:
        """Returns the best formula's own kth function, if it serves as well as the polynomial."""
        target, weights = self.partial_residuals(k)
        # That function is known only up to an offset or a factor, which the median gap gives.
        gap = target - self.bases[k][-1] if self.op == "+" else finite(target / self.bases[k][-1])
        piece = call(self.op, self.sections[k], constant(np.median(gap)))
        errors = (target - evaluate(piece, self.x)) * weights
        return self.table.simplified(piece) if errors @ errors < AS_WELL * self.error else None

    def put(self, k: int, piece: Node) -> None:
        """Takes in a function that was found, which sharpens what is left for the others."""
        self.bases[k][-1] = finite(evaluate(piece, self.x))
        for other in (k, *range(len(self.bases))):
            self._refit(other)
        self.error = self._error_of(self.joined(self.pieces, axis=0))


def _scaled(x: np.ndarray) -> np.ndarray:
    """Maps a variable, or the logarithm of a skewed one, to the range from -1 to 1."""
    u = np.log(x) if x.min() > 0 and np.median(x) < SKEWED * x.max() else x
    return np.interp(u, (u.min(), u.max()), (-1, 1))


def _section(table: WeightedTable, column: int) -> Node:
    """Returns the best formula along one variable, through a row in which it is large."""
    row = table.x[:, np.argsort(np.abs(table.y))[int(LARGE_ROW * table.count)]]
    point = [variable(j) if j == column else constant(value) for j, value in enumerate(row)]
    return substituted(table.best.tree, point)
