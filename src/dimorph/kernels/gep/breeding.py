"""Propose and accept as single steps, for a search whose judge is outside."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import evaluate, use_inputs
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import fill
from dimorph.kernels.genome import copy_chromosome, express, hashes, randomize
from dimorph.kernels.gep.mating import select_parents
from dimorph.kernels.gep.population import propose
from dimorph.kernels.gep.ranking import Ranking, gender_of, sort
from dimorph.kernels.gep.survival import accept
from dimorph.kernels.jit import helper, int64, kernel
from dimorph.kernels.lsq.algebra import add_scaled, column, dot
from dimorph.kernels.lsq.columns import Sample, bind
from dimorph.kernels.lsq.linking import TERM_SIZE, score_fitted
from dimorph.kernels.lsq.variable_projection import load_genes, tune
from dimorph.kernels.rng import Rng, mix, uniform
from dimorph.kernels.rules import PLAIN
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import MAX_NODES, Record

FORMS = 1 << 12  # the places in the table of penalties
MAX_ODDITY = 12.0  # enough for the powers of Lennard-Jones
USUAL_CANCELLATION, USUAL_POWER = 10.0, 4.0  # beyond these, a formula looks odd
SHEDDABLE, LEAST_KEPT = 8, 0.7  # the nodes that a fit may drop, and the share that it keeps
WITH_INTERCEPTS = 0.5  # the share of the children that are offered them
CHOSEN, EMPTY, FIRST, SECOND = range(4)  # the places of the candidates


class Breeders(NamedTuple):
    """The parents, and where their children are judged."""

    chromosomes: np.ndarray  # one for each slot of the ranking
    candidates: np.ndarray
    parents: np.ndarray  # scratch
    penalties: np.ndarray  # by a form's hash: what its runs that brought nothing count against it
    probes: np.ndarray  # a variable in each row
    box: np.ndarray
    scopes: np.ndarray  # each output's first variable, and its count of them
    rng: Rng


@helper
def _summarize(child: Record, rules: Record) -> int:
    """Updates the genes' hashes and the size. Returns a hash of the form, constants aside."""
    child.size = -rules.outputs  # the first term of each output needs no + before it
    for gene in range(rules.genes):
        if child.active >> gene & 1:
            express(child, gene, rules)
            # A gene that starts with a number takes its weight in, and needs only a sign.
            at = gene * rules.length
            if child.symbols[at] == s.MULTIPLY or child.symbols[at] == s.DIVIDE:
                at += 1
            child.size += child.sizes[gene] + (1 if child.symbols[at] == s.CONSTANT else TERM_SIZE)
    _, form = hashes(child, rules)
    return int64(mix(form) >> 1)  # the shift keeps it from being negative


@helper
def _confine(child: Record, scopes: np.ndarray, rules: Record) -> None:
    """Puts one of its output's own variables, or else a constant, in the place of any other."""
    for gene in range(rules.genes):
        first, count = scopes[gene % rules.outputs, 0], scopes[gene % rules.outputs, 1]
        if count == rules.variables:
            continue
        for at in range(gene * rules.length, (gene + 1) * rules.length):
            index = child.symbols[at] - s.VARIABLE
            if index >= 0 and not count:
                child.symbols[at], child.constants[at] = s.CONSTANT, 1.0
            elif index >= 0:
                child.symbols[at] = s.VARIABLE + first + (index - first) % count


@helper
def _offer_intercepts(child: Record, rules: Record) -> None:
    """Puts a constant in a silent gene of each output. The fit drops it if it is idle."""
    for output in range(rules.outputs):
        for gene in range(output, rules.genes, rules.outputs):
            if not child.active >> gene & 1:
                child.symbols[gene * rules.length] = s.CONSTANT
                child.constants[gene * rules.length] = 1.0
                express(child, gene, rules)
                child.active |= 1 << gene
                break


@helper
def _behave(work: Record, child: Record, probes: np.ndarray, out: int, rules: Record) -> float:
    """Writes the child's behaviour, which is each output's values on the probes, at `out`.

    It returns how odd the child looks, as a count of further nodes. Steep powers and large terms
    that cancel fit well, and are nothing to publish.
    """
    use_inputs(work, probes)
    terms, _ = load_genes(work, child, rules)
    evaluate(work, 0, work.rows)
    nbytes, squares = 8 * work.rows, 0.0
    fill(out, 0.0, nbytes * rules.outputs)
    for k in range(terms):
        values, weight = work.location[work.roots[k]], child.weights[work.terms[k]]
        add_scaled(out + work.terms[k] % rules.outputs * nbytes, values, weight, nbytes)
        squares += weight * dot(values, values, nbytes) * weight
    # Terms cancel where their squares are much more than that of their sum.
    ratio = squares / dot(out, out, nbytes * rules.outputs)
    oddity = math.log(ratio / USUAL_CANCELLATION) if USUAL_CANCELLATION < ratio < math.inf else 0.0
    for node in range(work.nodes):
        if work.symbol[node] == s.POW and work.symbol[work.right[node]] == s.CONSTANT:
            oddity += max(abs(work.constant[work.right[node]]) - USUAL_POWER, 0.0)
    return oddity


