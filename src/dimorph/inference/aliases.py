"""Even grids, on which many frequencies give the same values."""

from typing import NamedTuple

import numpy as np

FINEST = 1e-7  # step of a grid, as a share of its span


class EvenGrid(NamedTuple):
    origin: float
    step: float


def grid_of(distinct: np.ndarray, slack: float = 1e-6) -> EvenGrid | None:
    """Returns the grid of sorted values, which may skip points and miss them by `slack` steps."""
    gaps = np.diff(distinct)
    if len(gaps) < 2 or not gaps.min() > FINEST * (span := gaps.sum()):
        return None
    steps = np.round(gaps / gaps.min())
    step = float(span / steps.sum())
    return EvenGrid(float(distinct[0]), step) if np.abs(gaps / step - steps).max() < slack else None
