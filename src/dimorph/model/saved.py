"""The types of a record's fields, as far as they need more than plain JSON to be saved and read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import Groups
from dimorph.formula.parser import parse

MAX_FORMULA_TEXT = 1_000_000  # characters, in all formulas of one model
NAMES_PER_CHARACTER = 20  # checking so many variables' names costs as much as reading one


def _null_is(number: float) -> BeforeValidator:
    """Makes a field read null as this number."""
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
    form: str
    partition: Count | list[Count]  # of all names, or of each
    values: dict[str, list[float]]


_Saved = str | _Grouped


@dataclass
class _Part:
    formula: _Saved
    arguments: list[str]


@dataclass
class Scope:
    """What the formulas of a saved model refer to."""

    variables: Sequence[str]
    basis: Sequence[str] = ()
    partitions: Sequence[Groups] = ()
    characters: int = 0  # read so far

    def formula(self, saved: _Saved, columns: Sequence[str]) -> Formula:
        """Reads a formula in these columns, unless the model has too much text to read in time."""
        # Plain text is a formula with no constants that differ by group.
        if isinstance(saved, str):
            saved = _Grouped(saved, [], {})
        places = saved.partition
        if isinstance(places, int):
            places = [places] * len(saved.values)
        if any(k >= len(self.partitions) for k in places):
            raise InputError("it has no such partition")
        tables = zip(saved.values.items(), places, strict=True)
        by_group = {name: (self.partitions[k], values) for (name, values), k in tables}
        columns = [*columns, *by_group]
        self.characters += len(saved.form) + len(columns) // NAMES_PER_CHARACTER
        if self.characters > MAX_FORMULA_TEXT:
            raise InputError(f"the formulas pass the limit of {MAX_FORMULA_TEXT:,} characters")
        return Formula(*parse(saved.form, columns)).with_groups(by_group)


def _saved_as(layout: Any, read: Callable[[Scope, Any], Formula]) -> GetPydanticSchema:
    """Makes a field check its JSON against `layout`, and then `read` it within the scope."""
    reader = AfterValidator(lambda saved, info: read(info.context, saved))
    return GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[layout, reader]))


# In the model's variables.
SavedFormula = Annotated[
    Formula, _saved_as(_Saved, lambda scope, saved: scope.formula(saved, scope.variables))
]
# In those and the elements of any basis.
SavedSum = Annotated[
    Formula,
    _saved_as(_Saved, lambda scope, saved: scope.formula(saved, [*scope.variables, *scope.basis])),
]
# A template's unknown function, in its own arguments. A record keeps them by name in `parts`.
SavedPart = Annotated[
    Formula, _saved_as(_Part, lambda scope, part: scope.formula(part.formula, part.arguments))
]


def as_json(value: Any, partitions: list[Groups] | None = None) -> Any:
    """Returns a record as JSON values.

    To be read back it needs `partitions`, to which the groups of its formulas are added.
    """
    if isinstance(value, Formula):
        if partitions is None:
            return str(value)
        partitions += [groups for groups in value.by_partition if groups not in partitions]
        places = [partitions.index(groups) for groups, _ in value.by_group.values()]
        values = {name: as_json(row) for name, (_, row) in value.by_group.items()}
        return vars(_Grouped(value.literal, places, values)) if places else value.literal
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
    """Pairs each of a template's unknown functions with the names of its arguments."""
    return {name: {"formula": part, "arguments": part.variables} for name, part in parts.items()}
