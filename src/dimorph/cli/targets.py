"""From the table of `dimorph fit` to a problem for each target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dimorph.errors import InputError
from dimorph.io.grid import counted
from dimorph.io.selection import (
    Choice,
    TableData,
    find_column,
    find_columns,
    for_fitting,
    for_testing,
)
from dimorph.io.table import Table
from dimorph.model.model import Model, Training
from dimorph.model.result import Result
from dimorph.report.assessment import Assessment
from dimorph.structure.problem import Problem

_MOST_NAMED = 12  # variables, in a note


class TargetColumn:
    """Its problem, the notes on how that was read, and any rows to test on."""

    def __init__(self, table: Table, data: TableData, bars: dict[str, str]) -> None:
        """`bars` names the column with the error bars of each variable that has any."""
        rows, x_sigma = np.searchsorted(table.lines, data.lines), {}
        for variable, name in bars.items():
            if variable not in data.variables:
                raise table.error(f"--x-sigma names {variable!r}, which is not an input")
            x_sigma[variable] = errors = table.numbers(find_column(table, name, "--x-sigma"))[rows]
            for line in data.lines[~(np.isfinite(errors) & (errors >= 0))][:1]:
                raise table.error(
                    f"{table.unit} {line}, column {name!r}: an error bar must be 0 or more"
                )
        source = data.source | ({"x_sigma": bars} if bars else {})
        problem = Problem(*data[:5], table.named, source, labels=data.labels, x_sigma=x_sigma)
        self.problem, self.origin = problem.with_censored(data.censored), (table.unit, data.lines)
        columns = data.variables or [*data.labels]
        inputs, more = ", ".join(columns[:_MOST_NAMED]), len(columns[_MOST_NAMED:])
        purpose = f"to explain {data.target} by {inputs}" + (f" and {more} more" if more else "")
        self.notes = _notes(table, data, purpose)
        self.test: TableData | None = None

    def read_test(self, table: Table) -> None:
        known = {name: set(labels.tolist()) for name, labels in self.problem.labels.items()}
        self.test = for_testing(table, self.problem.summary, known)
        self.notes += _notes(table, self.test, "for testing")

    def assessment(self, model: Model) -> Assessment:
        fit = Assessment.of(model, self.problem)._replace(notes=self.notes, origin=self.origin)
        return fit.tested(test.X, test.y, test.weights, test.labels) if (test := self.test) else fit


def read_targets(
    table: Table, choice: Choice, x_sigma: list[str], previous: Result | None
) -> Iterator[TargetColumn]:
    """No target explains another. A resumed search keeps to the columns that it had."""
    before = [model.training for model in previous.models] if previous else []
    bars = _x_error_bars(table, x_sigma) or (before[0].source.get("x_sigma", {}) if before else {})
    names = previous.names if previous and not previous.is_single else ()
    targets = _column_names(table, [choice.target] if choice.target else names, "--target")
    if previous and (names or targets[1:]) and targets != [*names]:
        known = ", ".join(map(repr, previous.names))
        raise table.error(f"cannot resume: the model explains {known}")
    sigmas = _column_names(table, [choice.sigma] if choice.sigma else [], "--sigma")
    if len(sigmas) not in (0, 1, len(targets)):
        raise InputError("--sigma takes one column for all targets, or one for each")

    for k, target in enumerate(targets or [""]):
        single = choice._replace(
            target=target or None, sigma=sigmas[k % len(sigmas)] if sigmas else None
        )
        if saved := before[k] if k < len(before) else None:
            single = _as_before(table, single, saved)
        elif before:  # its search has not begun, so it goes by the first
            if "sigma" in before[0].source and not sigmas:
                raise InputError("give --sigma again: the search ended before its last target")
            single = _as_before(table, single, saved := replace(before[0], target=target))
        others = {*targets, *sigmas, *bars.values()} - {target, single.sigma}
        data = for_fitting(table, single._replace(ignore=[*choice.ignore, *others]))
        yield TargetColumn(table, _in_order(table, data, saved) if saved else data, bars)


def _column_names(table: Table, keys: Sequence[str], option: str) -> list[str]:
    return [column.name for column in find_columns(table, keys, option)]


def _x_error_bars(table: Table, pairs: list[str]) -> dict[str, str]:
    bars = {}
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--x-sigma takes COLUMN=COLUMN, as in x=dx, not {pair!r}")
        variable, errors = (find_column(table, key, "--x-sigma") for key in pair.rsplit("=", 1))
        bars[variable.name] = errors.name
    return bars


def _as_before(table: Table, choice: Choice, saved: Training) -> Choice:
    """So the options need no repeating."""
    weights, sigma = saved.source.get("weights"), saved.source.get("sigma")
    if {saved.target, *saved.variables, *saved.groups, weights or sigma} - {None, *table.names}:
        return choice
    choice = choice._replace(
        target=choice.target or saved.target, groups=choice.groups or saved.groups
    )
    if not (choice.columns or choice.ignore):
        choice = choice._replace(columns=saved.variables + saved.groups)
    return (
        choice if choice.weights or choice.sigma else choice._replace(weights=weights, sigma=sigma)
    )


def _in_order(table: Table, data: TableData, saved: Training) -> TableData:
    """With its group columns as the model has them."""
    same = (data.target, data.variables) == (saved.target, saved.variables)
    if (saved.named and not same) or {*data.labels} != {*saved.groups}:
        raise table.error(
            f"cannot resume with other data: the model explains {saved.target!r} by "
            f"{', '.join(map(repr, saved.variables + saved.groups))}"
        )
    return data._replace(labels={name: data.labels[name] for name in saved.groups})


def _notes(table: Table, data: TableData, purpose: str) -> list[str]:
    rows = counted(len(data.y), "row")
    return [f"Using {rows} of {Path(table.source).name} {purpose}.", *data.notes]


def read_units(lists: list[str], table: Table, problems: list[Problem]) -> dict[str, str]:
    """Those in the table's row of units, and then those given."""
    used = {*problems[0].variables, *(problem.target for problem in problems)}
    units = {column: unit for column, unit in table.units.items() if column in used}
    for item in filter(str.strip, ",".join(lists).split(",")):
        column, equals, unit = map(str.strip, item.rpartition("="))
        if not equals:
            raise InputError(f"--unit takes COLUMN=UNIT, not {item!r}")
        if column in used or column not in table.names:
            units[column] = unit
    return units
