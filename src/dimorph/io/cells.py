"""What a cell holds: a number in one of its spellings, nothing, or text."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Compared in lower case. The last ones are a spreadsheet's errors.
MISSING = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none"}
    | {"missing", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
UNCALCULATED = "#UNCALCULATED!"  # stands for a workbook's formula that has no value yet
CURRENCY = r"(?:US|[ACR])?[$€£¥₹₽₩₺]|USD|EUR|GBP|CHF|kr\.?|zł|Kč"
# One unit: an SI symbol with any prefix, a molarity, a temperature, or another common one.
_SYMBOL = (
    r"[pnµμumcdhkMG]?(m|s|g|K|Pa|N|J|W|V|A|Hz|l|L|mol|bar|rad|eV|Ω|Wh)|[µμumn]M|[°º] ?[CF]?|℃"
    r"|(?i:deg ?[CF]?)|C|h|hr|min|sec|rpm|pp[mb]|in|ft|lbf?|psi|atm|Nm|dB|%|‰"
    r"|(?i:(meter|metre|second|minute|hour|day|degree|kelvin|celsius|volt|percent|count)s?)"
)
# Such symbols with any powers, joined as in kg/m^3 or W/(m K).
UNIT = rf"(({_SYMBOL})(\^?-?\d|[²³])?([/*·. ]\(?|\)?$))+"
LIMIT = r"^\s*=?[<>≤≥≦≧＜＞]=?\s*"  # before a censored reading, as in <0.01
FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would run
LONGEST_NUMBER = 400  # characters
LONGEST_QUANTITY = 40
_GROUP_MARKS = " '’\u00a0\u2009\u202f"  # between thousands, besides a point or a comma
_THOUSANDS = {".": "," + _GROUP_MARKS, ",": "." + _GROUP_MARKS}  # by the decimal mark


def _spelling(decimal: str) -> str:
    """Returns the pattern of a number with this decimal mark."""
    # The whole part is plain, as in 1234, or in groups of three, as in 1,234.
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{_THOUSANDS[decimal]}][0-9]{{3}})+)"
    digits = rf"({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    # An exponent may have Fortran's d for e.
    return rf"(?i)^[-+−–]?({digits}([ed][-+−]?[0-9]+)?|inf|infinity)$"


# Loosely, a number within a longer text, with any marks between its digits.
DIGITS = rf"[-+−]?[.,]?\d(?:[\d.,{_GROUP_MARKS}]*\d)?(?:[eE][-+]?\d+)?"
_WITH_POINT = re.compile(_spelling("."))
_WITH_COMMA = re.compile(_spelling(","))
_QUANTITY = re.compile(
    r"(?!\d+ ?[AC]$|.*\d ?(?i:[ap]m)$|\d\d?\.\d\d?\.\d)"  # labels, times and dates
    # A number with a limit's sign, a currency, a unit, an error or stars, as in <0.1 or 3 ± 1.
    rf"(?:[(<>≤≥≦≧＜＞=~≈ ]*[-+−]?(?:{CURRENCY})?\s?{DIGITS}\s?(?:{CURRENCY}|{UNIT}|±.*|\*+)?\)?"
    # Or a decimal fraction and a short word, which is taken for a unit.
    r"|[-+−]?\d+[.,]\d+\s[^\s\d]{1,6})"
)


def as_text(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if re.match(FORMULA, cell) else cell


def unescaped(cell: str) -> str:
    """Takes off the apostrophe that `as_text` puts on."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def is_missing(cell: str) -> bool:
    """Says whether the cell is empty, or has a word for a missing value."""
    return cell.lower() in MISSING


def decimal_marks(cell: str) -> str:
    """Returns the decimal marks with which the cell is a number."""
    return ("." if _WITH_POINT.match(cell) else "") + ("," if _WITH_COMMA.match(cell) else "")


def is_number(cell: str) -> bool:
    """Says whether the cell is a number, with either decimal mark."""
    return len(cell) < LONGEST_NUMBER and bool(decimal_marks(cell))


def is_text(cell: str) -> bool:
    """Says whether the cell holds something other than a number."""
    return not is_missing(cell) and not is_number(cell)


def is_quantity(cell: str) -> bool:
    """Says whether the cell is a number, or one with trimmings such as 12%, <0.1 or 5 kg."""
    if is_number(cell) or cell == UNCALCULATED:
        return True
    return bool(_QUANTITY.fullmatch(cell[:LONGEST_QUANTITY]))


def may_contain(text: pa.ChunkedArray, characters: bytes) -> bool:
    """Looks for any of these in the column's bytes, which is much quicker than in its cells."""
    # An Arrow array of text has three buffers: its nulls, its offsets, and all its characters.
    blocks = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(character in block for block in blocks for character in characters)


def matching(text: pa.ChunkedArray, pattern: str) -> Mask:
    """Marks the cells in which the pattern is found."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def are_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Applies `is_missing` to a whole column."""
    words = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    return pc.is_in(words, pa.array([None, *MISSING]))


def to_numbers(text: pa.ChunkedArray, decimal: str) -> Floats:
    """Returns the correctly rounded value of each cell, or NaN where there is none."""
    return pa.chunked_array([_numbers(part, decimal) for part in text.chunks], "float64").to_numpy()


def _numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Reads text as numbers in up to three ways, each slower and more lenient than the last."""
    with_points = text
    if decimal == ",":
        nulls, offsets, content = text.buffers()
        swapped = pa.py_buffer(bytes(content or b"").translate(bytes.maketrans(b",.", b".,")))
        # The -1 leaves it to Arrow to count the nulls.
        with_points = text.from_buffers(len(text), offsets, swapped, nulls, -1, text.offset)
    with suppress(pa.ArrowInvalid):
        with_points[:20].cast("float64")  # a cast is slow to fail on many cells
        return with_points.cast("float64")
    with suppress(pa.ArrowInvalid):
        # The second way allows for padding, and for the words for a missing value.
        bare = pc.ascii_trim_whitespace(with_points)
        return pc.if_else(are_missing(text), None, bare).cast("float64")
    # The third makes each cell that is no number null, and respells the others as Arrow needs.
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.match_substring_regex(text, _spelling(decimal)), text, None)
    for old, new in {f"[{_THOUSANDS[decimal]}]": "", ",": ".", "[−–]": "-", "[dD]": "e"}.items():
        text = pc.replace_substring_regex(text, old, new)
    return text.cast("float64")
