"""One form for many groups, with some constants that take a value for each."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.parser import MAX_LENGTH, as_columns, parse
from dimorph.formula.text import NAME, number, quoted, unquoted
from dimorph.formula.tree import columns_in, constant, constants_in, substituted, variable

if TYPE_CHECKING:
    import sympy

MAX_GROUPS = 1000
BLANK = "(blank)"  # the label of a row that has none
MAX_COMBINATIONS = 1_000_000  # of the labels of several columns, in an export or a plot

_TABLES = re.compile(rf"(?P<form>(?:`[^`]*`|[^`{{])*?)\swith\s+(?=(?:{NAME})\s*=\s*\{{)")
_LABEL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TABLE = re.compile(
    rf"""(?P<name>{NAME})\s*=\s*(?P<table>\{{(?:{_LABEL}|[^'"{{}}])*+\}})\s*
    (?:and\s+|by\s+(?P<columns>(?:{NAME})(?:\s*,\s*(?:{NAME}))*)\s*;?\s*)""",
    re.VERBOSE,
)


def label(value: Any) -> str:
    """A group is known by its text, which is the same for 3 and 3.0, and however é is encoded."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", str(value))


def _distinct(columns: Sequence[Any]) -> tuple[list[tuple[str, ...]], NDArray[np.intp]]:
    """The rows' distinct labels in order of appearance, and each row's place among them."""
    lists = [np.asarray(column, dtype=object).ravel().tolist() for column in columns]
    if len({*map(len, lists)}) > 1:
        raise InputError("the group columns differ in length")
    seen: dict[tuple[Any, ...], int] = {}
    places = [seen.setdefault(row, len(seen)) for row in zip(*lists, strict=True)]
    return [tuple(map(label, row)) for row in seen], np.array(places, np.intp)


def _numbers_first(labels: Iterable[str]) -> list[tuple[int, str]]:
    return [(len(text) if text.isdigit() else 2**31, text) for text in labels]


class Groups(NamedTuple):
    """A partition of rows. A group has one label in each of the columns."""

    columns: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Groups:
        """Those that occur, in an order that does not depend on that of the rows."""
        found = set(_distinct(list(table.values()))[0])
        return cls(tuple(table), tuple(sorted(found, key=_numbers_first)))

    @property
    def names(self) -> list[str]:
        return [", ".join(labels) for labels in self.labels]

    def codes(self, table: Any, strict: bool = True) -> NDArray[np.intp]:
        """Each row's group, from a frame or a dict. Unless `strict`, an unknown one gives -1."""
        if missing := [c for c in self.columns if not hasattr(table, "keys") or c not in table]:
            if not strict:
                return np.array([-1])
            raise InputError(
                f"the formula depends on the group: it needs the column {missing[0]!r}"
            )
        found, places = _distinct([table[column] for column in self.columns])
        known = {tuple(map(label, labels)): code for code, labels in enumerate(self.labels)}
        for labels in (labels for labels in found if strict and labels not in known):
            listed = ", ".join(map(repr, self.names[:8])) + (", ..." if self.labels[8:] else "")
            raise InputError(
                f"the fit saw no group {', '.join(labels)!r} in {' and '.join(self.columns)}, so "
                f"it has no constants for it; the groups are {listed}"
            )
        return np.array([known.get(labels, -1) for labels in found], np.intp)[places]


def crossed(partitions: Iterable[Groups]) -> Groups:
    """Every combination of their groups that agrees in the columns that they have in common."""
    rows: list[dict[str, str]] = [{}]
    for columns, labels in partitions:
        if len(rows) * len(labels) > MAX_COMBINATIONS:
            raise InputError(f"the labels have over {MAX_COMBINATIONS:,} combinations")
        groups = [dict(zip(columns, group, strict=True)) for group in labels]
        rows = [row | group for row in rows for group in groups if row | group == group | row]
    return Groups(tuple(rows[0]), tuple(tuple(row.values()) for row in rows))


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFormula(Formula):
    """In `tree`, the variables after the last of `variables` are the constants in `names`."""

    names: tuple[str, ...]
    partitions: tuple[Groups, ...]  # for each name
    values: tuple[tuple[float, ...], ...]  # for each name, in each of its groups

    @classmethod
    def of(
        cls, form: Formula, groups: Groups | Sequence[Groups], values: Mapping[str, Any]
    ) -> GroupedFormula:
        """The last variables of `form` are the keys of `values`. One partition may serve all."""
        rows = tuple(tuple(map(float, row)) for row in values.values())
        partitions = (groups,) * len(rows) if isinstance(groups, Groups) else tuple(groups)
        if not (rows and all(rows)) or [*map(len, rows)] != [
            len(groups.labels) for groups in partitions
        ]:
            raise InputError("a constant that differs by group needs one value for each group")
        return cls(form.tree, form.variables[: -len(rows)], tuple(values), partitions, rows)

    def sharing(self, form: Formula) -> Formula:
        """Another form that ends in these names, with their values. Plain if it uses none."""
        if {*form.used_variables} & {*self.names}:
            return self.of(form, self.partitions, dict(zip(self.names, self.values, strict=True)))
        return Formula(form.tree, form.variables[: -len(self.names)])

    @property
    def by_group(self) -> Mapping[str, tuple[Groups, Sequence[float]]]:
        return dict(zip(self.names, zip(self.partitions, self.values, strict=True), strict=True))

    @cached_property
    def form(self) -> Formula:
        return Formula(self.tree, self.variables + self.names)

    @cached_property
    def by_partition(self) -> dict[Groups, dict[str, tuple[float, ...]]]:
        """Each partition's constants, with their values."""
        found: dict[Groups, dict[str, tuple[float, ...]]] = {}
        for name, groups, row in zip(self.names, self.partitions, self.values, strict=True):
            found.setdefault(groups, {})[name] = row
        return found

    @cached_property
    def groups(self) -> Groups:
        """Those within which it is one plain formula."""
        return crossed(self.by_partition)

    @property
    def label_columns(self) -> tuple[str, ...]:
        return tuple({column: None for groups in self.by_partition for column in groups.columns})

    @property
    def constants(self) -> tuple[float, ...]:
        """The shared ones in printed order, and then each name's values."""
        return (*constants_in(self.tree), *(value for row in self.values for value in row))

    @property
    def used_variables(self) -> tuple[str, ...]:
        return tuple(name for j, name in enumerate(self.variables) if j in columns_in(self.tree))

    def codes(self, labels: Any, strict: bool = True) -> list[NDArray[np.intp]]:
        """For each name, each row's group. Unless `strict`, an unknown one gives -1."""
        found = {groups: groups.codes(labels, strict) for groups in self.by_partition}
        return [found[groups] for groups in self.partitions]

    def looked_up(self, codes: Iterable[NDArray[np.intp]]) -> list[NDArray[np.float64]]:
        """Each name's value on each row, which is NaN for the code -1."""
        return [np.take((*row, np.nan), at) for row, at in zip(self.values, codes, strict=True)]

    def __call__(self, X: Any) -> Any:
        """On a data frame or a dict that also has the group's columns."""
        columns: Any = self.looked_up(self.codes(X))
        if not np.ndim(X[self.label_columns[0]]):
            columns = np.concatenate(columns)
        table = {name: X[name] for name in self.used_variables if name in X}
        return self.form(dict(zip(self.names, columns, strict=True)) | table)

    def at(self, X: Any, labels: Any = None) -> Any:
        return evaluate(self.tree, [*np.asarray(X).T, *self.looked_up(self.codes(labels))])

    def in_group(self, group: Any) -> Formula:
        """With one group column, the label alone will do."""
        labels = group if isinstance(group, Mapping) else {self.label_columns[0]: group}
        constants = [constant(value) for (value,) in self.looked_up(self.codes(labels))]
        columns = [*map(variable, range(len(self.variables))), *constants]
        return Formula(substituted(self.tree, columns), self.variables)

    def sympy(self) -> sympy.Expr:
        """The constants that differ by group are symbols."""
        return self.form.sympy()

    def export(self, to: str = "text", name: str = "formula") -> str:
        """Code takes the group's labels after the variables."""
        from dimorph.formula.export import Lookup, export

        if str(to).lower() == "text":
            return str(self)
        labels = dict(zip(self.groups.columns, zip(*self.groups.labels, strict=True), strict=True))
        values = tuple(tuple(row.tolist()) for row in self.looked_up(self.codes(labels)))
        return export(self.tree, self.variables, to, name, Lookup(*self.groups, self.names, values))

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.variables + self.label_columns

    def __str__(self) -> str:
        clauses = []
        for groups, constants in self.by_partition.items():
            keys = [labels[0] if len(labels) == 1 else labels for labels in groups.labels]
            tables = [
                f"{quoted(name)} = {{{', '.join(map('{!r}: {}'.format, keys, map(number, row)))}}}"
                for name, row in constants.items()
            ]
            clauses.append(f"{' and '.join(tables)} by {', '.join(map(quoted, groups.columns))}")
        return f"{self.form} with {'; '.join(clauses)}"

    def __reduce__(self) -> tuple[Any, ...]:
        values = dict(zip(self.names, self.values, strict=True))
        return self.of, (self.form, self.partitions, values)


def parse_grouped(text: str, variables: Sequence[str] | None) -> GroupedFormula | None:
    """Reads what `str` gives of such a formula. None if the text has no tables."""
    if len(text) > MAX_LENGTH or not (start := _TABLES.match(text)):
        return None
    tables: dict[str, dict[Any, Any]] = {}
    partitions: list[Groups] = []
    at = start.end()
    while found := _TABLE.match(text, at):
        tables[unquoted(found["name"])], at = _read_table(found["table"]), found.end()
        if found["columns"]:
            columns = tuple(map(unquoted, re.findall(NAME, found["columns"])))
            for table in list(tables.values())[len(partitions) :]:
                partitions.append(Groups(columns, tuple(table)))
    is_whole = at == len(text) and len(partitions) == len(tables)
    if not is_whole or any(len(key) != len(g.columns) for g in partitions for key in g.labels):
        raise InputError("a formula with groups ends like this: with c = {'a': 1, 'b': 2} by batch")
    if variables is None:
        variables = as_columns([name for name in parse(start["form"])[1] if name not in tables])
    form = Formula.parse(start["form"], [*variables, *tables])
    return GroupedFormula.of(form, partitions, {name: t.values() for name, t in tables.items()})


def _read_table(text: str) -> dict[tuple[str, ...], float]:
    """Python's reader of literals runs no code."""
    with suppress(ValueError, SyntaxError, TypeError, AttributeError, MemoryError, RecursionError):
        return {
            tuple(map(label, key if isinstance(key, tuple) else [key])): float(value)
            for key, value in ast.literal_eval(text).items()
        }
    raise InputError(f"{text[:40]} does not give a number for each label")
