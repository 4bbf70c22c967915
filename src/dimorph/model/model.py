"""The model of one target. Its fields are what is saved, and pydantic checks them on reading."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dimorph.errors import InputError, in_quotes
from dimorph.formula.formula import Formula
from dimorph.formula.linear import weighted_sum
from dimorph.formula.tree import Node
from dimorph.model.noise import Noise
from dimorph.model.saved import (
    Count,
    Figure,
    Loss,
    LowerEnd,
    Probability,
    SavedFormula,
    SavedPart,
    SavedSum,
    Size,
)

MAX_RIVALS = 200
MAX_ELEMENTS = 100  # of a basis


class Absent(InputError, AttributeError):
    """An attribute that a model lacks must say so in the way that `hasattr` expects."""


class Constant(NamedTuple):
    name: str  # empty for one that the search brought in and that all groups share
    group: str | None  # None if all groups share it
    value: float
    standard_error: float
    unit: str = ""
    low: float = math.nan  # of its 95% interval
    high: float = math.nan

    @property
    def figures(self) -> tuple[float, ...]:
        """The value, the standard error and the interval's ends."""
        return self.value, self.standard_error, self.low, self.high


@dataclass(frozen=True)
class Filling:
    """What a formula has in the gaps of the user's template."""

    names: tuple[str | None, ...]  # in printed order; None for a written number or a repeat
    parts: dict[str, SavedPart]  # each unknown function, in its own arguments
    correlations: list[list[Figure]]  # of the named constants that all groups share, in that order
    confounded: list[list[str]]  # sets of named constants that the data cannot tell apart
    form: str = ""  # the formula with its named constants as names
    at_bounds: tuple[str, ...] = ()  # named constants that a bound keeps from their best value


@dataclass(frozen=True)
class Entry:
    """A row of the front. It has a formula for each element of the basis, or a table's one."""

    formulas: tuple[SavedFormula, ...]
    loss: Loss
    standard_errors: tuple[Figure, ...]  # of the constants in printed order; 0 if held exact
    unseen_loss: float | None = None
    basis: tuple[str, ...] = ()
    squared_error: Loss = math.nan  # the mean one; by default, the loss
    units: tuple[str, ...] = ()  # of the constants in printed order, where one carries a unit
    filling: Filling | None = None
    rms: Loss = math.nan  # its root, which is in range where the square is not
    fitted: Count | None = None  # the count of constants that were fitted and not rounded
    intervals: tuple[tuple[LowerEnd, Loss], ...] = ()  # of the constants in printed order, at 95%
    modes: tuple[tuple[float, ...], ...] = ()  # as a rival's; only the chosen entry has them
    law: str = ""  # the name of its form, if the catalogue has it

    def __post_init__(self) -> None:
        """Fills in the squared error and its root, where they are not given."""
        if math.isnan(self.squared_error):
            object.__setattr__(self, "squared_error", self.loss)
        if math.isnan(self.rms):
            object.__setattr__(self, "rms", math.sqrt(max(self.squared_error, 0)))

    @property
    def has_square(self) -> bool:
        """Whether a double can hold the squared error."""
        return 1e-150 < self.rms < 1e150 or self.rms in (0, math.inf)

    @property
    def formula(self) -> Formula:
        """The one formula or, with a basis, the whole sum."""
        if self.basis:
            return weighted_sum(dict(zip(self.basis, self.formulas, strict=True)))
        (formula,) = self.formulas
        return formula

    @property
    def tree(self) -> Node:
        return self.formula.tree

    @property
    def size(self) -> int:
        return self.formula.size

    @property
    def constants(self) -> list[Constant]:
        """The constants in printed order. A written number or a repeat has the name None."""
        formula = self.formula
        names: Any = self.filling.names if self.filling else ["" for _ in formula.form.constants]
        keys: list[Any] = [(name, None) for name in names]
        for name, (groups, _) in formula.by_group.items():
            keys += [(name, group) for group in groups.names]
        # An entry may lack any of these. A constant with no error has no interval either.
        errors = self.standard_errors or repeat(math.nan)
        units = self.units or repeat("")
        intervals = self.intervals or repeat(())
        rows = zip(keys, formula.constants, errors, units, intervals, strict=False)
        return [
            Constant(name, group, value, error, unit, *(() if math.isnan(error) else ends))
            for (name, group), value, error, unit, ends in rows
        ]

    @property
    def parameters(self) -> list[Constant]:
        """Each constant once, or once for each group, and no written number."""
        return [constant for constant in self.constants if constant.name is not None]


