"""Finds the table in the first rows of a file: its names, its units and its first row."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile
from operator import not_
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.io.cells import UNIT, is_missing, is_number, is_quantity, is_text
from dimorph.io.grid import check_size, main_block, places

HEAD_LINES = 2_000  # a table must start within these
_ENOUGH_CELLS = 1000  # to judge a table by
_ENOUGH_ROWS = 10
_WIDE = 5  # cells; up to this, a wider row counts for more than a narrow one, such as of metadata
_LONGEST_UNIT = 30  # characters
# Anything in brackets, the unit 1 or one such as 1/s, or a known unit.
_UNITS = re.compile(rf"[\[(].*[\])]|1(/.*)?|{UNIT}")
_UNIT_SIGNS = "[(/°%²"  # which a name such as m has not
_SYMBOL = re.compile(r"[p-rux-z]\d?|(?!deg)\w+_\w+|\w+ ?[\[(].+[\])]")  # x1, T_in, dp (Pa)
_NO_NAME = re.compile(r".*:|.*\d[-/:.]\d+[-/:.]\d.*")  # a key, a date or a time
_LETTER = r"[^\W\d_]"  # of any alphabet


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: Sequence[list[str]] = ()  # for a comment, the ways to read it as names
    prose: bool = False  # it has a space after each comma, unlike the table


class TableLayout(NamedTuple):
    width: int  # of most rows
    start: int  # the first line below the header and its units
    header: int = 0  # its line, if there is one
    names: list[str] | None = None
    units: Sequence[str] = ()  # the row below the header

    def notes(self, head: list[Row], unit: str) -> Iterable[str]:
        """Yields the remarks on what stands above the data."""
        above = (row for row in head if row.line < self.start and row.line != self.header)
        if skipped := [row.line for row in above if row.comment or any(row.cells)]:
            header = f"; the names are on {unit} {self.header}" if self.header else ""
            yield f"Skipped {places(unit, skipped)} above the data{header}."
        if self.names is None:
            yield f"There is no header, so the columns are col1 to col{self.width}."


def trimmed(cells: list[str]) -> list[str]:
    """Leaves out the empty cells at the end."""
    return list(dropwhile(not_, reversed(cells)))[::-1]


def data_rows(rows: Iterable[list[str]]) -> list[list[str]]:
    """Returns the first rows that hold a number and have the commonest width."""
    found = []
    cell_count = 0
    for row in rows:
        check_size(1, len(row))
        if any(map(is_quantity, row)):
            found.append(row)
            cell_count += len(row)
            if cell_count > _ENOUGH_CELLS and len(found) >= _ENOUGH_ROWS:
                break
    widths = Counter(map(len, found))
    width = max(widths, key=lambda width: widths[width] * min(width, _WIDE), default=0)
    return [row for row in found if len(row) == width]


class _Outline:
    """The width of the data, and which of its columns hold the table's numbers."""

    def __init__(self, rows: list[list[str]], aligned: bool) -> None:
        """Finds the columns of numbers: those with over half as many as the fullest has."""
        self.aligned = aligned
        self.data = data_rows(rows)
        if not self.data:
            within = f" in the first {HEAD_LINES:,} lines" if len(rows) > HEAD_LINES / 2 else ""
            raise InputError(f"no rows of numbers{within}")
        columns = list(zip(*self.data, strict=True))
        self.width = width = len(columns)
        number_counts = [sum(map(is_quantity, column)) for column in columns]
        filled = [sum(map(bool, column)) for column in columns]
        table = main_block(number_counts, list(map(not_, filled)))
        most = max(number_counts[j] for j in table)
        full = [j for j in table if number_counts[j] > most / 2]
        # Of those, a column that is mostly words is left out, unless all are.
        self.numeric = [j for j in full if number_counts[j] >= filled[j] / 3] or full
        # Some row goes on past the table's width, with text after its last number.
        self.has_remarks = any(
            is_number(row[width - 1]) and is_text(row[width]) for row in rows if len(row) > width
        )

    def over_numbers(self, cells: list[str]) -> list[str]:
        """Returns the filled cells of a row that stand in the columns of numbers."""
        return [cells[j] for j in self.numeric if j < len(cells) and cells[j]]

    def count(self, cells: list[str], test: Callable[[str], object]) -> int:
        """Counts those of a row's cells in the columns of numbers that pass the test."""
        return len([*filter(test, self.over_numbers(cells))])

    def fits(self, cells: list[str]) -> bool:
        """Says whether a row has as many cells as the table needs."""
        if not self.aligned:
            return len(cells) > self.numeric[-1]
        more = cells[self.width :]
        if self.has_remarks and more and is_text(more[0]):  # a remark, or the name of such
            return len(more) == 1 or is_number(cells[self.width - 1])
        return len(cells) == self.width

    def is_data(self, cells: list[str], share: float = 0.0) -> bool:
        """Says whether a row has a number in more than this share of the columns of numbers."""
        return self.fits(cells) and self.count(cells, is_quantity) > share * len(self.numeric)

    def is_heading(self, cells: list[str]) -> bool:
        """Says whether a row has words or units over the numbers. A title fills only one cell."""
        has_words = self.count(cells, is_text) > 0 and not self.count(cells, is_number)
        is_title = len(trimmed(cells)) < min(2, self.width)
        return self.fits(cells) and not is_title and (has_words or _are_units(cells))

    def lacks_first_name(self, names: list[str]) -> bool:
        """Says whether a first column of labels has no name at all, as R and pandas write it."""
        if len(names) != self.width - 1 or len(names) < 2 or not self.data[0][-1]:
            return False
        labels = [row[0] for row in self.data]
        # The labels are the rows' numbers, or else the only column that holds no numbers.
        if self.aligned and labels[0] in ("0", "1"):
            are_labels = all(label == str(n) for n, label in enumerate(labels, int(labels[0])))
        else:
            are_labels = self.numeric == list(range(1, self.width))
        return are_labels and all(map(is_text, names))


