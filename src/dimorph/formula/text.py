"""Formulas as text. Parsing the text gives the same tree back."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, definitions, fold

# How tightly each kind of operator binds, from the loosest on.
COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(-1, 5)
INFIX = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
EXPONENTS = {"square": 2, "cube": 3}
NAMED_CONSTANTS = {"pi": np.pi, "inf": np.inf, "nan": np.nan}
BARE_NAME = r"[^\W\d]\w*"
NAME = rf"`(?:[^`]|``)*+`|{BARE_NAME}"


class Piece(NamedTuple):
    """Printed text, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        """Returns the text, in brackets if it binds less tightly than this."""
        return self.text if self.binding >= binding else f"({self.text})"


def number(value: float) -> str:
    """Returns the shortest digits that read back as the same double."""
    text = repr(float(value)).removesuffix(".0")
    if re.fullmatch(r"[-\d]{4,}0000", text):  # a long whole number is shorter with an exponent
        text = np.format_float_scientific(value, trim="-")
    return re.sub(r"e\+?(-?)0*", r"e\1", text)  # 1e+16 becomes 1e16, and 1e-07 becomes 1e-7


def literal(text: str) -> Piece:
    """Returns a printed number, whose minus sign binds as a negation does."""
    return Piece(text, SIGN if text.startswith("-") else ATOM)


def applied(spelling: str, *args: Piece) -> Piece:
    """Prints an operator's sign with its arguments. Any other spelling is a function's name.

    Brackets keep the order of evaluation, and keep two signs from standing side by side.
    """
    first, last = args[0], args[-1]
    if spelling in INFIX:
        binding = INFIX[spelling]
        sign = f" {spelling} " if binding == SUM else spelling
        # The right side must bind more tightly, so a - (b - c) keeps its brackets.
        right = last.at_least(ATOM if last.text.startswith("-") else binding + 1)
        return Piece(first.at_least(binding) + sign + right, binding)
    if spelling in COMPARISONS:
        return Piece(f"{first.at_least(SUM)} {spelling} {last.at_least(SUM)}", COMPARISON)
    if spelling in EXPONENTS:
        return Piece(f"{first.at_least(ATOM)}**{EXPONENTS[spelling]}", POWER)
    if spelling == "**":
        return Piece(f"{first.at_least(ATOM)}**{last.at_least(ATOM)}", POWER)
    if spelling == "neg":
        return Piece(f"-{first.at_least(POWER)}", SIGN)
    return Piece(f"{spelling}({', '.join(arg.text for arg in args)})")


def quoted(name: str) -> str:
    """Returns a name in backticks, unless it is an identifier with no other meaning."""
    if name.isidentifier() and re.fullmatch(BARE_NAME, name) and name not in NAMED_CONSTANTS:
        return name
    return "`" + name.replace("`", "``") + "`"


def unquoted(text: str) -> str:
    """Returns the name that `quoted` was given."""
    return text[1:-1].replace("``", "`") if text.startswith("`") else text


def to_text(tree: Node, variables: Sequence[str]) -> str:
    """Prints the expression, and after "where" the definitions of the user's operators in it."""
    text, defined = expression(tree, variables), definitions(tree)
    return f"{text} where {'; '.join(defined)}" if defined else text


def expression(tree: Node, variables: Sequence[str]) -> str:
    """Prints a tree, without the definitions of the user's operators."""

    def piece(node: Node, args: list[Piece]) -> Piece:
        if node.op == CONSTANT:
            return literal(number(node.value))
        if node.op == VARIABLE:
            return Piece(quoted(variables[node.column]))
        if node.op == "neg" and node.args[0].op == CONSTANT:  # "-2" would read back as one number
            return Piece(f"-({args[0].text})", SIGN)
        if node.op == "pow" and args[1].text not in ("2", "3"):  # "x**2" would be the square
            return applied("**", *args)
        return applied(name_of(node.op), *args)

    return fold(tree, piece).text