@dataclass(frozen=True)
class Rival:
    """A formula that the data cannot rule out. A basis fit's is the whole sum."""

    formula: SavedSum
    probability: Probability
    opened: SavedSum  # the same, with exponents such as that of x**2 as constants
    modes: list[list[float]]  # independent changes of those constants, of one standard deviation
    # (one mode holds a change for every group, since no row belongs to two)
    freedom: Annotated[float, Field(gt=0)]  # the degrees of freedom of its noise
    noise: Noise
    guess: Count = 0  # its number, if it is the user's
    rms: Size | None = None  # its error on all rows
    description_length: Loss = math.inf  # minus the log of its evidence times its prior
    template: str = ""  # which one it fills, where several were compared
    # The least variance of the curve, over the noise's: a searched form may have lost an offset.
    leverage: Size = 0.0

    @property
    def size(self) -> int:
        return self.formula.size


@dataclass(frozen=True)
class Check:
    """A test of the chosen formula."""

    name: str
    statistic: Figure
    p_value: Figure
    passed: bool
    finding: str = ""  # a sentence, if it failed
    variable: Count | None = None  # along which a pole lies, at the value `statistic`


@dataclass(frozen=True)
class Verdict:
    """How the chosen formula stands beside plain rivals. Each R² is that on rows left out."""

    is_law: bool  # else it is an approximation
    r2: Figure
    plane_r2: Figure
    smooth_r2: Figure


@dataclass(frozen=True)
class Run:
    """How the search went. A step of the history is (evaluations, seconds, loss, size)."""

    evaluations: Count
    seconds: float
    stop: str
    unseen_rows: Count
    history: tuple[tuple[Count, float, Loss, Count], ...]


@dataclass(frozen=True)
class Training:
    """What a model keeps of its data. It keeps no rows."""

    target: str
    variables: tuple[str, ...]
    named: bool  # False if the variables' names were made up for an array or a bare table
    ranges: tuple[tuple[float, float], ...]
    rows: Count
    spread: Figure  # the target's weighted standard deviation
    source: dict[str, Any]  # a file's "columns", and those taken as "weights" and "sigma"
    basis: Annotated[tuple[str, ...], Field(max_length=MAX_ELEMENTS)] = ()  # its elements' names
    units: tuple[str, ...] = ()  # if asked for: of each variable, and last of the target
    groups: tuple[str, ...] = ()  # the columns of labels, which are not among the variables


