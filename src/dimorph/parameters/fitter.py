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
from dimorph.inference.fitting.least_squares import LeastSquares, mask_of
from dimorph.inference.fitting.shrinkage import LEAST_GROUPS, shrink
from dimorph.inference.importance_sampling import WorstRows
from dimorph.inference.likelihood.normal import Residuals, Weighting
from dimorph.kernels.workspace import workspace
from dimorph.parameters.by_group import differing, identity, in_group, is_as_prescribed
from dimorph.parameters.dataset import GroupedDataset
from dimorph.parameters.hierarchy import Linearization

ROUNDS = 5  # of choosing and refitting
STEPS, UNSEEN_STEPS = 4, 20  # of each refit
BRIEF = 6  # iterations
SMALL_OFFSET = 1e-3  # the start of a new one


def compile_kernel() -> None:
    Linearization(workspace(None), np.zeros((1, 2, 2)), np.ones((1, 1)), 1, 0.0).error(0)


class GroupFitter(Fitter):
    data: GroupedDataset

    def _pick(self, count: int, worst: WorstRows) -> None:
        super()._pick(count, worst)
        self.arrangements = {**self.arrangements} | {
            column: Arrangement.of(
                self.rows, self.data.groups(self.picks, column), total, self.space.anchors
            )
            for column, total in self.data.group_counts.items()
        }
        self.partitions = [c for c, rows in self.arrangements.items() if len(rows.present) > 1]

    def partitions_for(self, tree: Node) -> list[int]:
        """The tree's own, or else all that it could have. With several, it has no choice."""
        identities = [identity(leaf) for leaf in leaves(tree)]
        used = {c for i in identities for c in (i.partition, i.prescribed or SHARED)} - {SHARED}
        return [] if len(used) > 1 else [*used] or self.partitions

    def fit(
        self, tree: Node, iterations: int = 12, everything: bool = False, like: Fit | None = None
    ) -> Fit:
        """It also chooses which constants differ, unless it is brief and the tree has a choice."""
        is_brief = iterations <= BRIEF and differing(tree) and like
        if is_brief or not (iterations and self.partitions_for(tree)):
            return self.fit_as_it_is(tree, iterations, everything, like)
        tree = self.adapted(tree, like.residuals if like else None)
        fit = self.fit_as_it_is(tree, iterations, everything, like)
        assumed = Weighting(like.residuals.weighting.knee) if like else None
        if fit.residuals.weighting != assumed and fit.residuals.factors is not None:
            tree = self._regrouped(fit.tree, fit.residuals.factors)  # now the noise is known
            if _pattern(tree) != _pattern(fit.tree):
                other = self.fit_as_it_is(tree, iterations, like=fit)
                return other if other.length < fit.length else fit
        return fit

    @np.errstate(all="ignore")
    def fit_as_it_is(
        self, tree: Node, iterations: int = 12, everything: bool = False, like: Fit | None = None
    ) -> Fit:
        fit = super().fit(tree, iterations, everything, like)
        return fit._replace(form=f"{fit.form.partition(' by ')[0]} by {_pattern(fit.tree)}")

    def adapted(self, tree: Node, like: Residuals | None = None) -> Node:
        """With the constants that differ. No row is left out, or a whole group could be."""
        if not self.partitions_for(tree):
            return tree
        knee = (like or self.solve(self.problem(tree), 0)).weighting.knee
        y, weights = self.rows.target, self.rows.weights
        factors = self.likelihood.working(y, None, weights**2)[1] / np.hypot(1, y / knee)
        return self._regrouped(tree, factors * (weights.max() / factors.max()))

    def _regrouped(self, tree: Node, factors: np.ndarray) -> Node:
        scaled, gains = self._scaled(tree), []
        with np.errstate(all="ignore"):
            for column in self.partitions_for(tree):
                problem = self.problem(scaled or tree, partition=column)
                if problem.is_too_large or not len(problem.free):
                    return tree
                gains.append((self._choose(problem, factors), problem))
        gain, problem = max(gains, key=lambda pair: pair[0])
        if not (gain > 0 or problem.differs.any()) or not np.isfinite(problem.constants).all():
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

    def _choose(self, problem: LeastSquares, factors: np.ndarray) -> float:
        """Stepwise selection and refitting, in turn. Gives the gain in nats."""
        total, floor = 0.0, self.data.rounding * float(np.sum((factors * self.data.spread) ** 2))
        # Groups that the search never saw start from typical values, and need more steps.
        rows, steps = (
            int(np.count_nonzero(factors)),
            UNSEEN_STEPS if self.count > self.data.seen else STEPS,
        )
        met: set[int] = set()
        prescribed = [identity(leaf).prescribed for leaf in problem.leaves]
        undecided = [1 << k for k, partition in enumerate(prescribed) if partition is None]
        if any(required := [partition not in (None, SHARED) for partition in prescribed]):
            problem.choose(problem.differs | required)
        for turn in range(ROUNDS):
            weights = self.likelihood.linearize(problem, factors)
            if not problem.solve(steps if turn or problem.differs.any() else 0, weights) < math.inf:
                return -math.inf
            before = mask_of(problem.differs)
            near = Linearization(problem.work, problem.grams, problem.table, rows, floor)
            mask, gain = near.best(before, undecided)
            # A linearization may promise too much for a step back, which then is undone.
            if mask == before or (mask in met and mask.bit_count() <= before.bit_count()):
                break
            met.add(before)
            total += gain
            problem.choose(mask >> np.arange(len(problem.differs)) & 1 > 0)
        return total

    @np.errstate(all="ignore")
    def finished(self, fit: Fit) -> Fit:
        """With the groups' values shrunk. Who writes the whole form expects its best fit."""
        problem = self.problem((fit := super().finished(fit)).tree)
        is_open = problem.differs.any() and not (problem.is_crossed or self.space.is_curve_fit)
        if not is_open or len(problem.slots) < LEAST_GROUPS or fit.error <= self.data.rounding:
            return fit
        if any(identity(leaf).width for leaf in problem.leaves):
            return fit
        widths = shrink(problem, self.likelihood.precision(problem, fit.parameters))
        for place, width in zip(problem.free, widths.tolist(), strict=True):
            if width:
                problem.nodes[place] = problem.nodes[place].with_identity(width=width)
        shrunk = self.fit_as_it_is(problem.tree(), 0)
        return fit._replace(tree=shrunk.tree) if shrunk.length < math.inf else fit

    def variants(self, fit: Fit) -> Iterator[Fit]:
        if not self.partitions_for(fit.tree) or not fit.length < math.inf:
            return
        for tree in self.choices(fit.tree):
            yield self.fit_as_it_is(tree, like=fit)
        for tree in self._widenings(fit.tree):
            trial = self.space.simplified(self.adapted(tree, fit.residuals))
            if trial and _pattern(trial) != _pattern(fit.tree):
                yield round_constants(self.fit(trial, like=fit), self)

    def choices(self, tree: Node) -> Iterator[Node]:
        """With one constant more or one fewer that differs, and by the other partitions."""
        return filter(is_as_prescribed, self._choices(tree))

    def _choices(self, tree: Node) -> Iterator[Node]:
        differs = self.problem(tree).differs
        for column in self.partitions:
            is_new = column not in self.partitions_for(tree)
            for choice in [differs] if is_new else differs ^ np.eye(len(differs), dtype=bool):
                problem = self.problem(in_group(tree) if is_new else tree, partition=column)
                problem.choose(choice)
                yield problem.tree()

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
