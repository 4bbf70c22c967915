"""What a user may ask of a search. The estimators, the commands and the model file read this."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from pydantic import Field, InstanceOf

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import split_operators
from dimorph.settings import LARGEST_SIZE, Settings
from dimorph.validation import Text, checked, plain

FUNCTION = "python:"  # with its name, all that is saved of a loss that is a function
LOG_ODDS = "log-odds"  # the loss of a classifier
MAX_TEXTS = 100
# A wave that happens to hit one class predicts badly, so a classifier has none by default.
CLASS_OPERATORS = ("+", "-", "*", "/", "pow", "square", "sqrt", "abs", "exp", "log")
CLASS_EVALUATIONS = 500_000

_FEW = Field(max_length=MAX_TEXTS)
_FILLED = Field(min_length=1)
_Template = Annotated[str, _FILLED]


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The parameters as given, with None for a default. `SymbolicRegressor` describes each."""

    time_limit: Annotated[float, Field(gt=0)] | None = None
    max_evaluations: Annotated[int, Field(ge=0)] | None = None
    max_size: Annotated[int, Field(ge=1, le=LARGEST_SIZE)] | None = None
    operators: Sequence[str] | None = None
    loss: Text | Callable[..., Any] = "auto"
    tolerance: Annotated[float, Field(ge=1e-14, lt=1)] | None = None
    guesses: Annotated[Sequence[str | InstanceOf[Formula]], _FEW] | None = None
    constraints: Annotated[Sequence[Text], _FEW] | None = None
    units: bool | Mapping[str, Any] | Sequence[Any] | None = None
    template: _Template | Annotated[list[_Template], _FILLED, _FEW] | None = None
    settings: str | InstanceOf[Settings] | None = None

    def parameters(self) -> dict[str, Any]:
        """Returns these fields alone, by their names."""
        return {field.name: getattr(self, field.name) for field in fields(Parameters)}


@dataclass(kw_only=True)
class Options(Parameters):
    """The parameters in one spelling, and checked."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def __post_init__(self) -> None:
        """Brings each option to one spelling, and then checks it against its annotation."""
        if isinstance(self.loss, str) and not self.loss.startswith(FUNCTION):
            self.loss = self.loss.lower()
        if isinstance(self.operators, str):
            self.operators = split_operators(self.operators)
        if isinstance(self.max_evaluations, float) and self.max_evaluations.is_integer():
            self.max_evaluations = int(self.max_evaluations)  # so that 1e6 will do
        if isinstance(self.template, Mapping):  # right sides, by output or by state
            self.template = "; ".join(f"{left} = {right}" for left, right in self.template.items())
        self.guesses = _texts(self.guesses, "guesses", "0.023*Re**0.8*Pr**0.4")
        self.constraints = _texts(self.constraints, "constraints", "size <= 20")
        if isinstance(self.template, list | tuple) and len(self.template) == 1:
            (self.template,) = self.template
        self.units = None if self.units is False else self.units
        for name, value in vars(self).items():
            # These two may be objects, which must not be turned into plain data.
            as_it_is = name in ("settings", "loss")
            setattr(self, name, checked(Options, name, value if as_it_is else plain(value)))
        if self.tolerance and self.loss != "auto":
            raise InputError("a tolerance takes the place of a loss, so loss must be 'auto'")

    def for_classes(self) -> Options:
        """Returns the options with a classifier's loss and defaults."""
        if self.loss != "auto":
            raise InputError("a classifier has only one loss, so loss must be 'auto'")
        has_budget = self.max_evaluations is not None or self.time_limit
        return replace(
            self,
            loss=LOG_ODDS,
            operators=self.operators or CLASS_OPERATORS,
            max_evaluations=self.max_evaluations if has_budget else CLASS_EVALUATIONS,
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the options as a model file has them."""
        saved = plain(vars(self))
        if callable(self.loss):
            saved["loss"] = FUNCTION + getattr(self.loss, "__name__", type(self.loss).__name__)
        if isinstance(self.units, Mapping):
            saved["units"] = {column: str(unit) for column, unit in self.units.items()}
        elif isinstance(self.units, Sequence):
            saved["units"] = list(map(str, self.units))
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Options:
        """Reads saved options. Settings that this release refuses give way to the default."""
        options = _known(cls, saved)
        if isinstance(options.get("settings"), dict):
            try:
                options["settings"] = Settings(**_known(Settings, options["settings"]))
            except ValueError as error:  # the formulas do not depend on them
                message = "a further search will use the default settings, not the model's"
                warnings.warn(f"{message}: {error}", stacklevel=3)
                del options["settings"]
        return cls(**options)


def _known(cls: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Picks the saved values that are fields of the class, and are not null."""
    return {f.name: saved[f.name] for f in fields(cls) if saved.get(f.name) is not None}


def _texts(given: Any, name: str, example: str) -> list[str] | None:
    """Returns a list of texts, for which one text or formula may stand."""
    if given is None:
        return None
    if isinstance(given, str | Formula):
        return [str(given)]
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        items = list(given)
        if all(isinstance(item, str | Formula) for item in items):
            return list(map(str, items)) or None
    raise InputError(f"{name} must be a list of texts, such as {example!r}")
