"""Matching pursuit on formulas: take the best of some changes, fit all constants, and go on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from dimorph.formula.tree import Node
from dimorph.inference.proposals.table import EXACT, QuickFit, WeightedTable
from dimorph.inference.proposals.tangent import Pruning, Tangent
from dimorph.kernels.workspace import MAX_NODES

Move = Callable[[Tangent], Iterable[Node]]  # the few changes of one kind that promise most

SLACK = 14  # nodes beyond the limit, which rounding and pruning may take away
GLANCE, THOROUGH = 3, 12  # iterations of a fit
FITTED_CHANGES, FITTED_PRUNINGS = 2, 3
LEAST_GAIN = 1.0  # nats


def climb(
    table: WeightedTable, start: Node, moves: Sequence[Move], steps: int = 12
) -> QuickFit | None:
    """The last formula on the way up, cut down to about the limit; None if no step pays."""
    fit = first = table.fit(start)
    for _ in range(steps):
        if not EXACT < fit.error < math.inf or table.late:
            break
        tangent = Tangent(table, fit.tree)
        changed = (table.fit(tree, GLANCE) for move in moves for tree in move(tangent))
        promising = sorted(
            (f for f in changed if f.size <= table.max_size + SLACK), key=table.score
        )
        fitted = [table.fit(f.tree, THOROUGH) for f in promising[:FITTED_CHANGES]]
        tree = table.simplified(min(fitted, key=table.score).tree) if fitted else None
        better = pruned(table, table.fit(tree, GLANCE)) if tree else fit
        if not table.score(better) < table.score(fit) - LEAST_GAIN:
            break
        fit = better
    return None if fit is first else pruned(table, fit, table.max_size + 2)


def pruned(table: WeightedTable, fit: QuickFit, most: int = MAX_NODES) -> QuickFit:
    """Without the branches that no longer pay, and the weakest of those that pass `most` nodes."""

    def predicted_score(pruning: Pruning) -> float:
        error, size = max(pruning.error, fit.error), fit.size - pruning.place.branch.size - 1
        return table.score(QuickFit(fit.tree, error, size, fit.constants - pruning.constants))

    while EXACT < fit.error < math.inf and not table.late:
        tangent, bar = Tangent(table, fit.tree), math.inf if fit.size > most else table.score(fit)
        prunings = sorted(tangent.prunings(), key=predicted_score)[:FITTED_PRUNINGS]
        trees = (table.simplified(tangent.without(p)) for p in prunings if predicted_score(p) < bar)
        shorter = [f for f in map(table.fit, filter(None, trees)) if f.size < fit.size]
        if not shorter or not table.score(best := min(shorter, key=table.score)) < bar:
            break
        fit = best
    return fit
