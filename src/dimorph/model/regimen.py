"""What is done to a system from outside: its given starts, its doses and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.tree import ZERO, Node, call, columns_in, substituted, variable
from dimorph.model.saved import Count

SAME_TIME = 1e-9  # of a run's duration
MOST_CHANGES = 2 / 3  # an input that changes in a larger share of its rows is not held


@dataclass(frozen=True)
class Regimen:
    """A system's equations are each state's rate, then these starts, and then these doses.

    Both act through pulses. Those are further inputs, which are 1 in the rows where they act: one
    for the starts, and one for each dose.
    """

    readings: tuple[Count, ...] = ()  # the states whose equation gives their value, not their rate
    starts: tuple[Count, ...] = ()  # the states that have an equation for that
    origin: float | None = None  # the time at which those hold; else at each run's first row
    doses: tuple[tuple[Count, float | None], ...] = ()  # a state, and a time or else every row
    amounts: tuple[Count, ...] = ()  # the inputs that give such rows' doses. A blank is none.

    @property
    def pulses(self) -> int:
        """The count of the pulses."""
        return 1 + len(self.doses) if self.readings or self.starts or self.doses else 0

    def subjects(self, count: int) -> list[tuple[int, bool]]:
        """Returns the state of each equation, and whether it gives the rate, for so many states."""
        others = [*self.starts, *(state for state, _ in self.doses)]
        return [(j, j not in self.readings) for j in range(count)] + [(j, False) for j in others]

    def lacks(self, inputs: NDArray) -> bool:
        """Returns whether an input that is no dose has no value at all."""
        return any(np.isnan(np.delete(inputs, self.amounts, 1)).all(axis=0))

    def program(self, equations: Sequence[Node], variables: int) -> list[Node]:
        """Returns each state's rate and then, if there are pulses, what each becomes at a row.

        The equations are in so many variables and then the constants. The pulses go between them.
        """
        if not self.pulses:
            return [*equations]
        d = len(equations) - len(self.starts) - len(self.doses)  # the count of states
        count = variables + self.pulses  # the columns before the constants
        constants = max({0}.union(*map(columns_in, equations)))  # at most
        # The columns are the variables, the starts' pulse, each dose's pulse, and the constants.
        columns = [*map(variable, range(count + constants))]
        is_first, *pulses = columns[variables:count]
        trees = [substituted(tree, columns[:variables] + columns[count:]) for tree in equations]

        updated = columns.copy()  # what each column becomes at a row
        starts = dict(zip(self.starts, trees[d:], strict=False))
        for (j, _), pulse, amount in zip(self.doses, pulses, trees[d + len(starts) :], strict=True):
            dose = call("*", pulse, amount)
            updated[j] = call("+", updated[j], dose)
            # A start that is not given is a reading, which has had its row's dose.
            starts[j] = call("+", starts[j], dose) if j in self.starts else columns[j]
        for j, start in starts.items():
            updated[j] = call("where", is_first, start, updated[j])
        for j in self.readings:
            updated[j] = substituted(trees[j], updated)
            columns[j] = trees[j]
        rates = [ZERO if j in self.readings else substituted(trees[j], columns) for j in range(d)]
        return rates + updated[:d]

    def timeline(
        self, times: NDArray, inputs: NDArray, anew: bool
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Returns a run's times with those of its doses, its inputs and pulses, and the given rows.

        Only a run that begins `anew` gets the given starts.
        """
        first = min(self.origin, times[0]) if anew and self.origin is not None else times[0]
        events = sorted({first, *(time for _, time in self.doses if time is not None)})
        # An event gets a row of its own, unless a row is all but at its time.
        slack = SAME_TIME * (times[-1] - first)
        added = [t for t in events if first <= t < times[-1] and abs(times - t).min() > slack]
        places = np.searchsorted(times, added)
        clock = np.insert(times, places, added)
        columns = np.insert(inputs, places, np.nan, axis=0)
        amounts = columns[:, self.amounts] = np.nan_to_num(columns[:, self.amounts])

        pulses = np.zeros((len(clock), self.pulses))
        pulses[0, :1] = anew  # the starts' pulse, if there are any pulses
        for k, (_, time) in enumerate(self.doses, 1):
            if time is None:
                pulses[:, k] = amounts.any(axis=1)
            else:  # in the first of any replicates
                pulses[np.flatnonzero(abs(clock - time) <= slack)[:1], k] = 1
        # Each given row has moved down by the count of the rows that were added before it.
        given = np.arange(len(times)) + np.searchsorted(added, times)
        return clock, np.c_[filled_inputs(clock, columns), pulses], given


def is_held(gaps: NDArray, values: NDArray) -> bool:
    """Returns whether an input is constant but for jumps: after most changes, it stays as it is."""
    changes = np.diff(values)[gaps > 0] != 0
    repeated = changes[1:] & changes[:-1]
    # Fewer than half of the changes follow another at once, and enough rows have none.
    return 2 * repeated.sum() < changes.sum() < MOST_CHANGES * len(changes)


def rises(gaps: NDArray, inputs: NDArray) -> NDArray:
    """Returns each input's rise in the interval before each row. A held one jumps at its end."""
    moves = [not is_held(gaps[1:], column) for column in inputs.T]
    return np.diff(inputs, axis=0, prepend=inputs[:1]) * moves * (gaps > 0)[:, None]


def filled_inputs(times: NDArray, inputs: NDArray) -> NDArray:
    """Fills each input's gaps with straight lines or, if it is held, with its last value."""
    lines = interpolated(times, inputs)
    for line, column in zip(lines.T, inputs.T, strict=True):
        given = np.flatnonzero(~np.isnan(column))
        if len(given) < len(times) and is_held(np.diff(times[given]), column[given]):
            # For each row, the last given one up to it, or else the first that is given.
            last = np.searchsorted(given, range(len(times)), "right").clip(1) - 1
            line[:] = column[given[last]]
    return lines


def interpolated(times: NDArray, values: NDArray) -> NDArray:
    """Fills each column's gaps with straight lines, and its ends with level ones."""
    lines = values.copy()
    for line in lines.T:
        if (read := ~np.isnan(line)).any():
            line[~read] = np.interp(times[~read], times[read], line[read])
    return lines
