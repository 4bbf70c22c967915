"""From the table of `dimorph fit` to a problem for each target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dimorph.cli.matching import labels_in, match_columns
from dimorph.errors import InputError, in_quotes
from dimorph.io.grid import counted
from dimorph.io.selection import (
    Choice,
    TableData,
    find_column,
    find_columns,
    for_fitting,
    usable_rows,
)
from dimorph.io.table import Table
from dimorph.model.model import Model, Training
from dimorph.model.result import Result
from dimorph.report.assessment import Assessment
from dimorph.structure.problem import Problem

_MOST_NAMED = 12  # variables, in a note


class TargetColumn:
    """A target's problem, the notes on how that was read, and any rows to test on."""

    def __init__(self, table: Table, data: TableData, bars: dict[str, str]) -> None:
        """Makes the problem. `bars` names the column of error bars of each variable with any."""
        lines = table.lines[data.rows]
        x_sigma = {}
        for variable, name in bars.items():
            if variable not in data.variables:
                raise table.error(f"--x-sigma names {variable!r}, which is not an input")
            errors = table.numbers(find_column(table, name, "--x-sigma"))[data.rows]
            is_valid = np.isfinite(errors) & (errors >= 0)
            if not is_valid.all():
                where = f"{table.unit} {lines[is_valid.argmin()]}, column {name!r}"
                raise table.error(f"{where}: an error bar must be 0 or more")
            x_sigma[variable] = errors
        if bars:
            data.source["x_sigma"] = bars
        # Both begin with X, y, the weights, the variables and the target.
        problem = Problem(*data[:5], table.named, data.source, labels=data.labels, x_sigma=x_sigma)
        self.problem = problem.with_censored(data.censored)
        self.origin = table.unit, lines
        columns = data.variables or list(data.labels)
        inputs = ", ".join(columns[:_MOST_NAMED])
        if more := len(columns[_MOST_NAMED:]):
            inputs += f" and {more} more"
        self.notes = _notes(table, data, f"to explain {data.target} by {inputs}")
        self.test: TableData | None = None

    def read_test(self, table: Table) -> None:
        """Reads other rows of the same columns, with their weights if they have any."""
        training = self.problem.summary
        *inputs, target = match_columns(table, training, [*training.variables, training.target])
        notes = list(table.notes)
        key = training.source.get("sigma") or training.source.get("weights")
        weight = next((column for column in table.columns if column.name == key), None)
        if key and not weight:
            notes.append(f"There is no column {key!r}, so all rows count equally.")
        known = {name: set(labels) for name, labels in self.problem.labels.items()}
        labels = labels_in(table, training, known)
        self.test = usable_rows(table, inputs, target, weight, labels, training.source, notes)
        self.notes += _notes(table, self.test, "for testing")

    def assessment(self, model: Model) -> Assessment:
        """Judges the model on these rows, and on any test rows."""
        fit = Assessment.of(model, self.problem)
        fit.notes = self.notes
        fit.origin = self.origin
        if test := self.test:
            fit.score_test(test.X, test.y, test.weights, test.labels)
        return fit


def read_targets(
    table: Table, choice: Choice, x_sigma: list[str], previous: Result | None
) -> Iterator[TargetColumn]:
    """Yields each target. None explains another, and a resumed search keeps its columns."""
    bars = _x_error_bars(table, x_sigma)
    targets = _column_names(table, choice.target, "--target")
    sigmas = _column_names(table, choice.sigma, "--sigma")
    if previous:
        bars = bars or previous.models[0].training.source.get("x_sigma", {})
        if not previous.is_single:
            targets = targets or [find_column(table, n, "--target").name for n in previous.names]
        if (len(targets) > 1 or not previous.is_single) and tuple(targets) != previous.names:
            raise table.error(f"cannot resume: the model explains {in_quotes(previous.names)}")
    if len(sigmas) not in (0, 1, len(targets)):
        raise InputError("--sigma takes one column for all targets, or one for each")

    # "" stands for the default target. A single column of error bars serves every target.
    for k, target in enumerate(targets or [""]):
        single = choice._replace(target=target, sigma=sigmas[k % len(sigmas)] if sigmas else None)
        saved = None
        if previous:
            has_begun = k < len(previous.models)
            saved = previous.models[k if has_begun else 0].training
            if not has_begun:  # so it goes by the first
                if "sigma" in saved.source and not sigmas:
                    raise InputError("give --sigma again: the search ended before its last target")
                saved = replace(saved, target=target)
            single = _as_before(table, single, saved)
        # The other targets and all columns of error bars must not become inputs of this one.
        others = {*targets, *sigmas, *bars.values()} - {target, single.sigma}
        data = for_fitting(table, single._replace(ignore=[*choice.ignore, *others]))
        yield TargetColumn(table, _as_saved(table, data, saved) if saved else data, bars)


def _column_names(table: Table, key: str | None, option: str) -> list[str]:
    """Returns the names of the columns in an option's list, if it is given."""
    return [column.name for column in find_columns(table, [key], option)] if key else []


def _x_error_bars(table: Table, pairs: list[str]) -> dict[str, str]:
    """Reads pairs such as x=dx, and returns the column of error bars by its variable."""
    bars = {}
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--x-sigma takes COLUMN=COLUMN, as in x=dx, not {pair!r}")
        variable, errors = (find_column(table, key, "--x-sigma") for key in pair.rsplit("=", 1))
        bars[variable.name] = errors.name
    return bars


def _as_before(table: Table, choice: Choice, saved: Training) -> Choice:
    """Takes from the saved model whatever the user has not given again."""
    weights, sigma = map(saved.source.get, ("weights", "sigma"))
    inputs = saved.variables + saved.groups
    # Nothing is taken over if the table lacks one of its columns. None is a role that had none.
    if not {saved.target, *inputs, weights, sigma} <= {None, *table.names}:
        return choice
    if not (choice.columns or choice.ignore):
        choice = choice._replace(columns=inputs)
    if not (choice.weights or choice.sigma):
        choice = choice._replace(weights=weights, sigma=sigma)
    groups = choice.groups or saved.groups
    return choice._replace(target=choice.target or saved.target, groups=groups)


def _as_saved(table: Table, data: TableData, saved: Training) -> TableData:
    """Refuses other columns than the model has, and puts the group columns in its order."""
    is_same = data.target == saved.target and data.variables == saved.variables
    if (saved.named and not is_same) or set(data.labels) != set(saved.groups):
        raise table.error(
            f"cannot resume with other data: the model explains {saved.target!r} by "
            f"{in_quotes(saved.variables + saved.groups)}"
        )
    return data._replace(labels={name: data.labels[name] for name in saved.groups})


def _notes(table: Table, data: TableData, purpose: str) -> list[str]:
    """Says how many rows are used, and then what was left out."""
    rows = counted(len(data.y), "row")
    return [f"Using {rows} of {Path(table.source).name} {purpose}.", *data.notes]


def read_units(lists: Sequence[str], table: Table, problems: list[Problem]) -> dict[str, str]:
    """Returns the units in the table's row of units, overruled by those that the user gives."""
    used = {*problems[0].variables, *(problem.target for problem in problems)}
    units = {column: unit for column, unit in table.units.items() if column in used}
    for item in filter(str.strip, ",".join(lists).split(",")):
        column, equals, unit = map(str.strip, item.rpartition("="))
        if not equals:
            raise InputError(f"--unit takes COLUMN=UNIT, not {item!r}")
        if column in used or column not in table.names:  # an unknown name is refused later
            units[column] = unit
    return units
