"""Names each column, and decides what it holds and how its numbers are spelled."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.io import cells
from dimorph.io.grid import Cells, Grid
from dimorph.io.identifiers import is_identifier

_SAMPLE_CELLS, _SAMPLE_ROWS = 1_500, 50  # of a table, and of a column at least
_SHORT = 30  # cells, of which most may be summaries
_COLOUR_CODE = r"\x1b\[[0-9;]*m"


@dataclass(eq=False)
class Column:
    name: str
    text: pa.ChunkedArray  # as in the file; null where it is empty or stores a number as such
    values: NDArray[np.float64]  # NaN where a cell holds no number
    stray: NDArray[np.bool_]  # the rows that hold text, in a column of numbers
    typed: Any  # as in Cells
    kind: str = "text"  # or "numbers", "times", "empty", "index" of rows, "aside" for constants
    doubt: str | None = None  # why its numbers could be read in two ways
    affix: str = ""  # such as % or $, if its numbers carry one
    decimal: str = "."  # the mark that its numbers were read with

    def filtered(self, keep: NDArray[np.bool_]) -> Column:
        typed = None if self.typed is None else self.typed[keep]
        text, values = self.text.filter(keep), self.values[keep]
        return replace(self, text=text, values=values, stray=self.stray[keep], typed=typed)

    @property
    def size(self) -> int:
        """Its filled cells."""
        if self.kind == "numbers":
            return int(np.count_nonzero(self.stray | ~np.isnan(self.values)))
        return len(self.text) - self.text.null_count

    def spelled(self) -> pa.ChunkedArray:
        """Each cell as text."""
        return pc.coalesce(self.text, pa.array(self.values, from_pandas=True).cast(pa.string()))


def clean_label(label: str) -> str:
    """With accents composed, and without colour codes or the padding of a fixed width."""
    return unicodedata.normalize("NFC", re.sub(rf"{_COLOUR_CODE}|\0", "", cells.unescaped(label)))


def clean_name(name: str) -> str:
    """One line of printable text, with accents composed and no terminal colour codes."""
    name = re.sub(_COLOUR_CODE, "", unicodedata.normalize("NFC", name))
    return " ".join("".join(c for c in name if c.isprintable() or c.isspace()).split())


def read_columns(grid: Grid, decimal: str | None, notes: list[str]) -> list[Column]:
    width = len(grid.columns)
    given = [*map(clean_name, grid.names or []), *[""] * width][:width]
    names = _distinct([name or f"col{j + 1}" for j, name in enumerate(given)], notes)
    samples = [
        _sample(column, max(_SAMPLE_ROWS, _SAMPLE_CELLS // width)) for column in grid.columns
    ]
    agreed = "".join({grid.decimal, *(_vote(numbers or []) for numbers, _ in samples)})

    def read(j: int) -> Column:
        (text, stored, typed), (numbers, affix) = grid.columns[j], samples[j]
        values = np.broadcast_to(np.nan, len(text)) if stored is None else stored
        column = Column(names[j], text, values, np.zeros(len(text), bool), typed)
        if (times := _as_times(column)) or numbers is None:
            return times or column
        mark, doubt = decimal or _vote(numbers) or agreed, None
        if len(mark) != 1:
            mark, doubt = _unsettled(numbers, grid.separator, bool(agreed))
        column = _as_numbers(column, mark, affix, bool(numbers))
        if doubt:
            column.doubt = (
                f"{doubt!r} in column {column.name!r} can be read in two ways; pass --decimal . "
                "or --decimal ,"
            )
        is_named = grid.names and (j == 0 or given[j])
        if is_named and column.kind == "numbers" and is_identifier(given[j], column.values):
            column.kind = "index"
        return column

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(read, range(width)))
    for c in (column for column in columns if column.affix):
        notes.append(f"Read column {c.name!r} as numbers in {c.affix}, so that 5 {c.affix} is 5.")
    spacers = [c.kind == "empty" and not name for c, name in zip(columns, given, strict=True)]
    _mark_asides(columns, spacers, [cells.is_text(name) or not grid.names for name in given])
    while columns and spacers.pop():
        columns.pop()
    return columns


def _sample(column: Cells, size: int) -> tuple[list[str] | None, str]:
    """Some of its numbers as they are spelled, less the affix of most; None if it holds text."""
    text = column.text.drop_null()
    # Rows at random, since a regular step could fall in time with a pattern in the table.
    rows = np.random.default_rng(0).choice(len(text), min(size, len(text)), replace=False)
    found = (text[row].as_py().strip() for row in sorted(rows))
    filled = [cell for cell in found if not cells.is_missing(cell)]
    if not filled:
        return [], ""
    stored = (
        0 if column.stored is None else np.sum(~np.isnan(column.stored)) * len(rows) / len(text)
    )
    numbers = list(filter(cells.is_quantity, filled))
    leads = len(filled) < _SHORT and all(map(cells.is_number, filled[:3]))
    if 3 * (stored + len(numbers)) < stored + len(filled) and not leads:
        return None, ""
    if not re.search("[.,]", "".join(numbers)) and cells.may_contain(text, b".,"):  # a rare mark
        numbers += map(str.strip, text.filter(cells.matching(text, "[.,]"))[:size].to_pylist())
    numbers = [re.sub(cells.LIMIT, "", cell) for cell in numbers]  # which shows its mark too
    affixes = [re.sub(cells.DIGITS, "", c, count=1) for c in numbers if not cells.is_number(c)]
    for affix, count in Counter(cell.lstrip("-+−").strip() for cell in affixes).most_common(1):
        if 2 * count > stored + len(numbers) and not re.search(r"^$|^\(|[<>≤≥~≈±*#]", affix):
            return [re.sub(rf"\s*{re.escape(affix)}\s*", "", cell) for cell in numbers], affix
    return numbers, ""


def _vote(numbers: list[str]) -> str:
    """The decimal mark that the cells show, if any."""
    marks = Counter(map(cells.decimal_marks, numbers))
    return max(".,", key=marks.__getitem__) if marks["."] or marks[","] else ""


def _unsettled(numbers: list[str], separator: str | None, mixed: bool) -> tuple[str, str | None]:
    """The likelier mark for cells such as 1.250, and such a cell if the other is likely too."""
    numbers = list(filter(cells.is_number, numbers))
    commas, points = ([cell for cell in numbers if mark in cell] for mark in ",.")
    if commas:
        return ",", commas[0]
    rounded = separator != " " and all(cell.endswith("0") for cell in points)
    grouped = separator == ";" or len(points) < len(numbers) or rounded  # as 950 beside 1.250
    return ".", points[0] if points and (mixed or (grouped and separator != ",")) else None


def _distinct(names: list[str], notes: list[str]) -> list[str]:
    counts, taken = Counter(names), set(names)
    for j, name in enumerate(names):
        if counts[name] > 1:
            while names[j] in taken:
                names[j] += f"_{j + 1}"
            taken.add(names[j])
            notes.append(f"Several columns are named {name!r}, so this one is {names[j]!r}.")
    return names


def _as_times(column: Column) -> Column | None:
    """Clock times and durations, such as 26:30:00."""
    if not cells.matching(column.text.drop_null()[:3], cells.CLOCK).any():
        return None
    parts = pc.extract_regex(column.text, cells.CLOCK).flatten()
    hours, minutes, seconds = (part.cast(pa.float64()).to_numpy() for part in parts)
    values = np.copysign(3600 * abs(hours) + 60 * minutes + seconds, hours)
    stray = np.isnan(values) & column.text.is_valid().to_numpy()
    return replace(column, kind="times", values=values, stray=stray) if stray.mean() < 0.5 else None


def _as_numbers(column: Column, mark: str, affix: str, was_seen: bool) -> Column:
    """It stays text if it holds a few remarks, or if it has no number and none `was_seen`."""
    text, values, stray, limits = column.text, column.values, column.stray, 0
    if text.null_count < len(text):
        bare, sign, space = text, re.escape(affix).replace(r"\ ", " "), r"[\s\pZ]*"
        if affix:
            pattern = rf"^{space}([-+−]?){sign}{space}|{sign}{space}$"
            bare = pc.replace_substring_regex(text, pattern, r"\1")
        read = cells.to_numbers(bare, mark)
        values, stray = np.fmax(values, read), np.isnan(read)
        stray[stray] = ~cells.are_missing(bare.filter(stray)).to_numpy()
        if affix and not re.fullmatch(cells.CURRENCY, affix):  # is 0.07 beside 6% 7%?
            stray |= ~cells.matching(text, sign) & (abs(read) > 0)
        limits = cells.matching(text.filter(stray), cells.LIMIT + cells.DIGITS).sum()
    numbers, words = np.count_nonzero(~np.isnan(values)) + limits, np.count_nonzero(stray) - limits
    are_remarks = words >= numbers and 2 * (numbers + words) <= len(values)
    if words and (are_remarks or not (numbers or was_seen)):
        return replace(column, values=values)
    kind = "numbers" if numbers or words else "empty"
    return Column(column.name, text, values, stray, column.typed, kind, None, affix, mark)


def _mark_asides(columns: list[Column], spacers: list[bool], named: list[bool]) -> None:
    """The columns that hold a few constants beside the table, and no variable of it."""
    sizes = {j: column.size for j, column in enumerate(columns) if column.kind == "numbers"}
    runs = [list(run) for _, run in groupby(range(len(columns)), spacers.__getitem__)]
    table = set(max(runs, key=lambda run: sum(sizes.get(j, 0) for j in run), default=[]))
    rows = max((sizes.get(j, 0) for j in table), default=0)
    for j, size in sizes.items():
        left, is_few = columns[max(j - 1, 0)], 2 * size <= rows
        is_labelled = left.kind == "text" and abs(left.size - size) <= 1
        if j in table:
            is_aside = is_few and (is_labelled or not named[j] or size == 1 < rows - 2)
        else:
            is_aside = is_few or not named[j] or (is_labelled and size != rows)
        if is_aside:
            columns[j].kind = "aside"
