"""Matching pursuit on formulas: take the best of some changes, fit all constants, and go on.

The score test says what a small change at any node would gain. One matrix product prices thousands
of changes, each as if all the constants were fitted again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dimorph.formula.tree import ONE, Node, call, columns_in, exact, free
from dimorph.inference.linear_algebra import beyond, finite
from dimorph.inference.links import STEP
from dimorph.inference.proposals.stepwise import LEAST_PIVOT, orthonormal
from dimorph.inference.proposals.table import EXACT, QuickFit, WeightedTable

Path = tuple[int, ...]  # from the root to a node: which argument to take at each step

_SUMS, _PRODUCTS = ("+", "-", "neg"), ("*", "/", "neg", "square", "cube", "sqrt", "pow")


SLACK = 8  # nodes beyond the limit, which rounding and pruning may take away
GLANCE, THOROUGH = 3, 12  # iterations of a rough fit, and of a full one
FITTED_CHANGES = 2
LEAST_GAIN = 1.0  # nats


class Site(NamedTuple):
    """A place for a new term or, if it `scales`, for a new factor."""

    path: Path
    node: Node
    scales: bool = False
    above: str = ""  # the parent's operator


def replaced_at(tree: Node, path: Path, new: Node) -> Node:
    """Replaces the node that this series of arguments leads to."""
    if not path:
        return new
    side = path[0]
    return tree.with_arg(side, replaced_at(tree.args[side], path[1:], new))


def times(weight: float, node: Node) -> Node:
    """Returns the node times a free constant."""
    return call("*", free(weight), node)


def _sites(node: Node, path: Path = (), above: str = "") -> Iterator[Site]:
    """Yields the sites at and below a node. The terms of a sum share one, as factors do."""
    varies = bool(columns_in(node))
    if above not in _SUMS and (varies or above not in ("*", "/")):
        yield Site(path, node, False, above)
    if above not in _PRODUCTS and (varies or above in _SUMS):
        yield Site(path, node, True, above)
    for side, arg in enumerate(node.args):
        yield from _sites(arg, (*path, side), node.op)


class Tangent:
    """A formula with its slopes in all its constants, and the errors that those cannot remove."""

    def __init__(self, table: WeightedTable, tree: Node) -> None:
        self.table, self.tree, self.values = table, tree, table.values(tree)
        # An orthonormal basis of all that an offset and the constants can change.
        self.basis = orthonormal(
            np.vstack([np.ones(table.count), table.slopes(tree)]) * table.weights
        )
        # The errors that a refit would leave, and the sum of their squares.
        self.left = beyond(self.basis, finite((table.y - self.values) * table.weights))
        self.error = float(self.left @ self.left)

    @cached_property
    def effects(self) -> dict[Site, np.ndarray]:
        """Gives how fast the weighted values change with a term at each site, by differences."""
        effects = {}
        for site in _sites(self.tree):
            typical = 1.0 if site.scales else np.abs(self.table.values(site.node)).mean()
            step = STEP * (typical or 1.0)
            change = self.table.values(self.changed(site, exact(step))) - self.values
            effects[site] = change / step * self.table.weights
        return {site: effect for site, effect in effects.items() if 0 < effect @ effect < np.inf}

    def scores(self, effects: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the fall in the error, and the best weight, for each effect times each feature.

        With z the new column, r the errors and P the projection on the slopes, the weight is zᵀr /
        |z − Pz|² and the fall is the weight times zᵀr (Rao 1948).
        """
        # `squares` is |z|², `within` has z's parts along the basis, and `new` is |z − Pz|².
        squares = effects**2 @ (features**2).T
        within = (effects[:, None] * self.basis).reshape(-1, len(self.left)) @ features.T
        new = squares - (within**2).reshape(len(effects), -1, len(features)).sum(axis=1)
        products = (effects * self.left) @ features.T
        weights = finite(np.where(new > LEAST_PIVOT * squares, products / new, 0.0))
        return np.nan_to_num(weights * products).clip(0, self.error), weights

    def changed(self, site: Site, term: Node) -> Node:
        """Returns the formula with the term added at a site, or with the factor 1 + term there."""
        op, change = ("*", call("+", ONE, term)) if site.scales else ("+", term)
        return replaced_at(self.tree, site.path, call(op, site.node, change))


Move = Callable[[Tangent], Iterable[Node]]  # the few changes of one kind that promise most


def climb(
    table: WeightedTable, start: Node, moves: Sequence[Move], steps: int = 12
) -> QuickFit | None:
    """Applies the best move for as long as one pays. Returns None if not even the first does."""
    fit = first = table.fit(start)
    for _ in range(steps):
        if not EXACT < fit.error < math.inf or table.late:
            break
        tangent = Tangent(table, fit.tree)
        changed = (table.fit(tree, GLANCE) for move in moves for tree in move(tangent))
        allowed = (trial for trial in changed if trial.size <= table.max_size + SLACK)
        promising = sorted(allowed, key=table.score)[:FITTED_CHANGES]
        fitted = [table.fit(trial.tree, THOROUGH) for trial in promising]
        tree = table.simplified(min(fitted, key=table.score).tree) if fitted else None
        better = table.fit(tree, GLANCE) if tree else fit
        if not table.score(better) < table.score(fit) - LEAST_GAIN:
            break
        fit = better
    return None if fit is first else fit
