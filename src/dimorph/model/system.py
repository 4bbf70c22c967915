"""What a system of differential equations has beside its formulas; and its simulation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.model import Model
from dimorph.model.noise import Noise
from dimorph.model.saved import Count, Figure, Probability, SavedFormula, SavedPart
from dimorph.model.simulation import path_of
from dimorph.validation import Text

MAX_COLUMNS = 20  # states and inputs


@dataclass(frozen=True)
class SystemNames:
    states: Annotated[tuple[Text, ...], Field(max_length=MAX_COLUMNS)]
    rates: tuple[Text, ...]  # such as dx/dt
    inputs: tuple[Text, ...]  # known over time, and not explained
    time: Text

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs


class Course(NamedTuple):
    """A run's readings, with its fitted start."""

    times: np.ndarray
    values: np.ndarray  # states, then inputs
    start: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A fitted constant, which has a name or else stands in an equation."""

    value: float
    standard_error: Figure
    name: Text
    equation: Text
    unit: Text = ""


@dataclass(frozen=True)
class Dynamics:
    names: SystemNames
    # The chosen system comes first.
    rivals: Annotated[list[tuple[Probability, tuple[SavedFormula, ...]]], Field(min_length=1)]
    parts: dict[Text, SavedPart]  # a template's unknown functions
    constants: list[Estimate]
    noise: list[Noise]  # of each state's readings
    drift: list[Noise]  # how far each strays from its equation, in one unit of time
    starts: list[list[float]]  # the fitted first states of each run
    rows: list[list[Count]] = field(default_factory=list)  # its first and last, among all

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.rivals[0][1]

    def describes(self, models: Sequence[Model]) -> bool:
        """Whether it agrees with the models of its rates, as one from a damaged file may not."""
        by_state = [self.names.states, self.names.rates, self.noise, self.drift, *self.starts]
        by_state += [formulas for _, formulas in self.rivals]
        return (
            {*map(len, by_state)} == {len(models)}
            and self.names.variables == models[0].training.variables
            and self.formulas == tuple(model.entry().formula for model in models)
        )

    def simulate(self, start: np.ndarray, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """From `start` at the first time. Where the path ends in a blow-up, the rest is NaN."""
        sizes = np.abs(np.vstack([start, *self.starts])).max(axis=0)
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
