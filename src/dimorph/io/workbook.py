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

from dimorph.errors import InputError, in_quotes
from dimorph.io.cells import UNCALCULATED, is_number
from dimorph.io.grid import Cells, Grid, ReadOptions, check_size
from dimorph.io.layout import HEAD_LINES, Row, data_rows, find_layout

MAX_UNPACKED = 1_000_000_000
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Corner = tuple[int, int]  # a row and a column, from 0


def read_workbook(content: bytes, options: ReadOptions) -> Grid:
    """Reads the sheet that the user named, or the only one with a table."""
    # An xlsx or ods file is a zip archive, which starts with PK. An xls file is none.
    archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    parts = {part.filename: part.file_size for part in archive.infolist()} if archive else {}
    if sum(parts.values()) > MAX_UNPACKED:
        raise InputError(f"it unpacks past the limit of {MAX_UNPACKED // 10**6:,} MB")
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    title = _choose_sheet(book, options.sheet)
    is_ods = "content.xml" in parts
    sheet = book.get_sheet_by_name(title, load_merged_cells=not is_ods)
    last_row, last_column = sheet.end or (0, 0)
    check_size(last_row + 1, last_column + 1)
    # False keeps any empty rows and columns at the start, so that each cell keeps its place.
    cells = np.array(sheet.to_python(False, preserve_errors=True) or [[""]], object)
    if archive and "xl/workbook.xml" in parts:
        cells = _with_uncalculated(cells, archive, title)
    merged = _ods_merged(archive, title) if archive and is_ods else sheet.merged_cell_ranges
    # A merged cell, such as a group's label, gives its value to each row that it spans.
    for (top, left), (bottom, _) in merged:
        cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]

    first_rows = cells[: HEAD_LINES + (options.header or 0)]
    head = [Row(line, _texts(row)) for line, row in enumerate(first_rows, 1)]
    layout = find_layout(head, options.header)
    notes = [f"Read the sheet {title!r}."] if len(book.sheet_names) > 1 else []
    notes += layout.notes(head, "row")
    columns = list(map(_column, cells[layout.start - 1 :].T))
    lines = np.arange(layout.start, len(cells) + 1)
    return Grid(layout.names, columns, lines, "row", notes, units=layout.units)


def _text(value: Any) -> str:
    """Writes a cell as a text file would have it."""
    if type(value) is float:
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        # As in 26:30:05.250000, which is how a column of times is read.
        clock = f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        return clock.removesuffix(".000000")
    return value.value if isinstance(value, CellError) else str(value).strip()


def _texts(row: Any) -> list[str]:
    """Writes each cell of a row as text."""
    return list(map(_text, row))


def _column(typed: NDArray) -> Cells:
    """Parts a column's stored numbers from its text."""
    is_stored = np.array([type(value) in (int, float) for value in typed], bool)
    text = np.full(len(typed), None)
    text[~is_stored] = [cell or None for cell in _texts(typed[~is_stored])]
    numbers = np.where(is_stored, typed, np.nan).astype(float)
    typed[typed == ""] = None
    return Cells(pa.chunked_array([text], "string"), numbers, typed)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    """Returns the title of the sheet with this name or position, or else of the one table."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if wanted is not None:
        by_key = {str(position): title for position, title in enumerate(titles, 1)}
        by_key |= {title.lower(): title for title in titles}
        if wanted.lower() not in by_key:
            raise InputError(f"no sheet {wanted!r}; the sheets are {in_quotes(titles)}")
        return by_key[wanted.lower()]
    with_numbers, with_tables = [], []
    for sheet in sheets:
        if len(sheets) > 1 and sheet.visible == SheetVisibleEnum.Visible:
            cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            if rows := data_rows(map(_texts, cells.to_python(nrows=HEAD_LINES))):
                with_numbers.append(sheet.name)
            # A sheet of notes may hold a number or two, but not several rows with several each.
            if sum(sum(map(is_number, row)) > 1 for row in rows) > 1:
                with_tables.append(sheet.name)
    found = with_tables or with_numbers or titles[:1]
    if len(found) > 1:
        raise InputError(
            f"several sheets hold a table ({in_quotes(found)}); choose one with --sheet"
        )
    return found[0]


def _with_uncalculated(cells: NDArray, archive: ZipFile, title: str) -> NDArray:
    """Marks the formulas of an xlsx sheet that no spreadsheet program has calculated.

    A library that writes formulas stores no value, or else 0 and a request to calculate them all.
    """
    # The workbook lists each sheet with the id of a link, and that link names the sheet's file.
    book = archive.read("xl/workbook.xml")
    sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    path = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    formulas = _formula_values(archive.read(path[1:] if path[0] == "/" else f"xl/{path}"))
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', book)
    for column, values in formulas.items():
        are_placeholders = is_stale and set(values.values()) <= {"", "0"}
        if rows := [row for row, value in values.items() if are_placeholders or not value]:
            # A formula with no value may lie beyond the cells that Calamine has read.
            shape = np.maximum(cells.shape, (max(rows) + 1, column + 1))
            check_size(*shape)
            cells = np.pad(cells, [(0, more) for more in shape - cells.shape], constant_values="")
            cells[rows, column] = UNCALCULATED
    return cells


def _formula_values(sheet: bytes) -> dict[int, dict[int, str]]:
    """Returns the stored value of each formula by column and row, but for an empty text."""
    from openpyxl.utils import coordinate_to_tuple

    values: dict = defaultdict(dict)
    if re.search(rb"<(\w+:)?f[\s/>]", sheet):  # parsing is slow, and most sheets have none
        for number, row in enumerate(ElementTree.fromstring(sheet).iterfind(".//{*}row"), 1):
            for position, cell in enumerate(row, 1):
                # In a cell, <f> is the formula and <v> its value; t is the type, and r a name such
                # as B7.
                value = cell.findtext("{*}v", "")
                if cell.find("{*}f") is not None and (value or cell.get("t") != "str"):
                    name = cell.get("r")
                    line, column = coordinate_to_tuple(name) if name else (number, position)
                    values[column - 1][line - 1] = value
    return values


def _ods_merged(archive: ZipFile, title: str) -> Iterator[tuple[Corner, Corner]]:
    """Yields the top and the bottom of each merged cell, which Calamine does not find in ods."""
    content = archive.read("content.xml")
    if b"rows-spanned" not in content:
        return
    sheets = ElementTree.fromstring(content).iter(f"{_ODS}table")
    sheet = next(sheet for sheet in sheets if sheet.get(f"{_ODS}name") == title)
    # An ods file writes equal neighbours once, with the count of their repeats.
    top = 0
    for row in sheet.iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            if span := cell.get(f"{_ODS}number-rows-spanned"):
                yield (top, left), (top + int(span) - 1, left)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))
