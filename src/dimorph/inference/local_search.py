"""The neighbours of a formula: the same with a branch pruned, or written another way."""

import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from dimorph.formula.algebra.simplify import monic, multiplied_out
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import CONSTANT, Node, call, constant, leaves, size, variable
from dimorph.hyperparameters import NODE_PRICE
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.rounding import released
from dimorph.inference.joining import ROWS, Joiner
from dimorph.inference.links import STEP

FOR_THE_FRONT = 4  # prunings that are tried though they fit worse
PROBED_ROWS = 15  # which tell a branch's typical value
SWITCHED_COLUMNS = 16  # the most that a switch may depend on
BRIEF = 6  # iterations of a pruning's fit
# The nodes by which a formula may grow: a pruning, before and after simplifying; and a new switch.
RAW_GROWTH, PRUNED_GROWTH, SWITCHED_GROWTH = 4, 2, 6


def _tangent(node: Node, probe: np.ndarray) -> Iterator[Node]:
    """Yields a function as its tangent at the median argument, which a refit would seldom find."""
    arg = node.args[0]
    # The median and a point just beside it, for a finite difference.
    at = np.median(evaluate(arg, probe)) * np.array([1, 1 + STEP])
    here, beside = evaluate(node.with_arg(0, variable(0)), [at])
    slope = (beside - here) / (at[1] - at[0])
    if np.isfinite(offset := here - slope * at[0]):
        yield call("+", call("*", constant(slope), arg), constant(offset))


def _prunings(node: Node, probe: np.ndarray) -> Iterator[Node]:
    """Yields the tree with each branch made a constant, and with each operator taken out."""
    if not node.args:
        if node.op != CONSTANT:
            yield constant(probe[node.column].mean())
        return
    values = evaluate(node, probe)
    middle = float(np.sort(values)[len(values) // 2])
    if math.isfinite(middle):
        yield constant(middle)
    if len(node.args) == 1 or (node.op == "pow" and node.args[1].op == CONSTANT):
        yield from _tangent(node, probe)
    for i, arg in enumerate(node.args):
        if arg.op != CONSTANT:
            yield arg
        if len(node.args) == len(arg.args) == 1:  # two functions may undo each other on the data
            yield arg.args[0]
        for pruned in _prunings(arg, probe):
            yield node.with_arg(i, pruned)


def neighbours(fit: Fit, fitter: Fitter, deadline: float = math.inf) -> Iterator[Fit]:
    """Yields refitted formulas that are one step simpler, or are written in another way."""
    space, tried = fitter.space, {fit.tree, None}

    def refitted(tree: Node) -> Fit:
        return round_constants(fitter.fit(tree, like=fit), fitter)

    def untried(trees: Iterable[Node | None], growth: float = math.inf) -> Iterator[Node]:
        """Simplifies trees, and yields those that are new and have grown by few nodes."""
        for tree in map(space.simplified, filter(None, trees)):
            if tree and tree not in tried and size(tree) <= size(fit.tree) + growth:
                tried.add(tree)
                yield tree

    yield from map(refitted, space.rewritings(fit.tree))
    yield from fitter.variants(fit)
    if space.is_curve_fit:
        return
    # A pure number may fit better if it is set free.
    if any(leaf.parameter is None for leaf in leaves(fit.tree)):
        yield refitted(released(fit.tree))
    given = fit.tree, fitter.operators, space.positive
    yield from map(refitted, untried([multiplied_out(*given, refactor=True)]))
    columns = space.varying.tolist()[:SWITCHED_COLUMNS]
    joiner = Joiner(fitter.rows.inputs[:, :ROWS], columns, fitter.operators, space.positive)
    yield from map(refitted, untried(joiner.restated(fit.tree), SWITCHED_GROWTH))
    for tree in monic(*given):
        if size(tree) < fit.size and not space.malformed(tree):
            yield refitted(tree)
    for tree in untried(_promising(fit, fitter, deadline), PRUNED_GROWTH):
        yield fitter.fit(tree, BRIEF, like=fit)


def _promising(fit: Fit, fitter: Fitter, deadline: float) -> list[Node]:
    """Returns the prunings that a quick fit finds worth simplifying and judging in full."""
    whole = fitter.problem(fit.tree)
    residuals = fitter.solve(whole, 0)
    floor = residuals.variance * residuals.rows / 2  # half of what the noise alone leaves

    def misfit(tree: Node, iterations: int) -> float:
        """Returns the misfit up to a constant, under the whole formula's weights."""
        problem = fitter.problem(tree)
        problem.aim(whole.rows.target, whole.rows.inputs)
        return residuals.rows / 2 * np.log(max(problem.solve(iterations, whole.factors), floor))

    before = misfit(fit.tree, 0)
    # A pruning's net loss is the misfit that it adds, less the price of the nodes that it may save.
    net_losses = {}
    for tree in dict.fromkeys(_prunings(fit.tree, fitter.rows.inputs[:, :PROBED_ROWS])):
        saved = size(fit.tree) - size(tree) + RAW_GROWTH
        if saved >= 0 and time.perf_counter() <= deadline:
            net_losses[tree] = misfit(tree, BRIEF) - before - NODE_PRICE * saved
    fitted = [tree for tree, loss in net_losses.items() if loss < math.inf]
    ranked = sorted(fitted, key=net_losses.__getitem__)
    return [tree for k, tree in enumerate(ranked) if k < FOR_THE_FRONT or net_losses[tree] < 0]
