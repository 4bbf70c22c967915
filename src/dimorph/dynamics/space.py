"""The systems that may be chosen, under the user's template and limits.

A candidate is one tree. Its root lists the unknown functions, each in its own arguments, and then
the template's named constants. Each free constant in it has a key: its name, or a tie of its own
that it shares with its copies.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat

import numpy as np

from dimorph.constraints.constants import Rule
from dimorph.constraints.parse import constraints_for_each, read_constraints
from dimorph.dynamics.conservation import conserved_sums, conserving
from dimorph.dynamics.equations import read_system
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.parameter import SHARED
from dimorph.formula.template import Template
from dimorph.formula.text import BARE_NAME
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
    substituted,
    variable,
    with_leaves,
    with_value,
)
from dimorph.options import Options
from dimorph.parameters.by_group import differing, identity, in_group
from dimorph.settings import DEFAULT_MAX_SIZE
from dimorph.units.dimensions import Mismatch
from dimorph.units.reading import read_units
from dimorph.units.templates import checked_units, infer_units

UNKNOWNS = "unknowns"  # the `op` of a candidate's root
CACHED, RECENT = 4096, 32
MOST_RUNS = 200  # between which constants may differ
BY_RUN = 0  # the partition of a constant that differs


class SystemSpace:
    """`series` is the given one, arranged for the template."""

    def __init__(self, given: Series, options: Options, template: str) -> None:
        if options.guesses or options.loss not in ("auto", "mse"):
            raise InputError("differential equations take no guesses, and no loss but auto and mse")
        self.options, self.operators = options, resolve_operators(options.operators)
        self.max_size = options.max_size or DEFAULT_MAX_SIZE
        self.names, self.system, self.regimen = read_system(template, given, self.operators)
        starts = zip(
            self.regimen.starts, self.system.equations[len(self.names.states) :], strict=False
        )
        fixed = {j: evaluate(start, ()).item() for j, start in starts if not columns_in(start)}
        self.series = given.arranged(self.names, self.regimen, fixed)
        unwritten = [j for j, rate in enumerate(given.names.rates) if rate in self.system.calls]
        given.require_readings(unwritten)
        is_free = not (template or options.constraints or options.max_size)
        self.sums = conserved_sums(given) if is_free else np.zeros((0, 0))
        if len(self.sums):
            self.system = conserving(self.system, self.sums, given)
        self.functions = [*self.system.calls]
        self.arities = [len(calls[0].args) for calls in self.system.calls.values()]
        written = definitions(self.system.filled(dict.fromkeys(self.functions, ONE)))
        self.alphabet = (*dict.fromkeys([*self.operators, *written]),)
        self._read_limits(self.series)
        self.units = options.units and read_units(
            options.units, given.names.variables, given.names.time
        )
        self._hidden = range(len(given.names.states), len(self.names.states))
        if self.units:
            checked_units(
                self._as_times(self.system.equations, len(self.system.constants)), self.units
            )
        self.opened = lru_cache(RECENT)(self._opened)
        self._written, self.terms = lru_cache(CACHED)(self._write), lru_cache(CACHED)(self._terms)

    def _read_limits(self, series: Series) -> None:
        """They bind a constant, each unknown function, or a written equation that they name."""
        system, given, rules = self.system, list[str](), list[str]()
        for text in self.options.constraints or ():
            (rules if {*re.findall(BARE_NAME, text)} & {*system.constants} else given).append(text)
        subjects = [*dict.fromkeys([*self.functions, *self.names.rates])]
        self.rules = read_constraints(
            rules,
            system.variables,
            "",
            series.box,
            self.operators,
            self.max_size,
            system.constants,
            [*series.groups.columns, "run"],
        ).constants
        if len(series.groups.labels) > MOST_RUNS and any(rule.by for rule in self.rules.values()):
            raise InputError(f"a constant may differ between at most {MOST_RUNS} runs")
        for text in given if not self.functions else ():
            if not any(rate in text for rate in self.names.rates):
                raise InputError(f"the constraint {text!r} names no equation and no constant")
        each = constraints_for_each(given, system.variables, subjects)
        self.limit_texts, self.limits, self.positive = {}, {}, []
        for subject, texts in zip(subjects, each, strict=True):
            variables, box = system.variables, series.box
            if calls := system.calls.get(subject):
                columns = [*series.filled.T[: len(box)], *np.ones(len(system.constants))]
                values = np.array([evaluate(arg, columns) for arg in calls[0].args])
                variables, box = system.parameters(subject), np.c_[values.min(1), values.max(1)]
                unsure = {*np.flatnonzero(~series.is_read), *range(len(series.box), len(columns))}
                known = [unsure.isdisjoint(columns_in(arg)) for arg in calls[0].args]
                positive = (box[:, 0] >= 0) & known & (len({*calls}) == 1)
                self.positive.append({*np.flatnonzero(positive).tolist()})
            else:
                texts = [text for text in texts or () if subject in text]
            self.limit_texts[subject] = texts
            self.limits[subject] = read_constraints(
                texts or (), variables, subject, box, self.operators, self.max_size
            )

    def thinned(self, rows: int) -> Series:
        return self.series.thinned(
            rows, from_starts=bool(self.regimen.starts or self.regimen.readings)
        )

    def candidate(self, parts: Iterable[Node], values: Iterable[float] = repeat(1.0)) -> Node:
        """With these values of the named constants, or the nearest within their bounds."""
        named = zip(self.system.constants, values, strict=False)
        leaves = (
            _ruled(free(value, name=name), self.rules.get(name, Rule())) for name, value in named
        )
        return call(UNKNOWNS, *parts, *leaves)

    def _opened(self, tree: Node) -> tuple[list[Node], list[Node]]:
        """The equations with a further variable for each parameter; and those, the named first."""
        named = tree.args[len(self.functions) :]
        trees, parameters = opened([*named, *self.equations(tree)], len(self.names.variables))
        return trees[len(named) :], parameters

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
            leaf = symbols[0][0] if symbols else constant(value)
            if leaf.differs:  # a sign or a number before it goes into each run's value
                leaf = leaf.in_groups(
                    np.multiply(identity(leaf).values, value / leaf.value), BY_RUN
                )
            found[term] = with_value(leaf, value)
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
        if (factored := self.simplified(tree, factor=True)) and not self.breaks(factored, only):
            return factored
        return None if self.breaks(tree, only) else tree

    def units_in(self, tree: Node) -> list[str]:
        """Of each parameter, as the equations need them."""
        equations, parameters = self.opened(tree)
        if not self.units or {*equations} == {ZERO}:
            return [""] * len(parameters)
        values = [*(leaf.value for leaf in parameters), *self._hidden]
        found = infer_units(self._as_times(equations, len(parameters)), self.units, values)
        return [*map(self.units.product, found.constants[: len(parameters)])]

    def _as_times(self, equations: Sequence[Node], constants: int) -> Template:
        """A sum of times, which stand for the target: each state over its rate, and such a time
        times a state over its reading, start or dose. Hidden states count as the last constants.
        """
        count, times, pure = len(self.names.variables) + constants, list[Node](), list[Node]()
        subjects = self.regimen.subjects(len(self.names.states))
        for (j, is_rate), equation in zip(subjects, equations, strict=True):
            if columns_in(equation):
                (times if is_rate else pure).append(call("/", variable(j), equation))
        times += [call("*", time, ratio) for time in times[:1] for ratio in pure]
        order = np.argsort(np.argsort(np.isin(range(count), self._hidden), kind="stable"))
        tree = substituted(chained("+", times or [ZERO]), [*map(variable, order.tolist())])
        known = len(self.names.variables) - len(self._hidden)
        return Template(tree, ("",) * known, ("",) * (count - known))

    def breaks(self, tree: Node, only: int | None = None) -> bool:
        subjects = dict(zip(self.functions, tree.args, strict=False))
        if only is not None:
            subjects = {self.functions[only]: tree.args[only]}
        if any(size(part) > self.max_size for part in subjects.values()):
            return True
        if not (self.options.constraints or self.units):
            return False
        if only is None:
            try:
                self.units_in(tree)
            except Mismatch:
                return True
            subjects |= zip(self.names.rates, self.equations(tree), strict=False)
        runs = range(len(self.series.groups.labels)) if differing(tree) else [0]
        each = (
            (name, in_group(subject, {BY_RUN: run}))
            for run in runs
            for name, subject in subjects.items()
        )
        return any(self.limits[name].breach(subject) for name, subject in each)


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
        return (
            leaf if leaf.value > 0 or leaf.differs else call("neg", with_value(leaf, -leaf.value))
        )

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


def sum_of(factors: Mapping[Node, Node]) -> Node:
    """Of these terms, each times its factor."""
    return chained("+", [ZERO, *(call("*", c, term) for term, c in factors.items())])


def _ruled(leaf: Node, rule: Rule) -> Node:
    return rule.applied(leaf, BY_RUN if rule.by else SHARED)
