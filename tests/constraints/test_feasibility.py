"""The islands' own count of constants, against the formulas that their chromosomes stand for."""

import numpy as np

from dimorph.constraints.parse import read_constraints
from dimorph.constraints.structural import NO_CONSTRAINTS
from dimorph.evolution.archipelago import Archipelago
from dimorph.formula.operator_sets import DEFAULT_OPERATORS
from dimorph.formula.tree import leaves
from dimorph.options import Options
from dimorph.structure.problem import Problem
from dimorph.structure.scalar import Structure

X = np.random.default_rng(0).uniform(0.5, 3, (100, 2))
PROBLEM = Problem.of(X, 4 + np.sin(X[:, 0] * X[:, 1]) * X[:, 1])


def survivors(limits):
    """The formulas that live on each of the first islands after an epoch."""
    search = Archipelago(Structure(PROBLEM, Options(max_size=40), DEFAULT_OPERATORS, limits))
    search.next_job()
    for job in list(search.queue)[:8]:
        island = search.worker.island(job).evolved(4000)
        living = island.population.chromosomes[island.population.ranking.order[:10]]
        yield from (island.whole(c) for c in living if c["error"] < np.inf)


def test_islands_keep_to_a_limit_that_they_would_break():
    ranges = PROBLEM.summary.ranges
    limits = read_constraints(["constants <= 1"], "ab", "y", ranges, DEFAULT_OPERATORS, 40)
    steered, free = (
        [len(leaves(tree)) for tree in survivors(given)] for given in (limits, NO_CONSTRAINTS)
    )
    assert len(steered) >= 10
    assert np.mean(steered) < 0.7 * np.mean(free)
