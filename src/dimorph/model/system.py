"""What a system of differential equations has beside its formulas; and its simulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.noise import Noise
from dimorph.model.simulation import path_of

MAX_COLUMNS = 20  # states and inputs


class Names(NamedTuple):
    states: tuple[str, ...]
    rates: tuple[str, ...]  # such as dx/dt
    inputs: tuple[str, ...]  # known over time, and not explained
    time: str

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs


class Course(NamedTuple):
    """A run's readings, with the path that was simulated at its times."""

    times: np.ndarray
    values: np.ndarray  # states, then inputs
    path: np.ndarray


class System(NamedTuple):
    names: Names
    rivals: list[tuple[float, tuple[Formula, ...]]]  # with probabilities; the chosen one first
    parts: dict[str, Formula]  # a template's unknown functions
    constants: dict[str, tuple[float, float]]  # and its named ones, with standard errors
    noise: list[Noise]  # of each state's readings
    drift: list[Noise]  # how far each strays from its equation, in one unit of time
    starts: list[list[float]]  # the fitted first states of each run

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.rivals[0][1]

    def simulate(self, start: np.ndarray, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """From `start` at the first time. Where the path ends in a blow-up, the rest is NaN."""
        sizes = np.abs([start, *self.starts]).max(axis=0)
        sizes[sizes == 0] = 1.0
        rates = [formula.tree for formula in self.formulas]
        return path_of(rates, start, sizes, times, interpolated(times, inputs))


def check_times(times: np.ndarray, place: Callable[[int], str]) -> None:
    for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
        raise InputError(f"{place(row)}: the time is missing or infinite")
    for row in np.flatnonzero(np.diff(times) <= 0)[:1].tolist():
        raise InputError(
            f"{place(row + 1)}: times must rise, but {times[row + 1]:.12g} follows "
            f"{times[row]:.12g}; sort the rows, or give each run apart (a file each, or --group)"
        )


def interpolated(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With straight lines through each column's gaps, and level ends."""
    lines = values.copy()
    for line in lines.T:
        if (read := ~np.isnan(line)).any():
            line[~read] = np.interp(times[~read], times[read], line[read])
    return lines
