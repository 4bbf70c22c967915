"""Choosing a few of many columns for a linear model: forward selection and backward elimination."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from dimorph.inference.linear_algebra import TINY, basis_of, beyond, finite, regress, scaled
from dimorph.inference.proposals.table import EXACT, quick_score
from dimorph.kernels.workspace import MAX_COLUMNS

INDEPENDENT = 1e-9  # the least share of a column's length that the others must leave
LEAST_PIVOT = 1e-11  # the same for its square, where only inner products are known
TALL = 8  # rows for each column
DROPPED_TOGETHER = 1 / 4  # of the idle terms
PATIENCE = 4  # steps of forward selection that do not pay
REPEATS = 3  # about so many of a beam's extensions are the same set in another order


class Subset(NamedTuple):
    score: float
    picks: list[int]  # in the order in which they were taken


def forward_selection(
    columns: np.ndarray,
    target: np.ndarray,
    misfit: Callable[[np.ndarray, int], np.ndarray],
    prices: np.ndarray | float = 0.0,
    variances: np.ndarray | float = 0.0,
    width: int = 1,
) -> Iterator[list[Subset]]:
    """A beam search: the `width` best subsets of one column, then of two, and so on.

    Width 1 is stepwise regression. `columns` has one in each row, none longer than 1. A subset's
    score is `misfit(squared error, count of columns)`, plus its columns' prices, plus the Occam
    factor of normal priors with these `variances` on their weights. Each subset carries the
    Cholesky factor of its Gram matrix, so a step prices all of its extensions at once.
    """
    both = np.vstack([columns, target])
    subsets: list[list[int]] = [[]]
    # For each subset, of what it leaves of each column and lastly of the target:
    squares = np.einsum("ij,ij->i", both, both)[None]
    products = (both @ target)[None]  # with the target
    cholesky, paid = np.zeros((1, 0, len(both))), np.zeros(1)
    for count in range(1, len(columns) + 1):
        # A row is a subset and a column a candidate. NaN rules out one that the subset explains.
        pivots = np.where(squares[:, :-1] > LEAST_PIVOT, squares[:, :-1], np.nan)
        costs = paid[:, None] + prices + np.log1p(variances * pivots) / 2
        # Adding the column x lowers the squared error by (x'y)²/(x'x), of what is left of both.
        scores = costs + misfit(squares[:, -1:] - products[:, :-1] ** 2 / pivots, count)
        if not (steps := _best_steps(scores, subsets, width)):
            return
        subsets = [[*subsets[parent], column] for parent, column in steps]
        parents, new = np.array(steps).T
        yield [*map(Subset, scores[parents, new].tolist(), subsets)]

        cholesky, paid = cholesky[parents], costs[parents, new]
        # The next row of each factor. The indices are the subset b, its step s and the column m.
        explained = np.einsum("bs,bsm->bm", cholesky[range(len(new)), :, new], cholesky)
        row = (both[new] @ both.T - explained) / np.sqrt(pivots[parents, new])[:, None]
        cholesky = np.concatenate([cholesky, row[:, None]], axis=1)
        squares, products = squares[parents] - row**2, products[parents] - row * row[:, -1:]


def unit(columns: np.ndarray) -> np.ndarray:
    """Scales each column to length 1. One that is not finite becomes 0."""
    columns = scaled(columns)
    return finite(columns / np.sqrt(np.einsum("ij,ij->i", columns, columns))[:, None])


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """Returns an orthonormal basis of columns that need not be independent."""
    _, sizes, directions = np.linalg.svd(unit(columns), False)
    return directions[sizes > INDEPENDENT * sizes.max(initial=0)]


def best_columns(columns: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """Picks up to `count` columns, each time the one that lowers the squared error most."""
    beams = list(islice(forward_selection(columns, target, lambda errors, _: errors), count))
    return beams[-1][0].picks if beams else []


def _best_steps(scores: np.ndarray, subsets: list[list[int]], width: int) -> list[tuple[int, int]]:
    """Returns the best pairs of a subset and a column to add, of which no two give one set."""
    flat, count = scores.ravel(), min(REPEATS * width, scores.size)
    best = np.argpartition(flat, count - 1)[:count]
    steps: dict[frozenset[int], tuple[int, int]] = {}
    for place in sorted(best[np.isfinite(flat[best])].tolist(), key=lambda k: (flat[k], k)):
        parent, column = divmod(place, scores.shape[1])
        steps.setdefault(frozenset([*subsets[parent], column]), (parent, column))
    return [*steps.values()][:width]


def _triangle(columns: np.ndarray) -> np.ndarray:
    """Returns the R of a QR decomposition, which keeps all the columns' inner products."""
    return np.asarray(np.linalg.qr(columns.T, "r"))


