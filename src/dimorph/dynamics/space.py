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
from numpy.typing import NDArray

from dimorph.constraints.parse import constraints_for_each, read_constraints
from dimorph.constraints.structural import Rule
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
from dimorph.parameters.by_group import differing, in_group
from dimorph.settings import DEFAULT_MAX_SIZE
from dimorph.units.dimensions import Mismatch, infer_units
from dimorph.units.reading import read_units

UNKNOWNS = "unknowns"  # the `op` of a candidate's root
MOST_RUNS = 200  # between which constants may differ
BY_RUN = 0  # the partition of a constant that differs


class SystemSpace:
    """The candidates for one template. Its `series` is the given one, arranged for that."""

    def __init__(self, given: Series, options: Options, template: str) -> None:
        if options.guesses or options.loss not in ("auto", "mse"):
            raise InputError("differential equations take no guesses, and no loss but auto and mse")
        self.options = options
        self.operators = resolve_operators(options.operators)
        self.max_size = options.max_size or DEFAULT_MAX_SIZE
        system, self.series = read_system(template, given, self.operators)
        self.units = options.units and read_units(
            options.units, given.names.variables, given.names.time
        )
        is_limited = template or options.constraints or options.max_size
        self.conserved = [] if is_limited else [*filter(self._can_add, conserved_sums(given))]
        self.system = conserving(system, self.conserved, given) if self.conserved else system
        self.names = self.series.names
        self.functions = [*self.system.calls]
        self.arities = [len(calls[0].args) for calls in self.system.calls.values()]
        # The kernel must also know the operators that the template itself defines.
        defined = definitions(system.filled(dict.fromkeys(system.calls, ONE)))
        self.alphabet = (*dict.fromkeys([*self.operators, *defined]),)
        # Most functions of a candidate are those of its parent.
        self.terms = lru_cache(CACHED)(self._terms)
        self._read_limits()

        self._hidden = [*map(variable, range(given.dimension, self.series.dimension))]
        try:
            self.units_in(self.candidate(free(1)))
        except Mismatch as fault:
            raise fault.in_template() from None

    def _can_add(self, weights: NDArray) -> bool:
        """Returns whether the states that have a weight are alike in their units, if known."""
        states = np.flatnonzero(weights)
        return not (self.units and np.ptp(self.units.dimensions[:, states], axis=1).any())

    def _read_limits(self) -> None:
        """Sorts the constraints: each binds a constant, the functions or a named rate."""
        system = self.system
        series = self.series
        on_constants = []
        on_formulas = []
        for text in self.options.constraints or ():
            if {*re.findall(BARE_NAME, text)} & {*system.constants}:
                on_constants.append(text)
            elif self.functions or any(rate in text for rate in self.names.rates):
                on_formulas.append(text)
            else:
                raise InputError(f"the constraint {text!r} names no equation and no constant")
        allowed = self.operators, self.max_size
        labels = [*series.groups.columns, "run"]
        self.rules = read_constraints(
            on_constants, system.variables, "", series.box, *allowed, system.constants, labels
        ).constants
        self._asked_by_run = [name for name, rule in self.rules.items() if rule.by]
        if self._asked_by_run and series.count > MOST_RUNS:
            raise InputError(f"a constant may differ between at most {MOST_RUNS} runs")

        subjects = [*dict.fromkeys([*self.functions, *self.names.rates])]
        self.limit_texts = constraints_for_each(on_formulas, system.variables, subjects)
        self.limits = {}
        self.positive = []  # of each function, the arguments that are never negative
        for name, texts in zip(subjects, self.limit_texts, strict=True):
            variables = system.variables
            box = series.box
            if name in system.calls:
                variables = system.parameters(name)
                box, positive = self._ranges(system.calls[name])
                self.positive.append(positive)
            else:
                texts = [text for text in texts or () if name in text]
            self.limits[name] = read_constraints(texts or (), variables, name, box, *allowed)

    def _ranges(self, calls: list[Node]) -> tuple[NDArray, set[int]]:
        """Returns the ranges of a function's arguments, and which are surely never negative."""
        args = calls[0].args
        count = len(self.names.variables)
        # The template's constants are not yet fitted, so each counts as 1.
        columns = [*self.series.filled.T[:count], *np.ones(len(self.system.constants))]
        values = np.array([evaluate(arg, columns) for arg in args])
        box = np.c_[values.min(axis=1), values.max(axis=1)]
        known = {*range(count)} - {*np.flatnonzero(~self.series.is_read)}
        positive = {k for k, arg in enumerate(args) if columns_in(arg) <= known and box[k, 0] >= 0}
        # Only the first call was looked at, so a function with other calls has no sure sign.
        return box, positive if len({*calls}) == 1 else set()

    def candidate(self, part: Node = ZERO) -> Node:
        """Returns the system with this for every function, and constants as near 1 as allowed."""
        named = []
        for name in self.system.constants:
            rule = self.rules.get(name, Rule())
            named.append(rule.applied(free(1, name=name), BY_RUN if rule.by else SHARED))
        return call(UNKNOWNS, *(part for _ in self.functions), *named)

    def parts(self, tree: Node) -> dict[str, Node]:
        """Returns a candidate's unknown functions by their names."""
        return dict(zip(self.functions, tree.args, strict=False))

    def named(self, tree: Node) -> tuple[Node, ...]:
        """Returns a candidate's named constants."""
        return tree.args[len(self.functions) :]

    def equations(self, tree: Node) -> tuple[Node, ...]:
        """Returns the template's equations, filled in with a candidate."""
        return self.system.filled(self.parts(tree), self.named(tree)).args

    def by_run(self, tree: Node, keys: Collection[object]) -> Node:
        """Returns the candidate with these constants free to differ, if there are several runs."""
        runs = self.series.count
        if runs == 1 or not keys:
            return tree
        shared = (leaf for leaf in leaves(tree) if leaf.key in keys and not leaf.differs)
        new = {leaf.key: leaf.in_groups(np.full(runs, leaf.value), BY_RUN) for leaf in shared}
        return with_parameters(tree, new)

    def _terms(self, part: Node, k: int, expand: bool = False) -> dict[Node, Node]:
        """Returns the terms of the kth function, each with its factor."""
        factors = {}
        # A normal form is a sum of terms, each a number times powers (base, exponent).
        for powers, number in Algebra(self.positive[k], expand).normal(part):
            # To algebra a tied constant is a symbol, but here it is a part of the factor.
            tied = [(base.leaf, exponent) for base, exponent in powers if base.leaf]
            others = tuple(power for power in powers if not power[0].leaf)
            value = math.prod([number, *(leaf.value**exponent for leaf, exponent in tied)])
            # This writes the sum of that one term, with the factor 1.
            term = Writer(self.operators).tree(((others, 1.0),))
            factors[term] = rescaled(tied[0][0], value) if tied else constant(value)
        return factors

    def prior(self, tree: Node) -> tuple[float, str]:
        """Returns the cost of a candidate's form, and a text that names the form."""
        parts = enumerate(self.parts(without_lone_ties(tree)).values())
        cost, form = system_prior([self.terms(part, k) for k, part in parts], self.arities)
        by_run = [k for k, leaf in enumerate(leaves(tree)) if leaf.differs]
        return cost, repr([form, by_run])

    def simplified(self, tree: Node, factor: bool = False) -> Node | None:
        """Returns the candidate simplified, or None if that needs a forbidden operator.

        The constants that the user wants by run then differ.
        """
        parts = enumerate(self.parts(without_lone_ties(tree)).values())
        try:
            simple = [
                Writer(self.operators, factor).tree(Algebra(self.positive[k]).normal(part))
                for k, part in parts
            ]
        except Inexpressible:
            return None
        return self.by_run(call(UNKNOWNS, *simple, *self.named(tree)), self._asked_by_run)

    def factored(self, tree: Node) -> Node:
        """Returns the candidate with common factors taken out, unless that breaks more limits."""
        return min(self.simplified(tree, factor=True) or tree, tree, key=self.breaches)

    def allows(self, tree: Node) -> bool:
        """Returns whether the candidate obeys all limits, as it is or factored."""
        return not (self.breaches(tree) and self.breaches(self.factored(tree)))

    def breaches(self, tree: Node) -> int:
        """Counts the functions and equations that break a limit. Wrong units count once."""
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
                in_runs = (in_group(subject, {BY_RUN: run}) for run in runs)
                count += any(map(self.limits[name].breach, in_runs))
        return count

    def units_in(self, tree: Node) -> dict[object, str]:
        """Returns the unit of each free constant by its key, or raises a Mismatch."""
        if not self.units:
            return {}
        tree = keyed(tree)
        sides = self.equations(tree)
        _, constants = opened([*self.named(tree), *sides], 0)
        # A side with no variable and no free constant is a mere number. Like 0, it has any unit.
        symbols = {*constants, *map(variable, range(len(self.names.variables)))}
        times = self.as_times(ZERO if symbols.isdisjoint(walk(side)) else side for side in sides)
        found = infer_units(times, self.units, [*constants, *self._hidden]) if times else {}
        return {leaf.key: self.units.product(found[leaf]) for leaf in constants if leaf in found}

    def as_times(self, equations: Iterable[Node]) -> Node | None:
        """Returns a sum whose terms are all times, if the equations have the right units.

        A state over its rate is a time. Over its reading, start or dose it is a pure number.
        """
        times: list[Node] = []
        ratios: list[Node] = []
        subjects = self.series.regimen.subjects(self.series.dimension)
        for (j, is_rate), equation in zip(subjects, equations, strict=True):
            if equation.op != CONSTANT or equation.value:  # an equation that is 0 has any unit
                (times if is_rate else ratios).append(call("/", variable(j), equation))
        if not times:
            return None
        # A pure number times a time is a time, so one sum holds all the demands.
        return chained("+", times + [call("*", times[0], ratio) for ratio in ratios])


