"""What a few runs say about the average run."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def mean_interval(values: ArrayLike) -> tuple[float, float] | None:
    """Student's 95% interval for the mean, or None for a single value."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return None
    error = stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / math.sqrt(len(sample))
    return float(sample.mean() - error), float(sample.mean() + error)


def median_time(times: ArrayLike) -> float | None:
    """The median of times in which infinity means "never", or None if that is the median."""
    median = float(np.median(np.asarray(times, float)))
    return median if math.isfinite(median) else None
