"""A spreadsheet formula for row 2, with the variables in columns A, B, C and so on."""

import math
import re
import sys
from collections.abc import Sequence
from string import ascii_uppercase

from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.export.code import as_cases, fold_constants
from dimorph.formula.grouped import Lookup
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.text import ATOM, POWER, PRODUCT, SIGN, Piece, applied, literal, number
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, fold

# Excel's own limits
MAX_LENGTH = 8192
MAX_NESTING = 64
MAX_LABEL = 255
_TOO_LARGE = (
    f"the formula passes Excel's limits of {MAX_LENGTH:,} characters and {MAX_NESTING} nested "
    "functions"
)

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
    """Returns the address of a column's cell in row 2."""
    # After Z come AA, AB and so on. The leading letters are an earlier address without its "2".
    before, last = divmod(column, len(ascii_uppercase))
    return f"{cell(before - 1)[:-1] if before else ''}{ascii_uppercase[last]}2"


def cell_legend(variables: Sequence[str]) -> str:
    """Says in which cell each variable belongs."""
    return ", ".join(f"{name} in {cell(column)}" for column, name in enumerate(variables))


def to_excel(
    tree: Node, variables: Sequence[str], lookup: Lookup, sheet: Sequence[str] = ()
) -> str:
    """Writes the formula. `sheet` lists the columns, if they are not just the formula's own."""
    sheet = sheet or [*variables, *lookup.columns]
    inputs = [Piece(cell(sheet.index(name))) for name in variables]
    inputs += [_looked_up(values, lookup, sheet) for values in lookup.values]

    def piece(node: Node, args: list[Piece]) -> Piece:
        printed = inputs[node.column] if node.op == VARIABLE else _operation(node, args)
        if len(printed.text) >= MAX_LENGTH:  # at each step, since a form may repeat its argument
            raise InputError(_TOO_LARGE)
        return printed

    tree = without_double_signs(fold_constants(expanded(tree, MAX_LENGTH)))
    text = fold(fold(tree, as_cases), piece).text
    _check_nesting(text)
    return f"={text}"


def _check_nesting(text: str) -> None:
    """Refuses calls that are nested too deeply. A plain bracket does not count."""
    are_calls = []  # for each bracket that is open
    # The pattern skips quoted labels. A bracket right after a letter or digit opens a call.
    for function, bracket in re.findall(r'"[^"]*"|(\w?)([()])', text):
        if bracket == "(":
            are_calls.append(bool(function))
        elif bracket:
            are_calls.pop()
        if sum(are_calls) > MAX_NESTING:
            raise InputError(_TOO_LARGE)


def _looked_up(values: Sequence[float], lookup: Lookup, sheet: Sequence[str]) -> Piece:
    """Writes a constant that differs by group. An unknown group divides by zero.

    MATCH would ignore case, and read ? and * as wildcards.
    """
    tests = []
    for column, *labels in zip(lookup.columns, *lookup.labels, strict=True):
        if not all(len(label) <= MAX_LABEL and label.isprintable() for label in labels):
            raise InputError(
                f"Excel takes labels of up to {MAX_LABEL} characters, with no line break"
            )
        texts = ",".join('"' + label.replace('"', '""') + '"' for label in labels)
        tests.append(f"EXACT({cell(sheet.index(column))},{{{texts}}})")
    # The product of the tests is an array with a 1 for the row's group, and 0 for the others.
    is_same = "*".join(tests)
    numbers = ",".join(map(number, values)).upper()
    return Piece(f"SUMPRODUCT({is_same}*{{{numbers}}})/SUMPRODUCT({is_same}*1)", PRODUCT)


def _operation(node: Node, args: list[Piece]) -> Piece:
    """Prints a constant or an operator, with no spaces."""
    op = node.op
    if op == CONSTANT:
        value = 0 if abs(node.value) < sys.float_info.min else node.value  # it has no subnormals
        return literal(number(value).upper() if math.isfinite(value) else "NA()")
    if op == "pow" and not any(arg.op == CONSTANT and arg.value for arg in node.args):
        op = "any power"
    if op not in _FORMS:
        text, binding = applied(op.upper(), *args)
        # Spaces go, except within a quoted label.
        return Piece(re.sub(r'("[^"]*")| ', r"\1", text), binding)
    form, binding = _FORMS[op]
    texts = [arg.text for arg in args]
    text = form.format(*texts, op=op, a=args[0].at_least(ATOM), b=args[-1].at_least(ATOM))
    return Piece(text, binding)
