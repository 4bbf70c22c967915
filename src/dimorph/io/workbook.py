"""Tables in xlsx, xls and ods workbooks, which Calamine reads."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from dimorph.errors import InputError
from dimorph.io.cells import UNCALCULATED, is_number
from dimorph.io.grid import Cells, Grid, ReadOptions, check_size
from dimorph.io.layout import HEAD_LINES, Row, data_rows, find_layout

MAX_UNPACKED = 1_000 * 10**6
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(content: bytes, options: ReadOptions) -> Grid:
    archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    parts = {part.filename: part.file_size for part in archive.infolist()} if archive else {}
    if sum(parts.values()) > MAX_UNPACKED:
        raise InputError(f"it unpacks past the limit of {MAX_UNPACKED // 10**6:,} MB")
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    title, is_ods = _choose_sheet(book, options.sheet), "content.xml" in parts
    sheet = book.get_sheet_by_name(title, load_merged_cells=not is_ods)
    check_size(*(size + 1 for size in sheet.end or (0, 0)))
    cells = np.array(sheet.to_python(False, preserve_errors=True) or [[""]], object)
    if archive and "xl/workbook.xml" in parts:
        cells = _with_uncalculated(cells, archive, title)
    merged = _ods_merged(archive, title) if archive and is_ods else sheet.merged_cell_ranges
    for (top, left), (bottom, _) in merged:
        cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]
    head = _rows(cells[: HEAD_LINES + (options.header or 0)].tolist())
    layout = find_layout(head, options.header)
    notes = [f"Read the sheet {title!r}."] if len(book.sheet_names) > 1 else []
    notes += layout.notes(head, "row")
    columns = [_column(typed) for typed in cells[layout.start - 1 :].T]
    lines = np.arange(layout.start, len(cells) + 1)
    return Grid(layout.names, columns, lines, "row", notes, units=layout.units)


def _text(value: Any) -> str:
    if type(value) is float:
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        clock = f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        return clock.removesuffix(".000000")
    return value.value if isinstance(value, CellError) else str(value).strip()


def _rows(values: list[list[Any]]) -> list[Row]:
    return [Row(line, list(map(_text, row))) for line, row in enumerate(values, 1)]


def _column(typed: NDArray[np.object_]) -> Cells:
    stored = np.array([type(value) in (int, float) for value in typed], bool)
    text = np.full(len(typed), None)
    text[~stored] = [_text(value) or None for value in typed[~stored]]
    numbers = np.where(stored, typed, np.nan).astype(float)
    typed[typed == ""] = None
    return Cells(pa.chunked_array([text], pa.string()), numbers, typed)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if wanted is not None:
        keys = {str(k): title for k, title in enumerate(titles, 1)} | {t.lower(): t for t in titles}
        if wanted.lower() not in keys:
            raise InputError(f"no sheet {wanted!r}; the sheets are {', '.join(map(repr, titles))}")
        return keys[wanted.lower()]
    # A sheet of notes may hold a number or two, but not several rows with several each.
    with_numbers, with_tables = [], []
    for name in (s.name for s in sheets if sheets[1:] and s.visible == SheetVisibleEnum.Visible):
        head = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEAD_LINES)
        if rows := data_rows(_rows(head)):
            with_numbers.append(name)
        if sum(sum(map(is_number, row)) > 1 for row in rows) > 1:
            with_tables.append(name)
    if len(tables := with_tables or with_numbers) > 1:
        listed = ", ".join(map(repr, tables))
        raise InputError(f"several sheets hold a table ({listed}); choose one with --sheet")
    return (tables or titles)[0]


def _with_uncalculated(cells: NDArray, archive: ZipFile, title: str) -> NDArray:
    """A program that writes formulas stores no value, or 0 and a request to calculate them all."""
    book = archive.read("xl/workbook.xml")
    sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
    keys = [v for s in sheets for k, v in s.items() if s.get("name") == title and k.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    path = next(link.attrib["Target"] for link in links if link.get("Id") in keys)
    formulas = _formula_values(archive.read(path[1:] if path[0] == "/" else f"xl/{path}"))
    stale = re.search(rb'fullCalcOnLoad="(1|true)"', book)
    for column, values in formulas.items():
        zeros = stale and set(values.values()) <= {"", "0"}
        if rows := [row for row, value in values.items() if zeros or not value]:
            shape = np.maximum(cells.shape, (max(rows) + 1, column + 1))
            check_size(*shape)
            cells = np.pad(cells, [(0, n) for n in shape - cells.shape], constant_values="")
            cells[rows, column] = UNCALCULATED
    return cells


def _formula_values(sheet: bytes) -> dict[int, dict[int, str]]:
    """The stored value of each formula, by column and row. One that yields text may be empty."""
    from openpyxl.utils import coordinate_to_tuple

    values = defaultdict[int, dict[int, str]](dict)
    if re.search(rb"<(\w+:)?f[\s/>]", sheet):  # parsing is slow, and most sheets have none
        for number, row in enumerate(ElementTree.fromstring(sheet).iterfind(".//{*}row"), 1):
            for position, cell in enumerate(row, 1):
                value = cell.findtext("{*}v", "")
                if cell.find("{*}f") is not None and (value or cell.get("t") != "str"):
                    name = cell.get("r")
                    line, column = coordinate_to_tuple(name) if name else (number, position)
                    values[column - 1][line - 1] = value
    return values


def _ods_merged(archive: ZipFile, title: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Calamine finds the merged cells of the other formats."""
    if b"rows-spanned" in (content := archive.read("content.xml")):
        sheets, top = ElementTree.fromstring(content).iter(f"{_ODS}table"), 0
        sheet = next(sheet for sheet in sheets if sheet.get(f"{_ODS}name") == title)
        for row in sheet.iter(f"{_ODS}table-row"):
            left = 0
            for cell in row:
                if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    yield (top, left), (top + span - 1, left)
                left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            top += int(row.get(f"{_ODS}number-rows-repeated", 1))
