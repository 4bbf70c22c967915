"""Two or three regimes: found with a simple model on each side, then fitted one by one."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from dimorph.formula.algebra.regimes import Regime, regimes
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, ZERO, Node, call, replaced, terms
from dimorph.inference.joining import Joiner, quantities
from dimorph.inference.linear_algebra import scaled
from dimorph.inference.proposals.simple import (
    MAX_COLUMNS,
    has_one_sign,
    likely_columns,
    logarithms,
    part_of,
    product,
    simplest,
)
from dimorph.inference.proposals.splits import LinearModel, best_split
from dimorph.inference.proposals.table import WeightedTable

ROWS = 384  # on which regimes are looked for
LEAST_ROWS = 12
MARGIN = 0.08  # nats for each row, by which regimes must beat a smooth change
MARGIN_ROWS = 30  # so that a small table has a margin too
NEAR_ONSET = 0.15  # of the distances from a threshold, where the noise has its say
BEHIND = 4.0  # times the parent's error
LEAST_PLATEAU, PLATEAU_SHARE = 3, 1 / 30  # rows, and their share
LEAST_REST = 5  # rows beside the plateaus
SAME = 1e-12  # the share by which the values of a plateau may differ
MOST_SQUARED = 3  # variables of a quadratic


def switches(table: WeightedTable, parent: Node) -> Iterator[Node]:
    """Proposes a formula for each way to part the rows into regimes, with a simple one in each."""
    allowed = {"min", "max", "where", *COMPARISONS}
    if table.count < LEAST_ROWS or allowed.isdisjoint(table.operators):
        return
    table = part_of(table, np.arange(table.count) < ROWS)
    columns = likely_columns(table)
    joiner = Joiner(table.x, columns, table.operators, table.positive)
    for sides in (*_breaks(table, columns, parent), *_plateaus(table)):
        parts = [Regime(simplest(part_of(table, rows), columns, parent), rows) for rows in sides]
        joined = joiner.joined(parts)
        trees = [short for tree in joined for short in joiner.shortened(tree)]
        if len(parts) == 2:
            trees += [onset for tree in joined for onset in _onsets(table, tree)]
        if (fits := table.fits(trees)) and not table.late:
            yield fits[0].tree


def _breaks(table: WeightedTable, columns: list[int], parent: Node) -> Iterator[list[np.ndarray]]:
    """Yields the sides of the best split, if it beats any smooth change along the same quantity."""
    compared = np.array([evaluate(q, table.x) for q in quantities(table.x, columns, ("abs", "/"))])
    models = list(_models(table, columns, parent))
    found = [split for model in models if not table.late and (split := best_split(model, compared))]
    if not found:
        return
    best = min(found, key=lambda split: split.score)
    # Two simple sides may trail the parent, since they are yet to be refined.
    if best.score < models[0].score(BEHIND * table.fit(parent, 0).error, 0):
        smooth = (model.smooth_score(best.along, len(best.sides) + 1) for model in models)
        if all(best.score + MARGIN * (table.count + MARGIN_ROWS) < score for score in smooth):
            yield best.sides


def _plateaus(table: WeightedTable) -> Iterator[list[np.ndarray]]:
    """Yields the rows at the target's least or greatest value, if other values seldom repeat."""
    ends = table.y.min(), table.y.max()
    rest = table.y[~np.isin(table.y, ends)]
    is_continuous = len(rest) >= LEAST_REST and len(np.unique(rest)) > len(rest) / 2
    for end in ends:
        flat = np.abs(table.y - end) <= SAME * abs(end)
        if is_continuous and flat.sum() >= max(LEAST_PLATEAU, PLATEAU_SHARE * table.count):
            yield [flat, ~flat]


def _onsets(table: WeightedTable, switch: Node) -> Iterator[Node]:
    """If one side of a switch is flat, fits the other as a power of the distance from it."""
    if switch.op != "where" or not {"max", "pow"} <= {*table.operators}:
        return
    test, above, below = switch.args
    x, threshold = test.args
    if x.args:  # the quantity is not a plain variable
        return
    for level, distance in ((below, call("-", x, threshold)), (above, call("-", threshold, x))):
        inputs = table.x.copy()
        inputs[x.column] = evaluate(distance, table.x)
        rows = inputs[x.column] > NEAR_ONSET * inputs[x.column].max()
        if level.op == CONSTANT and rows.sum() > len(table.varying) + 2:
            part = part_of(table, rows, inputs, table.y - level.value)
            if has_one_sign(part) and part.varying:
                onset = replaced(product(part, logged=True), x, call("max", ZERO, distance))
                yield call("+", onset, level)


def _models(table: WeightedTable, columns: list[int], parent: Node) -> Iterator[LinearModel]:
    """Yields models that may break: a plane, a quadratic, a power law, the parent's terms."""
    x = scaled(table.x[columns])
    yield LinearModel(x, table.y, table.weights)
    if len(columns) <= MOST_SQUARED:
        products = [a * b for a, b in combinations_with_replacement(x, 2)]
        yield LinearModel(np.array([*x, *products]), table.y, table.weights)
    if has_one_sign(table):
        sizes = np.abs(table.y)
        yield LinearModel(logarithms(table, columns), np.log(sizes), np.ones(table.count), sizes)
    for largest in regimes(parent, table.x, table.operators, table.positive)[:1]:
        values = np.array([table.values(term) for term, _ in terms(largest.tree) if term.args])
        if 0 < len(values) <= MAX_COLUMNS and np.isfinite(values).all():
            yield LinearModel(values, table.y, table.weights)
