"""A user's file as named columns of numbers or text, with notes on what was left out."""

import bz2
import gzip
import io
import lzma
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.io import files
from dimorph.io.cells import LIMIT, LONGEST_QUANTITY, UNCALCULATED, UNIT, Floats, Mask, matching
from dimorph.io.columns import Column, read_columns
from dimorph.io.files import Content, PathLike, if_damaged
from dimorph.io.grid import Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.summaries import summary_rows
from dimorph.io.text_file import read_text
from dimorph.io.workbook import read_workbook

MAX_BYTES = 2_000_000_000
# By the bytes that such a file starts with.
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_UNREAD = {b"\x89HDF": "an HDF5", b"\x93NUMPY": "a NumPy", b"#!TDV": "a binary Tecplot"}
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # the zip of xlsx and ods, and the older xls
_PARQUET = b"PAR1\x15"  # with one byte more, as a header could start with PAR1 too
_BLANK = b"\xef\xbb\xbf\xff\xfe\0 \r\n"  # byte-order marks and white space

# Text that starts as no number, limit or error does, or with a word. \pN is a digit, \pL a letter.
_WORD = r"^\s*[^\s\pN<>≤≥≦≧＜＞=#+.(-]|^\W*\pL+ "
_NO_READING = rf"{LIMIT}|^\PN*$"  # a limit such as <0.01, or a word such as n.d.
_DAMAGED = ", or a damaged or locked one: {}"


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    lines: NDArray[np.int64]  # each row's place in the file
    unit: str  # "line" or "row"
    named: bool
    notes: list[str]
    units: dict[str, str]  # by column, from a row below the header

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def error(self, cause: str) -> InputError:
        """Returns an error that names the file."""
        return InputError(f"{self.source}: {cause}")

    def numbers(self, column: Column) -> Floats:
        """Returns the column's values. Up to half may be missing for a word or a limit."""
        if column.kind in ("text", "empty"):
            cause = "holds text" if column.kind == "text" else "is empty"
            raise self.error(f"column {column.name!r} {cause}, but must hold numbers")
        if column.doubt:
            raise self.error(
                f"{column.doubt!r} in column {column.name!r} can be read in two ways; pass "
                "--decimal . or --decimal ,"
            )
        text = column.text.filter(column.stray)
        # Only words and limits pass as missing values. Other text, such as 1.2.3, may be a slip.
        are_too_many = len(text) > max(2, len(self.lines) / 2)
        is_wrong = are_too_many | ~matching(text, _NO_READING) | matching(text, UNCALCULATED)
        if not is_wrong.any():
            return column.values
        first = is_wrong.argmax()
        cell = text[first].as_py()[:LONGEST_QUANTITY]
        cause = f"{cell!r} is not a number; mend or empty the cell, or leave the column out"
        if cell == UNCALCULATED:
            cause = (
                "its formula was never calculated; open the workbook in a spreadsheet program, "
                "recalculate it and save it"
            )
        line = self.lines[column.stray][first]
        raise self.error(f"{self.unit} {line}, column {column.name!r}: {cause}")


def read_table(path: PathLike, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Reads a text table, a workbook or a Parquet file, known by its content. "-" is stdin."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {options.decimal!r}")
    if not 0 <= (options.header or 0) <= MAX_BYTES:
        raise InputError(f"--header takes the number of a line, or 0, not {options.header}")
    source = files.display_name(path)
    content = files.read_content(path, MAX_BYTES)
    with files.about(source):
        grid = _read_grid(content, options)
        columns = read_columns(grid, options.decimal)
        kept = _rows_to_keep(grid, columns, options.every_row)
        if not kept.any():
            raise InputError("no rows of numbers")
    units = {}
    for column in columns:
        if not kept.all():
            column.keep(kept)
        if column.kind == "times":
            units[column.name] = "s"
        elif re.fullmatch(UNIT, column.affix):
            units[column.name] = column.affix
    for column, unit in zip(columns, grid.units, strict=False):
        if unit not in ("", column.name):
            units[column.name] = unit
    named = grid.names is not None
    return Table(source, columns, grid.lines[kept], grid.unit, named, grid.notes, units)


def _read_grid(content: Content, options: ReadOptions) -> Grid:
    """Unpacks the file if it is packed, and reads it as what its first bytes show."""
    for magic, packer in _PACKED.items():
        if content[: len(magic)] == magic:
            with if_damaged(f"not a packed file{_DAMAGED}"):
                content = files.read_up_to(packer.open(io.BytesIO(content)), MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise InputError(f"it unpacks past the limit of {MAX_BYTES // 10**6:,} MB")
    start = content[:100]
    if len(start) == len(content) and not start.strip(_BLANK):
        raise InputError("it is empty")
    if start.startswith(_WORKBOOKS):
        with if_damaged(f"not a workbook{_DAMAGED}"):
            return read_workbook(content[:], options)
    if start.startswith(_PARQUET):
        with if_damaged(f"not a Parquet file{_DAMAGED}"):
            return _read_parquet(content)
    for magic, kind in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"it is {kind} file; save it as CSV or Parquet")
    return read_text(content, options)


def _read_parquet(content: Content) -> Grid:
    """Reads every column, and any named index. A duration counts in seconds."""
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    count = source.metadata.num_rows
    check_size(count, source.metadata.num_columns)
    frame = source.read().to_pandas(split_blocks=True, self_destruct=True)
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    empty = no_text(count)
    columns = []
    for _, typed in frame.items():
        # NumPy's kinds are "m" for a duration, and "i", "u" and "f" for numbers.
        column = typed.dt.total_seconds() if typed.dtype.kind == "m" else typed
        if column.dtype.kind in "iuf":
            columns.append(Cells(empty, column.to_numpy(float, na_value=np.nan), typed))
        else:
            text = column.astype(object).map(str, "ignore").to_numpy(object, na_value=None)
            columns.append(Cells(pa.chunked_array([text], "string"), typed=typed))
    return Grid(list(map(str, frame.columns)), columns, np.arange(count) + 1, "row", [])


def _rows_to_keep(grid: Grid, columns: list[Column], every_row: bool) -> Mask:
    """Marks all but blank rows, repeats of the header, remarks and summaries."""
    numeric = [column for column in columns if column.kind == "numbers"]
    keep = np.full(len(grid.lines), bool(numeric))
    if not numeric:
        return keep

    def drop(rows: NDArray, reason: str) -> None:
        """Leaves these rows out, and notes those that were still in."""
        rows = rows[keep[rows]]
        if len(rows):
            keep[rows] = False
            grid.notes.append(f"Dropped {places(grid.unit, grid.lines[rows])}: a {reason}.")

    numberless = np.flatnonzero(np.all([np.isnan(column.values) for column in numeric], axis=0))
    if len(numberless):
        texts = {c: c.text.take(numberless) for c in columns if c.kind != "aside"}
        # For each row that has no number, this counts the cells that hold anything.
        filled = sum(matching(text, r"\S") for text in texts.values())
        keep[numberless[filled == 0]] = False
        last = numeric[-1]
        # A repeated header is known by the last column's name, which \Q...\E quotes.
        drop(numberless[matching(texts[last], rf"^\s*\Q{last.name}\E\s*$")], "repeat of the header")
        is_remark = sum(c.stray[numberless] & matching(texts[c], _WORD) for c in numeric) > 0
        if every_row:  # a prediction keeps any row that has a label
            is_remark &= (filled == 1) & (len(columns) > 1)
        drop(numberless[is_remark], "remark")
    if not every_row:
        drop(summary_rows(columns, grid.lines, np.flatnonzero(keep)), "summary")
    return keep
