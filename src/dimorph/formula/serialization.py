"""A tree as a field of a saved record: its text, in the variables x0, x1, ... and a hole."""

from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationInfo

from dimorph.formula.parameter import Parameter
from dimorph.formula.parser import parse
from dimorph.formula.text import to_text
from dimorph.formula.tree import (
    Node,
    columns_in,
    constant,
    leaves,
    substituted,
    variable,
    with_each_leaf,
)

_PARAMETER = TypeAdapter(Parameter)


@lru_cache
def _names(columns: int) -> list[str]:
    """Names the columns, and last the "hole", a placeholder that is column -1 in a tree."""
    return [*(f"x{column}" for column in range(columns)), "hole"]


def _write(tree: Node) -> Any:
    """Returns the text, with the place and identity of each constant that it would lose."""
    text = to_text(tree, _names(1 + max(columns_in(tree), default=0)))
    identities = [
        [place, written(leaf.parameter)]
        for place, leaf in enumerate(leaves(tree))
        if leaf.parameter != constant(leaf.value).parameter
    ]
    return [text, identities] if identities else text


def _read(saved: Any, info: ValidationInfo) -> Node:
    """Undoes `_write`. The context gives the count of columns."""
    columns = (info.context or {})["columns"]
    text, identities = saved if isinstance(saved, list) else (saved, ())
    tree = substituted(parse(text, _names(columns))[0], [*map(variable, [*range(columns), -1])])
    constants = leaves(tree)
    restored = {}
    for place, fields in identities:
        parameter = fields and _PARAMETER.validate_python(fields)  # None for a pure number
        restored[place] = constants[place]._replace(parameter=parameter)
    return with_each_leaf(tree, restored)


def written(value: Any) -> Any:
    """Turns each tree in a value into text. Older versions of pydantic skip named tuples."""
    if isinstance(value, Node):
        return _write(value)
    if isinstance(value, tuple):
        return list(map(written, value))
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


Tree = Annotated[Node, PlainValidator(_read), PlainSerializer(_write)]
