"""The systems that may be chosen, under the user's template and limits.

A candidate is one tree. Its root lists the unknown functions, each in its own arguments, and then
the template's named constants. Each free constant in it has a key: its name, or a tie of its own
that it shares with its copies.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from dimorph.constraints.parse import constraints_for_each, read_constraints
from dimorph.dynamics.equations import read_system
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.template import Template
from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    ZERO,
    Node,
    call,
    chained,
    columns_in,
    constant,
    definitions,
    exact,
    free,
    leaves,
    opened,
    size,
    variable,
    with_leaves,
    with_value,
)
from dimorph.options import Options
from dimorph.settings import DEFAULT_MAX_SIZE
from dimorph.units.dimensions import Mismatch
from dimorph.units.reading import read_units
from dimorph.units.templates import checked_units, infer_units

UNKNOWNS = "unknowns"  # the `op` of a candidate's root
CACHED = 4096


class SystemSpace:
    def __init__(self, series: Series, options: Options) -> None:
        if options.guesses or options.loss != "auto":
            raise InputError(
                "differential equations take no guesses and no other loss: give a template"
            )
        self.names, self.options = series.names, options
        self.operators = resolve_operators(options.operators)
        self.max_size = options.max_size or DEFAULT_MAX_SIZE
        if isinstance(options.template, list):
            raise InputError("a system takes one template, with its equations parted by semicolons")
        self.system = read_system(options.template or "", self.names, self.operators)
        self.functions = [*self.system.calls]
        self.arities = [len(calls[0].args) for calls in self.system.calls.values()]
        written = definitions(self.system.filled(dict.fromkeys(self.functions, ONE)))
        self.alphabet = (*dict.fromkeys([*self.operators, *written]),)
        self._read_limits(series)
        self.units = None
        if options.units:
            self.units = read_units(options.units, self.names.variables, self.names.time)
            checked_units(self._as_times(self.system.equations, self.system.constants), self.units)
        self._written, self.terms = lru_cache(CACHED)(self._write), lru_cache(CACHED)(self._terms)

    def _read_limits(self, series: Series) -> None:
        """They bind each unknown function, and an equation with a template if they name it."""
        system, given = self.system, self.options.constraints or ()
        subjects = [*dict.fromkeys([*self.functions, *self.names.rates])]
        each = constraints_for_each(given, system.variables, subjects)
        self.limit_texts, self.limits, self.positive = {}, {}, []
        for subject, texts in zip(subjects, each, strict=True):
            variables, box = system.variables, series.box
            if calls := system.calls.get(subject):
                columns = [*series.filled.T, *np.ones(len(system.constants))]
                values = np.array([evaluate(arg, columns) for arg in calls[0].args])
                variables, box = system.parameters(subject), np.c_[values.min(1), values.max(1)]
                known = [max(columns_in(arg)) < len(system.variables) for arg in calls[0].args]
                positive = (box[:, 0] >= 0) & known & (len({*calls}) == 1)
                self.positive.append({*np.flatnonzero(positive).tolist()})
            else:
                texts = [text for text in texts or () if subject in text]
            self.limit_texts[subject] = texts
            self.limits[subject] = read_constraints(
                texts or (), variables, subject, box, self.operators, self.max_size
            )

    def candidate(self, parts: Iterable[Node]) -> Node:
        """With every named constant at 1."""
        return call(UNKNOWNS, *parts, *(free(1, name=name) for name in self.system.constants))

    def parts(self, tree: Node) -> tuple[Node, ...]:
        return tree.args[: len(self.functions)]

    def equations(self, tree: Node) -> tuple[Node, ...]:
        parts = dict(zip(self.functions, tree.args, strict=False))
        return self.system.filled(parts, tree.args[len(parts) :]).args

    def _terms(self, part: Node, k: int, expand: bool = False) -> dict[Node, Node]:
        """Of the kth function, each with its factor."""
        writer, found = Writer(self.operators), {}
        for powers, number in Algebra(self.positive[k], expand).normal(part):
            symbols = [(base.leaf, e) for base, e in powers if base.leaf]
            value = math.prod([number, *(leaf.value**e for leaf, e in symbols)])
            term = writer.tree(((tuple(power for power in powers if not power[0].leaf), 1.0),))
            found[term] = with_value(symbols[0][0], value) if symbols else constant(value)
        return found

    def simplified(self, tree: Node, factor: bool = False) -> Node | None:
        """With a key for each constant. None if it needs an operator that is not allowed."""
        try:
            parts = enumerate(self.parts(without_lone_ties(tree)))
            simple = {k: self._written(part, k, factor) for k, part in parts}
        except Inexpressible:
            return None
        return keyed(with_parts(tree, simple))

    def _write(self, part: Node, k: int, factor: bool) -> Node:
        return Writer(self.operators, factor).tree(Algebra(self.positive[k]).normal(part))

    def obeying(self, tree: Node, only: int | None = None) -> Node | None:
        """Factored, or else as it is, if that obeys the limits (on `only` that function)."""
        if (factored := self.simplified(tree, factor=True)) and not self._breaks(factored, only):
            return factored
        return None if self._breaks(tree, only) else tree

    def units_in(self, tree: Node) -> list[str]:
        """Of each parameter, as the equations need them."""
        equations, parameters = opened(self.equations(tree), len(self.names.variables))
        if not self.units or {*equations} == {ZERO}:
            return [""] * len(parameters)
        times = self._as_times(equations, [leaf.name for leaf in parameters])
        found = infer_units(times, self.units, [leaf.value for leaf in parameters])
        return [*map(self.units.product, found.constants)]

    def _as_times(self, rates: Sequence[Node], constants: Sequence[str]) -> Template:
        """Each state over its rate has the unit of time, which stands for the target."""
        times = [call("/", variable(j), rate) for j, rate in enumerate(rates) if rate != ZERO]
        return Template(chained("+", times or [ZERO]), self.names.variables, (*constants,))

    def _breaks(self, tree: Node, only: int | None) -> bool:
        subjects = dict(zip(self.functions, tree.args, strict=False))
        if only is not None:
            subjects = {self.functions[only]: tree.args[only]}
        if any(size(part) > self.max_size for part in subjects.values()):
            return True
        if only is None:
            try:
                self.units_in(tree)
            except Mismatch:
                return True
            subjects |= zip(self.names.rates, self.equations(tree), strict=True)
        return any(self.limits[name].breach(subject) for name, subject in subjects.items())


def with_parts(tree: Node, parts: Mapping[int, Node]) -> Node:
    return tree._replace(args=tuple(parts.get(k, part) for k, part in enumerate(tree.args)))


def keyed(tree: Node) -> Node:
    """With a tie for each free constant that has no name. Those that had one stay together."""
    ties: dict[object, int] = {}

    def tied(leaf: Node) -> Node:
        if not leaf.is_free or leaf.name:
            return leaf
        return leaf.with_identity(tie=ties.setdefault(leaf.key or object(), len(ties) + 1))

    return with_leaves(tree, tied)


def without_lone_ties(tree: Node) -> Node:
    """To algebra a constant with a key is a symbol: it merges with no other, and has no sign."""
    counts = Counter(leaf.key for leaf in leaves(tree))

    def plain(leaf: Node) -> Node:
        if leaf.name or not leaf.key:
            return leaf
        if counts[leaf.key] == 1:
            return leaf.with_identity(tie=0)
        return leaf if leaf.value > 0 else call("neg", with_value(leaf, -leaf.value))

    return with_leaves(tree, plain)


def untied(tree: Node) -> Node:
    return with_leaves(tree, lambda leaf: leaf.with_identity(tie=0) if leaf.is_free else leaf)


def released(tree: Node) -> Node:
    """With its pure numbers to be fitted again, but for whole exponents and ones."""
    if tree.op == "pow" and tree.args[1] == exact(round(tree.args[1].value)):
        return call("pow", released(tree.args[0]), tree.args[1])
    if tree.op == CONSTANT and not tree.parameter and abs(tree.value) not in (0, 1):
        return free(tree.value)
    return tree._replace(args=tuple(map(released, tree.args)))


def sum_of(factors: Mapping[Node, float]) -> Node:
    """Of these terms, each with a factor to fit."""
    return chained("+", [ZERO, *(call("*", free(c), term) for term, c in factors.items())])
