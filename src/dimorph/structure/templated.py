"""The user's template, with its named constants fitted and its unknown functions evolved.

A tree of this space is the whole formula, and is matched against the template to find its parts.
Each unknown function has a structure of its own, whose columns are its arguments. Sizes, limits on
structure and the prior count only those parts, since the rest is given.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from dimorph.constraints.structural import Constraints, Rule
from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import monic, multiplied_out
from dimorph.formula.formula import Formula
from dimorph.formula.laws import Law
from dimorph.formula.parameter import SHARED
from dimorph.formula.template import Template
from dimorph.formula.tree import (
    ONE,
    Node,
    definitions,
    free,
    operators_in,
    size,
    substituted,
    variable,
)
from dimorph.options import Options
from dimorph.parameters.by_group import absorbed
from dimorph.parameters.catalogue import law_of
from dimorph.parameters.curve_fit import optima
from dimorph.structure.dimensionless import Dimensionless
from dimorph.structure.part import Context, Hole, InHole, Part
from dimorph.structure.problem import Problem
from dimorph.structure.scalar import Structure
from dimorph.units.dimensions import Mismatch, infer_units
from dimorph.units.reading import Units

ROUGH_EFFORT = 0.15  # of the search for constants, while the functions are only plain shapes
PLAIN_SHAPES = 4

Parts = dict[str, Node]


class _InArguments(Structure):
    """An unknown function, as a formula in its arguments."""

    is_plain = False


class Templated(Structure):
    """The formulas that have the template's form."""

    exhausted, is_plain = "fitted", False

    def __init__(self, template: Template, units: Units | None, *rest: Any) -> None:
        self.template, self.units = template.with_numbers_held(), units
        self.is_curve_fit = not template.calls
        super().__init__(*rest)
        parameters = map(template.parameters, template.calls)
        self.taken_names.update(template.constants, template.calls, *parameters)
        self._refuse_idle_limits()
        # `split` gives a tree's (unknown functions, named constants), or None.
        self.split = lru_cache(64)(self._matched)
        written = definitions(template.filled(dict.fromkeys(template.calls, ONE)))
        self.operators = (*dict.fromkeys([*self.operators, *written]),)
        self.unasked = sorted({*self.unasked} - operators_in(template.tree))
        self.functions = self._functions()
        # A limit on structure holds within each unknown function, and any other for the whole.
        limits = self.constraints
        self._on_parts = {f: limits.in_arguments(nodes) for f, nodes in template.calls.items()}
        self._on_whole = Constraints(
            required=limits.required, shapes=limits.shapes, points=limits.points
        )

    def _refuse_idle_limits(self) -> None:
        """Raises an error for limits that no choice of the unknowns could meet."""
        template, limits = self.template, self.constraints
        if missing := limits.missing(template.tree):
            raise InputError(f"the template does not use {limits.required[min(missing)]!r}")
        rules = (limits.constants.get(name, Rule()) for name in template.constants)
        if len({frozenset(rule.by) for rule in rules if rule.by}) > 1:
            raise InputError("all constants that differ by group must do so by the same columns")
        constants = [ONE] * len(template.constants)
        if self.is_curve_fit and (fault := limits.breach(template.filled({}, constants), False)):
            raise InputError(f"the template {fault}")

    def _functions(self) -> dict[str, Structure]:
        """Makes a structure for each unknown function, whose columns are its arguments."""
        template, inputs = self.template, self._judged
        y = self.data.y[: self.data.judged]
        try:
            inferred = self._infer_units({})
        except Mismatch as fault:
            raise fault.in_template() from None
        constants = [free(1)] * len(template.constants)
        parts = dict.fromkeys(template.calls, free(1))
        functions: dict[str, Structure] = {}
        options = Options(loss="mse", operators=None if self.takes_kinks else self.gene_operators)
        for name, calls in template.calls.items():
            hole = Hole.of(template, calls[0], parts, constants)
            arguments = hole.arguments(inputs).T
            wanted, _ = hole.wanted(inputs, y)
            finite = np.isfinite(arguments).all(axis=1)
            if not finite.all() and not template.constants:
                raise InputError(f"the template: an argument of {name} is not finite on every row")
            arguments[~finite] = np.arange((~finite).sum())[:, None]  # any distinct stand-ins
            given = Problem.of(arguments, wanted), options, self.gene_operators
            functions[name] = _InArguments(*given)
            # Units are inferred for each argument, known as (name, place), and for the function.
            symbols = [*((name, k) for k in range(arguments.shape[1])), name]
            units = self.units and self.units.of(np.array([inferred[s] for s in symbols]))
            # Where the arguments form no pure number, the function's constants carry units.
            if units and units.dimensions.any():
                pure = Dimensionless(units, *given)
                functions[name] = pure if len(pure.part.varying) else functions[name]
        return functions

    def _infer_units(self, values: dict[str, float]) -> dict[Any, np.ndarray]:
        """Infers the units of the constants, the functions and their arguments.

        It takes the constants' values, since an exponent's matters.
        """
        if not self.units:
            return {}
        template = self.template
        named = [free(values.get(name, 1), name=name) for name in template.constants]
        tree = substituted(template.tree, [*map(variable, range(len(self.columns))), *named])
        args = [(f, k) for f, calls in template.calls.items() for k in range(len(calls[0].args))]
        found = infer_units(tree, self.units, [*named, *template.calls, *args])
        return found | {leaf.name: found[leaf] for leaf in named}

    def units_in(self, printed: Node, constants: list[Node]) -> tuple[str, ...]:
        with suppress(Mismatch):  # as with an exponent that the units fix, and the data do not
            if self.units:
                found = self._infer_units({leaf.name: leaf.value for leaf in constants})
                names = (leaf.name for leaf in constants)
                return tuple(self.units.product(found[name]) if name else "" for name in names)
        return ()

    def parts(self, tree: Node) -> Parts:
        """Returns a tree's unknown functions by name."""
        return found[0] if (found := self.split(tree)) else {}

    def _matched(self, tree: Node) -> tuple[Parts, list[Node]] | None:
        """Returns a tree's unknown functions and named constants, or None for another form."""
        if (found := self.template.matched(tree)) is None:
            return None
        parts, constants = found
        names = enumerate(self.template.constants)
        return parts, [self._named(constants.get(k, ONE), name) for k, name in names]

    def _named(self, leaf: Node, name: str) -> Node:
        """Gives a constant its name, and all that the template and the constraints say of it."""
        rule = self.constraints.constants.get(name, Rule())
        if self.template.law and name in self.template.law.positive and rule.low == -math.inf:
            rule = rule._replace(low=0.0)
        return rule.applied(leaf.with_identity(name=name), self._partition_by(rule.by or ()))

    def _partition_by(self, columns: tuple[str, ...]) -> int:
        """Returns the partition of the rows by these columns of labels."""
        for partition, groups in self.partitions.items():
            if {*groups.columns} == {*columns}:
                return partition
        if columns:
            raise InputError(
                f"no constant can differ by {' and '.join(columns)}: that makes no groups, too "
                "many for the rows, or the same groups as another column does"
            )
        return SHARED

    def law_of(self, tree: Node) -> Law | None:
        return self.template.law or (law_of(tree) if self.is_curve_fit else None)

    def from_printed(self, tree: Node) -> Node:
        """Gives a user's formula the identities of the template's constants."""
        return self.template.filled(*found) if (found := self.split(tree)) else tree

    def evolved_size(self, tree: Node, symbols: int) -> int:
        return self.size(tree)

    def branches(self, tree: Node) -> Iterator[tuple[Node, Callable[[Node], Node]]]:
        for name, part in self.parts(tree).items():
            yield part, partial(self._with_part, tree, name)

    def _with_part(self, tree: Node, name: str, part: Node) -> Node:
        """Returns the tree with this formula as the function of that name."""
        parts, constants = self.split(tree) or ({}, [])
        return self.template.filled(parts | {name: part}, constants)

    def rewritings(self, tree: Node) -> Iterator[Node]:
        """Yields the tree with each unknown function multiplied out or factored."""
        functions = self.functions.values()
        for (part, whole), function in zip(self.branches(tree), functions, strict=False):
            given = part, function.operators, function.positive
            others = multiplied_out(*given, refactor=True), *monic(*given)
            # The dict drops repeats, and keeps the order.
            trees = {whole(other): None for other in others if other and other != part}
            yield from (other for other in trees if not self.malformed(other))

    def simplified(self, tree: Node) -> Node | None:
        if (found := self.split(tree)) is None:
            return None
        parts = {f: absorbed(self.functions[f].simplified(part)) for f, part in found[0].items()}
        simple = {name: part for name, part in parts.items() if part}
        return self.template.filled(simple, found[1]) if len(simple) == len(parts) else None

    def malformed(self, tree: Node) -> str | None:
        if (found := self.split(tree)) is None or self.template.filled(*found) != tree:
            return "does not have the template's form"
        faults = (self.functions[name].malformed(part) for name, part in found[0].items())
        return next(filter(None, faults), None)

    def size(self, tree: Node) -> int:
        """Counts the nodes of the unknown functions alone."""
        found = self.split(tree)
        return max(1, sum(map(size, found[0].values()))) if found else size(tree)

    def _breach(self, tree: Node, shapes: bool) -> str | None:
        if fault := self.malformed(tree):
            return fault
        if (nodes := self.size(tree)) > self.max_size:
            return f"has size {nodes} in its unknown functions, and the limit is {self.max_size}"
        faults = [self._on_parts[f].breach(part, False) for f, part in self.parts(tree).items()]
        return next(filter(None, faults), None) or self._on_whole.breach(tree, shapes)

    def prior(self, tree: Node) -> tuple[float, str]:
        """Adds up the costs of the unknown functions' forms."""
        if (found := self.split(tree)) is None:
            return math.inf, ""
        priors = [self.functions[name].prior(part) for name, part in found[0].items()]
        return sum(cost for cost, _ in priors), "; ".join(form for _, form in priors)

    def simplest(self, centre: float) -> list[Node]:
        return self._simplest

    @cached_property
    def _simplest(self) -> list[Node]:
        """Gives the global optimum for each of some plain shapes that the functions may have."""
        fitter = self.fitter()
        constants = [self._named(ONE, name) for name in self.template.constants]
        if self.data.count <= len(constants):
            raise InputError(
                f"the template has {len(constants)} constants to fit, which takes more than "
                f"{self.data.count} distinct rows"
            )
        shapes = {name: function.plain_shapes() for name, function in self.functions.items()}
        seeds = [{name: shapes[name][k] for name in shapes} for k in range(PLAIN_SHAPES)]
        starts = []
        for seed in dict.fromkeys(self.template.filled(parts, constants) for parts in seeds):
            fits = optima(seed, fitter, 1.0 if self.is_curve_fit else ROUGH_EFFORT)
            trees = [fit.tree for fit in fits if fit.length < math.inf]
            # It takes the first that obeys the limits, or else the first of all.
            starts += [tree for tree in trees if not self.breach(tree)][:1] or trees[:1]
        if not starts:
            raise InputError(
                "no constants were found with which the template is finite on every row"
            )
        return starts

    @cached_property
    def part(self) -> Part:
        """Gives the unknown function with the most variables."""
        parts = [self.part_in(Context(self._simplest[0], k)) for k in range(len(self.functions))]
        # A template without unknown functions has nothing to evolve: a part in which nothing
        # varies.
        empty = Part(self)
        empty.varying = empty.varying[:0]
        return max(parts, key=lambda part: (len(part.varying), len(part.box)), default=empty)

    def _draw_context(self, parent: Node, rng: np.random.Generator) -> Context:
        """Draws the function that an island evolves. One with more variables is likelier."""
        counts = np.array([len(function.part.varying) for function in self.functions.values()])
        return Context(parent, int(rng.choice(len(counts), p=counts / counts.sum())))

    def _part_in(self, context: Context | None) -> Part:
        if context is None or (found := self.split(context.parent)) is None:
            return self.part
        name, function = [*self.functions.items()][context.function]
        hole = Hole.of(self.template, self.template.calls[name][0], *found)
        put = partial(self._with_part, context.parent, name)
        part = InHole(self, hole, function.part, put, lambda t: self.parts(t).get(name, hole.now))
        part.varying = function.part.varying  # whatever the constants in its arguments are now
        return part

    def formula(self, tree: Node) -> Formula:
        """Returns the printed formula, with its signs as the user wrote them."""
        return Formula(self.printed(tree), self.columns)
