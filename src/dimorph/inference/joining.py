"""Joins the formulas of some regimes into one, by `min`, `max` or `where`."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from dimorph.formula.algebra.regimes import Regime, hoisted, regimes
from dimorph.formula.algebra.simplify import usable
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, Node, call, constant, operators_in, size, variable, walk
from dimorph.inference.fitting.thresholds import Profile

ROWS = 512
MAX_PAIRED = 4  # variables, whose ratios and differences may be compared
ASTRAY = 0.25  # of the smaller side's rows, that a join may give to the other
ALIKE = (1e-7, 0.2)  # shares by which two sides' constants may differ, and yet be one


def quantities(x: np.ndarray, columns: Sequence[int], operators: Collection[str]) -> list[Node]:
    """What a switch may depend on, the plainest first."""
    found = [variable(j) for j in columns]
    if "abs" in operators:
        found += [call("abs", variable(j)) for j in columns if x[j].min() < 0 < x[j].max()]
    for i, j in combinations(columns if len(columns) <= MAX_PAIRED else (), 2):
        op = "/" if "/" in operators and x[j].min() > 0 else "-"
        found += [call(joint, variable(i), variable(j)) for joint in (op, "*")]
    return found


class Joiner:
    def __init__(
        self,
        x: np.ndarray,
        columns: Sequence[int],
        operators: Collection[str],
        positive: Collection[int],
    ) -> None:
        """`x` has a variable in each row, and a switch may depend on these `columns`."""
        self.x, self.columns, self.operators, self.positive = x, columns, operators, positive
        self._comparisons = usable(operators) & COMPARISONS.keys()

    def joined(self, parts: Sequence[Regime], hints: Sequence[Node] = ()) -> list[Node]:
        """Of two or three regimes: at best one with a kink, and one with a comparison.

        `hints` are further quantities to compare.
        """
        compared = *quantities(self.x, self.columns, self.operators), *hints
        values = {quantity: evaluate(quantity, self.x) for quantity in compared}
        found: list[tuple[float, Node]] = []
        for k in range(len(parts) if len(parts) > 2 else 1):
            first, *rest = *parts[k:], *parts[:k]
            rows = np.logical_or.reduce([part.rows for part in rest])
            inner = self._joins(rest[0], rest[1], values) if rest[1:] else [(0, rest[0].tree)]
            for before, other in inner:
                joins = self._joins(first, Regime(other, rows), values)
                found += [(before + astray, tree) for astray, tree in joins]
        best: dict[bool, Node] = {}
        for _, tree in sorted(found, key=lambda pair: (pair[0], size(self.shortened(pair[1])[-1]))):
            best.setdefault(operators_in(tree).isdisjoint(COMPARISONS), tree)
        return list(best.values())

    def _joins(
        self, a: Regime, b: Regime, values: dict[Node, np.ndarray]
    ) -> list[tuple[float, Node]]:
        """Each with the count of rows that it gives to the wrong side."""
        found: list[tuple[float, Node]] = []
        p, q = evaluate(a.tree, self.x), evaluate(b.tree, self.x)
        for op, agree in (("min", np.less_equal), ("max", np.greater_equal)):
            if op in self.operators and np.isfinite(p + q).all():
                astray = (a.rows & ~agree(p, q)).sum() + (b.rows & ~agree(q, p)).sum()
                found.append((astray, call(op, a.tree, b.tree)))
        rows, cuts = a.rows | b.rows, []
        for quantity, compared in values.items() if self._comparisons else ():
            for high, low in ((a, b), (b, a)):
                if profile := Profile(compared[rows], high.rows[rows] * 1.0, low.rows[rows] * 1.0):
                    cuts.append((profile.costs.min(), quantity, profile, high.tree, low.tree))
        if cuts:
            astray, quantity, profile, above, below = min(cuts, key=lambda cut: cut[0])
            found.append((astray, self._where(quantity, profile.best(), above, below)))
        most = ASTRAY * min(a.rows.sum(), b.rows.sum())
        return [pair for pair in found if pair[0] <= most]

    def _where(self, quantity: Node, threshold: float, above: Node, below: Node) -> Node:
        strict = self._comparisons & {"<", ">"}
        test = call(">" if strict else ">=", quantity, constant(threshold))
        if "where" in self.operators:
            return call("where", test, above, below)
        return call("+", below, call("*", test, call("-", above, below)))

    def shortened(self, tree: Node) -> list[Node]:
        """The tree, and the same with what its sides share written once."""
        trees = (hoisted(tree, self.operators, self.positive, share) for share in ALIKE)
        return list(dict.fromkeys(filter(None, (tree, *trees))))

    @np.errstate(all="ignore")
    def restated(self, tree: Node) -> list[Node]:
        """With the switches outermost, as max(24/x, 0.44) for 24/min(x, 54.5).

        Of many regimes the largest are kept: a narrow one may only stand in for a jump.
        """
        parts = regimes(tree, self.x, self.operators, self.positive)
        tests = (node for node in walk(tree) if node.op in COMPARISONS)
        hints = [arg for test in tests for arg in test.args if arg.op != CONSTANT]
        trees = [new for n in (3, 2) if len(parts) >= n for new in self.joined(parts[:n], hints)]
        return [short for new in trees for short in self.shortened(new)]
