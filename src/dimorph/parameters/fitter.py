"""Finds, as it fits a formula, which of its constants differ by group.

A choice is a mask, with a bit for each parameter that differs. One fit predicts all the others.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from dimorph.formula.parameter import SHARED
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, call, free, leaves
from dimorph.formula.tree import factors as factors_of
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import ITERATIONS, Fit, Fitter
from dimorph.inference.fitting.errors import DISTINCT_IN_GRAM, INVOLVED, normalized
from dimorph.inference.fitting.layout import Arrangement, mask_of
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import PRICE, GroupPopulation, units_of
from dimorph.inference.likelihood.normal import Weighting
from dimorph.inference.scores import WorstRows
from dimorph.kernels.lsq.levenberg_marquardt import promised_error
from dimorph.kernels.workspace import workspace
from dimorph.parameters.by_group import differing, in_group, is_as_prescribed
from dimorph.parameters.dataset import GroupedDataset

ROUNDS = 5  # of choosing and refitting, or of shrinking and refitting
STEPS, UNSEEN_STEPS = 4, 20  # of each refit
BRIEF = 6  # iterations
LEAST_GROUPS = 4  # fewer say too little of a population's width
SETTLED = 1e-5  # a smaller relative step ends the shrinking
SMALL_OFFSET = 1e-3  # the start of a new one

MOST_ADDED = 2  # on one linearization
SWAP_PRICE = 0.5  # nats, which keeps two equal choices from taking turns
PRECISION = 1e-8  # of a prediction, as a share of the error that it starts from


class Linearization:
    """How well every other choice would fit, if the formula were linear in its parameters."""

    def __init__(
        self, work: np.ndarray, grams: np.ndarray, table: np.ndarray, rows: int, floor: float
    ) -> None:
        """Takes each group's Gram matrix of the slopes and, last, the errors.

        `table` has a row of parameters for each group. `floor` is an exact fit's sum of squares.
        """
        groups, count = table.shape
        units = units_of(table)
        medians = np.sort(table, axis=0)[groups // 2]
        # The slopes in common units, and the errors as if every group had the median values.
        change = np.zeros(grams.shape)
        change[:, range(count), range(count)] = units.max(axis=0) / units
        change[:, :, count] = np.c_[(table - medians) / units, np.ones(groups)]
        self._work, self._grams = work, np.ascontiguousarray(change.mT @ grams @ change)
        self._known: dict[int, float] = {}  # each choice's sum of squares
        self.count, self.freedom, self.between_freedom = count, rows - count, groups - 1
        self.floor = floor + PRECISION * float(self._grams[:, count, count].sum())
        # The masks of parameters that can change together to no effect, as in a*(b*x + c).
        sizes, directions = np.linalg.eigh(normalized(grams[:, :-1, :-1].sum(axis=0))[0])
        blind = directions.T[sizes < DISTINCT_IN_GRAM**2]
        self._redundant = [mask_of(np.abs(direction) > INVOLVED) for direction in blind]

    def error(self, mask: int) -> float:
        """Returns the sum of squares under this choice."""
        if mask not in self._known:
            # One shared member of each redundant set is held. Else their common change, which is
            # none, could stand for the differences between groups.
            held = 0
            for members in self._redundant:
                shared = members & ~(mask | held)
                held |= shared & -shared  # its lowest bit
            error = promised_error(self._work, self._grams, np.empty_like(self._grams), mask, ~held)
            self._known[mask] = max(self.floor, error)
        return self._known[mask]

    def _within_freedom(self, mask: int) -> int:
        """Returns the degrees of freedom that this choice leaves within the groups."""
        return self.freedom - self.between_freedom * mask.bit_count()

    def gain(self, without: int, mask: int) -> float:
        """Returns the log Bayes factor for one more parameter that differs.

        It is the likelihood ratio for a random effect in a balanced one-way analysis of variance,
        from the mean squares between and within groups (Searle, Casella and McCulloch 1992).
        """
        if (within_freedom := self._within_freedom(mask)) < 2:
            return -math.inf
        between = (self.error(without) - self.error(mask)) / self.between_freedom
        within = self.error(mask) / within_freedom
        if not between > within:
            return -PRICE
        pooled = self.error(without) / self._within_freedom(without)
        # Twice the log ratio is Σ freedom*log(pooled/mean square), over within and between.
        deviance = within_freedom * math.log(pooled / within)
        deviance += self.between_freedom * math.log(pooled / between)
        return deviance / 2 - PRICE

    def best(self, mask: int, bits: list[int]) -> tuple[int, float]:
        """Adds, drops and swaps these bits while that pays. Returns the choice and the gain."""
        most, total = mask.bit_count() + MOST_ADDED, 0.0
        for _ in range(self.count + 2):
            inside = [bit for bit in bits if mask & bit]
            outside = [bit for bit in bits if not mask & bit]
            # A step is its gain in nats, and the choice that it leads to.
            steps = [(-self.gain(mask ^ bit, mask), mask ^ bit) for bit in reversed(inside)]
            if mask.bit_count() < most:
                steps += [(self.gain(mask, mask | bit), mask | bit) for bit in outside]
            for old, new in product(inside, outside):
                swap = mask ^ old ^ new
                ratio = self.error(mask) / self.error(swap)
                gain = max(self._within_freedom(mask), 1) / 2 * math.log(ratio)
                steps.append((gain - SWAP_PRICE, swap))
            # Of equal choices the first parameter wins, which is the nearest to the root.
            gain, chosen = max(steps, key=lambda step: round(step[0], 2), default=(0.0, mask))
            if not gain > 0:
                break
            mask, total = chosen, total + gain
        return mask, total


def compile_kernel() -> None:
    """Loads the kernel of the stepwise selection, so that no clock need run meanwhile."""
    Linearization(workspace(None), np.zeros((1, 2, 2)), np.ones((1, 1)), 1, 0.0).error(0)


class GroupFitter(Fitter):
    """A fitter for rows that belong to groups, in one partition or in several."""

    data: GroupedDataset

    def _pick(self, count: int, worst: WorstRows) -> None:
        super()._pick(count, worst)
        for column, total in self.data.group_counts.items():
            codes = self.data.groups(self.picks, column)
            arrangement = Arrangement.of(self.rows, codes, self.space.anchors)
            self.arrangements[column] = arrangement._replace(total=total)
        self.partitions = [c for c, rows in self.arrangements.items() if len(rows.present) > 1]
        self._has_new_groups = self.count > self.data.seen  # that the search never saw

    def partitions_for(self, tree: Node) -> list[int]:
        """Returns the tree's own partition, or else all. A tree with several has no choice."""
        identities = [leaf.identity for leaf in leaves(tree)]
        used = {i.partition for i in identities} | {i.prescribed or SHARED for i in identities}
        used.discard(SHARED)
        return [] if len(used) > 1 else [*used] or self.partitions

    def fit(self, tree: Node, iterations: int = ITERATIONS, like: Fit | None = None) -> Fit:
        """Returns the fit, and chooses which constants differ.

        A brief fit keeps the choice that the tree has, unless there are new groups.
        """
        keeps_choice = iterations <= BRIEF and differing(tree) and not self._has_new_groups
        if keeps_choice or not (iterations and self.partitions_for(tree)):
            return super().fit(tree, iterations, like)
        fit = super().fit(self.adapted(tree, like), iterations, like)
        assumed = Weighting(like.residuals.weighting.knee) if like else None
        if fit.residuals.weighting != assumed and fit.residuals.factors is not None:
            tree = self._regrouped(fit.tree, fit.residuals.factors)  # now the noise is known
            if _pattern(tree) != _pattern(fit.tree):
                return min(fit, super().fit(tree, iterations, fit), key=lambda fit: fit.length)
        return fit

    def adapted(self, tree: Node, like: Fit | None = None) -> Node:
        """Returns the tree with the best choice of the constants that differ.

        No row is left out as an outlier, or a whole group could be.
        """
        if not self.partitions_for(tree):
            return tree
        knee = (like.residuals if like else self.solve(self.problem(tree), 0)).weighting.knee
        _, y, weights, _ = self.rows
        # Above the knee the noise is relative, so a row's factor falls as 1/√(1 + (y/knee)²).
        factors = self.likelihood.working(y, None, weights**2)[1] / np.hypot(1, y / knee)
        return self._regrouped(tree, factors * (weights.max() / factors.max()))

    def _regrouped(self, tree: Node, factors: np.ndarray) -> Node:
        """Returns the tree with the best choice in any partition, under these factors."""
        scaled = self._scaled(tree)
        problems = [self.problem(scaled, column) for column in self.partitions_for(tree)]
        if problems[0].is_too_large or not problems[0].leaves:
            return tree
        choices = [self._chosen(problem, factors) for problem in problems]
        gain, problem = max(choices, key=lambda choice: choice[0])
        if not (gain > 0 or problem.differing) or not np.isfinite(problem.constants).all():
            return tree
        chosen = problem.tree()
        may_merge = _pattern(scaled) - _pattern(chosen)  # the constants that have become shared
        if scaled is not tree and not chosen.args[0].differs:  # the added factor was not needed
            chosen = chosen.args[1]
        return (self.space.simplified(chosen) or chosen) if may_merge else chosen

    def _scaled(self, tree: Node) -> Node:
        """Adds an overall factor if the tree has none, since that is what differs most often."""
        has_factor = any(base.is_free for base, _ in factors_of(tree))
        is_evolved_whole = [branch for branch, _ in self.space.branches(tree)] == [tree]
        may_scale = is_evolved_whole and tree.args and not has_factor
        return call("*", free(1), tree) if may_scale else tree

    def _chosen(self, problem: LeastSquares, factors: np.ndarray) -> tuple[float, LeastSquares]:
        """Selects stepwise and refits in turn. Returns the gain in nats, and the last problem."""
        floor = self.data.rounding * np.sum((factors * self.data.spread) ** 2)
        rows = int(np.count_nonzero(factors))
        # New groups start from typical values, and so need more steps.
        steps = UNSEEN_STEPS if self._has_new_groups else STEPS
        prescribed = [leaf.identity.prescribed for leaf in problem.leaves]
        undecided = [1 << k for k, partition in enumerate(prescribed) if partition is None]
        wanted = problem.differs | [partition not in (None, SHARED) for partition in prescribed]
        total, visited = 0.0, set[int]()
        for turn in range(ROUNDS):
            if (wanted != problem.differs).any():
                problem = self.problem(problem.regrouped(wanted), *problem.partitions)
            weights, before = self.likelihood.linearize(problem, factors), problem.differing
            if not problem.solve(steps if turn or before else 0, weights) < math.inf:
                return -math.inf, problem
            linearized = Linearization(problem.work, problem.grams, problem.table, rows, floor)
            mask, gain = linearized.best(before, undecided)
            # A linearization may promise too much for a step back, which then is undone.
            if mask == before or (mask in visited and mask.bit_count() <= before.bit_count()):
                break
            visited.add(before)
            total += gain
            wanted = np.array([mask >> k & 1 for k in range(len(wanted))], bool)
        return total, problem

    def finished(self, fit: Fit) -> Fit:
        """Moves each group's values to their posterior mode, so that a small group borrows.

        A user who writes the whole form expects its best fit, and gets that instead.
        """
        fit = super().finished(fit)
        problem = self.problem(fit.tree)
        stays = fit.error <= self.data.rounding or self.space.is_curve_fit
        if stays or len(problem.slots) < LEAST_GROUPS or problem.is_off_optimum:
            return fit
        if not (precision := self.likelihood.precision(problem, fit.parameters)):
            return fit
        differs, slots = problem.differs, problem.slots[:, problem.differs]

        # A Gram matrix's last row and column are the errors. Times the precision, the rest is the
        # information, and the last column is the log-likelihood's slope.
        def population() -> GroupPopulation:
            return GroupPopulation(problem.grams[:, :-1, :-1] * precision, problem.table, differs)

        variances = population().variances
        for _ in range(ROUNDS):
            steps = population().steps(problem.grams[:, :-1, -1][:, differs] * precision, variances)
            if np.abs(steps).max() < SETTLED:
                break
            problem.constants[slots] += steps * units_of(problem.constants[slots])
            with problem.holding(slots):
                problem.solve(STEPS, problem.factors)
            problem.solve(0, problem.factors)  # for the slopes in what was held
        for k, variance in zip(problem.group_slots, variances, strict=True):
            problem.leaves[k] = problem.leaves[k].with_identity(width=math.sqrt(variance))
        shrunk = problem.tree()
        return fit._replace(tree=shrunk) if self.fit(shrunk, 0).length < math.inf else fit

    def variants(self, fit: Fit) -> Iterator[Fit]:
        """Yields fits with other choices of the constants that differ, and with new ones."""
        if not self.partitions_for(fit.tree) or not fit.length < math.inf:
            return
        for tree in self.choices(fit.tree):
            yield super().fit(tree, like=fit)
        for tree in self._widenings(fit.tree):
            trial = self.space.simplified(self.adapted(tree, fit))
            if trial and _pattern(trial) != _pattern(fit.tree):
                yield round_constants(self.fit(trial, like=fit), self)

    def choices(self, tree: Node) -> Iterator[Node]:
        """Yields trees with one constant more or fewer that differs, and by other partitions."""
        differs, trees = self.problem(tree).differs, list[Node]()
        for column in self.partitions:
            if column in self.partitions_for(tree):
                flips = differs ^ np.eye(len(differs), dtype=bool)  # row k flips constant k
                trees += map(self.problem(tree, column).regrouped, flips)
            else:
                trees.append(self.problem(in_group(tree), column).regrouped(differs))
        return filter(is_as_prescribed, trees)

    def _widenings(self, tree: Node) -> Iterator[Node]:
        """Yields trees with a new factor or offset that differs by group."""
        for column in self.partitions_for(tree):
            count = self.arrangements[column].total
            one = free(1).in_groups([1] * count, column)
            zero = one.in_groups([SMALL_OFFSET] * count, column)
            for branch, whole in self.space.branches(tree):
                around = call("+", branch, zero), call("*", one, branch)
                wider = map(whole, (*around, *_within(branch, one, zero)))
                yield from (other for other in wider if not self.space.malformed(other))


def _within(node: Node, one: Node, zero: Node) -> Iterator[Node]:
    """Yields the branch with the factor `one` or the offset `zero` at a variable or a pure number.

    Elsewhere it would merge with another constant.
    """
    for k, arg in enumerate(node.args):
        others = list(_within(arg, one, zero))
        if arg.op == VARIABLE:
            others.append(call("+", arg, zero))
        is_pure = arg.op == CONSTANT and not arg.parameter
        if is_pure or (arg.op == VARIABLE and node.op not in "*/"):
            others.append(call("*", one, arg))
        for other in others:
            yield node.with_arg(k, other)


def _pattern(tree: Node) -> set[tuple[int, int]]:
    """Returns the place of each constant that differs, with its partition."""
    return {(k, leaf.identity.partition) for k, leaf in enumerate(leaves(tree)) if leaf.differs}
