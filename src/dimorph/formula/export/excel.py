"""A spreadsheet formula for row 2, with the variables in columns A, B, C and so on."""

import math
import re
import sys
from collections.abc import Sequence
from string import ascii_uppercase

from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded, fold
from dimorph.formula.export.code import Lookup, as_cases, fold_constants
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.text import ATOM, INFIX, POWER, PRODUCT, SIGN, Piece, infix, number
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import CONSTANT, VARIABLE, Node

# Excel's own limits
MAX_LENGTH = 8192
MAX_NESTING = 64


# In a form, {0} is an argument as it is, and {a} and {b} are the arguments in any brackets.
_FORMS = {
    "neg": ("-{a}", SIGN),  # in a spreadsheet, -A2^2 is (-A2)^2
    "square": ("{a}^2", POWER),
    "cube": ("{a}^3", POWER),
    "pow": ("{a}^{b}", POWER),
    "any power": ("IF({1}=0,1,{a}^{b})", ATOM),  # to Excel, 0^0 is an error
    "cbrt": ("SIGN({0})*ABS({0})^(1/3)", PRODUCT),
    "round": ("IF(MOD({0},1)=0.5,2*ROUND({a}/2,0),ROUND({0},0))", ATOM),  # halves go to even
    "log": ("LN({0})", ATOM),
    "floor": ("INT({0})", ATOM),
} | dict.fromkeys(COMPARISONS, ("IF({0}{op}{1},{2},{3})", ATOM))


def cell(column: int) -> str:
    before, last = divmod(column, len(ascii_uppercase))
    return f"{cell(before - 1)[:-1] if before else ''}{ascii_uppercase[last]}2"


def cell_legend(variables: Sequence[str]) -> str:
    return ", ".join(f"{name} in {cell(column)}" for column, name in enumerate(variables))


def moved(formula: str, places: Sequence[int]) -> str:
    """With column j in `places[j]`."""
    cells = {cell(j): cell(place) for j, place in enumerate(places)}
    return re.sub(r'"[^"]*"|\b[A-Z]+2\b', lambda match: cells.get(match[0], match[0]), formula)


def to_excel(tree: Node, variables: Sequence[str], lookup: Lookup) -> str:
    def checked(node: Node, args: list[tuple[Piece, int]]) -> tuple[Piece, int]:
        """With the depth to which its functions are nested."""
        if node.op == VARIABLE and (k := node.column - len(variables)) >= 0:
            piece, nesting = _looked_up(lookup, len(variables), k), 2
        else:
            piece = _piece(node, [arg for arg, _ in args])
            calls = {"round": 2, "cbrt": 1}.get(node.op, bool(args) and piece.binding == ATOM)
            nesting = calls + max((depth for _, depth in args), default=0)
        if len(piece.text) >= MAX_LENGTH or nesting > MAX_NESTING:
            raise InputError(
                f"the formula passes Excel's limits of {MAX_LENGTH:,} characters and "
                f"{MAX_NESTING} nested functions"
            )
        return piece, nesting

    tree = without_double_signs(fold_constants(expanded(tree, MAX_LENGTH)))
    return "=" + fold(fold(tree, as_cases), checked)[0].text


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
    op, texts = node.op, [arg.text for arg in args]
    if op == "pow" and not any(arg.op == CONSTANT and arg.value for arg in node.args):
        op = "any power"
    if op not in _FORMS:
        return Piece(f"{op.upper()}({','.join(texts)})")
    form, binding = _FORMS[op]
    return Piece(
        form.format(*texts, op=op, a=args[0].at_least(ATOM), b=args[-1].at_least(ATOM)), binding
    )
