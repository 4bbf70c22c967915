"""Levenberg-Marquardt on a child's inner constants, with the link's weights projected out.

It is variable projection with Kaufman's Jacobian (Golub and Pereyra 1973; Kaufman 1975).
"""

import math

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.adjoints import adjoint, differentiate, mark_paths
from dimorph.kernels.expr.evaluation import append_gene, evaluate
from dimorph.kernels.expr.operations import apply, copy, fill
from dimorph.kernels.genome import express_genes
from dimorph.kernels.jit import helper
from dimorph.kernels.lsq.algebra import column, copy_square, sweep_in
from dimorph.kernels.lsq.columns import project, row_weights, takes_logarithm, write_term
from dimorph.kernels.lsq.linking import EXACT, list_terms, regress
from dimorph.kernels.rules import PRODUCT
from dimorph.kernels.workspace import BLOCK, Record

MAX_TUNED = 10
MAX_STEPS = 25
FIRST_DAMPING, MOST_DAMPING = 1e-4, 300.0
LOWERED, RAISED = 0.1, 30.0  # the factors on it, after a step that gained and one that failed
LEAST_RAISED = 0.3  # the least damping after a step that failed
NEARLY_EXACT = 1e-14  # an error at which a step that failed ends the tuning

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
        for node in range(root, work.nodes):
            work.varies[node] = False
            # A constant at the root is only a weight.
            if work.symbol[node] == s.CONSTANT and node > root and tuned < MAX_TUNED:
                work.varies[node] = True
                work.tuned[tuned], work.owners[tuned] = node, k
                tuned += 1
    mark_paths(work)
    return terms, tuned


@helper
def _linearize(work: Record, terms: int, tuned: int, rules: Record) -> bool:
    """Writes the columns of the terms and the constants' slopes; returns if all are finite."""
    for start in range(0, work.rows, BLOCK):
        rows = min(BLOCK, work.rows - start)
        offset, end = 8 * start, 8 * rows
        evaluate(work, start, rows)
        for k in range(terms):
            root, weights = work.roots[k], row_weights(work, work.terms[k], rules) + offset
            write_term(work, root, column(work, k) + offset, weights, end, rules)
            # The root's adjoint is the column's slope in the gene g: the weights, over g for
            # log|g|.
            if rules.link != PRODUCT:
                copy(adjoint(work, root), weights, end)
                continue
            if not takes_logarithm(work, root, rules):  # 1/exp(u) times exp(u) may overflow
                fill(work.location[root], 1.0, end)
            apply(s.DIVIDE, adjoint(work, root), weights, work.location[root], end)
        differentiate(work, rows)
        for k in range(tuned):
            copy(column(work, terms + k) + offset, adjoint(work, work.tuned[k]), end)
    for k in range(terms + tuned):  # noqa: SIM110 (a kernel has no generators)
        if not project(work, column(work, k)):
            return False
    return True


@helper
def _step_from_best(work: Record, terms: int, last: int, linear: int, damping: float) -> float:
    """Moves the constants, and returns the sum of squares that this promises.

    `linear` is the mask of the terms that were swept, and `last` the target's column.
    """
    # `saved_gram` and `solution` hold the Gram matrix and the constants of the best point.
    copy_square(work.gram, work.saved_gram, last + 1)
    for k in range(terms, last):
        work.gram[k, k] *= 1.0 + damping
    swept = sweep_in(work, terms, last, last + 1)
    for k in range(last - terms):
        owner, change = work.owners[k], 0.0
        if swept >> (terms + k) & 1 and linear >> owner & 1:
            # The slope's column lacks its term's weight, so the step is divided by that.
            change = work.gram[terms + k, last] / work.saved_gram[owner, last]
        work.constant[work.tuned[k]] = work.solution[k] + change
    return work.gram[last, last]


@helper
def tune(work: Record, chromosome: Record, goal: float, rules: Record) -> tuple[int, float]:
    """Tunes the active genes' constants while the error may still fall below `goal`.

    Returns the mask of the genes that changed, and the error. With no constants it is infinite.
    """
    terms, tuned = load_genes(work, chromosome, rules)
    last = terms + tuned  # the target's column
    best, damping = math.inf, FIRST_DAMPING
    improved, linear = False, 0
    for step in range(MAX_STEPS if tuned else 0):
        work.evaluations += 1
        error, swept = math.inf, 0
        if _linearize(work, terms, tuned, rules):
            swept = regress(work, terms, last, rules)
            error = max(work.gram[last, last], EXACT)
        if error < best:
            stalled = error > STALLED * best or error > max(goal, SLOW * best)
            best, linear, improved = error, swept, step > 0
            damping *= LOWERED
            copy_square(work.saved_gram, work.gram, last + 1)
            for k in range(tuned):
                work.solution[k] = work.constant[work.tuned[k]]
            if stalled:
                break
        else:
            damping = max(damping * RAISED, LEAST_RAISED)
            most = MOST_DAMPING if best < goal else MOST_DAMPING / RAISED
            if step == 0 or damping > most or best < NEARLY_EXACT:
                break
        promise = _step_from_best(work, terms, last, linear, damping)
        if not promise < STALLED * best or promise > max(goal, SLOW_PROMISE * best):
            break

    changed = 0
    # Write the best constants back. A node's distance from its root is its place in the gene.
    for k in range(tuned if improved else 0):
        gene, root = work.terms[work.owners[k]], work.roots[work.owners[k]]
        chromosome.constants[gene * rules.length + work.tuned[k] - root] = work.solution[k]
        changed |= 1 << gene
    express_genes(chromosome, changed, rules)
    return changed, best
