"""Canonical rows, so that neither their order nor the weights' scale changes a search."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dimorph.data.basis import Domain
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node
from dimorph.kernels.lanes import WIDTH, aligned_zeros
from dimorph.kernels.programs import Rows
from dimorph.search.losses import Loss

MAX_VARIABLES = 30_000  # a symbol has 16 bits
JUDGED_ROWS = 4096  # on which formulas are refitted and compared during the search
CHECKED_ROWS = 100_000  # on which the front is refitted at the end
LEAST_TO_HOLD_OUT = 500  # distinct rows; a tenth of them is then kept from the search


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _row_hashes(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(y), np.uint64)
    for values in (*X.T, y):
        hashes ^= (values + 0.0).view(np.uint64)  # adding zero clears the sign of -0.0
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashes ^= hashes >> np.uint64(31)
            hashes *= np.uint64(multiplier)
    return hashes


def _checked_weights(weights: np.ndarray | None, rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(rows)
    if weights.shape != (rows,):
        raise InputError(f"there are {rows} rows, but the weights have shape {weights.shape}")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError("weights must be finite and not negative")
    if not weights.any():
        raise InputError("the weights are all zero: at least one must be above zero")
    return weights


class Table:
    """The distinct rows that have weight, in the order of their hashes, which is as if random."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        basis: int = 0,
        loss: str | Callable[..., Any] = "mse",
        domain: Domain | None = None,
    ) -> None:
        """The last `basis` columns are those of a basis fit."""
        if X.shape[1] > MAX_VARIABLES:
            raise InputError(f"the table has {X.shape[1]} columns; the limit is {MAX_VARIABLES}")
        weights = _checked_weights(weights, len(y))
        hashes = _row_hashes(X, y)
        order = np.flatnonzero(weights)
        order = order[np.argsort(hashes[order])]
        hashes = hashes[order]
        firsts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
        merged = np.add.reduceat(weights[order] / weights.max(), firsts)
        # Fewer digits, so that weights that differ by a factor come out the same.
        mantissas, exponents = np.frexp(merged / merged.max())
        self.weights = np.ldexp(mantissas.astype(np.float32).astype(float), exponents)
        self._X, self._rows, self._hashes = X, order[firsts], hashes[firsts]
        self.y = y[self._rows]
        self.count = len(self.y)
        self.unseen = self.count // 10 if self.count >= LEAST_TO_HOLD_OUT else 0
        self.seen = self.count - self.unseen

        bounds = [(v.min(), v.max()) for v in (values[self._rows] for values in X.T)]
        self.box = np.array(bounds).reshape(-1, 2)
        self.basis = range(len(self.box) - basis, len(self.box))
        self.varying = np.flatnonzero(np.less(*self.box[: self.basis.start].T))
        self.domain = domain
        if domain:
            self.box[: self.basis.start] = domain.box
        self.positive = frozenset(np.flatnonzero(self.box[:, 0] >= 0).tolist())

        # Errors are measured in units of the target's spread, which keeps their squares in range.
        largest = float(np.abs(self.y).max()) or 1.0
        mean = float(np.average(self.y / largest, weights=self.weights))
        variance = float(np.average((self.y / largest - mean) ** 2, weights=self.weights))
        self.mean = mean * largest if np.ptp(self.y / largest) else float(self.y[0])
        self.spread = largest * max(variance**0.5, 1e-12)
        self.rounding = 1e-26 * max(1.0, (self.mean / self.spread) ** 2)  # an error that is exact
        self.loss = Loss(loss, self.y, self.weights, self.spread)

    def inputs(self, rows: np.ndarray | slice) -> np.ndarray:
        """These rows, with a variable in each row of the result."""
        return self._X[self._rows[rows]].T

    def rows(self, picks: np.ndarray, shares: np.ndarray) -> Rows:
        """For the kernels, weighted so that the sum of squares is a share of the variance."""
        count = len(picks)
        picks = np.pad(picks, (0, padded(count) - count), "edge")
        inputs = aligned_zeros((len(self.box), len(picks)))
        target, weights = aligned_zeros((2, len(picks)))
        inputs[:], target[:] = self.inputs(picks), self.y[picks]
        weights[:count] = np.sqrt(shares) / self.spread
        return Rows(inputs, target, weights, self.box)

    def means(self, trees: Sequence[Node], unseen: bool = False) -> np.ndarray:
        """Over all rows or the unseen ones, as the user's own evaluation gives them.

        Three rows: the loss in a form that ranks at any scale, the loss, and the squared error.
        """
        sums, start = np.zeros((3, len(trees))), self.seen if unseen else 0
        with np.errstate(all="ignore"):
            for first in range(start, self.count, 1 << 15):
                rows = slice(first, first + (1 << 15))
                inputs = np.ascontiguousarray(self.inputs(rows))
                y, weights = self.y[rows], self.weights[rows]
                for k, tree in enumerate(trees):
                    p = evaluate(tree, inputs)
                    sums[2, k] += weights @ ((p - y) / self.spread) ** 2
                    if not self.loss.squared and np.isfinite(p).all():
                        sums[0, k] += weights.sum() * self.loss.share(y, p, weights)
                        sums[1, k] += weights @ self.loss.values(y, p, weights)
            sums /= self.weights[start:].sum()
            sums[:, ~np.isfinite(sums[2])] = np.inf
            if self.loss.squared:
                sums[:2] = sums[2]
            sums[1 if self.loss.squared else 2 :] *= self.spread
            sums[1 if self.loss.squared else 2 :] *= self.spread
        return np.where(np.isnan(sums), np.inf, sums)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._hashes.tobytes() + self.weights.tobytes()).hexdigest()
