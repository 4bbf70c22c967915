"""From a table to runs over time: which column is the time, and which rows make a run."""

import re
from collections.abc import Collection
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
    """Returns the column of this key, or one called like a time, or else the first with numbers."""
    if key is not None:
        return find_column(table, key, "--time")
    filled = [column for column in table.columns if column.kind in ("numbers", "times", "text")]
    named = [c for pattern in _TIMES for c in filled if re.fullmatch(pattern, c.name)]
    if candidates := named + [column for column in filled if column.kind != "text"]:
        return candidates[0]
    raise table.error("no column holds times")


def _times_in(table: Table, column: Column) -> NDArray:
    """Returns the times, with dates in seconds since 1970. Those must begin with the year."""
    if column.kind != "text":
        return table.numbers(column)
    text = pc.replace_substring(pc.utf8_trim_whitespace(column.text), "/", "-")
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            dates = pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us", zone))
            table.notes.append(f"Column {column.name!r} holds dates, so time counts in seconds.")
            return in_seconds(dates.to_numpy())[0]
    raise table.error(
        f"column {column.name!r} must hold numbers, or dates written like 2024-03-01 12:00"
    )


def runs_in(
    table: Table, clock: Column, groups: Collection[str], ignored: Collection[str] = ()
) -> tuple[NDArray, list[tuple[dict[str, str], NDArray]]]:
    """Returns the times, and each run's labels and rows.

    Those of the `groups` that the table has name the runs. With none, any repeated text does, if
    the time falls somewhere.
    """
    times = _times_in(table, clock)
    timed = np.flatnonzero(~np.isnan(times))
    if not timed.size:
        raise table.error("no row has a time")
    if len(timed) < len(times):
        table.notes.append(f"Dropped {places(table.unit, table.lines[np.isnan(times)])}: no time.")
    naming = [column for column in table.columns if column.name in groups]
    if not naming and (np.diff(times[timed]) <= 0).any():
        others = (column for column in table.columns if column.name not in (clock.name, *ignored))
        naming = [column for column in others if column.kind == "text" and not why_no_group(column)]
    if not naming:
        return times, [({}, timed)]
    runs: dict[tuple, list[int]] = {}
    for row, *key in zip(timed, *(labels_of(column)[timed] for column in naming), strict=True):
        runs.setdefault(tuple(key), []).append(row)
    names = [column.name for column in naming]
    return times, [
        (dict(zip(names, key, strict=True)), np.array(rows)) for key, rows in runs.items()
    ]


def readings_in(table: Table, name: str) -> NDArray:
    """Returns the numbers of a state or an input, which may have none at all."""
    column = find_column(table, name, "a state or input")
    return column.values if column.kind == "empty" else table.numbers(column)
