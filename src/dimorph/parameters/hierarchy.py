"""Predicts from one fit which parameters should differ by group, by stepwise selection.

A choice is a mask, with a bit for each parameter that differs.
"""

import math
from itertools import product

import numpy as np

from dimorph.inference.fitting.errors import DISTINCT_IN_GRAM, INVOLVED, normalized
from dimorph.inference.fitting.layout import mask_of
from dimorph.inference.fitting.population import PRICE, units_of
from dimorph.kernels.lsq.levenberg_marquardt import promised_error

MOST_ADDED = 2  # on one linearization
SWAP_PRICE = 0.5  # nats, which keeps two equal choices from taking turns
PRECISION = 1e-8  # of a prediction, as a share of the error that it starts from


class Linearization:
    """How well every other choice would fit, if the formula were linear in its parameters."""

    def __init__(
        self, work: np.ndarray, grams: np.ndarray, table: np.ndarray, rows: int, floor: float
    ) -> None:
        """`floor` is the sum of squares of an exact fit."""
        groups, count = table.shape
        units = units_of(table)
        medians = np.sort(table, axis=0)[groups // 2]
        # The slopes in common units, and the errors as if every group had the median values.
        change = np.zeros(grams.shape)
        change[:, range(count), range(count)] = units.max(axis=0) / units
        change[:, :, count] = np.c_[(table - medians) / units, np.ones(groups)]
        self._work, self._grams = work, np.ascontiguousarray(change.mT @ grams @ change)
        self._known: dict[int, float] = {}
        self.count, self.freedom, self.between_freedom = count, rows - count, groups - 1
        self.floor = floor + PRECISION * float(self._grams[:, count, count].sum())
        # The masks of parameters that can change together to no effect, as in a*(b*x + c).
        sizes, directions = np.linalg.eigh(normalized(grams[:, :-1, :-1].sum(axis=0))[0])
        blind = directions.T[sizes < DISTINCT_IN_GRAM**2]
        self._redundant = [mask_of(np.abs(direction) > INVOLVED) for direction in blind]

    def error(self, mask: int) -> float:
        """Returns the sum of squares under this choice."""
        if mask not in self._known:
            # One shared member of each redundant set is held. Else their common change, which is
            # none, could stand for the differences between groups.
            held = 0
            for members in self._redundant:
                shared = members & ~(mask | held)
                held |= shared & -shared  # its lowest bit
            error = promised_error(self._work, self._grams, np.empty_like(self._grams), mask, ~held)
            self._known[mask] = max(self.floor, error)
        return self._known[mask]

    def _within_freedom(self, mask: int) -> int:
        """Returns the degrees of freedom that this choice leaves within the groups."""
        return self.freedom - self.between_freedom * mask.bit_count()

    def gain(self, without: int, mask: int) -> float:
        """Returns the log Bayes factor for one more parameter that differs.

        It is the likelihood ratio for a random effect in a balanced one-way analysis of variance,
        from the mean squares between and within groups (Searle, Casella and McCulloch 1992).
        """
        if (within_freedom := self._within_freedom(mask)) < 2:
            return -math.inf
        between = (self.error(without) - self.error(mask)) / self.between_freedom
        within = self.error(mask) / within_freedom
        if not between > within:
            return -PRICE
        pooled = self.error(without) / self._within_freedom(without)
        deviance = within_freedom * math.log(pooled / within)
        deviance += self.between_freedom * math.log(pooled / between)
        return deviance / 2 - PRICE

    def best(self, mask: int, bits: list[int]) -> tuple[int, float]:
        """Adds, drops and swaps these bits while that pays. Returns the choice and the gain."""
        most, total = mask.bit_count() + MOST_ADDED, 0.0
        for _ in range(self.count + 2):
            inside = [bit for bit in bits if mask & bit]
            outside = [bit for bit in bits if not mask & bit]
            steps = [(-self.gain(mask ^ bit, mask), mask ^ bit) for bit in reversed(inside)]
            if mask.bit_count() < most:
                steps += [(self.gain(mask, mask | bit), mask | bit) for bit in outside]
            for old, new in product(inside, outside):
                swap = mask ^ old ^ new
                ratio = self.error(mask) / self.error(swap)
                gain = max(self._within_freedom(mask), 1) / 2 * math.log(ratio)
                steps.append((gain - SWAP_PRICE, swap))
            # Of equal choices the first parameter wins, which is the nearest to the root.
            gain, chosen = max(steps, key=lambda step: round(step[0], 2), default=(0.0, mask))
            if not gain > 0:
                break
            mask, total = chosen, total + gain
        return mask, total
