"""Gives the proposals their turns, on the part of the model that islands evolve."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import ONE, Node
from dimorph.inference.archive import Archive
from dimorph.inference.proposals.schedule import PROPOSALS
from dimorph.inference.proposals.table import ROWS, WeightedTable
from dimorph.structure.part import Part
from dimorph.structure.scalar import Structure

LEAST_ROWS = 5


def proposed(
    structure: Structure, archive: Archive, seed: int, since: int, until: int, deadline: float
) -> Iterator[Node]:
    """The whole formulas of the proposals whose turn falls between these counts of evaluations."""
    wanted = structure.settings.proposals and structure.settings.links
    for number, proposal in enumerate(PROPOSALS if wanted else ()):
        if (turn := proposal.turns(until)) == proposal.turns(since) or archive.fitter.noiseless:
            continue
        rng, best = np.random.default_rng([seed, number, turn, 1]), archive.best
        part = structure.part_in(structure.draw_context(best.tree, rng))
        if part.draw_outputs(None, rng) != (ONE,) or part.data.seen < LEAST_ROWS:
            return
        with np.errstate(all="ignore"):
            table = _table(structure, archive, part, rng, turn, deadline)
            parent = part.within((best if turn == 1 else archive.draw(rng)).tree)
        trees = proposal.propose(table, parent) if table and not table.late else iter(())
        while table and not table.late and not archive.fitter.noiseless:
            with np.errstate(all="ignore"):
                tree = next(trees, None)
            if tree is None:
                break
            yield part.whole(tree)


def _table(
    structure: Structure,
    archive: Archive,
    part: Part,
    rng: np.random.Generator,
    turn: int,
    deadline: float,
) -> WeightedTable | None:
    data, best, rows = part.data, archive.best, slice(min(part.data.seen, ROWS))
    inputs, y = data.inputs(rows), data.y[rows]
    weights, p = np.sqrt(data.weights[rows]), evaluate(best.tree, inputs)
    # What a poor formula misses is no noise, so a first turn does not follow its weights.
    if turn > 1:
        weights = weights * best.residuals.weighting.factors(y, p)
    y, weights = archive.fitter.likelihood.working(y, p, weights**2)
    y, gain = part.target(inputs, y)
    weights = weights * np.abs(gain)
    x = part.variables(inputs)
    usable = np.isfinite(y + weights + x.sum(axis=0)) & (weights > 0)
    if usable.sum() < LEAST_ROWS:
        return None
    rest = structure.operators, structure.max_size, rng, deadline, data.count
    table = WeightedTable(x[:, usable], y[usable], weights[usable], part.box, *rest)
    table.varying = part.varying.tolist()
    table.turn = turn
    table.least_error = table.fit(part.within(best.tree), 0).error
    return table if table.varying else None
