"""Predicts from one fit which parameters should differ by group."""

from __future__ import annotations

import math

import numpy as np

from dimorph.inference.fitting.least_squares import mask_of
from dimorph.inference.fitting.population import PRICE, units_of
from dimorph.kernels.lsq.arrowhead import promised_errors

MOST_ADDED = 2  # on one linearization


def _redundant(gram: np.ndarray) -> list[int]:
    """The masks of parameters that can be scaled together to no effect, as in a*(b*x + c)."""
    scale = 1 / np.sqrt(gram.diagonal() + 1e-300)
    if not np.isfinite(unit := gram * scale * scale[:, None]).all():
        return []
    sizes, directions = np.linalg.eigh(unit)
    return [mask_of(np.abs(direction) > 1e-4) for direction in directions.T[sizes < 1e-13]]


class Linearization:
    """Predicts, from one fit, how well every other choice of differing constants would do."""

    def __init__(
        self, work: np.ndarray, grams: np.ndarray, table: np.ndarray, rows: int, floor: float
    ) -> None:
        """`floor` is the sum of squares of an exact fit."""
        units, middle = units_of(table), np.sort(table, axis=0)[len(table) // 2]
        # The slopes in common units, and the residual where every group has the middle values.
        change, count = np.zeros(grams.shape), table.shape[1]
        change[:, range(count), range(count)] = units.max(axis=0) / units
        change[:, :count, count], change[:, count, count] = (table - middle) / units, 1.0
        self._work, self._grams = work, np.ascontiguousarray(change.mT @ grams @ change)
        self._solved, self._known = np.zeros(grams.shape), dict[int, float]()
        self.count, self.freedom, self.step = count, rows - count, len(table) - 1
        self._redundant = _redundant(grams[:, :count, :count].sum(axis=0))
        self.floor = floor + 1e-8 * float(self._grams[:, count, count].sum())

    def _held(self, mask: int) -> int:
        """One shared parameter of each redundant set.

        Else their common change, which is none, could stand for the differences between groups.
        """
        held = 0
        for members in self._redundant:
            shared = members & ~(mask | held)
            held |= shared & -shared
        return held

    def errors(self, masks: list[int]) -> list[float]:
        batches: dict[int, list[int]] = {}
        for mask in (mask for mask in masks if mask not in self._known):
            batches.setdefault(self._held(mask), []).append(mask)
        for held, new in batches.items():
            moving, out = 1 - (held >> np.arange(self.count + 1) & 1), np.zeros(len(new))
            grams = self._grams * np.outer(moving, moving) if held else self._grams
            promised_errors(self._work, grams, self._solved, np.array(new, np.int64), out)
            self._known.update(zip(new, np.fmax(out, self.floor).tolist(), strict=True))
        return [self._known[mask] for mask in masks]

    def gain(self, without: int, mask: int) -> float:
        """The log of Bayes's factor for one more, as it would be with groups that are all alike."""
        before, after = self.errors([without, mask])
        if (left := self.freedom - self.step * mask.bit_count()) < 2:
            return -math.inf
        between, within = (before - after) / self.step, after / left
        if not between > within:
            return -PRICE
        pooled = before / (left + self.step)
        return (
            left * math.log(pooled / within) + self.step * math.log(pooled / between)
        ) / 2 - PRICE

    def best(self, mask: int) -> tuple[int, float]:
        """By stepwise selection from this mask; and what the steps gain."""
        bits, total, added = [1 << k for k in range(self.count)], 0.0, 0
        for _ in range(self.count + 2):
            inside, outside = [b for b in bits if mask & b], [b for b in bits if not mask & b]
            swaps = [mask ^ a ^ b for a in inside for b in outside]
            now, *swapped = self.errors([mask, *swaps, *(mask ^ bit for bit in bits)])
            left = max(self.freedom - self.step * len(inside), 1)
            # Of equal choices the first parameter wins, which is the nearest to the root.
            steps = [(-self.gain(mask ^ bit, mask), mask ^ bit) for bit in reversed(inside)]
            steps += [(self.gain(mask, mask | b), mask | b) for b in outside * (added < MOST_ADDED)]
            steps += [
                (left / 2 * math.log(now / error) - 0.5, swap)
                for swap, error in zip(swaps, swapped, strict=False)
            ]
            gain, chosen = max(steps, key=lambda step: round(step[0], 2), default=(0.0, mask))
            if not gain > 0:
                break
            added += chosen.bit_count() - mask.bit_count()
            mask, total = chosen, total + min(gain, 1e9)
        return mask, total