def find_layout(rows: list[Row], header: int | None, aligned: bool = False) -> TableLayout:
    """Finds the names and the first row of data. `header` is the user's line, or 0 for none.

    An `aligned` file has no separator but spaces, so it cannot have an empty cell.
    """
    table = _Outline([row.cells for row in rows if row.line > (header or 0)], aligned)
    filled = [row for row in rows if row.comment or any(row.cells)]
    layout = _find_header(filled, table) if header is None else _at_header(filled, table, header)
    # A name may hold a line break, so the next row need not be on the next line.
    start = next((row.line for row in rows if row.line >= layout.start), layout.start)
    return layout._replace(start=start)


def _at_header(rows: list[Row], table: _Outline, header: int) -> TableLayout:
    """Lays the table out below the line that the user gave."""
    if header == 0:
        data = [row for row in rows if table.is_data(row.cells)]
        first = next((row for row in data if not table.count(row.cells, is_text)), data[0])
        return TableLayout(table.width, first.line)
    row, *below = [row for row in rows if row.line == header or (row.line > header and row.cells)]
    if row.line != header:
        raise InputError(f"line {header}, given as --header, is empty")
    # A comment can be cut into names in several ways. The first that fits the table is taken.
    ways = row.comment or [row.cells]
    names = next(filter(table.fits, ways), ways[0])
    if table.aligned and not table.fits(names):
        raise InputError(f"line {header} has {len(names)} names for {table.width} columns")
    line, cells, *_ = below[0]
    if _are_units(cells):
        return TableLayout(table.width, line + 1, header, names, cells)
    return TableLayout(table.width, line, header, names)


