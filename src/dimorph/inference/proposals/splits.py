"""Where a linear model breaks: the rows of its regimes, and how a smooth change compares."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dimorph.inference.fitting.thresholds import Profile
from dimorph.inference.linear_algebra import TINY, scaled
from dimorph.inference.proposals.table import quick_score

BINS = 16
TURNS = 5  # of fitting the sides and moving rows between them
FLOOR = 1e-13  # of the variance, below which normal equations see nothing


class Split(NamedTuple):
    score: float  # roughly, in nats
    sides: list[np.ndarray]  # masks
    along: np.ndarray  # what parts them


class LinearModel:
    """Weighted least squares on some columns and a constant."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, slopes: np.ndarray | float = 1.0
    ) -> None:
        """`slopes` say how fast the true target changes with `y`, so that models compare."""
        x = scaled(x - x.mean(axis=1)[:, None])
        self.x, self.count = np.vstack([np.ones(len(y)), x]), len(y)
        y = y - np.average(y, weights=(weights / weights.max()) ** 2)
        self.weights = weights / np.hypot.reduce(y * weights)
        self.columns, self.target = self.x * self.weights, y * self.weights
        # The log of the Jacobian, which puts the score on the scale of the true target.
        self.offset = float(np.log(slopes / self.weights).sum())
        self.least = len(self.x) + 2  # rows of a regime

    def score(self, error: float, constants: int) -> float:
        """Returns the quick score of a fit with this error, by which models can be compared."""
        return float(quick_score(max(error, FLOOR), self.count, constants)) + self.offset

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """Fits the model to these rows, and returns its errors on all rows."""
        return self.target - _solved(self.columns[:, rows], self.target[rows]) @ self.columns

    def smooth_score(self, along: np.ndarray, degree: int) -> float:
        """Returns the best score with weights that are polynomials of a quantity or of its rank."""
        scores = []
        for position in (along, np.argsort(np.argsort(along, kind="stable"), kind="stable")):
            position = np.interp(position, (position.min(), position.max()), (-1, 1))
            columns = self.columns[:0]
            for power in range(degree + 1):
                columns = np.vstack([columns, self.columns * position**power])
                errors = self.target - _solved(columns, self.target) @ columns
                scores.append(self.score(errors @ errors, len(columns)))
        return min(scores)


def _solved(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solves the normal equations, with a faint ridge that keeps them regular."""
    gram = columns @ columns.T
    gram.flat[:: len(gram) + 1] += FLOOR * gram.trace() + TINY  # the diagonal
    return np.linalg.solve(gram, columns @ target)


def _least_squares(grams: np.ndarray) -> np.ndarray:
    """Returns the squared error of each regression, from Gram matrices with the target last."""
    size = grams.shape[-1] - 1
    ridge = np.eye(size) * (FLOOR * grams[..., :1, :1] * size + TINY)
    # The weights solve X'Xw = X'y, and the squared error is y'y - y'Xw.
    weights = np.linalg.solve(grams[..., :-1, :-1] + ridge, grams[..., :-1, -1:])
    return np.abs(grams[..., -1, -1] - (grams[..., -1:, :-1] @ weights)[..., 0, 0])


def _binned(model: LinearModel, compared: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorts the rows into bins along each quantity.

    Returns where each bin starts, and the Gram matrix of the rows before it.
    """
    each = model.count // bins
    orders = np.argsort(compared[:, : bins * each], kind="stable")
    # The axes are the quantity, the bin, the row in the bin, and the column.
    rows = np.vstack([model.columns, model.target]).T[orders.reshape(-1, bins, each)]
    grams = np.cumsum(rows.swapaxes(2, 3) @ rows, axis=1)
    starts = np.take_along_axis(compared, orders[:, ::each], axis=1)
    return starts, np.concatenate([0 * grams[:, :1], grams], axis=1)


def best_split(model: LinearModel, compared: np.ndarray) -> Split | None:
    """Finds the best split in two or three, along one of the `compared` quantities or a crease."""
    if model.count < 3 * model.least or not np.isfinite(model.offset + compared.sum()):
        return None
    bins = min(BINS, model.count // 2)
    narrowest = math.ceil(model.least / (model.count // bins))  # bins of a regime
    cuts = np.arange(narrowest, bins - narrowest + 1)
    if not len(cuts):
        return None
    starts, grams = _binned(model, compared, bins)
    # The squared errors of the rows before and after each cut, with a row for each quantity.
    before = _least_squares(grams[:, cuts])
    after = _least_squares(grams[:, -1:] - grams[:, cuts])
    k, cut = divmod(int(np.nan_to_num(before + after, nan=np.inf).argmin()), len(cuts))
    along, edges = compared[k], starts[k, cuts]
    candidates = [_along(model, along, [edges[cut]])]
    candidates += [_creased(model, along >= edges[cut], sign) for sign in (1, -1)]

    # Three regimes take two cuts along the same quantity.
    first, second = np.triu_indices(len(cuts), narrowest)
    if len(first):
        middle = _least_squares(grams[k, cuts[second]] - grams[k, cuts[first]])
        pair = int((before[k, first] + middle + after[k, second]).argmin())
        candidates.append(_along(model, along, [edges[first[pair]], edges[second[pair]]]))
    return min(filter(None, candidates), key=lambda split: split.score, default=None)


def _along(model: LinearModel, along: np.ndarray, edges: list[float]) -> Split | None:
    """Refines the edges between regimes: it fits the sides and moves the edges, in turn."""
    for _ in range(TURNS):
        ends = [-math.inf, *edges, math.inf]
        sides = [(low <= along) & (along < high) for low, high in pairwise(ends)]
        if min(map(np.count_nonzero, sides)) < model.least:
            return None
        costs = [model.errors(rows) ** 2 for rows in sides]
        for k in range(len(edges)):
            rows = sides[k] | sides[k + 1]
            if profile := Profile(along[rows], costs[k][rows], costs[k + 1][rows]):
                edges[k] = profile.highs[profile.costs.argmin()]
        if edges == ends[1:-1]:
            break
    error = sum(float(cost[rows].sum()) for cost, rows in zip(costs, sides, strict=True))
    # Each side has its own weights, and an edge counts as two constants.
    return Split(model.score(error, len(sides) * len(model.x) + 2 * len(edges)), sides, along)


def _creased(model: LinearModel, rows: np.ndarray, sign: int) -> Split | None:
    """Splits the rows where two planes cross, as their min or max does.

    Each row goes to the side whose fit is the larger (or the smaller) there, until none moves.
    """
    if rows.all() or not rows.any():
        return None
    for _ in range(TURNS):
        first, second = model.errors(rows), model.errors(~rows)
        gap = (second - first) / model.weights  # the first side's fit less the second's
        before, rows = rows, sign * gap > 0
        if not model.least <= np.count_nonzero(rows) <= model.count - model.least:
            return None
        if (before == rows).all():
            break
    error = float(np.sum(np.where(rows, first, second) ** 2))
    return Split(model.score(error, 2 * len(model.x)), [rows, ~rows], gap)
