"""A file's cells below its header, before any of them is read as a number."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from dimorph.errors import InputError
from dimorph.io.cells import Floats

MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
_MOST_RANGES = 6  # of lines, in a message


class ReadOptions(NamedTuple):
    """What settles an ambiguous file. None means that the file itself must say."""

    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # the line with the names, or 0 for none
    encoding: str | None = None
    every_row: bool = False  # keeps summaries and the like, as a prediction must


class Cells(NamedTuple):
    """One column. Its text is null where a cell is empty, or is stored as a number."""

    text: pa.ChunkedArray
    stored: Floats | None = None
    typed: Any = None  # an array or a series of the cells of a workbook or Parquet file


class Grid(NamedTuple):
    names: list[str] | None
    columns: list[Cells]
    lines: NDArray[np.int64]  # each row's place in the file
    unit: str  # "line" or "row"
    notes: list[str]
    separator: str | None = None
    units: Sequence[str] = ()  # a row of the file, as yet unchecked
    decimal: str = ""  # the mark with which some columns are already read


def check_size(rows: int, columns: int) -> None:
    """Refuses a table that is too large to hold."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"the table passes the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        )


def no_text(count: int) -> pa.ChunkedArray:
    """Returns so many empty cells, which all columns of stored numbers can share."""
    return pa.chunked_array([pa.nulls(count, "string")])


def main_block(numbers: Sequence[int], is_spacer: Sequence[bool]) -> range:
    """Returns the neighbouring columns that hold the most numbers. A spacer ends such a block."""
    # `numbers` has each column's count of numbers. A spacer is an empty column.
    blocks = [list(block) for _, block in groupby(range(len(numbers)), is_spacer.__getitem__)]
    best = max(blocks, key=lambda block: sum(numbers[j] for j in block))
    return range(best[0], best[-1] + 1)


def places(unit: str, lines: ArrayLike) -> str:
    """Words some places in a file, as in "line 7" or "lines 1-3, 7, 9 and 12 more"."""
    ordered = np.sort(lines)
    # Successive lines form a run. All past the last run that is shown stay in one further piece.
    breaks = np.flatnonzero(np.diff(ordered) != 1) + 1
    runs = np.split(ordered, breaks[:_MOST_RANGES])
    more = f" and {len(runs.pop()):,} more" if len(runs) > _MOST_RANGES else ""
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"{unit}s {text}{more}" if len(ordered) > 1 else f"{unit} {text}"


def counted(count: int, noun: str) -> str:
    """Words a count, as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
