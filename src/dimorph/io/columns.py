"""Names each column, and decides what it holds and how its numbers are spelled."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.io import cells
from dimorph.io.grid import Cells, Grid
from dimorph.io.identifiers import is_identifier

_SAMPLE_CELLS = 1_500
_COLOUR_CODE = r"\x1b\[[0-9;]*m"
_ADVICE = "pass --decimal . or --decimal ,"


class Column(NamedTuple):
    name: str
    kind: str  # "numbers", "times", "text", "empty", "index" of rows, or "aside" for constants
    values: NDArray[np.float64]  # NaN where a cell holds no number
    text: pa.ChunkedArray  # as in the file; null where it is empty or stores a number as such
    stray: NDArray[np.int64]  # the rows that hold text, in a column of numbers
    doubt: str | None = None  # why its numbers could be read in two ways
    affix: str = ""  # such as % or $, if its numbers carry one
    typed: NDArray[np.object_] | pa.ChunkedArray | None = None  # as in Cells
    decimal: str = "."  # the mark that its numbers were read with

    def filtered(self, keep: NDArray[np.bool_]) -> Column:
        stray = np.searchsorted(np.flatnonzero(keep), self.stray[keep[self.stray]])
        typed = self.typed.filter(keep) if isinstance(self.typed, pa.ChunkedArray) else self.typed
        typed = typed[keep] if isinstance(typed, np.ndarray) else typed
        text = self.text.filter(keep)
        return self._replace(values=self.values[keep], text=text, stray=stray, typed=typed)

    def labels(self) -> tuple[NDArray[np.int32], list[str]]:
        """A code for each row, -1 where it is empty, and the label for which each code stands."""
        numbers = pc.cast(pa.array(self.values, from_pandas=True), pa.string())
        text = pc.utf8_trim_whitespace(pc.coalesce(self.text, numbers))
        coded = pc.if_else(pc.equal(text, ""), None, text).combine_chunks().dictionary_encode()
        spellings = pa.array(map(clean_label, coded.dictionary.to_pylist()), pa.string())
        coded = spellings.dictionary_encode().take(coded.indices)
        return pc.fill_null(coded.indices, -1).to_numpy(), coded.dictionary.to_pylist()


def clean_label(label: str) -> str:
    """With accents composed, and without colour codes or the padding of a fixed width."""
    return unicodedata.normalize("NFC", re.sub(rf"{_COLOUR_CODE}|\0", "", cells.unescaped(label)))


def clean_name(name: str) -> str:
    """One line of printable text, with accents composed and no terminal colour codes."""
    name = re.sub(_COLOUR_CODE, "", unicodedata.normalize("NFC", name))
    return " ".join("".join(c for c in name if c.isprintable() or c.isspace()).split())


def read_columns(grid: Grid, decimal: str | None, notes: list[str]) -> list[Column]:
    count, width = len(grid.lines), len(grid.columns)
    # Rows at random, since a regular step could fall in time with a pattern in the table.
    wanted = min(count, max(50, _SAMPLE_CELLS // max(1, width)))
    rows = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
    previews = [_preview(column, rows) for column in grid.columns]
    votes = [_vote(preview.numbers) for preview in previews]
    given = [*map(clean_name, grid.names or []), *[""] * width][:width]
    names = _distinct([name or f"col{j + 1}" for j, name in enumerate(given)], notes)
    agreed = "".join({*votes, grid.decimal})

    def read(name: str, column: Cells, preview: _Preview, vote: str) -> Column:
        if any(re.match(cells.CLOCK, cell) for cell in column.text.drop_null()[:3].to_pylist()):
            seconds = cells.to_seconds(column.text)
            stray = np.flatnonzero(np.isnan(seconds) & column.text.is_valid().to_numpy())
            if 2 * len(stray) < len(seconds):
                return Column(name, "times", seconds, column.text, stray, typed=column.typed)
        mark, doubt = decimal or vote or agreed, None
        if len(mark) != 1:
            mark, doubt = _unsettled(preview.numbers, grid.separator, bool(agreed))
        doubt = doubt and f"{doubt!r} in column {name!r} can be read in two ways; {_ADVICE}"
        return _column(name, column, preview, mark)._replace(doubt=doubt, decimal=mark)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(read, names, grid.columns, previews, votes))
    notes += [
        f"Read column {c.name!r} as numbers in {c.affix}, so that 5 {c.affix} is 5."
        for c in columns
        if c.affix
    ]
    for j, (column, name) in enumerate(zip(columns, given, strict=True)):
        is_named = bool(grid.names) and (j == 0 or bool(name))
        if is_named and column.kind == "numbers" and is_identifier(name, column.values):
            columns[j] = column._replace(kind="index")
    spacers = [c.kind == "empty" and not name for c, name in zip(columns, given, strict=True)]
    aside = _aside(columns, spacers, [cells.is_text(n) or not grid.names for n in given])
    columns = [c._replace(kind="aside") if j in aside else c for j, c in enumerate(columns)]
    return columns[: max((j + 1 for j, spacer in enumerate(spacers) if not spacer), default=0)]


class _Preview(NamedTuple):
    is_text: bool
    affix: str
    numbers: list[str]  # as spelled, but without the affix


def _preview(column: Cells, rows: NDArray) -> _Preview:
    text, stored, _ = column
    if text.null_count == len(text):
        return _Preview(False, "", [])
    if len(text) - text.null_count < len(text) // 10 or len(rows) == len(text):
        found, share = text.drop_null()[: 2 * len(rows)].to_pylist(), len(text) - text.null_count
    else:
        found, share = [text[row].as_py() or "" for row in rows.tolist()], len(text)
    filled = [cell for cell in map(str.strip, found) if not cells.is_missing(cell)]
    known = 0 if stored is None else np.count_nonzero(~np.isnan(stored)) * len(found) / share
    numbers = list(filter(cells.is_quantity, filled))
    leads = len(filled) < 30 and all(map(cells.is_number, filled[:3]))  # over many summaries
    if 3 * (known + len(numbers)) < known + len(filled) and not leads:
        return _Preview(True, "", [])
    if all(map(str.isdigit, "".join(numbers).replace("-", ""))) and cells.may_contain(text, b".,"):
        numbers += map(str.strip, text.filter(cells.matching(text, "[.,]"))[:200].to_pylist())
    numbers = [cell.lstrip("<>≤≥= ") for cell in numbers]  # a limit shows its decimal mark too
    affixes = [re.sub(cells.DIGITS, "", c, count=1) for c in numbers if not cells.is_number(c)]
    for affix, count in Counter(cell.lstrip("-+−").strip() for cell in affixes).most_common(1):
        if 2 * count > known + len(numbers) and not re.search(r"^$|^\(|[<>≤≥~≈±*#]", affix):
            return _Preview(
                False, affix, [re.sub(rf"\s*{re.escape(affix)}\s*", "", c) for c in numbers]
            )
    return _Preview(False, "", numbers)


def _vote(numbers: list[str]) -> str:
    """The decimal mark that the cells show, if any."""
    marks = Counter(map(cells.decimal_marks, numbers))
    return max(".,", key=marks.__getitem__) if marks["."] or marks[","] else ""


def _unsettled(numbers: list[str], separator: str | None, mixed: bool) -> tuple[str, str | None]:
    """The likelier mark for cells such as 1.250, and such a cell if the other is likely too."""
    numbers = list(filter(cells.is_number, numbers))
    commas, points = ([cell for cell in numbers if mark in cell] for mark in ",.")
    if commas or not points:
        return (",", commas[0]) if commas else (".", None)
    rounded = separator != " " and all(cell.endswith("0") for cell in points)
    grouped = separator == ";" or len(points) < len(numbers) or rounded  # as 950 beside 1.250
    return ".", points[0] if mixed or (grouped and separator != ",") else None


def _distinct(names: list[str], notes: list[str]) -> list[str]:
    counts, taken = Counter(names), set(names)
    for j, name in enumerate(names):
        if counts[name] > 1:
            while names[j] in taken:
                names[j] += f"_{j + 1}"
            taken.add(names[j])
            notes.append(f"Several columns are named {name!r}, so this one is {names[j]!r}.")
    return names


def _column(name: str, column: Cells, preview: _Preview, mark: str) -> Column:
    (text, stored, typed), stray = column, np.empty(0, dtype=int)
    values = np.broadcast_to(np.nan, len(text)) if stored is None else stored
    if not preview.is_text and text.null_count < len(text):
        bare, affix, space = text, re.escape(preview.affix).replace(r"\ ", " "), r"[\s\pZ]*"
        if affix:
            pattern = rf"^{space}([-+−]?){affix}{space}|{affix}{space}$"
            bare = pc.replace_substring_regex(text, pattern, r"\1")
        parts, strays = zip(*(cells.to_numbers(chunk, mark) for chunk in bare.chunks), strict=True)
        starts = np.cumsum([0, *map(len, parts)])
        stray = np.concatenate([rows + start for rows, start in zip(strays, starts, strict=False)])
        read = pa.chunked_array(parts).to_numpy()
        values = read if stored is None else np.where(np.isnan(stored), read, stored)
        if affix and not re.fullmatch(cells.CURRENCY, preview.affix):  # is 0.07 beside 6% 7%?
            stray = np.union1d(
                stray, np.flatnonzero(~cells.matching(text, affix) & (abs(read) > 0))
            )
    numbers = len(values) - np.count_nonzero(np.isnan(values)) if not preview.is_text else 0
    remarks = len(stray) >= numbers and 2 * (numbers + len(stray)) <= len(values)
    if preview.is_text or (len(stray) and (remarks or not (numbers or preview.numbers))):
        return Column(name, "text", values, text, stray[:0], typed=typed)
    kind = "numbers" if numbers or len(stray) else "empty"
    return Column(name, kind, values, text, stray, None, preview.affix, typed)


def _aside(columns: list[Column], spacers: list[bool], named: list[bool]) -> set[int]:
    """The columns that hold a few constants beside the table, and no variable of it."""
    sizes = [
        len(c.values) - int(np.count_nonzero(np.isnan(c.values))) + len(c.stray)
        if c.kind == "numbers"
        else len(c.text) - c.text.null_count
        for c in columns
    ]
    numeric = [j for j, column in enumerate(columns) if column.kind == "numbers"]
    runs = [set(run) for _, run in groupby(range(len(columns)), spacers.__getitem__)]
    table = max(runs, key=lambda run: sum(sizes[j] for j in run.intersection(numeric)), default={0})
    rows = max((sizes[j] for j in numeric if j in table), default=0)
    labelled = {
        j
        for i, j in pairwise(range(len(columns)))
        if columns[i].kind == "text" and abs(sizes[i] - sizes[j]) <= 1
    }

    def is_aside(j: int) -> bool:
        if j not in table:
            return 2 * sizes[j] <= rows or not named[j] or (j in labelled and sizes[j] != rows)
        return 2 * sizes[j] <= rows and (j in labelled or not named[j] or sizes[j] == 1 < rows - 2)

    return set(filter(is_aside, numeric))
