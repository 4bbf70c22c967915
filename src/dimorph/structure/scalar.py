"""One formula for one target. Every other structure is a variation on this."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dimorph.constraints.constants import MOST_ANCHORS
from dimorph.constraints.structural import NO_CONSTRAINTS, Constraints
from dimorph.errors import InputError
from dimorph.formula.algebra.regimes import has_narrow_side, hides_a_step
from dimorph.formula.formula import Formula
from dimorph.formula.laws import Law
from dimorph.formula.linear import joined, split
from dimorph.formula.operator_sets import DEFAULT_OPERATORS, SWITCHES, in_genes, resolve_operators
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import (
    Node,
    call,
    chained,
    columns_in,
    constant,
    free,
    leaves,
    variable,
)
from dimorph.inference.dataset import JUDGED_ROWS, Dataset
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import compile_kernels
from dimorph.inference.likelihood.choice import (
    is_of_the_target,
    is_squared,
    least_squares_only,
    likelihood_for,
)
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.space import Space
from dimorph.model.basis_rows import Stacked, stack
from dimorph.options import Options
from dimorph.parameters.by_group import absorbed, differing, in_group, is_as_prescribed
from dimorph.parameters.catalogue import COMMON_COST, RARE_COST, SAMPLED_ROWS, Catalogue, law_of
from dimorph.parameters.dataset import GroupedDataset
from dimorph.parameters.fitter import GroupFitter, compile_kernel
from dimorph.settings import DEFAULT_MAX_SIZE, resolve_settings
from dimorph.structure.grouped import as_typical, draw_view, partitions_of
from dimorph.structure.offsets import offsets_of, shifted, tidily_shifted
from dimorph.structure.part import Context, Part
from dimorph.structure.problem import Problem
from dimorph.units.reading import Units

FAINT = 0.01  # the start of a slope or an exponent that is yet to be fitted
SAMPLE_ROWS = 1000  # that tell the target's typical size
MOST_PLAIN = 8  # variables of a plain shape
FEW_ROWS = 20  # on which any steep curve looks like a step
DISGUISE = 15.0  # nats, for a step that is written with tanh: its steepness costs next to nothing
LEAST_REGIME = 3  # rows: fewer are likelier to be bad readings
LONGEST_SUM = 300  # nodes: a plane in 62 variables has as many constants as one fit can take


class Structure(Space):
    exhausted = "constant"  # why a search stops in which no variable varies
    shrinking = 300  # the least evaluations that an exact formula gets, to shed a node
    is_plain = True  # a formula in the user's columns, with no template, units or basis
    units: Units | None = None
    data: Any  # a Dataset, with groups if there are `partitions`

    def __init__(
        self,
        problem: Problem,
        options: Options,
        operators: Sequence[str],
        constraints: Constraints = NO_CONSTRAINTS,
        threads: int = 1,
    ) -> None:
        self.training, self.columns = problem.summary, problem.columns
        self.tolerance = options.tolerance
        if self.units:
            self.training = replace(self.training, units=self.units.names)
        self.taken_names = {*problem.variables, *problem.labels}  # no new constant may get these
        self.loss = "relative" if options.tolerance else options.loss
        self.settings = resolve_settings(options.settings)
        self.gene_operators = in_genes(operators)  # writing the whole model may take more
        self.takes_kinks = bool(self.settings.links) and not (options.operators or problem.basis)
        self.has_default_operators = self.takes_kinks and {*operators} == {*DEFAULT_OPERATORS}
        self.unasked = [op for op in SWITCHES if self.takes_kinks and op not in operators]
        operators = (*operators, *self.unasked)
        if not self.settings.links:  # the paper knows only least squares
            if problem.basis or options.template:
                raise InputError("without links, as in the presets, there is no template or basis")
            self.loss = least_squares_only(self.loss)
        self.kind = problem.basis.kind if problem.basis else "table"  # of the model
        self.rows = Stacked(problem.X, problem.y, problem.weights, 1.0, 0.0, None)  # type: ignore[arg-type]
        if problem.basis:
            if constraints.shapes:
                raise InputError("a basis fit takes limits on structure, but none on shape")
            self.rows = stack(*self.rows[:3], problem.basis, is_squared(self.loss))
        (X, y, weights, *_), offsets = self.rows, self._offsets()
        self.offsets, self.elements = offsets, range(len(problem.variables), X.shape[1])
        X = X + offsets[:-1] if offsets[:-1].any() else X
        y = y + offsets[-1] if offsets[-1] else y
        partitions = partitions_of(problem) if self.settings.links else {}
        self.partitions = dict(enumerate(partitions, X.shape[1]))  # by the column of their codes
        given = X, y, weights, threads
        if partitions:
            data: Dataset = GroupedDataset(*given, [*partitions.values()], problem.marks)
        else:
            data = Dataset(*given, problem.marks)
        super().__init__(data, operators, options.max_size or DEFAULT_MAX_SIZE, constraints)
        if options.max_size is None and constraints.max_size is None:
            self.longest_sum = LONGEST_SUM
        if "sigma" in problem.source and weights is not None:
            self.precision = float(weights.sum())
        self.is_scalar = not problem.basis and is_of_the_target(self.loss)
        self.unseen_rows = 0 if problem.basis else data.unseen  # it saw other rows of each point
        if constraints.points:
            samples = data.inputs(slice(MOST_ANCHORS)) - offsets[:-1, None]
            self.anchors = (
                np.hstack([p.anchors(samples) for p in constraints.points]) + np.c_[offsets]
            )
        if checks := self.checks:
            c = checks.c - (checks.a + checks.b) * offsets[-1]
            self.checks = checks._replace(points=checks.points + offsets[:-1, None, None], c=c)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None, **options: Any) -> Self:
        """For bare arrays."""
        given = Options(**options)
        return cls(Problem.of(X, y, weights), given, resolve_operators(given.operators))

    def _offsets(self) -> np.ndarray:
        """What the dataset adds to each column and to the target."""
        if self.settings.links and self.is_plain:
            return np.r_[offsets_of(self.training.ranges), 0.0]
        return np.zeros(self.rows.X.shape[1] + 1)

    @cached_property
    def likelihood(self) -> Likelihood:
        return likelihood_for(self.loss, self)

    @cached_property
    def part(self) -> Part:
        return Part(self)

    def compile(self) -> None:
        """Before the clock starts."""
        self.likelihood  # noqa: B018, since it may compile the user's loss
        compile_kernels()
        if self.partitions:
            compile_kernel()

    def draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        """None if every island evolves the same `part`."""
        context = self._draw_context(parent, rng)
        if not differing(parent):
            return context
        return (context or Context(parent))._replace(view=draw_view(self.data, rng))

    def _draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        return None

    def part_in(self, context: Context | None) -> Part:
        part = self._part_in(context)
        if context and context.view:
            part = copy.copy(part)
            part.data = as_typical(self.data, context, self.likelihood)
        return part

    def _part_in(self, context: Context | None) -> Part:
        return self.part

    def fitter(self, count: int = 0) -> Fitter:
        """On so many rows, or else on those that the search judges by."""
        kind = GroupFitter if self.partitions else Fitter
        return kind(self, self.likelihood, count or self.data.judged)

    def simplified(self, tree: Node) -> Node | None:
        simple = super().simplified(tree)
        return absorbed(simple) if self.partitions else simple

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """The named laws are curves in one variable, whose constants carry any unit."""
        is_wanted = self.settings.catalogue and self.settings.links and self.is_plain
        if not (is_wanted and len(self.varying) == 1 and self.is_scalar) or self.offsets.any():
            return None
        sample = Fitter(self, self.likelihood, min(self.data.seen, SAMPLED_ROWS))
        columns = self.training.variables + self.training.groups
        return Catalogue(sample, self.clock, int(self.varying[0]), columns)

    def law_fits(self, fitter: Fitter) -> list[Fit]:
        return self.catalogue.fits(fitter) if self.catalogue else []

    def as_law(self, fit: Fit, fitter: Fitter) -> Fit:
        return self.catalogue.named(fit, fitter) if self.catalogue else fit

    def law_of(self, tree: Node) -> Law | None:
        return law_of(tree) if self.catalogue and any(leaf.name for leaf in leaves(tree)) else None

    def simplest(self, centre: float) -> list[Node]:
        """The formulas that a search starts with, for a target that is typically `centre`."""
        starts = [constant(centre)]
        if self.constraints.shapes:
            starts.append(constant(self.constraints.nearest_constant(centre, self.data.spread)))
        return starts

    @property
    def _typical(self) -> float:
        """Of the target of the part that islands evolve."""
        return np.median(self.part.rows(slice(SAMPLE_ROWS))[1])

    @np.errstate(all="ignore")
    def plain_shapes(self) -> list[Node]:
        """A constant, a plane, a power law and a parabola, all nearly flat and yet to be fitted."""
        part, level = self.part, self._typical or FAINT
        columns = part.varying[:MOST_PLAIN].tolist()
        lines, powers = part.faint_terms(columns, level, FAINT)
        squares = [*map(partial(call, "*"), lines, part.faint_terms(columns, 1, 1)[0])]
        shapes = ("+", lines[:0]), ("+", lines), ("*", powers), ("+", lines + squares)
        trees = [part.whole(chained(op, [free(level), *args])) for op, args in shapes]
        return [self.simplified(tree) or trees[0] for tree in trees]

    def completions(self, tree: Node) -> list[Node]:
        """With a faint term, and with a faint power, of each required variable that it lacks."""
        if not (missing := self.constraints.missing(tree)):
            return []
        part = self.part_in(self.draw_context(tree, np.random.default_rng(0)))
        _, target = part.rows(slice(SAMPLE_ROWS))
        level = np.median(np.abs(target)) or self.data.spread
        columns = [j for j in range(len(part.box)) if columns_in(part.whole(variable(j))) & missing]
        lines, powers = part.faint_terms(columns, level, FAINT / 10)
        present = part.within(tree)
        trees = [chained("+", [present, *lines])]
        if len(powers) == len(lines):
            trees.append(chained("*", [present, *powers]))
        return [*filter(None, (self.simplified(part.whole(tree)) for tree in trees))]

    def prior(self, tree: Node) -> tuple[float, str]:
        cost, form = super().prior(tree)
        if law := self.law_of(tree):
            return COMMON_COST if law.common else RARE_COST, law.name
        if "tanh" in form and "where" in self.operators and self.data.seen >= FEW_ROWS:
            cost += DISGUISE * hides_a_step(tree, self._judged)
        return cost, form

    @cached_property
    def _judged(self) -> np.ndarray:
        return self.data.inputs(slice(self.data.judged))

    def breach(self, tree: Node, shapes: bool = True) -> str | None:
        """A shape or a point must hold in every group."""
        limits, each = self.constraints, [tree]
        if limits.constants and not is_as_prescribed(tree):
            return "does not share its constants as the constraints ask"
        if shapes and (limits.points or limits.shapes) and differing(tree):
            each = [*dict.fromkeys(in_group(tree, cell) for cell in self._cells)]
        return next(filter(None, (self._breach(one, shapes) for one in each)), None)

    @cached_property
    def _cells(self) -> list[dict[int, int]]:
        return self.data.cells()

    def _breach(self, tree: Node, shapes: bool) -> str | None:
        judged = self.unasked and self.data.seen <= JUDGED_ROWS
        if judged and has_narrow_side(tree, self._judged, self.unasked, LEAST_REGIME):
            return "switches for hardly a row"
        return super().breach(tree, shapes)

    def printed(self, tree: Node) -> Node:
        if self.elements and (parts := split(tree, self.elements)):  # one term for each
            return joined(parts, self.elements)
        return tidily_shifted(tree, self.offsets, self.operators) if self.offsets.any() else tree

    def from_printed(self, tree: Node) -> Node:
        if not self.offsets.any():
            return tree
        return self.simplified(tree := shifted(tree, -self.offsets)) or tree

    def positions(self, rows: list[int]) -> list[int]:
        """Of these rows of the dataset, among the user's rows or points."""
        places = self.data.positions(np.array(rows, int))
        return (np.unique(self.rows.points[places]) if self.elements else places).tolist()

    def units_in(self, printed: Node, constants: list[Node]) -> tuple[str, ...]:
        """Of these constants of a printed tree, if any carries one."""
        return ()

    def formula(self, tree: Node) -> Formula:
        return Formula(without_double_signs(self.printed(tree)), self.columns)
