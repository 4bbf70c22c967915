"""Finds the table in the first rows of a file: its names, its units and its first row."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile, groupby
from operator import not_
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.io.cells import UNIT, is_missing, is_number, is_quantity, is_text
from dimorph.io.grid import check_size, places

HEAD_LINES = 2_000  # a table must start within these
_UNITS = re.compile(rf"[\[(].*[\])]|1(/.*)?|{UNIT}")
_NO_UNIT = re.compile(r"[p-rux-z]\d?|(?!deg)\w+_\w+|\w+ ?[\[(].+[\])]")  # x1, T_in, dp (Pa)
_NO_NAME = re.compile(r".*:|.*\d[-/:.]\d+[-/:.]\d.*")  # a key, a date or a time


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: Sequence[list[str]] = ()  # for a comment, the ways to read it as names
    prose: bool = False  # it has a space after each comma, unlike the table


class TableLayout(NamedTuple):
    names: list[str] | None
    header: int  # its line, or 0
    start: int  # the first line below the header and its units
    width: int  # of most rows
    units: Sequence[str] = ()  # the row below the header

    def notes(self, head: list[Row], unit: str) -> list[str]:
        above = (row for row in head if row.line < self.start and row.line != self.header)
        notes = []
        if skipped := [row.line for row in above if row.comment or any(row.cells)]:
            header = f"; the names are on {unit} {self.header}" if self.header else ""
            notes.append(f"Skipped {places(unit, skipped)} above the data{header}.")
        if self.names is None:
            notes.append(f"There is no header, so the columns are col1 to col{self.width}.")
        return notes


def trimmed(cells: list[str]) -> list[str]:
    return list(dropwhile(not_, reversed(cells)))[::-1]


def data_rows(rows: Iterable[Row]) -> list[list[str]]:
    """Rows that hold a number and have the commonest width, from the first thousand cells."""
    found, cells = [], 0
    for row in rows:
        check_size(1, len(row.cells))
        if any(map(is_quantity, row.cells)):
            found.append(row.cells)
            if (cells := cells + len(row.cells)) > 1000 and len(found) >= 10:
                break
    widths = Counter(map(len, found))
    width = max(widths, key=lambda width: widths[width] * min(width, 5), default=0)
    return [cells for cells in found if len(cells) == width]


class _Outline:
    """The width of the data, and which of its columns hold the table's numbers."""

    def __init__(self, rows: Sequence[Row], aligned: bool) -> None:
        self.data, self.aligned = data_rows(rows), aligned
        if not self.data:
            within = f" in the first {HEAD_LINES:,} lines" if len(rows) > 1000 else ""
            raise InputError(f"no rows of numbers{within}")
        self.width, columns = len(self.data[0]), list(zip(*self.data, strict=True))
        counts = [sum(map(is_quantity, column)) for column in columns]
        runs = [list(run) for _, run in groupby(range(self.width), lambda j: any(columns[j]))]
        table = max(runs, key=lambda run: sum(counts[j] for j in run))  # not a block beside it
        full = [j for j in table if 2 * counts[j] > max(counts[k] for k in table)]
        self.numeric = [j for j in full if 3 * counts[j] >= sum(map(bool, columns[j]))] or full
        tails = (row.cells[self.width - 1 :] for row in rows if len(row.cells) > self.width)
        self.remarks = any(is_number(last) and is_text(more) for last, more, *_ in tails)

    def over_numbers(self, cells: list[str]) -> list[str]:
        return [cells[j] for j in self.numeric if j < len(cells) and cells[j]]

    def count(self, cells: list[str], test: Callable[[str], object]) -> int:
        return len([*filter(test, self.over_numbers(cells))])

    def fits(self, cells: list[str]) -> bool:
        if not self.aligned:
            return len(cells) > self.numeric[-1]
        if self.remarks and len(cells) > self.width and is_text(cells[self.width]):
            return len(cells) == self.width + 1 or is_number(cells[self.width - 1])
        return len(cells) == self.width

    def is_data(self, row: Row, share: float = 0.0) -> bool:
        """Whether more than that share of its places for numbers hold one."""
        numbers = self.count(row.cells, is_quantity)
        return self.fits(row.cells) and numbers > share * len(self.numeric)

    def is_names(self, cells: list[str]) -> bool:
        """Words over the numbers. A title fills one cell, and a header more."""
        wordy = self.count(cells, is_text) and not self.count(cells, is_number)
        spread = len(trimmed(cells)) >= min(2, self.width)
        return self.fits(cells) and spread and bool(wordy or _are_units(cells))

    def has_row_names(self, names: list[str]) -> bool:
        """R and pandas may give no name, not even an empty one, to a first column of labels."""
        if len(names) != self.width - 1 or len(names) < 2 or not self.data[0][-1]:
            return False
        labels = [cells[0] for cells in self.data]
        if self.aligned and labels[0] in ("0", "1"):
            are_labels = labels == [str(i + int(labels[0])) for i in range(len(labels))]
        else:
            are_labels = self.numeric == list(range(1, self.width))
        return are_labels and all(map(is_text, names))


