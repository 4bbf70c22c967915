"""Gives the proposals their turns, on the part of the model that islands evolve."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dimorph.evolution.migration import Migration
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node, substituted, variable
from dimorph.inference.likelihood.bounded import half_units
from dimorph.inference.proposals.schedule import PROPOSALS
from dimorph.inference.proposals.table import ROWS, WeightedTable
from dimorph.settings import LinkName
from dimorph.structure.part import Part
from dimorph.structure.scalar import Structure

LEAST_ROWS = 5
SMALLER_ROWS = 256  # of a smaller search, the most
SMALLER_EVALUATIONS = 300_000  # likewise, since later jobs wait for this one
SMALLER_SIZES = (9, 26)
SMALLER_ISLANDS = 3  # so that they restart within a short search
FAINT = 0.05  # of the median weight: such a row's target is mostly error

# From a structure, a guess, a seed, a count of evaluations and a deadline, to the best formula.
ShortSearch = Callable[[Structure, Node, int, int, float], Node]


def proposed(
    migration: Migration, search: ShortSearch, seed: int, number: int, turn: int
) -> Iterator[Node]:
    """Yields the whole formulas of a proposal's turn, until the archive has a new exact one."""
    structure, archive = migration.structure, migration.archive
    # The last number keeps these draws apart from the islands'.
    rng = np.random.default_rng([seed, number, turn, 1])
    part = structure.part_in(structure.draw_context(archive.best.tree, rng))
    is_one_function = part.draw_outputs(None, rng) == (ONE,)
    if not (is_one_function and archive.refits and (table := _table(migration, part, rng, turn))):
        return
    parent = part.within((archive.best if turn == 1 else archive.draw(rng)).tree)
    table.evaluations = PROPOSALS[number].evaluations(turn)
    table.search = partial(_smaller_search, search, structure, table)
    first = archive.best
    for tree in () if table.late else PROPOSALS[number].propose(table, parent):
        yield part.whole(tree)
        if table.late or (archive.best is not first and archive.fitter.is_exact(archive.best)):
            return


def _table(
    migration: Migration, part: Part, rng: np.random.Generator, turn: int
) -> WeightedTable | None:
    """Returns the part's variables, target and weights, or None if there are too few rows."""
    structure, data, best = migration.structure, part.data, migration.archive.best
    if data.seen < LEAST_ROWS or not len(part.varying):
        return None
    rows = slice(min(data.seen, ROWS))
    inputs, y, weights = data.inputs(rows), data.y[rows], data.weights[rows]
    predicted = evaluate(best.tree, inputs)
    if turn > 1:  # what a poor formula misses is no noise
        weights = weights * best.residuals.weighting.factors(y, predicted) ** 2
    y, factors = migration.fitter.likelihood.working(y, predicted, weights)
    y, slope = part.target(inputs, y)
    x, factors = part.variables(inputs), factors * np.abs(slope)
    usable = np.isfinite(y + factors + x.sum(axis=0)) & (factors > 0)
    if usable.sum() < LEAST_ROWS:
        return None
    limits = structure.operators, structure.max_size, rng, migration.deadline, data.count
    table = WeightedTable(x[:, usable], y[usable], factors[usable], part.box, *limits)
    table.varying, table.turn = part.varying.tolist(), turn
    table.best = table.fit(part.within(best.tree), 0)
    # The weighted squares that rounding to the table's digits could leave at most.
    table.rounding = float(np.sum((half_units(data.y[rows])[usable] * table.weights) ** 2))
    return table


def _smaller_search(
    search: ShortSearch,
    structure: Structure,
    table: WeightedTable,
    *,
    column: int,
    target: np.ndarray,
    weights: np.ndarray,
    guess: Node,
    max_size: int,
    evaluations: int,
    links: tuple[LinkName, ...],
) -> Node:
    """Searches for a function of one column, and returns the best formula.

    That search infers its own noise, so the weights only pick its rows.
    """
    rows = np.flatnonzero(weights > FAINT * np.median(weights))[:SMALLER_ROWS]
    if len(rows) < LEAST_ROWS:
        return guess
    smaller = Structure.of(
        table.x[column, rows, None],
        target[rows],
        operators=None if structure.has_default_operators else structure.gene_operators,
        settings=replace(structure.settings, catalogue=False, islands=SMALLER_ISLANDS, links=links),
        max_size=int(np.clip(max_size, *SMALLER_SIZES)),
    )
    guess = substituted(guess, [variable(0)] * len(table.x))  # there, that column is the only one
    seed = int(table.rng.integers(2**62))
    found = search(smaller, guess, seed, min(evaluations, SMALLER_EVALUATIONS), table.deadline)
    return substituted(found, [variable(column)])
