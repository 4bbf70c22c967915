"""Runs of readings over time, checked and laid end to end."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from dimorph.constraints.parse import without_unit
from dimorph.errors import InputError
from dimorph.formula.grouped import Groups
from dimorph.model.regimen import Regimen, interpolated
from dimorph.model.system import MAX_COLUMNS, Conditions, Course, Dynamics, SystemNames, check_times

LEAST_READINGS = 6  # of each state, beyond the first of each run
MAX_ROWS = 10_000_000
LARGEST = 1e100  # value

# Of what the readings tell without any equation.
THIRD = 9  # the median square of a third difference of unit normal noise
CLEAR = 6.0  # standard deviations of the noise, for a change that is more than that
NEARBY = 21  # rows, which tell the noise where it is more than usual
ABRUPT = 4.0  # times the slopes beside it: a step that may be a jump, also if they go the same way

# Of thinning.
SMOOTH = 0.25  # of a state's spread: the most that it should change from row to row
LEAST_STRETCHES, STRETCH_ROWS = 4, 25
REACH = 10  # strides, on each side of a rare reading
CORNER = 0.02  # of an input's range: a second difference that makes a corner
CORNER_SHARE = 0.25  # of the rows, at most


def rate_name(state: str) -> str:
    """Returns the name of a state's derivative, which has no unit in it."""
    return f"d{without_unit(state) or state}/dt"


def names_for(states: Sequence[str], inputs: Sequence[str] = (), time: str = "t") -> SystemNames:
    """Returns these names with those of the rates. Units stay if only they tell states apart."""
    if twice := [name for name, count in Counter([*states, *inputs]).items() if count > 1]:
        raise InputError(f"two states or inputs are named {twice[0]!r}")
    rates = tuple(map(rate_name, states))
    if len({*rates}) < len(rates):
        rates = tuple(f"d{state}/dt" for state in states)
    return SystemNames(tuple(states), rates, tuple(inputs), time)


