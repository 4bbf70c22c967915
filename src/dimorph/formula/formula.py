"""The formula that users hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.grouped import (
    NO_GROUPS,
    ByGroup,
    Groups,
    Lookup,
    crossed,
    split_tables,
    tables_text,
)
from dimorph.formula.parser import as_columns, names_in, parse, within_limits
from dimorph.formula.text import to_text
from dimorph.formula.tidy import tidied
from dimorph.formula.times import as_numbers
from dimorph.formula.tree import (
    Node,
    columns_in,
    constant,
    constants_in,
    size,
    substituted,
    variable,
)

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """An immutable expression in named variables.

    `variables` lists every input column in order, also those that the expression leaves out.
    """

    tree: Node  # in which the constants that differ by group are variables, after the last column
    variables: tuple[str, ...]
    by_group: ByGroup = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", _checked(self.variables))

    @classmethod
    def parse(cls, text: str, variables: Sequence[str] | None = None) -> Formula:
        """Reads text such as "0.41*y*(1 - exp(-y/26))". Other names go in `backticks`.

        Unless given, the variables are those of the text, in order of first appearance. Operators
        of your own follow the expression: "2*f(x) where f(a) = a/(1 + a); g(a, b) = a - b".
        """
        text, by_group = split_tables(within_limits(text))
        if variables is None:
            variables = as_columns([name for name in names_in(text) if name not in by_group])
        form = Formula(*parse(text, (*_checked(variables), *by_group)))
        return form.with_groups(by_group)

    def with_groups(self, by_group: Mapping[str, tuple[Groups, Any]]) -> Formula:
        """Turns its last variables into these constants. It is plain if it uses none of them."""
        if not by_group:
            return self
        tables = {}
        for name, (groups, values) in by_group.items():
            if not 0 < len(values) == len(groups.labels):
                raise InputError("a constant that differs by group needs one value for each group")
            tables[name] = groups, tuple(map(float, values))
        is_plain = tables.keys().isdisjoint(self.used_variables)
        return Formula(self.tree, self.variables[: -len(tables)], {} if is_plain else tables)

    @cached_property
    def form(self) -> Formula:
        """The formula with any constants that differ by group as further variables."""
        return Formula(self.tree, (*self.variables, *self.by_group)) if self.by_group else self

    @cached_property
    def by_partition(self) -> dict[Groups, dict[str, Sequence[float]]]:
        """For each partition of the rows, the constants that differ by it, with their values."""
        found: dict[Groups, dict[str, Sequence[float]]] = {}
        for name, (groups, values) in self.by_group.items():
            found.setdefault(groups, {})[name] = values
        return found

    @cached_property
    def groups(self) -> Groups:
        """The groups within which it is one plain formula."""
        return crossed(self.by_partition)

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns by whose groups some constant differs."""
        return tuple({column: None for groups in self.by_partition for column in groups.columns})

    @property
    def size(self) -> int:
        """The count of operators, variables and constants."""
        return size(self.tree)

    @property
    def constants(self) -> tuple[float, ...]:
        """The shared constants in printed order, and then the groups' values."""
        by_group = (value for _, values in self.by_group.values() for value in values)
        return (*constants_in(self.tree), *by_group)

    @property
    def used_variables(self) -> tuple[str, ...]:
        """The `variables` that appear in the expression."""
        used = columns_in(self.tree)
        return tuple(name for column, name in enumerate(self.variables) if column in used)

    def codes(self, labels: Any, strict: bool = True) -> dict[Groups, np.ndarray]:
        """Finds each row's group in each partition. Unless `strict`, an unknown one is -1."""
        return {groups: groups.codes(labels, strict) for groups in self.by_partition}

    def looked_up(self, codes: Mapping[Groups, np.ndarray]) -> list[np.ndarray]:
        """Returns each row's value of each constant that differs, which is NaN for code -1."""
        tables = self.by_group.values()
        # -1 takes the last
        return [np.take((*values, np.nan), codes[groups]) for groups, values in tables]

    def __call__(self, X: Any) -> Any:
        """Returns the value on each row of X, which is NaN or infinite where NumPy's would be.

        An array has one column for each variable. A data frame or a dict is matched by name,
        and also holds any labels. Dates count in seconds since 1970, and durations in seconds.
        """
        if hasattr(X, "columns") and any(isinstance(name, str) for name in X.columns):
            return self._by_name(X, list(X.columns), (len(X),))
        if isinstance(X, Mapping):
            return self._by_name(X, list(X), np.shape(next(iter(X.values()), 0.0)))
        # A Series with names is one row of a data frame, unless it is the one variable's column.
        has_names = hasattr(X, "keys") and any(isinstance(name, str) for name in X.keys())  # noqa: SIM118
        if has_names and (len(self.variables) != 1 or self.variables[0] in X):
            return self(dict(X))
        return self.at(X)

    def at(self, X: Any, labels: Any = None, strict: bool = True) -> Any:
        """Evaluates it on an array. `labels` maps each group column to its rows' labels.

        Unless `strict`, a group that the formula has no constants for gives NaN.
        """
        values = as_numbers(X, "X")
        count = len(self.variables)
        if count <= 1 and values.ndim <= 1:  # the values of the only variable
            values = values[..., None]
        if count and values.shape[-1:] != (count,):
            raise InputError(
                f"X has shape {values.shape}, but needs a column for each of {self.variables}"
            )
        # The last axis of X is that of the variables, however many come before it.
        columns = dict(enumerate(np.moveaxis(values, -1, 0)[:count]))
        return self._values(columns, self.codes(labels, strict), values.shape[:-1])

    def _by_name(self, table: Any, names: list[Any], shape: tuple[int, ...]) -> Any:
        """Evaluates it on a table whose columns have these names."""
        columns = {}
        for name in self.used_variables:
            if names.count(name) != 1:
                raise InputError(f"X needs one column named {name!r}, and has {names.count(name)}")
            columns[self.variables.index(name)] = as_numbers(table[name], f"column {name!r}")
        return self._values(columns, self.codes(table), shape)

    def _values(self, columns: dict[int, Any], codes: Any, shape: tuple[int, ...]) -> Any:
        """Evaluates the tree. A formula that is one number is repeated to this shape."""
        for column, row in enumerate(self.looked_up(codes), len(self.variables)):
            columns[column] = np.squeeze(row)  # a lone label serves all rows
        values = evaluate(self.tree, columns)
        return (values if values.ndim else np.full(shape, values))[()]  # a scalar, for one row

    def in_group(self, group: Any) -> Formula:
        """Returns the plain formula of a group, such as {"state": "treated"}, or of a label."""
        if not isinstance(group, Mapping):
            # a lone label is the first column's
            group = dict.fromkeys(self.label_columns[:1], group)
        constants = [constant(value) for (value,) in self.looked_up(self.codes(group))]
        columns = [*map(variable, range(len(self.variables))), *constants]
        return Formula(substituted(self.tree, columns), self.variables)

    def sympy(self) -> sympy.Expr:
        """Returns the same expression in SymPy, over symbols with no assumptions.

        The constants that differ by group are symbols too.
        """
        from dimorph.formula.symbolic import to_sympy

        return to_sympy(self.tree, self.form.variables)

    def export(self, to: str = "text", name: str = "formula") -> str:
        """Writes it as text, latex, excel, python, c, fortran, torch, jax, julia or matlab.

        Every digit is kept. Code defines `name`, to call with one argument for each variable, and
        then with any labels.
        """
        from dimorph.formula.export import export

        if (language := str(to).lower()) == "text":
            return str(self)
        return export(tidied(self.tree), self.variables, language, name, self.lookup)

    @property
    def lookup(self) -> Lookup:
        """A table of the constants that differ by group, for each combination of the labels."""
        if not self.by_group:
            return NO_GROUPS
        columns, labels = self.groups
        by_column = dict(zip(columns, zip(*labels, strict=True), strict=True))
        values = np.array(self.looked_up(self.codes(by_column))).tolist()
        return Lookup(columns, labels, list(self.by_group), values)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The columns that an export takes."""
        return self.variables + self.label_columns

    def _repr_latex_(self) -> str:
        """Typesets it in a notebook."""
        return rf"$\displaystyle {self.export('latex')}$"

    def __str__(self) -> str:
        return self._key[0]  # the printed text

    @cached_property
    def _key(self) -> tuple[str, Sequence[str]]:
        """The printed text and the variables, by which two formulas are equal."""
        form = to_text(tidied(self.tree), self.form.variables)
        tables = "; ".join(map(tables_text, self.by_partition, self.by_partition.values()))
        return f"{form} with {tables}" if tables else form, self.variables

    @property
    def literal(self) -> str:
        """The text of its `form`, from which each constant reads back with its own sign."""
        return to_text(self.tree, self.form.variables)

    def __repr__(self) -> str:
        return f"Formula({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple:
        if self.by_group:
            return Formula.with_groups, (self.form, self.by_group)
        return Formula.parse, (self.literal, self.variables)  # pickling the tree would recurse


def _checked(variables: Sequence[str]) -> tuple[str, ...]:
    """Returns the names, and refuses any that is no text or stands twice."""
    if isinstance(variables, str) or not all(isinstance(name, str) for name in variables):
        raise InputError("variables must be a list of names")
    names = tuple(map(str, variables))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two variables are named {min(twice)!r}")
    return names
