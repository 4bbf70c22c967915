"""From a table to runs over time: which column is the time, and which rows make a run."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.formula.times import in_seconds
from dimorph.io.columns import Column
from dimorph.io.grid import places
from dimorph.io.labels import labels_of, why_no_group
from dimorph.io.selection import find_column
from dimorph.io.table import Table

# By falling certainty. A capital T is a temperature.
_TIMES = (
    r"(?:t|(?i:time|timestamp|zeit|temps|tiempo))(?:[\W_].*)?",
    r"(?i:years?|date|datetime|days?|weeks?|months?|hours?|minutes?|seconds?)(?:\s*[(\[].*)?",
)


def time_column(table: Table, key: str | None) -> Column:
    """The one that is named, or that is called like a time, or else the first with numbers."""
    if key is not None:
        return find_column(table, key, "--time")
    filled = [column for column in table.columns if column.kind in ("numbers", "times", "text")]
    named = [c for pattern in _TIMES for c in filled if re.fullmatch(pattern, c.name)]
    return next(iter(named + [column for column in filled if column.kind != "text"]))


def times_in(table: Table, column: Column) -> NDArray[np.float64]:
    """Dates such as 2024-03-01 12:00 count in seconds since 1970."""
    for zone in (None, "UTC") if column.kind == "text" else ():
        with suppress(pa.ArrowInvalid):
            text = pc.utf8_trim_whitespace(column.text)
            dates = pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us", zone))
            table.notes.append(f"Column {column.name!r} holds dates, so time counts in seconds.")
            return in_seconds(dates.to_numpy())[0]
    return table.numbers(column)


def run_columns(table: Table, times: NDArray, names: Sequence[str]) -> list[Column]:
    """Those of these names that it has. With none, repeated text names runs if the time falls."""
    if named := [column for column in table.columns if column.name in names]:
        return named
    falls = (np.diff(times[~np.isnan(times)]) <= 0).any()
    return [c for c in table.columns if falls and c.kind == "text" and not why_no_group(c)]


def runs_in(table: Table, times: NDArray, labels: Sequence[Column]) -> list[NDArray[np.intp]]:
    """The rows of each run that these columns name."""
    if not (timed := np.flatnonzero(~np.isnan(times))).size:
        raise table.error("no row has a time")
    if len(timed) < len(times):
        table.notes.append(f"Dropped {places(table.unit, table.lines[np.isnan(times)])}: no time.")
    if not labels:
        return [timed]
    runs: dict[tuple, list[int]] = {}
    for row, *key in zip(timed, *(labels_of(c)[timed] for c in labels), strict=True):
        runs.setdefault((*key,), []).append(row)
    return [np.array(rows) for rows in runs.values()]