class Stepwise:
    """Stepwise regression, in which each term must pay its price by the quick score."""

    def __init__(self, columns: np.ndarray, target: np.ndarray, prices: np.ndarray) -> None:
        """The columns are weighted, and the target's variance is about 1. Prices are in nats."""
        self.norms = np.linalg.norm(columns, axis=1) + TINY
        self.count, self.prices = len(target), prices
        both = np.vstack([columns / self.norms[:, None], target])
        if len(both) < self.count / TALL:  # then the decomposition saves more than it costs
            both = _triangle(both).T
        self.columns, self.target = both[:-1], both[-1]

    def error(self, terms: list[int]) -> float:
        """Returns the squared error of the regression on these terms."""
        # With the target last, the last entry of R is the length of the residuals.
        return float(_triangle(np.vstack([self.columns[terms], self.target]))[-1, -1] ** 2)

    def score(self, terms: list[int]) -> float:
        misfit = quick_score(self.error(terms), self.count, len(terms))
        return float(misfit + self.prices[terms].sum())

    def weights(self, terms: list[int]) -> np.ndarray:
        return regress(self.columns[terms], self.target) / self.norms[terms]

    def pruned(self, terms: list[int], most: int = MAX_COLUMNS - 1) -> list[int]:
        """Drops idle terms by backward elimination, and more until at most `most` are left."""
        r = _triangle(np.vstack([self.columns[terms], self.target]))
        while len(terms) > 1 and len(weakest := self._weakest(terms, r, most)):
            terms = np.delete(terms, weakest).tolist()
            r = _triangle(np.delete(r.T, weakest, axis=0))
        return terms

    def _weakest(self, terms: list[int], r: np.ndarray, most: int) -> np.ndarray:
        """Returns the places of the terms to drop next, from the triangle r of their regression."""
        count = len(terms)
        if (dependent := np.abs(r.diagonal()[:count]) < INDEPENDENT).any():
            return np.flatnonzero(dependent)[1 - count :]  # never all of the terms
        inverse, error = np.linalg.inv(r[:-1, :-1]), r[-1, -1] ** 2
        # Without term k the squared error rises by weight² / (XᵀX)⁻¹ₖₖ.
        rises = (inverse @ r[:-1, -1]) ** 2 / (inverse**2).sum(axis=1)
        losses = quick_score(error + rises, self.count, count - 1) - self.prices[terms]
        losses -= quick_score(error, self.count, count)
        idle = max(int((losses < 0).sum()), count - most)
        return np.argsort(losses, kind="stable")[: math.ceil(idle * DROPPED_TOGETHER)]

    def grown(self, terms: list[int]) -> list[int]:
        """Adds terms by forward selection, a few beyond those that pay, and then prunes them."""
        basis = basis_of(self.columns[terms])
        columns, target = beyond(basis, self.columns), beyond(basis, self.target)

        def misfit(errors: np.ndarray, count: int) -> np.ndarray:
            return quick_score(errors, self.count, len(terms) + count)

        room = min(MAX_COLUMNS, self.count - 2) - len(terms)
        last = best = Subset(math.inf, [])
        if room > 0 and target @ target > EXACT:
            # A beam of width 1 holds one subset.
            for (last,) in forward_selection(columns, target, misfit, self.prices):
                best = min(best, last)
                if len(last.picks) >= min(len(best.picks) + PATIENCE, room):
                    break
        return sorted(self.pruned(terms + last.picks))
