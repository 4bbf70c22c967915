"""An island's individuals: how each is made, and how it gets its cost and its gender."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.constraints import obeys
from dimorph.kernels.genome import CHROMOSOME, copy_chromosome, express, randomize
from dimorph.kernels.gep.edits import edit, share_genes
from dimorph.kernels.gep.ranking import Ranking, gender_of, new_ranking, sort
from dimorph.kernels.gep.variation import recombine, vary
from dimorph.kernels.jit import helper
from dimorph.kernels.lsq.columns import cached_column, summarize
from dimorph.kernels.lsq.linking import are_bounded, score_fitted
from dimorph.kernels.lsq.variable_projection import tune
from dimorph.kernels.rng import below, mix, uniform
from dimorph.kernels.rules import PLAIN
from dimorph.kernels.simd.lanes import STRIDE, address, load, muladd, store
from dimorph.kernels.workspace import Record

SEEN = 1 << 13
BALANCING_TRIES = 20  # for each individual of the first population


class Population(NamedTuple):
    """All that an island changes as it evolves."""

    chromosomes: np.ndarray  # one for each slot
    ranking: Ranking
    parents: np.ndarray  # scratch
    champions: np.ndarray  # the least error ever seen at each size
    seen: np.ndarray  # recent forms and behaviours, by hash
    rng: np.ndarray
    generation: np.ndarray  # one number; -1 before the first population is made


def new_population(rules: Record, rng: np.ndarray) -> Population:
    ranking = new_ranking(
        rules["population"], rules["children"], rules["genders"], rules["sections"]
    )
    champions = np.zeros(rules["max_size"] + 1, CHROMOSOME)
    champions["error"] = np.inf
    return Population(
        chromosomes=np.zeros(len(ranking.costs), CHROMOSOME),
        ranking=ranking,
        parents=np.zeros(rules["children"], np.int64),
        champions=champions,
        seen=np.zeros(SEEN, np.uint32),
        rng=rng,
        generation=np.full(1, -1, np.int64),
    )


@helper
def propose(
    children: tuple[Record, Record],
    parents: tuple[Record, Record],
    rules: Record,
    work: Record,
    rng: np.ndarray,
) -> tuple[int, int]:
    """Two children of two parents. Returns the mask of the new genes in each."""
    copy_chromosome(children[0], parents[0], rules)
    copy_chromosome(children[1], parents[1], rules)
    touched = recombine(children[0], children[1], rules, rng)
    first = fresh = 0
    for k in range(2):
        first, fresh = fresh, vary(children[k], touched, rules, rng)
        shared = 0
        if uniform(rng) < rules.gene_sharing:
            shared = share_genes(children[k], parents[1 - k], rules, rng)
        if uniform(rng) < rules.edit and (not shared or uniform(rng) < 0.5):
            fresh |= edit(children[k], parents[1 - k], rules, work, rng)
    return first, fresh


@helper
def _was_seen(seen: np.ndarray, key: np.uint64) -> bool:
    key = mix(key)
    slot, mark = key & np.uint64(SEEN - 1), np.uint32(key >> np.uint64(32))
    found = seen[slot] == mark
    seen[slot] = mark
    return found


@helper
def hashes(child: Record, rules: Record) -> tuple[np.uint64, np.uint64]:
    """Of the active genes in any order: with their constants, and without."""
    key = shape = np.uint64(0)
    for gene in range(rules.genes):
        if child.active >> gene & 1:
            output = np.uint64(2 * (gene % rules.outputs) + 1)
            key, shape = key + child.keys[gene] * output, shape + child.shapes[gene] * output
    return key, shape


@helper
def _score_plain(work: Record, chromosome: Record, rules: Record) -> None:
    """The papers' link: the genes are added with the chromosome's own weights."""
    residual, end = address(work.residual), 8 * work.rows
    source, chromosome.size = work.target, -1
    for gene in range(rules.genes):
        values = cached_column(work, chromosome, gene, rules)
        weight, i = -chromosome.weights[gene], 0
        while i < end:
            store(residual + i, muladd(load(values + i), weight, load(source + i)))
            i += STRIDE
        source = residual
        chromosome.size += chromosome.sizes[gene] + 1
    error = summarize(work, rules)
    chromosome.cost = chromosome.error = error if error < math.inf else math.inf


@helper
def _score_child(
    child: Record, fresh: int, seen: np.ndarray, box: np.ndarray, rules: Record, work: Record
) -> bool:
    """Scores under a fitted link. False for a child that failed or brings nothing new."""
    key, _ = hashes(child, rules)
    if _was_seen(seen, key):
        return False
    if rules.bounded and not are_bounded(work, child, fresh, box, rules):
        return False
    parent_cost, offered = child.cost, child.active
    if not score_fitted(work, child, fresh, rules):
        return False

    tunable = 0
    for gene in range(rules.genes):
        tunable |= int(child.numbers[gene] > 0) << gene
    fresh &= offered
    hopeful = child.active & tunable and child.cost < parent_cost + rules.near_miss
    lucky = (mix(key) >> np.uint64(40)) < rules.tuning * 2**24
    promising = (hopeful and child.active & fresh) or (lucky and fresh & tunable)
    if promising and rules.tuning > 0.0 and child.error > 1e-20:
        kept = child.active
        child.active |= fresh & tunable
        goal = child.error * math.exp(parent_cost - child.cost)
        changed = tune(work, child, goal, rules)
        if not changed:
            child.active = kept
        elif not score_fitted(work, child, changed | fresh, rules):
            return False
        if rules.bounded and not are_bounded(work, child, changed & child.active, box, rules):
            return False
    if not obeys(work, child, rules):
        return False
    behaviour = np.int64(math.log(child.error) * 1e7) * 1024 + child.size
    return not _was_seen(seen, np.uint64(behaviour))


@helper
def score(
    island: Population, slot: int, fresh: int, box: np.ndarray, rules: Record, work: Record
) -> None:
    """Gives the individual in a slot its cost, its errors and its gender."""
    child, ranking = island.chromosomes[slot], island.ranking
    work.evaluations += 1
    if rules.link == PLAIN:
        _score_plain(work, child, rules)
    elif not _score_child(child, fresh, island.seen, box, rules, work):
        child.cost = child.error = math.inf
    if child.error == math.inf and rules.link != PLAIN:
        child.active = 0
    ranking.costs[slot] = child.cost
    for section in range(rules.sections):
        error = work.errors[section] if child.cost < math.inf else math.nan
        slight = error**2 < rules.sign_threshold**2 * child.error
        ranking.errors[slot, section] = 0.0 if slight else error
    ranking.genders[slot] = gender_of(ranking.errors, slot, rules, island.rng)
    if rules.contest:
        ranking.kin[slot] = hashes(child, rules)[1]
    if child.size <= rules.max_size and child.error < island.champions[child.size].error:
        copy_chromosome(island.champions[child.size], child, rules)


@helper
def _conceive(child: Record, rules: Record, work: Record, rng: np.ndarray) -> int:
    """A random individual and its genes' mask. Where genes are edited, it starts small."""
    randomize(child, rules, rng)
    child.cost = math.inf
    if rules.link == PLAIN or rules.edit == 0.0:
        return child.active
    child.active = 0
    return edit(child, child, rules, work, rng)