@dataclass(frozen=True)
class Model:
    training: Training
    front: tuple[Entry, ...]
    chosen: Count
    options: dict[str, Any]  # the search's arguments, as JSON values
    run: Run
    state: dict[str, Any] | None = field(default=None, repr=False)  # to resume from
    kind: str = "table"  # or "basis", or "closure" if that is Pope's
    # The chosen formula comes first. A file of format 1 has none.
    rivals: Annotated[tuple[Rival, ...], Field(max_length=MAX_RIVALS)] = ()
    checks: tuple[Check, ...] = ()
    verdict: Verdict | None = None

    @property
    def unmet(self) -> float:
        """The probability of the forms that the search did not meet."""
        return max(1 - math.fsum(rival.probability for rival in self.rivals), 0.0)

    def entry(self, size: int | None = None) -> Entry:
        """Returns the chosen row of the front, or the one of this size."""
        if size is None:
            return self.front[self.chosen]
        for entry in self.front:
            if entry.size == size:
                return entry
        sizes = ", ".join(str(entry.size) for entry in self.front)
        raise InputError(f"the front has no formula of size {size}; its sizes are {sizes}")

    @property
    def loss_name(self) -> str:
        """The name of the loss, which is "worst" under a tolerance."""
        return "worst" if self.options.get("tolerance") else self.options.get("loss") or "mse"

    @property
    def is_squared(self) -> bool:
        """Whether the loss that is reported is the mean squared error."""
        return self.loss_name in ("auto", "mse")

    @property
    def was_searched(self) -> bool:
        """Whether it has a front, unlike a curve fit or a fit to labels alone."""
        if not self.training.variables:
            return False
        filling = self.entry().filling
        is_given = self.options.get("template") or self.run.stop == "fitted"
        # Only a given form with no unknown function leaves nothing to search for.
        return not filling or bool(filling.parts) or not is_given

    def formula(self, size: int | None = None, group: Any = None) -> Formula:
        """Returns a formula of the front. A `group` is labels by their columns, or a lone label."""
        formula = self.entry(size).formula
        if group is None:
            return formula
        columns = self.training.groups
        if not columns:
            raise InputError("the model has no groups")
        if not isinstance(group, Mapping):
            group = {(formula.label_columns or columns)[0]: group}
        for column, label in group.items():
            if column not in columns:
                known = f"its group columns are {in_quotes(columns)}"
                raise InputError(f"the model has no group column {column!r}; {known}")
            if np.ndim(label):
                raise InputError(f"give one label for {column!r}, not {label!r:.60}")
        return formula.in_group(group)

    @property
    def known_labels(self) -> dict[str, set[str]]:
        """For each group column, the labels that any of its formulas has constants for."""
        known: dict[str, set[str]] = {column: set() for column in self.training.groups}
        formulas = [entry.formula for entry in self.front]
        formulas += [rival.formula for rival in self.rivals]
        for formula in formulas:
            for groups in formula.by_partition:
                for j, column in enumerate(groups.columns):
                    known[column].update(labels[j] for labels in groups.labels)
        return known

    def required_rivals(self) -> tuple[Rival, ...]:
        """Returns the rivals, and refuses a model of format 1, which has none."""
        if not self.rivals:
            raise Absent("this model was saved without its uncertainty: resume or refit it")
        return self.rivals

    @property
    def noise(self) -> Noise:
        """The noise about the chosen formula. A file of format 1 knows of none."""
        return self.rivals[0].noise if self.rivals else Noise()

    def r2(self, entry: Entry) -> float:
        """Returns the share of the target's variance that the entry explains."""
        return r_squared(entry.rms, self.training.spread)


class KeptRows(NamedTuple):
    """Some of the rows that a model was fitted to."""

    X: NDArray
    y: NDArray
    labels: dict[str, NDArray]
    has_error_bars: bool  # then the weights are 1/σ²
    weights: NDArray
    outlier: NDArray
    censored: NDArray  # 1 where the truth is above the reading, -1 below


class Score(NamedTuple):
    rms: float
    r2: float


@np.errstate(all="ignore")
def score(predicted: NDArray, y: NDArray, weights: NDArray | None) -> Score:
    """Returns the RMS error and R² over all components. A NaN counts as an infinite error."""
    rms = root_mean_square(predicted - y, weights)
    return Score(rms, r_squared(rms, spread(y, weights)))


def r_squared(rms: float, spread: float) -> float:
    """Returns R². As in scikit-learn, a constant target scores 1 if it is matched, else 0."""
    if not spread:
        return float(rms == 0)
    ratio = rms / spread
    return 1 - ratio * ratio  # a power would raise an error where this is infinite


@np.errstate(all="ignore")
def spread(y: NDArray, weights: NDArray | None) -> float:
    """Returns the standard deviation. A tensor's is the root mean square of its components'."""
    y, weights = _weighty(y, weights)
    y = y - y[0]  # which makes a constant target's spread exactly zero
    return root_mean_square(y - np.average(y, 0, weights), weights)


def root_mean_square(values: NDArray, weights: NDArray | None = None) -> float:
    """Returns the weighted root mean square, also where the squares would overflow."""
    values, weights = _weighty(values, weights)
    unit = float(np.abs(values).max())
    if not 0 < unit < math.inf:
        return 0.0 if unit == 0 else math.inf
    return unit * math.sqrt(np.mean(np.average((values / unit) ** 2, 0, weights)))


def _weighty(values: NDArray, weights: NDArray | None) -> tuple[NDArray, NDArray | None]:
    """Returns the values and scaled weights of the rows with weight. Others may hold anything."""
    if weights is None:
        return values, None
    return values[weights > 0], weights[weights > 0] / weights.max()
