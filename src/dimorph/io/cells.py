"""What a cell holds: a number in one of its spellings, nothing, or text."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Compared in lower case. The last ones are a spreadsheet's errors.
MISSING = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none"}
    | {"missing", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
UNCALCULATED = "#UNCALCULATED!"  # stands for a workbook's formula that has no value yet
CURRENCY = r"(?:US|[ACR])?[$€£¥₹₽₩₺]|USD|EUR|GBP|CHF|kr\.?|zł|Kč"
_SYMBOL = (
    r"[pnµμumcdhkMG]?(m|s|g|K|Pa|N|J|W|V|A|Hz|l|L|mol|bar|rad|eV|Ω|Wh)|[µμumn]M|[°º] ?[CF]?|℃"
    r"|(?i:deg ?[CF]?)|C|h|hr|min|sec|rpm|pp[mb]|in|ft|lbf?|psi|atm|Nm|dB|%|‰"
    r"|(?i:(meter|metre|second|minute|hour|day|degree|kelvin|celsius|volt|percent|count)s?)"
)
UNIT = rf"(({_SYMBOL})(\^?-?\d|[²³])?([/*·. ]\(?|\)?$))+"
CLOCK = r"^\s*(?P<h>-?[0-9]+):(?P<m>[0-5][0-9]):(?P<s>[0-5][0-9](?:\.[0-9]+)?)\s*$"
LIMIT = r"^\s*=?[<>≤≥≦≧＜＞]=?\s*"  # before a censored reading, as in <0.01
ABOVE = r"^\W*[>≥≧＞]"
FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would run
_GROUP_MARKS = " '’\u00a0\u2009\u202f"


def _spelling(decimal: str, groups: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{groups}][0-9]{{3}})+)"
    digits = rf"({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"(?i)^[-+−–]?({digits}([ed][-+−]?[0-9]+)?|inf|infinity)$"


SPELLINGS = {".": _spelling(".", "," + _GROUP_MARKS), ",": _spelling(",", "." + _GROUP_MARKS)}
DIGITS = rf"[-+−]?[.,]?\d(?:[\d.,{_GROUP_MARKS}]*\d)?(?:[eE][-+]?\d+)?"
_POINT, _COMMA = (re.compile(SPELLINGS[mark]).match for mark in ".,")
_QUANTITY = re.compile(
    r"(?!\d+ ?[AC]$|.*\d ?(?i:[ap]m)$|\d\d?\.\d\d?\.\d)"  # labels, times and dates
    rf"(?:[(<>≤≥≦≧＜＞=~≈ ]*[-+−]?(?:{CURRENCY})?\s?{DIGITS}\s?(?:{CURRENCY}|{UNIT}|±.*|\*+)?\)?"
    r"|[-+−]?\d+[.,]\d+\s[^\s\d]{1,6})"
)


def as_text(cell: str) -> str:
    """For a CSV file. An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if re.match(FORMULA, cell) else cell


def unescaped(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_marks(cell: str) -> str:
    """The decimal marks with which the cell is a number."""
    return ("." if _POINT(cell) else "") + ("," if _COMMA(cell) else "")


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_POINT(cell) or _COMMA(cell))


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def is_quantity(cell: str) -> bool:
    """Also "12%", "<0.1", "(3.5)" or "5 kg": a column of these holds no mere labels."""
    return is_number(cell) or cell == UNCALCULATED or bool(_QUANTITY.fullmatch(cell[:40]))


def may_contain(text: pa.ChunkedArray, characters: bytes) -> bool:
    """Looks through the column's bytes, which is many times quicker than through its cells."""
    blocks = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(character in block for block in blocks for character in characters)


def matching(text: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return pc.fill_null(pc.match_substring_regex(text, pattern), False).to_numpy()


def are_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    words = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    return pc.is_in(words, pa.array([None, *MISSING]))


def to_numbers(text: pa.ChunkedArray, decimal: str) -> NDArray[np.float64]:
    """Correctly rounded values, and NaN where there is none."""
    return pa.chunked_array([_numbers(part, decimal) for part in text.chunks], "float64").to_numpy()


def _numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Each way is slower than the one before, and reads more."""
    simple = text
    if decimal == ",":
        nulls, offsets, content = text.buffers()
        swapped = pa.py_buffer(bytes(content or b"").translate(bytes.maketrans(b",.", b".,")))
        simple = pa.StringArray.from_buffers(len(text), offsets, swapped, nulls, -1, text.offset)
    with suppress(pa.ArrowInvalid):
        simple[:20].cast("float64")  # a cast is slow to fail on many cells
        return simple.cast("float64")
    with suppress(pa.ArrowInvalid):
        return pc.if_else(are_missing(text), None, pc.ascii_trim_whitespace(simple)).cast("float64")
    text, groups = pc.utf8_trim_whitespace(text), _GROUP_MARKS + ",.".replace(decimal, "")
    text = pc.if_else(pc.match_substring_regex(text, SPELLINGS[decimal]), text, None)
    for old, new in ((f"[{groups}]", ""), (",", "."), ("[−–]", "-"), ("[dD]", "e")):
        text = pc.replace_substring_regex(text, old, new)
    return text.cast("float64")
