"""Canonical rows, so that neither their order nor the weights' scale changes a search."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.tree import Node
from dimorph.kernels.lsq.levenberg_marquardt import Rows
from dimorph.kernels.simd.lanes import WIDTH, aligned_zeros
from dimorph.parallel.blocks import (
    block_length,
    block_values,
    column_ranges,
    columns_read,
    map_blocks,
)

MAX_VARIABLES = 30_000  # a symbol has 16 bits
JUDGED_ROWS = 4096  # on which formulas are refitted and compared during the search
CHECKED_ROWS = 100_000  # on which the front is refitted at the end
LEAST_TO_HOLD_OUT, HELD_OUT = 500, 10  # of so many distinct rows, one in ten is kept from a search
EXACT = 1e-12  # of the target's spread: the RMS error of an exact fit
EXACT_WITH_OFFSET, COARSEST = 1e-8, 1e-3  # the same at most: beside an offset, and a huge one
EXACT_ON_A_ROW = 1e-6  # of a reading, however small beside the others
SMALL_SHARE = 0.05  # of the readings, that count as the small ones
SHARE_DIGITS = 5.1e-4  # a share may have been saved with three decimals
WEIGHT_BITS = 24  # significant bits that a weight keeps
DRAWN_FROM = 50 * JUDGED_ROWS  # the most rows that a weighted sample is drawn from
MOST_COUNTED = 1e4  # a weight of more than so many readings is a precision


class Block(NamedTuple):
    inputs: dict[int, np.ndarray]  # by column
    y: np.ndarray
    weights: np.ndarray


def padded(count: Any) -> Any:
    """Returns the count rounded up to the kernels' vector width."""
    return count + -count % WIDTH  # -count % WIDTH is the way up to the next multiple


def padded_copy(values: np.ndarray) -> np.ndarray:
    """Returns the values with zeros up to the kernels' vector width."""
    result = np.zeros(padded(len(values)))
    result[: len(values)] = values
    return result


@np.errstate(all="ignore")
def values_of(tree: Node, columns: Any) -> np.ndarray:
    """Returns the values under each row's own constants. The last columns hold groups' codes."""
    return block_values(tree, columns, columns.shape[1])


def row_hashes(X: np.ndarray, *more: np.ndarray, threads: int = 1) -> np.ndarray:
    """Returns a hash of each row of X, together with its values in any further columns."""
    hashes = np.zeros(len(X), np.uint64)

    def on_block(rows: slice) -> None:
        block = hashes[rows]
        for values in (*X[rows].T, *(column[rows] for column in more)):
            block ^= (values + 0.0).view(np.uint64)  # adding zero clears the sign of -0.0
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
                block ^= block >> 31
                block *= multiplier

    map_blocks(on_block, range(len(X)), threads, block_length(X))
    return hashes