@helper
def create(island: Population, slot: int, box: np.ndarray, rules: Record, work: Record) -> None:
    fresh = _conceive(island.chromosomes[slot], rules, work, island.rng)
    score(island, slot, fresh, box, rules, work)


@helper
def populate(island: Population, box: np.ndarray, rules: Record, work: Record) -> None:
    """Fills the slots that hold no immigrant. If balanced, no gender gets over its share."""
    ranking, tries = island.ranking, BALANCING_TRIES * rules.population
    for gender in range(rules.genders):
        ranking.counts[1, gender] = 0
    for slot in range(rules.population):
        if island.chromosomes[slot].active:
            for gene in range(rules.genes):
                express(island.chromosomes[slot], gene, rules)
            island.chromosomes[slot].cost = math.inf
            score(island, slot, island.chromosomes[slot].active, box, rules, work)
        else:
            create(island, slot, box, rules, work)
        while rules.balance_first and tries:
            if ranking.counts[1, ranking.genders[slot]] * rules.genders < rules.population:
                break
            create(island, slot, box, rules, work)
            tries -= 1
        ranking.counts[1, ranking.genders[slot]] += 1
    sort(ranking, 0, rules.population)


@helper
def champion_below(island: Population, rival: Record) -> Record:
    """The best ever seen at some smaller size, so that small formulas keep evolving too."""
    for _ in range(4):
        champion = island.champions[below(island.rng, min(rival.size, len(island.champions)))]
        if champion.error < math.inf:
            return champion
    return rival
