"""Runs of readings over time, checked and laid end to end."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dimorph.constraints.parse import without_unit
from dimorph.errors import InputError
from dimorph.model.system import (
    MAX_COLUMNS,
    Course,
    Dynamics,
    SystemNames,
    check_times,
    interpolated,
)

LEAST_READINGS = 6  # of each state, beyond the first of each run
MAX_ROWS = 10_000_000
SMOOTH = 0.25  # of a state's spread: the most that it should change from row to row
LEAST_STRETCHES, STRETCH_ROWS = 4, 25
REACH = 10  # strides, on each side of a rare reading
CORNER = 0.02  # of an input's range: a second difference that makes a corner
CORNER_SHARE = 0.25  # of the rows, at most
THIRD = 9  # the median square of a third difference of unit normal noise
LARGEST = 1e100


def names_for(states: Sequence[str], inputs: Sequence[str] = (), time: str = "t") -> SystemNames:
    """A rate is named without its state's unit."""
    if twice := [name for name, count in Counter([*states, *inputs]).items() if count > 1]:
        raise InputError(f"two states or inputs are named {twice[0]!r}")
    stems = [without_unit(name) or name for name in states]
    stems = stems if len({*stems}) == len(stems) else [*states]
    return SystemNames((*states,), tuple(f"d{stem}/dt" for stem in stems), (*inputs,), time)


@dataclass(frozen=True, eq=False)
class Series:
    names: SystemNames
    times: np.ndarray
    values: np.ndarray  # the states, with NaN where one was not read, and then the inputs
    starts: np.ndarray  # whether each row is a run's first
    rows: np.ndarray  # their positions among those that were given
    named: bool = True  # false if the names were made up
    groups: tuple[str, ...] = ()  # the columns that name the runs

    @classmethod
    def of(
        cls,
        names: SystemNames,
        runs: Sequence[tuple[np.ndarray, np.ndarray]],
        place: Callable[[int, int], str] = lambda run, row: f"run {run}, row {row}",
    ) -> Series:
        """From each run's times and values. `place` names a run's row in an error."""
        d, rows = len(names.states), sum(len(times) for times, _ in runs)
        if not 0 < d <= len(names.variables) <= MAX_COLUMNS or rows > MAX_ROWS:
            raise InputError(
                f"a system has 1 to {MAX_COLUMNS} states and inputs, and up to {MAX_ROWS:,} rows; "
                f"here are {d:,} states, {len(names.inputs):,} inputs and {rows:,} rows"
            )
        every, counts = [], np.zeros(d, int)
        for k, (times, values) in enumerate(runs):
            if len(times) < 2:
                raise InputError(f"{place(k, 0)}: a run needs at least two times")
            check_times(times, lambda row, k=k: place(k, row))  # type: ignore[misc]
            for row, j in np.argwhere(np.abs(values) > LARGEST)[:1]:
                raise InputError(f"{place(k, row)}: {names.variables[j]!r} is {values[row, j]:g}")
            for j in np.flatnonzero(np.isnan(values[:, d:]).all(axis=0))[:1]:
                raise InputError(f"{place(k, 0)}: the input {names.inputs[j]!r} has no value")
            every.append(np.c_[values[:, :d], interpolated(times, values[:, d:])])
            counts += np.maximum(np.isfinite(values[:, :d]).sum(axis=0) - 1, 0)
        for j in np.flatnonzero(counts < LEAST_READINGS)[:1]:
            raise InputError(
                f"too few points: each state needs {LEAST_READINGS} readings beyond the first of "
                f"each run, and {names.states[j]!r} has {counts[j]}"
            )
        starts = np.concatenate([np.arange(len(times)) == 0 for times, _ in runs])
        times = np.concatenate([times for times, _ in runs])
        return cls(names, times, np.vstack(every), starts, np.arange(rows))

    @property
    def states(self) -> np.ndarray:
        return self.values[:, : len(self.names.states)]

    @cached_property
    def runs(self) -> list[slice]:
        ends = [*np.flatnonzero(self.starts).tolist(), len(self.times)]
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.where(self.starts, 0.0, np.diff(self.times, prepend=0.0))

    @cached_property
    def filled(self) -> np.ndarray:
        """The values with straight lines through their gaps."""
        lines = np.vstack([interpolated(self.times[run], self.values[run]) for run in self.runs])
        return np.where(np.isnan(lines), np.nanmean(self.values, axis=0), lines)

    @cached_property
    def box(self) -> np.ndarray:
        return np.c_[np.nanmin(self.values, axis=0), np.nanmax(self.values, axis=0)]

    @cached_property
    def roughness(self) -> np.ndarray:
        """The variance of each state's noise, as far as its third differences tell."""
        thirds = (np.diff(state[np.isfinite(state)], 3) for state in self.states.T)
        return np.array([np.median(third**2) / THIRD if third.size else 0 for third in thirds])

    def courses(self, system: Dynamics) -> list[Course]:
        """The runs that the system was fitted to."""
        return [
            Course(self.times[first : last + 1], self.values[first : last + 1], np.array(start))
            for (first, last), start in zip(system.rows, system.starts, strict=True)
        ]

    def thinned(self, count: int) -> Series:
        """About so many rows: evenly spaced if those resolve the paths, or else in stretches."""
        if (n := len(self.times)) <= count:
            return self
        stride = self._stride(math.ceil(n / count))
        stretches = max(min(len(self.runs), count // STRETCH_ROWS), LEAST_STRETCHES)
        inside = np.arange(n) * stretches % n < count * stride
        for read in np.isfinite(self.states).T:  # a rare state brings stretches of its own
            if read[inside].sum() < LEAST_READINGS:
                for row in np.flatnonzero(read)[: 2 * LEAST_READINGS]:
                    inside[max(row - REACH * stride, 0) : row + REACH * stride] = True
        starts = self.starts | (inside & ~np.roll(inside, 1))
        kept = starts | np.roll(starts, -1) | (np.arange(n) % stride == 0)
        for read in map(np.flatnonzero, np.isfinite(self.states).T):
            kept[read[:: max(1, stride * len(read) // n)]] = True
        for column in self.values.T[len(self.names.states) :]:  # an input keeps its corners
            bends = np.abs(np.diff(column, 2)) * inside[1:-1]
            sharpest = np.argsort(bends)[-int(CORNER_SHARE * count) :]
            kept[1 + sharpest[bends[sharpest] > CORNER * np.ptp(column)]] = True
        rows = np.flatnonzero(kept & inside)
        rows = rows[~(starts[rows] & np.r_[starts[rows[1:]], True])]  # one row is no run
        return Series(
            self.names, self.times[rows], self.values[rows], starts[rows], self.rows[rows]
        )

    def _stride(self, widest: int) -> int:
        """The most rows, up to `widest`, over which the states change little."""
        states, run = self.filled[:, : len(self.names.states)], np.cumsum(self.starts)

        def change(rows: int) -> np.ndarray:
            within = run[rows:] == run[:-rows]
            steps = (states[rows:] - states[:-rows])[within]
            return (steps**2).mean(axis=0) if 2 * within.sum() > len(run) else np.array(np.inf)

        stride, most = 1, change(1) + SMOOTH**2 * states.var(axis=0)
        while stride < widest and (change(wider := min(2 * stride, widest)) <= most).all():
            stride = wider
        return stride
