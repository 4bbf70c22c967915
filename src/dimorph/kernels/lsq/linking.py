"""Fitted links: least squares joins the genes' columns, and drops those that do not pay."""

import math

import numpy as np

from dimorph.kernels.expr.evaluation import load_gene
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import copy
from dimorph.kernels.jit import helper
from dimorph.kernels.lsq.algebra import add_scaled, column, dot, gram, sweep, sweep_in
from dimorph.kernels.lsq.columns import cached_column, compute_column, summarize, takes_logarithm
from dimorph.kernels.simd.lanes import address, popcount
from dimorph.kernels.workspace import Record

TERM_SIZE = 3  # the nodes that join a gene: its weight or exponent, that operator, and + or *
EXACT = 1e-25  # a relative squared error that is only rounding
GRAM_EXACT = 1e-15  # the same, if it comes from a Gram matrix
FEW_DIGITS = 1e-10  # of the target's squares: below it, a Gram matrix's error is summed anew


@helper
def list_terms(work: Record, chromosome: Record, rules: Record) -> int:
    """Lists the active genes, smallest first, and returns their count.

    Of two that are alike, the sweep then keeps the smaller.
    """
    count = 0
    for gene in range(rules.genes):
        if chromosome.active >> gene & 1:
            k = count  # an insertion sort
            while k and chromosome.sizes[work.terms[k - 1]] > chromosome.sizes[gene]:
                work.terms[k] = work.terms[k - 1]
                k -= 1
            work.terms[k] = gene
            count += 1
    return count


@helper
def _write_residual(work: Record, swept: int, last: int) -> int:
    """Writes what the swept columns leave of the target, and returns its address."""
    residual = address(work.residual)
    copy(residual, work.target, 8 * work.rows)
    for k in range(last):
        if swept >> k & 1:
            add_scaled(residual, column(work, k), -work.gram[k, last], 8 * work.rows)
    return residual


@helper
def regress(work: Record, terms: int, last: int, rules: Record) -> int:
    """Puts the target in column `last` and sweeps the first `terms`. Returns the swept mask."""
    copy(column(work, last), work.target, 8 * work.rows)
    gram(work, last + 1, work.rows, False)
    swept = sweep_in(work, 0, terms, last + 1)
    if work.gram[last, last] < FEW_DIGITS * work.norms[last]:
        residual = _write_residual(work, swept, last)
        work.gram[last, last] = dot(residual, residual, 8 * work.rows)
    work.gram[last, last] += rules.least_error
    return swept


@helper
def _eliminate(
    work: Record, chromosome: Record, swept: int, count: int, room: int, rules: Record
) -> int:
    """Drops the terms that do not pay for their size, worst first, and returns the others' mask.

    It is backward elimination. It leaves the size, and the price of that size as the cost.
    """
    while True:
        # Column `count` is the target. Dropping term k would add weight²/gram[k, k] to the error.
        error = max(work.gram[count, count], GRAM_EXACT)
        size, price = 1, 0
        worst, least = -1, math.inf
        for k in range(count):
            if swept >> k & 1:
                gene = work.terms[k]
                nodes = chromosome.sizes[gene] + chromosome.surcharges[gene] + TERM_SIZE
                priced = nodes + chromosome.numbers[gene]  # a constant counts twice
                # The rise in the logarithm of the error without this term, for each node.
                worth = math.log1p(work.gram[k, count] ** 2 / (work.gram[k, k] * error)) / priced
                size += nodes
                price += priced
                if worth < least:
                    worst, least = k, worth
        chromosome.size, chromosome.cost = size, rules.parsimony * price
        is_last = rules.keeps_a_term and popcount(swept) == 1
        if worst < 0 or is_last or (least > rules.parsimony and size <= room):
            return swept
        sweep(work, worst, count + 1)
        swept ^= 1 << worst


@helper
def score_fitted(work: Record, chromosome: Record, fresh: int, room: int, rules: Record) -> bool:
    """Fits the weights, silences idle genes and sets the cost. Returns whether that is finite.

    The size is brought within `room`. The `fresh` genes bypass the cache, since most are never
    seen again.
    """
    count = list_terms(work, chromosome, rules)
    for k in range(count):
        gene = work.terms[k]
        if not fresh >> gene & 1:
            copy(column(work, k), cached_column(work, chromosome, gene, rules), 8 * work.rows)
        elif not compute_column(work, chromosome, gene, column(work, k), rules):
            return False
    swept = regress(work, count, count, rules)
    swept = _eliminate(work, chromosome, swept, count, room, rules)

    chromosome.active = 0
    for k in range(count):
        if swept >> k & 1:
            chromosome.active |= 1 << work.terms[k]
            chromosome.weights[work.terms[k]] = work.gram[k, count]
    _write_residual(work, swept, count)
    error = rules.least_error + summarize(work, rules)
    chromosome.error = error = max(error, EXACT) if error < math.inf else math.inf
    chromosome.cost += math.log(error)  # to the price of the size, which `_eliminate` left
    for section in range(rules.sections):
        work.errors[section] /= math.sqrt(error)  # mates compare the errors' shape, not their size
    return error < math.inf


@helper
def are_bounded(
    work: Record, chromosome: Record, genes: int, box: np.ndarray, rules: Record
) -> bool:
    """Returns whether these genes' columns are finite on the whole box, if the rules ask that."""
    for gene in range(rules.genes):
        if rules.bounded and genes >> gene & 1:
            load_gene(work, chromosome, gene, rules)
            if not is_bounded(work, box):
                return False
            # Row 0 has the root's bounds, and a logarithm needs them to exclude 0.
            if takes_logarithm(work, 0, rules) and work.bounds[0, 0] <= 0.0 <= work.bounds[0, 1]:
                return False
    return True
