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
from dimorph.parallel.blocks import Forest, block_length, column_ranges, map_blocks

MAX_VARIABLES = 30_000  # a symbol has 16 bits
JUDGED_ROWS = 4096  # on which formulas are refitted and compared during the search
CHECKED_ROWS = 100_000  # on which the front is refitted at the end
LEAST_TO_HOLD_OUT, HELD_OUT = 500, 10  # of so many distinct rows, one in ten is kept from a search
EXACT = 1e-12  # of the target's spread: the RMS error of an exact fit
EXACT_WITH_OFFSET, COARSEST = 1e-8, 1e-3  # the same at most: beside an offset, and a huge one
EXACT_ON_A_ROW = 1e-6  # of a reading, however small beside the others
SMALL_SHARE = 0.05  # of the readings, that count as the small ones
SHARE_DIGITS = 5.1e-4  # a share may have been saved with three decimals
WEIGHT_BITS = 24
DRAWN_FROM = 50 * JUDGED_ROWS
MOST_COUNTED = 1e4  # a weight of more than so many readings is a precision


class Block(NamedTuple):
    inputs: dict[int, np.ndarray]  # by column
    y: np.ndarray
    weights: np.ndarray


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def padded_copy(values: np.ndarray) -> np.ndarray:
    """With zeros up to the kernels' vector width."""
    result = np.zeros(padded(len(values)))
    result[: len(values)] = values
    return result


@np.errstate(all="ignore")
def values_of(tree: Node, columns: Any) -> np.ndarray:
    """With each row's own constants. The last of the dataset's `columns` hold the groups' codes."""
    return next(Forest([tree]).values(columns, columns.shape[1]))[1]


def row_hashes(X: np.ndarray, y: np.ndarray, threads: int) -> np.ndarray:
    hashes = np.zeros(len(y), np.uint64)

    def on_block(rows: slice) -> None:
        block = hashes[rows]
        for values in (*X[rows].T, y[rows]):
            block ^= (values + 0.0).view(np.uint64)  # adding zero clears the sign of -0.0
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
                block ^= block >> np.uint64(31)
                block *= np.uint64(multiplier)

    map_blocks(on_block, range(len(y)), threads, block_length(X))
    return hashes


def fewer_digits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2.0**bits), exponents - bits)


def _distinct_rows(
    hashes: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, float, str]:
    """Those that have weight, in order; the weights that they add up to, over the largest; that
    largest one; and a digest of it all.
    """
    order = np.argsort(hashes)
    hashes[:] = hashes[order]
    if weights is not None and not weights.all():
        kept = (weights > 0)[order]
        order, hashes = order[kept], hashes[kept]
    first = np.r_[True, hashes[1:] != hashes[:-1]]
    merged = np.broadcast_to(1.0, len(order))  # which takes no memory
    if weights is not None:
        merged = weights[order]
        merged /= weights.max()
    if not first.all():
        merged = np.add.reduceat(merged, np.flatnonzero(first))
        order, hashes = order[first], hashes[first]
    digest, largest = hashlib.sha256(hashes.data), merged.max()

    def scale(rows: slice) -> None:
        if merged.flags.writeable:  # so that weights that differ by a factor come out the same
            merged[rows] = fewer_digits(merged[rows] / largest, WEIGHT_BITS)
        digest.update(merged[rows].tobytes())

    map_blocks(scale, range(len(merged)))
    unit = float(largest * (1.0 if weights is None else weights.max()))
    return order, merged, unit, digest.hexdigest()


def _weight_of_a_reading(weights: np.ndarray | None) -> float | None:
    """What all weights are whole multiples of. None if they state precisions instead."""
    if weights is None:
        return 1.0
    weights = weights[weights > 0][:CHECKED_ROWS]
    unit = float(weights.min())
    if not (weights % 1).any() and weights.max() < 2**53:
        unit = float(np.gcd.reduce(weights.astype(np.int64)))
    if weights.max() > MOST_COUNTED * unit:
        return None
    return unit if np.allclose(weights / unit, np.round(weights / unit), 0, 1e-3) else None


def _are_trials(weights: np.ndarray, y: np.ndarray) -> bool:
    """Whether each reading is a share of its weight, as the dead are of a total."""
    weights, y = weights[:CHECKED_ROWS], y[:CHECKED_ROWS]
    if y.min() < 0 or y.max() > 1 or not (y % 1).any() or (weights % 1).any():
        return False
    return bool((np.abs(y * weights - np.round(y * weights)) <= SHARE_DIGITS * weights).all())


