"""From a table to the arrays of a fit or a prediction: which columns, and which rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.grouped import BLANK
from dimorph.io import cells
from dimorph.io.columns import Column, clean_name
from dimorph.io.grid import counted, places
from dimorph.io.labels import labels_of, why_no_group
from dimorph.io.table import Table

_REMARKS = re.compile(r"(?i)not[aei]|rem|[ck]omm?ent|merk|obs|примеч|备注|備考")
_REASONS = {
    "text": "it holds text",
    "times": "it holds clock times, which count only if --columns names them",
    "empty": "it is empty",
    "index": "it numbers the rows",
    "aside": "it holds a few numbers beside the table",
}


class Choice(NamedTuple):
    """Columns as the user gives them, by name or by position from 1."""

    target: str | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weights: str | None = None
    sigma: str | None = None
    groups: Sequence[str] = ()
    finds_groups: bool = False  # in the columns of text whose labels repeat


class TableData(NamedTuple):
    X: NDArray[np.float64]
    y: NDArray[np.float64]
    weights: NDArray[np.float64] | None  # 1/σ² for error bars
    variables: tuple[str, ...]
    target: str
    source: dict  # as in Training
    notes: list[str]
    lines: NDArray[np.int64]  # each row's place in the file
    labels: dict[str, NDArray[np.object_]]  # by group column
    censored: NDArray[np.int8] | None = None  # 1 where the truth is above the reading, -1 below


class FittedColumns(Protocol):
    """What a model remembers of the table that it was fitted on."""

    @property
    def variables(self) -> tuple[str, ...]: ...
    @property
    def target(self) -> str: ...
    @property
    def named(self) -> bool: ...
    @property
    def source(self) -> dict: ...


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(map(repr, names[:12])) + more


def _match(table: Table, key: str) -> Column | None:
    name = clean_name(key)
    for spelled in (str, str.casefold):
        found = [column for column in table.columns if spelled(column.name) == spelled(name)]
        if len(found) == 1:
            return found[0]
    if re.fullmatch(r"-?[0-9]{1,9}", name) and 0 < abs(int(name)) <= len(table.columns):
        return table.columns[int(name) - 1 if int(name) > 0 else int(name)]
    return None


def find_column(table: Table, key: str, option: str) -> Column:
    if (column := _match(table, key)) is None:
        raise table.error(
            f"no column {key!r} for {option}; give one of {_listed(table.names)}, or a position "
            f"from 1 to {len(table.columns)}"
        )
    return column


def find_columns(table: Table, keys: Sequence[str], option: str) -> list[Column]:
    """Each key is a column, a range of positions such as 2-5, or several with commas between."""
    parts: list[object] = []
    for key in keys:
        for part in [key] if _match(table, key) else filter(str.strip, key.split(",")):
            ends = None if _match(table, part) else re.fullmatch(r" *(\d{1,5})-(\d{1,5}) *", part)
            parts += (ends and range(int(ends[1]), int(ends[2]) + 1)) or [part]
    return list(dict.fromkeys(find_column(table, str(part), option) for part in parts))


def for_fitting(table: Table, roles: Choice) -> TableData:
    """Gives each column a role, and keeps the rows that have a value in all those in use."""
    if roles.weights and roles.sigma:
        raise InputError("give --weights or --sigma, not both")
    role, key = ("sigma", roles.sigma) if roles.sigma else ("weights", roles.weights)
    weight = find_column(table, key, f"--{role}") if key else None
    named = find_columns(table, roles.columns, "--columns")
    taken = {weight, *find_columns(table, roles.ignore, "--ignore")}
    groups = find_columns(table, roles.groups, "--group")
    free = [column for column in table.columns if column not in taken and column not in groups]
    target = find_column(table, roles.target, "--target") if roles.target else _last(table, free)
    if target in named:
        raise table.error(f"column {target.name!r} is in --columns, but is the target (--target)")
    for column in (*groups, target):
        if column in taken:
            what = "the target" if column is target else "a group"
            raise table.error(f"column {column.name!r} cannot be {what} and also have another role")
        taken.add(column)
    if not (roles.target or named):
        _refuse_sideways(table)

    inputs, notes = [], []  # each other column is an input or a group, or is dropped
    needs_times = sum(column.kind == "numbers" for column in free) < 2  # as the only input
    for column in (column for column in named or free if column not in taken):
        reason = _REASONS.get(column.kind)
        if roles.finds_groups and column.kind == "text" and not (reason := why_no_group(column)):
            groups.append(column)
        elif named or not reason:
            inputs.append(column)
        elif column.kind == "times" and (column.typed is not None or needs_times):
            inputs.append(column)
            notes.append(f"Column {column.name!r} holds times, which count in seconds.")
        else:
            notes.append(f"Dropped column {column.name!r}: {reason}.")

    target, sides = _with_limits(target)
    table.numbers(target)
    if not (inputs or groups):
        raise table.error(f"no column of numbers is left to explain {target.name!r} with")
    source = {"columns": table.names} | ({role: weight.name} if weight else {})
    if groups:  # a frame of the same file has its columns in this order
        used = [column.name for column in inputs + groups]
        source["inputs"] = used if named else sorted(used, key=table.names.index)
    labels = {column.name: labels_of(column) for column in groups}
    data = _dataset(table, inputs, target, weight, source, notes, labels)
    for name, row_labels in data.labels.items():
        if 1 < (count := len(set(row_labels))) == len(row_labels):
            raise table.error(f"column {name!r} cannot name groups, since its labels never repeat")
        blank = f", counting {BLANK}" if BLANK in row_labels else ""
        data.notes.append(f"Column {name!r} names {counted(count, 'group')}{blank}.")
    sides = sides[np.searchsorted(table.lines, data.lines)]
    return data._replace(censored=sides) if sides.any() else data


def _last(table: Table, free: list[Column]) -> Column:
    """The target, where none is named."""
    if not (numeric := [column for column in free if column.kind == "numbers"]):
        raise table.error("every column of numbers is ignored")
    if free[-1].kind == "empty" and not _REMARKS.search(name := free[-1].name):
        raise table.error(f"the last column, {name!r}, is empty; name the target with --target")
    return numeric[-1]


def _with_limits(column: Column) -> tuple[Column, NDArray[np.int8]]:
    """With a limit such as <0.01 as its value; and 1 where the truth is above, -1 where below."""
    text, values = column.text.filter(column.stray), column.values.copy()
    bare = pc.replace_substring_regex(text, rf"{cells.LIMIT}|\Q{column.affix}\E", "")
    limits = cells.to_numbers(bare, column.decimal)
    values[column.stray] = np.where(cells.matching(text, cells.LIMIT), limits, np.nan)
    sides = np.zeros(len(values), np.int8)
    sides[column.stray] = np.where(cells.matching(text, cells.ABOVE), 1, -1)
    return replace(column, values=values, stray=column.stray & np.isnan(values)), sides


def _refuse_sideways(table: Table) -> None:
    """Stops at what looks like a variable in each row, and a reading in each column."""
    names = [column.name for column in table.columns if column.kind == "numbers"]
    rows, labelled = len(table.lines), table.columns[0].kind == "text"
    numbered = len({re.sub(r"[\d.]+", "", name) for name in names}) == 1
    widest = rows if labelled and numbered else max(2 * rows, 4 if labelled else 7)
    if rows > 1 and len(names) > widest:
        raise table.error(
            f"it has {rows} rows of {len(names)} numbers, so it seems to hold one variable a row; "
            "transpose it, or name the target with --target if each column is a variable"
        )


def for_testing(
    table: Table, training: FittedColumns, known: Mapping[str, Collection[str]] | None = None
) -> TableData:
    """Other rows of the columns that a model was fitted on, with their weights if they have any."""
    *inputs, target = match_columns(table, training, [*training.variables, training.target])
    key = training.source.get("sigma") or training.source.get("weights")
    weight = next((column for column in table.columns if column.name == key), None)
    notes = (
        [f"There is no column {key!r}, so all rows count equally."] if key and not weight else []
    )
    source, labels = training.source if weight else {}, labels_in(table, training, known or {})
    return _dataset(table, inputs, target, weight, source, notes, labels)


def labels_in(
    table: Table, training: FittedColumns, known: Mapping[str, Collection[str]]
) -> dict[str, NDArray[np.object_]]:
    """Of the group columns that the table has. `known` are the labels that each had in the fit."""
    labels = {}
    for name, fitted in known.items():
        with suppress(InputError):
            labels[name] = found = labels_of(match_columns(table, training, [name])[0], fitted)
            if unknown := set(found.tolist()) - {BLANK, *fitted}:  # a total belongs to no group
                found[[row for row in table.summaries() if found[row] in unknown]] = BLANK
    return labels


def match_columns(table: Table, training: FittedColumns, names: Sequence[str]) -> list[Column]:
    """The table's columns for these names of a model."""
    count = len(table.columns)
    if not table.named:
        if training.named:
            raise table.error(
                f"it has no header, and the model needs {_listed(names)}; add one, or give "
                "predict their positions with --columns"
            )
        as_fitted = training.source.get("columns") or [*training.variables, training.target]
        for layout in (training.variables, as_fitted):
            if len(layout) == count and set(names) <= set(layout):
                return [table.columns[layout.index(name)] for name in names]
        raise table.error(
            f"it has no header, and its {count} columns are not laid out as the model's were; "
            f"give predict the positions of {_listed(training.variables)} with --columns"
        )

    known = {clean_name(name) for name in (*training.variables, training.target)}
    known |= {*training.source.get("columns", []), *training.source.get("inputs", [])}
    columns = {column.name: column for column in table.columns}
    recased = [
        (name, column)
        for name in known - set(columns)
        for column in table.columns
        if column.name not in known and column.name.casefold() == name.casefold()
    ]
    # One short name in another case may be another quantity, such as t for T.
    one_to_one = len({name.casefold() for name, _ in recased}) == len(recased)
    if one_to_one and (len(recased) > 1 or any(len(name) > 2 for name, _ in recased)):
        columns |= dict(recased)
    if absent := [name for name in names if clean_name(name) not in columns]:
        raise table.error(
            f"the model needs a column {absent[0]!r}, and it has {_listed(table.names)}; rename "
            "one, or give predict the model's columns in order with --columns"
        )
    return [columns[clean_name(name)] for name in names]


