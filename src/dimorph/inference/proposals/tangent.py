"""A fitted formula, linearized: what a small change at any of its nodes would gain.

It is the score test. One matrix product prices thousands of changes, each as if all the constants
were fitted again.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.tree import CONSTANT, ONE, VARIABLE, Node, call, free
from dimorph.inference.linear_algebra import TINY, beyond, finite, scaled
from dimorph.inference.links import STEP
from dimorph.inference.proposals.stepwise import INDEPENDENT, LEAST_PIVOT
from dimorph.inference.proposals.table import WeightedTable

Path = tuple[int, ...]

_SUMS, _PRODUCTS = ("+", "-", "neg"), ("*", "/", "neg", "square", "cube", "sqrt")


class Branch(NamedTuple):
    node: Node
    values: Any  # a number, if it has no variable
    columns: frozenset[int]
    args: tuple[Branch, ...] = ()


class Place(NamedTuple):
    path: Path
    branch: Branch
    above: str  # the parent's operator. A power with a constant exponent is as a root to its base.
    adjoint: np.ndarray  # how fast the weighted values change with the branch's


class Site(NamedTuple):
    """A place for a new term or, if it `scales`, for a new factor."""

    path: Path
    node: Node
    scales: bool
    effect: np.ndarray  # on the weighted values, of adding 1 or of doubling
    above: str = ""


def replaced_at(tree: Node, path: Path, new: Node) -> Node:
    if not path:
        return new
    side = path[0]
    return tree.with_arg(side, replaced_at(tree.args[side], path[1:], new))


def times(weight: float, node: Node) -> Node:
    return call("*", free(weight), node)


def _slope(branch: Branch, side: int) -> Any:
    op, args = branch.node.op, [arg.values for arg in branch.args]
    if op in _SUMS:
        return -1.0 if op == "neg" or (side and op == "-") else 1.0
    if op == "*":
        return args[1 - side]
    if op == "/":
        return (-branch.values if side else 1.0) / args[1]
    if op == "exp":
        return branch.values
    step = -STEP * args[side] + TINY
    args[side] = args[side] + step
    return (operate(op, args) - branch.values) / step


class Tangent:
    def __init__(self, table: WeightedTable, tree: Node) -> None:
        self.table, self.tree = table, tree
        self.places: list[Place] = []  # parents first
        root = self._forward(tree)
        self._backward(Place((), root, "", table.weights))
        self.basis = self._basis()
        # The errors that a refit would leave, and the sum of their squares.
        self.left = beyond(self.basis, np.nan_to_num((table.y - root.values) * table.weights))
        self.error = float(self.left @ self.left)

    def _forward(self, node: Node) -> Branch:
        if node.op == CONSTANT:
            return Branch(node, np.float64(node.value), frozenset())
        if node.op == VARIABLE:
            return Branch(node, self.table.x[node.column], frozenset([node.column]))
        args = tuple(map(self._forward, node.args))
        values = operate(node.op, [arg.values for arg in args])
        return Branch(node, values, frozenset().union(*(arg.columns for arg in args)), args)

    def _backward(self, place: Place) -> None:
        self.places.append(place)
        branch, op = place.branch, place.branch.node.op
        for side, arg in enumerate(branch.args):
            fixed = op == "pow" and side and np.any(branch.args[0].values < 0)
            if not (fixed or (op == "where" and not side)):  # these have no slope
                above = "sqrt" if op == "pow" and not (side or branch.args[1].columns) else op
                adjoint = place.adjoint * _slope(branch, side)
                self._backward(Place((*place.path, side), arg, above, adjoint))

    @cached_property
    def sites(self) -> list[Site]:
        """The terms of one sum share a site, as do the factors of one product."""
        sites = []
        for path, branch, above, adjoint in self.places:
            if above not in _SUMS and (branch.columns or above not in ("*", "/")):
                sites.append(Site(path, branch.node, False, adjoint, above))
            if above not in _PRODUCTS and (branch.columns or above in _SUMS):
                sites.append(Site(path, branch.node, True, adjoint * branch.values, above))
        return [site for site in sites if 0 < site.effect @ site.effect < np.inf]

    def _basis(self) -> np.ndarray:
        """Of all that an offset and the constants can change. Only a pure exponent stays."""
        slopes = [
            adjoint * branch.values
            for _, branch, above, adjoint in self.places
            if branch.node.op == CONSTANT and (branch.node.is_free or above != "pow")
        ]
        columns = scaled(finite(np.array([self.table.weights, *slopes])))
        basis, triangle = np.linalg.qr(columns.T)
        return np.ascontiguousarray(basis.T[np.abs(triangle.diagonal()) > INDEPENDENT])

    def scores(self, effects: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each effect times each feature: the fall in the error, and the weight it takes."""
        squares = effects**2 @ (features**2).T
        within = (effects[:, None] * self.basis).reshape(-1, len(self.left)) @ features.T
        new = squares - (within**2).reshape(len(effects), -1, len(features)).sum(axis=1)
        products = (effects * self.left) @ features.T
        weights = finite(np.where(new > LEAST_PIVOT * squares, products / new, 0.0))
        return np.nan_to_num(weights * products).clip(0, self.error), weights

    def changed(self, site: Site, term: Node) -> Node:
        """The formula with the term added at a site, or with the factor 1 + term."""
        op, change = ("*", call("+", ONE, term)) if site.scales else ("+", term)
        return replaced_at(self.tree, site.path, call(op, site.node, change))
