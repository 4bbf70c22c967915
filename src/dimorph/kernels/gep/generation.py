"""The gender paper's flowchart: select by gender, breed, score, replace, and flood."""

import numpy as np

from dimorph.kernels.gep.mating import select_parents
from dimorph.kernels.gep.population import (
    Population,
    champion_below,
    create,
    populate,
    propose,
    score,
)
from dimorph.kernels.gep.ranking import sort
from dimorph.kernels.gep.survival import accept, flood
from dimorph.kernels.jit import helper, kernel
from dimorph.kernels.lsq.columns import Sample, bind
from dimorph.kernels.rng import uniform
from dimorph.kernels.rules import PLAIN
from dimorph.kernels.workspace import Record


@helper
def _generation(island: Population, box: np.ndarray, rules: Record, work: Record) -> None:
    """Breeds and scores one generation's children, and lets them replace some of the old."""
    ranking, chromosomes, parents = island.ranking, island.chromosomes, island.parents
    select_parents(ranking, parents, rules, island.rng)
    for k in range(0, rules.children, 2):
        mother, father = chromosomes[parents[k]], chromosomes[parents[k + 1]]
        if rules.link != PLAIN and uniform(island.rng) < rules.elite_parent:
            mother = champion_below(island, mother)
        slots = ranking.order[rules.population + k], ranking.order[rules.population + k + 1]
        children = chromosomes[slots[0]], chromosomes[slots[1]]
        fresh = propose(children, (mother, father), rules, work, island.rng)
        for sibling in range(2):
            score(island, slots[sibling], fresh[sibling], box, rules, work)
    accept(ranking, rules.children, rules, island.rng)
    if rules.flood_threshold > 0.0:
        drowned = flood(ranking, rules)
        for k in range(drowned):
            create(island, ranking.spare[k], box, rules, work)
        if drowned:
            sort(ranking, 0, rules.population)


@kernel
def evolve(
    space: np.ndarray,
    island: Population,
    sample: Sample,
    settings: np.ndarray,
    evaluations: int,
    trace: np.ndarray,
) -> int:
    """Runs whole generations until `evaluations` are spent or the tolerance is met.

    If `trace` has entries, it gets each generation's best cost, and its end also ends the run.
    Returns the evaluations spent.
    """
    work, rules, ranking = space[0], settings[0], island.ranking
    bind(work, sample)
    work.evaluations = 0
    # The second test stops it when there is a trace, and that is full.
    while work.evaluations < evaluations and not 0 < len(trace) <= island.generation[0] + 1:
        if island.generation[0] < 0:
            populate(island, sample.box, rules, work)
        else:
            _generation(island, sample.box, rules, work)
        island.generation[0] += 1
        best = ranking.costs[ranking.order[0]]
        if len(trace):
            trace[island.generation[0]] = best
        if best <= rules.tolerance:
            break
    return work.evaluations
