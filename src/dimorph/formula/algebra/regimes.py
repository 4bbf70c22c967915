"""A formula with kinks or switches as a smooth formula for each regime, and back."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.normal_form import (
    Algebra,
    Sum,
    added,
    atom,
    difference,
    lone_power,
    number,
    over,
    scaled,
    split_constant,
)
from dimorph.formula.algebra.simplify import (
    Inexpressible,
    common_factor,
    divided,
    multiplied_out,
    simplify,
)
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.parameter import HELD
from dimorph.formula.tree import ONE, ZERO, Node, call, constant, replaced, size, walk

MAX_REGIMES = 8
CHOOSING = ("min", "max", "where")
_SWITCHING = frozenset([*CHOOSING, "abs", "sign", *COMPARISONS])
_STEEP = 3.0  # beyond it, tanh is all but a sign
_MOST = 0.8  # the share of rows that must lie beyond `_STEEP` for a tanh to be a switch
_SLOPING = 2.0  # within it, tanh still has a slope
_LEAST_ON_SLOPE = 3  # rows


class Regime(NamedTuple):
    tree: Node
    rows: np.ndarray  # a mask


def has_switch(tree: Node) -> bool:
    """Tells whether the tree has a kink or a jump."""
    return any(node.op in _SWITCHING for node in walk(tree))


def _sides(node: Node, x: np.ndarray) -> tuple[np.ndarray, Node, Node] | None:
    """Returns the rows of a switch's first side and its two sides, or None for another node."""
    if node.op not in _SWITCHING and node.op != "tanh":
        return None
    if node.op in COMPARISONS:
        return evaluate(node, x) > 0, ONE, ZERO
    first, *others = node.args
    values = evaluate(first, x)
    if node.op == "where":
        return values != 0, others[0], others[1]
    if node.op in ("min", "max"):
        return values == evaluate(node, x), first, others[0]
    if node.op == "abs":
        return values > 0, first, call("neg", first)
    # A tanh is a switch if it is flat on most rows, and on both of its sides.
    has_both_sides = values.min() < -_STEEP and values.max() > _STEEP
    if node.op == "sign" or (has_both_sides and np.mean(abs(values) > _STEEP) > _MOST):
        return values > 0, ONE, constant(-1)
    return None


def has_narrow_side(tree: Node, x: np.ndarray, operators: Collection[str], least: int) -> bool:
    """Tells whether one of these operators has a side with fewer than `least` rows.

    Such a side could serve a bad reading. `abs` can hold no constant for a row, so it only needs
    one that is negative. A held number is a limit that no search chose, so it needs no row at all.
    """
    for node in walk(tree):
        if node.op not in operators or node.args[-1].parameter == HELD:
            continue
        if node.op == "abs":
            if not (evaluate(node.args[0], x) < 0).any():
                return True
        # bincount gives the count of rows on each side of the mask.
        elif (sides := _sides(node, x)) and np.bincount(sides[0], minlength=2).min() < least:
            return True
    return False


def hides_a_step(tree: Node, x: np.ndarray) -> bool:
    """Tells whether a tanh goes from -1 to 1 with hardly a row on the way."""
    for node in walk(tree):
        if node.op == "tanh" and _sides(node, x):
            return bool(np.sum(abs(evaluate(node.args[0], x)) < _SLOPING) < _LEAST_ON_SLOPE)
    return False


def regimes(
    tree: Node, x: np.ndarray, operators: Collection[str], positive: Collection[int]
) -> list[Regime]:
    """Lists the regimes that hold rows of `x`, the largest first, or none if they are too many."""
    pending = [Regime(tree, np.ones(x.shape[1], bool))]
    found: list[Regime] = []
    while pending:
        if len(pending) + len(found) > MAX_REGIMES:
            return []
        # Its first switch splits a regime in two. One with no switch left is finished.
        tree, rows = pending.pop()
        for node in walk(tree):
            if sides := _sides(node, x):
                takes_first, first, second = sides
                for side, mask in (first, rows & takes_first), (second, rows & ~takes_first):
                    if mask.any():
                        pending.append(Regime(replaced(tree, node, side), mask))
                break
        else:
            found.append(Regime(tree, rows))
    if len(found) == 1:
        return found
    merged: dict[Node, np.ndarray] = {}  # two ways through the switches may give one formula
    for tree, rows in found:
        with suppress(Inexpressible):
            tree = simplify(tree, operators, positive)
            expanded = multiplied_out(tree, operators, positive, refactor=True)
            tree = min(expanded or tree, tree, key=size)
        merged[tree] = rows | merged.get(tree, False)
    return sorted(map(Regime._make, merged.items()), key=lambda regime: -regime.rows.sum())


