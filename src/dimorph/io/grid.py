"""A file's cells below its header, before any of them is read as a number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dimorph.errors import InputError

MAX_COLUMNS = 16_384
MAX_CELLS = 200_000_000
_NULLS = pa.nulls(2**16, pa.string())  # shared by all columns that have no text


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
    stored: NDArray[np.float64] | None = None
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
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"the table passes the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        )


def no_text(count: int) -> pa.ChunkedArray:
    whole, rest = divmod(count, len(_NULLS))
    return pa.chunked_array([_NULLS] * whole + [_NULLS[:rest]])


def places(unit: str, lines: list[int] | NDArray) -> str:
    """Such as "line 7" or "lines 1-3, 7, 9 and 12 more"."""
    ordered = np.sort(np.asarray(lines))
    starts = np.flatnonzero(np.diff(ordered, prepend=-1) != 1)[:7]
    runs = np.split(ordered, starts[1:])
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:6])
    more = f" and {len(runs[6]):,} more" if len(runs) > 6 else ""
    return f"{unit}s {text}{more}" if len(ordered) > 1 else f"{unit} {text}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
