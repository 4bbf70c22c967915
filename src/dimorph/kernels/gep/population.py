"""An island's individuals: how each is made, and how it gets its cost and its gender."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels.genome import CHROMOSOME, copy_chromosome, express_genes, hashes, randomize
from dimorph.kernels.gep.edits import edit, share_genes
from dimorph.kernels.gep.ranking import Ranking, gender_of, new_ranking, sort
from dimorph.kernels.gep.variation import recombine, vary
from dimorph.kernels.jit import helper, int64
from dimorph.kernels.lsq.algebra import scaled_sum
from dimorph.kernels.lsq.columns import cached_column, summarize
from dimorph.kernels.lsq.linking import are_bounded, score_fitted
from dimorph.kernels.lsq.variable_projection import tune
from dimorph.kernels.rng import Rng, below, mix, uniform
from dimorph.kernels.rules import PLAIN, PRODUCT
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import Record

SEEN = 1 << 13  # the places in the table of recent hashes
BALANCING_TRIES = 20  # for each individual of the first population
CHAMPION_DRAWS = 4  # of a size, in search of one that has a champion
EDITED_AFTER_SHARING = 0.5  # the share of the children that got genes of their mate's
TUNED_ENOUGH = 1e-20  # an error
ERROR_STEPS, SIZES = 1e7, 1024  # a behaviour is known by so many steps of log(error), and its size


_NEAR = 0.03  # the share by which a weight may miss the number that it will be rounded to


class Population(NamedTuple):
    """All that an island changes as it evolves."""

    chromosomes: np.ndarray  # one for each slot
    ranking: Ranking
    parents: np.ndarray  # scratch
    champions: np.ndarray  # the least error ever seen at each size
    seen: np.ndarray  # recent forms and behaviours, by hash
    rng: Rng
    generation: np.ndarray  # one number; -1 before the first population is made


def new_population(rules: Record, rng: Rng) -> Population:
    """Returns a population whose individuals are still to be made."""
    ranking = new_ranking(
        rules["population"], rules["children"], rules["genders"], rules["sections"]
    )
    champions = np.zeros(rules["max_size"] + 1, CHROMOSOME)
    champions["error"] = np.inf
    return Population(
        chromosomes=np.zeros(len(ranking.costs), CHROMOSOME),
        ranking=ranking,
        parents=np.zeros(rules["children"], int),
        champions=champions,
        seen=np.zeros(SEEN, np.uint32),
        rng=rng,
        generation=np.full(1, -1),
    )


@helper
def _vary_child(
    child: Record, mate: Record, touched: int, rules: Record, work: Record, rng: Rng
) -> int:
    """Applies all that follows recombination, and returns the mask of the child's new genes."""
    fresh = vary(child, touched, rules, rng)
    shared = uniform(rng) < rules.gene_sharing and share_genes(child, mate, rules, rng)
    if uniform(rng) < rules.edit and (not shared or uniform(rng) < EDITED_AFTER_SHARING):
        fresh |= edit(child, mate, rules, work, rng)
    return fresh


@helper
def propose(
    children: tuple[Record, Record],
    parents: tuple[Record, Record],
    rules: Record,
    work: Record,
    rng: Rng,
) -> tuple[int, int]:
    """Makes two children of two parents. Returns the mask of the new genes in each."""
    copy_chromosome(children[0], parents[0], rules)
    copy_chromosome(children[1], parents[1], rules)
    touched = recombine(children[0], children[1], rules, rng)
    return (
        _vary_child(children[0], parents[1], touched, rules, work, rng),
        _vary_child(children[1], parents[0], touched, rules, work, rng),
    )


@helper
def _was_seen(seen: np.ndarray, key: np.uint64) -> bool:
    """Returns whether a key came up lately, and remembers it."""
    key = mix(key)
    # The low bits choose the place, and the upper half is kept there to recognize the key.
    slot, mark = int64(key) & (SEEN - 1), np.uint32(key >> 32)
    found = seen[slot] == mark
    seen[slot] = mark
    return found


@helper
def _score_plain(work: Record, chromosome: Record, rules: Record) -> None:
    """Scores under the papers' link, which adds the genes with the chromosome's own weights."""
    rest, residual = work.target, address(work.residual)  # each gene in turn is taken from the rest
    chromosome.size = rules.genes - 1  # the plus signs
    for gene in range(rules.genes):
        values = cached_column(work, chromosome, gene, rules)
        scaled_sum(residual, rest, values, -chromosome.weights[gene], 8 * work.rows)
        rest = residual
        chromosome.size += chromosome.sizes[gene]
    error = summarize(work, rules)
    chromosome.cost = chromosome.error = error if error < math.inf else math.inf


