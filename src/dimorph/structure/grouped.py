"""One form for all groups, in which the evidence decides which constants differ.

Islands know no groups. Each sees one group's rows, or all rows as a typical group would have given
them, and the fitter then finds which constants of an island's formula differ.
"""

import math
from functools import cache, cached_property

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.grouped import MAX_GROUPS, Groups
from dimorph.formula.tree import Node
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.parameters.by_group import differing, in_group
from dimorph.parameters.dataset import GroupedDataset
from dimorph.structure.part import Context
from dimorph.structure.problem import Problem

AS_THEY_ARE, BY_RATIO, BY_DIFFERENCE, FIRST_GROUP = range(4)  # the views of the rows
LEAST_ALONE = 10  # rows of a group that an island may have to itself
ALONE = 0.15  # the share of islands that do
RATIOS, RATIOS_OF_EITHER_SIGN = 0.85, 0.4  # the share of the others that see the rows by ratio
MOST_RATIO = 1e9


def partitions_of(problem: Problem) -> list[tuple[Groups, np.ndarray]]:
    """Each column's, and then that of all together. With each row's code."""
    kept = slice(None) if problem.weights is None else problem.weights > 0
    found: dict[bytes, tuple[Groups, np.ndarray]] = {}
    tables = [{name: labels} for name, labels in problem.labels.items()]
    for table in [*tables, dict(problem.labels)] if len(tables) > 1 else tables:
        groups = Groups.of(
            {name: np.asarray(column, object)[kept] for name, column in table.items()}
        )
        if len(table) == 1 and len(groups.labels) > MAX_GROUPS:
            raise InputError(
                f"the column {groups.columns[0]!r} names {len(groups.labels):,} groups, and the "
                f"limit is {MAX_GROUPS:,}: leave it out, or merge some of its labels"
            )
        if 1 < len(groups.labels) <= min(MAX_GROUPS, problem.summary.rows - 3):
            codes = np.maximum(groups.codes(table, strict=False), 0)
            _, firsts = np.unique(codes[kept], return_index=True)
            found.setdefault(firsts[codes[kept]].tobytes(), (groups, codes))  # once each
    return sorted(found.values(), key=lambda pair: len(pair[0].labels))


class Grouping:
    """What groups add to the search in any structure."""

    def __init__(self, data: GroupedDataset) -> None:
        self.data, self._cells = data, cache(data.cells)

    def in_each(self, tree: Node) -> list[Node]:
        """The formula of each group."""
        cells = self._cells() if differing(tree) else []
        return [*dict.fromkeys(in_group(tree, cell) for cell in cells)] or [tree]

    @cached_property
    def _large(self) -> list[np.ndarray]:
        """The rows of each group that has enough."""
        codes = self.data.groups(slice(min(self.data.seen, 4 * JUDGED_ROWS)), self.data.finest)
        rows = (np.flatnonzero(codes == code) for code in np.unique(codes))
        return [group for group in rows if len(group) >= LEAST_ALONE]

    def with_view(self, context: Context, rng: np.random.Generator) -> Context:
        if self._large and rng.random() < ALONE:
            return context._replace(view=FIRST_GROUP + int(rng.integers(len(self._large))))
        if not differing(context.parent):
            return context
        y = self.data.y[:JUDGED_ROWS]
        by_ratio = RATIOS if y.min() >= 0 or y.max() <= 0 else RATIOS_OF_EITHER_SIGN
        return context._replace(view=BY_RATIO if rng.random() < by_ratio else BY_DIFFERENCE)

    def viewed(self, context: Context, likelihood: Likelihood) -> tuple[Context, GroupedDataset]:
        """The rest of the model and the rows, as an island with this context sees them."""
        if context.view >= FIRST_GROUP:
            data = self.data.view(self._large[context.view - FIRST_GROUP])
            context = context._replace(parent=in_group(context.parent, *data.cells(slice(1))))
        else:
            data = self.data.view(np.arange(self.data.judged))
            data.y = self._as_typical(data, context, likelihood)
        return context, data

    @np.errstate(all="ignore")
    def _as_typical(
        self, data: GroupedDataset, context: Context, likelihood: Likelihood
    ) -> np.ndarray:
        """The readings as a typical group would have given them, if the parent were true."""
        expected = likelihood.expected(data.values(context.parent))
        typical = likelihood.expected(evaluate(context.parent, data.inputs(slice(None))))
        ratios = typical / expected
        by_ratio = (context.view == BY_RATIO) & (np.abs(np.log(ratios)) < math.log(MOST_RATIO))
        moved = typical + (data.y - expected) * np.where(by_ratio, ratios, 1.0)
        return np.where(np.isfinite(moved), moved, data.y)
