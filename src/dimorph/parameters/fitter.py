"""Finds, as it fits a formula, which of its constants differ by group."""

import math
from collections.abc import Iterator

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, call, free, leaves
from dimorph.formula.tree import factors as factors_of
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.arrangement import Arrangement
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import GroupPopulation, units_of
from dimorph.inference.importance_sampling import WorstRows
from dimorph.inference.likelihood.normal import Residuals, Weighting
from dimorph.kernels.workspace import workspace
from dimorph.parameters.by_group import differing, identity, in_group, is_as_prescribed
from dimorph.parameters.dataset import GroupedDataset
from dimorph.parameters.hierarchy import Linearization

ROUNDS = 5  # of choosing and refitting, or of shrinking and refitting
STEPS, UNSEEN_STEPS = 4, 20  # of each refit
BRIEF = 6  # iterations
LEAST_GROUPS = 4  # fewer say too little of a population's width
SMALL_OFFSET = 1e-3  # the start of a new one


def compile_kernel() -> None:
    Linearization(workspace(None), np.zeros((1, 2, 2)), np.ones((1, 1)), 1, 0.0).error(0)


class GroupFitter(Fitter):
    data: GroupedDataset

    def _pick(self, count: int, worst: WorstRows) -> None:
        super()._pick(count, worst)
        self.arrangements = dict(self.arrangements)  # since a copy of this fitter shares it
        for column, total in self.data.group_counts.items():
            codes = self.data.groups(self.picks, column)
            self.arrangements[column] = Arrangement.of(self.rows, codes, total, self.space.anchors)
        self.partitions = [c for c, rows in self.arrangements.items() if len(rows.present) > 1]

    def partitions_for(self, tree: Node) -> list[int]:
        """The tree's own, or else all that it could have. With several, it has no choice."""
        identities = [identity(leaf) for leaf in leaves(tree)]
        used = {c for i in identities for c in (i.partition, i.prescribed or SHARED)} - {SHARED}
        return [] if len(used) > 1 else [*used] or self.partitions

    def fit(self, tree: Node, iterations: int = 12, like: Fit | None = None) -> Fit:
        """It also chooses which constants differ, unless it is brief and the tree has a choice."""
        is_brief = iterations <= BRIEF and differing(tree) and like
        if is_brief or not (iterations and self.partitions_for(tree)):
            return super().fit(tree, iterations, like)
        fit = super().fit(self.adapted(tree, like.residuals if like else None), iterations, like)
        assumed = Weighting(like.residuals.weighting.knee) if like else None
        if fit.residuals.weighting != assumed and fit.residuals.factors is not None:
            tree = self._regrouped(fit.tree, fit.residuals.factors)  # now the noise is known
            if _pattern(tree) != _pattern(fit.tree):
                return min(fit, super().fit(tree, iterations, fit), key=lambda fit: fit.length)
        return fit

    def adapted(self, tree: Node, like: Residuals | None = None) -> Node:
        """With the constants that differ. No row is left out, or a whole group could be."""
        if not self.partitions_for(tree):
            return tree
        knee = (like or self.solve(self.problem(tree), 0)).weighting.knee
        y, weights = self.rows.target, self.rows.weights
        factors = self.likelihood.working(y, None, weights**2)[1] / np.hypot(1, y / knee)
        return self._regrouped(tree, factors * (weights.max() / factors.max()))

    @np.errstate(all="ignore")
    def _regrouped(self, tree: Node, factors: np.ndarray) -> Node:
        scaled = self._scaled(tree)
        problems = [self.problem(scaled or tree, column) for column in self.partitions_for(tree)]
        if problems[0].is_too_large or not problems[0].leaves:
            return tree
        choices = [self._chosen(problem, factors) for problem in problems]
        gain, problem = max(choices, key=lambda pair: pair[0])
        if not (gain > 0 or problem.differing) or not np.isfinite(problem.constants).all():
            return tree
        before, tree = {*_pattern(scaled or tree)}, problem.tree()
        now_shared = before - {*_pattern(tree)}  # and may merge with others
        tree = tree.args[1] if scaled and not tree.args[0].differs else tree
        return (self.space.simplified(tree) or tree) if now_shared else tree

    def _scaled(self, tree: Node) -> Node | None:
        """With an overall factor, if it has none: that is what differs most often."""
        if any(base.is_free for base, _ in factors_of(tree)):
            return None
        scaled = call("*", free(1), tree)
        is_evolved_whole = [branch for branch, _ in self.space.branches(tree)] == [tree]
        return scaled if is_evolved_whole and tree.args else None

    def _chosen(self, problem: LeastSquares, factors: np.ndarray) -> tuple[float, LeastSquares]:
        """By stepwise selection and refitting, in turn. With the gain in nats."""
        total, floor = 0.0, self.data.rounding * float(np.sum((factors * self.data.spread) ** 2))
        # Groups that the search never saw start from typical values, and need more steps.
        steps = UNSEEN_STEPS if self.count > self.data.seen else STEPS
        prescribed = [identity(leaf).prescribed for leaf in problem.leaves]
        undecided = [1 << k for k, partition in enumerate(prescribed) if partition is None]
        wanted = problem.differs | [partition not in (None, SHARED) for partition in prescribed]
        met: set[int] = set()
        for turn in range(ROUNDS):
            if (wanted != problem.differs).any():
                problem = self.problem(problem.regrouped(wanted), *problem.partitions)
            weights, before = self.likelihood.linearize(problem, factors), problem.differing
            if not problem.solve(steps if turn or before else 0, weights) < math.inf:
                return -math.inf, problem
            rows = int(np.count_nonzero(factors))
            near = Linearization(problem.work, problem.grams, problem.table, rows, floor)
            mask, gain = near.best(before, undecided)
            # A linearization may promise too much for a step back, which then is undone.
            if mask == before or (mask in met and mask.bit_count() <= before.bit_count()):
                break
            met.add(before)
            total, wanted = total + gain, mask >> np.arange(len(wanted)) & 1 > 0
        return total, problem

    @np.errstate(all="ignore")
    def finished(self, fit: Fit) -> Fit:
        """With each group's values at their posterior mode, so that a small one borrows.

        Who writes the whole form expects its best fit instead.
        """
        problem = self.problem((fit := super().finished(fit)).tree)
        is_open = problem.differing and not (problem.is_crossed or self.space.is_curve_fit)
        if not is_open or len(problem.slots) < LEAST_GROUPS or fit.error <= self.data.rounding:
            return fit
        unit, differs = self.likelihood.precision(problem, fit.parameters), problem.differs
        if not unit or any(identity(leaf).width for leaf in problem.leaves):
            return fit
        variances = GroupPopulation(
            problem.grams[:, :-1, :-1] * unit, problem.table, differs
        ).variances
        for _ in range(ROUNDS):
            grams, slots = problem.grams * unit, problem.slots[:, differs]
            population = GroupPopulation(grams[:, :-1, :-1], problem.table, differs)
            steps = population.steps(grams[:, :-1, -1][:, differs], variances)
            problem.constants[slots] += steps * units_of(problem.constants[slots])
            with problem.holding(slots):
                problem.solve(STEPS, problem.factors)
            problem.solve(0, problem.factors)  # for the slopes in what was held
        for k, variance in zip(problem.group_slots, variances, strict=True):
            problem.leaves[k] = problem.leaves[k].with_identity(width=math.sqrt(variance))
        shrunk = problem.tree()
        return fit._replace(tree=shrunk) if super().fit(shrunk, 0).length < math.inf else fit

    def variants(self, fit: Fit) -> Iterator[Fit]:
        if not self.partitions_for(fit.tree) or not fit.length < math.inf:
            return
        for tree in self.choices(fit.tree):
            yield super().fit(tree, like=fit)
        for tree in self._widenings(fit.tree):
            trial = self.space.simplified(self.adapted(tree, fit.residuals))
            if trial and _pattern(trial) != _pattern(fit.tree):
                yield round_constants(self.fit(trial, like=fit), self)

    def choices(self, tree: Node) -> Iterator[Node]:
        """With one constant more or one fewer that differs, and by the other partitions."""
        differs, trees = self.problem(tree).differs, list[Node]()
        for column in self.partitions:
            if column in self.partitions_for(tree):
                flips = differs ^ np.eye(len(differs), dtype=bool)
                trees += map(self.problem(tree, column).regrouped, flips)
            else:
                trees.append(self.problem(in_group(tree), column).regrouped(differs))
        return filter(is_as_prescribed, trees)

    def _widenings(self, tree: Node) -> Iterator[Node]:
        """With a new constant that differs: a factor, an offset, or one that had been rounded."""
        for column in self.partitions_for(tree):
            count = self.arrangements[column].total
            one, zero = (free(v).in_groups([v] * count, column) for v in (1.0, SMALL_OFFSET))
            for branch, whole in self.space.branches(tree):
                around = call("+", branch, zero), call("*", one, branch)
                wider = map(whole, (*around, *_within(branch, one, zero)))
                yield from (other for other in wider if not self.space.malformed(other))


def _within(node: Node, one: Node, zero: Node) -> Iterator[Node]:
    """Beside each variable, or on a pure number. Elsewhere it would merge with another."""
    for k, arg in enumerate(node.args):
        others = list(_within(arg, one, zero))
        if arg.op == VARIABLE:
            others.append(call("+", arg, zero))
        is_pure = arg.op == CONSTANT and not arg.parameter
        if is_pure or (arg.op == VARIABLE and node.op not in "*/"):
            others.append(call("*", one, arg))
        for other in others:
            yield node.with_arg(k, other)


def _pattern(tree: Node) -> list[tuple[int, int]]:
    """Which constants differ, and by which partition."""
    return [(k, identity(leaf).partition) for k, leaf in enumerate(leaves(tree)) if leaf.differs]
