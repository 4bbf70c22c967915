"""Tables in text files, also Tecplot's and OpenFOAM's. Arrow cuts the body into cells."""

import io
import math
import re
from itertools import islice, takewhile, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dimorph.errors import InputError
from dimorph.io import cells, dialect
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

# Tecplot names its columns as in VARIABLES = "x", "y".
_VARIABLES = re.compile(r"(?im)^\s*VARIABLES\s*=((?:\s*,?\s*\"[^\"]*\")+|[^\r\n]*)")
_is_line_of_numbers = re.compile(rb"\s*[-+.\d][-+.,\dEeDd\s]*$|\s*([-+.\d].*)?(?i:nan|inf)").match
# A line of OpenFOAM's, such as 0.5 (1 0 0).
_has_vectors = re.compile(r"\s*[-+.\de]+\s[^,;]*\([-+.\de]+ [-+.\de]+ [-+.\de ]+\)[^,;]*$").match
_UNSET = re.compile(rb"-1(\.0*)?e\+(300|37)\b")  # what a probe outside the mesh reads
_COMPONENTS = {3: "x y z", 6: "xx xy xz yy yz zz", 9: "xx xy xz yx yy yz zx zy zz"}


def read_text(content: Content, options: ReadOptions) -> Grid:
    """Judges the dialect and the layout by the first lines, and then cuts the whole file."""
    content, notes = dialect.as_utf8(content, options.encoding)
    head = list(islice(dialect.lines_of(content[:_HEAD_BYTES]), HEAD_LINES + (options.header or 0)))
    if len(content) > _HEAD_BYTES and len(head) > 1:
        head.pop()  # it may be cut short
    if tecplot := _read_tecplot(content, head):
        return tecplot
    if foam := _flatten_openfoam(content, head):
        return read_text(foam, options._replace(separator=" ", encoding=None))

    separator = dialect.find_separator(head, options)
    is_comment = dialect.comment_test(head, options.every_row)
    rows = list(dialect.head_rows(head, separator, is_comment))
    layout = find_layout(rows, options.header, aligned=separator == " ")
    notes += layout.notes(rows, "line")
    # The names stay None if there is no header.
    names = layout.names and list(map(cells.unescaped, layout.names))
    width = max(layout.width, len(trimmed(names or [])))
    data = data_rows(row.cells for row in rows if row.line >= layout.start)
    types, decimal = _number_types(data, separator, options)
    offset = len("".join(head[: layout.start - 1]).encode())
    table, odd_lines = _cut(content, offset, separator, layout, types, decimal)

    if odd_lines:
        # Lines of another width are mended, and put back in their places among the rest.
        ends_in_text = any(is_text(row[-1]) for row in data[-3:])
        full_width = layout.width if separator == " " else width
        mended = [
            [text] if is_comment(text) else _mended(line, text, separator, full_width, ends_in_text)
            for line, text in odd_lines.items()
        ]
        width = max(width, *map(len, mended))
        check_size(len(table) + len(mended), width)
        mended_columns = {str(j): texts for j, texts in enumerate(zip_longest(*mended))}
        parts = [table, pa.table(mended_columns | {"line": list(odd_lines)})]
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
            # Arrow's columns are named "0", "1" and so on. With no sure mark, it reads integers.
            types[str(j)] = "float64" if decimal else "int64"
    return types, decimal


def _single_spaced(content: Content, offset: int) -> bytes:
    """Leaves one space between the values of each line from `offset` on, and none around them."""
    source = io.BytesIO(memoryview(content)[offset:])
    blocks = []
    while block := source.read(_BLOCK_BYTES) + source.readline():
        # A line break at each end gives every byte of the block two neighbours.
        text = np.frombuffer(b"\n%b\n" % block.replace(b"\t", b" "), np.uint8)
        # A space goes if white space is before it, and then if white space is after it.
        # The slices are the left and the right neighbours. Line breaks have lower codes than " ".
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
    # The rows of another width, by their place in the body, from 0.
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
    # A last column of text, which counts as 1 here, is not expected to hold a number.
    numbers_in_a_row = min(len(row), width - ends_in_text)
    if aligned and (not row or sum(map(is_number, row)) < numbers_in_a_row / 2):
        return [" ".join(row)]  # a sentence
    surplus = row[width:]
    # With only spaces between values, nothing says which one a short row lacks.
    if len(row) == width or not (surplus or aligned):
        return row
    if surplus:
        label = row[: len(surplus) + 1]
        if aligned and all(map(is_text, label)):  # a label of several words
            return [" ".join(label), *row[len(label) :]]
        if dialect.is_marked(surplus[0]):
            return row[:width]
        # It ends in a remark, unless that is its last cell and a value too many came before.
        if not (is_number(surplus[0]) or (ends_in_text and is_number(row[width - 1]))):
            return [*row[:width], " ".join(surplus)] if aligned else row
    raise InputError(f"line {line} has {len(row)} values, but the table has {width}")


