"""`dimorph predict`: apply a saved formula to a table."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import say
from dimorph.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dimorph.formula.grouped import Groups
    from dimorph.io.table import Table
    from dimorph.model.model import Model, Training
    from dimorph.model.system import Dynamics


def predict(
    model_file: common.ModelFile,
    file: common.TableFile,
    size: common.Size = None,
    target: common.Target = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add bounds on a new reading, as in 0.9."),
    ] = None,
    suggest: Annotated[
        int | None, typer.Option(metavar="N", help="Rank the N rows most worth measuring next.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The columns for the model's variables, in its order."),
    ] = None,
    mapping: common.Mapping = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .xlsx or .parquet file.")
    ] = None,
    force: common.Force = False,
    sheet: common.Sheet = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    header: common.Header = None,
    encoding: common.Encoding = None,
) -> None:
    """Print a table with the formula's value added to each row, or with a system's simulation."""
    from dimorph.io.overwriting import PREDICTION, check_outputs, write_output
    from dimorph.io.table import ReadOptions, read_table
    from dimorph.io.writing import writer_for
    from dimorph.model.model_file import load

    check_outputs([(out, PREDICTION)], [model_file, file], force)
    write = writer_for(out)
    saved = load(model_file)
    model, *others = models = list(saved.by_name(target).values())
    for own in models:
        own.entry(size)
    classes = saved.classes if target is None else ()
    system = saved.system if target is None else None
    if saved.kind == "dynamics" and (interval, suggest) != (None, None):
        raise InputError("differential equations take neither --interval nor --suggest")
    if system and (columns or size is not None):
        raise InputError("a simulation takes neither --columns nor --size")
    if suggest is not None and others:
        raise InputError("--suggest needs --target, since the model has several formulas")
    if interval is not None and saved.kind == "classifier":
        raise InputError("a classifier gives probabilities, and takes no --interval")
    if (interval, suggest) != (None, None) and (size is not None or model.kind == "closure"):
        raise InputError("--interval and --suggest go neither with --size nor with a closure")
    if columns if model.kind == "closure" else mapping:
        raise InputError("a closure's columns are named with --map, and any other's with --columns")
    table = read_table(
        file, ReadOptions(sheet, separator, decimal, header, encoding, every_row=True)
    )
    if system:
        values, remarks = _simulated(table, system, model.training)
    elif model.kind == "closure":
        values, remarks = _anisotropy(table, model, size, mapping or [])
    else:
        each = [_values(table, own, size, columns, interval, suggest) for own in models]
        values = {name: column for own, _ in each for name, column in own.items()}
        remarks = list(dict.fromkeys(remark for _, own in each for remark in own))
        values = _classified(values, classes) if classes else values
    again = ""
    while any(name + again in table.names for name in values):
        again += "_again"
    added = {name + again: column for name, column in values.items()}
    content = write(table, added)
    if out is None:
        sys.stdout.write(str(content))
    else:
        write_output(out, content, PREDICTION)
    say(*remarks)


def _values(
    table: Table,
    model: Model,
    size: int | None,
    keys: list[str] | None,
    level: float | None,
    count: int | None,
) -> tuple[dict[str, NDArray], list[str]]:
    """A basis model reads a row for each component, with a column for each element."""
    import numpy as np

    from dimorph.formula.grouped import GroupedFormula
    from dimorph.io.selection import labels_in
    from dimorph.model import intervals, suggestion

    training, formula = model.training, model.entry(size).formula
    rivals = intervals.likely(model.required_rivals()) if (level, count) != (None, None) else []
    used = {name for own in (formula, *(r.formula for r in rivals)) for name in own.used_variables}
    try:
        inputs = _inputs(table, replace(training, variables=formula.variables), used, keys)
    except InputError as error:
        if not training.basis:
            raise
        raise InputError(
            f"{error}. A basis model needs a row for each point and component, with that component "
            f"of each element in the columns {', '.join(training.basis)}"
        ) from None
    complete = np.ones(len(table.lines), dtype=bool)
    for column in inputs.values():
        complete &= ~np.isnan(column)
    labels = labels_in(table, training, {c: model.known_labels(c) for c in training.groups})
    if isinstance(formula, GroupedFormula):
        complete &= _labelled(table, formula.groups, labels, complete)
    rows, values = np.flatnonzero(complete), np.full(len(complete), np.nan)
    own = {name: column[rows] for name, column in (inputs | labels).items()}
    values[rows] = formula(own)
    remarks = _remarks(table, training, inputs, complete, values)
    added = {f"{training.target}_predicted": values}
    X = np.zeros((len(rows) * bool(rivals), len(formula.variables)), order="F")
    for name in inputs if rivals else ():
        X[:, formula.variables.index(name)] = own[name]
    if level is not None:
        bounds = np.full((2, len(values)), np.nan)
        bounds[:, rows] = intervals.interval(rivals, X, level, True, own)
        added |= {f"{training.target}_low": bounds[0], f"{training.target}_high": bounds[1]}
    if count is not None:
        best = rows[suggestion.suggest(rivals, X, count, own)]
        added["suggested"] = np.full(len(values), np.nan)
        added["suggested"][best] = np.arange(len(best)) + 1
        lines = ", ".join(map(str, table.lines[best[:20]]))
        remarks.append(f"Most worth measuring next, by {table.unit}: {lines or 'none'}.")
    return added, [*table.notes, *remarks]


def _simulated(
    table: Table, system: Dynamics, training: Training
) -> tuple[dict[str, NDArray], list[str]]:
    """Each run from the states in its first row. One also begins wherever the time falls."""
    import numpy as np

    from dimorph.io.selection import find_column
    from dimorph.io.time_series import run_columns, runs_in, times_in

    names, d = system.names, len(system.names.states)
    times = times_in(table, find_column(table, names.time, "the time (--target gives a rate)"))
    found = (find_column(table, name, "a state or input") for name in names.variables)
    values = np.column_stack([table.numbers(column) for column in found])
    paths = np.full((len(times), d), np.nan)
    labelled = runs_in(table, times, run_columns(table, times, training.groups))
    falls = (np.flatnonzero(np.diff(times[rows]) <= 0) + 1 for rows in labelled)
    runs = [run for pair in zip(labelled, falls, strict=True) for run in np.split(*pair)]
    for rows in runs:
        if not np.isfinite(values[rows[0]]).all():
            place = f"{table.unit} {table.lines[rows[0]]}"
            raise table.error(f"{place} starts a run, so it needs every state and input")
        paths[rows] = system.simulate(values[rows[0], :d], times[rows], values[rows, d:])
    reached = dict(zip(names.variables, np.c_[paths, values[:, d:]].T, strict=True))
    remarks = _remarks(table, training, reached, np.isfinite(times), paths[:, 0])
    added = {f"{name}_predicted": reached[name] for name in names.states}
    return added, [*table.notes, f"Runs simulated from their first row: {len(runs):,}.", *remarks]


def _labelled(table: Table, groups: Groups, labels: dict[str, NDArray], wanted: NDArray) -> NDArray:
    """An empty label is a missing input, and one that the fit did not see is an error."""
    import numpy as np

    from dimorph.formula.grouped import BLANK

    known = groups.codes(labels, strict=False) >= 0
    blank = np.any([labels[column] == BLANK for column in groups.columns if column in labels], 0)
    for row in np.flatnonzero(wanted & ~known & ~blank)[:1]:
        try:
            groups.codes({column: own[row] for column, own in labels.items()})
        except InputError as error:
            place = f"{table.unit} {table.lines[row]}: " * ({*groups.columns} <= {*labels})
            raise table.error(f"{place}{error}") from None
    return known


def _classified(values: dict[str, NDArray], classes: tuple) -> dict[str, NDArray]:
    """Probabilities and the class, in the place of the log-odds."""
    import numpy as np

    from dimorph.formula.grouped import label
    from dimorph.model.classes import likeliest, probabilities

    odds = np.column_stack([values.pop(name) for name in [*values] if name != "suggested"])
    unknown, names = np.isnan(odds).any(axis=1), np.array([*map(label, classes)], dtype=object)
    shares = np.where(unknown[:, None], np.nan, probabilities(np.nan_to_num(odds)))
    added = {f"P({name})": column for name, column in zip(names, shares.T, strict=True)}
    return added | {"class_predicted": np.where(unknown, np.nan, names[likeliest(odds)])} | values


def _anisotropy(
    table: Table, model: Model, size: int | None, mapping: list[str]
) -> tuple[dict[str, NDArray], list[str]]:
    import numpy as np

    from dimorph.turbulence.flows import STRESSES, Quantities, parse_mapping, recalled_mapping
    from dimorph.turbulence.model import Closure
    from dimorph.turbulence.tensors import unrealizable

    closure = Closure.of(model, size)
    quantities = Quantities(table, recalled_mapping(model.training, table, parse_mapping(mapping)))
    used = closure.used_variables
    gradient, (time_scale, rule) = quantities.gradient(), quantities.time_scale()
    features = quantities.features([name for name in closure.features if name in used])
    complete = quantities.usable
    b = closure.predict(gradient, time_scale, features)
    b[~complete] = np.nan
    X = closure.inputs(gradient, time_scale, features)[0]
    inputs = {
        name: np.where(complete, X[:, closure.variables.index(name)], np.nan) for name in used
    }
    return {f"b_{name}_predicted": b[:, i, j] for name, (i, j) in STRESSES.items()}, [
        f"The time scale is {rule}.",
        *quantities.notes,
        *_remarks(table, model.training, inputs, complete, b.sum(axis=(1, 2))),
        f"Rows where b is unrealizable: {unrealizable(b[complete]).sum():,}.",
    ]


def _inputs(
    table: Table, training: Training, used: set[str], keys: list[str] | None
) -> dict[str, NDArray]:
    """The values of these variables. Other columns may be absent."""
    from dimorph.io.selection import find_columns, match_columns

    names = [name for name in training.variables if name in used]
    if not keys:
        found = dict(zip(names, match_columns(table, training, names), strict=True))
    elif len(given := find_columns(table, keys, "--columns")) == len(training.variables):
        found = dict(zip(training.variables, given, strict=True))
    else:
        raise table.error(
            f"--columns gives {len(given)}, but the model's variables are "
            f"{', '.join(map(repr, training.variables))}"
        )
    if renamed := [
        f"{found[name].name!r} for {name!r}" for name in names if found[name].name != name
    ]:
        table.notes.append(f"Took column {', '.join(renamed)}.")
    return {name: table.numbers(found[name]) for name in names}


def _remarks(
    table: Table, training: Training, inputs: dict[str, NDArray], complete: NDArray, values: NDArray
) -> list[str]:
    import numpy as np

    from dimorph.io.grid import places

    outside, details = np.zeros(len(values), dtype=bool), []
    for name, (low, high) in zip(training.variables, training.ranges, strict=True):
        if name in inputs and (beyond := (inputs[name] < low) | (inputs[name] > high)).any():
            outside |= beyond
            details.append(f"  {beyond.sum():,} with {name} outside {low:.6g} to {high:.6g}")
    remarks = [f"Rows outside the training range: {outside.sum():,} of {len(values):,}.", *details]
    for rows, what in (
        (~complete, "Rows left empty, as an input is missing"),
        (complete & ~np.isfinite(values), "Rows where the formula has no finite value"),
    ):
        if rows.any():
            remarks.append(f"{what}: {rows.sum():,} ({places(table.unit, table.lines[rows])}).")
    return remarks
