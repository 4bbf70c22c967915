"""The constant in a comparison. It has no gradient, so every gap between two rows is tried."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from dimorph.inference.fitting.rounding import by_digits
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arguments

STEPS = frozenset([s.LESS, s.AT_MOST, s.AT_LEAST, s.GREATER, s.FLOOR, s.ROUND, s.MOD])


def within_steps(symbols: np.ndarray) -> np.ndarray:
    """Marks the places at which the least change may move a row across a jump."""
    within = np.array([symbol in STEPS for symbol in symbols.tolist()])
    for place, below in enumerate(arguments(symbols)):
        within[below.start : below.stop] |= within[place]
    return within


def thresholds(symbols: np.ndarray) -> Iterator[tuple[int, int, bool]]:
    """The place of each side of a comparison, and that of the other side.

    Last, whether a row in which the other equals it goes with those in which that is smaller.
    """
    for symbol, sides in zip(symbols.tolist(), arguments(symbols), strict=True):
        if s.LESS <= symbol <= s.GREATER:
            (left, right), ties_below = sides, symbol in (s.GREATER, s.AT_MOST)
            yield right, left, ties_below
            yield left, right, not ties_below


class Profile:
    """The total cost with a threshold in each gap between the values."""

    def __init__(self, values: np.ndarray, below: np.ndarray, above: np.ndarray) -> None:
        """Each row has a cost if it lies below the threshold, and one if it lies above."""
        order = np.argsort(values, kind="stable")
        values, self.count = values[order], len(values)
        costs = below[order].cumsum()[:-1] + above[order][::-1].cumsum()[-2::-1]
        gaps = (values[1:] > values[:-1]) & np.isfinite(costs + np.diff(values))
        self.costs, self.lows, self.highs = costs[gaps], values[:-1][gaps], values[1:][gaps]

    def __bool__(self) -> bool:
        return bool(len(self.costs))

    def best(self, ties_below: bool = True, now: float = math.nan) -> float:
        """The shortest number whose cost is the least, give or take half a row's share."""
        k = int(self.costs.argmin())
        worse = np.flatnonzero(self.costs > self.costs[k] * (1 + 0.5 / self.count))
        low = float(self.lows[worse[worse < k].max(initial=-1) + 1])
        high = float(self.highs[worse[worse > k].min(initial=len(self.costs)) - 1])
        middle, end = low / 2 + high / 2, low if ties_below else high
        short = chain.from_iterable(zip(*map(by_digits, (now, middle, end)), strict=True))
        return next((v for v in (0.0, *short) if low < v < high or v == end), end)
