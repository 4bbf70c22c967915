"""Writes a table that was read, with more columns."""

import csv
import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.io.cells import FORMULA, as_text, matching
from dimorph.io.columns import Column
from dimorph.io.table import Table

Added = dict[str, NDArray]  # of numbers or, with NaN for none, of text

SHEET_ROWS = 1_048_576
_PLAIN_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_CODE = r"^(0[0-9]+|[0-9]{16,})$"  # digits that would not survive as a number, such as 007


def writer_for(path: Path | None) -> Callable[[Table, Added], Any]:
    """Returns the function that writes the format which the file's name asks for."""
    suffix = path.suffix.lower() if path else ""
    if suffix in (".xls", ".xlsm", ".xlsb", ".ods", ".gz", ".bz2", ".xz"):
        raise InputError(f"cannot write {path}: name a .csv, .xlsx or .parquet file")
    return {".xlsx": to_workbook, ".parquet": to_parquet}.get(suffix, to_csv)


def to_csv(table: Table, added: Added) -> str:
    """Writes commas and decimal points. Plain numbers and text keep their spelling."""
    added_cells = (map(_csv_cell, column.tolist()) for column in added.values())
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(map(as_text, [*table.names, *added]))
    writer.writerows(zip(*map(_csv_column, table.columns), *added_cells, strict=True))
    return content.getvalue()


def _csv_cell(value: float | str) -> float | str:
    """Makes NaN an empty cell, and keeps a spreadsheet from running text."""
    if isinstance(value, float):
        return "" if math.isnan(value) else value
    return value if re.match(_PLAIN_NUMBER, value) else as_text(value)


def _csv_column(column: Column) -> list[str]:
    """Returns the cells as they were, but spells anew any number that would be misread."""
    is_plain = matching(column.text, _PLAIN_NUMBER)
    cells = column.text.fill_null("").to_pylist()
    for row in np.flatnonzero(~is_plain & matching(column.text, FORMULA)):
        cells[row] = as_text(cells[row])
    if not column.doubt and column.kind != "times":
        # What a reader would make of each cell. It differs for 1,5 or 12%, and for stored numbers.
        as_read_back = pc.if_else(is_plain, column.text, None).cast("float64").to_numpy()
        suffix = column.affix if column.affix in ("", "%") else f" {column.affix}"
        for row in np.flatnonzero(~np.isnan(column.values) & (as_read_back != column.values)):
            digits = repr(column.values.item(row)).removesuffix(".0")
            cells[row] = digits + suffix if column.affix in cells[row] else digits
    return cells


def _typed(column: Column) -> Any:
    """Returns the cells as the file stored them, or else as numbers where that loses nothing."""
    if column.typed is not None:
        return column.typed
    has_codes = matching(column.text, _CODE).any()
    if column.kind in ("text", "times") or column.doubt or column.affix or has_codes:
        return column.text.to_numpy()
    if column.stray.any():
        return np.where(column.stray, column.text, column.values)
    return column.values


def to_parquet(table: Table, added: Added) -> bytes:
    """Writes each column with its type, or as text if it mixes types."""
    import pyarrow.parquet

    columns = []
    for column in table.columns:
        try:
            columns.append(pa.array(_typed(column), from_pandas=True))
        except pa.ArrowException:
            columns.append(column.spelled())
    columns += (pa.array(values, from_pandas=True) for values in added.values())
    content = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns, [*table.names, *added]), content)
    return content.getvalue()


def to_workbook(table: Table, added: Added) -> bytes:
    """Writes one sheet, in which each cell keeps its type."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from pandas import isna
    from python_calamine import CellError

    if len(table.lines) >= SHEET_ROWS:
        raise table.error("it has more rows than a workbook can hold; write CSV or Parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("prediction")

    def cell(value: Any) -> Any:
        """Returns a value as openpyxl is to write it."""
        if isinstance(value, CellError):
            return value.value
        if isna(value) is True:  # and not an array, as for a list
            return None
        # A workbook has no time zones, so a time that has one is written as text.
        has_zone = getattr(value, "tzinfo", None)
        if not (has_zone or isinstance(value, float | str | bytes | np.ndarray | list | dict)):
            return value
        # Left to itself, openpyxl drops a number's 17th digit, and takes "=1" for a formula.
        is_number = isinstance(value, float) and math.isfinite(value)
        text = repr(value).removesuffix(".0") if is_number else str(value)
        written = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", text))
        written.data_type = "n" if is_number else "s"  # a number or a string
        return written

    columns = (cells.tolist() for cells in (*map(_typed, table.columns), *added.values()))
    for row in ([*table.names, *added], *zip(*columns, strict=True)):
        sheet.append(list(map(cell, row)))
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
