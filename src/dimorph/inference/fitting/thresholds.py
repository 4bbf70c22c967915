"""The constant in a comparison. It has no gradient, so every gap between two rows is tried."""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np

from dimorph.inference.fitting.rounding import by_digits
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import arguments as arguments_of

_STEPS = np.zeros(s.CONSTANT + 1, bool)
_STEPS[[s.LESS, s.AT_MOST, s.AT_LEAST, s.GREATER, s.FLOOR, s.ROUND, s.MOD]] = True


class Threshold(NamedTuple):
    place: int  # in Karva order
    compared: list[int]  # the places of the other side, in its own Karva order
    ties_below: bool  # whether a row that equals it goes with the smaller ones


def has_steps(symbols: np.ndarray) -> bool:
    return bool(_STEPS.take(symbols, mode="clip").any())


def _branch(root: int, arguments: list[range]) -> list[int]:
    places = [root]
    for place in places:
        places += arguments[place]
    return places


def within_steps(symbols: np.ndarray) -> set[int]:
    """The places at which the least change may move a row across a jump."""
    if not has_steps(symbols):
        return set()
    arguments, roots = arguments_of(symbols), np.flatnonzero(_STEPS.take(symbols, mode="clip"))
    return {place for root in roots.tolist() for place in _branch(root, arguments)}


def thresholds(symbols: np.ndarray) -> list[Threshold]:
    if not has_steps(symbols):
        return []
    arguments, found = arguments_of(symbols), []
    for at in np.flatnonzero((symbols >= s.LESS) & (symbols <= s.GREATER)).tolist():
        left, right = arguments[at]
        ties_below = symbols[at] in (s.GREATER, s.AT_MOST)
        if symbols[right] == s.CONSTANT != symbols[left]:
            found.append(Threshold(right, _branch(left, arguments), ties_below))
        elif symbols[left] == s.CONSTANT != symbols[right]:
            found.append(Threshold(left, _branch(right, arguments), not ties_below))
    return found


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
        first, last = (
            worse[worse < k].max(initial=-1),
            worse[worse > k].min(initial=len(self.costs)),
        )
        low, high = float(self.lows[first + 1]), float(self.highs[last - 1])
        middle, end = low / 2 + high / 2, low if ties_below else high
        short = chain.from_iterable(zip(*map(by_digits, (now, middle, end)), strict=True))
        return next((v for v in (0.0, *short) if low < v < high or v == end), end)

    def deviation(self, at: float, precision: float) -> float:
        """The root mean square distance of the true threshold, if the costs are squared errors."""
        widths = self.highs - self.lows
        odds = widths / widths.max() * np.exp((self.costs.min() - self.costs) * (precision / 2))
        distances = np.hypot(self.lows + widths / 2 - at, widths / 12**0.5)
        return float(np.hypot.reduce(np.sqrt(odds / odds.sum()) * distances))
