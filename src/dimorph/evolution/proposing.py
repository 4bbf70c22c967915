"""Gives the proposals their turns, on the part of the model that islands evolve."""

from collections.abc import Iterator

import numpy as np

from dimorph.evolution.migration import Migration
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node
from dimorph.inference.likelihood.bounded import half_units
from dimorph.inference.proposals.schedule import PROPOSALS
from dimorph.inference.proposals.table import ROWS, WeightedTable
from dimorph.structure.part import Part

LEAST_ROWS = 5


def proposed(migration: Migration, seed: int, number: int, turn: int) -> Iterator[Node]:
    """The whole formulas of a proposal's turn, until one is exact."""
    structure, archive = migration.structure, migration.archive
    rng = np.random.default_rng([seed, number, turn, 1])
    part = structure.part_in(structure.draw_context(archive.best.tree, rng))
    is_one_function = part.draw_outputs(None, rng) == (ONE,)
    if not (is_one_function and archive.refits and (table := _table(migration, part, rng, turn))):
        return
    with np.errstate(all="ignore"):
        parent = part.within((archive.best if turn == 1 else archive.draw(rng)).tree)
    trees = PROPOSALS[number].propose(table, parent)
    first = archive.best
    while not (table.late or (archive.best is not first and archive.fitter.is_exact(archive.best))):
        with np.errstate(all="ignore"):
            tree = next(trees, None)
        if tree is None:
            return
        yield part.whole(tree)


@np.errstate(all="ignore")
def _table(
    migration: Migration, part: Part, rng: np.random.Generator, turn: int
) -> WeightedTable | None:
    structure, data, best = migration.structure, part.data, migration.archive.best
    if data.seen < LEAST_ROWS or not len(part.varying):
        return None
    rows = slice(min(data.seen, ROWS))
    inputs, y, weights = data.inputs(rows), data.y[rows], data.weights[rows]
    p = evaluate(best.tree, inputs)
    if turn > 1:  # what a poor formula misses is no noise
        weights = weights * best.residuals.weighting.factors(y, p) ** 2
    y, factors = migration.fitter.likelihood.working(y, p, weights)
    y, slope = part.target(inputs, y)
    x, factors = part.variables(inputs), factors * np.abs(slope)
    usable = np.isfinite(y + factors + x.sum(axis=0)) & (factors > 0)
    if usable.sum() < LEAST_ROWS:
        return None
    rest = structure.operators, structure.max_size, rng, migration.deadline, data.count
    table = WeightedTable(x[:, usable], y[usable], factors[usable], part.box, *rest)
    table.varying, table.turn = part.varying.tolist(), turn
    table.least_error = table.fit(part.within(best.tree), 0).error
    table.rounding = float(np.sum((half_units(data.y[rows])[usable] * table.weights) ** 2))
    return table
