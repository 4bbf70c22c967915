"""Names each column, decides what it holds, and reads its numbers or its labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.formula.grouped import BLANK, MAX_GROUPS, label
from dimorph.io import cells
from dimorph.io.cells import Floats, Mask
from dimorph.io.grid import Grid, main_block
from dimorph.io.identifiers import is_identifier

_SAMPLE_CELLS = 1_500  # of a table
_SAMPLE_ROWS = 50  # of a column, at least
_SHORT = 30  # cells, of which most may be summaries
_LEADING = 3  # cells, which show what a column of times or a short column holds
_COLOUR_CODE = r"\x1b\[[0-9;]*m"
_CLOCK = r"^\s*(?P<h>-?[0-9]+):(?P<m>[0-5][0-9]):(?P<s>[0-5][0-9](?:\.[0-9]+)?)\s*$"
_NO_AFFIX = r"^$|^\(|[<>≤≥~≈±*#]"  # these qualify a reading, and cannot just be taken off
_SPACE = r"[\s\pZ]*"  # \pZ is any space in Unicode

_LEAST_FILLED = 0.75  # of the rows; a column with fewer labels holds remarks


@dataclass(eq=False)
class Column:
    name: str
    text: pa.ChunkedArray  # as in the file; null where it is empty or stores a number as such
    values: Floats  # NaN where a cell holds no number
    stray: Mask  # the rows that hold text, in a column of numbers
    typed: Any  # as in Cells
    kind: str = "text"  # or "numbers", "times", "empty", "index" of rows, "aside" for constants
    doubt: str | None = None  # a cell that could be read in two ways
    affix: str = ""  # such as % or $, if its numbers carry one
    decimal: str = "."  # the mark that its numbers were read with

    def keep(self, rows: Mask) -> None:
        """Leaves out all other rows."""
        self.text = self.text.filter(rows)
        self.values = self.values[rows]
        self.stray = self.stray[rows]
        if self.typed is not None:
            self.typed = self.typed[rows]

    @property
    def size(self) -> int:
        """Counts the filled cells."""
        if self.kind == "numbers":
            return int(np.sum(self.stray | ~np.isnan(self.values)))
        return len(self.text) - self.text.null_count

    def spelled(self) -> pa.ChunkedArray:
        """Returns each cell as text."""
        return pc.coalesce(self.text, pa.array(self.values, from_pandas=True).cast("string"))


def clean_label(label: str) -> str:
    """Composes the accents, and removes colour codes and the padding of a fixed width."""
    return unicodedata.normalize("NFC", re.sub(rf"{_COLOUR_CODE}|\0", "", cells.unescaped(label)))


def clean_name(name: str) -> str:
    """Makes one line of printable text, with accents composed and no colour codes."""
    name = re.sub(_COLOUR_CODE, "", unicodedata.normalize("NFC", name))
    return " ".join("".join(c for c in name if c.isprintable() or c.isspace()).split())


def read_columns(grid: Grid, decimal: str | None) -> list[Column]:
    """Reads the numbers in each column. Remarks on them go to the grid's notes."""
    width = len(grid.columns)
    headings = [clean_name(name) for name in (grid.names or [])[:width]]
    headings += [""] * (width - len(headings))
    names = _distinct([name or f"col{j}" for j, name in enumerate(headings, 1)], grid.notes)
    columns = []
    for name, (text, stored, typed) in zip(names, grid.columns, strict=True):
        values = np.broadcast_to(np.nan, len(text)) if stored is None else stored
        columns.append(Column(name, text, values, np.zeros(len(text), bool), typed))
    samples = [_sample(column, max(_SAMPLE_ROWS, _SAMPLE_CELLS // width)) for column in columns]
    # This is "", one decimal mark, or both if the columns disagree.
    marks_in_table = "".join({grid.decimal, *(_vote(sample or []) for sample in samples)})

    def read(column: Column, sample: list[str] | None, heading: str) -> None:
        """Reads one column, with the given decimal mark, or its own, or else the table's."""
        if _read_times(column) or sample is None:
            return
        column.decimal = decimal or _vote(sample) or marks_in_table
        if len(column.decimal) != 1:
            _guess_mark(column, sample, grid.separator, bool(marks_in_table))
        _read_numbers(column, bool(sample))
        # Of the columns with a blank heading, only the first may number the rows, as in pandas.
        may_be_index = heading or (grid.names and column is columns[0])
        if may_be_index and column.kind == "numbers" and is_identifier(heading, column.values):
            column.kind = "index"

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(read, columns, samples, headings))
    # A spacer is an empty column with no heading. Those at the right end are dropped.
    spacers, named = [], []
    for column, heading in zip(columns, headings, strict=True):
        spacers.append(column.kind == "empty" and not heading)
        named.append(cells.is_text(heading) or not grid.names)
        if affix := column.affix:
            note = f"Read column {column.name!r} as numbers in {affix}, so that 5 {affix} is 5."
            grid.notes.append(note)
    _mark_asides(columns, spacers, named)
    while columns and spacers.pop():
        columns.pop()
    return columns


def _distinct(names: list[str], notes: list[str]) -> list[str]:
    """Adds its position to each name that several columns have."""
    counts = Counter(names)
    taken = set(names)
    for j, name in enumerate(names):
        if counts[name] > 1:
            while names[j] in taken:
                names[j] += f"_{j + 1}"
            taken.add(names[j])
            notes.append(f"Several columns are named {name!r}, so this one is {names[j]!r}.")
    return names


def _sample(column: Column, size: int) -> list[str] | None:
    """Returns some of the column's numbers as they are spelled, or None if it holds text.

    An affix that most of them carry is taken off, and becomes the column's.
    """
    text = column.text.drop_null()
    # Rows at random, since a regular step could fall in time with a pattern in the table.
    rows = np.random.default_rng(0).choice(len(text), min(size, len(text)), replace=False)
    drawn = (text[row].as_py().strip() for row in sorted(rows))
    filled = [cell for cell in drawn if not cells.is_missing(cell)]
    if not filled:
        return []
    # The numbers that the file stores as such count too, in proportion to the sample.
    stored_count = np.sum(~np.isnan(column.values)) * len(rows) / len(text)
    numbers = list(filter(cells.is_quantity, filled))
    has_few_numbers = stored_count + len(numbers) < (stored_count + len(filled)) / 3
    starts_with_numbers = len(filled) < _SHORT and all(map(cells.is_number, filled[:_LEADING]))
    if has_few_numbers and not starts_with_numbers:
        return None
    if not re.search("[.,]", "".join(numbers)) and cells.may_contain(text, b".,"):  # a rare mark
        numbers += map(str.strip, text.filter(cells.matching(text, "[.,]"))[:size].to_pylist())
    numbers = [re.sub(cells.LIMIT, "", cell) for cell in numbers]  # a limit shows its mark too
    # An affix is what is left of a cell without its number, such as the % of 12%.
    affixes = Counter(
        re.sub(cells.DIGITS, "", cell, count=1).lstrip("-+−").strip()
        for cell in numbers
        if not cells.is_number(cell)
    )
    for affix, count in affixes.items():
        if count > (stored_count + len(numbers)) / 2 and not re.search(_NO_AFFIX, affix):
            column.affix = affix
            return [re.sub(rf"\s*{re.escape(affix)}\s*", "", cell) for cell in numbers]
    return numbers


def _vote(numbers: list[str]) -> str:
    """Returns the decimal mark that more cells show, or "" if none shows one."""
    # Cells that suit both marks, such as 12 or 1.250, count under ".," and so have no vote.
    marks = Counter(map(cells.decimal_marks, numbers))
    return max(".,", key=marks.__getitem__) if marks["."] or marks[","] else ""


def _guess_mark(column: Column, sample: list[str], separator: str | None, mixed: bool) -> None:
    """Gives a column of cells such as 1.250 the likelier mark, and a doubt if it is not sure.

    `mixed` says that the table's other columns show both marks.
    """
    numbers = list(filter(cells.is_number, sample))
    # No cell has settled the mark, so one with a comma, such as 1,250, is always in doubt.
    column.doubt = next((cell for cell in numbers if "," in cell), None)
    column.decimal = "," if column.doubt else "."
    # One with a point is in doubt only if something hints that the point parts thousands.
    points = [cell for cell in numbers if "." in cell]
    are_round = separator != " " and all(cell.endswith("0") for cell in points)
    beside_whole = len(points) < len(numbers)  # as 1.250 is beside 950
    may_be_thousands = separator != "," and (separator == ";" or beside_whole or are_round)
    if points and not column.doubt and (mixed or may_be_thousands):
        column.doubt = points[0]


def _read_times(column: Column) -> bool:
    """Reads times such as 26:30:00 in seconds if most cells hold one, and says whether it did."""
    if cells.matching(column.text.drop_null()[:_LEADING], _CLOCK).any():
        parts = pc.extract_regex(column.text, _CLOCK).flatten()
        hours, minutes, seconds = (part.cast("float64").to_numpy() for part in parts)
        values = np.copysign(3600 * abs(hours) + 60 * minutes + seconds, hours)
        stray = np.isnan(values) & column.text.is_valid().to_numpy()
        if stray.mean() < 0.5:
            column.kind, column.values, column.stray = "times", values, stray
    return column.kind == "times"


def _read_numbers(column: Column, sample_has_numbers: bool) -> None:
    """Reads the values. The column stays text if it has no numbers, or only a few remarks."""
    text = bare = column.text
    stray = column.stray
    limit_count = 0  # of readings such as <0.01, which count as numbers here
    if text.null_count < len(text):
        # Python escapes a space, which the pattern for Arrow leaves plain.
        affix = re.escape(column.affix).replace(r"\ ", " ")
        if affix:
            # The affix stands before the digits, as in -$5, whose sign is kept, or after them.
            at_an_end = rf"^{_SPACE}([-+−]?){affix}{_SPACE}|{affix}{_SPACE}$"
            bare = pc.replace_substring_regex(text, at_an_end, r"\1")
        values = cells.to_numbers(bare, column.decimal)
        column.values = np.fmax(column.values, values)  # whichever of the two is not NaN
        stray = np.isnan(values)
        stray[stray] = ~cells.are_missing(bare.filter(stray)).to_numpy()
        # A number that lacks the unit is stray too: beside 6%, 0.07 may mean 7% or 0.07%.
        if affix and not re.fullmatch(cells.CURRENCY, column.affix):
            stray |= ~cells.matching(text, affix) & (abs(values) > 0)
        limit_count = cells.matching(text.filter(stray), cells.LIMIT + cells.DIGITS).sum()
    number_count = np.count_nonzero(~np.isnan(column.values)) + limit_count
    word_count = np.count_nonzero(stray) - limit_count
    are_remarks = word_count >= number_count and number_count + word_count <= len(text) / 2
    if word_count and (are_remarks or not (number_count or sample_has_numbers)):
        column.affix = ""
    else:
        column.kind = "numbers" if number_count or word_count else "empty"
        column.stray = stray


def _mark_asides(columns: list[Column], spacers: list[bool], named: list[bool]) -> None:
    """Marks the columns that hold a few constants beside the table, and no variable of it."""
    sizes = [column.size if column.kind == "numbers" else 0 for column in columns]
    table = main_block(sizes, spacers)
    rows = max((sizes[j] for j in table), default=0)
    for j, size in enumerate(sizes):
        left = columns[max(j - 1, 0)]
        # Constants often have their names in the column to their left, about one for each.
        has_labels = left.kind == "text" and abs(left.size - size) <= 1
        has_few = size <= rows / 2
        if j in table:  # a variable that is known for only a few rows stays one
            is_lone = size == 1 and rows > 3
            is_aside = has_few and (has_labels or not named[j] or is_lone)
        else:
            is_aside = has_few or not named[j] or (has_labels and size != rows)
        if size and is_aside:
            columns[j].kind = "aside"


def labels_of(column: Column, known: Collection[str] = ()) -> NDArray:
    """Returns each row's label. A number is spelled as in a data frame, unless it is `known`."""
    # Each distinct text is cleaned once. `codes` has each row's place among those texts.
    coded = column.spelled().fill_null("").combine_chunks().dictionary_encode()
    codes = coded.indices.to_numpy()
    texts = [clean_label(text.strip()) for text in coded.dictionary.to_pylist()]
    if column.kind != "text":
        _, first_rows = np.unique(codes, return_index=True)
        respelled = [
            text if text in known or np.isnan(value) else label(value)
            for text, value in zip(texts, column.values[first_rows], strict=True)
        ]
        # 1.1 and 1.10 may be two samples, but 1 and 1.0 are one.
        if len(set(respelled)) >= len({text.removesuffix(".0") for text in texts}):
            texts = respelled
    as_fitted = {clean_label(text): text for text in known} | {"": BLANK}
    return np.array([as_fitted.get(text, text) for text in texts], object)[codes]


def why_no_group(column: Column) -> str | None:
    """Returns the reason why a column of text names no groups, or None if it does."""
    labels = labels_of(column)
    count = len(set(labels) - {BLANK})
    filled = np.sum(labels != BLANK)
    # `count` is that of the distinct labels, and `filled` that of the rows with a label.
    if filled / 2 < count < filled:
        return "it holds text that seldom repeats"
    if count in (1, filled) or filled < _LEAST_FILLED * len(labels):
        return "it holds text"
    return f"it has over {MAX_GROUPS:,} labels" if count > MAX_GROUPS else None