def with_parameters(tree: Node, new: Mapping[str | int, Node]) -> Node:
    """Returns the tree with other nodes in the places of the constants that have these keys."""
    return with_leaves(tree, lambda leaf: new.get(leaf.key, leaf))


def rescaled(leaf: Node, value: float) -> Node:
    """Returns the constant with this value. If it differs by run, all change in proportion."""
    if leaf.differs:
        leaf = leaf.in_groups(np.multiply(leaf.identity.values, value / leaf.value), BY_RUN)
    return with_value(leaf, value)


def keyed(tree: Node) -> Node:
    """Gives a tie to each free constant that has no name. Those that had one stay together.

    Constants with the same tie are one parameter, and a tie of 0 is none.
    """
    ties: dict[object, int] = {}

    def tied(leaf: Node) -> Node:
        if not leaf.is_free or leaf.name:
            return leaf
        # Ties count from 1. A constant without a key gets a new object, and so a tie of its own.
        return leaf.with_identity(tie=ties.setdefault(leaf.key or object(), len(ties) + 1))

    return with_leaves(tree, tied)


def without_lone_ties(tree: Node) -> Node:
    """Takes the tie from each constant that stands only once, and the sign from the others.

    To algebra a constant with a key is a symbol: it merges with no other, and has no sign.
    """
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
    """Returns the tree with each searched constant on its own."""
    return with_leaves(tree, lambda leaf: leaf.with_identity(tie=0) if leaf.is_free else leaf)


def unrounded(tree: Node) -> Node:
    """Sets the pure numbers free to be fitted again, but for whole exponents, zeros and ones."""
    if tree.op == "pow" and tree.args[1] == exact(round(tree.args[1].value)):
        return tree.with_arg(0, unrounded(tree.args[0]))
    if tree.op == CONSTANT and not tree.parameter and abs(tree.value) not in (0, 1):
        return free(tree.value)
    return tree._replace(args=tuple(map(unrounded, tree.args)))


def sum_of(factors: Mapping[Node, Node]) -> Node:
    """Returns the sum of these terms, each times its factor."""
    return chained("+", [ZERO, *(call("*", factor, term) for term, factor in factors.items())])
