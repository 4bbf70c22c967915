"""The constant in a comparison. It has no gradient, so every gap between two rows is tried."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from dimorph.inference.fitting.rounding import by_digits
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arguments

STEPS = frozenset([s.LESS, s.AT_MOST, s.AT_LEAST, s.GREATER, s.FLOOR, s.ROUND, s.MOD])
SLACK = 0.5  # of a row's share of the least cost, within which all gaps are as good


def within_steps(symbols: np.ndarray) -> list[int]:
    """Returns the places at which the least change may move a row across a jump."""
    places = [place for place, symbol in enumerate(symbols.tolist()) if symbol in STEPS]
    below = arguments(symbols) if places else []
    for place in places:  # the list grows by the arguments of each
        places += below[place]
    return places


def thresholds(symbols: np.ndarray) -> Iterator[tuple[int, int, bool]]:
    """Yields the place of each side of a comparison, and that of the other side.

    Last comes whether a row in which the two are equal goes with those where the other is smaller.
    """
    for symbol, sides in zip(symbols.tolist(), arguments(symbols), strict=True):
        if s.LESS <= symbol <= s.GREATER:  # the four comparisons have adjacent codes
            left, right = sides
            ties_below = symbol in (s.GREATER, s.AT_MOST)
            yield right, left, ties_below
            yield left, right, not ties_below


class Profile:
    """The total cost with a threshold in each gap between the values. It is false if none has."""

    def __init__(self, values: np.ndarray, below: np.ndarray, above: np.ndarray) -> None:
        """Each row has a cost if it lies below the threshold, and one if it lies above."""
        order = np.argsort(values, kind="stable")
        values, self.count = values[order], len(values)
        # For the gap after row i: the sum of `below` up to i, plus that of `above` from i + 1 on.
        costs = below[order].cumsum()[:-1] + above[order][::-1].cumsum()[-2::-1]
        gaps = (values[1:] > values[:-1]) & np.isfinite(costs + np.diff(values))
        self.costs, self.lows, self.highs = costs[gaps], values[:-1][gaps], values[1:][gaps]

    def __len__(self) -> int:
        return len(self.costs)

    def best(self, ties_below: bool = True, now: float = math.nan) -> float:
        """Returns the shortest number in the run of best gaps, which may be near that of `now`."""
        k = self.costs.argmin()
        worse = np.flatnonzero(self.costs > self.costs[k] * (1 + SLACK / self.count))
        # The run is the gaps around k, up to the nearest worse one on each side.
        low = float(self.lows[worse[worse < k].max(initial=-1) + 1])
        high = float(self.highs[worse[worse > k].min(initial=len(self)) - 1])
        middle, end = low / 2 + high / 2, low if ties_below else high
        # First 0, then each of the three with one digit, then each with two, and so on.
        shortest_first = chain([0.0], *zip(*map(by_digits, (now, middle, end)), strict=True))
        return next((value for value in shortest_first if low < value < high or value == end), end)
