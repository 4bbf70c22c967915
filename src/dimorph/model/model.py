"""The model of one target. Its fields are what is saved, and pydantic checks them on reading."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula
from dimorph.formula.linear import weighted_sum
from dimorph.formula.tree import Node, constants_in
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
from dimorph.validation import Text

MAX_RIVALS = 200
MAX_ELEMENTS = 100  # of a basis


class Constant(NamedTuple):
    name: str  # empty for one that the search brought in and that all groups share
    group: str | None  # None if all groups share it
    value: float
    standard_error: float
    unit: str = ""
    low: float = math.nan  # of its 95% interval
    high: float = math.nan


@dataclass(frozen=True)
class Filling:
    """What a formula has in the gaps of the user's template."""

    names: tuple[Text | None, ...]  # in printed order; None for a written number or a repeat
    parts: dict[Text, SavedPart]  # each unknown function, in its own arguments
    correlations: list[list[Figure]]  # of the named constants that all groups share, in that order
    confounded: list[list[Text]]  # sets of named constants that the data cannot tell apart
    form: Text = ""  # the formula with its named constants as names
    at_bounds: tuple[Text, ...] = ()  # named constants that a bound keeps from their best value


@dataclass(frozen=True)
class Entry:
    """A row of the front. It has a formula for each element of the basis, or a table's one."""

    formulas: tuple[SavedFormula, ...]
    loss: Loss
    standard_errors: tuple[Figure, ...]  # of the constants in printed order; 0 if held exact
    unseen_loss: float | None = None
    basis: tuple[Text, ...] = ()
    squared_error: Loss = math.nan  # the mean one; by default, the loss
    units: tuple[Text, ...] = ()  # of the constants in printed order, where one carries a unit
    filling: Filling | None = None
    rms: Loss = math.nan  # its root, which is in range where the square is not
    fitted: Count | None = None  # the count of constants that were fitted and not rounded
    intervals: tuple[tuple[LowerEnd, Loss], ...] = ()  # of the constants in printed order, at 95%
    modes: tuple[tuple[float, ...], ...] = ()  # as a rival's; only the chosen entry has them
    law: Text = ""  # the name of its form, if the catalogue has it

    def __post_init__(self) -> None:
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
        """With a basis, the whole sum."""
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
    def constants(self) -> list[tuple[float, float]]:
        """Each constant with its standard error, which is NaN where there is none."""
        values = self.formula.constants
        errors = self.standard_errors or [np.nan] * len(values)
        return list(zip(values, errors, strict=True))

    @property
    def listed(self) -> dict[int, tuple[str, str | None]]:
        """The name and the group of each of `parameters`, by its place among the constants."""
        formula, count = self.formula, len(constants_in(self.tree))
        names = self.filling.names if self.filling else ("",) * count
        keys: list[tuple[str | None, str | None]] = [(name, None) for name in names]
        if isinstance(formula, GroupedFormula):
            for name, groups in zip(formula.names, formula.partitions, strict=True):
                keys += [(name, group) for group in groups.names]
        return {k: (name, group) for k, (name, group) in enumerate(keys) if name is not None}

    @property
    def parameters(self) -> list[Constant]:
        """Each constant once, and once for each group where it differs. No written number."""
        constants, rows = self.constants, []
        for k, (name, group) in self.listed.items():
            (value, error), unit = constants[k], self.units[k] if self.units else ""
            ends = self.intervals[k] if self.intervals and error >= 0 else (math.nan, math.nan)
            rows.append(Constant(name, group, value, error, unit, *ends))
        return rows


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
    template: Text = ""  # which one it fills, where several were compared
    # The least variance of the curve, over the noise's: a searched form may have lost an offset.
    leverage: Size = 0.0


@dataclass(frozen=True)
class Check:
    """A test of the chosen formula."""

    name: Text
    statistic: Figure
    p_value: Figure
    passed: bool
    finding: Text = ""  # a sentence, if it failed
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
    stop: Text
    unseen_rows: Count
    history: tuple[tuple[Count, float, Loss, Count], ...]


@dataclass(frozen=True)
class Training:
    """What a model keeps of its data. It keeps no rows."""

    target: Text
    variables: tuple[Text, ...]
    named: bool  # False if the variables' names were made up for an array or a bare table
    ranges: tuple[tuple[float, float], ...]
    rows: Count
    spread: Figure  # the target's weighted standard deviation
    source: dict[str, Any]  # a file's "columns", and those taken as "weights" and "sigma"
    basis: Annotated[tuple[Text, ...], Field(max_length=MAX_ELEMENTS)] = ()  # its elements' names
    units: tuple[Text, ...] = ()  # if asked for: of each variable, and last of the target
    groups: tuple[Text, ...] = ()  # the columns of labels, which are not among the variables


