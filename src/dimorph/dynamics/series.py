"""Runs of readings over time, checked and laid end to end."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from dimorph.constraints.parse import without_unit
from dimorph.errors import InputError
from dimorph.formula.grouped import Groups
from dimorph.model.regimen import Regimen, interpolated
from dimorph.model.system import MAX_COLUMNS, Conditions, Course, Dynamics, SystemNames, check_times

LEAST_READINGS = 6  # of each state, beyond the first of each run
MAX_ROWS = 10_000_000
SMOOTH = 0.25  # of a state's spread: the most that it should change from row to row
LEAST_STRETCHES, STRETCH_ROWS = 4, 25
REACH = 10  # strides, on each side of a rare reading
CORNER = 0.02  # of an input's range: a second difference that makes a corner
CORNER_SHARE = 0.25  # of the rows, at most
THIRD = 9  # the median square of a third difference of unit normal noise
LARGEST = 1e100
CLEAR = 6.0  # standard deviations of the noise, for a change that is more than that
NEARBY = 21  # rows, which tell the noise where it is more than usual
ABRUPT = 4.0  # times the slopes beside it: a step that may be a jump, also if they go the same way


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
    starts: np.ndarray  # whether each row is the first of a run, or of a stretch of it
    rows: np.ndarray  # their positions among those that were given
    codes: np.ndarray  # each row's run. Thinning may cut a run into stretches.
    groups: Groups  # the runs' labels
    named: bool = True  # false if the names were made up
    regimen: Regimen = Regimen()  # noqa: RUF009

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
        for k, (times, values) in enumerate(runs):
            if len(times) < 2 or times.min() == times.max():
                raise InputError(
                    f"{place(k, 0)}: a run needs at least two times; is a label mistyped?"
                )
            check_times(times, lambda row, k=k: place(k, row))  # type: ignore[misc]
            for row, j in np.argwhere(np.abs(values) > LARGEST)[:1]:
                raise InputError(f"{place(k, row)}: {names.variables[j]!r} is {values[row, j]:g}")
        codes = np.repeat(range(len(runs)), [len(times) for times, _ in runs])
        times, values = (np.concatenate(arrays) for arrays in zip(*runs, strict=True))
        groups = Groups(("run",), tuple((str(k),) for k in range(len(runs))))
        return cls(
            names, times, values, np.diff(codes, prepend=-1) > 0, np.arange(rows), codes, groups
        )

    def arranged(self, names: SystemNames, regimen: Regimen, fixed: dict[int, float]) -> Series:
        """With a column for each hidden state and each pulse, and a row for each start and dose."""
        d, runs = len(self.names.states), []
        for run in self.runs:
            if regimen.lacks(self.values[run, d:]):
                label = self.groups.names[self.codes[run.start]]
                raise InputError(f"an input has no value in run {label}")
            times, inputs, given = regimen.timeline(self.times[run], self.values[run, d:], True)
            states = np.full((len(times), len(names.states)), np.nan)
            states[given, :d] = self.states[run]
            # A reading that merely repeats a `fixed` start says nothing of the noise.
            for j in (j for j, start in fixed.items() if states[0, j] == start):
                states[0, j] = np.nan
            rows = self.rows[run][np.searchsorted(given, range(len(times)))]
            runs.append((times, np.c_[states, inputs], np.arange(len(times)) == 0, rows))
        times, values, starts, rows = map(np.concatenate, zip(*runs, strict=True))
        codes = self.codes[rows]
        return Series(names, times, values, starts, rows, codes, self.groups, self.named, regimen)

    def require_readings(self, j: int) -> None:
        count = sum(max(np.isfinite(self.states[run, j]).sum() - 1, 0) for run in self.runs)
        if count < LEAST_READINGS:
            raise InputError(
                f"too few points: with no template, a state needs {LEAST_READINGS} readings beyond "
                f"the first of each run, and {self.names.states[j]!r} has {count}"
            )

    @property
    def count(self) -> int:
        """Of the given runs."""
        return len(self.groups.labels)

    @cached_property
    def is_read(self) -> np.ndarray:
        return np.isfinite(self.states).any(axis=0)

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
        """The values with straight lines through their gaps.

        A velocity that is not read has its state's slopes, and any other such state a typical size.
        """
        lines = np.vstack([interpolated(self.times[run], self.values[run]) for run in self.runs])
        for line in lines.T:
            gaps = np.isnan(line)
            line[gaps] = np.nanmax(np.abs(self.states)) if gaps.all() else np.nanmean(line)
        for j, rate in enumerate(self.names.rates):
            if rate in self.names.states and not self.is_read[k := self.names.states.index(rate)]:
                slopes = np.diff(lines[:, j], prepend=0) / np.where(self.gaps, self.gaps, np.nan)
                lines[:, [k]] = interpolated(np.arange(len(lines)), np.roll(slopes, -1)[:, None])
        return lines

    @cached_property
    def box(self) -> np.ndarray:
        columns = self.filled[:, : len(self.names.variables)]
        return np.c_[columns.min(axis=0), columns.max(axis=0)]

    @cached_property
    def roughness(self) -> np.ndarray:
        """The variance of each state's noise, as far as its third differences tell."""
        thirds = (np.diff(state[np.isfinite(state)], 3) for state in self.states.T)
        return np.array([np.median(third**2) / THIRD if third.size else 0 for third in thirds])

    def _distinct(self, run: slice, j: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows in which a state is read, less replicates; and what noise may change there."""
        from scipy.ndimage import median_filter

        rows = run.start + np.flatnonzero(np.isfinite(self.states[run, j]))
        rows = rows[np.diff(self.times[rows], prepend=-np.inf) > 0]
        readings = self.states[rows, j]
        # A third difference removes a smooth trend, and leaves the noise.
        squared_differences = np.diff(readings, 3, prepend=readings[:3]) ** 2
        local_variance = np.zeros(len(rows))
        if len(rows) > NEARBY:
            local_variance = median_filter(squared_differences, NEARBY) / THIRD
        return rows, CLEAR * np.sqrt(np.maximum(local_variance, self.roughness[j]))

    @cached_property
    def may_jump(self) -> np.ndarray:
        """The readings that end an abrupt step, after which the state goes on much as before."""
        found = np.zeros(self.states.shape, bool)
        for run, j in product(self.runs, np.flatnonzero(self.is_read)):
            rows, noise = self._distinct(run, j)
            steps, gaps = np.diff(self.states[rows, j]), np.diff(self.times[rows])
            step, slopes = steps[1:-1], steps / gaps
            beside = np.array([slopes[:-2], slopes[2:]]) * gaps[1:-1] * np.sign(step)
            least = np.where(beside < 0, -beside, ABRUPT * beside).max(axis=0)
            found[rows[2:-1], j] = np.abs(step) > least + noise[2:-1]
        return found

    @property
    def turns(self) -> bool:
        """Whether the first state both rises and falls in some run."""
        for run in self.runs:
            rows, noise = self._distinct(run, 0)
            if len(x := self.states[rows, 0]):
                rise, fall = x - np.minimum.accumulate(x), np.maximum.accumulate(x) - x
                if min(rise.max(), fall.max()) > min(noise.max(), np.ptp(x) / 2):
                    return True
        return False

    def courses(self, system: Dynamics) -> list[Course]:
        """The runs that the system was fitted to. A hidden state has no readings."""
        d, found = len(self.names.states), []
        readings = np.pad(self.states, [(0, 0), (0, len(system.noise) - d)], constant_values=np.nan)
        for (first, last, run), start in zip(system.pieces, system.starts, strict=True):
            rows = slice(first, last + 1)
            given = Conditions(np.array(start), self.times[rows], self.values[rows, d:], run)
            found.append((given, readings[rows]))
        return found

    def thinned(self, count: int) -> Series:
        """About so many rows: evenly spaced if those resolve the paths, or else in stretches."""
        if (n := len(self.times)) <= count:
            return self
        stride = self._stride(math.ceil(n / count))
        inside = self._stretches(count, stride)
        starts = self.starts | (inside & ~np.roll(inside, 1))
        kept = starts | np.roll(starts, -1) | (np.arange(n) % stride == 0)
        for read in map(np.flatnonzero, np.isfinite(self.states).T):
            kept[read[:: max(1, stride * len(read) // n)]] = True
        for column in self.values.T[len(self.names.states) :]:  # an input keeps its corners
            bends = np.abs(np.diff(column, 2)) * inside[1:-1]
            sharpest = np.argsort(bends)[-int(CORNER_SHARE * count) :]
            kept[1 + sharpest[bends[sharpest] > CORNER * np.ptp(column)]] = True
        kept |= self.values[:, len(self.names.variables) :].any(axis=1)  # and so does each pulse
        rows = np.flatnonzero(kept & inside)
        rows = rows[~(starts[rows] & np.r_[starts[rows[1:]], True])]  # one row is no run
        taken = {name: getattr(self, name)[rows] for name in ("times", "values", "rows", "codes")}
        return replace(self, starts=starts[rows], **taken)

    def _stretches(self, count: int, stride: int) -> np.ndarray:
        """Whether each row lies in one. If only a start tells all states, they begin there."""
        if self.regimen.starts or self.regimen.readings:
            places = np.concatenate([np.arange(run.stop - run.start) for run in self.runs])
            return places < max(count * stride // len(self.runs), STRETCH_ROWS)
        n, stretches = len(self.times), max(min(self.count, count // STRETCH_ROWS), LEAST_STRETCHES)
        inside = np.arange(n) * stretches % n < count * stride
        for read in np.isfinite(self.states).T:  # a rare state brings stretches of its own
            if read[inside].sum() < LEAST_READINGS:
                for row in np.flatnonzero(read)[: 2 * LEAST_READINGS]:
                    inside[max(row - REACH * stride, 0) : row + REACH * stride] = True
        return inside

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
