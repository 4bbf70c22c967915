"""Levenberg-Marquardt on a child's inner constants, with the link's weights projected out."""

import math

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.adjoints import adjoint, differentiate, mark_paths
from dimorph.kernels.expr.evaluation import append_gene, evaluate
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.genome import express_genes
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.lsq.algebra import column, copy_square, gram, sweep_in
from dimorph.kernels.lsq.columns import project, row_weights, takes_logarithm, write_term
from dimorph.kernels.lsq.linking import EXACT, list_terms
from dimorph.kernels.rules import PRODUCT
from dimorph.kernels.workspace import BLOCK, Record

MAX_TUNED = 10
MAX_STEPS = 25
FIRST_DAMPING, LOWERED, RAISED, LEAST_RAISED, MOST_DAMPING = 1e-4, 0.1, 30.0, 0.3, 300.0
GRAM_ROUNDING = 1e-14  # an error that a Gram matrix cannot tell from none

# Shares of the error that a step leaves, at which the tuning ends.
STALLED = 0.995
SLOW, SLOW_PROMISE = 0.8, 0.5  # while the goal is out of reach


@helper
def load_genes(work: Record, chromosome: Record, rules: Record) -> tuple[int, int]:
    """Makes the active genes one program. Returns the counts of its terms and constants."""
    terms = list_terms(work, chromosome, rules)
    work.nodes = tuned = 0
    for k in range(terms):
        root = work.roots[k] = append_gene(work, chromosome, work.terms[k], rules)
        for node in range(root, work.nodes):  # a constant at the root is only a weight
            work.varies[node] = (
                work.symbol[node] == s.CONSTANT and node > root and tuned < MAX_TUNED
            )
            if work.varies[node]:
                work.tuned[tuned], work.owners[tuned] = node, k
                tuned += 1
    mark_paths(work)
    return terms, tuned


@helper
def _linearize(work: Record, terms: int, tuned: int, rules: Record) -> bool:
    """The columns: each term, each constant's derivative of its term, and the target."""
    for start in range(0, work.rows, BLOCK):
        rows = min(BLOCK, work.rows - start)
        end = 8 * rows
        evaluate(work, start, rows)
        for k in range(terms):
            root, weights = work.roots[k], row_weights(work, work.terms[k], rules) + 8 * start
            write_term(work, root, column(work, k) + 8 * start, weights, end, rules)
            if rules.link != PRODUCT:
                copy(adjoint(work, root), weights, end)
                continue
            if not takes_logarithm(work, root, rules):  # 1/exp(u) times exp(u) may overflow
                fill(work.location[root], 1.0, end)
            apply(s.DIVIDE, adjoint(work, root), weights, work.location[root], end)
        differentiate(work, rows)
        for k in range(tuned):
            copy(column(work, terms + k) + 8 * start, adjoint(work, work.tuned[k]), end)
    for k in range(terms + tuned):
        if not project(work, column(work, k)):
            return False
    copy(column(work, terms + tuned), work.target, 8 * work.rows)
    return True


@inlined
def keep_best(work: Record, terms: int, tuned: int) -> None:
    copy_square(work.saved_gram, work.gram, terms + tuned + 1)
    for k in range(tuned):
        work.solution[k] = work.constant[work.tuned[k]]


@helper
def step_from_best(work: Record, terms: int, tuned: int, linear: int, damping: float) -> float:
    """Moves the constants, and gives the error that this promises. `linear` is the terms' mask."""
    last = terms + tuned
    copy_square(work.gram, work.saved_gram, last + 1)
    for k in range(terms, last):
        work.gram[k, k] *= 1.0 + damping
    swept = sweep_in(work, terms, last, last + 1)
    for k in range(tuned):
        owner, change = work.owners[k], 0.0
        if swept >> (terms + k) & 1 and linear >> owner & 1:
            change = work.gram[terms + k, last] / work.saved_gram[owner, last]
        work.constant[work.tuned[k]] = work.solution[k] + change
    return work.gram[last, last]


@inlined
def store_best(work: Record, chromosome: Record, tuned: int, rules: Record) -> int:
    """Writes the constants into their genes, and gives the mask of those."""
    changed = 0
    for k in range(tuned):
        owner = work.owners[k]
        at = work.terms[owner] * rules.length + work.tuned[k] - work.roots[owner]
        chromosome.constants[at] = work.solution[k]
        changed |= 1 << work.terms[owner]
    return changed


@helper
def tune(work: Record, chromosome: Record, goal: float, rules: Record) -> int:
    """Tunes the active genes' constants while the error may still fall below `goal`.

    Returns the mask of the genes that changed.
    """
    terms, tuned = load_genes(work, chromosome, rules)
    last = terms + tuned  # the target's column
    best, damping, improved, linear = math.inf, FIRST_DAMPING, False, 0
    for step in range(MAX_STEPS if tuned else 0):
        work.evaluations += 1
        error, swept = math.inf, 0
        if _linearize(work, terms, tuned, rules):
            gram(work, last + 1, work.rows, False)
            swept = sweep_in(work, 0, terms, last + 1)
            error = max(work.gram[last, last], EXACT)
        if error < best:
            stalled = error > STALLED * best or (error > goal and error > SLOW * best)
            best, damping, improved, linear = error, damping * LOWERED, step > 0, swept
            keep_best(work, terms, tuned)
            if stalled:
                break
        else:
            damping = max(damping * RAISED, LEAST_RAISED)
            most = MOST_DAMPING if best < goal else MOST_DAMPING / RAISED
            if step == 0 or damping > most or best < GRAM_ROUNDING:
                break
        promise = step_from_best(work, terms, tuned, linear, damping)
        if not promise < STALLED * best or (promise > goal and promise > SLOW_PROMISE * best):
            break

    changed = store_best(work, chromosome, tuned if improved else 0, rules)
    express_genes(chromosome, changed, rules)
    return changed