def _rounding(offset: float) -> float:
    """The squared error of an exact fit, for a target that lies so many spreads from 0."""
    lost_digits = 2 * math.ulp(1.0) * offset
    excused = max(EXACT, min(EXACT * offset, EXACT_WITH_OFFSET), lost_digits)
    return min(excused, COARSEST) ** 2


class Dataset:
    """The distinct rows that have weight, in the order of their hashes, which is as if random.

    X is never copied, so it may be memory-mapped.
    """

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
        self._X, self._stored_y, self._stored_weights, self.threads = X, y, weights, threads
        self._heaviest = 1.0 if weights is None else weights.max()
        hashes, self.box = row_hashes(X, y, threads), column_ranges(X, weights, threads)
        self._marks, self.has_marks = marks, marks is not None and bool(marks.any())
        if marks is not None:
            hashes += row_hashes(marks, np.zeros(len(y)), threads)
        self._rows, self.weights, self.weight_unit, self.fingerprint = _distinct_rows(
            hashes, weights
        )
        self.given_rows = len(y) if weights is None else int(np.count_nonzero(weights))
        self.weights_are_trials = weights is not None and _are_trials(weights, y)
        self._per_reading = None if self.weights_are_trials else _weight_of_a_reading(weights)
        self.weights_count = self._per_reading is not None  # readings, and are no precisions
        del hashes
        self.y = y[self._rows]
        self.count = len(self.y)
        self.unseen = self.count // HELD_OUT if self.count >= LEAST_TO_HOLD_OUT else 0
        self.seen = self.count - self.unseen

        # Errors are measured in units of the target's spread, which keeps their squares in range.
        low, high = float(self.y.min()), float(self.y.max())
        first, unit = float(self.y[0]), high / 2 - low / 2 or abs(low) or 1.0
        mean = self._average(lambda y: (y - first) / unit)
        variance = self._average(lambda y: ((y - first) / unit - mean) ** 2)
        self.mean, self.spread = first + mean * unit, unit * (variance**0.5 or 1.0)
        self.is_nonnegative = low >= 0
        self.rounding = _rounding(abs(self.mean) / self.spread)

    @property
    def judged(self) -> int:
        """So many of the first rows compare formulas during the search."""
        return min(self.seen, JUDGED_ROWS)

    def strictness(self, y: np.ndarray) -> np.ndarray | None:
        """How many times closer than `rounding` an exact formula is to each of these readings.

        None if that is 1 for all, as it is unless the target spans many decades.
        """
        usual = math.sqrt(self.rounding) * self.spread
        if EXACT_ON_A_ROW * self._least_size >= usual:
            return None
        return np.maximum(usual / EXACT_ON_A_ROW / (np.abs(y) + self._least_size), 1.0)

    @cached_property
    def _least_size(self) -> float:
        """Of the small readings. Those far below all others, as sin(π) is, stand for zeros."""
        sizes = np.unique(np.abs(self.y[:JUDGED_ROWS]))
        gaps = np.flatnonzero(sizes[:-1] <= EXACT_ON_A_ROW * sizes[1:])
        sizes = sizes[gaps.max(initial=-1) + 1 :]
        return max(float(sizes[int(SMALL_SHARE * len(sizes))]), 1e-100 * self.spread)

    @cached_property
    def step(self) -> float:
        """Between the values of a target that takes few, as a score or a count does. Else 0."""
        rows = np.arange(min(self.count, JUDGED_ROWS))
        values = np.unique(self.y[rows])
        return float(np.diff(values).min()) if 1 < len(values) <= self.readings(rows) / 2 else 0.0

    @cached_property
    def is_mostly_one_value(self) -> bool:
        """Such as 0. The other readings are then events, and no outliers."""
        places = np.unique(self.y[:JUDGED_ROWS], return_inverse=True)[1]
        weights, counts = np.bincount(places, self.weights[:JUDGED_ROWS]), np.bincount(places)
        return bool(counts[weights.argmax()] > 1 and weights.max() >= weights.sum() / 2)

    @cached_property
    def has_replicates(self) -> bool:
        """Whether some point has readings that differ."""
        rows = np.arange(min(self.count, JUDGED_ROWS))
        return len(np.unique(self.point_hashes(rows))) < len(rows)

    def readings(self, rows: np.ndarray, copies_count: bool = False) -> float:
        """How many readings these rows stand for.

        Where readings of one point differ, equal ones are equal by chance, and each counts. Where
        none ever do, equal rows are copies of one reading.
        """
        if self._per_reading and self.has_replicates:
            return float(self.weights[rows].sum()) * self.weight_unit / self._per_reading
        return len(rows) * (self.given_rows / self.count if copies_count else 1.0)

    def _average(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """Of a function of the target."""

        def sums(rows: slice) -> tuple[float, float]:
            return (function(self.y[rows]) * self.weights[rows]).sum(), self.weights[rows].sum()

        total, weight = np.sum(map_blocks(sums, range(self.count)), axis=0)
        return float(total / weight)

    def inputs(self, rows: np.ndarray | slice) -> np.ndarray:
        """These rows, with a variable in each row of the result."""
        return self.columns(rows)[: len(self.box)]

    def columns(self, rows: np.ndarray | slice) -> np.ndarray:
        """The same, with any columns that follow the variables."""
        return self._X[self._rows[rows]].T

    def marks(self, rows: np.ndarray | slice) -> np.ndarray:
        assert self._marks is not None
        return self._marks[self._rows[rows]].T

    def point_hashes(self, rows: np.ndarray) -> np.ndarray:
        """Equal for rows with the same inputs."""
        return row_hashes(self.columns(rows).T, np.zeros(len(rows)), 1)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows stand in the user's arrays, with their duplicates."""
        if self.given_rows == self.count or not len(rows):
            return np.sort(self._rows[rows])
        hashes = row_hashes(self._X, self._stored_y, self.threads)
        found = np.isin(hashes, hashes[self._rows[rows]], kind="sort")
        return np.flatnonzero(
            found if self._stored_weights is None else found * self._stored_weights
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Rows by priority sampling, so that a few heavy ones get their share of a sample.

        Also gives the least weight that one of them must carry to stand for those left out.
        """
        pool = self.weights[: min(self.seen, DRAWN_FROM)]
        if count >= len(pool) or pool.strides == (0,) or pool.min() == pool.max():
            return rng.choice(self.seen, min(count, self.seen), replace=False), 0.0
        priorities = pool / (1 - rng.random(len(pool)))
        order = np.argpartition(-priorities, count)
        return order[:count], float(priorities[order[count]])

    def rows(self, picks: np.ndarray, shares: np.ndarray, box: np.ndarray) -> Rows:
        """For the kernels, weighted so that the sum of squares is a share of the variance."""
        count = len(picks)
        picks = np.pad(picks, (0, padded(count) - count), "edge")
        inputs = aligned_zeros((len(self.box), len(picks)))
        target, weights = aligned_zeros((2, len(picks)))
        inputs[:], target[:] = self.inputs(picks), self.y[picks]
        weights[:count] = np.sqrt(shares) / self.spread
        return Rows(inputs, target, weights, box)

    def block(self, rows: slice, columns: Sequence[int]) -> Block:
        places = self._rows[rows]
        if self._X.flags.c_contiguous and self._X.shape[1] <= 4 * len(columns):
            taken = self._X.take(places, axis=0)  # one miss of the cache serves a whole row
            inputs = {j: taken[:, j].copy() for j in columns}
        else:
            inputs = {j: self._X[:, j][places] for j in columns}
        return Block(inputs, self.y[rows], np.ascontiguousarray(self.weights[rows]))

    def stored_block(self, rows: slice, columns: Sequence[int]) -> Block:
        """Rows as the user's arrays hold them, so that memory or a file is read in order."""
        kept: slice | np.ndarray = slice(None)
        weights = np.ones(rows.stop - rows.start)
        if self._stored_weights is not None:
            weights = self._stored_weights[rows] / self._heaviest
            kept = kept if weights.all() else self._stored_weights[rows] > 0
        inputs = {j: np.ascontiguousarray(self._X[rows, j][kept]) for j in columns}
        return Block(inputs, self._stored_y[rows][kept], weights[kept])

    @property
    def stored_rows(self) -> range:
        return range(len(self._X))
