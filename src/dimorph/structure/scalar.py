"""One formula for one target. Every other structure is a variation on this."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dimorph.constraints.constants import MOST_ANCHORS, anchors, passes_through
from dimorph.constraints.structural import NO_CONSTRAINTS, Constraints
from dimorph.formula.algebra.regimes import has_narrow_side, hides_a_step
from dimorph.formula.algebra.simplify import Inexpressible, simplify
from dimorph.formula.formula import Formula
from dimorph.formula.laws import Law
from dimorph.formula.operator_sets import SWITCHES, in_genes, resolve_operators
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import (
    ZERO,
    Node,
    call,
    chained,
    columns_in,
    constant,
    free,
    leaves,
    size,
    substituted,
    variable,
    with_each_leaf,
    with_leaves,
)
from dimorph.inference.dataset import JUDGED_ROWS, Dataset
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.finalists import Finalist
from dimorph.inference.fitting.least_squares import compile_kernels
from dimorph.inference.likelihood.choice import is_of_the_target, least_squares_only, likelihood_for
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.space import Space
from dimorph.model.model import Entry, Rival
from dimorph.options import Options
from dimorph.parameters.by_group import absorbed, is_as_prescribed
from dimorph.parameters.catalogue import COMMON_COST, RARE_COST, SAMPLED_ROWS, Catalogue, law_of
from dimorph.parameters.curve_fit import optima
from dimorph.parameters.dataset import GroupedDataset
from dimorph.parameters.fitter import GroupFitter, compile_kernel
from dimorph.settings import DEFAULT_MAX_SIZE, resolve_settings
from dimorph.structure.filling import described, with_intervals
from dimorph.structure.grouped import Grouping, partitions_of
from dimorph.structure.part import Context, Part
from dimorph.structure.problem import Problem

FAINT = 0.01  # the start of a slope or an exponent that is yet to be fitted
ROUGH_EFFORT = 0.1  # of the search for the constants of a plain shape
SAMPLE_ROWS = 1000  # that tell the target's typical size
MOST_PLAIN = 8  # variables of a plain shape
FEW_ROWS = 20  # on which any steep curve looks like a step
FAR = 1e4  # ranges from zero
DISGUISE = 15.0  # nats, for a step that is written with tanh: its steepness costs next to nothing
LEAST_REGIME = 3  # rows: fewer are likelier to be bad readings
LONGEST_SUM = 300  # nodes: a plane in 62 variables has as many constants as one fit can take


class Structure(Space):
    kind = "table"  # of the model
    taken_names: Collection[str] = ()  # which a constant that the search brought in must not get
    exhausted = "constant"  # why a search stops in which no variable varies
    shrinking = 300  # the least evaluations that an exact formula gets, to shed a node
    is_plain = True  # a formula in the user's columns, with no template, units or basis

    def __init__(
        self,
        problem: Problem,
        options: Options,
        operators: Sequence[str],
        constraints: Constraints = NO_CONSTRAINTS,
        threads: int = 1,
    ) -> None:
        self.training, self.tolerance = problem.summary, options.tolerance
        self.loss = "relative" if options.tolerance else options.loss
        self.settings = resolve_settings(options.settings)
        self.gene_operators = in_genes(operators)  # writing the whole model may take more
        self.takes_kinks = bool(self.settings.links) and not (options.operators or problem.basis)
        self.unasked = [op for op in SWITCHES if self.takes_kinks and op not in operators]
        operators = (*operators, *self.unasked)
        if not self.settings.links:  # the paper knows only least squares
            self.loss = least_squares_only(self.loss)
        X, y, weights = self._arrays(problem)
        self.offsets = offsets = self._offsets(X.shape[1])
        X = X + offsets[:-1] if offsets[:-1].any() else X
        y = y + offsets[-1] if offsets[-1] else y
        self.grouping = None
        if self.settings.links and (partitions := partitions_of(problem)):
            groups, codes = zip(*partitions, strict=True)
            grouped = GroupedDataset(X, y, weights, threads, codes, problem.marks)
            taken = {*problem.variables, *problem.labels, *self.taken_names}
            self.grouping = Grouping(groups, grouped, taken)
        data = grouped if self.grouping else Dataset(X, y, weights, threads, problem.marks)
        super().__init__(data, operators, options.max_size or DEFAULT_MAX_SIZE, constraints)
        if options.max_size is None and constraints.max_size is None:
            self.longest_sum = LONGEST_SUM
        if "sigma" in problem.source and weights is not None:
            self.precision = float(weights.sum())
        self.is_scalar = self.is_scalar and is_of_the_target(self.loss)
        if constraints.points:
            self.anchors = anchors(constraints.points, data.inputs(slice(MOST_ANCHORS)), offsets)
        if checks := self.checks:
            c = checks.c - (checks.a + checks.b) * offsets[-1]
            self.checks = checks._replace(points=checks.points + offsets[:-1, None, None], c=c)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None, **options: Any) -> Self:
        """For bare arrays."""
        given = Options(**options)
        return cls(Problem.of(X, y, weights), given, resolve_operators(given.operators))

    def _arrays(self, problem: Problem) -> tuple[Any, Any, Any]:
        """The inputs, target and weights that formulas are fitted to."""
        return problem.X, problem.y, problem.weights

    def _offsets(self, columns: int) -> np.ndarray:
        """What the dataset adds to each column and to the target.

        A column such as a timestamp, whose size would swamp its range, counts from its start.
        """
        offsets = np.zeros(columns + 1)
        for column, (low, high) in enumerate(self.training.ranges):
            if 0 < FAR * (high - low) < abs(low) and self.settings.links and self.is_plain:
                offsets[column] = -round(low, -math.floor(math.log10(high - low)))
        return offsets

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
        if self.grouping:
            compile_kernel()

    def draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        """None if every island evolves the same `part`."""
        context = self._draw_context(parent, rng)
        if not self.grouping:
            return context
        return self.grouping.with_view(context or Context(parent), rng)

    def _draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        return None

    def part_in(self, context: Context | None) -> Part:
        if not (self.grouping and context and context.view):
            return self._part_in(context)
        context, data = self.grouping.viewed(context, self.likelihood)
        part = copy.copy(self._part_in(context))
        part.data = data
        return part

    def _part_in(self, context: Context | None) -> Part:
        return self.part

    def fitter(self, count: int = 0) -> Fitter:
        """On so many rows, or else on those that the search judges by."""
        kind = GroupFitter if self.grouping else Fitter
        return kind(self, self.likelihood, count or self.data.judged)

    def simplified(self, tree: Node) -> Node | None:
        simple = super().simplified(tree)
        return absorbed(simple) if self.grouping else simple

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
        return starts + self._rough

    @cached_property
    def _rough(self) -> list[Node]:
        """A plane and a power law already tell much about how groups differ."""
        if not self.grouping:
            return []
        fitter, fits = self.fitter(), []
        _, plane, power_law, _ = self.plain_shapes()
        for shape in (plane, power_law):
            fits += optima(shape, fitter, self.clock, ROUGH_EFFORT)[:1] if shape.args else []
        return [fit.tree for fit in fits if not self.malformed(fit.tree)]

    @property
    def _typical(self) -> float:
        """Of the target of the part that islands evolve."""
        return np.median(self.part.rows(slice(SAMPLE_ROWS))[1])

    @np.errstate(all="ignore")
    def plain_shapes(self) -> list[Node]:
        """A constant, a plane, a power law and a parabola, all nearly flat and yet to be fitted."""
        part, level = self.part, self._typical or FAINT
        lines, squares, powers = [], [], []
        for column in part.varying.tolist()[:MOST_PLAIN]:
            x, unit = variable(column), np.abs(part.box[column]).max()
            lines.append(call("*", free(FAINT * level / unit), x))
            squares.append(chained("*", [free(FAINT * level / unit**2), x, x]))
            if part.box[column, 0] > 0:
                powers.append(call("pow", x, free(FAINT)))
        shapes = ("+", lines[:0]), ("+", lines), ("*", powers), ("+", lines + squares)
        trees = [part.whole(chained(op, [free(level), *args])) for op, args in shapes]
        return [self.simplified(tree) or trees[0] for tree in trees]

    def completions(self, tree: Node) -> list[Node]:
        if not (missing := self.constraints.missing(tree)):
            return []
        part = self.part_in(self.draw_context(tree, np.random.default_rng(0)))
        present, faint = part.within(tree), FAINT / 10
        level = np.median(np.abs(part.rows(slice(SAMPLE_ROWS))[1])) or self.data.spread
        lines, powers = [], []
        for column, ends in enumerate(part.box):
            if columns_in(part.whole(x := variable(column))) & missing:
                lines.append(call("*", free(faint * level / (np.abs(ends).max() or 1.0)), x))
                if ends[0] > 0:
                    powers.append(call("pow", x, free(faint)))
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
        """A shape must hold in every group."""
        limits, each = self.constraints, [tree]
        if limits.constants and not is_as_prescribed(tree):
            return "does not share its constants as the constraints ask"
        if self.grouping and shapes and (limits.points or limits.shapes):
            each = self.grouping.in_each(tree)
        for one in each if shapes else ():
            if self.anchors is not None and not passes_through(one, self.anchors, self.data.spread):
                return "does not obey " + " and ".join(repr(p.text) for p in limits.points)
        faults = (self._breach(one, shapes) for one in (each if limits.shapes else [tree]))
        return next(filter(None, faults), None)

    def _breach(self, tree: Node, shapes: bool) -> str | None:
        judged = self.unasked and self.data.seen <= JUDGED_ROWS
        if judged and has_narrow_side(tree, self._judged, self.unasked, LEAST_REGIME):
            return "switches for hardly a row"
        return super().breach(tree, shapes)

    def printed(self, tree: Node) -> Node:
        if not self.offsets.any():
            return tree
        # Offsets may cancel. They cannot merge with the other constants, which are symbols here.
        plain = _shifted(_numbered(tree), self.offsets)
        with suppress(Inexpressible):
            plain = min(plain, simplify(plain, self.operators), key=size)
        constants = dict(enumerate(leaves(tree), 1))
        return with_leaves(plain, lambda leaf: constants.get(_number_of(leaf), leaf))

    def from_printed(self, tree: Node) -> Node:
        if not self.offsets.any():
            return tree
        return self.simplified(tree := _shifted(tree, -self.offsets)) or tree

    def users_loss(self, loss: float) -> float:
        """From the mean over the dataset's rows."""
        return loss

    def users_rms(self, rms: float) -> float:
        return rms

    @property
    def unseen_rows(self) -> int:
        return self.data.unseen

    def positions(self, rows: list[int]) -> list[int]:
        """Of these rows of the dataset, among the user's."""
        return self.data.positions(np.array(rows, int)).tolist()

    def formula(self, tree: Node) -> Formula:
        columns = self.training.variables + self.training.basis
        return Formula(without_double_signs(self.printed(tree)), columns)

    def places(self, tree: Node) -> np.ndarray:
        """How each printed constant changes with each of the tree's, which may lose its sign."""
        constants, shown = leaves(tree), leaves(self.formula(_numbered(tree)).tree)
        places = np.zeros((len(constants), len(shown)))
        for j, leaf in enumerate(shown):
            if number := _number_of(leaf):
                places[number - 1, j] = 1 if leaf.value == constants[number - 1].value else -1
        return places

    def entry(self, finalist: Finalist) -> Entry:
        tree, known, entry = finalist.fit.tree, finalist.uncertainty, self._entry(finalist)
        if law := self.law_of(tree):
            entry = described(entry, known) if known and not entry.filling else entry
            entry = replace(entry, law=law.name)
        typical = entry.tree
        entry = self.grouping.entry(entry, finalist) if self.grouping else entry
        return with_intervals(entry, typical, self.places(tree), known) if known else entry

    def _entry(self, finalist: Finalist) -> Entry:
        fit, known, losses = finalist.fit, finalist.uncertainty, finalist.losses
        errors = np.array(known.standard_errors if known else [0.0] * len(leaves(fit.tree)))
        return Entry(
            formulas=(self.formula(fit.tree),),
            loss=self.users_loss(losses.loss),
            standard_errors=tuple(np.abs(errors @ self.places(fit.tree)).tolist()),
            unseen_loss=finalist.unseen_loss if self.unseen_rows else None,
            squared_error=self.users_loss(losses.squared_error),
            rms=self.users_rms(losses.rms),
            fitted=fit.parameters,
        )

    def rival(self, finalist: Finalist) -> Rival:
        fit, noise, known = finalist.fit, finalist.noise, finalist.uncertainty
        origin = 0.0 - float(self.offsets[-1])
        rival = Rival(
            formula=self.formula(fit.tree),
            probability=finalist.probability,
            opened=self.formula(known.opened if known else fit.tree),
            modes=(known.modes @ self.places(known.opened)).tolist() if known else [],
            freedom=self.likelihood.freedom(fit.residuals, fit.parameters),
            noise=replace(noise, outliers=self.positions(noise.outliers), origin=origin),
            guess=finalist.guess,
            rms=self.users_rms(finalist.losses.rms),
            leverage=finalist.leverage,
            description_length=fit.length,
        )
        return self.grouping.rival(rival, finalist) if self.grouping else rival


def _plus(node: Node, offset: float) -> Node:
    return call("+" if offset > 0 else "-", node, constant(abs(offset))) if offset else node


def _shifted(tree: Node, offsets: np.ndarray) -> Node:
    columns = [_plus(variable(j), offset) for j, offset in enumerate(offsets[:-1])]
    return _plus(substituted(tree, columns), -offsets[-1])


def _numbered(tree: Node) -> Node:
    """With each constant's place, from 1, as its tie. A zero stays what it is."""
    constants = enumerate(leaves(tree))
    return with_each_leaf(tree, {k: c.with_identity(tie=k + 1) for k, c in constants if c != ZERO})


def _number_of(leaf: Node) -> int:
    return leaf.parameter.tie if leaf.parameter else 0
