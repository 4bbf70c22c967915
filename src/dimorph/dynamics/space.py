"""The systems that may be chosen, under the user's template and limits.

A candidate is one tree. Its root lists the unknown functions, each in its own arguments, and then
the template's named constants. Free constants that are one share a tie.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import numpy as np

from dimorph.constraints.constants import Rule
from dimorph.constraints.parse import constraints_for_each, read_constraints
from dimorph.dynamics.conservation import conserved_sums, conserving
from dimorph.dynamics.equations import read_system
from dimorph.dynamics.prior import CACHED, system_prior
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.parameter import SHARED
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
    variable,
    walk,
    with_leaves,
    with_value,
)
from dimorph.options import Options
from dimorph.parameters.by_group import differing, identity, in_group
from dimorph.settings import DEFAULT_MAX_SIZE
from dimorph.units.dimensions import Mismatch, infer_units
from dimorph.units.reading import read_units

UNKNOWNS = "unknowns"  # the `op` of a candidate's root
MOST_RUNS = 200  # between which constants may differ
BY_RUN = 0  # the partition of a constant that differs


class SystemSpace:
    """`series` is the given one, arranged for the template."""

    def __init__(self, given: Series, options: Options, template: str) -> None:
        if options.guesses or options.loss not in ("auto", "mse"):
            raise InputError("differential equations take no guesses, and no loss but auto and mse")
        self.options, self.operators = options, resolve_operators(options.operators)
        self.max_size = options.max_size or DEFAULT_MAX_SIZE
        system, self.series = read_system(template, given, self.operators)
        is_free = not (template or options.constraints or options.max_size)
        self.sums = conserved_sums(given) if is_free else []
        self.system = conserving(system, self.sums, given) if self.sums else system
        self.names, self.functions = self.series.names, [*self.system.calls]
        self.arities = [len(calls[0].args) for calls in self.system.calls.values()]
        written = definitions(system.filled(dict.fromkeys(system.calls, ONE)))
        self.alphabet = (*dict.fromkeys([*self.operators, *written]),)
        self._written, self.terms = lru_cache(CACHED)(self._write), lru_cache(CACHED)(self._terms)
        self.prior = lru_cache(1)(self._prior)
        self._read_limits()
        self.units = options.units and read_units(
            options.units, given.names.variables, given.names.time
        )
        self._hidden = [*map(variable, range(len(given.names.states), len(self.names.states)))]
        try:
            self.units_in(self.candidate(free(1)))
        except Mismatch as fault:
            raise fault.in_template() from None

    def _read_limits(self) -> None:
        """They bind a constant, each unknown function, or a written equation that they name."""
        system, series, on_constants, others = self.system, self.series, list[str](), list[str]()
        for text in self.options.constraints or ():
            if {*re.findall(BARE_NAME, text)} & {*system.constants}:
                on_constants.append(text)
            elif self.functions or any(rate in text for rate in self.names.rates):
                others.append(text)
            else:
                raise InputError(f"the constraint {text!r} names no equation and no constant")
        allowed, labels = (self.operators, self.max_size), [*series.groups.columns, "run"]
        self.rules = read_constraints(
            on_constants, system.variables, "", series.box, *allowed, system.constants, labels
        ).constants
        self._asked = [name for name, rule in self.rules.items() if rule.by]
        if self._asked and series.count > MOST_RUNS:
            raise InputError(f"a constant may differ between at most {MOST_RUNS} runs")

        subjects = [*dict.fromkeys([*self.functions, *self.names.rates])]
        each = constraints_for_each(others, system.variables, subjects)
        self.limit_texts, self.limits, self.positive = each, {}, list[set[int]]()
        for subject, texts in zip(subjects, each, strict=True):
            variables, box = system.variables, series.box
            if calls := system.calls.get(subject):
                variables, box = system.parameters(subject), self._box_of(calls)
            else:
                texts = [text for text in texts or () if subject in text]
            self.limits[subject] = read_constraints(texts or (), variables, subject, box, *allowed)

    def _box_of(self, calls: list[Node]) -> np.ndarray:
        """Of a function's arguments. It notes those that are known never to be negative."""
        series, args, variables = self.series, calls[0].args, len(self.names.variables)
        columns = [*series.filled.T[:variables], *np.ones(len(self.system.constants))]
        values = np.array([evaluate(arg, columns) for arg in args])
        known = {*range(variables)} - {*np.flatnonzero(~series.is_read)}
        sure = (k for k, arg in enumerate(args) if columns_in(arg) <= known and len({*calls}) == 1)
        self.positive.append({k for k in sure if values[k].min() >= 0})
        return np.c_[values.min(axis=1), values.max(axis=1)]

    def candidate(self, part: Node = ZERO) -> Node:
        """With this for every function, and the named constants as near 1 as is allowed."""
        named = []
        for name in self.system.constants:
            rule = self.rules.get(name, Rule())
            named.append(rule.applied(free(1, name=name), BY_RUN if rule.by else SHARED))
        return call(UNKNOWNS, *[part] * len(self.functions), *named)

    def parts(self, tree: Node) -> dict[str, Node]:
        return dict(zip(self.functions, tree.args, strict=False))

    def named(self, tree: Node) -> tuple[Node, ...]:
        return tree.args[len(self.functions) :]

    def equations(self, tree: Node) -> tuple[Node, ...]:
        return self.system.filled(self.parts(tree), self.named(tree)).args

    def by_run(self, tree: Node, keys: Collection[object]) -> Node:
        """With these constants free to differ, if there are several runs."""
        runs = self.series.count

        def spread(leaf: Node) -> Node:
            is_new = leaf.key in keys and leaf.is_free and not leaf.differs
            return leaf.in_groups([leaf.value] * runs, BY_RUN) if is_new else leaf

        return with_leaves(tree, spread) if keys and runs > 1 else tree

    def _terms(self, part: Node, k: int, expand: bool = False) -> dict[Node, Node]:
        """Of the kth function, each with its factor."""
        writer, found = Writer(self.operators), {}
        for powers, number in Algebra(self.positive[k], expand).normal(part):
            symbols = [(base.leaf, e) for base, e in powers if base.leaf]
            value = math.prod([number, *(leaf.value**e for leaf, e in symbols)])
            term = writer.tree(((tuple(power for power in powers if not power[0].leaf), 1.0),))
            found[term] = rescaled(symbols[0][0], value) if symbols else constant(value)
        return found

    def _prior(self, tree: Node) -> tuple[float, str]:
        """The cost of its form, and a text that names it."""
        parts = enumerate(self.parts(without_lone_ties(tree)).values())
        cost, forms = system_prior([self.terms(part, k) for k, part in parts], self.arities)
        return cost, repr([forms, [k for k, leaf in enumerate(leaves(tree)) if leaf.differs]])

    def simplified(self, tree: Node, factor: bool = False) -> Node | None:
        """With constants by run where they are asked for. None if it needs a forbidden operator."""
        parts = enumerate(self.parts(without_lone_ties(tree)).values())
        try:
            tree = with_parts(tree, {k: self._written(part, k, factor) for k, part in parts})
        except Inexpressible:
            return None
        return self.by_run(tree, self._asked)

    def _write(self, part: Node, k: int, factor: bool) -> Node:
        return Writer(self.operators, factor).tree(Algebra(self.positive[k]).normal(part))

    def factored(self, tree: Node) -> Node:
        """Unless that breaks more limits."""
        return min(self.simplified(tree, factor=True) or tree, tree, key=self.breaches)

    def allows(self, tree: Node) -> bool:
        return not (self.breaches(tree) and self.breaches(self.factored(tree)))

    def breaches(self, tree: Node) -> int:
        """The count of the functions and equations that break a limit. Wrong units count once."""
        subjects = self.parts(tree)
        count = sum(size(part) > self.max_size for part in subjects.values())
        try:
            self.units_in(tree)
        except Mismatch:
            count += 1
        if self.options.constraints:
            subjects |= zip(self.names.rates, self.equations(tree), strict=False)
            runs = range(self.series.count if differing(tree) else 1)
            for name, subject in subjects.items():
                each = (in_group(subject, {BY_RUN: run}) for run in runs)
                count += any(map(self.limits[name].breach, each))
        return count

    def units_in(self, tree: Node) -> dict[object, str]:
        """Of each free constant, by its key. A mere number suits a state of any unit."""
        if not self.units:
            return {}
        sides = self.equations(tree := keyed(tree))
        constants = opened([*self.named(tree), *sides], 0)[1]
        symbols = {*constants, *map(variable, range(len(self.names.variables)))}
        times = self.as_times(ZERO if symbols.isdisjoint(walk(side)) else side for side in sides)
        found = infer_units(times, self.units, [*constants, *self._hidden]) if times else {}
        return {leaf.key: self.units.product(found[leaf]) for leaf in constants if leaf in found}

    def as_times(self, equations: Iterable[Node]) -> Node | None:
        """A sum whose terms are all times, which is what the equations demand of units and sizes.

        A state over its rate is a time. Over its reading, start or dose it is a pure number.
        """
        times, ratios = list[Node](), list[Node]()
        subjects = self.series.regimen.subjects(len(self.names.states))
        for (j, is_rate), equation in zip(subjects, equations, strict=True):
            if equation.op != CONSTANT or equation.value:
                (times if is_rate else ratios).append(call("/", variable(j), equation))
        times += [call("*", time, ratio) for time in times[:1] for ratio in ratios]
        return chained("+", times) if times else None


