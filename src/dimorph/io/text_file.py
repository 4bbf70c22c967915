"""Tables in text files. Arrow cuts all that lies below the header into cells."""

import io
import re
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dimorph.errors import InputError
from dimorph.io import cells, cfd_files, dialect
from dimorph.io.files import Content, if_damaged
from dimorph.io.grid import MAX_CELLS, Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.layout import HEAD_LINES, TableLayout, data_rows, find_layout, trimmed

_HEAD_BYTES = 4_000_000
_UNEVEN = "it has an unmatched quote, or a line of more than a megabyte"
# Not those that start like a number, since Arrow would try them on each negative one.
_MISSING = [
    f(word) for word in cells.MISSING if word[:1] != "-" for f in (str, str.upper, str.title)
]


def read_text(content: Content, options: ReadOptions) -> Grid:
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
    offset = len("".join(head[: layout.start - 1]).encode())
    if separator == " ":
        content, offset = _single_spaced(memoryview(content)[offset:]), 0
    names = layout.names and list(map(cells.unescaped, layout.names))
    data = data_rows(row for row in rows if row.line >= layout.start)
    types, decimal = _plain_types(data, separator, options)
    table, odd = _cut(content, offset, separator, layout, types, decimal)
    width = max(layout.width, len(trimmed(names or [])))
    if odd:
        ends_in_text = any(cells.is_text(row[-1]) for row in data[-3:])
        even = [
            [text]
            if is_comment(text)
            else _resized(line, text, separator, width, ends_in_text, layout)
            for line, text in odd.items()
        ]
        width = max(width, *map(len, even))
        check_size(len(table) + len(odd), width)
        more = {str(j): texts for j, texts in enumerate(zip_longest(*even))} | {"line": list(odd)}
        table = pa.concat_tables([table, pa.table(more)], promote_options="default").sort_by("line")
    notes += layout.notes(rows, "line")
    if table[0].type == pa.string() and cells.may_contain(table[0], b"#%"):
        comments = cells.matching(table[0], r"^\s*[#%]")
        comments[comments] = list(map(is_comment, table[0].filter(comments).to_pylist()))
        if comments.any():
            notes.append(f"Skipped comments on {places('line', table['line'].filter(comments))}.")
            table = table.filter(~comments)
    columns = [
        Cells(pc.if_else(pc.equal(text, ""), None, text))
        if text.type == pa.string()
        else Cells(no_text(len(text)), text.to_numpy().astype(float, copy=False))
        for text in table.drop_columns("line").columns
    ]
    columns += [Cells(no_text(len(table)))] * (width - len(columns))
    lines = table["line"].to_numpy()
    return Grid(names, columns, lines, "line", notes, separator, layout.units, decimal)


def _plain_types(
    data: list[list[str]], separator: str, options: ReadOptions
) -> tuple[dict[str, str], str]:
    """The columns that Arrow may read as numbers at once, and the decimal mark if it is sure."""
    marks = {cells.decimal_marks(cell) for row in data for cell in row} & {".", ","}
    if separator == "," and not any("," in cell for row in data for cell in row):
        marks.add(".")
    decimal = options.decimal or (marks.pop() if len(marks) == 1 else "")
    plain = re.compile(rf"[-+\deE{decimal}]+").fullmatch
    return {
        str(j): "float64" if decimal else "int64"
        for j, column in enumerate(zip(*data, strict=True))
        if not options.every_row and all(plain(cell) or cells.is_missing(cell) for cell in column)
    }, decimal


def _single_spaced(content: memoryview) -> bytes:
    """With one space between the values of a line, and none around them."""
    blocks, source = [], io.BytesIO(content)
    while block := source.read(1 << 18) + source.readline():
        text = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
        for neighbours in (slice(None, -2), slice(2, None)):
            if (spare := (text[1:-1] == ord(" ")) & (text[neighbours] <= ord(" "))).any():
                text = text[np.concatenate([[True], ~spare, [True]])]
        blocks.append(text[1:-1].data)
    return b"".join(blocks)


def _cut(
    content: Content, offset: int, separator: str, layout: TableLayout, types: dict, decimal: str
) -> tuple[pa.Table, dict[int, str]]:
    """The rows that have the table's width, with the column `line`; and the others by line."""

    def holds(text: str) -> bool:  # without a copy of the body
        return content.find(text.encode(), offset) >= 0

    body: Any = memoryview(content)[offset:]
    if len(body) * layout.width > 4 * MAX_CELLS:  # short rows are padded, and can make a huge table
        check_size(bytes(body).count(b"\n"), layout.width)
    if (quoted := holds('"')) and holds(f'{separator} "'):  # the space would hide the quote
        body = re.sub(b'(?<=[%b]) +"' % re.escape(separator).encode(), b'"', body)
    if not decimal and (holds("0x") or holds("0X")):
        types = {}  # Arrow would read 0x1F as the whole number 31
    names, odd = list(map(str, range(layout.width))), dict[int, str]()

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    def cut(types: dict, on_odd_row: Any = None) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.py_buffer(body or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=not on_odd_row, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, "string") | types,
                null_values=["", *_MISSING],
                decimal_point=decimal or ".",
            ),
        )

    try:
        table = cut(types)
    except pa.ArrowInvalid:  # all is then text, on one thread, where Arrow knows a row's number
        with if_damaged(_UNEVEN):
            table = cut({}, set_aside)
    lines = np.arange(count := len(table) + len(odd)) + layout.start
    texts = [text for text in table.columns if quoted and text.type == pa.string()]
    texts.append(pa.chunked_array([list(odd.values())], pa.string()))
    # A line break in a cell shifts the lines below it, and may come from a stray quote.
    if any(cells.may_contain(text, b"\r\n") for text in texts):
        rows = dialect.records(dialect.lines_of(body), separator, layout.start, strict=True)
        if len(lines := np.array([row.line for row in rows])) != count:
            raise InputError(_UNEVEN)
    table = table.append_column("line", [np.delete(lines, list(odd))])
    return table, {int(lines[row]): text for row, text in odd.items()}


def _resized(
    line: int, text: str, separator: str, width: int, ends_in_text: bool, layout: TableLayout
) -> list[str]:
    """A row of another width. It may end in a remark, unless that could be its last cell."""
    row, aligned = trimmed(dialect.split(text, separator)), separator == " "
    end = layout.width if aligned else width
    if aligned and 2 * sum(map(cells.is_number, row)) < min(len(row), end - ends_in_text):
        return [" ".join(row)]  # a sentence
    if len(row) <= end:
        # With only spaces between values, nothing says which one a short row lacks.
        if not (aligned and 0 < len(row) < end):
            return row
    elif aligned and all(map(cells.is_text, label := row[: len(row) - end + 1])):
        return [" ".join(label), *row[len(label) :]]
    elif dialect.is_marked(row[end]):
        return row[:end]
    elif not (cells.is_number(row[end]) or (ends_in_text and cells.is_number(row[end - 1]))):
        return [*row[:end], " ".join(row[end:])] if aligned else row
    raise InputError(f"line {line} has {len(row)} values, but the table has {end}")
