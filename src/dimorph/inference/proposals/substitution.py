"""One of the usual curves in place of a branch, which may be imitating it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node, call, chained, columns_in, constant, variable
from dimorph.inference.proposals.shapes import SHAPES
from dimorph.inference.proposals.tangent import Place, Tangent, replaced_at, times

ARGUMENTS = 2  # that are drawn for one step
ROWS = 96  # on which the curves are ranked
FITTED = (1, 4, 2)  # for each argument: curves with no constant, with one and with two


def substitute(tangent: Tangent) -> Iterator[Node]:
    table = tangent.table
    shapes = [shape for shape in SHAPES if shape.is_allowed(table.operators)]
    for argument in _arguments(tangent):
        columns = columns_in(argument)
        whole = Tangent(table, gathered(tangent.tree, columns))
        u = evaluate(argument, table.x[:, :ROWS])
        if not (places := list(_places(whole, columns))) or not 0 < np.ptp(u) < np.inf:
            continue
        starts = [shape.starts(u) for shape in shapes]
        values = np.concatenate([own for _, own in starts])
        ends = np.cumsum([len(pairs) for pairs, _ in starts])
        found: list[list[tuple[Any, ...]]] = [[], [], []]
        for place in places:
            errors, slopes, offsets = _lines(place, whole.errors[:ROWS], values)
            for shape, (pairs, _), end in zip(shapes, starts, ends, strict=True):
                k = end - len(pairs) + int(errors[end - len(pairs) : end].argmin())
                curve, peers = partial(shape.of, argument, pairs[k - end]), found[shape.constants]
                # A long branch may well go for a curve that fits worse, until that is fitted.
                rank = errors[k] * 0.7**place.branch.size
                peers.append((rank, len(peers), place.path, curve, slopes[k], offsets[k]))
        for peers, count in zip(found, FITTED, strict=True):
            for _, _, path, curve, slope, offset in sorted(peers)[:count]:
                line = call("+", times(slope, curve()), constant(offset))
                yield replaced_at(whole.tree, path, line)


def _arguments(tangent: Tangent) -> list[Node]:
    """Variables and short branches of several. Those that a formula repeats are the likeliest."""
    odds: dict[Node, float] = dict.fromkeys(map(variable, tangent.table.varying[:12]), 0.2)
    for place in tangent.places:
        node, count = place.branch.node, len(place.branch.columns)
        if count and (not node.args or (1 < count > place.branch.size / 4)):
            odds[node] = odds.get(node, 0.0) + 1
    shares = np.array([*odds.values()]) ** 1.5
    picks = tangent.table.rng.choice(
        len(odds), min(ARGUMENTS, len(odds)), False, shares / shares.sum()
    )
    return [[*odds][k] for k in picks]


def _places(tangent: Tangent, columns: set[int]) -> Iterator[Place]:
    """The largest branches in these variables alone, and the constants."""
    taken: tuple[int, ...] | None = None
    for place in tangent.places:
        inside = taken is not None and place.path[: len(taken)] == taken
        if not inside and place.branch.columns <= columns:
            taken = place.path
            if (
                np.isfinite(place.adjoint).all()
                and place.branch.size + (not place.branch.columns) > 1
            ):
                yield place


def _lines(place: Place, errors: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each curve's error, slope and offset, as a straight line through what the branch must be."""
    weights = place.adjoint[:ROWS] / (unit := np.linalg.norm(place.adjoint[:ROWS]))
    wanted = errors / unit + (place.branch.values * place.adjoint)[:ROWS] / unit
    curves = values * weights
    means, mean = curves @ weights, wanted @ weights
    curves, wanted = curves - means[:, None] * weights, wanted - mean * weights
    slopes = curves @ wanted / (np.einsum("ij,ij->i", curves, curves) + 1e-300)
    left = wanted - slopes[:, None] * curves
    squares = np.einsum("ij,ij->i", left, left) * unit**2
    return np.where(np.isfinite(squares), squares, np.inf), slopes, mean - slopes * means


def _members(node: Node, ops: tuple[str, str], inverted: bool = False) -> list[tuple[Node, bool]]:
    if node.op not in ops:
        return [(node, inverted)]
    return _members(node.args[0], ops, inverted) + _members(
        node.args[1], ops, inverted ^ (node.op == ops[1])
    )


def _joined(members: list[tuple[Node, bool]], ops: tuple[str, str]) -> Node:
    upright = [node for node, inverted in members if not inverted]
    tree = chained(ops[0], upright or [ONE if ops[0] == "*" else constant(0)])
    return chained(ops[1], [tree, *(node for node, inverted in members if inverted)])


def gathered(tree: Node, columns: Collection[int]) -> Node:
    """The same, but that the terms or factors in these variables alone are one branch."""
    for ops in ("+", "-"), ("*", "/"):
        if tree.op in ops and not columns_in(tree) <= {*columns}:
            members = [
                (gathered(node, columns), inverted) for node, inverted in _members(tree, ops)
            ]
            own = [member for member in members if columns_in(member[0]) <= {*columns}]
            others = [member for member in members if not columns_in(member[0]) <= {*columns}]
            return _joined([(_joined(own, ops), False)] * bool(own) + others, ops)
    return tree._replace(args=tuple(gathered(arg, columns) for arg in tree.args))