def fewer_digits(values: np.ndarray, bits: int) -> np.ndarray:
    """Returns the values rounded to so many significant bits."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2.0**bits), exponents - bits)


def _weight_of_a_reading(weights: np.ndarray) -> float | None:
    """Returns what all weights are whole multiples of, or None if they state precisions."""
    weights = weights[weights > 0][:CHECKED_ROWS]
    unit = weights.min()
    # Whole weights have a greatest common divisor. A float is exact only below 2**53.
    if not (weights % 1).any() and weights.max() < 2**53:
        unit = np.gcd.reduce(weights.astype(np.int64))
    if weights.max() > MOST_COUNTED * unit:
        return None
    return float(unit) if np.allclose(weights / unit, np.round(weights / unit), 0, 1e-3) else None


def _are_trials(weights: np.ndarray, y: np.ndarray) -> bool:
    """Returns whether each reading is a share of its weight, as the dead are of a total."""
    # Shares lie in [0, 1] and are not all 0 or 1, and their totals are whole.
    if y.min() < 0 or y.max() > 1 or not (y % 1).any() or (weights % 1).any():
        return False
    return (np.abs(y * weights - np.round(y * weights)) <= SHARE_DIGITS * weights).all()


class Dataset:
    """The distinct rows that have weight, in the order of their hashes, which is as if random.

    X is never copied, so it may be memory-mapped.
    """

    weights_are_trials = False
    _per_reading: float | None = 1.0  # the weight of one reading, unless weights are precisions

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        threads: int = 1,
        marks: np.ndarray | None = None,
    ) -> None:
        """`marks` are further numbers for each row, which only a likelihood reads."""
        if X.shape[1] > MAX_VARIABLES:
            raise InputError(f"the table has {X.shape[1]} columns; the limit is {MAX_VARIABLES}")
        self._X, self._stored_y, self._stored_weights, self._marks = X, y, weights, marks
        self.threads, self.box = threads, column_ranges(X, weights, threads)
        self.stored_rows = range(len(X))  # the places of all rows in the user's arrays
        self.has_marks = marks is not None and marks.any()
        self._heaviest = 1.0 if weights is None else weights.max()
        if weights is not None:
            self.weights_are_trials = _are_trials(weights[:CHECKED_ROWS], y[:CHECKED_ROWS])
            self._per_reading = None if self.weights_are_trials else _weight_of_a_reading(weights)
        self.weights_count = self._per_reading is not None  # readings, and are no precisions
        self._merge_equal_rows(weights)
        self.y = y[self._rows]
        self.count = len(self.y)
        self.unseen = self.count // HELD_OUT if self.count >= LEAST_TO_HOLD_OUT else 0
        self.seen = self.count - self.unseen

        # Errors are measured in units of the target's spread, which keeps their squares in range.
        low, high, first = float(self.y.min()), float(self.y.max()), float(self.y[0])
        # The unit is half the range, halved first against overflow, or a constant target's size.
        unit = high / 2 - low / 2 or abs(low) or 1.0
        mean = self._average(lambda y: (y - first) / unit)
        variance = self._average(lambda y: ((y - first) / unit - mean) ** 2)
        self.mean, self.spread = first + mean * unit, unit * (variance**0.5 or 1.0)
        self.is_nonnegative = low >= 0

        # The squared error of an exact fit. A target far from 0 has lost some digits.
        offset = abs(self.mean) / self.spread
        excused = max(EXACT, min(EXACT * offset, EXACT_WITH_OFFSET), 2 * math.ulp(1.0) * offset)
        self.rounding = min(excused, COARSEST) ** 2

    def _hashes(self) -> np.ndarray:
        """Returns a hash of each of the user's rows."""
        marks = () if self._marks is None else self._marks.T
        return row_hashes(self._X, self._stored_y, *marks, threads=self.threads)

    def _merge_equal_rows(self, weights: np.ndarray | None) -> None:
        """Orders the distinct rows and adds up their weights, of which the largest becomes 1."""
        hashes = self._hashes()
        rows = np.argsort(hashes)
        if weights is None:
            merged = np.broadcast_to(1.0, len(rows))  # which takes no memory
        else:
            rows = rows[(weights > 0)[rows]]
            merged = weights[rows] / self._heaviest
        hashes, self.given_rows = hashes[rows], len(rows)
        # Equal rows are now neighbours, and the first of each run takes the weight of all.
        is_first = np.r_[True, hashes[1:] != hashes[:-1]]
        if not is_first.all():
            merged = np.add.reduceat(merged, np.flatnonzero(is_first))
            rows, hashes = rows[is_first], hashes[is_first]
        digest, largest = hashlib.sha256(hashes.data), merged.max()

        def scale(block: slice) -> None:
            """Rounds some weights, so that any multiple of them is the same, and digests them."""
            if merged.flags.writeable:  # else they are all 1
                merged[block] = fewer_digits(merged[block] / largest, WEIGHT_BITS)
            digest.update(merged[block].tobytes())

        map_blocks(scale, range(len(merged)))
        self._rows, self.weights, self.fingerprint = rows, merged, digest.hexdigest()
        self.weight_unit = float(largest * self._heaviest)

    def _average(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """Returns the weighted mean of a function of the target."""

        def sums(rows: slice) -> tuple[float, float]:
            return (function(self.y[rows]) * self.weights[rows]).sum(), self.weights[rows].sum()

        total, weight = np.sum(map_blocks(sums, range(self.count)), axis=0)
        return float(total / weight)

    @property
    def judged(self) -> int:
        """The number of the first rows on which formulas are compared during the search."""
        return min(self.seen, JUDGED_ROWS)

    def strictness(self, y: np.ndarray) -> np.ndarray | None:
        """Returns how many times closer than `rounding` an exact formula is to each reading.

        It is None if that is 1 for all, as it is unless the target spans many decades.
        """
        usual = math.sqrt(self.rounding) * self.spread  # the RMS error of an exact fit
        if EXACT_ON_A_ROW * self._least_size >= usual:
            return None
        return np.maximum(usual / EXACT_ON_A_ROW / (np.abs(y) + self._least_size), 1.0)

    @cached_property
    def _least_size(self) -> float:
        """The size of the small readings. Those far below all others, as sin(π) is, are zeros."""
        sizes = np.unique(np.abs(self.y[:JUDGED_ROWS]))
        gaps = np.flatnonzero(sizes[:-1] <= EXACT_ON_A_ROW * sizes[1:])
        sizes = sizes[gaps.max(initial=-1) + 1 :]  # those above the last gap, or all if none
        return max(sizes[int(SMALL_SHARE * len(sizes))], 1e-100 * self.spread)

    @cached_property
    def step(self) -> float:
        """The step between the values of a target that takes few, as a score does, or else 0."""
        rows = np.arange(min(self.count, JUDGED_ROWS))
        values = np.unique(self.y[rows])
        # The values are few if each is read twice or more, on average.
        return np.diff(values).min() if 1 < len(values) <= self.readings(rows) / 2 else 0.0

    @cached_property
    def least_variance(self) -> float:
        """The variance, over the target's, at which a normal density times the step peaks at 1."""
        return max(self.rounding, (self.step / self.spread) ** 2 / (2 * math.pi))

    @cached_property
    def is_mostly_one_value(self) -> bool:
        """Whether most readings are one value, such as 0. The others are then no outliers."""
        # For each distinct value, `counts` has its number of rows and `weights` their sum.
        _, _, places, counts = np.unique_all(self.y[:JUDGED_ROWS])
        weights = np.bincount(places, self.weights[:JUDGED_ROWS])
        return counts[weights.argmax()] > 1 and weights.max() >= weights.sum() / 2

    @cached_property
    def has_replicates(self) -> bool:
        """Whether some point has readings that differ."""
        points = self.points(slice(JUDGED_ROWS))
        return points.max() + 1 < len(points)  # there are fewer distinct points than rows

    def readings(self, rows: np.ndarray, copies_count: bool = False) -> float:
        """Returns how many readings these rows stand for.

        Where readings of one point differ, equal ones are equal by chance, and each counts. Where
        none ever do, equal rows are copies of one reading.
        """
        if self._per_reading and self.has_replicates:
            return float(self.weights[rows].sum()) * self.weight_unit / self._per_reading
        return len(rows) * (self.given_rows / self.count if copies_count else 1.0)

    def inputs(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns these rows, with a variable in each row of the result."""
        return self.columns(rows)[: len(self.box)]

    def columns(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns the inputs of these rows, and below them any columns of groups' codes."""
        return self._X[self._rows[rows]].T

    def marks(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns the marks of these rows, with a kind of mark in each row of the result."""
        assert self._marks is not None
        return self._marks[self._rows[rows]].T

    def points(self, rows: np.ndarray | slice) -> np.ndarray:
        """Returns a number from 0 on for each of these rows, which is equal for equal inputs."""
        points = self.columns(rows).T
        return np.unique_inverse(row_hashes(points, np.zeros(len(points))))[1]

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Returns where these rows stand in the user's arrays, with their duplicates."""
        if self.given_rows == self.count or not len(rows):
            return np.sort(self._rows[rows])
        hashes = self._hashes()
        found = np.flatnonzero(np.isin(hashes, hashes[self._rows[rows]], kind="sort"))
        return found if self._stored_weights is None else found[self._stored_weights[found] > 0]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Draws rows by priority sampling, so that a few heavy ones get their share of a sample.

        It also returns the least weight that one of them must carry to stand for those left out.
        """
        pool = self.weights[: min(self.seen, DRAWN_FROM)]
        # A stride of 0 marks the broadcast 1 of a table without weights.
        if count >= len(pool) or pool.strides == (0,) or pool.min() == pool.max():
            return rng.choice(self.seen, min(count, self.seen), replace=False), 0.0
        # A priority is a weight over a uniform draw from (0, 1]. The highest are taken, and the
        # next one is the least weight.
        priorities = pool / (1 - rng.random(len(pool)))
        order = np.argpartition(-priorities, count)
        return order[:count], float(priorities[order[count]])

    def rows(self, picks: np.ndarray, shares: np.ndarray, box: np.ndarray) -> Rows:
        """Returns padded rows, weighted so that their sum of squares is a share of the variance."""
        picks = np.resize(picks, padded(len(picks)))  # the padding repeats rows, with no weight
        inputs = aligned_zeros((len(self.box), len(picks)))
        inputs[:] = self.inputs(picks)
        return Rows(inputs, self.y[picks], padded_copy(np.sqrt(shares) / self.spread), box)

    def block(self, rows: slice, columns: Sequence[int]) -> Block:
        """Returns these rows with only some of their columns."""
        places = self._rows[rows]
        if self._X.flags.c_contiguous and self._X.shape[1] <= 4 * len(columns):
            taken = self._X.take(places, axis=0)  # one miss of the cache serves a whole row
            inputs = {j: taken[:, j].copy() for j in columns}
        else:
            inputs = {j: self._X[:, j][places] for j in columns}
        return Block(inputs, self.y[rows], np.ascontiguousarray(self.weights[rows]))

    def predicted(self, tree: Node, rows: slice) -> tuple[np.ndarray, ...]:
        """Returns the readings of these rows, a formula's values on them, and their weights."""
        inputs, y, weights = self.block(rows, columns_read(tree))
        return y, block_values(tree, inputs, len(y)), weights

    def stored_block(self, rows: slice, columns: Sequence[int]) -> Block:
        """Returns rows as the user's arrays hold them, so that a file is read in order."""
        kept: slice | np.ndarray = slice(None)  # the rows with weight; a slice saves a copy
        weights = np.ones(rows.stop - rows.start)
        if self._stored_weights is not None:
            weights = self._stored_weights[rows] / self._heaviest
            kept = kept if weights.all() else self._stored_weights[rows] > 0
        inputs = {j: np.ascontiguousarray(self._X[rows, j][kept]) for j in columns}
        return Block(inputs, self._stored_y[rows][kept], weights[kept])