def _read_tecplot(content: Content, head: list[str]) -> Grid | None:
    """Returns all zones, in POINT or BLOCK order, as one table, or None if it is no such file."""
    above = "".join(takewhile(lambda line: not _is_line_of_numbers(line.encode()), head))
    if not (listed := _VARIABLES.search(above)):
        return None
    # Each name is in quotes, or else is a bare word.
    names = [quoted or bare for quoted, bare in re.findall(r"\"([^\"]*)\"|([^\s,']+)", listed[1])]
    zones: list[tuple[bytes, list]] = []  # each one's header, and its words with their lines
    header = b" "  # the text since the last numbers; after any, numbers begin a new zone
    for number, line in enumerate(content[:].splitlines(), 1):
        if _is_line_of_numbers(line):
            if header:
                zones.append((header, []))
                header = b""
            zones[-1][1].extend((word, number) for word in line.decode().replace(",", " ").split())
        elif line.strip()[:1] not in b"#":  # neither blank nor a comment
            header += b" " + line
    tables = [_zone(header.decode(), words, len(names)) for header, words in zones]
    # The empty table gives the shape where there is no zone.
    # Transposed, it is (2, variables, points): first the words, and then their lines.
    words, lines = np.concatenate([np.empty((0, len(names), 2), object), *tables]).T
    columns = [Cells(pa.chunked_array([cells], pa.string())) for cells in words]
    notes = [f"Read {len(zones)} Tecplot zones as one table."] if len(zones) > 1 else []
    return Grid(names, columns, lines[:1].ravel().astype(int), "line", notes, ",")


def _zone(header: str, words: list[tuple[str, int]], variables: int) -> np.ndarray:
    """Returns a zone as (points, variables, 2), with a word and its line on the last axis."""
    # Without its titles, the header gives I, J and K for a grid, or N or NODES for a mesh.
    header = re.sub(r'"[^"]*"', "", header).upper()
    sizes = dict(re.findall(r"\b([IJKN])(?:ODES)?\s*=\s*(\d{1,9})", header.partition("ZONE")[2]))
    points = math.prod(map(int, sizes.values())) if sizes else len(words) // max(variables, 1)
    if "N" in sizes:
        del words[points * variables :]  # the elements follow the nodes
    if len(words) != points * variables or re.search("CELLCENTERED|VARSHARE|PASSIVEVAR", header):
        raise InputError(
            f"a Tecplot zone does not hold {variables} variables at each of {points:,} "
            "points; write all variables at the nodes, in every zone"
        )
    # BLOCK lists one variable after another, and POINT one point after another.
    order: Any = "F" if re.search(r"=\s*(FE)?BLOCK", header) else "C"
    return np.array(words, object).reshape((points, variables, 2), order=order)


def _flatten_openfoam(content: Content, head: list[str]) -> bytes | None:
    """Returns the lines with no brackets and a name for each column, or None for another file."""
    above = list(takewhile(lambda line: line.startswith("#"), head))
    # This is the first line below the comments, or "" if there is none.
    first = "".join(head[len(above) : len(above) + 1])
    probes = re.findall(r"(?m)^# Probe (\d+) \(", "".join(above))
    if not above or not (probes or _has_vectors(first)):
        return None
    names = ["Time", *(f"probe{number}" for number in probes)] if probes else []
    # Without probes, the last comment has the names, and forces(pressure viscous) stands for two.
    for stem, parts in re.findall(r"([^\s()#]*)(?:\(([^()]*)\))?", "" if probes else above[-1]):
        names += ["_".join(filter(None, (stem, part))) for part in parts.split() or [""]]
    names = list(filter(None, names))
    # Each item of the first row is a number, or a vector or a tensor in brackets.
    sizes = [len(item.split()) for item in re.findall(r"(?<=\()[^()]+(?=\))|[^\s()]+", first)]
    # A vector U becomes U_x, U_y and U_z. Components of an unknown kind are numbered.
    if len(names) == len(sizes):
        names = [
            f"{name}_{part}" if size > 1 else name
            for name, size in zip(names, sizes, strict=True)
            for part in _COMPONENTS.get(size, "").split() or range(size)
        ]
    body = content[len("".join(above).encode()) :].translate(bytes.maketrans(b"()", b"  "))
    body = _UNSET.sub(b"nan", body)
    # Blank lines stand for the other comments, so that each row keeps its line's number.
    return ("\n" * (len(above) - 1) + " ".join(names) + "\n").encode() + body
