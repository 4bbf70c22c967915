"""Writes a table that was read, with more columns."""

import csv
import io
import math
import re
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

SHEET_ROWS = 2**20
_PLAIN_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def writer_for(path: Path | None) -> Any:
    suffix = path.suffix.lower() if path else ""
    if suffix in (".xls", ".xlsm", ".xlsb", ".ods", ".gz", ".bz2", ".xz"):
        raise InputError(f"cannot write {path}: name a .csv, .xlsx or .parquet file")
    return {".xlsx": to_workbook, ".parquet": to_parquet}.get(suffix, to_csv)


def to_csv(table: Table, added: Added) -> str:
    """Commas and decimal points. Plain numbers and text keep their spelling."""
    values = (map(_added, column.tolist()) for column in added.values())
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    writer.writerow(map(as_text, [*table.names, *added]))
    writer.writerows(zip(*map(_spelled, table.columns), *values, strict=True))
    return content.getvalue()


def _added(value: float | str) -> float | str:
    if isinstance(value, float):
        return "" if math.isnan(value) else value
    return value if re.match(_PLAIN_NUMBER, value) else as_text(value)


def _spelled(column: Column) -> list[str]:
    plain = matching(column.text, _PLAIN_NUMBER)
    cells = pc.fill_null(column.text, "").to_pylist()
    for row in np.flatnonzero(~plain & matching(column.text, FORMULA)):
        cells[row] = as_text(cells[row])
    if column.doubt is None and column.kind != "times":
        shown = pc.if_else(plain, column.text, None).cast(pa.float64()).to_numpy()
        suffix = column.affix if column.affix in ("", "%") else f" {column.affix}"
        for row in np.flatnonzero(~np.isnan(column.values) & (shown != column.values)):
            digits = repr(column.values.item(row)).removesuffix(".0")
            cells[row] = digits + suffix if column.affix in cells[row] else digits
    return cells


def _typed(column: Column) -> Any:
    """The cells as the file stored them, or else as numbers where that loses nothing."""
    if column.typed is not None:
        return column.typed
    is_label = matching(column.text, r"^(0[0-9]+|[0-9]{16,})$").any()
    if column.kind in ("text", "times") or column.doubt or column.affix or is_label:
        return column.text.to_numpy()
    return (
        np.where(column.stray, column.text, column.values) if column.stray.any() else column.values
    )


def to_parquet(table: Table, added: Added) -> bytes:
    import pyarrow.parquet

    def uniform(column: Column) -> Any:
        try:
            return pa.array(_typed(column), from_pandas=True)
        except pa.ArrowException:  # a column of Parquet has one type
            return column.spelled()

    more = (pa.array(values, from_pandas=True) for values in added.values())
    whole = pa.table([*map(uniform, table.columns), *more], [*table.names, *added])
    pyarrow.parquet.write_table(whole, content := io.BytesIO())
    return content.getvalue()


def to_workbook(table: Table, added: Added) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from pandas import isna
    from python_calamine import CellError

    if len(table.lines) >= SHEET_ROWS:
        raise table.error("it has more rows than a workbook can hold; write CSV or Parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("prediction")

    def cell(value: Any) -> Any:
        if isinstance(value, CellError):
            return value.value
        if isna(value) is True:
            return None
        has_zone = getattr(value, "tzinfo", None)
        if not (has_zone or isinstance(value, float | str | bytes | np.ndarray | list | dict)):
            return value
        # Left to itself, openpyxl drops a number's 17th digit, and takes "=1" for a formula.
        is_number = isinstance(value, float) and math.isfinite(value)
        text = repr(value).removesuffix(".0") if is_number else str(value)
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", text))
        made.data_type = "n" if is_number else "s"
        return made

    columns = (cells.tolist() for cells in (*map(_typed, table.columns), *added.values()))
    for row in ([*table.names, *added], *zip(*columns, strict=True)):
        sheet.append(list(map(cell, row)))
    book.save(content := io.BytesIO())
    return content.getvalue()
