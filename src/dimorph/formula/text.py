"""Formulas as text. Parsing the text gives the same tree back."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, definitions, fold

COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(-1, 5)
INFIX = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
EXPONENTS = {"square": 2, "cube": 3}
NAMED_CONSTANTS = {"pi": 3.141592653589793, "inf": float("inf"), "nan": float("nan")}
BARE_NAME = r"[^\W\d]\w*"
NAME = rf"`(?:[^`]|``)*+`|{BARE_NAME}"


class Piece(NamedTuple):
    """Printed text, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def number(value: float) -> str:
    """The shortest digits that read back as the same double."""
    text = repr(float(value)).removesuffix(".0")
    if len(text) > 7 and text.endswith("0000") and "." not in text:
        digits = text.rstrip("0")
        lead = 1 + text.startswith("-")
        return f"{digits[:lead]}.{digits[lead:]}".rstrip(".") + f"e{len(text) - lead}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def literal(text: str) -> Piece:
    return Piece(text, SIGN if text.startswith("-") else ATOM)


def infix(op: str, left: Piece, right: Piece) -> Piece:
    """Keeps the order of evaluation, and never puts two operators side by side."""
    binding = INFIX[op]
    second = f"({right.text})" if right.text.startswith("-") else right.at_least(binding + 1)
    space = " " if binding == SUM else ""
    return Piece(f"{left.at_least(binding)}{space}{op}{space}{second}", binding)


def compare(op: str, left: Piece, right: Piece) -> Piece:
    return Piece(f"{left.at_least(SUM)} {op} {right.at_least(SUM)}", COMPARISON)


def negate(argument: Piece) -> Piece:
    return Piece(f"-{argument.at_least(POWER)}", SIGN)


def power(base: Piece, exponent: Piece) -> Piece:
    return Piece(f"{base.at_least(ATOM)}**{exponent.at_least(ATOM)}", POWER)


def function(name: str, *args: Piece) -> Piece:
    return Piece(f"{name}({', '.join(arg.text for arg in args)})")


def quoted(name: str) -> str:
    """A name as it is printed: in backticks, unless it is an identifier with no other meaning."""
    if name.isidentifier() and re.fullmatch(BARE_NAME, name) and name not in NAMED_CONSTANTS:
        return name
    return "`" + name.replace("`", "``") + "`"


def unquoted(text: str) -> str:
    return text[1:-1].replace("``", "`") if text.startswith("`") else text


def to_text(tree: Node, variables: Sequence[str]) -> str:
    """The expression, and after "where" the definitions of the user's operators in it."""
    text, defined = expression(tree, variables), definitions(tree)
    return f"{text} where {'; '.join(defined)}" if defined else text


def expression(tree: Node, variables: Sequence[str]) -> str:
    def piece(node: Node, args: list[Piece]) -> Piece:
        if node.op == CONSTANT:
            return literal(number(node.value))
        if node.op == VARIABLE:
            return Piece(quoted(variables[node.column]))
        if node.op in INFIX:
            return infix(node.op, *args)
        if node.op in COMPARISONS:
            return compare(node.op, *args)
        if node.op in EXPONENTS:
            return power(args[0], Piece(str(EXPONENTS[node.op])))
        if node.op == "neg":
            if node.args[0].op == CONSTANT:  # "-2" would read back as one constant
                return Piece(f"-({args[0].text})", SIGN)
            return negate(args[0])
        if node.op == "pow" and args[1].text not in ("2", "3"):  # "x**2" is the square
            return power(*args)
        return function(name_of(node.op), *args)

    return fold(tree, piece).text
