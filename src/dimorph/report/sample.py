"""The rows that a figure shows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_POINTS = 1500


class Sample(NamedTuple):
    X: NDArray[np.float64]
    y: NDArray[np.float64]


def sample_rows(X: NDArray, y: NDArray, weights: NDArray | None) -> Sample:
    """A copy of the rows that have weight, or of a random part of them."""
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    if len(rows) > MAX_POINTS:
        rows = np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
    return Sample(X[rows], y[rows])
