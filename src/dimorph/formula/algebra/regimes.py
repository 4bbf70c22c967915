"""A formula with kinks or switches as a smooth formula for each regime, and back."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.factoring import common_factor, divided, multiplied_out
from dimorph.formula.algebra.normal_form import (
    Algebra,
    Factors,
    Sum,
    added,
    atom,
    lone_power,
    over,
    scaled,
)
from dimorph.formula.algebra.simplify import Inexpressible, Writer, simplify
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import ONE, ZERO, Node, call, constant, replaced, size, walk

MAX_REGIMES = 8
CHOOSING = ("min", "max", "where")
_SWITCHING = frozenset([*CHOOSING, "abs", "sign", *COMPARISONS])
_STEEP = 3.0  # beyond it, tanh is all but a sign
_SLOPING, _LEAST_ON_SLOPE = 2.0, 3  # within this argument a tanh needs so many rows
_MOST = 0.8  # of the rows


class Regime(NamedTuple):
    tree: Node
    rows: np.ndarray  # a mask


def has_switch(tree: Node) -> bool:
    return any(node.op in _SWITCHING for node in walk(tree))


def _sides(node: Node, x: np.ndarray) -> tuple[np.ndarray, Node, Node] | None:
    """If the node switches: the rows of its first side, and what it is on either side."""
    if node.op not in _SWITCHING and node.op != "tanh":
        return None
    if node.op in COMPARISONS:
        return evaluate(node, x) > 0, ONE, ZERO
    values = evaluate(node.args[0], x)
    if node.op == "where":
        return values != 0, node.args[1], node.args[2]
    if node.op in ("min", "max"):
        return values == evaluate(node, x), node.args[0], node.args[1]
    if node.op == "abs":
        return values > 0, node.args[0], call("neg", node.args[0])
    # A tanh is a switch if it is flat on most rows, and on both of its sides.
    has_both_sides = values.min() < -_STEEP and values.max() > _STEEP
    steep = has_both_sides and np.mean(abs(values) > _STEEP) > _MOST
    return (values > 0, ONE, constant(-1)) if steep or node.op == "sign" else None


def has_narrow_side(tree: Node, x: np.ndarray, operators: Collection[str], least: int) -> bool:
    """Whether one of these operators has a side with fewer than `least` rows.

    `abs` can hold no constant for a row, so it only needs one that is negative. A max(u, 0) under a
    root needs no row at all, since it also keeps the formula defined beyond the data.
    """
    radicands = [node.args[0] for node in walk(tree) if node.op in ("sqrt", "pow")]

    def is_narrow(node: Node) -> bool:
        if node in radicands and node.op == "max" and node.args[1] == ZERO:
            return 0 < int(np.sum(evaluate(node.args[0], x) < 0)) < least
        if node.op == "abs":
            return not (evaluate(node.args[0], x) < 0).any()
        sides = _sides(node, x)
        return sides is not None and np.bincount(sides[0], minlength=2).min() < least

    return any(is_narrow(node) for node in walk(tree) if node.op in operators)


def hides_a_step(tree: Node, x: np.ndarray) -> bool:
    """Whether a tanh goes from -1 to 1 with hardly a row on the way."""
    for node in walk(tree):
        if node.op == "tanh" and _sides(node, x):
            return bool(np.sum(abs(evaluate(node.args[0], x)) < _SLOPING) < _LEAST_ON_SLOPE)
    return False


def regimes(
    tree: Node, x: np.ndarray, operators: Collection[str], positive: Collection[int]
) -> list[Regime]:
    """Those that hold some of the rows `x`, the largest first. None if there are too many."""
    pending, found = [Regime(tree, np.ones(x.shape[1], bool))], list[Regime]()
    while pending:
        if len(pending) + len(found) > MAX_REGIMES:
            return []
        tree, rows = pending.pop()
        for node in walk(tree):
            if sides := _sides(node, x):
                parts = (sides[1], rows & sides[0]), (sides[2], rows & ~sides[0])
                pending += [
                    Regime(replaced(tree, node, n), mask) for n, mask in parts if mask.any()
                ]
                break
        else:
            found.append(Regime(tree, rows))
    if len(found) == 1:
        return found
    merged: dict[Node, np.ndarray] = {}
    for tree, rows in found:
        with suppress(Inexpressible):
            tree = simplify(tree, operators, positive)
            tree = min(multiplied_out(tree, operators, positive, True) or tree, tree, key=size)
        merged[tree] = rows | merged.get(tree, False)
    return sorted(map(Regime._make, merged.items()), key=lambda regime: -regime.rows.sum())


def hoisted(
    tree: Node, operators: Collection[str], positive: Collection[int], tolerance: float
) -> Node | None:
    """With the terms and factors that all sides of a switch share taken out of it.

    Two coefficients or exponents count as one if they differ by less than this share.
    """
    with suppress(Inexpressible, OverflowError):
        return Writer(operators).tree(_Hoisting(positive, tolerance).normal(tree))
    return None


class _Hoisting(Algebra):
    def __init__(self, positive: Collection[int], tolerance: float) -> None:
        super().__init__(positive)
        self.tolerance = tolerance

    def _near(self, a: float, b: float) -> bool:
        return abs(a - b) <= self.tolerance * min(abs(a), abs(b))

    def _function(self, op: str, args: list[Sum]) -> Sum:
        if op not in CHOOSING:
            return super()._function(op, args)
        first, second = dict(args[-2]), dict(args[-1])
        alike = [f for f, c in first.items() if self._near(c, second.get(f, 0.0))]
        shared = tuple((f, (first.pop(f) + second.pop(f)) / 2) for f in alike)
        sides: list[Sum] = [tuple(first.items()), tuple(second.items())]
        if not any(sides):
            return shared
        if fold := self._signed(args[0], *sides) if op == "where" else self._folded(op, *sides):
            return added(shared, fold)
        powers = [dict(common_factor(side)) for side in sides if side]
        # A negative factor would exchange min and max.
        bases = [b for b in powers[0] if op == "where" or self._is_positive(b)]
        bases = [b for b in bases if self._near(powers[0][b], powers[-1].get(b, 0.0))]
        taken: list[Factors] = [
            tuple((b, side_powers[b]) for b in bases) for side_powers in (powers[0], powers[-1])
        ]
        rests = [
            divided(side, side_powers, self) for side, side_powers in zip(sides, taken, strict=True)
        ]
        common = tuple((b, (powers[0][b] + powers[-1][b]) / 2) for b in bases)
        # Beside 0 a coefficient can go too, which shows where the knee is.
        unit = abs((rests[0] or rests[1])[-1][1]) if op != "where" and not all(rests) else 1.0
        rests = [*args[:-2], *(over(rest, unit) for rest in rests)]
        inner = self._function(op, rests) if common else atom(op, *rests)
        return added(shared, self.product(((common, unit),), inner))

    def _signed(self, test: Sum, first: Sum, second: Sum) -> Sum | None:
        """With `sign`, if the sides are opposite."""
        a, b = dict(first), dict(second)
        if a.keys() != b.keys() or not all(self._near(a[f], -b[f]) for f in a):
            return None
        base, e = lone_power(test) or (None, 0.0)
        if base is None or base.op not in COMPARISONS or e != 1:
            return None
        gap = added(base.args[0], scaled(base.args[1], -1.0))
        half = scaled(added(first, scaled(second, -1.0)), 0.5 if base.op[0] == ">" else -0.5)
        factor = lone_power(gap)
        if factor and dict(common_factor(half)).get(factor[0], 0) >= factor[1] > 0:
            return self.product(divided(half, (factor,), self), atom("abs", gap))
        return self.product(half, atom("sign", gap))

    def _folded(self, op: str, first: Sum, second: Sum) -> Sum | None:
        """With `abs`, if each term but a constant has its opposite on the other side."""
        a, b = (dict(term for term in side if term[0]) for side in (first, second))
        if not a or a.keys() != b.keys() or not all(self._near(a[f], -b[f]) for f in a):
            return None
        middle = scaled(added(first, second), 0.5)
        half, sign = scaled(added(first, scaled(second, -1.0)), 0.5), 1.0 if op == "max" else -1.0
        common = tuple(f for f in common_factor(half) if self._is_positive(f[0]))
        size = self.product(((common, sign),), self._function("abs", [divided(half, common, self)]))
        return added(tuple(term for term in middle if not term[0]), size)
