"""`dimorph dynamics`: find differential equations in time series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import columns_option, known_option

if TYPE_CHECKING:
    from dimorph.dynamics.series import Series
    from dimorph.io.table import Table


def dynamics(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Tables over time, one for each run.")
    ],
    time: Annotated[
        str | None, columns_option("COLUMN", "Default: one such as t or Year, or else the first.")
    ] = None,
    columns: Annotated[
        list[str] | None, columns_option("LIST", "The states. Default: all others with numbers.")
    ] = None,
    inputs: Annotated[
        list[str] | None, columns_option("LIST", "Known over time, and not to be explained.")
    ] = None,
    ignore: Annotated[list[str] | None, columns_option("LIST", "Leave these out.")] = None,
    group: Annotated[
        list[str] | None, columns_option("LIST", "These name the runs within a file.")
    ] = None,
    *,
    search: common.SearchFlags,
    loss: Annotated[
        str | None, known_option("--loss", "mse gives plain least squares. Default: auto.", "NAME")
    ] = None,
    templates: Annotated[
        list[str] | None,
        known_option(
            "--template",
            "Such as 'dA/dt = -k*A; dB/dt = f(A, B); A(0) = 2; A(12) += D'.",
            "EQUATIONS",
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None,
        known_option(
            "--constraint", "Such as 'r > 0', 'size <= 9' or 'k by run'. May be repeated.", "LIMIT"
        ),
    ] = None,
    units: Annotated[bool, known_option("--units", "Obey the units in the header.")] = False,
    derive: common.Derive = None,
    results: common.ResultFlags,
    reading: common.ReadFlags,
) -> None:
    """Find the differential equations that measurements follow over time."""
    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.io.table import read_table
    from dimorph.model.derived import PROFILE_LEVEL
    from dimorph.report.estimates import named_quantities
    from dimorph.report.system_findings import system_findings

    results.check(*files)
    previous = previous_model(results, "dynamics")
    known = {"template": "; ".join(templates or ()) or None, "constraints": constraints}
    options = search_options(previous, search, None, units=units or None, loss=loss, **known)
    tables = [read_table(file, reading.options()) for file in files]
    series, notes = _series(tables, time, columns or (), inputs or (), ignore or (), group or ())
    result = run_search(series, options, search.jobs, None, previous, results.out, notes)
    system, derived = result.system, []
    assert system
    try:
        derived = named_quantities(lambda text: system.derive(text, PROFILE_LEVEL), derive or ())
    finally:  # a slip in --derive must not cost the search
        findings = system_findings(result, series.courses(system), notes, derived)
        deliver(result, [findings], results)


def _series(
    tables: list[Table],
    time: str | None,
    columns: Sequence[str],
    inputs: Sequence[str],
    ignore: Sequence[str],
    group: Sequence[str],
) -> tuple[Series, list[str]]:
    """The first table settles which columns are which, and the others must have the same."""
    import numpy as np

    from dimorph.dynamics.series import Series, names_for
    from dimorph.formula.grouped import Groups
    from dimorph.io.grid import counted
    from dimorph.io.selection import find_column, find_columns
    from dimorph.io.time_series import readings_in, runs_in, time_column
    from dimorph.report.wording import listed

    first = tables[0]
    clock = time_column(first, time).name
    states, known, ignored, labels = (
        [column.name for column in find_columns(first, keys, f"--{option}")]
        for option, keys in zip(
            ("columns", "inputs", "ignore", "group"), (columns, inputs, ignore, group), strict=True
        )
    )
    if not states:
        states = [column.name for column in first.columns if column.kind == "numbers"]
        unused = {*first.names} - {*states, clock, *known, *ignored, *labels}
        first.notes.extend(f"Column {n!r} is no state." for n in first.names if n in unused)
    states = [name for name in states if name not in (clock, *known, *ignored, *labels)]
    if not states:
        raise first.error(f"no column of numbers is left beside the time, {clock!r}")
    names, runs, origins, labelled = names_for(states, known, clock), [], [], []
    for table in tables:
        if table.named != first.named or (not table.named and table.names != first.names):
            raise table.error(f"its columns are not laid out as those of {first.source}")
        find_columns(table, labels, "--group")  # every file must have them
        times, found = runs_in(table, find_column(table, clock, "the time"), labels, ignored)
        values = np.column_stack([readings_in(table, name) for name in names.variables])
        for label, rows in found:
            runs.append((times[rows], values[rows]))
            labelled.append(label)
            origins.append((f"{table.source}: {table.unit}", table.lines[rows]))
    series = Series.of(names, runs, lambda run, row: f"{origins[run][0]} {origins[run][1][row]}")
    keys = [(*run.values(),) for run in labelled]
    if labelled[0] and len({*keys}) == len(keys) and len({(*run,) for run in labelled}) == 1:
        series = replace(series, groups=Groups((*labelled[0],), (*keys,)))
    use = f"Using {counted(len(series.times), 'row')} in {counted(len(runs), 'run')} to explain "
    use += f"{listed(states)} over {clock}" + (f", given {listed(known)}." if known else ".")
    notes = [use, *(f"{t.source}: {n}" if tables[1:] else n for t in tables for n in t.notes)]
    if gaps := int(np.isnan(series.states).sum()):
        notes.append(f"The states lack {counted(gaps, 'reading')}.")
    return replace(series, named=first.named), notes
