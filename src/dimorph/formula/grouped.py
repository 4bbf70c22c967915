"""One form for many groups, with some constants that take a value for each."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.text import number, quoted
from dimorph.formula.tree import columns_in, constant, constants_in, substituted, variable

if TYPE_CHECKING:
    import sympy

MAX_GROUPS = 1000
BLANK = "(blank)"  # the label of a row that has none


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
            listed = ", ".join(map(repr, self.names[:8])) + ", ..." * (len(self.labels) > 8)
            raise InputError(
                f"the fit saw no group {', '.join(labels)!r} in {' and '.join(self.columns)}, so "
                f"it has no constants for it; the groups are {listed}"
            )
        return np.array([known.get(labels, -1) for labels in found], np.intp)[places]


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFormula(Formula):
    """In `tree`, the variables after the last of `variables` are the constants in `names`."""

    groups: Groups
    names: tuple[str, ...]
    values: tuple[tuple[float, ...], ...]  # for each name, in each group

    @classmethod
    def of(cls, form: Formula, groups: Groups, values: Mapping[str, Any]) -> GroupedFormula:
        """The last variables of `form` are the keys of `values`."""
        rows = tuple(tuple(map(float, row)) for row in values.values())
        if {*map(len, rows)} != {len(groups.labels)}:
            raise InputError("a constant that differs by group needs one value for each group")
        return cls(form.tree, form.variables[: -len(rows)], groups, tuple(values), rows)

    def sharing(self, form: Formula) -> Formula:
        """Another form that ends in these names, with their values. Plain if it uses none."""
        if {*form.used_variables} & {*self.names}:
            return self.of(form, self.groups, dict(zip(self.names, self.values, strict=True)))
        return Formula(form.tree, form.variables[: -len(self.names)])

    @cached_property
    def form(self) -> Formula:
        return Formula(self.tree, self.variables + self.names)

    @property
    def constants(self) -> tuple[float, ...]:
        """The shared ones in printed order, and then each name's values."""
        return (*constants_in(self.tree), *(value for row in self.values for value in row))

    @property
    def used_variables(self) -> tuple[str, ...]:
        return tuple(name for j, name in enumerate(self.variables) if j in columns_in(self.tree))

    def __call__(self, X: Any) -> Any:
        """On a data frame or a dict that also has the group's columns."""
        codes = self.groups.codes(X)
        own = np.array(self.values)[:, codes if np.ndim(X[self.groups.columns[0]]) else codes[0]]
        table = {name: X[name] for name in self.used_variables if name in X}
        return self.form(dict(zip(self.names, own, strict=True)) | table)

    def at(self, X: Any, labels: Any = None) -> Any:
        own = np.array(self.values)[:, self.groups.codes(labels)]
        return evaluate(self.tree, [*np.asarray(X).T, *own])

    def in_group(self, group: Any) -> Formula:
        """With one group column, the label alone will do."""
        table = group if isinstance(group, Mapping) else {self.groups.columns[0]: group}
        (code,) = self.groups.codes(table)
        own = [constant(row[code]) for row in self.values]
        columns = [*map(variable, range(len(self.variables))), *own]
        return Formula(substituted(self.tree, columns), self.variables)

    def sympy(self) -> sympy.Expr:
        """The constants that differ by group are symbols."""
        return self.form.sympy()

    def export(self, to: str = "text", name: str = "formula") -> str:
        """Code takes the group's labels after the variables."""
        from dimorph.formula.export import Lookup, export

        if str(to).lower() == "text":
            return str(self)
        lookup = Lookup(*self.groups, self.names, self.values)
        return export(self.tree, self.variables, to, name, lookup)

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.variables + self.groups.columns

    def __str__(self) -> str:
        keys = [labels[0] if len(labels) == 1 else labels for labels in self.groups.labels]
        tables = [
            f"{quoted(name)} = {{{', '.join(map('{!r}: {}'.format, keys, map(number, row)))}}}"
            for name, row in zip(self.names, self.values, strict=True)
        ]
        columns = ", ".join(map(quoted, self.groups.columns))
        return f"{self.form} with {' and '.join(tables)} by {columns}"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.form, self.groups, dict(zip(self.names, self.values, strict=True)))
