"""Tables in text files: CSV, TSV and columns between spaces."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from dimorph.data.grid import Cells, Grid, gather, layout_notes
from dimorph.data.layout import (
    HEAD_LINES,
    Layout,
    Row,
    choose_separator,
    data_rows,
    find_layout,
    is_comment,
)
from dimorph.errors import InputError

_HEAD_CHARACTERS = 4_000_000
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def decode(content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if it was not Unicode."""
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), []
        except (LookupError, ValueError) as error:
            raise InputError(f"cannot decode it with --encoding {encoding}: {error}") from None
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    used = str(decoded.original_encoding)
    note = f"Read the text as {used}; if names look wrong, pass --encoding."
    return decoded.unicode_markup or "", [] if used.startswith("utf") else [note]


def read_text(text: str, separator: str | None, header: int | None, decimal: str | None) -> Grid:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = list(islice(_lines(text[:_HEAD_CHARACTERS]), HEAD_LINES + max(header or 0, 0)))
    if len(text) > _HEAD_CHARACTERS and not head[-1].endswith("\n"):
        head.pop()
    if sum(line.count("\0") for line in head[:50]) > 0.2 * len("".join(head[:50])):
        raise InputError("not a text table; if it is UTF-16, pass --encoding utf-16-le")

    # Where every row starts with #, as in "#1, #2, ...", those are labels and not comments.
    plain = [line for line in head if not is_comment(line)]
    comments = any(re.search(r"\d", line) for line in plain[1:] or plain)
    given = separator is not None
    if separator is None:
        separator = choose_separator(lambda tried: _rows(head, tried, comments))
    separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
        raise InputError(f"--separator takes one character, 'tab' or 'space', not {separator!r}")
    rows = list(_rows(head, separator, comments))
    if not given and separator == "," and decimal != "." and _is_one_column(rows):
        if decimal is None:
            raise InputError(
                "it may be one column with decimal commas, or two columns; pass --decimal , for "
                "the first, or --separator , for the second"
            )
        separator, rows = ";", list(_rows(head, ";", comments))

    aligned = separator == " "
    layout = find_layout(rows, header, lambda line: _comment_names(line, separator), aligned)
    offset = sum(map(len, head[: layout.start - 1]))
    notes = layout_notes(rows, layout, "line")
    spaced = aligned or any(f'{separator} "' in line for line in head)
    if not spaced and (columns := _read_even(text, offset, separator, layout)):
        lines = layout.start + np.arange(len(columns[0].text))
    else:
        body = _rows(_lines(text, offset), separator, comments, layout.start, strict=True)
        columns, lines, more = gather(body, layout.width, "line", aligned)
        notes += more
    return Grid(layout.names, columns, lines, "line", notes, separator)


def _lines(text: str, start: int = 0) -> Iterator[str]:
    while start < len(text):
        end = text.find("\n", start + 100_000) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="\n")
        start = end


def _rows(
    lines: Iterable[str], separator: str, comments: bool, first: int = 1, strict: bool = False
) -> Iterator[Row]:
    """Splits lines into cells. Rows of data are `strict` about quotes, and are not trimmed."""
    line_number, found = first, []

    def prepared() -> Iterator[str]:
        for number, line in enumerate(lines, first):
            starts_row = number == line_number
            if comments and starts_row and ("#" in line or "%" in line) and is_comment(line):
                found.append(line.strip())
                yield ""
            else:
                yield " ".join(line.split()) if separator == " " else line

    reader = csv.reader(prepared(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            cells = cells if strict else [cell.strip() for cell in cells]
            yield Row(line_number, cells, found.pop() if found else None)
            line_number = first + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(f"line {line_number} has an unmatched quote ({error})") from None


def _is_one_column(rows: list[Row]) -> bool:
    """Whether one name stands over rows such as 1,5."""
    data = data_rows(rows)
    if not data or not all(re.fullmatch(r"[-+]?\d+,\d+", ",".join(cells)) for cells in data):
        return False
    above = [row.cells for row in rows[: [row.cells for row in rows].index(data[0])] if row.cells]
    return bool(above) and len(above[-1]) == 1


def _comment_names(line: str, separator: str) -> list[list[str]]:
    # The marker belongs to the name in "%C,%Mn", and in a column named "#".
    is_name = separator in ",;" and (separator + line[0] in line or line[1:2] == separator)
    bare = line if is_name else line.lstrip("#% \t")
    ways = [next(_rows([bare], tried, False), Row(0, [])).cells for tried in (separator, " ", ",")]
    return [*ways, re.split(r"\s{2,}|\t", bare)]


def _read_even(text: str, offset: int, separator: str, layout: Layout) -> list[Cells] | None:
    """The quick way, for a body in which each line is one row of the full width."""
    body = pa.py_buffer(text.encode())[len(text[:offset].encode()) :]
    names = [str(j) for j in range(layout.width)]
    quoted = text.find('"', offset) >= 0
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and table.num_rows != text.count("\n", offset) + (text[-1] != "\n"):
        return None
    marked = any(text.find(marker, offset) >= 0 for marker in "#%")
    if marked and pc.any(pc.match_substring_regex(table.column(0), r"^\s*[#%]")).as_py():
        return None
    return [Cells(column) for column in table.columns]
