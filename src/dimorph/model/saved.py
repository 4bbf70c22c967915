"""The types of a record's fields, as far as they need more than plain JSON to be saved and read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, ValidationInfo

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import GroupedFormula, Groups
from dimorph.formula.parser import parse
from dimorph.validation import Text

MAX_FORMULA_TEXT = 1_000_000  # characters, in all formulas of one model
NAMES_PER_CHARACTER = 20  # checking so many variables' names costs as much as reading one


def _null_is(number: float) -> BeforeValidator:
    return BeforeValidator(lambda value: number if value is None else value)


Count = Annotated[int, Field(ge=0, lt=2**64)]
Size = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
# JSON has no NaN and no infinity, so both are saved as null.
Figure = Annotated[float, Field(allow_inf_nan=True), _null_is(math.nan)]
Loss = Annotated[float, Field(allow_inf_nan=True), _null_is(math.inf)]
LowerEnd = Annotated[float, Field(allow_inf_nan=True), _null_is(-math.inf)]


@dataclass
class _Grouped:
    form: Text
    partition: Count | list[Count]  # of all names, or of each
    values: dict[Text, list[float]]


@dataclass
class _Part:
    formula: Text | _Grouped
    arguments: list[Text]


@dataclass
class Scope:
    """What the formulas of a saved model refer to."""

    variables: Sequence[str]
    basis: Sequence[str] = ()
    partitions: Sequence[Groups] = ()
    characters: int = 0  # read so far

    def formula(self, saved: str | _Grouped, columns: Sequence[str]) -> Formula:
        if isinstance(saved, str):
            return self._parsed(saved, columns)
        places = saved.partition
        places = places if isinstance(places, list) else [places] * len(saved.values)
        if max(places, default=0) >= len(self.partitions):
            raise InputError("it has no such partition")
        form = self._parsed(saved.form, [*columns, *saved.values])
        return GroupedFormula.of(form, [self.partitions[k] for k in places], saved.values)

    def part(self, saved: _Part) -> Formula:
        """It is plain unless it uses a constant that differs by group."""
        part = self.formula(saved.formula, saved.arguments)
        return part.sharing(part.form) if isinstance(part, GroupedFormula) else part

    def _parsed(self, text: str, columns: Sequence[str]) -> Formula:
        self.characters += len(text) + len(columns) // NAMES_PER_CHARACTER
        if self.characters > MAX_FORMULA_TEXT:
            raise InputError(f"the formulas pass the limit of {MAX_FORMULA_TEXT:,} characters")
        return Formula(*parse(text, columns))


def _saved_as(layout: Any) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, schema_of: schema_of(layout))


def _read_by(read: Callable[[Any, Scope], Formula]) -> AfterValidator:
    def validator(saved: Any, info: ValidationInfo) -> Formula:
        assert isinstance(info.context, Scope)
        return read(saved, info.context)

    return AfterValidator(validator)


# In the model's variables.
SavedFormula = Annotated[
    Formula,
    _saved_as(Text | _Grouped),
    _read_by(lambda saved, scope: scope.formula(saved, scope.variables)),
]
# In those and the elements of any basis.
SavedSum = Annotated[
    Formula,
    _saved_as(Text | _Grouped),
    _read_by(lambda saved, scope: scope.formula(saved, [*scope.variables, *scope.basis])),
]
# A template's unknown function, in its own arguments. A record keeps them by name in `parts`.
SavedPart = Annotated[
    Formula,
    _saved_as(_Part),
    _read_by(lambda saved, scope: scope.part(saved)),
]


def as_json(value: Any, partitions: list[Groups] | None = None) -> Any:
    """A record as JSON values.

    To be read back it needs `partitions`, to which the groups of its formulas are added.
    """
    if isinstance(value, GroupedFormula) and partitions is not None:
        partitions += [groups for groups in value.by_partition if groups not in partitions]
        places = list(map(partitions.index, value.partitions))
        values = dict(zip(value.names, value.values, strict=True))
        return vars(_Grouped(value.form.literal, places, as_json(values)))
    if isinstance(value, Formula):
        return str(value) if partitions is None else value.literal
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
        if "parts" in value:
            value["parts"] = with_arguments(value["parts"])
    if isinstance(value, Mapping):
        return {key: as_json(item, partitions) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_json(item, partitions) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def with_arguments(parts: Mapping[str, Formula]) -> dict[str, Any]:
    return {name: {"formula": part, "arguments": part.variables} for name, part in parts.items()}
