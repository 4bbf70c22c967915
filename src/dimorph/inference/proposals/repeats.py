"""One term that repeats over many columns, as the terms of a sum over like parts do."""

from collections.abc import Iterator

import numpy as np

from dimorph.formula.tree import ONE, Node, chained, columns_in, replaced, size, terms, variable
from dimorph.hyperparameters import NODE_PRICE
from dimorph.inference.linear_algebra import finite
from dimorph.inference.proposals.stepwise import Stepwise
from dimorph.inference.proposals.table import WeightedTable
from dimorph.inference.proposals.tangent import times

MAX_VARIABLES = 64


def repeats(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Copies each term in one variable to every other variable, and proposes the best sum."""
    present = [term for term, _ in terms(parent)]
    copies = [
        replaced(term, variable(*columns_in(term)), variable(column))
        for term in present
        if len(columns_in(term)) == 1
        for column in table.varying[:MAX_VARIABLES]
    ]
    pool = [*dict.fromkeys([ONE, *present, *copies])]
    columns = finite(np.array([*map(table.values, pool)]) * table.weights)
    prices = NODE_PRICE * np.array([*map(size, pool)])
    regression = Stepwise(columns, table.y * table.weights, prices)
    kept = regression.grown([0])
    if any(pool[k] not in (ONE, *present) for k in kept):
        yield chained("+", map(times, regression.weights(kept), (pool[k] for k in kept)))
