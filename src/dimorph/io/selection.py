"""From a table to the arrays of a fit: which columns, and which rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.errors import InputError, in_quotes
from dimorph.formula.grouped import BLANK
from dimorph.io.cells import LIMIT, Floats, Mask, matching, to_numbers
from dimorph.io.columns import Column, clean_name, labels_of, why_no_group
from dimorph.io.grid import counted, places
from dimorph.io.table import Table

_ABOVE = r"^\W*[>≥≧＞]"  # before a reading that is a lower limit, as in >100
_REMARKS = r"(?i)not[aei]|rem|[ck]omm?ent|merk|obs|примеч|备注|備考"  # in the name of such a column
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
    X: Floats
    y: Floats
    weights: Floats | None  # 1/σ² for error bars
    variables: tuple[str, ...]
    target: str
    source: dict  # as in Training
    notes: list[str]
    rows: Mask  # those of the table that are used
    labels: dict[str, NDArray]  # by group column
    censored: NDArray | None = None  # 1 where the truth is above the reading, -1 below


def _match(table: Table, key: str) -> Column | None:
    """Finds the column with this name, or with it in another case, or at this position."""
    name = clean_name(key)
    for in_case in (str, str.casefold):  # first as it is, and then in any case
        found = [column for column in table.columns if in_case(column.name) == in_case(name)]
        if len(found) == 1:
            return found[0]
    # Positions count from 1, or from -1 at the end. 0 stands for a key that is no position.
    position = int(name) if re.fullmatch(r"-?[0-9]{1,9}", name) else 0
    if 0 < abs(position) <= len(table.columns):
        return table.columns[position - 1 if position > 0 else position]
    return None


def find_column(table: Table, key: str, option: str) -> Column:
    """Returns the column that the user means by this value of an option."""
    if column := _match(table, key):
        return column
    raise table.error(
        f"no column {key!r} for {option}; give one of {in_quotes(table.names)}, or a position "
        f"from 1 to {len(table.columns)}"
    )


def find_columns(table: Table, keys: Sequence[str], option: str) -> list[Column]:
    """Returns the columns for keys, each a name, a range such as 2-5, or a list with commas."""
    parts: list[object] = []
    for key in keys:
        # A column's own name comes first, even if it has a comma or looks like a range.
        for part in [key] if _match(table, key) else filter(str.strip, key.split(",")):
            ends = None if _match(table, part) else re.fullmatch(r" *(\d{1,5})-(\d{1,5}) *", part)
            # This is None unless the part is a range. A column that is given twice counts once.
            positions = ends and range(int(ends[1]), int(ends[2]) + 1)
            parts += positions or [part]
    return list(dict.fromkeys(find_column(table, str(part), option) for part in parts))


def for_fitting(table: Table, roles: Choice) -> TableData:
    """Gives each column a role, and keeps the rows that have a value in all those in use."""
    if roles.weights and roles.sigma:
        raise InputError("give --weights or --sigma, not both")
    # The model keeps this record of the columns, to find them again in another table.
    source: dict = {"columns": table.names}
    weight = None
    if key := roles.sigma or roles.weights:
        role = "sigma" if roles.sigma else "weights"
        weight = find_column(table, key, f"--{role}")
        source[role] = weight.name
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

    # Each other column is an input or a group, or is dropped.
    inputs = []
    notes = list(table.notes)
    needs_times = sum(column.kind == "numbers" for column in free) < 2  # as the only input
    for column in named or free:
        if column in taken:
            continue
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
    if groups:  # a frame of the same file has its columns in this order
        used = [column.name for column in inputs + groups]
        source["inputs"] = used if named else sorted(used, key=table.names.index)

    target, sides = _with_limits(target)
    labels = {column.name: labels_of(column) for column in groups}
    data = usable_rows(table, inputs, target, weight, labels, source, notes)
    if not (inputs or groups):
        raise table.error(f"no column of numbers is left to explain {target.name!r} with")
    for name, row_labels in data.labels.items():
        count = len(set(row_labels))
        if 1 < count == len(row_labels):
            raise table.error(f"column {name!r} cannot name groups, since its labels never repeat")
        blank = f", counting {BLANK}" if BLANK in row_labels else ""
        notes.append(f"Column {name!r} names {counted(count, 'group')}{blank}.")
    return data._replace(censored=sides[data.rows])


def _last(table: Table, free: list[Column]) -> Column:
    """Returns the last column of numbers, which is the target if none is named."""
    numeric = [column for column in free if column.kind == "numbers"]
    if not numeric:
        raise table.error("every column of numbers is ignored")
    last = free[-1]
    # An empty last column may be a target that was never filled in, unless it is for remarks.
    if last.kind == "empty" and not re.search(_REMARKS, last.name):
        raise table.error(
            f"the last column, {last.name!r}, is empty; name the target with --target"
        )
    return numeric[-1]


def _with_limits(column: Column) -> tuple[Column, NDArray]:
    """Reads limits such as <0.01 as values, and marks them: 1 if the truth is above, else -1."""
    # Limits are among the stray text. They lose their sign and any affix, which \Q...\E quotes.
    text = column.text.filter(column.stray)
    bare = pc.replace_substring_regex(text, rf"{LIMIT}|\Q{column.affix}\E", "")
    values = column.values.copy()
    values[column.stray] = np.where(matching(text, LIMIT), to_numbers(bare, column.decimal), np.nan)
    sides = np.zeros(len(values), np.int8)
    sides[column.stray] = np.where(matching(text, _ABOVE), 1, -1)
    return replace(column, values=values, stray=column.stray & np.isnan(values)), sides


def _refuse_sideways(table: Table) -> None:
    """Stops at what looks like a variable in each row, and a reading in each column."""
    names = [column.name for column in table.columns if column.kind == "numbers"]
    rows = len(table.lines)
    has_labels = table.columns[0].kind == "text"
    are_numbered = len({re.sub(r"[\d.]+", "", name) for name in names}) == 1  # run1, run2, ...
    # A few rows of a few more columns are still a table, and more so without labels.
    widest = rows if has_labels and are_numbered else max(2 * rows, 4 if has_labels else 7)
    if rows > 1 and len(names) > widest:
        raise table.error(
            f"it has {rows} rows of {len(names)} numbers, so it seems to hold one variable a row; "
            "transpose it, or name the target with --target if each column is a variable"
        )


def usable_rows(
    table: Table,
    inputs: list[Column],
    target: Column,
    weight: Column | None,
    labels: dict[str, NDArray],
    source: dict,
    notes: list[str],
) -> TableData:
    """Keeps the rows with a weight and a finite value in each column, and notes the others."""
    keep = np.ones(len(table.lines), bool)

    def drop(rows: Mask, reason: str) -> None:
        """Leaves these rows out, and notes those that were still in."""
        lines = table.lines[rows & keep]
        count = counted(len(lines), "row")
        keep[rows] = False
        if not keep.any():
            raise table.error(f"no rows are left after dropping {count} with {reason}")
        if len(lines):
            notes.append(f"Dropped {count} with {reason}: {places(table.unit, lines)}.")

    for column in filter(None, (target, *inputs, weight)):
        values = table.numbers(column)
        if column.stray.any():
            example = column.text[column.stray.argmax()].as_py()
            drop(column.stray, f"text such as {example.strip()[:20]!r} for {column.name!r}")
        drop(np.isnan(values), f"no value for {column.name!r}")
        drop(np.isinf(values), f"an infinite {column.name!r}")
    weights = None
    if weight:
        are_bars = "sigma" in source
        with np.errstate(all="ignore"):
            weights = weight.values**-2 if are_bars else weight.values
        is_wrong = keep & ((weight.values < 0) | np.isinf(weights))
        if is_wrong.any():
            row = is_wrong.argmax()
            rule = "an error bar must be above zero" if are_bars else "a weight cannot be negative"
            raise table.error(
                f"{table.unit} {table.lines[row]}, column {weight.name!r}: {rule}, but is "
                f"{weight.values[row]:g}"
            )
        drop(weights == 0, "a weight of zero")
        weights = weights[keep]
    rows = slice(None) if keep.all() else keep  # a slice makes no copy
    # X is (rows, inputs). The reshape gives it its rows even if there is no input.
    X = np.array([column.values[rows] for column in inputs]).reshape(-1, keep.sum()).T
    variables = tuple(column.name for column in inputs)
    labels = {name: row_labels[rows] for name, row_labels in labels.items()}
    y = target.values[rows]
    return TableData(X, y, weights, variables, target.name, source, notes, keep, labels)
