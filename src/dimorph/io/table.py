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
from dimorph.io import cells
from dimorph.io.columns import Column, read_columns
from dimorph.io.files import (
    Content,
    PathLike,
    about,
    display_name,
    if_damaged,
    read_content,
    read_up_to,
)
from dimorph.io.grid import Cells, Grid, ReadOptions, check_size, no_text, places
from dimorph.io.summaries import summary_rows
from dimorph.io.text_file import read_text
from dimorph.io.workbook import read_workbook

MAX_BYTES = 2_000 * 10**6
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_UNREAD = {b"\x89HDF": "an HDF5", b"\x93NUMPY": "a NumPy", b"#!TDV": "a binary Tecplot"}
_WORD = r"^\s*[^\s\pN<>≤≥≦≧＜＞=#+.(-]|^\W*\pL+ "
_NO_READING = rf"{cells.LIMIT}|^\PN*$"  # a limit such as <0.01, or a word such as n.d.
_UNCALCULATED = (
    "its formula was never calculated; open the workbook in a spreadsheet program, recalculate it "
    "and save it"
)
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
        text, lines = column.text.filter(column.stray), self.lines[column.stray]
        wrong = ~cells.matching(text, _NO_READING) | (len(text) > max(2, len(self.lines) / 2))
        for row in np.flatnonzero(wrong | cells.matching(text, cells.UNCALCULATED))[:1]:
            cell = text[row].as_py()[:40]
            cause = f"{cell!r} is not a number; mend or empty the cell, or leave the column out"
            cause = _UNCALCULATED if cell == cells.UNCALCULATED else cause
            raise self.error(f"{self.unit} {lines[row]}, column {column.name!r}: {cause}")
        return column.values


def read_table(path: PathLike, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Reads a text table, a workbook or a Parquet file, known by its content. "-" is stdin."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {options.decimal!r}")
    if not 0 <= (options.header or 0) <= MAX_BYTES:
        raise InputError(f"--header takes the number of a line, or 0, not {options.header}")
    source, content = display_name(path), read_content(path, MAX_BYTES)
    with about(source):
        grid = _read_grid(content, options)
        columns = read_columns(grid, options.decimal, grid.notes)
        if not (keep := _rows_to_keep(grid, columns, options.every_row)).any():
            raise InputError("no rows of numbers")
    if not keep.all():
        columns = [column.filtered(keep) for column in columns]
    units = {c.name: c.affix for c in columns if re.fullmatch(cells.UNIT, c.affix)}
    units |= {c.name: "s" for c in columns if c.kind == "times"}
    units |= {c.name: u for c, u in zip(columns, grid.units, strict=False) if u not in ("", c.name)}
    named = grid.names is not None
    return Table(source, columns, grid.lines[keep], grid.unit, named, grid.notes, units)


def _read_grid(content: Content, options: ReadOptions) -> Grid:
    if module := next((_PACKED[magic] for magic in _PACKED if content[:9].startswith(magic)), None):
        with if_damaged(f"not a packed file{_DAMAGED}"):
            content = read_up_to(module.open(io.BytesIO(content)), MAX_BYTES)
        if len(content) > MAX_BYTES:
            raise InputError(f"it unpacks past the limit of {MAX_BYTES // 10**6:,} MB")
    if len(start := content[:100]) < 100 and not start.strip(b"\xef\xbb\xbf\xff\xfe\0 \r\n"):
        raise InputError("it is empty")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        with if_damaged(f"not a workbook{_DAMAGED}"):
            return read_workbook(content[:], options)
    if start.startswith(b"PAR1\x15"):  # a header could start with PAR1 too
        with if_damaged(f"not a Parquet file{_DAMAGED}"):
            return _read_parquet(content)
    for kind in (_UNREAD[magic] for magic in _UNREAD if start.startswith(magic)):
        raise InputError(f"it is {kind} file; save it as CSV or Parquet")
    return read_text(content, options)


def _read_parquet(content: Content) -> Grid:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    check_size(count := source.metadata.num_rows, source.metadata.num_columns)
    frame, columns = source.read().to_pandas(split_blocks=True, self_destruct=True), []
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    for _, typed in frame.items():
        column = typed.dt.total_seconds() if typed.dtype.kind == "m" else typed
        if column.dtype.kind in "iuf":
            columns.append(Cells(no_text(count), column.to_numpy(float, na_value=np.nan), typed))
        else:
            text = pa.table(
                [pa.array(column.astype(object).map(str, "ignore"), from_pandas=True)], [""]
            )[0].cast(pa.string())
            columns.append(Cells(text, None, typed))
    return Grid(list(map(str, frame.columns)), columns, np.arange(count) + 1, "row", [])


def _rows_to_keep(grid: Grid, columns: list[Column], every_row: bool) -> NDArray:
    """Leaves out blank rows, repeats of the header, remarks and summaries."""
    if not (numeric := [column for column in columns if column.kind == "numbers"]):
        return np.zeros(0)
    keep = np.ones(len(grid.lines), bool)

    def drop(rows: Any, reason: str) -> None:
        if len(rows := np.asarray(rows, int)[keep[rows]]):
            keep[rows] = False
            grid.notes.append(f"Dropped {places(grid.unit, grid.lines[rows])}: a {reason}.")

    if len(bare := np.flatnonzero(np.all([np.isnan(c.values) for c in numeric], axis=0))):
        texts = {column: column.text.take(bare) for column in columns if column.kind != "aside"}
        filled = sum(cells.matching(text, r"\S") for text in texts.values())
        keep[bare[filled == 0]] = False
        last = numeric[-1]
        drop(bare[cells.matching(texts[last], rf"^\s*\Q{last.name}\E\s*$")], "repeat of the header")
        words = sum(c.stray[bare] & cells.matching(texts[c], _WORD) for c in numeric) > 0
        is_lone = (filled == 1) & (len(columns) > 1)
        drop(bare[words & is_lone if every_row else words], "remark")
    if not every_row:
        drop(summary_rows(columns, grid.lines, np.flatnonzero(keep)), "summary")
    return keep
