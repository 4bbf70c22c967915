"""The neighbours of a formula: the same with a branch pruned, or written another way."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import numpy as np

from dimorph.formula.algebra.factoring import factored, monic, multiplied_out
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import Node, call, constant, leaves, size, variable
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import NODE_PRICE, Fit, Fitter
from dimorph.inference.joining import ROWS, Joiner

FOR_THE_FRONT = 4  # prunings that are tried though they fit worse


def _tangent(node: Node, probe: np.ndarray) -> Iterator[Node]:
    """A function as a straight line in its argument, which a refit would seldom find by itself."""
    arg, *exponent = node.args
    at = np.median(evaluate(arg, probe)) * np.array([1, 1 + 1e-6])
    with np.errstate(all="ignore"):
        here, beside = evaluate(node._replace(args=(variable(0), *exponent)), [at])
        slope = (beside - here) / (at[1] - at[0])
        if np.isfinite(offset := here - slope * at[0]):
            yield call("+", call("*", constant(slope), arg), constant(offset))


def _prunings(node: Node, probe: np.ndarray) -> Iterator[Node]:
    """The tree with one branch made a constant, or one operator taken out."""
    if not node.args:
        if node.op != "constant":
            yield constant(probe[node.column].mean())
        return
    values = evaluate(node, probe)
    middle = float(np.sort(values)[len(values) // 2])
    if math.isfinite(middle):
        yield constant(middle)
    if len(node.args) == 1 or (node.op == "pow" and node.args[1].op == "constant"):
        yield from _tangent(node, probe)
    for i, arg in enumerate(node.args):
        if arg.op != "constant":
            yield arg
        if len(node.args) == len(arg.args) == 1:  # two functions may undo each other on the data
            yield arg.args[0]
        for pruned in _prunings(arg, probe):
            yield node._replace(args=(*node.args[:i], pruned, *node.args[i + 1 :]))


def neighbours(fit: Fit, fitter: Fitter, deadline: float = math.inf) -> Iterator[Fit]:
    """Refitted formulas that are one step simpler, or the same one written another way."""
    tried, nodes = {fit.tree, None}, size(fit.tree)
    for other in fitter.space.rewritings(fit.tree):
        yield round_constants(fitter.fit(other, like=fit), fitter)
    yield from fitter.variants(fit)
    if fitter.space.is_curve_fit:
        return
    if any(leaf.parameter is None for leaf in leaves(fit.tree)):
        yield round_constants(fitter.fit(fit.tree, everything=True, like=fit), fitter)
    given = fit.tree, fitter.operators, fitter.space.positive
    for rewritten in (multiplied_out(*given, refactor=True), factored(*given)):
        if rewritten and (tree := fitter.space.simplified(rewritten)) and tree not in tried:
            tried.add(tree)
            yield round_constants(fitter.fit(tree, like=fit), fitter)
    joiner = Joiner(fitter.rows.inputs[:, :ROWS], fitter.space.varying.tolist()[:16], *given[1:])
    with np.errstate(all="ignore"):
        restated = [*joiner.restated(fit.tree)]
    for tree in map(fitter.space.simplified, restated):
        if tree and tree not in tried and size(tree) <= nodes + 6:
            tried.add(tree)
            yield round_constants(fitter.fit(tree, like=fit), fitter)
    for tree in monic(*given):
        if size(tree) < fit.size and not fitter.space.malformed(tree):
            yield round_constants(fitter.fit(tree, like=fit), fitter)
    for pruned in _promising(fit, fitter, deadline):
        tree = fitter.space.simplified(pruned)
        if tree and tree not in tried and size(tree) <= nodes + 2:
            tried.add(tree)
            yield fitter.fit(tree, 6, like=fit)


def _promising(fit: Fit, fitter: Fitter, deadline: float) -> list[Node]:
    """The prunings worth simplifying and judging, which costs far more than a quick fit does."""

    def misfit(tree: Node, iterations: int) -> float:
        if iterations and time.perf_counter() > deadline:
            return math.inf
        problem = fitter.problem(tree)
        return fitter.likelihood.rough_misfit(problem, iterations, fit.residuals)

    with np.errstate(all="ignore"):
        before, trees = (
            misfit(fit.tree, 0),
            dict.fromkeys(_prunings(fit.tree, fitter.rows.inputs[:, :15])),
        )
        losses = {
            tree: misfit(tree, 6) - before for tree in trees if size(tree) <= size(fit.tree) + 4
        }
    saved = {tree: NODE_PRICE * (size(fit.tree) - size(tree) + 4) for tree in losses}
    ranked = sorted((t for t in losses if losses[t] < math.inf), key=lambda t: losses[t] - saved[t])
    return [t for k, t in enumerate(ranked) if k < FOR_THE_FRONT or losses[t] < saved[t]]
