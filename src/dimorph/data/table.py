"""A user's file as named columns of numbers or text, with notes on what was left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.data.binary_files import read_parquet, read_workbook
from dimorph.data.columns import Column, read_columns
from dimorph.data.files import PathLike, display_name, read_bytes
from dimorph.data.grid import Grid
from dimorph.data.rows import rows_to_keep
from dimorph.data.text_file import decode, read_text
from dimorph.errors import InputError

MAX_BYTES = 2_000 * 10**6
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an .xls or encrypted workbook; save it as plain .xlsx or CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 file; save it as CSV or Parquet",
    b"\x93NUMPY": "a NumPy file; save it as CSV or Parquet",
}


class ReadOptions(NamedTuple):
    """What settles an ambiguous file. None means that the file itself must say."""

    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # the line with the names, or 0 for none
    encoding: str | None = None


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    lines: NDArray[np.int64]  # each row's place in the file
    unit: str  # "line" or "row"
    named: bool
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """The column's values. It is an error if any cell holds text."""
        if column.kind in ("text", "empty"):
            cause = "holds text" if column.kind == "text" else "is empty"
            raise self.error(f"column {column.name!r} {cause}, but must hold numbers")
        if column.doubt:
            raise self.error(column.doubt)
        if len(column.stray):
            row = int(column.stray[0])
            raise self.error(
                f"{self.unit} {self.lines[row]}, column {column.name!r}: "
                f"{column.text[row].as_py()[:40]!r} is not a number; mend or empty the cell, "
                "or leave the column out"
            )
        return column.values


def read_table(path: PathLike, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Reads a text table, a workbook or a Parquet file, known by its content. "-" is stdin."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {options.decimal!r}")
    source, content = display_name(path), [read_bytes(path, MAX_BYTES)]
    try:
        grid = _read_grid(content.pop(), options)  # the bytes are freed once they are decoded
        return _table(source, grid, options.decimal)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read_grid(content: bytes, options: ReadOptions) -> Grid:
    if not content:
        raise InputError("it is empty")
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, options.sheet, options.header)
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content[:100]):
        return read_parquet(content)
    for start, cause in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise InputError(f"it is {cause}")
    text, notes = decode(content, options.encoding)
    del content
    grid = read_text(text, options.separator, options.header, options.decimal)
    return grid._replace(notes=notes + grid.notes)


def _table(source: str, grid: Grid, decimal: str | None) -> Table:
    notes = list(grid.notes)
    columns = read_columns(grid, decimal, notes)
    keep = rows_to_keep(grid, columns, notes)
    if not keep.any():
        raise InputError("no rows of numbers")
    if not keep.all():
        columns = [column.filtered(keep) for column in columns]
    return Table(source, columns, grid.lines[keep], grid.unit, grid.names is not None, notes)
