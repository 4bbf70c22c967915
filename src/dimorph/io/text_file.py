"""Tables in text files. Arrow cuts all that lies below the header into cells."""

import io
import re
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dimorph.errors import InputError
from dimorph.io import cells, cfd_files, dialect
from dimorph.io.cells import is_number, is_text
from dimorph.io.files import Content, if_damaged
from dimorph.io.grid import MAX_CELLS, Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.layout import HEAD_LINES, TableLayout, data_rows, find_layout, trimmed

_HEAD_BYTES = 4_000_000
_BLOCK_BYTES = 262_144  # which fit into a processor's cache
_UNEVEN = "it has an unmatched quote, or a line of more than a megabyte"
# Not those that start like a number, since Arrow would try them on each negative one.
_MISSING = [
    spelling
    for word in cells.MISSING
    if not word.startswith("-")
    for spelling in (word, word.upper(), word.title())
]


def read_text(content: Content, options: ReadOptions) -> Grid:
    """Judges the dialect and the layout by the first lines, and then cuts the whole file."""
    content, notes = dialect.as_utf8(content, options.encoding)
    head = list(islice(dialect.lines_of(content[:_HEAD_BYTES]), HEAD_LINES + (options.header or 0)))
    if len(content) > _HEAD_BYTES and len(head) > 1:
        head.pop()  # it may be cut short
    if tecplot := cfd_files.read_tecplot(content, head):
        return tecplot
    if foam := cfd_files.flatten_openfoam(content, head):
        return read_text(foam, options._replace(separator=" ", encoding=None))

    separator = dialect.find_separator(head, options)
    is_comment = dialect.comment_test(head, options.every_row)
    rows = list(dialect.head_rows(head, separator, is_comment))
    layout = find_layout(rows, options.header, aligned=separator == " ")
    notes += layout.notes(rows, "line")
    names = layout.names and list(map(cells.unescaped, layout.names))
    width = max(layout.width, len(trimmed(names or [])))
    data = data_rows(row.cells for row in rows if row.line >= layout.start)
    types, decimal = _number_types(data, separator, options)
    offset = len("".join(head[: layout.start - 1]).encode())
    table, odd_lines = _cut(content, offset, separator, layout, types, decimal)

    if odd_lines:
        ends_in_text = any(is_text(row[-1]) for row in data[-3:])
        end = layout.width if separator == " " else width
        mended = [
            [text] if is_comment(text) else _mended(line, text, separator, end, ends_in_text)
            for line, text in odd_lines.items()
        ]
        width = max(width, *map(len, mended))
        check_size(len(table) + len(mended), width)
        more = {str(j): texts for j, texts in enumerate(zip_longest(*mended))}
        parts = [table, pa.table(more | {"line": list(odd_lines)})]
        table = pa.concat_tables(parts, promote_options="default").sort_by("line")
    first = table[0]
    if first.type == "string" and cells.may_contain(first, b"#%"):
        comments = cells.matching(first, r"^\s*[#%]")
        comments[comments] = list(map(is_comment, first.filter(comments).to_pylist()))
        if comments.any():
            notes.append(f"Skipped comments on {places('line', table['line'].filter(comments))}.")
            table = table.filter(~comments)

    empty = no_text(len(table))
    columns = [Cells(empty)] * width
    for j, column in enumerate(table.drop_columns("line").columns):
        if column.type == "string":
            columns[j] = Cells(pc.if_else(pc.equal(column, ""), None, column))
        else:
            columns[j] = Cells(empty, np.asarray(column, float))
    lines = table["line"].to_numpy()
    return Grid(names, columns, lines, "line", notes, separator, layout.units, decimal)


def _number_types(
    data: list[list[str]], separator: str, options: ReadOptions
) -> tuple[dict[str, str], str]:
    """Returns the columns that Arrow may read as numbers, and the decimal mark if it is sure.

    That is half as quick again as going through text. A prediction keeps the text, to copy it.
    """
    sample = [cell for row in data for cell in row]
    marks = set(map(cells.decimal_marks, sample)) & {".", ","}
    if separator == "," and "," not in "".join(sample):
        marks.add(".")
    decimal = options.decimal or (marks.pop() if len(marks) == 1 else "")
    is_plain = re.compile(rf"[-+\deE{decimal}]+").fullmatch
    types = {}
    for j, column in enumerate(zip(*data, strict=True)):
        if not options.every_row and all(is_plain(c) or cells.is_missing(c) for c in column):
            types[str(j)] = "float64" if decimal else "int64"
    return types, decimal


