"""The formula that users hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import parse
from dimorph.formula.text import to_text
from dimorph.formula.tidy import tidied
from dimorph.formula.times import as_numbers
from dimorph.formula.tree import Node, columns_in, constants_in, size

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """An immutable expression in named variables.

    `variables` lists every input column in order, also those that the expression leaves out.
    """

    tree: Node
    variables: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", _checked(self.variables))

    @classmethod
    def parse(cls, text: str, variables: Sequence[str] | None = None) -> Formula:
        """Reads text such as "0.41*y*(1 - exp(-y/26))". Other names go in `backticks`.

        Unless given, the variables are those of the text, in order of first appearance. Operators
        of your own follow the expression: "2*f(x) where f(a) = a/(1 + a); g(a, b) = a - b".
        """
        variables = None if variables is None else _checked(variables)
        if isinstance(text, str) and "{" in text:
            from dimorph.formula.grouped import parse_grouped

            if grouped := parse_grouped(text, variables):
                return grouped
        return Formula(*parse(text, variables))

    @property
    def by_group(self) -> Mapping[str, tuple[Any, Sequence[float]]]:
        """The constants that differ by group, each with its groups and its values."""
        return {}

    def with_groups(self, by_group: Mapping[str, tuple[Any, Any]]) -> Formula:
        """Its last variables become these constants. It is plain if it uses none of them."""
        from dimorph.formula.grouped import GroupedFormula

        if by_group.keys().isdisjoint(self.used_variables):
            return Formula(self.tree, self.variables[: len(self.variables) - len(by_group)])
        partitions, values = zip(*by_group.values(), strict=True)
        return GroupedFormula.of(self, partitions, dict(zip(by_group, values, strict=True)))

    @property
    def label_columns(self) -> tuple[str, ...]:
        """Those by whose groups some constant differs."""
        return ()

    @property
    def size(self) -> int:
        """The count of operators, variables and constants."""
        return size(self.tree)

    @property
    def form(self) -> Formula:
        """With any constants that differ by group as further variables."""
        return self

    @property
    def constants(self) -> tuple[float, ...]:
        """The constants, in printed order."""
        return tuple(constants_in(self.tree))

    @property
    def used_variables(self) -> tuple[str, ...]:
        """Those of `variables` that appear in the expression."""
        return tuple(self.variables[column] for column in sorted(columns_in(self.tree)))

    def __call__(self, X: Any) -> Any:
        """The value on each row of X, which is NaN or infinite where NumPy's would be.

        An array has one column for each variable. A data frame or a dict is matched by name.
        Dates count in seconds since 1970, and durations in seconds.
        """
        if hasattr(X, "columns") and any(isinstance(name, str) for name in X.columns):
            return self._by_name(X, list(X.columns), (len(X),))
        if isinstance(X, Mapping):
            return self._by_name(X, list(X), np.shape(next(iter(X.values()), 0.0)))[()]
        if any(isinstance(name, str) for name in getattr(X, "keys", tuple)()) and (
            len(self.variables) != 1 or self.variables[0] in X
        ):
            return self(dict(X))  # one row of a data frame
        values, count = as_numbers(X, "X"), len(self.variables)
        if count <= 1 and values.ndim <= 1:
            values = values[..., None]
        if count and values.shape[-1:] != (count,):
            raise InputError(
                f"X has shape {values.shape}, but needs a column for each of {self.variables}"
            )
        results = evaluate(self.tree, np.moveaxis(values, -1, 0))
        return (results if values.shape[-1] else np.full(values.shape[:-1], results))[()]

    def at(self, X: Any, labels: Any = None) -> Any:
        """On an array of the variables. `labels` maps each group column to its rows' labels."""
        return self(X)

    def in_group(self, group: Any) -> Formula:
        """The plain formula of one group, such as {"state": "treated"}."""
        return self

    def _by_name(self, table: Any, names: list[Any], shape: tuple[int, ...]) -> Any:
        columns = {}
        for name in self.used_variables:
            if names.count(name) != 1:
                raise InputError(f"X needs one column named {name!r}, and has {names.count(name)}")
            columns[self.variables.index(name)] = as_numbers(table[name], f"column {name!r}")
        return evaluate(self.tree, columns or [np.empty(shape)])

    def sympy(self) -> sympy.Expr:
        """The same expression in SymPy, over symbols with no assumptions."""
        from dimorph.formula.symbolic import to_sympy

        return to_sympy(self.tree, self.variables)

    def export(self, to: str = "text", name: str = "formula") -> str:
        """The formula as text, latex, excel, python, c, fortran, torch, jax, julia or matlab.

        Every digit is kept. Code defines `name`, to call with one argument for each variable.
        """
        from dimorph.formula.export import export

        return export(self.tree, self.variables, to, name)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The columns that an export takes."""
        return self.variables

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.export('latex')}$"

    def __str__(self) -> str:
        return self._tidy_text

    @cached_property
    def _tidy_text(self) -> str:
        return to_text(tidied(self.tree), self.variables)

    @property
    def literal(self) -> str:
        """The text from which each constant is read back as one number, with its own sign."""
        return to_text(self.tree, self.variables)

    def __repr__(self) -> str:
        return f"Formula({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula.parse, (self.literal, self.variables)  # pickling the tree would recurse

    def _key(self) -> tuple[str, tuple[str, ...]]:
        return str(self), self.variables


def _checked(variables: Sequence[str]) -> tuple[str, ...]:
    if isinstance(variables, str) or not all(isinstance(name, str) for name in variables):
        raise InputError("variables must be a list of names")
    names = tuple(map(str, variables))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two variables are named {min(twice)!r}")
    return names
