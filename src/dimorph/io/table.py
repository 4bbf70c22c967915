"""A user's file as named columns of numbers or text, with notes on what was left out."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.io import cells
from dimorph.io.columns import Column, read_columns
from dimorph.io.files import Content, PathLike, display_name, read_content, read_up_to
from dimorph.io.grid import Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.summaries import summary_rows
from dimorph.io.text_file import read_text
from dimorph.io.workbook import read_workbook

MAX_BYTES = 2_000 * 10**6
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_UNREAD = {b"\x89HDF": "an HDF5", b"\x93NUMPY": "a NumPy", b"#!TDV": "a binary Tecplot"}
_WORD = r"^\s*[^\s\pN<>≤≥#+.(-]|^\W*\pL+ "
_NO_READING = r"^\s*[<>≤≥]|^\PN*$"  # a limit such as <0.01, or a word such as n.d.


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

    def summaries(self) -> list[int]:
        """The rows that sum up others, in a table that was read with `every_row`."""
        return summary_rows(self.columns, self.lines, np.arange(len(self.lines)))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """The column's values. A few cells may hold a word or a limit, and so have none."""
        if column.kind in ("text", "empty"):
            cause = "holds text" if column.kind == "text" else "is empty"
            raise self.error(f"column {column.name!r} {cause}, but must hold numbers")
        if column.doubt:
            raise self.error(column.doubt)
        if len(column.stray):
            text = column.text.take(column.stray)
            few = len(text) <= max(2, len(self.lines) / 2)
            wrong = ~(cells.matching(text, _NO_READING) & few)
            for row in column.stray[wrong | cells.matching(text, cells.UNCALCULATED)][:1].tolist():
                cell = column.text[row].as_py()[:40]
                raise self.error(
                    f"{self.unit} {self.lines[row]}, column {column.name!r}: "
                    + (
                        "its formula was never calculated; open the workbook in a spreadsheet "
                        "program, recalculate it and save it"
                        if cell == cells.UNCALCULATED
                        else f"{cell!r} is not a number; mend or empty the cell, or leave the "
                        "column out"
                    )
                )
        return column.values


def read_table(path: PathLike, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Reads a text table, a workbook or a Parquet file, known by its content. "-" is stdin."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {options.decimal!r}")
    if not 0 <= (options.header or 0) <= MAX_BYTES:
        raise InputError(f"--header takes the number of a line, or 0, not {options.header}")
    source, content = display_name(path), read_content(path, MAX_BYTES)
    try:
        return _table(source, _read_grid(content, options), options)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read_grid(content: Content, options: ReadOptions) -> Grid:
    for module in (_PACKED[magic] for magic in _PACKED if content[:9].startswith(magic)):
        content = _guarded("a packed file", read_up_to, module.open(io.BytesIO(content)), MAX_BYTES)
        if len(content) > MAX_BYTES:
            raise InputError(f"it unpacks past the limit of {MAX_BYTES // 10**6:,} MB")
    if len(start := content[:100]) < 100 and not start.strip(b"\xef\xbb\xbf\xff\xfe\0 \r\n"):
        raise InputError("it is empty")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _guarded("a workbook", read_workbook, content[:], options)
    if start.startswith(b"PAR1\x15"):  # a header could start with PAR1 too
        return _guarded("a Parquet file", _read_parquet, content)
    for kind in (_UNREAD[magic] for magic in _UNREAD if start.startswith(magic)):
        raise InputError(f"it is {kind} file; save it as CSV or Parquet")
    return read_text(content, options)


def _guarded(kind: str, read: Callable[..., Any], *arguments: Any) -> Any:
    """The libraries raise errors of many types on a damaged file."""
    try:
        return read(*arguments)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"not {kind}, or a damaged or locked one: {error}") from error


def _read_parquet(content: bytes) -> Grid:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    check_size(count := source.metadata.num_rows, source.metadata.num_columns)
    frame, columns = source.read().to_pandas(split_blocks=True, self_destruct=True), []
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    for _, column in frame.items():
        typed = pa.table([pa.array(column)], [""])[0]
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        if column.dtype.kind in "iuf":
            columns.append(Cells(no_text(count), column.to_numpy(float, na_value=np.nan), typed))
        else:
            text = pa.array(column.astype(object).map(str, "ignore"), pa.string(), from_pandas=True)
            columns.append(Cells(pa.table([text], [""])[0], None, typed))
    return Grid(list(map(str, frame.columns)), columns, np.arange(count) + 1, "row", [])


def _table(source: str, grid: Grid, options: ReadOptions) -> Table:
    notes = list(grid.notes)
    columns = read_columns(grid, options.decimal, notes)
    keep = _rows_to_keep(grid, columns, notes, options.every_row)
    if not keep.any():
        raise InputError("no rows of numbers")
    if not keep.all():
        columns = [column.filtered(keep) for column in columns]
    units = {c.name: c.affix for c in columns if re.fullmatch(cells.UNIT, c.affix)}
    units |= {c.name: "s" for c in columns if c.kind == "times"}
    units |= {c.name: u for c, u in zip(columns, grid.units, strict=False) if u not in ("", c.name)}
    return Table(source, columns, grid.lines[keep], grid.unit, grid.names is not None, notes, units)


def _rows_to_keep(grid: Grid, columns: list[Column], notes: list[str], every: bool) -> NDArray:
    """Leaves out blank rows, repeats of the header, remarks and summaries."""
    numeric = [column for column in columns if column.kind == "numbers"]
    keep = np.full(len(grid.lines), bool(numeric))
    bare = np.flatnonzero(np.isnan(numeric[0].values)) if numeric else np.empty(0, int)
    for column in numeric[1:]:
        bare = bare[np.isnan(column.values[bare])]  # the rows with no number

    def drop(rows: Any, reason: str) -> None:
        if len(rows := np.asarray(rows, int)[keep[rows]]):
            keep[rows] = False
            notes.append(f"Dropped {places(grid.unit, grid.lines[rows])}: a {reason}.")

    if len(bare):
        texts = {c.name: c.text.take(bare) for c in columns if c.kind != "aside"}
        filled = np.sum([cells.matching(text, r"\S") for text in texts.values()], axis=0)
        keep[bare[filled == 0]] = False
        last = numeric[-1].name
        drop(bare[cells.matching(texts[last], rf"^\s*\Q{last}\E\s*$")], "repeat of the header")
        words = (np.isin(bare, c.stray) & cells.matching(texts[c.name], _WORD) for c in numeric)
        remark = np.any(list(words), axis=0) & ((filled == 1) & (len(columns) > 1) | (not every))
        drop(bare[remark], "remark")
    if numeric and not every:
        drop(summary_rows(columns, grid.lines, np.flatnonzero(keep)), "summary")
    return keep