def _single_spaced(content: Content, offset: int) -> bytes:
    """Leaves one space between the values of each line from `offset` on, and none around them."""
    source = io.BytesIO(memoryview(content)[offset:])
    blocks = []
    while block := source.read(_BLOCK_BYTES) + source.readline():
        text = np.frombuffer(b"\n%b\n" % block.replace(b"\t", b" "), np.uint8)
        # A space goes if white space is before it, and then if white space is after it.
        for neighbours in (np.s_[:-2], np.s_[2:]):
            is_spare = (text[1:-1] == ord(" ")) & (text[neighbours] <= ord(" "))
            if is_spare.any():
                text = text[np.r_[True, ~is_spare, True]]
        blocks.append(text[1:-1].data)
    return b"".join(blocks)


def _cut(
    content: Content, offset: int, separator: str, layout: TableLayout, types: dict, decimal: str
) -> tuple[pa.Table, dict[int, str]]:
    """Returns the rows that have the table's width, with the column `line`; and the other lines."""
    if separator == " ":
        content = _single_spaced(content, offset)
        offset = 0

    def holds(text: str) -> bool:  # without a copy of the body
        return content.find(text.encode(), offset) >= 0

    body: Any = memoryview(content)[offset:]
    if len(body) * layout.width > 4 * MAX_CELLS:  # short rows are padded, and can make a huge table
        check_size(bytes(body).count(b"\n"), layout.width)
    has_quotes = holds('"')
    if has_quotes and holds(f'{separator} "'):  # the space would hide the quote
        body = re.sub(f'(?<=[{re.escape(separator)}]) +"'.encode(), b'"', body)
    if not decimal and (holds("0x") or holds("0X")):
        types = {}  # Arrow would read 0x1F as the whole number 31
    all_text = {str(j): "string" for j in range(layout.width)}
    odd_rows: dict[int, str] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        """Keeps a row of another width for later."""
        odd_rows[row.number - 1] = row.text
        return "skip"

    def read(types: dict, on_odd_row: Any = None) -> pa.Table:
        """Cuts the body, with these columns as numbers and the others as text."""
        return csv.read_csv(
            pa.py_buffer(body or b"\n"),
            csv.ReadOptions(use_threads=not on_odd_row, column_names=list(all_text)),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=all_text | types,
                null_values=_MISSING,
                decimal_point=decimal or ".",
            ),
        )

    try:
        table = read(types)
    except pa.ArrowInvalid:  # all is then text, on one thread, where Arrow knows a row's number
        with if_damaged(_UNEVEN):
            table = read({}, set_aside)
    count = len(table) + len(odd_rows)
    lines = np.arange(count) + layout.start
    # A line break in a cell shifts the lines below it, and may come from a stray quote.
    texts = [column for column in table.columns if has_quotes and column.type == "string"]
    texts.append(pa.chunked_array([list(odd_rows.values())], "string"))
    if any(cells.may_contain(text, b"\r\n") for text in texts):
        rows = dialect.records(dialect.lines_of(body), separator, layout.start, strict=True)
        lines = np.array([row.line for row in rows])
        if len(lines) != count:
            raise InputError(_UNEVEN)
    table = table.append_column("line", [np.delete(lines, list(odd_rows))])
    return table, {int(lines[row]): text for row, text in odd_rows.items()}


def _mended(line: int, text: str, separator: str, width: int, ends_in_text: bool) -> list[str]:
    """Returns the cells of a line that does not have the table's width, or refuses it."""
    row = trimmed(dialect.split(text, separator))
    aligned = separator == " "
    numbers_in_a_row = min(len(row), width - ends_in_text)
    if aligned and (not row or sum(map(is_number, row)) < numbers_in_a_row / 2):
        return [" ".join(row)]  # a sentence
    more = row[width:]
    # With only spaces between values, nothing says which one a short row lacks.
    if len(row) == width or not (more or aligned):
        return row
    if more:
        label = row[: len(more) + 1]
        if aligned and all(map(is_text, label)):  # a label of several words
            return [" ".join(label), *row[len(label) :]]
        if dialect.is_marked(more[0]):
            return row[:width]
        # It ends in a remark, unless that is its last cell and a value too many came before.
        if not (is_number(more[0]) or (ends_in_text and is_number(row[width - 1]))):
            return [*row[:width], " ".join(more)] if aligned else row
    raise InputError(f"line {line} has {len(row)} values, but the table has {width}")
