"""The operators that a search may use."""

import re
from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.operators import OPERATORS
from dimorph.formula.parser import define

ARITHMETIC = ("+", "-", "*", "/")
DEFAULT_OPERATORS = (
    *ARITHMETIC, "pow", "square", "sqrt", "exp", "log", "sin", "cos", "tanh", "asin", "acos",
)  # fmt: skip
KINKS = ("min", "max", "abs")
SWITCHES = (*KINKS, "sign", "where")  # a default search takes these up on evidence
SPELLINGS = {"^": "pow", "**": "pow", "power": "pow", "×": "*", "÷": "/", "−": "-"}
SPELLINGS |= {"%": "mod", "if": "where", "ifelse": "where", "≤": "<=", "≥": ">="}
_OPERATOR = re.compile(r"(?s)\w+\s*\(.*|\w+|\*\*|[<>]=|\S")  # a definition, a name or a sign


def in_genes(operators: Sequence[str]) -> tuple[str, ...]:
    """Puts a comparison in the place of `where`, since a gene has room for two arguments."""
    return (*dict.fromkeys(">" if op == "where" else op for op in operators),)


def split_operators(text: str) -> list[str]:
    """Splits "+,-,*,sqrt", "+ - * sqrt" and "+-*/" alike. A definition runs to a "," or ";"."""
    names: list[str] = []
    piece = ""
    for character in text + ";":
        # A comma within brackets, as in f(a, b), ends nothing.
        if character == ";" or (character == "," and piece.count("(") <= piece.count(")")):
            names += _OPERATOR.findall(piece.strip())
            piece = ""
        else:
            piece += character
    return names


def resolve_operators(
    operators: Sequence[str] | None, default: Sequence[str] = DEFAULT_OPERATORS
) -> tuple[str, ...]:
    """Returns the built-in operators in their table's order, and then the user's own."""
    if isinstance(operators, str):
        operators = split_operators(operators)
    names: set[str] = set()
    defined: dict[str, str] = {}
    for given in default if operators is None else operators:
        text = str(given).strip()
        name = SPELLINGS.get(text.lower(), text.lower())
        if name not in OPERATORS and ("=" in text or "(" in text):
            op = define(text, defined.values())
            if defined.setdefault(op.name, op) != op:
                raise InputError(f"the operator {op.name} is defined twice")
        elif name in (*OPERATORS, "default"):
            names.update(default if name == "default" else [name])
        else:
            raise InputError(
                f"unknown operator {name!r}: use {' '.join(OPERATORS)}, or define one as in "
                "'f(a) = a/(1 + a)'"
            )
    if twice := names & defined.keys():
        raise InputError(f"the operator {min(twice)} is both named as built in and defined")
    if not names and not defined:
        raise InputError("operators is empty: name at least one")
    return (*(name for name in OPERATORS if name in names), *defined.values())
