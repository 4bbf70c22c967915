"""What is done to a system from outside: its given starts, its doses and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dimorph.formula.tree import ZERO, Node, call, chained, columns_in, substituted, variable
from dimorph.model.saved import Count

SAME_TIME = 1e-9  # of a run's duration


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
        return 1 + len(self.doses) if self.readings or self.starts or self.doses else 0

    def subjects(self, count: int) -> list[tuple[int, bool]]:
        """For each equation of so many states: its state, and whether it is that state's rate."""
        others = [*self.starts, *(state for state, _ in self.doses)]
        return [(j, j not in self.readings) for j in range(count)] + [(j, False) for j in others]

    def lacks(self, inputs: np.ndarray) -> bool:
        """Whether an input that is no dose has no value at all."""
        return bool(np.isnan(np.delete(inputs, self.amounts, 1)).all(axis=0).any())

    def program(self, equations: Sequence[Node], variables: int) -> list[Node]:
        """The rates, and then what each state becomes at a row, in the variables, the pulses and
        the constants. The equations lack the pulses.
        """
        if not self.pulses:
            return [*equations]
        d, count = len(equations) - len(self.starts) - len(self.doses), variables + self.pulses
        constants = max({0}.union(*map(columns_in, equations)))
        columns = [*map(variable, [*range(variables), *range(count, count + constants)])]
        trees = [substituted(equation, columns) for equation in equations]
        columns = [*map(variable, range(count + constants))]
        is_first, *pulses = columns[variables:count]

        updated, starts = columns.copy(), dict(zip(self.starts, trees[d:], strict=False))
        for j in range(d):
            doses = zip(self.doses, pulses, trees[d + len(starts) :], strict=True)
            added = [call("*", pulse, amount) for (state, _), pulse, amount in doses if state == j]
            # A start that is not given is a reading, which has had its row's dose.
            start = chained("+", [starts[j], *added]) if j in starts else columns[j]
            later = chained("+", [columns[j], *added])
            updated[j] = later if later == start else call("where", is_first, start, later)
        for j in self.readings:
            updated[j], columns[j] = substituted(trees[j], updated), trees[j]
        rates = [ZERO if j in self.readings else substituted(trees[j], columns) for j in range(d)]
        return rates + updated[:d]

    def timeline(
        self, times: np.ndarray, inputs: np.ndarray, anew: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A run's times with those of its doses; its inputs and pulses; and the given rows' places.

        Only a run that begins `anew` gets the given starts.
        """
        first = min(self.origin, times[0]) if anew and self.origin is not None else times[0]
        events = [first, *(time for _, time in self.doses if time is not None)]
        slack = SAME_TIME * (times[-1] - first)
        added = sorted(
            {t for t in events if first <= t < times[-1] and abs(times - t).min() > slack}
        )
        clock = np.insert(times, np.searchsorted(times, added), added)
        given = np.arange(len(times)) + np.searchsorted(added, times)
        columns = np.full((len(clock), inputs.shape[1]), np.nan)
        columns[given] = inputs
        amounts = columns[:, self.amounts] = np.nan_to_num(columns[:, self.amounts])

        pulses = np.zeros((len(clock), self.pulses))
        pulses[0, :1] = anew
        for k, (_, time) in enumerate(self.doses, 1):
            rows = amounts.any(axis=1) if time is None else abs(clock - time) <= slack
            pulses[np.flatnonzero(rows)[: None if time is None else 1], k] = 1
        return clock, np.c_[filled_inputs(clock, columns), pulses], given


def is_held(gaps: np.ndarray, values: np.ndarray) -> bool:
    """Whether an input is constant but for jumps: after most changes, it stays as it is."""
    changes = np.diff(values)[gaps > 0] != 0
    return bool(2 * (changes[1:] & changes[:-1]).sum() < changes.sum() < len(changes) / 1.5)


def rises(gaps: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Of each input, along the interval before each row. A held one jumps at the interval's end."""
    moves = [not is_held(gaps[1:], column) for column in inputs.T]
    return np.diff(inputs, axis=0, prepend=inputs[:1]) * moves * (gaps > 0)[:, None]


def filled_inputs(times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    lines = interpolated(times, inputs)
    for line, column in zip(lines.T, inputs.T, strict=True):
        given = np.flatnonzero(~np.isnan(column))
        if len(given) < len(times) and is_held(np.diff(times[given]), column[given]):
            line[:] = column[given[np.searchsorted(given, range(len(times)), "right").clip(1) - 1]]
    return lines


def interpolated(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With straight lines through each column's gaps, and level ends."""
    lines = values.copy()
    for line in lines.T:
        if (read := ~np.isnan(line)).any():
            line[~read] = np.interp(times[~read], times[read], line[read])
    return lines
