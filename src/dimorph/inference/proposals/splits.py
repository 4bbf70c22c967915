"""Where a linear model breaks: the rows of its regimes, and how a smooth change compares."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dimorph.inference.fitting.thresholds import Profile

BINS = 16
FLOOR = 1e-13  # of the variance, below which normal equations see nothing


class Split(NamedTuple):
    length: float  # roughly, in nats
    sides: list[np.ndarray]  # masks
    along: np.ndarray  # what parts them


class Model:
    """Weighted least squares on some columns and a constant."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, slopes: np.ndarray | float = 1.0
    ) -> None:
        """`slopes` say how fast the true target changes with `y`, so that models compare."""
        x = x - x.mean(axis=1)[:, None]
        x = x / (np.abs(x).max(axis=1)[:, None] + 1e-300)
        self.x, self.count = np.vstack([np.ones(len(y)), x]), len(y)
        y = y - np.average(y, weights=(weights / weights.max()) ** 2)
        self.weights = weights / np.hypot.reduce(y * weights)
        self.columns, self.target = self.x * self.weights, y * self.weights
        self.offset = float(np.log(slopes / self.weights).sum())
        self.least = len(self.x) + 2  # rows of a regime

    def length(self, error: float, constants: int) -> float:
        spare, error = max(self.count - constants - 1, 0.1), max(error, FLOOR)
        price = math.log(self.count) / 2
        return self.count / 2 * math.log(error / spare) + price * constants + self.offset

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """On all rows, of the fit to these."""
        return self.target - _solved(self.columns[:, rows], self.target[rows]) @ self.columns

    def smooth_length(self, along: np.ndarray, degree: int) -> float:
        """At best, with weights that change as polynomials of a quantity, or of its rank."""
        lengths = []
        for own in (along, np.argsort(np.argsort(along, kind="stable"), kind="stable")):
            own = np.interp(own, (own.min(), own.max()), (-1, 1))
            columns = np.concatenate([self.columns * own**k for k in range(degree + 1)])
            r = np.asarray(np.linalg.qr(_ridged(columns, self.target), "r"))
            left = np.cumsum(r[::-1, -1] ** 2)[::-1]
            counts = np.cumsum(np.abs(r.diagonal()[:-1]) > 1e-6 * abs(r[0, 0]))
            ends = range(len(self.x), len(columns) + 1, len(self.x))
            lengths += [self.length(left[end], counts[end - 1]) for end in ends]
        return min(lengths)


def _ridged(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The problem as one tall matrix, with a faint pull on each weight that keeps it regular."""
    pull = np.eye(len(columns) + 1) * (1e-9 * np.linalg.norm(columns[0]))
    pull[-1] = 0
    return np.vstack([np.vstack([columns, target]).T, pull])


def _solved(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    gram = columns @ columns.T
    gram.flat[:: len(gram) + 1] += FLOOR * gram.trace() + 1e-300
    return np.linalg.solve(gram, columns @ target)


def _least_squares(grams: np.ndarray) -> np.ndarray:
    """The error of each problem, whose Gram matrix has the target last."""
    size = grams.shape[-1] - 1
    pull = np.eye(size) * (FLOOR * grams[..., :1, :1] * size + 1e-300)
    weights = np.linalg.solve(grams[..., :-1, :-1] + pull, grams[..., :-1, -1:])
    return np.abs(grams[..., -1, -1] - (grams[..., -1:, :-1] @ weights)[..., 0, 0])


def best_split(model: Model, compared: np.ndarray) -> Split | None:
    """In two or in three, along one of the `compared` quantities or at a crease."""
    bins, count = min(BINS, model.count // 2), model.count
    if count < 3 * model.least or not np.isfinite(model.offset + compared.sum()):
        return None
    each = count // bins
    orders = np.argsort(compared[:, : bins * each], kind="stable")
    rows = np.vstack([model.columns, model.target]).T[orders]
    rows = rows.reshape(len(orders), bins, each, -1)
    sums = np.cumsum(rows.swapaxes(2, 3) @ rows, axis=1)
    sums = np.concatenate([0 * sums[:, :1], sums], axis=1)

    narrowest = -(-model.least // each)
    cuts = np.arange(narrowest, bins - narrowest + 1)
    if not len(cuts):
        return None
    before, after = (_least_squares(g) for g in (sums[:, cuts], sums[:, -1:] - sums[:, cuts]))
    k, cut = divmod(int(np.nan_to_num(before + after, nan=np.inf).argmin()), len(cuts))
    along, edges = compared[k], compared[k, orders[k, cuts * each]]
    candidates = [_along(model, along, [edges[cut]])]
    candidates += [_creased(model, along >= edges[cut], sign) for sign in (1, -1)]
    first, second = np.triu_indices(len(cuts), narrowest)
    if len(first):
        middle = _least_squares(sums[k, cuts[second]] - sums[k, cuts[first]])
        pair = int((before[k, first] + middle + after[k, second]).argmin())
        candidates.append(_along(model, along, [edges[first[pair]], edges[second[pair]]]))

    return min(filter(None, candidates), key=lambda split: split.length, default=None)


def _along(model: Model, along: np.ndarray, edges: list[float]) -> Split | None:
    """Fits the sides and moves the edges between them, in turn."""
    for turn in range(4):
        ends = [-math.inf, *edges, math.inf]
        sides = [(low <= along) & (along < high) for low, high in pairwise(ends)]
        if min(map(np.count_nonzero, sides)) < model.least:
            return None
        costs = [model.errors(rows if turn else _core(along, rows, model)) ** 2 for rows in sides]
        for k in range(len(edges)):
            rows = sides[k] | sides[k + 1]
            if profile := Profile(along[rows], costs[k][rows], costs[k + 1][rows]):
                edges[k] = profile.highs[profile.costs.argmin()]
        if turn and edges == ends[1:-1]:
            break
    error = sum(float(cost[rows].sum()) for cost, rows in zip(costs, sides, strict=True))
    return Split(model.length(error, len(sides) * len(model.x) + 2 * len(edges)), sides, along)


def _core(along: np.ndarray, rows: np.ndarray, model: Model) -> np.ndarray:
    """Without the rows next to another regime, since a bin's edge is only near the true one."""
    own = np.flatnonzero(rows)[np.argsort(along[rows], kind="stable")]
    cut = min(model.count // BINS, (len(own) - model.least) // 2)
    first, last = (cut * (along[own[k]] != end) for k, end in ((0, along.min()), (-1, along.max())))
    return own[first : len(own) - last]


def _creased(model: Model, rows: np.ndarray, sign: int) -> Split | None:
    """Each row goes to the side whose fit is the larger or the smaller there, until none moves."""
    for _ in range(6):
        if not model.least <= np.count_nonzero(rows) <= model.count - model.least:
            return None
        first, second = model.errors(rows), model.errors(~rows)
        gap = (second - first) / model.weights
        before, rows = rows, sign * gap > 0
        if (before == rows).all():
            break
    error = float(np.sum(np.where(rows, first, second) ** 2))
    if not model.least <= np.count_nonzero(rows) <= model.count - model.least:
        return None
    return Split(model.length(error, 2 * len(model.x)), [rows, ~rows], gap)
