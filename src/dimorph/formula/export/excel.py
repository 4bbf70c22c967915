"""A spreadsheet formula for row 2, with the variables in columns A, B, C and so on."""

import math
import re
import sys
from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded, fold
from dimorph.formula.export.code import Lookup, as_cases, fold_constants
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.text import ATOM, EXPONENTS, INFIX, POWER, PRODUCT, SIGN, Piece, infix, number
from dimorph.formula.tree import CONSTANT, VARIABLE, Node

# Excel's own limits
MAX_LENGTH = 8192
MAX_NESTING = 64


def cell(column: int) -> str:
    letters = ""
    while column >= 0:
        column, last = divmod(column, 26)
        letters, column = chr(ord("A") + last) + letters, column - 1
    return f"{letters}2"


def cell_legend(variables: Sequence[str]) -> str:
    return ", ".join(f"{name} in {cell(column)}" for column, name in enumerate(variables))


def moved(formula: str, places: Sequence[int]) -> str:
    """With column j in `places[j]`."""
    cells = {cell(j): cell(place) for j, place in enumerate(places)}
    return re.sub(r'"[^"]*"|\b[A-Z]+2\b', lambda match: cells.get(match[0], match[0]), formula)


def to_excel(tree: Node, variables: Sequence[str], lookup: Lookup) -> str:
    def checked(node: Node, args: list[tuple[Piece, int]]) -> tuple[Piece, int]:
        if node.op == VARIABLE and (k := node.column - len(variables)) >= 0:
            piece, nesting = _looked_up(lookup, len(variables), k), 2
        else:
            piece = _piece(node, [arg for arg, _ in args])
            is_call = bool(args) and (piece.binding == ATOM or node.op == "cbrt")
            calls = 2 if node.op == "round" else int(is_call)
            nesting = calls + max((depth for _, depth in args), default=0)
        if len(piece.text) >= MAX_LENGTH or nesting > MAX_NESTING:
            raise InputError(
                f"the formula passes Excel's limits of {MAX_LENGTH:,} characters and "
                f"{MAX_NESTING} nested functions"
            )
        return piece, nesting

    return "=" + fold(fold(fold_constants(expanded(tree, MAX_LENGTH)), as_cases), checked)[0].text


def _looked_up(lookup: Lookup, first: int, k: int) -> Piece:
    """MATCH would ignore case, and read ? and * as wildcards. An unknown group divides by zero."""
    tests = []
    for j, labels in enumerate(zip(*lookup.labels, strict=True)):
        if not all(len(label) <= 255 and label.isprintable() for label in labels):
            raise InputError("Excel takes labels of up to 255 characters, with no line break")
        texts = ",".join('"' + label.replace('"', '""') + '"' for label in labels)
        tests.append(f"EXACT({cell(first + j)},{{{texts}}})")
    same, values = "*".join(tests), ",".join(number(value).upper() for value in lookup.values[k])
    return Piece(f"SUMPRODUCT({same}*{{{values}}})/SUMPRODUCT({same}*1)", PRODUCT)


def _piece(node: Node, args: list[Piece]) -> Piece:
    if node.op == CONSTANT:
        if not math.isfinite(node.value):
            return Piece("NA()")
        value = node.value if abs(node.value) >= sys.float_info.min else 0.0  # no subnormals
        return Piece(number(value).upper(), SIGN if value < 0 else ATOM)
    if node.op == VARIABLE:
        return Piece(cell(node.column))
    if node.op in INFIX:
        piece = infix(node.op, *args)
        return piece._replace(text=re.sub(r'("[^"]*")| ', r"\1", piece.text))
    first = args[0].at_least(ATOM)
    if node.op == "neg":  # in a spreadsheet, -A2^2 is (-A2)^2
        return Piece(f"-{first}", SIGN)
    if node.op in EXPONENTS:
        return Piece(f"{first}^{EXPONENTS[node.op]}", POWER)
    if node.op == "pow":
        power = f"{first}^{args[1].at_least(ATOM)}"
        if any(arg.op == CONSTANT and arg.value for arg in node.args):
            return Piece(power, POWER)
        return Piece(f"IF({args[1].text}=0,1,{power})")  # to Excel, 0^0 is an error
    if node.op == "cbrt":
        return Piece(f"SIGN({args[0].text})*ABS({args[0].text})^(1/3)", PRODUCT)
    if node.op in COMPARISONS:
        return Piece("IF({1}{0}{2},{3},{4})".format(node.op, *(arg.text for arg in args)))
    if node.op == "round":  # ROUND takes a half away from zero
        return Piece(f"IF(MOD({args[0].text},1)=0.5,2*ROUND({first}/2,0),ROUND({args[0].text},0))")
    name = {"log": "LN", "floor": "INT"}.get(node.op, node.op.upper())
    return Piece(f"{name}({','.join(arg.text for arg in args)})")
