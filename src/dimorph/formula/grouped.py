"""Groups of rows, and the tables of the constants that take a value in each."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dimorph.errors import InputError, in_quotes
from dimorph.formula.text import NAME, number, quoted, unquoted

Labels = tuple[str, ...]  # of a group, with one for each column

MAX_GROUPS = 1000
BLANK = "(blank)"  # the label of a row that has none
MAX_COMBINATIONS = 1_000_000  # of the labels of several columns, in an export or a plot

# The formula, up to the "with" that a first table follows.
_TABLES = re.compile(rf"(?P<form>(?:`[^`]*`|[^`{{])*?)\swith\s+(?=(?:{NAME})\s*=\s*\{{)")
# A label in either kind of quotes.
_LABEL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# One constant's name and its table, as in c = {'a': 1, 'b': 2}.
_TABLE = rf"""({NAME})\s*=\s*(\{{(?:{_LABEL}|[^'"{{}}])*+\}})\s*"""
# Tables joined by "and", and then "by" with their columns.
_PARTITION = re.compile(
    rf"""(?P<tables>{_TABLE}(?:and\s+{_TABLE})*)
    by\s+(?P<columns>(?:{NAME})(?:\s*,\s*(?:{NAME}))*)\s*;?\s*""",
    re.VERBOSE,
)
_EXAMPLE = "a formula with groups ends like this: with c = {'a': 1, 'b': 2} by batch"


def label(value: Any) -> str:
    """Returns a value's label, which is the same for 3 and 3.0, and however é is encoded."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", str(value))


def _distinct(columns: Iterable) -> tuple[list[Labels], np.ndarray]:
    """Returns the rows' distinct labels in order of appearance, and each row's place there."""
    lists = [np.asarray(column, object).ravel().tolist() for column in columns]
    if len({*map(len, lists)}) > 1:
        raise InputError("the group columns differ in length")
    seen: dict[tuple, int] = {}
    places = [seen.setdefault(row, len(seen)) for row in zip(*lists, strict=True)]
    return [tuple(map(label, row)) for row in seen], np.array(places, np.intp)


def _numbers_first(labels: Iterable[str]) -> list[tuple[int, str]]:
    """Returns a key by which labels such as 2 and 10 go in the order of their numbers."""
    # Of two whole numbers the shorter is the smaller, and 2**31 puts all other labels after them.
    return [(len(text) if text.isdigit() else 2**31, text) for text in labels]


class Groups(NamedTuple):
    """A partition of rows. A group has one label in each of the columns."""

    columns: tuple[str, ...]
    labels: tuple[Labels, ...]

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Groups:
        """Returns the groups that occur, in an order that does not depend on that of the rows."""
        found, _ = _distinct(table.values())
        return cls(tuple(table), tuple(sorted(set(found), key=_numbers_first)))

    @property
    def names(self) -> list[str]:
        """Lists each group's labels as one text."""
        return [", ".join(labels) for labels in self.labels]

    def codes(self, table: Any, strict: bool = True) -> np.ndarray:
        """Finds each row's group in a frame or a dict. Unless `strict`, an unknown one is -1."""
        if missing := [c for c in self.columns if not hasattr(table, "keys") or c not in table]:
            if not strict:
                return np.array([-1])  # one code, which serves all rows
            raise InputError(
                f"the formula depends on the group: it needs the column {missing[0]!r}"
            )
        found, places = _distinct([table[column] for column in self.columns])
        known = {tuple(map(label, labels)): code for code, labels in enumerate(self.labels)}
        if strict and (unknown := [labels for labels in found if labels not in known]):
            raise InputError(
                f"the fit saw no group {', '.join(unknown[0])!r} in {' and '.join(self.columns)}, "
                f"so it has no constants for it; the groups are {in_quotes(self.names)}"
            )
        return np.array([known.get(labels, -1) for labels in found], np.intp)[places]


def crossed(partitions: Iterable[Groups]) -> Groups:
    """Combines the groups of several partitions, where they agree in their common columns."""
    rows: list[dict[str, str]] = [{}]
    for columns, labels in partitions:
        if len(rows) * len(labels) > MAX_COMBINATIONS:
            raise InputError(f"the labels have over {MAX_COMBINATIONS:,} combinations")
        groups = [dict(zip(columns, group, strict=True)) for group in labels]
        # A union of dicts is the same in both orders only if they agree in their common columns.
        rows = [row | group for row in rows for group in groups if row | group == group | row]
    return Groups(tuple(rows[0]), tuple(tuple(row.values()) for row in rows))


ByGroup = Mapping[str, tuple[Groups, Sequence[float]]]  # constants by name, with a value a group


class Lookup(NamedTuple):
    """One table of all the constants that differ by group, for an export.

    In a tree, they are the variables after the columns.
    """

    columns: Sequence[str] = ()  # of labels
    labels: Sequence[Sequence[str]] = ()  # for each group, in each of those columns
    names: Sequence[str] = ()
    values: Sequence[Sequence[float]] = ()  # for each name, in each group

    @property
    def rows(self) -> Iterable[tuple]:
        """Each group's labels, followed by its values."""
        return zip(self.labels, *self.values, strict=True)


NO_GROUPS = Lookup()


def tables_text(groups: Groups, constants: Mapping[str, Sequence[float]]) -> str:
    """Prints constants as in "a = {'A': 1, 'B': 2} and b = {'A': 0.1, 'B': 0.3} by wool"."""
    keys = [labels if labels[1:] else labels[0] for labels in groups.labels]
    tables = [
        f"{quoted(name)} = {{{', '.join(map('{!r}: {}'.format, keys, map(number, values)))}}}"
        for name, values in constants.items()
    ]
    return f"{' and '.join(tables)} by {', '.join(map(quoted, groups.columns))}"


def split_tables(text: str) -> tuple[str, ByGroup]:
    """Returns a formula's text up to its tables, and the constants that those hold."""
    if not (start := _TABLES.match(text)):
        return text, {}
    by_group, position = {}, start.end()
    while position < len(text):
        if not (partition := _PARTITION.match(text, position)):
            raise InputError(_EXAMPLE)
        columns = tuple(map(unquoted, re.findall(NAME, partition["columns"])))
        for name, table in re.findall(_TABLE, partition["tables"]):
            values = _read_table(table)
            if set(map(len, values)) != {len(columns)}:
                raise InputError(_EXAMPLE)
            by_group[unquoted(name)] = Groups(columns, tuple(values)), list(values.values())
        position = partition.end()
    return start["form"], by_group


def _read_table(text: str) -> dict[Labels, float]:
    """Reads one constant's values, by Python's reader of literals, which runs no code."""
    with suppress(ValueError, SyntaxError, TypeError, AttributeError, MemoryError, RecursionError):
        return {
            tuple(map(label, key if isinstance(key, tuple) else [key])): float(value)
            for key, value in ast.literal_eval(text).items()
        }
    raise InputError(f"{text[:40]} does not give a number for each label")
