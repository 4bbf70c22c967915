"""From the tables of `dimorph dynamics` to a series."""

from dataclasses import replace

import numpy as np

from dimorph.dynamics.series import Series, names_for
from dimorph.formula.grouped import Groups
from dimorph.io.grid import counted
from dimorph.io.selection import find_column, find_columns
from dimorph.io.table import Table
from dimorph.io.time_series import readings_in, runs_in, time_column
from dimorph.report.wording import listed

Keys = list[str] | None  # of columns, as a flag gives them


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