def with_parts(tree: Node, parts: Mapping[int, Node]) -> Node:
    return tree._replace(args=tuple(parts.get(k, part) for k, part in enumerate(tree.args)))


def rescaled(leaf: Node, value: float) -> Node:
    """If it differs by run, each run's value changes in proportion."""
    if leaf.differs:
        leaf = leaf.in_groups(np.multiply(identity(leaf).values, value / leaf.value), BY_RUN)
    return with_value(leaf, value)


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
        is_signed = leaf.value < 0 and not leaf.differs
        return call("neg", with_value(leaf, -leaf.value)) if is_signed else leaf

    return with_leaves(tree, plain)


def untied(tree: Node) -> Node:
    return with_leaves(tree, lambda leaf: leaf.with_identity(tie=0) if leaf.is_free else leaf)


def unrounded(tree: Node) -> Node:
    """With its pure numbers to be fitted again, but for whole exponents and ones."""
    if tree.op == "pow" and tree.args[1] == exact(round(tree.args[1].value)):
        return tree.with_arg(0, unrounded(tree.args[0]))
    if tree.op == CONSTANT and not tree.parameter and abs(tree.value) not in (0, 1):
        return free(tree.value)
    return tree._replace(args=tuple(map(unrounded, tree.args)))


def sum_of(factors: Mapping[Node, Node]) -> Node:
    """Of these terms, each times its factor."""
    return chained("+", [ZERO, *(call("*", c, term) for term, c in factors.items())])