def _find_header(rows: list[Row], table: _Outline) -> TableLayout:
    """Looks for names in the plain rows above the data, and then in the comments."""
    start = next(row for row in rows if table.is_data(row.cells))
    first_full = next((row for row in rows if table.is_data(row.cells, share=0.5)), start)
    plain = [row for row in rows if row.line < first_full.line and not row.comment]
    if plain and table.lacks_first_name(plain[-1].cells):
        plain[-1].cells.insert(0, "")
    comments: list[Row] = []  # the last ones with words, as far as they have one for each column
    for row in reversed(rows[: rows.index(start)]):
        if row.comment and re.search(_LETTER, "".join(row.comment[0])):
            ways = [way for way in row.comment if len(trimmed(way)) == table.width]
            if not ways:
                break
            comments.insert(0, Row(row.line, ways[0]))
    # If the only plain row holds units, the names may be in the comment above it.
    has_only_units = len(plain) == 1 and _are_units(plain[0].cells, signs="[(")
    if layout := _header_among(comments[-1:] + plain if has_only_units else plain, table):
        return layout
    # No plain row has names. What could still be a header is refused, and not guessed at.
    line = start.line
    if table.count(start.cells, lambda cell: is_text(cell) and not is_quantity(cell)):
        raise InputError(
            f"line {line} has words among its numbers; pass --header {line} if it names the "
            "columns, or --header 0 if it is a title"
        )
    if layout := _header_among(comments, table, in_comments=True):
        return layout._replace(start=line)
    above = next((trimmed(row.cells) for row in plain if row.line == line - 1), [])
    if len(above) > 1 and any(map(is_text, above)):
        raise InputError(
            f"line {line - 1} has {len(above)} names, but line {line} has {table.width} values; "
            "check the separator and the decimal mark, or pass --header 0 if that line is a title"
        )
    # pandas writes columns that have no names as 0, 1, 2, after a blank for any index.
    positions = list(map(str, range(table.width)))
    if table.width > 2 and start.cells in (positions, ["", *positions[:-1]]):
        raise InputError(
            f"line {line} may be numbered columns or data; pass --header {line} for the first, or "
            "--header 0 for the second"
        )
    return TableLayout(table.width, line)


def _header_among(
    rows: list[Row], table: _Outline, in_comments: bool = False
) -> TableLayout | None:
    """Takes the names from the last block of headings, which may also hold groups and units."""
    headings = [row for row in rows if table.is_heading(row.cells)]
    if not headings:
        return None
    last = headings.pop()
    # The block grows upwards, until a sentence, a gap, or a row with keys or dates.
    block = [last]
    for row in reversed(headings):
        if row.prose or row.line != block[0].line - 1 or table.count(row.cells, _NO_NAME.fullmatch):
            break
        block.insert(0, row)

    # Names are distinct, so they are in one of the rows with the most distinct words.
    sizes = [len(set(table.over_numbers(row.cells))) for row in block]
    fullest = [i for i, size in enumerate(sizes) if size == max(sizes)]
    has_symbols = table.count(block[fullest[-1]].cells, _is_symbol) >= max(sizes) / 2
    # Of two rows that could both be names, the second holds units that we do not know.
    chosen = fullest[-1 if has_symbols or in_comments or len(fullest) > 2 else 0]
    # Above all, a row over units has the names. If it is not among the fullest, they need a sign.
    for i, below in enumerate(block[1:]):
        if _are_units(below.cells, "" if i in fullest else _UNIT_SIGNS):
            chosen = i
            break
    names = block[chosen]
    units = [] if names is last else block[chosen + 1].cells

    after = rows[rows.index(last) + 1 :]
    if after and not re.search(r"[\w?]", "".join(after[0].cells)):  # such as a row of dashes
        last = after[0]
    return TableLayout(table.width, last.line + 1, names.line, names.cells, units)


def _is_symbol(cell: str) -> bool:
    """Says whether the cell is written as a variable is, and is no unit."""
    return bool(_SYMBOL.fullmatch(cell)) and not _UNITS.fullmatch(cell)


def _are_units(cells: list[str], signs: str = "") -> bool:
    """Says whether most filled cells are units and, if `signs` are given, show one of them."""
    words = [cell for cell in cells if not is_missing(cell)]
    units = [word for word in words if len(word) < _LONGEST_UNIT and _UNITS.fullmatch(word)]
    if signs and set(signs).isdisjoint("".join(units)):
        return False
    numbers = list(filter(is_number, words))  # a few may be the unit 1
    return len(units) > len(words) / 2 and set(numbers) <= {"1"} and len(numbers) < len(units) / 2
