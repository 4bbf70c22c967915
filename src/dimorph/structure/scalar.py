"""One formula for one target. Every other structure is a variation on this."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dimorph.constraints.structural import MOST_ANCHORS, NO_CONSTRAINTS, Constraints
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
from dimorph.inference.evidence import Fitter
from dimorph.inference.fitting.least_squares import compile_kernels
from dimorph.inference.likelihood.choice import is_squared, likelihood_for
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.inference.space import Space
from dimorph.model.basis_rows import Stacked, stack
from dimorph.options import LOG_ODDS, Options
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
FAINTER = 0.001  # likewise, beside a formula that already fits
SAMPLE_ROWS = 1000  # that tell the target's typical size
MOST_PLAIN = 8  # variables of a plain shape
FEW_ROWS = 20  # on which any steep curve looks like a step
DISGUISE = 15.0  # nats, for a step that is written with tanh: its steepness costs next to nothing
LEAST_REGIME = 3  # rows: fewer are likelier to be bad readings
LONGEST_SUM = 300  # nodes: a plane in 62 variables has as many constants as one fit can take


class Structure(Space):
    """The user's problem as a space of formulas, with the part that islands evolve."""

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
        if self.units:
            self.training = replace(self.training, units=self.units.names)
        self.taken_names = {*problem.columns, *problem.labels}  # no new constant may get these
        self.kind = problem.basis.kind if problem.basis else "table"  # of the model
        self.tolerance = options.tolerance
        self.loss = "relative" if options.tolerance else options.loss
        self.settings = resolve_settings(options.settings)
        if not self.settings.links:  # the paper knows only least squares
            if problem.basis or options.template:
                raise InputError("without links, as in the presets, there is no template or basis")
            if not is_squared(self.loss):
                raise InputError("without links, as in the presets, there is only mse")
            self.loss = "mse"
        if problem.basis and constraints.shapes:
            raise InputError("a basis fit takes limits on structure, but none on shape")

        self.gene_operators = in_genes(operators)  # writing the whole model may take more
        # Kinks, such as min, max and abs, may be tried unasked if the user chose no operators.
        self.takes_kinks = bool(self.settings.links) and not (options.operators or problem.basis)
        self.has_default_operators = self.takes_kinks and {*operators} == {*DEFAULT_OPERATORS}
        self.unasked = [op for op in SWITCHES if self.takes_kinks and op not in operators]

        data, max_size = self._dataset(problem, threads), options.max_size or DEFAULT_MAX_SIZE
        super().__init__(data, (*operators, *self.unasked), max_size, constraints)
        if options.max_size is None and constraints.max_size is None:
            self.longest_sum = LONGEST_SUM
        if "sigma" in problem.source and problem.weights is not None:
            self.precision = float(problem.weights.sum())
        self.is_scalar = not problem.basis and self.loss != LOG_ODDS
        self.unseen_rows = 0 if problem.basis else data.unseen  # it saw other rows of each point
        self._shift_limits()

    def _dataset(self, problem: Problem, threads: int) -> Dataset:
        """Lays the problem out as rows: one for each component, with offsets and groups' codes."""
        # A table's rows stay as they are: the loss has the scale 1 and no offset.
        self.rows = Stacked(problem.X, problem.y, problem.weights, 1.0, 0.0, slice(None))  # type: ignore[arg-type]
        if problem.basis:
            self.rows = stack(*self.rows[:3], problem.basis, is_squared(self.loss))
        X, y, weights = self.rows[:3]
        self.elements = range(len(problem.variables), X.shape[1])
        self.offsets = self._offsets()
        if self.offsets[:-1].any():  # else a large X is not copied
            X = X + self.offsets[:-1]
        if self.offsets[-1]:
            y = y + self.offsets[-1]
        partitions = partitions_of(problem) if self.settings.links else {}
        self.partitions = dict(enumerate(partitions, X.shape[1]))  # by the column of their codes
        if partitions:
            codes = [of_points[self.rows.points] for of_points in partitions.values()]
            return GroupedDataset(X, y, weights, threads, codes, problem.marks)
        return Dataset(X, y, weights, threads, problem.marks)

    def _shift_limits(self) -> None:
        """Moves the points at which limits hold or are checked into the dataset's columns."""
        offsets = self.offsets
        if points := self.constraints.points:
            samples = self.data.inputs(slice(MOST_ANCHORS)) - offsets[:-1, None]
            anchors = np.hstack([point.anchors(samples) for point in points])
            self.anchors = anchors + offsets[:, None]
        if checks := self.checks:
            # A check is a*f(p) + b*f(q) + c >= 0, so c makes up for the target's offset in f.
            c = checks.c - (checks.a + checks.b) * offsets[-1]
            self.checks = checks._replace(points=checks.points + offsets[:-1, None, None], c=c)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None, **options: Any) -> Self:
        """Makes a structure for bare arrays."""
        given = Options(**options)
        return cls(Problem.of(X, y, weights), given, resolve_operators(given.operators))

    def _offsets(self) -> np.ndarray:
        """Returns what the dataset adds to each column, and last to the target."""
        if self.settings.links and self.is_plain:
            return np.r_[offsets_of(self.training.ranges), 0.0]
        return np.zeros(self.rows.X.shape[1] + 1)

    @cached_property
    def likelihood(self) -> Likelihood:
        return likelihood_for(self.loss, self)

    @cached_property
    def part(self) -> Part:
        """Gives the part that islands evolve, where no context says otherwise."""
        return Part(self)

    def compile(self) -> None:
        """Compiles all kernels that its fits need, before the clock starts."""
        self.likelihood  # noqa: B018, since it may compile the user's loss
        compile_kernels()
        if self.partitions:
            compile_kernel()

    def draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        """Draws the rest of the model for a new island, or None if all evolve the same part."""
        context = self._draw_context(parent, rng)
        if not differing(parent):
            return context
        return (context or Context(parent))._replace(view=draw_view(self.data, rng))

    # A template overrides this and `_part_in`, since it may have several functions to evolve.
    def _draw_context(self, parent: Node, rng: np.random.Generator) -> Context | None:
        return None

    def part_in(self, context: Context | None) -> Part:
        """Returns the part that an island evolves in this context, with its view of the rows."""
        part = self._part_in(context)
        if context and context.view:
            part = copy.copy(part)
            part.data = as_typical(self.data, context, self.likelihood)
        return part

    def _part_in(self, context: Context | None) -> Part:
        return self.part

    def fitter(self, count: int = 0) -> Fitter:
        """Returns a fitter on so many rows, or else on those that the search judges by."""
        kind = GroupFitter if self.partitions else Fitter
        return kind(self, self.likelihood, count or self.data.judged)

    def simplified(self, tree: Node) -> Node | None:
        simple = super().simplified(tree)
        return absorbed(simple) if self.partitions else simple

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """Gives the named laws, if the table is a curve in one variable without units."""
        is_wanted = self.settings.catalogue and self.settings.links and self.is_plain
        if not (is_wanted and len(self.varying) == 1 and self.is_scalar) or self.offsets.any():
            return None
        sample = Fitter(self, self.likelihood, min(self.data.seen, SAMPLED_ROWS))
        columns = self.training.variables + self.training.groups
        return Catalogue(sample, int(self.varying[0]), columns)

    # Returns the named law that the tree came from, if any.
    def law_of(self, tree: Node) -> Law | None:
        return law_of(tree) if self.catalogue and any(leaf.name for leaf in leaves(tree)) else None

    def simplest(self, centre: float) -> list[Node]:
        """Returns the formulas that a search starts with, for a target near `centre`."""
        starts = [constant(centre)]
        if self.constraints.shapes:
            starts.append(constant(self.constraints.nearest_constant(centre, self.data.spread)))
        return starts

    @property
    def _typical(self) -> float:
        """Gives the median target of the part that islands evolve."""
        return np.median(self.part.rows(slice(SAMPLE_ROWS))[1])

    def plain_shapes(self) -> list[Node]:
        """Returns a constant, a plane, a power law and a parabola, all nearly flat and unfitted."""
        part, level = self.part, self._typical or FAINT
        columns = part.varying[:MOST_PLAIN].tolist()
        lines, powers = part.faint_terms(columns, level, FAINT)
        # These reach 1, so a faint line times one of them is a square that is as faint.
        unit_lines, _ = part.faint_terms(columns, 1, 1)
        squares = [call("*", *pair) for pair in zip(lines, unit_lines, strict=True)]
        shapes = ("+", lines[:0]), ("+", lines), ("*", powers), ("+", lines + squares)
        trees = [part.whole(chained(op, [free(level), *args])) for op, args in shapes]
        return [self.simplified(tree) or trees[0] for tree in trees]

    def completions(self, tree: Node) -> list[Node]:
        """Returns the tree with faint terms, and with faint powers, of the variables that it lacks.

        Those are the ones that the constraints say it must use.
        """
        if not (missing := self.constraints.missing(tree)):
            return []
        part = self.part_in(self.draw_context(tree, np.random.default_rng(0)))
        _, target = part.rows(slice(SAMPLE_ROWS))
        level = np.median(np.abs(target)) or self.data.spread
        columns = [j for j in range(len(part.box)) if columns_in(part.whole(variable(j))) & missing]
        lines, powers = part.faint_terms(columns, level, FAINTER)
        present = part.within(tree)
        trees = [chained("+", [present, *lines])]
        if len(powers) == len(lines):
            trees.append(chained("*", [present, *powers]))
        return [*filter(None, (self.simplified(part.whole(tree)) for tree in trees))]

    def prior(self, tree: Node) -> tuple[float, str]:
        """Returns the cost and the name of a form. A named law has a cost of its own."""
        cost, form = super().prior(tree)
        if law := self.law_of(tree):
            return COMMON_COST if law.common else RARE_COST, law.name
        if "tanh" in form and "where" in self.operators and self.data.seen >= FEW_ROWS:
            cost += DISGUISE * hides_a_step(tree, self._judged)
        return cost, form

    @cached_property
    def _judged(self) -> np.ndarray:
        """Gives the inputs of the rows that formulas are judged on."""
        return self.data.inputs(slice(self.data.judged))

    def breach(self, tree: Node, shapes: bool = True) -> str | None:
        """Says which limit the tree breaks, if any. A shape or a point must hold in every group."""
        limits, each = self.constraints, [tree]
        if limits.constants and not is_as_prescribed(tree):
            return "does not share its constants as the constraints ask"
        if shapes and (limits.points or limits.shapes) and differing(tree):
            each = [*dict.fromkeys(in_group(tree, cell) for cell in self._cells)]
        return next(filter(None, (self._breach(one, shapes) for one in each)), None)

    @cached_property
    def _cells(self) -> list[dict[int, int]]:
        # Each combination of groups that occurs, as its group in each partition.
        return self.data.cells()

    def _breach(self, tree: Node, shapes: bool) -> str | None:
        """Says which limit the tree of one group breaks, if any."""
        judged = self.unasked and self.data.seen <= JUDGED_ROWS
        if judged and has_narrow_side(tree, self._judged, self.unasked, LEAST_REGIME):
            return "switches for hardly a row"
        return super().breach(tree, shapes)

    def printed(self, tree: Node) -> Node:
        """Writes a tree in the user's columns."""
        if self.elements and (parts := split(tree, self.elements)):  # one term for each
            return joined(parts, self.elements)
        return tidily_shifted(tree, self.offsets, self.operators) if self.offsets.any() else tree

    def from_printed(self, tree: Node) -> Node:
        """Writes a tree of the user's in the dataset's columns."""
        if not self.offsets.any():
            return tree
        tree = shifted(tree, -self.offsets)
        return self.simplified(tree) or tree

    def positions(self, rows: list[int]) -> list[int]:
        """Returns where these rows of the dataset stand among the user's rows or points."""
        places = self.data.positions(np.array(rows, int))
        return (np.unique(self.rows.points[places]) if self.elements else places).tolist()

    def units_in(self, printed: Node, constants: list[Node]) -> tuple[str, ...]:
        """Returns the units of these constants of a printed tree, if any carries one."""
        return ()

    def formula(self, tree: Node) -> Formula:
        return Formula(without_double_signs(self.printed(tree)), self.columns)
