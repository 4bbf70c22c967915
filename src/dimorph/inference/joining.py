"""Joins the formulas of some regimes into one, by `min`, `max` or `where`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dimorph.formula.algebra.regimes import Hoisting, Regime, regimes
from dimorph.formula.algebra.simplify import rewritten_by, usable
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, Node, call, constant, operators_in, size, variable, walk
from dimorph.inference.fitting.thresholds import Profile

ROWS = 512
MAX_PAIRED = 4  # variables, whose ratios and differences may be compared
ASTRAY = 0.25  # of the smaller side's rows, that a join may give to the other
ALIKE = (1e-7, 0.2)  # shares by which two sides' constants may differ, and yet be one

Join = tuple[float, Node]  # a formula, after the count of rows that it gives to the wrong side


def quantities(x: np.ndarray, columns: Sequence[int], operators: Collection[str]) -> list[Node]:
    """Returns what a switch may depend on, the plainest first."""
    found = list(map(variable, columns))
    if "abs" in operators:
        found += [call("abs", variable(j)) for j in columns if x[j].min() < 0 < x[j].max()]
    for i, j in combinations(columns if len(columns) <= MAX_PAIRED else (), 2):
        op = "/" if "/" in operators and x[j].min() > 0 else "-"
        found += [call(joint, variable(i), variable(j)) for joint in (op, "*")]
    return found


@dataclass
class Joiner:
    x: np.ndarray  # a variable in each row
    columns: Sequence[int]  # that a switch may depend on
    operators: Collection[str]
    positive: Collection[int]

    def joined(self, parts: Sequence[Regime], hints: Sequence[Node] = ()) -> list[Node]:
        """Returns the best join of two or three regimes with a kink, and that with a comparison.

        `hints` are further quantities to compare.
        """
        compared = *quantities(self.x, self.columns, self.operators), *hints
        values = {quantity: evaluate(quantity, self.x) for quantity in compared}
        found = self._joins(parts[0], parts[1], values) if len(parts) == 2 else []
        for k in range(3) if len(parts) == 3 else ():  # each in turn is joined to the other two
            first, second, third = parts[k], parts[k - 2], parts[k - 1]  # the indices wrap around
            for astray, inner in self._joins(second, third, values):
                joins = self._joins(first, Regime(inner, second.rows | third.rows), values)
                found += [(astray + more, tree) for more, tree in joins]
        found.sort(key=lambda join: (join[0], size(self.shortened(join[1])[-1])))
        # The key is whether a join has no comparison, and the first join of each kind is kept.
        best: dict[bool, Node] = {}
        for _, tree in found:
            best.setdefault(operators_in(tree).isdisjoint(COMPARISONS), tree)
        return list(best.values())

    def _joins(self, a: Regime, b: Regime, values: dict[Node, np.ndarray]) -> list[Join]:
        """Returns the joins of two regimes that give few rows to the wrong side."""
        found: list[Join] = []
        excess = evaluate(a.tree, self.x) - evaluate(b.tree, self.x)
        # The lead is positive where the operator would choose a.
        for op, lead in (("min", -excess), ("max", excess)):
            if op in self.operators and np.isfinite(excess).all():
                astray = (lead[a.rows] < 0).sum() + (lead[b.rows] > 0).sum()
                found.append((astray, call(op, a.tree, b.tree)))
        if usable(self.operators) & COMPARISONS.keys():
            found += self._by_threshold(a, b, values)
        most = ASTRAY * min(a.rows.sum(), b.rows.sum())
        return [join for join in found if join[0] <= most]

    def _by_threshold(self, a: Regime, b: Regime, values: dict[Node, np.ndarray]) -> list[Join]:
        """Returns the join at the best threshold in any of the quantities, if one has any."""
        rows, cuts = a.rows | b.rows, []
        for quantity, compared in values.items():
            for high, low in ((a, b), (b, a)):
                if profile := Profile(compared[rows], high.rows[rows], low.rows[rows]):
                    cuts.append((profile.costs.min(), quantity, profile, high.tree, low.tree))
        if not cuts:
            return []
        astray, quantity, profile, above, below = min(cuts, key=lambda cut: cut[0])
        op = ">" if usable(self.operators) & {"<", ">"} else ">="
        test = call(op, quantity, constant(profile.best()))
        if "where" in self.operators:
            return [(astray, call("where", test, above, below))]
        # A comparison is 0 or 1, so below + test*(above - below) does the job of `where`.
        return [(astray, call("+", below, call("*", test, call("-", above, below))))]

    def shortened(self, tree: Node) -> list[Node]:
        """Returns the tree, and the same with what its sides share written once."""
        algebras = (Hoisting(self.positive, tolerance=share) for share in ALIKE)
        trees = (rewritten_by(algebra, tree, self.operators) for algebra in algebras)
        return list(dict.fromkeys(filter(None, (tree, *trees))))

    def restated(self, tree: Node) -> list[Node]:
        """Returns forms with the switches outermost, as max(24/x, 0.44) for 24/min(x, 54.5).

        Of many regimes the largest are kept: a narrow one may only stand in for a jump.
        """
        parts = regimes(tree, self.x, self.operators, self.positive)
        hints, trees = [], []
        for node in walk(tree):
            if node.op in COMPARISONS:
                hints += [arg for arg in node.args if arg.op != CONSTANT]
        for count in range(min(len(parts), 3), 1, -1):
            for joined in self.joined(parts[:count], hints):
                trees += self.shortened(joined)
        return trees