@helper
def _consider(
    work: Record, child: Record, breeders: Breeders, sample: Sample, rules: Record
) -> None:
    """Makes the child the chosen one if it promises more.

    Its cost is that promise, and its error the misfit under the model of the cost.
    """
    chosen, price, misfit = breeders.candidates[CHOSEN], rules.parsimony, 0.0
    _confine(child, breeders.scopes, rules)
    if rules.link != PLAIN:
        _summarize(child, rules)
        if child.size > rules.max_size + SHEDDABLE:
            return
        if uniform(breeders.rng) < WITH_INTERCEPTS:
            _offer_intercepts(child, rules)
        use_inputs(work, sample.inputs)
        # With more error than this, it would lose to the chosen one even after shedding nodes.
        goal = math.exp(chosen.cost - price * LEAST_KEPT * child.size)
        _, error = tune(work, child, goal, rules)
        if goal < error < math.inf:  # `tune` also gives infinity where there is no constant to tune
            return
        if not (score_fitted(work, child, child.active, MAX_NODES, rules) and child.active):
            return
        misfit = child.error - rules.least_error
    form = _summarize(child, rules) % FORMS
    child.cost = math.log1p(misfit) + price * child.size + breeders.penalties[form]
    if child.cost < chosen.cost and (rules.link == PLAIN or child.size <= rules.max_size):
        oddity = _behave(work, child, breeders.probes, column(work, 0), rules)
        child.cost += price * oddity
        child.error = misfit
        if child.cost < chosen.cost and oddity <= MAX_ODDITY and is_bounded(work, breeders.box):
            copy_chromosome(chosen, child, rules)


@kernel
def breed(
    space: np.ndarray,
    breeders: Breeders,
    ranking: Ranking,
    sample: Sample,
    settings: np.ndarray,
    matings: int,
    price: float,
    immigrants: float,
    lineage: float,
) -> int:
    """Leaves the most promising child of some matings at CHOSEN; returns its form, or -1.

    `sample` is the model of the cost, and `price` that of a node. A share `immigrants` of the
    matings start from nothing, and `lineage` from the best child yet.
    """
    work, rules = space[0], settings[0]
    chromosomes, candidates, parents = breeders.chromosomes, breeders.candidates, breeders.parents
    rng = breeders.rng
    rules.parsimony, rules.least_error = price, 1.0  # see `Surrogate`
    rules.keeps_a_term = True  # one with a tiny weight leads to a law of a smaller scale
    bind(work, sample)
    use_inputs(work, breeders.probes)  # for the edits, even where there is no model
    select_parents(ranking, parents, rules, rng)
    candidates[CHOSEN].cost = math.inf
    children = candidates[FIRST], candidates[SECOND]
    for mating in range(matings):
        at = 2 * mating % len(parents)
        mother, father = chromosomes[parents[at]], chromosomes[parents[at + 1]]
        draw = uniform(rng)
        if draw < immigrants or not (mother.active or father.active):
            mother = father = candidates[EMPTY]
        elif draw < immigrants + lineage and candidates[CHOSEN].cost < math.inf:
            mother = father = candidates[CHOSEN]
        propose(children, (mother, father), rules, work, rng)
        # The best and a parent are first tried as they are, since new constants may be enough.
        if mating == 0 and rules.link != PLAIN and immigrants < 1.0:
            copy_chromosome(children[0], chromosomes[ranking.order[0]], rules)
            copy_chromosome(children[1], father, rules)
        for k in range(2):
            parent = father if k else mother
            if not parent.active and (rules.link == PLAIN or not rules.edit):
                randomize(children[k], rules, rng)
            _consider(work, children[k], breeders, sample, rules)
    if candidates[CHOSEN].cost == math.inf:
        return -1
    return _summarize(candidates[CHOSEN], rules)


@kernel
def behave(
    space: np.ndarray,
    chromosomes: np.ndarray,
    probes: np.ndarray,
    box: np.ndarray,
    settings: np.ndarray,
    out: np.ndarray,
) -> tuple[int, float, bool]:
    """Writes the first chromosome's behaviour. Returns its form, oddity and boundedness."""
    work, rules, child = space[0], settings[0], chromosomes[0]
    oddity = _behave(work, child, probes, address(out), rules)
    return _summarize(child, rules), oddity, is_bounded(work, box)


@kernel
def admit(ranking: Ranking, settings: np.ndarray, rng: Rng) -> None:
    """Lets the child in the first slot after the living compete for a place among them."""
    rules = settings[0]
    slot = ranking.order[rules.population]
    ranking.genders[slot] = gender_of(ranking.errors, slot, rules, rng)
    sort(ranking, 0, rules.population)
    accept(ranking, 1, rules, rng)
