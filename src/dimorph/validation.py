"""Checks values against their annotations, and words the first fault as one line."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dimorph.errors import InputError

STRICT = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
Text = Annotated[str, Field(min_length=0)]  # which refuses half a surrogate pair


def plain(value: Any) -> Any:
    """Returns the value as JSON would give it back."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return list(map(plain, value)) if is_list else value


@cache
def _adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    """Returns a strict validator for each field of the class."""
    hints = get_type_hints(cls, include_extras=True)
    return {name: TypeAdapter(hint, config=STRICT) for name, hint in hints.items()}


def checked(cls: Any, name: str, value: Any) -> Any:
    """Returns the value if it suits this field of the class, and else words the fault."""
    try:
        return _adapters(cls)[name].validate_python(value)
    except ValidationError as error:
        # Pydantic's "Input should be ..." becomes "NAME should be ...", with the value cut short.
        wanted = error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"{name} {wanted[0].lower()}{wanted[1:]}, not {value!r:.80}") from None
