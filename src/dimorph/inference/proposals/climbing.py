"""Matching pursuit on formulas: take the best of some changes, fit all constants, and go on."""

import math
from collections.abc import Callable, Iterable, Sequence

from dimorph.formula.tree import Node
from dimorph.inference.proposals.table import EXACT, QuickFit, WeightedTable
from dimorph.inference.proposals.tangent import Tangent

Move = Callable[[Tangent], Iterable[Node]]  # the few changes of one kind that promise most

SLACK = 8  # nodes beyond the limit, which rounding and pruning may take away
GLANCE, THOROUGH = 3, 12  # iterations of a rough fit, and of a full one
FITTED_CHANGES = 2
LEAST_GAIN = 1.0  # nats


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