def _dataset(
    table: Table,
    inputs: list[Column],
    target: Column,
    weight: Column | None,
    source: dict,
    notes: list[str],
    labels: dict[str, NDArray[np.object_]],
) -> TableData:
    notes = [*table.notes, *notes]
    keep = np.ones(len(table.lines), dtype=bool)

    def drop(rows: NDArray[np.bool_], reason: str) -> None:
        if len(lines := table.lines[rows & keep]):
            keep[rows], count = False, counted(len(lines), "row")
            if not keep.any():
                raise table.error(f"no rows are left after dropping {count} with {reason}")
            notes.append(f"Dropped {count} with {reason}: {places(table.unit, lines)}.")

    for column in filter(None, (target, *inputs, weight)):
        if not np.isfinite(values := table.numbers(column)).all():
            for cell in column.text.filter(column.stray)[:1].to_pylist():
                drop(column.stray, f"text such as {cell.strip()[:20]!r} for {column.name!r}")
            drop(np.isnan(values), f"no value for {column.name!r}")
            drop(np.isinf(values), f"an infinite {column.name!r}")
    weights = None
    if weight:
        weights, rule = weight.values, "a weight cannot be negative"
        if "sigma" in source:
            with np.errstate(all="ignore"):
                weights, rule = weights**-2.0, "an error bar must be above zero"
        for row in np.flatnonzero(keep & ((weight.values < 0) | np.isinf(weights)))[:1]:
            where = f"{table.unit} {table.lines[row]}, column {weight.name!r}"
            raise table.error(f"{where}: {rule}, but is {weight.values[row]:g}")
        drop(weights == 0, "a weight of zero")
    rows = slice(None) if keep.all() else keep
    return TableData(
        X=np.array([column.values[rows] for column in inputs]).reshape(-1, keep.sum()).T,
        y=target.values[rows],
        weights=None if weights is None else weights[rows],
        variables=tuple(column.name for column in inputs),
        target=target.name,
        source=source,
        notes=notes,
        lines=table.lines[rows],
        labels={name: row_labels[rows] for name, row_labels in labels.items()},
    )