def find_layout(rows: Sequence[Row], header: int | None, aligned: bool = False) -> TableLayout:
    """`header` is the user's line for the names, or 0 for none.

    An `aligned` file has no separator but spaces, so it cannot have an empty cell.
    """
    table = _Outline([row for row in rows if row.line > (header or 0)], aligned)
    filled = [row for row in rows if row.comment or any(row.cells)]
    layout = _find_header(filled, table) if header is None else _given(filled, table, header)
    # A name may hold a line break, so the next row need not be on the next line.
    start = next((row.line for row in rows if row.line >= layout.start), layout.start)
    return layout._replace(start=start)


def _given(rows: list[Row], table: _Outline, header: int) -> TableLayout:
    if header == 0:
        data = [row for row in rows if table.is_data(row)]
        first = next((row for row in data if not table.count(row.cells, is_text)), data[0])
        return TableLayout(None, 0, first.line, table.width)
    if not (row := next((row for row in rows if row.line == header), None)):
        raise InputError(f"line {header}, given as --header, is empty")
    ways = row.comment or [row.cells]
    names = next(filter(table.fits, ways), ways[0])
    if table.aligned and not table.fits(names):
        raise InputError(f"line {header} has {len(names)} names for {table.width} columns")
    below = next(other for other in rows if other.line > header and other.cells)
    units = below.cells if _are_units(below.cells) else []
    return TableLayout(names, header, below.line + bool(units), table.width, units)


def _find_header(rows: list[Row], table: _Outline) -> TableLayout:
    start = next(row for row in rows if table.is_data(row))
    first_full = next((row for row in rows if table.is_data(row, 0.5)), start)
    plain = [row for row in rows if row.line < first_full.line and not row.comment]
    if plain and table.has_row_names(plain[-1].cells):
        plain[-1] = plain[-1]._replace(cells=["", *plain[-1].cells])
    comments: list[Row] = []
    for row in reversed(rows[: rows.index(start)]):  # the last ones with words, as far as they fit
        if row.comment and re.search(r"[^\W\d_]", "".join(row.comment[0])):
            if not (ways := [way for way in row.comment if len(trimmed(way)) == table.width]):
                break
            comments.insert(0, Row(row.line, ways[0]))
    named = comments[-1:] if len(plain) == 1 and _are_units(plain[0].cells, "[(") else []
    if layout := _header_among(named + plain, table):
        return layout
    if table.count(start.cells, lambda cell: is_text(cell) and not is_quantity(cell)):
        raise InputError(
            f"line {start.line} has words among its numbers; pass --header {start.line} if it "
            "names the columns, or --header 0 if it is a title"
        )
    if layout := _header_among(comments, table, in_comments=True):
        return layout._replace(start=start.line)
    title = next((trimmed(row.cells) for row in plain if row.line == start.line - 1), [])
    if len(title) > 1 and any(map(is_text, title)):
        raise InputError(
            f"line {start.line - 1} has {len(title)} names, but line {start.line} has "
            f"{table.width} values; check the separator and the decimal mark, or pass "
            "--header 0 if that line is a title"
        )
    counted = [str(j) for j in range(table.width)]
    if table.width > 2 and start.cells in (counted, ["", *counted[:-1]]):
        raise InputError(
            f"line {start.line} may be numbered columns or data; pass --header {start.line} for "
            "the first, or --header 0 for the second"
        )
    return TableLayout(None, 0, start.line, table.width)


def _header_among(
    rows: list[Row], table: _Outline, in_comments: bool = False
) -> TableLayout | None:
    """Of the last rows of words, the one with the names: not a title, groups or units."""
    if not (headings := [row for row in rows if table.is_names(row.cells)]):
        return None
    block = [last := headings.pop()]
    for row in reversed(headings):
        if row.prose or row.line != block[0].line - 1 or table.count(row.cells, _NO_NAME.fullmatch):
            break
        block.insert(0, row)
    sizes = [len(set(table.over_numbers(row.cells))) for row in block]
    full = [i for i, size in enumerate(sizes) if size == max(sizes)]
    symbols = 2 * table.count(block[full[-1]].cells, _is_symbol) >= max(sizes)
    # Of two rows that could both be names, the second holds units that we do not know.
    chosen = full[-1 if symbols or in_comments or len(full) > 2 else 0]
    over_units = (
        i for i, row in enumerate(block[1:]) if _are_units(row.cells, "" if i in full else "[(/°%²")
    )
    names, units, *_ = *block[next(over_units, chosen) :], Row(0, [])
    rule = rows[rows.index(last) + 1 :][:1]  # such as a row of dashes
    end = next((row for row in rule if not re.search(r"[\w?]", "".join(row.cells))), last)
    return TableLayout(names.cells, names.line, end.line + 1, table.width, units.cells)


def _is_symbol(cell: str) -> bool:
    return bool(_NO_UNIT.fullmatch(cell)) and not _UNITS.fullmatch(cell)


def _are_units(cells: list[str], signs: str = "") -> bool:
    """With `signs`, the units must also have one of these, which a name such as m has not."""
    words = [cell for cell in cells if not is_missing(cell)]
    units = [word for word in words if len(word) < 30 and _UNITS.fullmatch(word)]
    sure = not signs or bool(set(signs) & set("".join(units)))
    numbers = [word for word in words if is_number(word)]
    bare = set(numbers) <= {"1"} and 2 * len(numbers) < len(units)
    return 2 * len(units) > len(words) and sure and bare
