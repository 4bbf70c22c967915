"""Fitted links: least squares joins the genes' columns, and drops those that do not pay."""

import math

import numpy as np

from dimorph.kernels.expr.evaluation import append_karva
from dimorph.kernels.expr.intervals import is_bounded
from dimorph.kernels.expr.operations import copy
from dimorph.kernels.jit import helper
from dimorph.kernels.lsq.algebra import add_scaled, column, gram, sweep, sweep_in
from dimorph.kernels.lsq.columns import cached_column, compute_column, summarize, takes_logarithm
from dimorph.kernels.simd.lanes import address
from dimorph.kernels.workspace import Record

TERM_SIZE = 3  # the nodes that join a gene: its weight or exponent, that operator, and + or *
EXACT = 1e-25  # a relative squared error that is only rounding


@helper
def list_terms(work: Record, chromosome: Record, rules: Record) -> int:
    """Lists the active genes, smallest first, so that of two alike the smaller stays."""
    count = 0
    for gene in range(rules.genes):
        if chromosome.active >> gene & 1:
            k = count
            while k and chromosome.sizes[work.terms[k - 1]] > chromosome.sizes[gene]:
                work.terms[k] = work.terms[k - 1]
                k -= 1
            work.terms[k] = gene
            count += 1
    return count


@helper
def _eliminate(work: Record, chromosome: Record, swept: int, count: int, rules: Record) -> int:
    """Backward elimination: drops the terms that do not pay for their size, worst first.

    Leaves the size, and the price of that size as the cost.
    """
    while True:
        size, price, error = 1, 0.0, max(work.gram[count, count], 1e-15)
        worst, least = -1, math.inf
        for k in range(count):
            if swept >> k & 1:
                gene = work.terms[k]
                nodes = chromosome.sizes[gene] + chromosome.surcharges[gene] + TERM_SIZE
                priced = nodes + chromosome.numbers[gene]  # a constant counts twice
                worth = math.log1p(work.gram[k, count] ** 2 / (work.gram[k, k] * error)) / priced
                size, price = size + nodes, price + priced
                if worth < least:
                    worst, least = k, worth
        chromosome.size, chromosome.cost = size, rules.parsimony * price
        if worst < 0 or (least > rules.parsimony and size <= rules.max_size):
            return swept
        sweep(work, worst, count + 1)
        swept ^= 1 << worst


@helper
def score_fitted(work: Record, chromosome: Record, fresh: int, rules: Record) -> bool:
    """Fits the weights, silences idle genes, and sets the cost. False if a gene is not finite.

    The `fresh` genes bypass the cache: most are never seen again.
    """
    count, end = list_terms(work, chromosome, rules), 8 * work.rows
    for k in range(count):
        gene = work.terms[k]
        if not fresh >> gene & 1:
            copy(column(work, k), cached_column(work, chromosome, gene, rules), end)
        elif not compute_column(work, chromosome, gene, column(work, k), rules):
            chromosome.cost = chromosome.error = math.inf
            return False
    copy(column(work, count), work.target, end)
    gram(work, count + 1, work.rows, False)
    swept = sweep_in(work, 0, count, count + 1)
    swept = _eliminate(work, chromosome, swept, count, rules)

    residual = address(work.residual)
    copy(residual, work.target, end)
    chromosome.active = 0
    for k in range(count):
        if swept >> k & 1:
            chromosome.active |= 1 << work.terms[k]
            chromosome.weights[work.terms[k]] = work.gram[k, count]
            add_scaled(residual, column(work, k), -work.gram[k, count], end)
    error = summarize(work, rules)
    chromosome.error = error = max(error, EXACT) if error < math.inf else math.inf
    chromosome.cost += math.log(error)
    for section in range(rules.sections):
        work.errors[section] /= math.sqrt(error)  # mates compare the errors' shape, not their size
    return error < math.inf


@helper
def are_bounded(
    work: Record, chromosome: Record, genes: int, box: np.ndarray, rules: Record
) -> bool:
    """Whether these genes' columns are finite on the whole box, and not only on the sample."""
    for gene in range(rules.genes):
        if genes >> gene & 1:
            work.nodes = 0
            root = append_karva(work, chromosome.symbols, chromosome.constants, gene * rules.length)
            if not is_bounded(work, box):
                return False
            if takes_logarithm(work, root, rules) and work.low[root] <= 0.0 <= work.high[root]:
                return False
    return True
