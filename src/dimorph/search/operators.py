"""The operators that a search may use. Importing this does not import Numba."""

from __future__ import annotations

from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.operators import OPERATORS
from dimorph.search.settings import Settings

DEFAULT_OPERATORS = (
    *("+", "-", "*", "/", "pow", "square", "sqrt"),
    *("exp", "log", "sin", "cos", "tanh", "asin", "acos"),
)
_SPELLINGS = {"^": "pow", "**": "pow", "power": "pow", "×": "*", "÷": "/", "−": "-"}


def resolve_operators(operators: Sequence[str] | None, settings: Settings) -> tuple[str, ...]:
    """The operators by their names in the table, in its order. The paper has arithmetic alone."""
    if operators is None:
        operators = DEFAULT_OPERATORS if settings.links else ("+", "-", "*", "/")
    if isinstance(operators, str):
        operators = operators.replace(",", " ").split()
    names = [str(name).strip().lower() for name in operators]
    names = [_SPELLINGS.get(name, name) for name in names]
    for name in names:
        if name not in OPERATORS:
            raise InputError(f"unknown operator {name!r}: use {' '.join(OPERATORS)}")
    if not names:
        raise InputError("operators is empty: name at least one")
    return tuple(name for name in OPERATORS if name in names)
