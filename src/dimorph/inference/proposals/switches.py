"""Two or three regimes: found with a simple model on each side, then fitted one by one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from dimorph.formula.algebra.regimes import Regime, regimes
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operators import COMPARISONS
from dimorph.formula.tree import CONSTANT, ZERO, Node, call, constant, substituted, terms, variable
from dimorph.inference.joining import Joiner, quantities
from dimorph.inference.proposals.simple import (
    MAX_COLUMNS,
    has_one_sign,
    likely_columns,
    logarithms,
    part_of,
    product,
    simplest,
)
from dimorph.inference.proposals.splits import Model, best_split
from dimorph.inference.proposals.table import Table

ROWS = 384  # on which regimes are looked for
LEAST_ROWS = 12
MARGIN = 0.08  # nats for each row, by which regimes must beat a smooth change
BEHIND = 4.0  # times the parent's error


def switches(table: Table, parent: Node) -> Iterator[Node]:
    allowed = {"min", "max", "where", *COMPARISONS}
    if table.count < LEAST_ROWS or allowed.isdisjoint(table.operators):
        return
    table = part_of(table, np.arange(table.count) < ROWS)
    columns = likely_columns(table)
    joiner = Joiner(table.x, columns, table.operators, table.positive)
    for sides in (*_breaks(table, columns, parent), *_plateaus(table)):
        parts = [Regime(simplest(part_of(table, rows), columns, parent), rows) for rows in sides]
        joined = joiner.joined(parts)
        trees = [own for tree in joined for own in joiner.shortened(tree)]
        trees += [own for tree in joined if len(parts) == 2 for own in _onsets(table, tree)]
        trials = [table.fit(tree) for tree in map(table.simplified, trees) if tree]
        if trials and not table.late:
            yield min(trials, key=table.length).tree
    yield from _clipped(table, parent)


def _breaks(table: Table, columns: list[int], parent: Node) -> Iterator[list[np.ndarray]]:
    """The best split, if it beats each model with any smooth change along the same quantity."""
    compared = np.array([evaluate(q, table.x) for q in quantities(table.x, columns, ("abs", "/"))])
    models = list(_models(table, columns, parent))
    found = [split for model in models if not table.late and (split := best_split(model, compared))]
    if not found:
        return
    best = min(found, key=lambda split: split.length)
    # Two simple sides may trail the parent, since they are yet to be refined.
    if best.length < models[0].length(BEHIND * table.fit(parent, 0).error, 0):
        smooth = (model.smooth_length(best.along, len(best.sides) + 1) for model in models)
        if all(best.length + MARGIN * (table.count + 30) < length for length in smooth):
            yield best.sides


def _plateaus(table: Table) -> Iterator[list[np.ndarray]]:
    """The rows that share the target's least or greatest value, if other values seldom repeat."""
    rest = table.y[(table.y != table.y.min()) & (table.y != table.y.max())]
    for end in (table.y.min(), table.y.max()):
        flat = np.abs(table.y - end) <= 1e-12 * abs(end)
        if flat.sum() >= max(3, table.count / 30) and len(np.unique(rest)) > 0.5 * len(rest) > 2:
            yield [flat, ~flat]


def _onsets(table: Table, switch: Node) -> Iterator[Node]:
    """Where one side is flat: the other as a power of the distance from the threshold."""
    if (
        switch.op != "where"
        or switch.args[0].args[0].args
        or not {"max", "pow"} <= {*table.operators}
    ):
        return
    (x, threshold), (above, below) = switch.args[0].args, switch.args[1:]
    for level, distance in ((below, call("-", x, threshold)), (above, call("-", threshold, x))):
        inputs = table.x.copy()
        inputs[x.column] = evaluate(distance, table.x)
        rows = inputs[x.column] > 0.15 * inputs[x.column].max()  # nearer, the noise has its say
        if level.op == CONSTANT and rows.sum() > len(table.varying) + 2:
            part = part_of(table, rows, inputs, table.y - level.value)
            if has_one_sign(part) and part.varying:
                columns = [*map(variable, range(len(inputs)))]
                columns[x.column] = call("max", ZERO, distance)
                yield call("+", substituted(product(part, True), columns), level)


def _clipped(table: Table, parent: Node) -> Iterator[Node]:
    """The parent with a ceiling or a floor, where that pays."""
    levels, bar = np.sort(table.values(parent)), table.length(table.fit(parent))
    for op, shares in (("min", (0.9, 0.7, 0.45)), ("max", (0.1, 0.3, 0.55))):
        if op in table.operators and parent.args and not table.late:
            starts = (constant(1.0001 * levels[int(share * table.count)]) for share in shares)
            trials = [table.fit(call(op, start, parent), everything=True) for start in starts]
            if table.length(best := min(trials, key=table.length)) < bar:
                yield best.tree


def _models(table: Table, columns: list[int], parent: Node) -> Iterator[Model]:
    """A plane, a quadratic, a power law, and the parent's terms."""
    x = table.x[columns]
    x = x / np.abs(x).max(axis=1)[:, None]
    yield Model(x, table.y, table.weights)
    if len(columns) <= 3:
        products = [a * b for a, b in combinations_with_replacement(x, 2)]
        yield Model(np.array([*x, *products]), table.y, table.weights)
    if has_one_sign(table):
        sizes = np.abs(table.y)
        yield Model(logarithms(table, columns), np.log(sizes), np.ones(table.count), sizes)
    smooth = regimes(parent, table.x, table.operators, table.positive)
    own = [table.values(term) for part in smooth[:1] for term, _ in terms(part.tree) if term.args]
    if 0 < len(own) <= MAX_COLUMNS and np.isfinite(own).all():
        yield Model(np.array(own), table.y, table.weights)
