"""A fitted system of differential equations, and its paths."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import Groups
from dimorph.formula.numbering import slopes_in
from dimorph.formula.parser import parse
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import Node, columns_in, free, substituted, variable
from dimorph.model.derived import Joint, estimate, with_names
from dimorph.model.model import MAX_RIVALS, Constant, Model
from dimorph.model.noise import Noise
from dimorph.model.regimen import Regimen
from dimorph.model.saved import Count, Figure, Loss, LowerEnd, Probability, SavedPart
from dimorph.model.simulation import Kick, Simulation

MAX_COLUMNS = 20  # states and inputs


@dataclass(frozen=True)
class SystemNames:
    states: Annotated[tuple[str, ...], Field(max_length=MAX_COLUMNS)]  # the measured ones first
    rates: tuple[str, ...]  # such as dx/dt; a reading that is a formula has its own name
    inputs: tuple[str, ...]  # known over time, and not explained
    time: str

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs


class Conditions(NamedTuple):
    """Of a simulation."""

    start: np.ndarray  # at the first time
    times: np.ndarray
    inputs: np.ndarray  # at those times, with NaN for a gap
    run: int | None = None  # whose constants hold; else the median ones
    anew: bool = False  # whether the template's starts hold instead, where it has any


Course = tuple[Conditions, np.ndarray]  # a run with its fitted start, and its readings


@dataclass(frozen=True)
class Estimate:
    """A fitted constant, which has a name or else stands in an equation."""

    value: float
    standard_error: Figure
    name: str
    equation: str
    unit: str = ""
    group: str | None = None  # its run, if it differs
    interval: tuple[LowerEnd, Loss] | None = None  # at 95%

    @property
    def constant(self) -> Constant:
        ends = self.interval or (math.nan, math.nan)
        return Constant(self.name, self.group, self.value, self.standard_error, self.unit, *ends)


@dataclass(frozen=True)
class Jump:
    """A change of a state that no equation explains, just before this time."""

    state: str
    time: float
    run: Count
    size: float


@dataclass(frozen=True)
class RivalSystem:
    """A system that the data cannot rule out."""

    probability: Probability
    equations: tuple[str, ...]  # as a regimen orders them, in the variables and the parameters
    parameters: dict[str, list[float]] = field(default_factory=dict)  # one value, or one a run
    # Independent changes of one standard deviation: of those values, and then of the fitted starts.
    modes: list[list[float]] = field(default_factory=list)

    @property
    def values(self) -> list[float]:
        return [value for values in self.parameters.values() for value in values]

    @property
    def names(self) -> list[str]:
        """Of each value."""
        return [name for name, values in self.parameters.items() for _ in values]

    def places(self, run: int | None) -> list[int]:
        """Of a run's constants among the values; else of each one's median."""
        places = []
        for name, values in self.parameters.items():
            median = int(np.argsort(values)[len(values) // 2])
            places.append(
                self.names.index(name) + (run if run is not None and values[1:] else median)
            )
        return places

    def trees(self, variables: tuple[str, ...]) -> list[Node]:
        return [parse(text, (*variables, *self.parameters))[0] for text in self.equations]

    def formulas(self, variables: tuple[str, ...], runs: Groups) -> Iterator[Formula]:
        """Each equation with its numbers. They are numbered by their places among the values."""
        for tree in self.trees(variables):
            columns, by_run = [*map(variable, range(len(variables)))], dict[str, Any]()
            for name, values in self.parameters.items():
                if values[1:] and len(columns) in columns_in(tree):
                    columns.append(variable(len(variables) + len(by_run)))
                    by_run[name] = runs, values
                else:
                    columns.append(free(values[0], tie=self.names.index(name) + 1))
            tree = without_double_signs(substituted(tree, columns)) if self.parameters else tree
            yield Formula(tree, (*variables, *by_run)).with_groups(by_run)

    def slopes(self, formula: Formula) -> np.ndarray:
        """How the constants of one of those change with each of the values."""
        by_run = np.eye(len(self.names))[:, [name in formula.by_group for name in self.names]]
        return np.c_[slopes_in(self.values, formula.tree), by_run]


@dataclass(frozen=True)
class Dynamics:
    names: SystemNames
    rivals: Annotated[list[RivalSystem], Field(min_length=1, max_length=MAX_RIVALS)]  # best first
    parts: dict[str, SavedPart]  # a template's unknown functions
    constants: list[Estimate]
    noise: list[Noise]  # of each state's readings
    drift: list[Noise]  # how far each strays from its equation, in one unit of time
    starts: list[list[float]]  # the fitted first states of each run, and then those after each jump
    pieces: list[tuple[Count, Count, Count]] = field(default_factory=list)  # first row, last, run
    sizes: list[float] = field(default_factory=list)  # the greatest that each state had
    regimen: Regimen = field(default_factory=Regimen)
    run_columns: tuple[str, ...] = ()
    run_labels: tuple[tuple[str, ...], ...] = ()
    freedom: Figure = math.nan  # the degrees that the noise has; none in a file of format 2
    jumps: tuple[Jump, ...] = ()
    conserved: tuple[str, ...] = ()  # sums of states
    is_sensitive: bool = False  # so that the printed digits do not pin a whole path down
    fits: bool = True  # else it is only the closest that was found

    @property
    def runs(self) -> Groups:
        return Groups(self.run_columns, self.run_labels)

    @property
    def run_starts(self) -> int:
        """The count of the starts that follow no jump."""
        return len(self.starts) - len({(jump.run, jump.time) for jump in self.jumps})

    @cached_property
    def formulas(self) -> list[list[Formula]]:
        """Of each rival."""
        return [[*rival.formulas(self.names.variables, self.runs)] for rival in self.rivals]

    def describes(self, models: Sequence[Model]) -> bool:
        """Whether it agrees with the models of its rates, as one from a damaged file may not."""
        d, regimen, runs = len(models), self.regimen, len(self.run_labels)
        by_state = [self.names.states, self.names.rates, self.noise, self.drift, *self.starts]
        by_state.append(self.sizes or self.noise)
        subjects = regimen.subjects(d)
        return (
            {*map(len, by_state)} == {d}
            and self.names.variables == models[0].training.variables
            and max(subjects)[0] < d
            and max(regimen.readings, default=0) < d
            and max(regimen.amounts, default=-1) < len(self.names.inputs)
            and len(self.pieces) in (0, len(self.starts))
            and all(run < runs for _, _, run in self.pieces)
            and all(
                len(rival.equations) == len(subjects)
                and {*map(len, rival.parameters.values())} <= {1, runs}
                and {*map(len, rival.modes)} <= {len(rival.values) + d * len(self.starts)}
                for rival in self.rivals
            )
            and self.formulas[0][:d] == [model.entry().formula for model in models]
        )

    def require_modes(self) -> None:
        if math.isnan(self.freedom):
            raise InputError("this model was saved without its uncertainty: refit it")

    @property
    def named_constants(self) -> list[Constant]:
        """Those that the search brought in are c1, c2 and so on, as in the saved equations."""
        constants = with_names([estimate.constant for estimate in self.constants])
        pairs = zip(constants, self.rivals[0].names, strict=False)  # format 2 has no such names
        return [constant._replace(name=name) for constant, name in pairs] or constants

    def derive(self, text: str, level: float) -> list[Constant]:
        self.require_modes()
        modes, count = self.rivals[0].modes, len(self.constants)
        of_constants = np.reshape([mode[:count] for mode in modes], (len(modes), count))
        return estimate(text, Joint(self.named_constants, of_constants, self.freedom), level)

    def pieces_from(self, start: np.ndarray) -> list[int]:
        """Those that have this fitted start."""
        return [k for k in range(len(self.pieces)) if self.starts[k] == start.tolist()]

    @property
    def differs(self) -> bool:
        return len(self.rivals[0].names) > len(self.rivals[0].parameters)

    def rates(self, values: Sequence[np.ndarray], run: int | None = None) -> np.ndarray:
        """Of each state, at these values of each variable."""
        chosen = self.rivals[0]
        columns = [*values, *np.take(chosen.values, chosen.places(run))]
        trees = chosen.trees(self.names.variables)[: len(self.noise)]
        return np.array([evaluate(tree, columns) for tree in trees])

    def simulate(self, given: Conditions) -> np.ndarray:
        """After a blow-up the path is NaN."""
        chosen = self.rivals[0]
        return self.paths(chosen, given, np.take(chosen.values, chosen.places(given.run)))

    def paths(
        self, rival: RivalSystem, given: Conditions, constants: np.ndarray, kick: Kick | None = None
    ) -> np.ndarray:
        variables, regimen = self.names.variables, self.regimen
        program = regimen.program(rival.trees(variables), len(variables))
        sizes = np.abs(np.vstack([given.start.T, self.sizes or self.starts])).max(axis=0)
        simulation = Simulation(
            program, regimen.pulses, given.start, constants, np.where(sizes, sizes, 1)
        )
        clock, inputs, rows = regimen.timeline(given.times, given.inputs, given.anew)
        return simulation.path(clock, inputs, kick)[rows]


def check_times(times: np.ndarray, place: Callable[[int], str]) -> None:
    for row in np.flatnonzero(~np.isfinite(times))[:1].tolist():
        raise InputError(f"{place(row)}: the time is missing or infinite")
    for row in np.flatnonzero(np.diff(times) < 0)[:1].tolist():
        raise InputError(
            f"{place(row + 1)}: times must rise, but {times[row + 1]:.12g} follows "
            f"{times[row]:.12g}; sort the rows, or give each run apart (a file each, or --group)"
        )
