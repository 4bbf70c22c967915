"""One form for all groups, in which the evidence decides which constants differ.

Islands know no groups. Each sees one group's rows, or all rows as a typical group would have given
them, and the fitter then finds which constants of an island's formula differ.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import MAX_GROUPS, Groups
from dimorph.formula.tree import Node, leaves, variable, with_leaves
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.finalists import Finalist
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.model.derived import unused_names
from dimorph.model.model import Entry, Rival
from dimorph.parameters.by_group import differing, identity, in_group
from dimorph.parameters.dataset import GroupedDataset
from dimorph.structure.filling import picked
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
    """What groups add to any structure. `taken` are names that a new constant must not get."""

    def __init__(self, partitions: Sequence[Groups], data: GroupedDataset, taken: set[str]) -> None:
        self.partitions, self.data, self.taken = partitions, data, taken
        self._cells = cache(data.cells)

    def partition_by(self, columns: Collection[str]) -> int:
        for k, groups in enumerate(self.partitions):
            if {*groups.columns} == {*columns}:
                return len(self.data.box) + k
        raise InputError(
            f"no constant can differ by {' and '.join(columns)}: that makes one group, too many "
            "for the rows, or the same groups as another column does"
        )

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

    def _grouped(self, formula: Formula, tree: Node) -> Formula:
        """From the typical group's. Its constants get the names that they have in `tree`."""
        if not (found := differing(formula.tree)):
            return formula
        made = unused_names(self.taken)
        names = {_untied(leaf): leaf.name or next(made) for leaf in differing(tree)}
        columns = {leaf: variable(k) for k, leaf in enumerate(found, len(formula.variables))}
        values = {names[_untied(leaf)]: identity(leaf).values for leaf in found}
        form = with_leaves(formula.tree, lambda node: columns.get(node, node))
        places = [identity(leaf).partition - len(self.data.box) for leaf in found]
        groups = [self.partitions[place] for place in places]
        by_group = dict(zip(values, zip(groups, values.values(), strict=True), strict=True))
        return Formula(form, (*formula.variables, *values)).with_groups(by_group)

    def entry(self, entry: Entry, finalist: Finalist) -> Entry:
        """From the typical group's."""
        tree, known = finalist.fit.tree, finalist.uncertainty
        if not (found := differing(entry.formula.tree)):
            return entry
        assert known
        shown = leaves(entry.formula.tree)
        shared = [place for place, leaf in enumerate(shown) if not leaf.differs]
        errors, places = [entry.standard_errors[place] for place in shared], [*shared]
        for leaf in found:
            place, by_group = shown.index(leaf), np.hypot.reduce(known.by_group[leaf], axis=0)
            is_known = (by_group > 0) & (entry.standard_errors[place] >= 0)
            errors += np.where(is_known, by_group, np.nan).tolist()
            places += [place] * len(by_group)
        if filling := entry.filling:
            named = [place for place, name in enumerate(filling.names) if name]
            kept = [k for k, place in enumerate(named) if place in shared]
            filling = replace(
                filling,
                names=picked(filling.names, shared),
                parts={name: self._grouped(part, tree) for name, part in filling.parts.items()},
                correlations=[[filling.correlations[i][j] for j in kept] for i in kept],
            )
        return replace(
            entry,
            formulas=(self._grouped(entry.formula, tree),),
            standard_errors=tuple(errors),
            units=picked(entry.units, places),
            filling=filling,
        )

    def rival(self, rival: Rival, finalist: Finalist) -> Rival:
        tree, known = finalist.fit.tree, finalist.uncertainty
        if not (found := differing(rival.opened.tree)):
            return rival
        assert known
        shared = [not leaf.differs for leaf in leaves(rival.opened.tree)]
        modes = np.reshape(rival.modes, (len(rival.modes), len(shared)))[:, shared]
        return replace(
            rival,
            formula=self._grouped(rival.formula, tree),
            opened=self._grouped(rival.opened, tree),
            modes=np.hstack([modes, *(known.by_group[leaf] for leaf in found)]).tolist(),
        )


def _untied(leaf: Node) -> Node:
    """As it stands in a part of a template."""
    return leaf.with_identity(tie=0)
