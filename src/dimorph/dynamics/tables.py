"""From tables to runs over time: which column is the time, and which rows make a run."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.dynamics.series import Series, names_for
from dimorph.formula.grouped import Groups
from dimorph.formula.times import in_seconds
from dimorph.io.columns import Column, labels_of, why_no_group
from dimorph.io.grid import counted, places
from dimorph.io.selection import find_column, find_columns
from dimorph.io.table import Table
from dimorph.report.wording import listed

Keys = list[str] | None  # of columns, as a flag gives them

# Names of a time's column, the surest first. A unit may follow. A capital T is a temperature.
_TIMES = (
    r"(?:t|(?i:time|timestamp|zeit|temps|tiempo))(?:[\W_].*)?",
    r"(?i:years?|date|datetime|days?|weeks?|months?|hours?|minutes?|seconds?)(?:\s*[(\[].*)?",
)


def read_series(
    tables: list[Table], time: str | None, columns: Keys, inputs: Keys, ignore: Keys, group: Keys
) -> tuple[Series, list[str]]:
    """Returns the runs of all tables, and remarks on them.

    The first table settles which columns are which, and the others must have the same.
    """
    first = tables[0]

    def named(keys: Keys, flag: str) -> list[str]:
        return [column.name for column in find_columns(first, keys or (), flag)]

    clock = time_column(first, time).name
    states = named(columns, "--columns")
    known = named(inputs, "--inputs")
    ignored = named(ignore, "--ignore")
    labels = named(group, "--group")
    taken = {clock, *known, *ignored, *labels}
    if not states:
        for column in first.columns:
            if column.kind == "numbers":
                states.append(column.name)
            elif column.name not in taken:
                first.notes.append(f"Column {column.name!r} is no state.")
    states = [name for name in states if name not in taken]
    if not states:
        raise first.error(f"no column of numbers is left beside the time, {clock!r}")
    names = names_for(states, known, clock)

    runs = []
    run_labels = []
    origins = []  # of each run: its file and its lines, for an error
    for table in tables:
        if table.named != first.named or (not table.named and table.names != first.names):
            raise table.error(f"its columns are not laid out as those of {first.source}")
        find_columns(table, labels, "--group")  # every file must have them
        times, found = runs_in(table, find_column(table, clock, "the time"), labels, ignored)
        values = np.column_stack([readings_in(table, name) for name in names.variables])
        for label, rows in found:
            runs.append((times[rows], values[rows]))
            run_labels.append(label)
            origins.append((f"{table.source}: {table.unit}", table.lines[rows]))
    series = Series.of(names, runs, lambda run, row: f"{origins[run][0]} {origins[run][1][row]}")
    # The labels name the runs if all have the same columns, and no two are alike.
    # A label is a dict from column to value, so its tuple lists the columns.
    headings, *others = set(map(tuple, run_labels))
    keys = tuple(tuple(label.values()) for label in run_labels)
    if headings and not others and len({*keys}) == len(keys):
        series = replace(series, groups=Groups(headings, keys))

    use = f"Using {counted(len(series.times), 'row')} in {counted(len(runs), 'run')} to explain "
    use += f"{listed(states)} over {clock}" + (f", given {listed(known)}." if known else ".")
    notes = [use]
    for table in tables:
        notes += (f"{table.source}: {note}" if len(tables) > 1 else note for note in table.notes)
    if gaps := np.isnan(series.states).sum():
        notes.append(f"The states lack {counted(gaps, 'reading')}.")
    return replace(series, named=first.named), notes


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
    for zone in (None, "UTC"):  # dates without a time zone, and then with one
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