@helper
def _score_child(
    child: Record, fresh: int, seen: np.ndarray, box: np.ndarray, rules: Record, work: Record
) -> bool:
    """Scores under a fitted link. Returns False for a child that failed or brings nothing new."""
    key, _ = hashes(child, rules)
    if _was_seen(seen, key) or not are_bounded(work, child, fresh, box, rules):
        return False
    parent_cost = child.cost
    fresh &= child.active
    if not score_fitted(work, child, fresh, rules.max_size, rules):
        return False

    # A child's constants are tuned if it nearly matches its parent, or by a chance that its hash
    # decides. The new genes that the link has dropped then get another try.
    tunable = 0  # the mask of the genes that have constants
    for gene in range(rules.genes):
        tunable |= int(child.numbers[gene] > 0) << gene
    is_near = child.active & tunable and child.cost < parent_cost + rules.near_miss
    is_lucky = mix(key) < rules.tuning * 2.0**64  # a hash is uniform below 2^64
    is_promising = (is_near and child.active & fresh) or (is_lucky and fresh & tunable)
    if is_promising and rules.tuning and child.error > TUNED_ENOUGH:
        kept = child.active
        child.active |= fresh & tunable
        goal = child.error * math.exp(parent_cost - child.cost)  # to match the parent's cost
        changed, _ = tune(work, child, goal, rules)
        if not changed:
            child.active = kept
        elif not score_fitted(work, child, changed | fresh, rules.max_size, rules):
            return False
        if not are_bounded(work, child, changed & child.active, box, rules):
            return False
    if rules.limits_constants and not has_few_constants(child, rules):
        return False
    # Two children with the same error and size are taken for one formula.
    behaviour = int(math.log(child.error) * ERROR_STEPS) * SIZES + child.size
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
        child.active = 0
    ranking.costs[slot] = child.cost
    for section in range(rules.sections):
        error = work.errors[section] if child.cost < math.inf else math.nan
        # An error that is small beside the whole counts as 0, so that chance gives it its sign.
        is_slight = error**2 < rules.sign_threshold**2 * child.error
        ranking.errors[slot, section] = 0.0 if is_slight else error
    ranking.genders[slot] = gender_of(ranking.errors, slot, rules, island.rng)
    if rules.contest:
        ranking.kin[slot] = hashes(child, rules)[1]  # the hash without the constants
    if child.size <= rules.max_size and child.error < island.champions[child.size].error:
        copy_chromosome(island.champions[child.size], child, rules)


@helper
def create(island: Population, slot: int, box: np.ndarray, rules: Record, work: Record) -> None:
    """Puts a random individual in a slot and scores it. Where genes are edited, it starts small."""
    child = island.chromosomes[slot]
    randomize(child, rules, island.rng)
    child.cost, fresh = math.inf, child.active  # it has no parent to match; all genes are new
    if rules.link != PLAIN and rules.edit:
        child.active = 0
        fresh = edit(child, child, rules, work, island.rng)
    score(island, slot, fresh, box, rules, work)


@helper
def populate(island: Population, box: np.ndarray, rules: Record, work: Record) -> None:
    """Fills the slots that hold no immigrant. If balanced, no gender gets over its share."""
    ranking, tries = island.ranking, BALANCING_TRIES * rules.population
    genders, head_counts = ranking.genders, ranking.head_counts
    for slot in range(rules.population):
        immigrant = island.chromosomes[slot]
        if immigrant.active:
            express_genes(immigrant, (1 << rules.genes) - 1, rules)
            immigrant.cost = math.inf
            score(island, slot, immigrant.active, box, rules, work)
        else:
            create(island, slot, box, rules, work)
        while rules.balance_first and tries:
            if head_counts[genders[slot]] * rules.genders < rules.population:
                break
            create(island, slot, box, rules, work)
            tries -= 1
        head_counts[genders[slot]] += 1
    sort(ranking, 0, rules.population)


@helper
def champion_below(island: Population, rival: Record) -> Record:
    """Returns the best ever seen at some smaller size, so that small formulas keep evolving."""
    for _ in range(CHAMPION_DRAWS):
        champion = island.champions[below(island.rng, min(rival.size, len(island.champions)))]
        if champion.error < math.inf:
            return champion
    return rival


@helper
def _needs_constant(child: Record, gene: int, is_exponent: bool) -> bool:
    """Returns whether a gene's weight is likely to be printed, and not shared with another's."""
    weight = abs(child.weights[gene])
    for other in range(gene):
        if child.active >> other & 1 and abs(abs(child.weights[other]) - weight) < _NEAR * weight:
            return False
    if is_exponent and (abs(weight / 2.0 - 1.0) < _NEAR or abs(2.0 * weight - 1.0) < _NEAR):
        return False  # a square or a square root
    return abs(weight - 1.0) > _NEAR


@helper
def has_few_constants(child: Record, rules: Record) -> bool:
    """Returns whether a child with fitted weights seems to keep the user's limit on constants.

    All other limits are left to the archive, since steering the islands by those gained nothing.
    """
    count = 0
    for gene in range(rules.genes):
        if child.active >> gene & 1:
            count += child.numbers[gene] + _needs_constant(child, gene, rules.link == PRODUCT)
    return count <= rules.most_constants