@dataclass
class Hoisting(Algebra):
    """Takes the terms and factors that both sides of a switch share out of it."""

    tolerance: float = 0.0  # the share by which two coefficients or exponents count as one

    def _shared(self, first: tuple, second: tuple) -> dict:
        """Returns the terms of two sums, or the powers of two products, that are nearly equal.

        Each has the mean of its two coefficients or exponents.
        """
        others, shared = dict(second), {}
        for key, a in first:
            b = others.get(key, 0.0)
            if abs(a - b) <= self.tolerance * min(abs(a), abs(b)):
                shared[key] = (a + b) / 2
        return shared

    def _are_opposite(self, first: Sum, second: Sum) -> bool:
        """Tells whether one sum is nearly the negative of the other."""
        return 0 < len(first) == len(second) == len(self._shared(first, scaled(second, -1.0)))

    def function(self, op: str, args: list[Sum]) -> Sum:
        """Applies an operator, and takes the shared terms out of one that chooses."""
        if op not in CHOOSING:
            return super().function(op, args)
        *test, first, second = args  # only a `where` has a test
        shared = self._shared(first, second)
        first = tuple(term for term in first if term[0] not in shared)
        second = tuple(term for term in second if term[0] not in shared)
        if not (first or second):
            return tuple(shared.items())
        # Sides that are opposite make a sign or an abs. For any others this is None.
        odd = self._as_sign(test[0], first, second) if test else self._as_abs(op, first, second)
        return added(tuple(shared.items()), odd or self._factored(op, test, first, second))

    def _factored(self, op: str, test: list[Sum], first: Sum, second: Sum) -> Sum:
        """Takes the shared factors out of a choice. A side that is 0 has every factor.

        `test` holds the condition of a `where`, and is empty for `min` and `max`.
        """
        shared = self._shared(common_factor(first or second), common_factor(second or first))
        if not test:  # a negative factor would exchange min and max
            shared = {base: e for base, e in shared.items() if self.is_positive_atom(base)}
        rests = []
        for side in (first, second):
            own = tuple((base, e) for base, e in common_factor(side) if base in shared)
            rests.append(divided(side, own, self))
        unit = 1.0
        if not test and () in rests:  # beside 0 a coefficient can go too, which shows the knee
            _, last = added(*rests)[-1]
            unit = abs(last)
        args = test + [over(rest, unit) for rest in rests]
        inner = self.function(op, args) if shared else atom(op, *args)
        return self.product(((tuple(shared.items()), unit),), inner)

    def _as_sign(self, test: Sum, first: Sum, second: Sum) -> Sum | None:
        """Writes where(u > v, h, -h) as h*sign(u - v), or with abs(u - v) if u - v divides h.

        It returns None for any other choice.
        """
        base, e = lone_power(test) or (None, 0.0)
        if not (base and base.op in COMPARISONS and e == 1 and self._are_opposite(first, second)):
            return None
        gap = difference(*base.args)
        height = scaled(difference(first, second), 0.5 if ">" in base.op else -0.5)
        base, e = lone_power(gap) or (None, 0.0)
        if base and dict(common_factor(height)).get(base, 0) >= e > 0:
            return self.product(divided(height, ((base, e),), self), atom("abs", gap))
        return self.product(height, atom("sign", gap))

    def _as_abs(self, op: str, first: Sum, second: Sum) -> Sum | None:
        """Writes max(c + h, c - h) as c + abs(h) and their min as c - abs(h), for a constant c.

        It returns None if the sides are not of that form.
        """
        if not self._are_opposite(split_constant(first)[1], split_constant(second)[1]):
            return None
        twice_the_middle, _ = split_constant(added(first, second))
        height = scaled(difference(first, second), 0.5)
        common = tuple(f for f in common_factor(height) if self.is_positive_atom(f[0]))
        absolute = self.function("abs", [divided(height, common, self)])
        sign = 1.0 if op == "max" else -1.0
        return added(number(twice_the_middle / 2), self.product(((common, sign),), absolute))
