"""The columns that `dimorph predict` adds to a table. Remarks on them go to the table's notes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.cli.matching import labels_in, match_columns
from dimorph.dynamics.tables import readings_in, runs_in
from dimorph.errors import InputError, in_quotes
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import BLANK, label
from dimorph.io.files import about
from dimorph.io.grid import places
from dimorph.io.selection import find_column, find_columns
from dimorph.io.table import Table
from dimorph.model import intervals, suggestion
from dimorph.model.classes import likeliest, probabilities
from dimorph.model.inversion import invert, unknown_of
from dimorph.model.model import Model, Training
from dimorph.model.system import Conditions, Dynamics, band
from dimorph.report.wording import range_ends
from dimorph.turbulence.flows import STRESSES, Quantities, parse_mapping, recalled_mapping
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import PRODUCTION, unrealizable

Columns = dict[str, NDArray]
_MOST_LISTED = 20  # rows, in a remark


def of_formula(
    table: Table,
    model: Model,
    size: int | None,
    keys: list[str] | None,
    level: float | None,
    count: int | None,
) -> Columns:
    """Returns the predictions, with any interval of this `level` and `count` of suggestions."""
    training = model.training
    formula = model.formula(size)
    rivals = [] if level is None and count is None else intervals.likely(model.required_rivals())
    inputs = _inputs(table, training, [formula, *(rival.formula for rival in rivals)], keys)
    # A variable that no formula uses stays 0, since the table need not have it.
    X = np.zeros((len(table.lines), len(formula.variables)), order="F")
    for name, column in inputs.items():
        X[:, formula.variables.index(name)] = column
    complete, labels = _usable_rows(table, model, formula, np.any(np.isnan(X), axis=1))
    X = X[complete]
    added = {f"{training.target}_predicted": formula.at(X, labels)}
    if level is not None:
        # True adds the noise, so that the interval holds a new reading.
        ends = intervals.interval(rivals, X, level, True, labels)
        added[f"{training.target}_low"], added[f"{training.target}_high"] = ends
    if count is not None:
        best = suggestion.suggest(rivals, X, count, labels)
        added["suggested"] = np.full(len(X), np.nan)
        added["suggested"][best] = np.arange(len(best)) + 1
        lines = ", ".join(map(str, table.lines[complete][best[:_MOST_LISTED]]))
        table.notes.append(f"Most worth measuring next, by {table.unit}: {lines or 'none'}.")
    columns = _on_all_rows(list(added.values()), complete)
    _note_doubtful_rows(table, training, inputs, complete, columns[0])
    return dict(zip(added, columns, strict=True))


def _on_all_rows(columns: Any, complete: NDArray) -> NDArray:
    """Puts NaN into each column, at the rows that were not complete."""
    whole = np.full((len(columns), len(complete)), np.nan)
    whole[:, complete] = columns
    return whole


def inverted(table: Table, model: Model, level: float) -> Columns:
    """Returns the input at which the formula has each row's value of the target.

    Of several inputs, it is the one that the table lacks.
    """
    training = model.training
    formula = model.formula()
    unknown = unknown_of(model, table.names)
    names = [training.target, *(name for name in formula.used_variables if name != unknown)]
    columns = np.array([*map(table.numbers, match_columns(table, training, names))])
    complete, labels = _usable_rows(table, model, formula, ~np.isfinite(columns).all(axis=0))
    given = dict(zip(names, columns[:, complete], strict=True)) | labels
    figures = [x.figures for x in invert(model, given[training.target], level, given)]
    # The four rows are the input's value, its standard error, and the two ends of its interval.
    found = _on_all_rows(np.reshape(figures, (-1, 4)).T, complete)
    lack = "the curve never has the value, or has it twice"
    _note_doubtful_rows(table, training, {unknown: found[0]}, complete, found[0], lack)
    headings = (f"{unknown}_{what}" for what in ("predicted", "standard_error", "low", "high"))
    return dict(zip(headings, found, strict=True))


def _inputs(
    table: Table, training: Training, formulas: Sequence[Formula], keys: list[str] | None
) -> Columns:
    """Reads the variables that these formulas use. Other columns may be absent."""
    variables = formulas[0].variables  # with the elements of any basis
    used = {name for formula in formulas for name in formula.used_variables}
    names = [name for name in variables if name in used]
    if keys:
        given = find_columns(table, keys, "--columns")
        if len(given) != len(variables):
            raise table.error(
                f"--columns gives {len(given)}, but the model's variables are "
                f"{in_quotes(variables)}"
            )
        columns = [given[variables.index(name)] for name in names]
    else:
        try:
            columns = match_columns(table, replace(training, variables=variables), names)
        except InputError as error:
            if not training.basis:
                raise
            raise InputError(
                f"{error}. A basis model needs a row for each point and component, with that "
                f"component of each element in the columns {', '.join(training.basis)}"
            ) from None
    found = dict(zip(names, columns, strict=True))
    if renamed := [f"{c.name!r} for {name!r}" for name, c in found.items() if c.name != name]:
        table.notes.append(f"Took column {', '.join(renamed)}.")
    return {name: table.numbers(column) for name, column in found.items()}


def _usable_rows(
    table: Table, model: Model, formula: Formula, missing: NDArray
) -> tuple[NDArray, Columns]:
    """Marks the rows that can be predicted, and returns their labels too.

    An empty label is a missing input, and a new one is an error.
    """
    labels = labels_in(table, model.training, model.known_labels)
    usable = ~missing
    for groups in formula.by_partition:
        with about(table.source):
            # A group that the fit did not see has the code -1. A missing column is refused.
            lacks_column = not set(groups.columns) <= set(labels)
            is_known = groups.codes(labels, strict=lacks_column) >= 0
        for row in np.flatnonzero(usable & ~is_known):
            group = {column: labels[column][row] for column in groups.columns}
            if BLANK not in group.values():
                with about(f"{table.source}: {table.unit} {table.lines[row]}"):
                    groups.codes(group)  # which refuses it, and lists the known ones
        usable &= is_known
    return usable, {name: column[usable] for name, column in labels.items()}


def classified(added: Columns, classes: Sequence[Any]) -> Columns:
    """Puts the probabilities and the likeliest class in the place of the log-odds."""
    # All columns but the suggestions are log-odds, and are taken out of `added`.
    odds = np.column_stack([added.pop(name) for name in list(added) if name != "suggested"])
    names = np.array([*map(label, classes)], object)
    shares = probabilities(np.nan_to_num(odds))
    columns = {f"P({name})": column for name, column in zip(names, shares.T, strict=True)}
    columns["class_predicted"] = names[likeliest(odds)]
    for column in columns.values():
        column[np.isnan(odds).any(axis=1)] = np.nan
    return columns | added


def of_system(table: Table, system: Dynamics, training: Training, level: float | None) -> Columns:
    """Simulates each run from its first row, as far as the model does not give its start."""
    names = system.names
    clock = find_column(table, names.time, "the time (--target gives a rate)")
    times, labelled = runs_in(table, clock, training.groups)
    # The template says what some states start as, and the fit what a velocity does.
    # `from_template` has the places of those states, and `from_fit` has names.
    from_template = system.regimen.starts + system.regimen.readings
    from_fit = set(names.rates) - set(table.names)
    values = np.zeros((len(times), len(names.variables)))
    for j, name in enumerate(names.variables):
        if j not in from_template and name not in from_fit:
            values[:, j] = readings_in(table, name)
    states, inputs = np.hsplit(values, [len(names.states)])
    runs = []  # the rows of each, with its number in the fit or -1
    for labels, rows in labelled:
        run = int(system.runs.codes(labels, strict=False)[0]) if len(system.run_labels) > 1 else 0
        falls = np.flatnonzero(np.diff(times[rows]) < 0) + 1  # where the time starts again
        runs += [(part, run) for part in np.split(rows, falls)]
    if system.differs and any(run < 0 for _, run in runs):
        table.notes.append("A run that the fit did not see has the median constants.")

    fitted_runs = [run for *_, run in system.pieces]
    # The shape is (3, rows, states), for the path, its lower bound and its upper bound.
    paths = np.full((3, *states.shape), np.nan)
    for rows, run in runs:
        start = states[rows[0]]
        if run in fitted_runs:
            fitted = system.starts[fitted_runs.index(run)]
            start = np.where([state in from_fit for state in names.states], fitted, start)
        if np.isnan(start).any() or system.regimen.lacks(inputs[rows]):
            place = f"{table.unit} {table.lines[rows[0]]}"
            raise table.error(f"{place} starts a run, so it needs every state and input")
        given = Conditions(start, times[rows], inputs[rows], run if run >= 0 else None, anew=True)
        paths[0, rows] = system.simulate(given)
        if level is not None:
            paths[1:, rows] = band(system, given, level, noise=True)
    table.notes.append(f"Runs simulated from their first row: {len(runs):,}.")
    reached = zip(names.variables, [*paths[0].T, *inputs.T], strict=True)
    in_table = {name: column for name, column in reached if name in table.names}
    _note_doubtful_rows(table, training, in_table, np.isfinite(times), paths[0, :, 0])
    kinds = ["predicted"] if level is None else ["predicted", "low", "high"]
    return {
        f"{name}_{kind}": paths[k, :, j]
        for j, name in enumerate(names.states)
        for k, kind in enumerate(kinds)
    }


def of_closure(table: Table, model: Model, size: int | None, mapping: list[str]) -> Columns:
    """Returns each component of the anisotropy, and any correction to the production."""
    closure = Closure.of(model, size)
    quantities = Quantities(table, recalled_mapping(model.training, table, parse_mapping(mapping)))
    gradient, (time_scale, rule) = quantities.gradient(), quantities.time_scale()
    features = quantities.features(closure.used_features)
    complete = quantities.usable
    b = closure.predict(gradient, time_scale, features)
    b[~complete] = np.nan
    inputs = closure.inputs(gradient, time_scale, features)
    inputs = {name: np.where(complete, values, np.nan) for name, values in inputs.items()}
    table.notes.extend([f"The time scale is {rule}.", *quantities.notes])
    # b is (rows, 3, 3). Its sum is finite only where every component is.
    _note_doubtful_rows(table, model.training, inputs, complete, b.sum(axis=(1, 2)))
    table.notes.append(f"Rows where b is unrealizable: {unrealizable(b[complete]).sum():,}.")
    columns = {f"b_{name}_predicted": b[:, i, j] for name, (i, j) in STRESSES.items()}
    if PRODUCTION in closure.terms:
        share = closure.production(gradient, time_scale, features)
        columns["production_predicted"] = np.where(complete, share, np.nan)
    return columns


def _note_doubtful_rows(
    table: Table,
    training: Training,
    inputs: Columns,
    complete: NDArray,
    values: NDArray,
    lack: str = "the formula has no finite value",
) -> None:
    """Notes the rows that lie outside the training range, or have no value."""
    outside = np.zeros(len(values), bool)
    details = []
    for name, (low, high) in zip(training.variables, training.ranges, strict=True):
        if name in inputs and (beyond := (inputs[name] < low) | (inputs[name] > high)).any():
            outside |= beyond
            ends = " to ".join(range_ends(low, high))
            details.append(f"  {beyond.sum():,} with {name} outside {ends}")
    table.notes.append(f"Rows outside the training range: {outside.sum():,} of {len(values):,}.")
    table.notes.extend(details)
    without_value = {
        "Rows left empty, as an input is missing": ~complete,
        f"Rows where {lack}": complete & ~np.isfinite(values),
    }
    for what, rows in without_value.items():
        if rows.any():
            table.notes.append(f"{what}: {rows.sum():,} ({places(table.unit, table.lines[rows])}).")
