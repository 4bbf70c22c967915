"""Tables in text files. Arrow cuts all that lies below the header into cells."""

import io
import re
from contextlib import suppress
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.io import cfd_files, dialect
from dimorph.io.cells import (
    MISSING,
    decimal_marks,
    is_missing,
    is_number,
    is_text,
    matching,
    may_contain,
    unescaped,
)
from dimorph.io.files import Content
from dimorph.io.grid import MAX_CELLS, Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.layout import HEAD_LINES, TableLayout, data_rows, find_layout, trimmed

_HEAD_BYTES = 4_000_000
# Not those that start like a number, since Arrow would try them on each negative one.
_MISSING = [f(word) for word in MISSING if word[:1] != "-" for f in (str, str.upper, str.title)]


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
    names = layout.names and list(map(unescaped, layout.names))
    data = data_rows(row for row in rows if row.line >= layout.start)
    types, decimal = _plain_types(data, separator, options)
    if not decimal and max(content.find(b"0x", offset), content.find(b"0X", offset)) >= 0:
        types = {}  # Arrow would read 0x1F as the whole number 31
    texts, lines, odd = _cut(content, offset, separator, layout, types, decimal)
    width = max(layout.width, len(trimmed(names or [])))
    texts += [no_text(len(lines))] * (width - layout.width)
    if odd:
        ends_in_text = any(is_text(cells[-1]) for cells in data[-3:])
        even = [
            [text]
            if is_comment(text)
            else _resized(line, text, separator, width, ends_in_text, layout)
            for line, text in odd.items()
        ]
        texts, lines = _merged(texts, lines, even, list(odd))
    notes += layout.notes(rows, "line")
    if texts[0].type == pa.string() and may_contain(texts[0], b"#%"):
        keep = ~matching(texts[0], r"^\s*[#%]")
        keep[~keep] = [not is_comment(cell) for cell in texts[0].filter(~keep).to_pylist()]
        if not keep.all():
            notes.append(f"Skipped comments on {places('line', lines[~keep])}.")
        texts, lines = [text.filter(keep) for text in texts], lines[keep]
    columns = [
        Cells(pc.if_else(pc.equal(text, ""), None, text))
        if text.type == pa.string()
        else Cells(no_text(len(text)), text.to_numpy().astype(float, copy=False))
        for text in texts
    ]
    return Grid(names, columns, lines, "line", notes, separator, layout.units, decimal)


def _plain_types(
    data: list[list[str]], separator: str, options: ReadOptions
) -> tuple[dict[str, pa.DataType], str]:
    """The columns that Arrow may read as numbers at once, and the decimal mark if it is sure."""
    marks = {decimal_marks(cell) for cells in data for cell in cells} & {".", ","}
    if separator == "," and not any("," in cell for cells in data for cell in cells):
        marks.add(".")
    decimal = options.decimal or (marks.pop() if len(marks) == 1 else "")
    plain = re.compile(rf"[-+\deE{decimal}]+").fullmatch
    return {
        str(j): pa.float64() if decimal else pa.int64()
        for j, column in enumerate(zip(*data, strict=True))
        if not options.every_row and all(plain(cell) or is_missing(cell) for cell in column)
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
) -> tuple[list[pa.ChunkedArray], NDArray[np.int64], dict[int, str]]:
    """The columns of the rows that have this width, their lines, and the other rows by line."""
    width, first = layout.width, layout.start
    if len(content) * width > 4 * MAX_CELLS:  # short rows are padded, and can make a huge table
        check_size(content[:].count(b"\n"), width)
    if (quoted := content.find(b'"', offset) >= 0) and content.find(f'{separator} "'.encode()) > 0:
        padding = b'(?<=[%b]) +"' % re.escape(separator).encode()  # it would hide the quote
        content, offset = re.sub(padding, b'"', content[offset:]), 0
    names, odd = list(map(str, range(width))), dict[int, str]()

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    def cut(threads: bool) -> list[pa.ChunkedArray]:
        return pyarrow.csv.read_csv(
            pa.py_buffer(memoryview(content)[offset:] or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=threads, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()) | (types if threads else {}),
                null_values=["", *_MISSING],
                decimal_point=decimal or ".",
            ),
        ).columns

    texts: list[pa.ChunkedArray] = []
    # A second go takes all as text, and on one thread, where Arrow knows an odd row's number.
    for threads in (True, False):
        with suppress(pa.ArrowInvalid):
            texts = texts or cut(threads)
    count = len(texts[0]) + len(odd) if texts else -1
    lines = np.arange(first, first + count)
    cells = [text for text in texts if text.type == pa.string() and quoted]
    cells += [pa.chunked_array([list(odd.values())], pa.string())]
    if not texts or any(may_contain(text, b"\r\n") for text in cells):  # maybe by a stray quote
        rows = dialect.records(dialect.lines_of(content[offset:]), separator, first, strict=True)
        if len(lines := np.array([row.line for row in rows])) != count:
            raise InputError("it has an unmatched quote, or a line of more than a megabyte")
    regular = np.delete(lines, list(odd)) if odd else lines
    return texts, regular, {int(lines[row]): text for row, text in odd.items()}


def _resized(
    line: int, text: str, separator: str, width: int, ends_in_text: bool, layout: TableLayout
) -> list[str]:
    """A row of another width. It may end in a remark, unless that could be its last cell."""
    cells, aligned = trimmed(dialect.split(text, separator)), separator == " "
    if aligned and 2 * sum(map(is_number, cells)) < min(len(cells), layout.width - ends_in_text):
        return [" ".join(cells)]  # a sentence
    end = layout.width if aligned else width
    if aligned and cells[end:] and all(map(is_text, label := cells[: len(cells) - end + 1])):
        return [" ".join(label), *cells[len(label) :]]
    if len(cells) > end and dialect.is_marked(cells[end]):
        return cells[:end]
    shifted = cells[end:] and (
        is_number(cells[end]) or (ends_in_text and is_number(cells[end - 1]))
    )
    # With only spaces between values, nothing says which one a short row lacks.
    if shifted or (aligned and 0 < len(cells) < end):
        raise InputError(f"line {line} has {len(cells)} values, but the table has {end}")
    return [*cells[:end], " ".join(cells[end:])] if aligned and cells[end:] else cells


def _merged(
    texts: list[pa.ChunkedArray], lines: NDArray, rows: list[list[str]], at: list[int]
) -> tuple[list[pa.ChunkedArray], NDArray[np.int64]]:
    """The columns with more rows put in, each at its line."""
    check_size(len(lines) + len(rows), max(len(texts), *map(len, rows)))
    order, merged = np.argsort(np.concatenate([lines, at]), kind="stable"), []
    for text, more in zip_longest(texts, zip_longest(*rows)):
        cells = pa.array(more or [None] * len(rows), pa.string())
        whole = pa.chunked_array([*(no_text(len(lines)) if text is None else text).chunks, cells])
        merged.append(whole.take(order))
    return merged, np.concatenate([lines, at])[order]
