"""A fitted system of differential equations, its paths, and the bands around them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import Groups
from dimorph.formula.numbering import slopes_in
from dimorph.formula.parser import parse
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import Node, columns_in, free, substituted, variable
from dimorph.model.derived import PROFILE_LEVEL, Joint, estimate, student, with_names
from dimorph.model.model import MAX_RIVALS, Constant, Model
from dimorph.model.noise import Noise
from dimorph.model.regimen import Regimen
from dimorph.model.saved import Count, Figure, Loss, LowerEnd, Probability, SavedPart
from dimorph.model.simulation import Kick, Simulation

MAX_COLUMNS = 20  # states and inputs

# Of a band.
PAIRS, LEAST_PAIRS = 200, 4  # of paths with opposite draws: in all, and of a rival that counts
READINGS = 8  # that are drawn about each path
BLOCK = 400  # rows, whose readings are in memory at once
KEEPS_SIGN = 1.0  # of a value: with a smaller error, it is drawn on a logarithmic scale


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
    """What a simulation starts from, and runs under."""

    start: NDArray  # at the first time
    times: NDArray
    inputs: NDArray  # at those times, with NaN for a gap
    run: int | None = None  # whose constants hold; else the median ones
    anew: bool = False  # whether the template's starts hold instead, where it has any


Course = tuple[Conditions, NDArray]  # a run with its fitted start, and its readings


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
        """The same figures as a table's model gives them."""
        ends = self.interval or ()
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
        """The values of all parameters in one row."""
        return [value for values in self.parameters.values() for value in values]

    @property
    def names(self) -> list[str]:
        """The name of each value."""
        return [name for name, values in self.parameters.items() for _ in values]

    def places(self, run: int | None) -> list[int]:
        """Returns the places of a run's constants among the values, or else of their medians."""
        places = []
        for name, values in self.parameters.items():
            median = np.argsort(values)[len(values) // 2]
            # A shared constant has one value, for which the remainder is 0 in any run.
            places.append(self.names.index(name) + (median if run is None else run % len(values)))
        return places

    def trees(self, variables: tuple[str, ...]) -> list[Node]:
        """Returns the equations, with a further variable for each parameter."""
        return [parse(text, (*variables, *self.parameters))[0] for text in self.equations]

    def formulas(self, variables: tuple[str, ...], runs: Groups) -> Iterator[Formula]:
        """Yields each equation with its numbers, whose ties are their places among the values.

        A constant that differs by run stays a variable, with a table of its values.
        """
        for tree in self.trees(variables):
            columns = [*map(variable, range(len(variables)))]  # what each column becomes
            by_run: dict[str, Any] = {}
            for column, (name, values) in enumerate(self.parameters.items(), len(variables)):
                if len(values) > 1 and column in columns_in(tree):
                    columns.append(variable(len(variables) + len(by_run)))
                    by_run[name] = runs, values
                else:
                    columns.append(free(values[0], tie=self.names.index(name) + 1))
            if self.parameters:  # a file of format 2 has none, and its signs must stay
                tree = without_double_signs(substituted(tree, columns))
            yield Formula(tree, (*variables, *by_run)).with_groups(by_run)

    def slopes(self, formula: Formula) -> NDArray:
        """Returns how the constants of one of its formulas change with each of the values.

        There is a row for each value, and a column for each constant, the shared ones first.
        """
        by_run = np.eye(len(self.names))[:, [name in formula.by_group for name in self.names]]
        return np.c_[slopes_in(self.values, formula.tree), by_run]


@dataclass(frozen=True)
class Dynamics:
    """What a result holds of a system, beside the model of each rate."""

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
        """The runs, by their labels."""
        return Groups(self.run_columns, self.run_labels)

    @property
    def run_starts(self) -> int:
        """The count of the starts that follow no jump."""
        return len(self.starts) - len({(jump.run, jump.time) for jump in self.jumps})

    @cached_property
    def formulas(self) -> list[list[Formula]]:
        """The equations of each rival."""
        return [[*rival.formulas(self.names.variables, self.runs)] for rival in self.rivals]

    def describes(self, models: Sequence[Model]) -> bool:
        """Returns whether it agrees with the models of its rates. A damaged file's may not."""
        states = len(models)
        runs = len(self.run_labels)
        regimen = self.regimen
        by_state = [self.names.states, self.names.rates, self.noise, self.drift, *self.starts]
        subjects = regimen.subjects(states)
        return (
            {*map(len, by_state)} == {states}
            and len(self.sizes) in (0, states)
            and self.names.variables == models[0].training.variables
            # The regimen and the pieces name only states, inputs and runs that exist.
            and max(subjects)[0] < states
            and max(regimen.readings, default=0) < states
            and max(regimen.amounts, default=-1) < len(self.names.inputs)
            and len(self.pieces) in (0, len(self.starts))
            and all(run < runs for _, _, run in self.pieces)
            # Each rival has all equations, a value for one run or for each, and whole modes.
            and all(
                len(rival.equations) == len(subjects)
                and {*map(len, rival.parameters.values())} <= {1, runs}
                and {*map(len, rival.modes)} <= {len(rival.values) + states * len(self.starts)}
                for rival in self.rivals
            )
            and self.formulas[0][:states] == [model.entry().formula for model in models]
        )

    def require_modes(self) -> None:
        """Refuses a model from a file that lacks what intervals need."""
        if math.isnan(self.freedom):
            raise InputError("this model was saved without its uncertainty: refit it")

    @property
    def named_constants(self) -> list[Constant]:
        """The constants, with the searched ones as c1, c2 and so on, as in the saved equations."""
        constants = with_names([estimate.constant for estimate in self.constants])
        pairs = zip(constants, self.rivals[0].names, strict=False)  # format 2 has no such names
        return [constant._replace(name=name) for constant, name in pairs] or constants

    def derive(self, text: str, level: float = PROFILE_LEVEL) -> list[Constant]:
        """Returns a formula of the constants with its interval, for each run if they differ."""
        self.require_modes()
        modes = self.rivals[0].modes
        count = len(self.constants)
        of_constants = np.reshape([mode[:count] for mode in modes], (len(modes), count))
        return estimate(text, Joint(self.named_constants, of_constants, self.freedom), level)

    def pieces_from(self, start: NDArray) -> list[int]:
        """Returns the pieces that have this fitted start."""
        return [k for k in range(len(self.pieces)) if self.starts[k] == start.tolist()]

    @property
    def differs(self) -> bool:
        """Whether some constant differs by run."""
        return len(self.rivals[0].names) > len(self.rivals[0].parameters)

    def rates(self, values: Sequence[NDArray], run: int | None = None) -> NDArray:
        """Returns the rate of each state, at these values of each variable."""
        chosen = self.rivals[0]
        columns = [*values, *np.take(chosen.values, chosen.places(run))]
        trees = chosen.trees(self.names.variables)[: len(self.noise)]
        return np.array([evaluate(tree, columns) for tree in trees])

    def simulate(self, given: Conditions) -> NDArray:
        """Returns the chosen system's path, which is NaN after a blow-up."""
        chosen = self.rivals[0]
        return self.paths(chosen, given, np.take(chosen.values, chosen.places(given.run)))

    def paths(
        self, rival: RivalSystem, given: Conditions, constants: NDArray, kick: Kick | None = None
    ) -> NDArray:
        """Returns a rival's path, or one for each column of the start and the constants."""
        variables = self.names.variables
        regimen = self.regimen
        program = regimen.program(rival.trees(variables), len(variables))
        # Each state's greatest size sets the solver's tolerances. The starts serve if none was
        # saved.
        sizes = np.abs(np.vstack([given.start.T, self.sizes or self.starts])).max(axis=0)
        sizes[sizes == 0] = 1
        simulation = Simulation(program, regimen.pulses, given.start, constants, sizes)
        clock, inputs, rows = regimen.timeline(given.times, given.inputs, given.anew)
        return simulation.path(clock, inputs, kick)[rows]


def check_times(times: NDArray, place: Callable[[Any], str]) -> None:
    """Refuses times that are missing or that fall. `place` names a row."""
    if not (is_finite := np.isfinite(times)).all():
        raise InputError(f"{place(is_finite.argmin())}: the time is missing or infinite")
    if (falls := np.diff(times) < 0).any():
        row = falls.argmax()
        raise InputError(
            f"{place(row + 1)}: times must rise, but {times[row + 1]:.12g} follows "
            f"{times[row]:.12g}; sort the rows, or give each run apart (a file each, or --group)"
        )


def band(system: Dynamics, given: Conditions, level: float, noise: bool) -> NDArray:
    """Returns the lower and upper bounds on the path or, with `noise`, on a new reading.

    They are quantiles of many paths. Each has a rival, constants and drift of its own; and a start
    too, if that was fitted.
    """
    system.require_modes()
    widening = student(system.freedom, level) / student(math.inf, level)  # as the noise is fitted
    rng = np.random.default_rng(0)
    total = sum(rival.probability for rival in system.rivals)
    each = []
    for rival in system.rivals:
        if (pairs := round(PAIRS * rival.probability / total)) >= LEAST_PAIRS:
            each.append(_paths(system, rival, given, pairs, rng))
    paths = np.dstack(each)  # by row, state and draw

    ends = []
    for first in range(0, len(paths), BLOCK):
        states = paths[first : first + BLOCK].swapaxes(0, 1)  # by state, row and draw
        if noise:
            states = np.tile(states, READINGS)
            states += widening * _scatter(system.noise, states, rng)
        ends.append(np.quantile(states, [(1 - level) / 2, (1 + level) / 2], axis=2).mT)
    low, high = np.hstack(ends)
    path = system.simulate(given)
    return np.array([np.minimum(low, path), np.maximum(high, path)])


def _paths(
    system: Dynamics, rival: RivalSystem, given: Conditions, pairs: int, rng: np.random.Generator
) -> NDArray:
    """Returns random paths of one rival, by row, state and draw."""
    count = len(rival.values)
    d = len(given.start)  # the count of states
    # A draw changes the `count` values, and then the d starts of each piece.
    modes = np.reshape(rival.modes, (len(rival.modes), count + d * len(system.starts)))
    draws = rng.normal(size=(len(modes), pairs))
    draws *= np.sqrt(system.freedom / rng.chisquare(system.freedom, pairs))  # Student's t
    changes = modes.T @ np.c_[draws, -draws]  # opposite draws keep the band balanced
    places = rival.places(given.run)
    constants = _moved(np.take(rival.values, places), changes[places])
    pieces = system.pieces_from(given.start)  # none if the start was not fitted, and so is exact
    shifts = changes[count + d * pieces[0] :][:d] if pieces else np.zeros((d, 2 * pairs))

    def kick(states: NDArray, time: float) -> NDArray:
        """Draws the drift of so much time, which is a random walk."""
        return _scatter(system.drift, states, rng) * math.sqrt(time)

    drifts = any(drift.at(1.0) for drift in system.drift)
    starts = given._replace(start=_moved(given.start, shifts))
    return system.paths(rival, starts, constants, kick if drifts else None)


def _scatter(noises: list[Noise], states: NDArray, rng: np.random.Generator) -> NDArray:
    """Draws each state's noise at its values."""
    return rng.normal(0, [*map(Noise.at, noises, states)])


@np.errstate(all="ignore")
def _moved(values: NDArray, changes: NDArray) -> NDArray:
    """Returns a row of changed values for each. One whose sign is sure changes by a factor.

    That keeps to the curve along which a rate and the start of a growth trade off.
    """
    values = values[:, None]
    shares = changes / values
    has_sign = shares.std(axis=1, keepdims=True) < KEEPS_SIGN
    return np.where(has_sign, values * np.exp(shares), values + changes)
