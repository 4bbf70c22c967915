"""One form for all groups, in which the evidence decides which constants differ.

Islands know no groups. They see the rows as a typical group would have given them, and the fitter
then finds which constants of an island's formula differ.
"""

import math

import numpy as np

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.grouped import MAX_GROUPS, Groups
from dimorph.inference.dataset import JUDGED_ROWS
from dimorph.inference.likelihood.normal import Likelihood
from dimorph.parameters.dataset import GroupedDataset
from dimorph.structure.part import Context
from dimorph.structure.problem import Problem

BY_RATIO, BY_DIFFERENCE = 1, 2  # the views of the rows
RATIOS, RATIOS_OF_EITHER_SIGN = 0.85, 0.4  # the share of the islands that see the rows by ratio
MOST_RATIO = 1e9
SPARE_ROWS = 3  # beyond one for each group


def partitions_of(problem: Problem) -> dict[Groups, np.ndarray]:
    """Returns the groups of each label column and of all together, with each row's code.

    Those with the fewest groups come first.
    """
    kept = slice(None) if problem.weights is None else problem.weights > 0
    found: dict[bytes, tuple[Groups, np.ndarray]] = {}
    tables = [{name: labels} for name, labels in problem.labels.items()]
    if len(tables) > 1:
        tables.append(dict(problem.labels))
    for table in tables:
        used = {name: np.asarray(labels, object)[kept] for name, labels in table.items()}
        groups = Groups.of(used)
        if len(table) == 1 and len(groups.labels) > MAX_GROUPS:
            raise InputError(
                f"the column {groups.columns[0]!r} names {len(groups.labels):,} groups, and the "
                f"limit is {MAX_GROUPS:,}: leave it out, or merge some of its labels"
            )
        if 1 < len(groups.labels) <= min(MAX_GROUPS, problem.summary.rows - SPARE_ROWS):
            # A row without weight may have a label that is in no group. It joins the first.
            codes = np.maximum(groups.codes(table, strict=False), 0)
            # Two partitions are the same if each row's group starts at the same row in both.
            _, firsts = np.unique(codes[kept], return_index=True)
            found.setdefault(firsts[codes[kept]].tobytes(), (groups, codes))
    return dict(sorted(found.values(), key=lambda pair: len(pair[0].labels)))


def draw_view(data: GroupedDataset, rng: np.random.Generator) -> int:
    """Draws whether an island sees the groups' readings scaled or shifted to a typical group's."""
    y = data.y[:JUDGED_ROWS]
    by_ratio = RATIOS if y.min() >= 0 or y.max() <= 0 else RATIOS_OF_EITHER_SIGN
    return BY_RATIO if rng.random() < by_ratio else BY_DIFFERENCE


def as_typical(given: GroupedDataset, context: Context, likelihood: Likelihood) -> GroupedDataset:
    """Returns the readings as a typical group would have given them, if the parent were true."""
    data = given.view(np.arange(given.judged))
    expected = likelihood.expected(data.values(context.parent))
    typical = likelihood.expected(evaluate(context.parent, data.inputs(slice(None))))
    ratios = typical / expected
    by_ratio = (context.view == BY_RATIO) & (np.abs(np.log(ratios)) < math.log(MOST_RATIO))
    # Each row keeps its residual, which is scaled too if the view is by ratio.
    moved = typical + (data.y - expected) * np.where(by_ratio, ratios, 1.0)
    data.y = np.where(np.isfinite(moved), moved, data.y)
    return data
