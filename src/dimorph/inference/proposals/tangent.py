"""A fitted formula, linearized: what a small change at any of its nodes would gain.

It is the score test. One matrix product prices thousands of changes, each as if all the constants
were fitted again.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.tree import CONSTANT, ONE, VARIABLE, Node, call, constant, free
from dimorph.inference.proposals.table import WeightedTable, beyond

Path = tuple[int, ...]

_SUMS, _PRODUCTS = ("+", "-", "neg"), ("*", "/", "neg", "square", "cube", "sqrt")


class Branch(NamedTuple):
    node: Node
    values: Any  # a number, if it has no variable
    size: int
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


class Pruning(NamedTuple):
    error: float  # as far as a straight line can be trusted
    place: Place
    constants: int  # that it saves
    value: float  # in the branch's place
    factors: np.ndarray  # on the other constants


def replaced_at(tree: Node, path: Path, new: Node) -> Node:
    if not path:
        return new
    args = [*tree.args]
    args[path[0]] = replaced_at(args[path[0]], path[1:], new)
    return Node(tree.op, tuple(args))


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
    step = -1e-7 * args[side] + 1e-300
    args[side] = args[side] + step
    return (operate(op, args) - branch.values) / step


class Tangent:
    def __init__(self, table: WeightedTable, tree: Node) -> None:
        self.table, self.tree = table, tree
        self.places: list[Place] = []  # parents first
        root = self._forward(tree)
        self._backward(Place((), root, "", table.weights))
        self.errors = np.nan_to_num((table.y - root.values) * table.weights)

    def _forward(self, node: Node) -> Branch:
        if node.op == CONSTANT:
            return Branch(node, np.float64(node.value), 1, frozenset())
        if node.op == VARIABLE:
            return Branch(node, self.table.x[node.column], 1, frozenset([node.column]))
        args = tuple(map(self._forward, node.args))
        values, size = operate(node.op, [a.values for a in args]), 1 + sum(a.size for a in args)
        return Branch(node, values, size, frozenset().union(*(a.columns for a in args)), args)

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

    @cached_property
    def _constants(self) -> list[Place]:
        """One that is round may move too, unless it is an exponent."""
        places = (place for place in self.places if place.branch.node.op == CONSTANT)
        return [p for p in places if not (p.above == "pow" and not p.branch.node.is_free)]

    @cached_property
    def _jacobian(self) -> np.ndarray:
        """For relative changes of the constants."""
        columns = np.array([p.adjoint * p.branch.values for p in self._constants])
        return np.where(np.isfinite(columns), columns, 0.0).reshape(-1, self.table.count)

    @cached_property
    def basis(self) -> np.ndarray:
        """Of all that the constants and an offset can change."""
        columns = np.vstack([self.table.weights, self._jacobian])
        columns /= np.abs(columns).max(axis=1, keepdims=True) + 1e-300
        basis, triangle = np.linalg.qr(columns.T)
        return np.ascontiguousarray(basis.T[np.abs(triangle.diagonal()) > 1e-9])

    @cached_property
    def left(self) -> np.ndarray:
        """The errors that a refit would leave."""
        return beyond(self.basis, self.errors)

    @cached_property
    def error(self) -> float:
        return float(self.left @ self.left)

    def scores(self, effects: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each effect times each feature: the fall in the error, and the weight it takes."""
        squares = effects**2 @ (features**2).T
        within = (effects[:, None] * self.basis).reshape(-1, len(self.left)) @ features.T
        new = squares - (within**2).reshape(len(effects), -1, len(features)).sum(axis=1)
        products = (effects * self.left) @ features.T
        weights = np.where(new > 1e-11 * squares, products / new, 0.0)
        weights[~np.isfinite(weights)] = 0.0
        return np.nan_to_num(weights * products).clip(0, self.error), weights

    def prunings(self) -> list[Pruning]:
        """Each branch made a constant, and each constant term dropped, with the rest refitted."""
        places = [p for p in self.places[1:] if p.branch.args or p.above in ("+", "-", "*", "/")]
        places = [p for p in places if p.branch.columns or p.above in ("+", "-")]
        if not places:
            return []
        count, adjoints = len(self._constants), np.array([p.adjoint for p in places])
        effects = np.array([p.adjoint * p.branch.values for p in places])
        lost = self.errors + effects
        norms = np.linalg.norm(self._jacobian, axis=1) + 1e-150
        sizes = np.linalg.norm(adjoints, axis=1) + 1e-150
        columns, adjoints = self._jacobian / norms[:, None], adjoints / sizes[:, None]

        # One least-squares problem for each: in the constants outside it, and in the new one.
        grams, sums = (
            np.ones((len(places), count + 1, count + 1)),
            np.empty((len(places), count + 1)),
        )
        grams[:, :count, :count] = columns @ columns.T
        grams[:, count, :count] = grams[:, :count, count] = adjoints @ columns.T
        sums[:, :count], sums[:, count] = lost @ columns.T, np.einsum("ij,ij->i", lost, adjoints)
        inside = [[c.path[: len(p.path)] == p.path for c in self._constants] for p in places]
        outside = ~np.array(inside, bool).reshape(len(places), count)
        # A factor's own coefficient would seem to stand in for all of it, so that one is held.
        cosines = np.abs(effects @ columns.T) / np.linalg.norm(effects, axis=1)[:, None]
        varies = np.array([bool(p.branch.columns) for p in places])[:, None]
        moving = np.c_[outside & ~(varies & (cosines > 1 - 1e-9)), varies]
        ridge = np.eye(count + 1) * np.r_[np.full(count, 1e-11), 1e-14]
        grams = np.nan_to_num(grams) * (moving[:, :, None] & moving[:, None]) + ridge
        steps = np.linalg.solve(grams, (sums := np.nan_to_num(sums) * moving)[..., None])[..., 0]
        errors = np.einsum("ij,ij->i", lost, lost) - np.einsum("ij,ij->i", steps, sums)
        factors = (1 + steps[:, :count] / norms).clip(0.1, 4)
        rows = zip(places, errors, steps[:, count] / sizes, factors, outside, strict=True)
        return [
            Pruning(error, place, count - int(kept.sum()), value, changes)
            for place, error, value, changes, kept in rows
            if np.isfinite(error + value)
        ]

    def changed(self, site: Site, term: Node) -> Node:
        """The formula with the term added at a site, or with the factor 1 + term."""
        if site.scales:
            return replaced_at(self.tree, site.path, call("*", site.node, call("+", ONE, term)))
        return replaced_at(self.tree, site.path, call("+", site.node, term))

    def without(self, pruning: Pruning) -> Node:
        tree = self.tree
        for place, factor in zip(self._constants, pruning.factors.tolist(), strict=True):
            tree = replaced_at(tree, place.path, constant(place.branch.values * factor))
        return replaced_at(tree, pruning.place.path, constant(pruning.value))
