"""The named laws in a search: each is fitted, and a result that is one of them gets its name."""

import math
from functools import cache

import numpy as np

from dimorph.formula.algebra.simplify import usable
from dimorph.formula.laws import Law, laws
from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    CONSTANT,
    Node,
    constant,
    free,
    held,
    leaves,
    operators_in,
    substituted,
    variable,
    with_leaves,
)
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.errors import inverse
from dimorph.kernels.lsq.levenberg_marquardt import THOROUGH
from dimorph.parameters.by_group import differing
from dimorph.parameters.multistart import Multistart, weightings

COMMON_COST, RARE_COST = 4.5, 8.0  # nats: the prior of a law, beside 3.4 for a straight line
SAMPLED_ROWS = 128
EFFORT = 0.03  # for each constant that is not linear
JUDGED = 16  # laws, of those that fit the sample best
MOST_ERROR = 0.5  # of a positive constant
SAME = 1e-18  # of the variance: a smaller difference between two formulas is only rounding


@cache
def _trees(column: int, taken: tuple[str, ...] = ()) -> list[tuple[Law, Node]]:
    """Returns each law with its tree in this column. No constant has one of the `taken` names."""
    trees = []
    for law in (law.written("x", taken) for law in laws().values()):
        form, names = parse(law.formula)
        # The law's own numbers are held, and each name but x becomes a constant to fit.
        form = with_leaves(form, lambda leaf: held(leaf.value) if leaf.op == CONSTANT else leaf)
        meanings = [free(1, name=n, low=0.0 if n in law.positive else -math.inf) for n in names]
        meanings[names.index("x")] = variable(column)
        trees.append((law, substituted(form, meanings)))
    return trees


def _outline(tree: Node) -> Node:
    """Returns the tree with its variables and named constants numbered as they first appear."""
    numbers: dict[object, int] = {}

    def numbered(leaf: Node) -> Node:
        if leaf.op == CONSTANT and not leaf.name:
            return held(leaf.value)
        return Node(leaf.op, column=numbers.setdefault(leaf.name or leaf.column, len(numbers)))

    return with_leaves(tree, numbered)


@cache
def _by_outline() -> dict[Node, tuple[Law, Node]]:
    """Returns the first law that has each outline, with its tree."""
    # A later entry overwrites an earlier one, hence the reversed order.
    return {_outline(tree): (law, tree) for law, tree in reversed(_trees(0))}


def law_of(tree: Node) -> Law | None:
    """Returns the law that a tree with named constants spells out, if its signs suit that."""
    law, pattern = _by_outline().get(_outline(tree), (None, tree))
    pairs = zip(leaves(pattern), leaves(tree), strict=True)
    return law if all(leaf.value >= limits.identity.low for limits, leaf in pairs) else None


def anonymous(tree: Node) -> Node:
    """Returns a law's tree without names and bounds, as the search would have written it."""

    def bare(leaf: Node) -> Node:
        if leaf.is_free:
            return leaf.with_identity(name="", low=-math.inf)
        return constant(leaf.value) if leaf.parameter else leaf

    return with_leaves(tree, bare)


def _is_itself(fit: Fit, fitter: Fitter) -> bool:
    """Returns whether the data show the law itself, and not one of its limits.

    In a limit, a positive constant tends to 0 or to infinity, and so is poorly determined.
    """
    variances = inverse(fit.information).diagonal()
    # The positive constants are those whose lower bound is 0.
    variances = variances[fitter.problem(fit.tree).bounds[: len(variances), 0] == 0]
    return all(0 < variance < MOST_ERROR**2 for variance in variances) and bool(law_of(fit.tree))


class Catalogue:
    """The laws that the operators can write, for a table in which one variable varies."""

    def __init__(self, sample: Fitter, column: int, taken: tuple[str, ...]) -> None:
        """The starts are tried on `sample`. `taken` holds the names of the table's columns."""
        allowed = usable(sample.operators) | {"erf"}
        self.sample, self.clock = sample, sample.space.clock
        self.trees = [
            tree
            for law, tree in _trees(column, taken)
            if not law.same_as and operators_in(tree) <= allowed
        ]
        self.points = len(np.unique(sample.rows.inputs[column]))
        self._starts: dict[Node, tuple[float, Node]] = {}

    def fits(self, fitter: Fitter, most_constants: float = math.inf) -> list[Fit]:
        """Returns the fits of the laws that suit the sample best, the most probable first."""
        # A law must leave two of the distinct points to spare.
        most_constants, starts = min(most_constants, self.points - 2), []
        for tree in self.trees:
            if len({leaf.name for leaf in leaves(tree)} - {""}) <= most_constants:  # the named ones
                if tree not in self._starts:
                    self._starts[tree] = self._start(tree)
                starts.append(self._starts[tree])
        best = sorted(starts, key=lambda start: start[0])[:JUDGED]
        fits = [fitter.fit(tree) for score, tree in best if score < math.inf]
        return sorted((fit for fit in fits if _is_itself(fit, fitter)), key=lambda fit: fit.length)

    def _start(self, tree: Node) -> tuple[float, Node]:
        """Returns the Bayesian information criterion of the optimum on the sample, and its tree."""
        sample, best = self.sample, (math.inf, tree)
        problem, rng = sample.problem(tree), np.random.default_rng(0)
        for factors in weightings(sample):
            if self.clock.is_up():
                break
            problem.weigh(factors)
            search = Multistart(problem, rng, self.clock, EFFORT)
            if best[0] < math.inf:  # an earlier weighting has left its optimum in the problem
                search.follow(problem.table)
            search.fresh_round(len(search.nonlinear))
            if search.optima:
                problem.constants[:] = search.optima[0].values
                # In nats, it is the misfit plus (k/2) log n, for k constants and n rows.
                score = sample.solve(problem, 0).misfit + search.count / 2 * math.log(sample.count)
                if score < best[0]:
                    best = score, problem.tree()
        return best

    def named(self, fit: Fit, fitter: Fitter) -> Fit:
        """Returns the same function as a law with no more constants, or else this fit."""
        if any(leaf.name for leaf in leaves(fit.tree)):
            return fit
        values = fitter.values(fit.tree)
        candidates = self.fits(fitter, len(leaves(fit.tree)))
        for candidate in sorted(candidates, key=lambda candidate: candidate.parameters):
            problem = fitter.problem(candidate.tree)
            problem.aim(values)  # the law is fitted to the formula, and not to the data
            is_as_shared = problem.differs.sum() <= len(differing(fit.tree))
            if is_as_shared and problem.solve(THOROUGH) < SAME:
                named = fitter.fit(problem.tree(), 0)
                if named.misfit < fit.misfit + 1:  # squared errors do not see the small rows
                    return named._replace(length=min(fit.length, named.length))
        return fit
