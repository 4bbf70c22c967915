"""From the table of `dimorph fit` to a problem for each target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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
from dimorph.report.trust import Origin
from dimorph.structure.problem import Problem

_MOST_NAMED = 12  # variables, in a note


class TargetColumn(NamedTuple):
    problem: Problem
    origin: Origin
    notes: list[str]
    test: TableData | None = None

    def with_test(self, table: Table) -> TargetColumn:
        known = {name: set(labels.tolist()) for name, labels in self.problem.labels.items()}
        test = for_testing(table, self.problem.summary, known)
        return self._replace(test=test, notes=self.notes + _notes(table, test, "for testing"))

    def assessment(self, model: Model) -> Assessment:
        fit = Assessment.of(model, self.problem)._replace(notes=self.notes, origin=self.origin)
        return fit.tested(self.test) if self.test else fit


def read_targets(
    table: Table, choice: Choice, x_sigma: list[str], previous: Result | None
) -> Iterator[TargetColumn]:
    """A resumed search keeps to the columns that it had, so the options need no repeating."""
    bars = _x_error_bars(table, x_sigma, previous)
    if choice.columns or choice.ignore or not previous:
        choice = choice._replace(ignore=[*choice.ignore, *bars.values()])
    for k, single in enumerate(_one_by_one(table, choice, previous)):
        if previous is None:
            data = for_fitting(table, single)
        elif k < len(previous.models):
            data = _as_before(table, single, previous.models[k].training)
        else:  # its search has not begun, so it goes by the first
            first = previous.models[0].training
            if "sigma" in first.source and not single.sigma:
                raise InputError("give --sigma again: the search ended before its last target")
            data = _as_before(table, single, replace(first, target=previous.names[k]))
        problem = _problem(table, data, bars)
        columns = data.variables or [*data.labels]
        inputs, more = ", ".join(columns[:_MOST_NAMED]), len(columns[_MOST_NAMED:])
        purpose = f"to explain {data.target} by {inputs}" + (f" and {more} more" if more else "")
        yield TargetColumn(problem, Origin(table.unit, data.lines), _notes(table, data, purpose))


def _x_error_bars(table: Table, pairs: list[str], previous: Result | None) -> dict[str, str]:
    """The column with the error bars of each variable that has any."""
    if previous and not pairs:
        return dict(previous.models[0].training.source.get("x_sigma") or {})
    bars = {}
    for pair in pairs:
        variable, equals, errors = pair.rpartition("=")
        if not equals:
            raise InputError(f"--x-sigma takes COLUMN=COLUMN, as in x=dx, not {pair!r}")
        variable, errors = (find_column(table, key, "--x-sigma").name for key in (variable, errors))
        bars[variable] = errors
    return bars


def _problem(table: Table, data: TableData, bars: dict[str, str]) -> Problem:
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
    problem = Problem(
        data.X, data.y, data.weights, data.variables, data.target, table.named, source
    )
    return replace(problem, labels=data.labels, x_sigma=x_sigma).with_censored(data.censored)


def _one_by_one(table: Table, choice: Choice, previous: Result | None) -> list[Choice]:
    """A choice of columns for each target. No target explains another."""
    before = previous.names if previous and not previous.is_single else ()
    keys = [choice.target] if choice.target else before
    targets = tuple(column.name for column in find_columns(table, keys, "--target"))
    if previous and (before or targets[1:]) and targets != before:
        known = ", ".join(map(repr, previous.names))
        raise table.error(f"cannot resume: the model explains {known}")
    if len(targets) < 2:
        return [choice._replace(target=targets[0]) if targets else choice]

    bars = [c.name for c in find_columns(table, [choice.sigma] if choice.sigma else [], "--sigma")]
    if len(bars) not in (0, 1, len(targets)):
        raise InputError("--sigma takes one column for all targets, or one for each")
    choices = []
    for k, target in enumerate(targets):
        sigma = bars[k % len(bars)] if bars else None
        ignore = [*choice.ignore, *(n for n in (*targets, *bars) if n not in (target, sigma))]
        is_recalled = previous and not (choice.columns or choice.ignore)
        choices.append(
            choice._replace(target=target, sigma=sigma, ignore=() if is_recalled else ignore)
        )
    return choices


def _as_before(table: Table, choice: Choice, saved: Training) -> TableData:
    weights, sigma = saved.source.get("weights"), saved.source.get("sigma")
    needed = {saved.target, *saved.variables, *saved.groups, weights or sigma} - {None}
    if needed <= set(table.names):
        target, groups = choice.target or saved.target, choice.groups or saved.groups
        choice = choice._replace(target=target, groups=groups)
        if not (choice.columns or choice.ignore):
            choice = choice._replace(columns=saved.variables)
        if not (choice.weights or choice.sigma):
            choice = choice._replace(weights=weights, sigma=sigma)
    data = for_fitting(table, choice)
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