@dataclass(frozen=True, eq=False)
class Series:
    names: SystemNames
    times: NDArray
    values: NDArray  # the states, with NaN where one was not read, and then the inputs
    starts: NDArray  # whether each row is the first of a run, or of a stretch of it
    rows: NDArray  # their positions among those that were given
    codes: NDArray  # each row's run. Thinning may cut a run into stretches.
    groups: Groups  # the runs' labels
    named: bool = True  # false if the names were made up
    regimen: Regimen = Regimen()  # noqa: RUF009

    @classmethod
    def of(
        cls,
        names: SystemNames,
        runs: Sequence[tuple[NDArray, NDArray]],
        place: Callable[[int, int], str] = "run {}, row {}".format,
    ) -> Series:
        """Checks and joins each run's times and values. `place` names a run's row in an error."""
        d = len(names.states)
        lengths = [len(times) for times, _ in runs]
        rows = sum(lengths)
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
            check_times(times, partial(place, k))
            if len(huge := np.argwhere(np.abs(values) > LARGEST)):
                row, j = huge[0]
                raise InputError(f"{place(k, row)}: {names.variables[j]!r} is {values[row, j]:g}")
        times, values = map(np.concatenate, zip(*runs, strict=True))
        codes = np.repeat(range(len(runs)), lengths)
        starts = np.diff(codes, prepend=-1) > 0
        groups = Groups(("run",), tuple((str(k),) for k in range(len(runs))))
        return cls(names, times, values, starts, np.arange(rows), codes, groups)

    def arranged(self, names: SystemNames, regimen: Regimen, fixed: dict[int, NDArray]) -> Series:
        """Adds a column for each hidden state and each pulse, and a row for each start and dose.

        `fixed` are the starts that the template gives as numbers, by the state.
        """
        runs = []
        for run in self.runs:
            inputs = self.values[run, self.dimension :]
            if regimen.lacks(inputs):
                label = self.groups.names[self.codes[run.start]]
                raise InputError(f"an input has no value in run {label}")
            times, inputs, given = regimen.timeline(self.times[run], inputs, anew=True)
            states = np.full((len(times), len(names.states)), np.nan)
            states[given, : self.dimension] = self.states[run]
            # `given` are the places of the given rows among the new ones.
            for j, start in fixed.items():
                if states[0, j] == start:  # a mere repeat says nothing of the noise
                    states[0, j] = np.nan
            places = np.arange(len(times))
            # An added row takes the position of the next given one.
            rows = self.rows[run][np.searchsorted(given, places)]
            runs.append((times, np.c_[states, inputs], places == 0, rows))
        times, values, starts, rows = map(np.concatenate, zip(*runs, strict=True))
        codes = self.codes[rows]
        return Series(names, times, values, starts, rows, codes, self.groups, self.named, regimen)

    def require_readings(self, j: int) -> None:
        """Refuses to search for the rate of a state that has too few readings."""
        count = sum(max(np.isfinite(self.states[run, j]).sum() - 1, 0) for run in self.runs)
        if count < LEAST_READINGS:
            raise InputError(
                f"too few points: with no template, a state needs {LEAST_READINGS} readings beyond "
                f"the first of each run, and {self.names.states[j]!r} has {count}"
            )

    @property
    def dimension(self) -> int:
        """The count of states."""
        return len(self.names.states)

    @property
    def count(self) -> int:
        """The count of the given runs."""
        return len(self.groups.labels)

    @property
    def states(self) -> NDArray:
        """The readings, with NaN where there is none."""
        return self.values[:, : self.dimension]

    @property
    def inputs(self) -> NDArray:
        """The known inputs and then the pulses, with no gaps."""
        return self.filled[:, self.dimension :]

    @cached_property
    def is_read(self) -> NDArray:
        """Whether each state has any reading."""
        return np.isfinite(self.states).any(axis=0)

    @cached_property
    def runs(self) -> list[slice]:
        """The rows of each run, or of each stretch."""
        ends = [*np.flatnonzero(self.starts).tolist(), len(self.times)]
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def gaps(self) -> NDArray:
        """The time since the row before, and 0 at a start."""
        return np.where(self.starts, 0.0, np.diff(self.times, prepend=0.0))

    @cached_property
    def filled(self) -> NDArray:
        """The values with straight lines through their gaps.

        A velocity that is not read has its state's slopes, and any other such state a typical size.
        """
        lines = np.vstack([interpolated(self.times[run], self.values[run]) for run in self.runs])
        for line in lines.T:
            holes = np.isnan(line)
            line[holes] = np.nanmax(np.abs(self.states)) if holes.all() else np.nanmean(line)
        for j, rate in enumerate(self.names.rates):
            if rate in self.names.states and not self.is_read[k := self.names.states.index(rate)]:
                slopes = np.diff(lines[:, j], prepend=0) / np.where(self.gaps, self.gaps, np.nan)
                # Each row gets the slope of the interval that follows it.
                lines[:, [k]] = interpolated(np.arange(len(lines)), np.roll(slopes, -1)[:, None])
        return lines

    @cached_property
    def box(self) -> NDArray:
        """The least and the greatest value of each variable."""
        columns = self.filled[:, : len(self.names.variables)]
        return np.c_[columns.min(axis=0), columns.max(axis=0)]

    @cached_property
    def roughness(self) -> NDArray:
        """The variance of each state's noise, from third differences, which remove any trend."""
        thirds = (np.diff(state[np.isfinite(state)], 3) for state in self.states.T)
        return np.array([np.median(third**2) / THIRD if third.size else 0 for third in thirds])

    def _readings(self, run: slice, j: int) -> tuple[NDArray, NDArray]:
        """Returns the rows that read a state, less replicates, and the reach of noise in each.

        That reach is the largest change that noise could explain.
        """
        from scipy.ndimage import median_filter

        rows = run.start + np.flatnonzero(np.isfinite(self.states[run, j]))
        rows = rows[np.diff(self.times[rows], prepend=-np.inf) > 0]
        variances = np.full(len(rows), self.roughness[j])
        if len(rows) > NEARBY:
            readings = self.states[rows, j]
            thirds = np.diff(readings, 3, prepend=readings[:3])
            variances = variances.clip(median_filter(thirds**2, NEARBY) / THIRD)
        return rows, CLEAR * np.sqrt(variances)

    @cached_property
    def may_jump(self) -> NDArray:
        """Whether each reading ends an abrupt step, after which the state goes on as before."""
        found = np.zeros(self.states.shape, bool)
        for run, j in product(self.runs, np.flatnonzero(self.is_read)):
            rows, noise = self._readings(run, j)
            steps = np.diff(self.states[rows, j])
            gaps = np.diff(self.times[rows])
            slopes = steps / gaps
            # What the slopes before and after a step would make of its gap, in its direction.
            beside = np.array([slopes[:-2], slopes[2:]]) * (gaps * np.sign(steps))[1:-1]
            # A jump must pass ABRUPT times a step that goes its way, and a step that goes back.
            least = np.maximum(-beside, ABRUPT * beside).max(axis=0)
            # The first and the last step lack a neighbour, so neither can be a jump.
            found[rows[2:-1], j] = np.abs(steps[1:-1]) > least + noise[2:-1]
        return found

    @property
    def turns(self) -> bool:
        """Whether the first state both rises and falls in some run."""
        for run in self.runs:
            rows, noise = self._readings(run, 0)
            if len(x := self.states[rows, 0]):
                # The greatest rise from an earlier low, and the greatest fall from an earlier high.
                rise = (x - np.minimum.accumulate(x)).max()
                fall = (np.maximum.accumulate(x) - x).max()
                if min(rise, fall) > min(noise.max(), np.ptp(x) / 2):
                    return True
        return False

    def courses(self, system: Dynamics) -> list[Course]:
        """Returns the runs that the system was fitted to. A hidden state has no readings."""
        readings = np.full((len(self.times), len(system.names.states)), np.nan)
        readings[:, : self.dimension] = self.states
        courses = []
        for (first, last, run), start in zip(system.pieces, system.starts, strict=True):
            rows = slice(first, last + 1)
            inputs = self.values[rows, self.dimension :]
            courses.append(
                (Conditions(np.array(start), self.times[rows], inputs, run), readings[rows])
            )
        return courses

    def thinned(self, count: int) -> Series:
        """Returns about so many rows: even ones if they resolve the paths, or in stretches."""
        n = len(self.times)
        if n <= count:
            return self
        stride = self._stride(math.ceil(n / count))
        inside = self._stretches(count, stride)
        # The first row of each stretch counts as a start.
        starts = self.starts | (inside & ~np.roll(inside, 1))

        # Every `stride`th row is kept, and both ends of each run.
        kept = (np.arange(n) % stride == 0) | starts | np.roll(starts, -1)
        for read in map(np.flatnonzero, np.isfinite(self.states).T):  # a rare state keeps more
            kept[read[:: max(1, stride * len(read) // n)]] = True
        for column in self.inputs.T:  # an input keeps its corners
            bends = np.abs(np.diff(column, 2)) * inside[1:-1]
            sharpest = np.argsort(bends)[-int(CORNER_SHARE * count) :]
            kept[1 + sharpest[bends[sharpest] > CORNER * np.ptp(column)]] = True
        kept |= self.values[:, len(self.names.variables) :].any(axis=1)  # and each pulse stays

        rows = np.flatnonzero(kept & inside)
        is_last = np.r_[starts[rows[1:]], True]
        rows = rows[~(starts[rows] & is_last)]  # one row is no run
        taken = {name: getattr(self, name)[rows] for name in ("times", "values", "rows", "codes")}
        return replace(self, starts=starts[rows], **taken)

    def _stretches(self, count: int, stride: int) -> NDArray:
        """Returns whether each row lies in a stretch, of which every `stride`th row is kept."""
        if self.regimen.starts or self.regimen.readings:  # only a run's start tells all states
            places = np.concatenate([np.arange(run.stop - run.start) for run in self.runs])
            return places < max(count * stride // len(self.runs), STRETCH_ROWS)
        n = len(self.times)
        stretches = max(min(self.count, count // STRETCH_ROWS), LEAST_STRETCHES)
        # The rows are cut into equal parts, and each stretch is the beginning of one. Together the
        # stretches hold about count * stride rows.
        inside = np.arange(n) * stretches % n < count * stride
        for is_read in np.isfinite(self.states).T:
            if is_read[inside].sum() < LEAST_READINGS:  # a rare state brings stretches of its own
                for row in np.flatnonzero(is_read)[: 2 * LEAST_READINGS]:
                    inside[max(row - REACH * stride, 0) : row + REACH * stride] = True
        return inside

    def _stride(self, widest: int) -> int:
        """Returns the most rows, up to `widest`, over which the states change little."""
        states = self.filled[:, : self.dimension]
        run_of = np.cumsum(self.starts)

        def squared_change(rows: int) -> NDArray:
            """Returns each state's mean squared change over so many rows.

            That is infinite unless most rows have a partner that far ahead in their own run.
            """
            within = run_of[rows:] == run_of[:-rows]
            steps = (states[rows:] - states[:-rows])[within]
            return (steps**2).mean(axis=0) if 2 * within.sum() > len(run_of) else np.array(np.inf)

        # The change from one row to the next is mostly noise, so that much is allowed too.
        most = squared_change(1) + SMOOTH**2 * states.var(axis=0)
        stride = 1
        while stride < widest and all(squared_change(wider := min(2 * stride, widest)) <= most):
            stride = wider
        return stride