@dataclass(frozen=True)
class Model:
    training: Training
    front: tuple[Entry, ...]
    chosen: Count
    options: dict[str, Any]  # the search's arguments, as JSON values
    run: Run
    state: dict[str, Any] | None = field(default=None, repr=False)  # to resume from
    kind: Text = "table"  # or "basis", or "closure" if that is Pope's
    # The chosen formula comes first. A file of format 1 has none.
    rivals: Annotated[tuple[Rival, ...], Field(max_length=MAX_RIVALS)] = ()
    checks: tuple[Check, ...] = ()
    verdict: Verdict | None = None

    @property
    def unmet(self) -> float:
        """The probability of the forms that the search did not meet."""
        return unmet_share(self.rivals)

    def entry(self, size: int | None = None) -> Entry:
        """The chosen row of the front, or the one of this size."""
        if size is None:
            return self.front[self.chosen]
        for entry in self.front:
            if entry.size == size:
                return entry
        sizes = ", ".join(str(entry.size) for entry in self.front)
        raise InputError(f"the front has no formula of size {size}; its sizes are {sizes}")

    @property
    def loss_name(self) -> str:
        return "worst" if self.options.get("tolerance") else self.options.get("loss") or "mse"

    @property
    def is_squared(self) -> bool:
        """Whether the loss that is reported is the mean squared error."""
        return self.loss_name in ("auto", "mse")

    @property
    def was_searched(self) -> bool:
        """A curve fit has no front to speak of."""
        entry = self.entry()
        is_found = (
            bool(entry.law) and self.run.stop != "fitted" and not self.options.get("template")
        )
        return not entry.filling or bool(entry.filling.parts) or is_found

    def in_group(self, group: Any, size: int | None = None) -> Formula:
        """`group` maps group columns to labels. With one such column, the label alone will do."""
        formula, columns = self.entry(size).formula, self.training.groups
        needed = formula.label_columns or columns
        given = group if isinstance(group, Mapping) else dict.fromkeys(needed[:1] or [""], group)
        for column in given:
            if column not in columns:
                known = f"its group columns are {', '.join(map(repr, columns))}"
                cause = f"no group column {column!r}; {known}" if columns else "no groups"
                raise InputError(f"the model has {cause}")
            if np.ndim(given[column]):
                raise InputError(f"give one label for {column!r}, not {given[column]!r:.60}")
        return formula.in_group(given)

    def known_labels(self, column: str) -> set[str]:
        formulas = [entry.formula for entry in self.front] + [r.formula for r in self.rivals]
        partitions = {g for f in formulas if isinstance(f, GroupedFormula) for g in f.partitions}
        return {
            labels[groups.columns.index(column)]
            for groups in partitions
            if column in groups.columns
            for labels in groups.labels
        }

    def required_rivals(self) -> tuple[Rival, ...]:
        if not self.rivals:
            raise InputError("this model was saved without its uncertainty: resume or refit it")
        return self.rivals

    def r2(self, entry: Entry) -> float:
        return r_squared(entry.rms, self.training.spread)


def unmet_share(rivals: Sequence[Rival]) -> float:
    return max(1 - math.fsum(rival.probability for rival in rivals), 0.0)


class Score(NamedTuple):
    rms: float
    r2: float


def score(predicted: NDArray, y: NDArray, weights: NDArray | None) -> Score:
    """Weighted, over all components. A value that is not finite makes the error infinite."""
    with np.errstate(all="ignore"):
        rms = root_mean_square(predicted - y, weights)
    return Score(rms, r_squared(rms, spread(y, weights)))


def r_squared(rms: float, spread: float) -> float:
    """As in scikit-learn, a constant target scores 1 if it is matched and 0 if not."""
    return 1 - (rms / spread) * (rms / spread) if spread else float(rms == 0)


def spread(y: NDArray, weights: NDArray | None) -> float:
    """The standard deviation. A tensor's is the root mean square of its components'."""
    if y.ndim > 1:
        columns = y.reshape(len(y), -1).T
        return root_mean_square(np.array([spread(column, weights) for column in columns]))
    with np.errstate(all="ignore"):
        # Counting from one of the values makes a constant target's spread exactly zero.
        y = y - y[0 if weights is None else weights.argmax()]
        y -= weighted_mean(y, weights)
    return root_mean_square(y, weights)


def root_mean_square(values: NDArray, weights: NDArray | None = None) -> float:
    """Right at any scale, also where the squares would leave double precision."""
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    unit = float(max(values.max(), -values.min()))
    if not 0 < unit < math.inf:
        return 0.0 if unit == 0 else math.inf
    squares = values.reshape(len(values), -1) / unit
    squares *= squares
    return unit * math.sqrt(weighted_mean(squares.mean(axis=1), weights))


def weighted_mean(values: NDArray, weights: NDArray | None) -> float:
    if weights is None:
        return float(values.mean())
    return float(np.average(values[weights > 0], weights=weights[weights > 0] / weights.max()))
