"""Chromosomes: genes of head and tail in Karva order, with a constant beside each symbol.

A set of genes is a mask, so `mask >> gene & 1` says whether a gene is in it.
"""

import math

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.jit import helper, inlined, int64
from dimorph.kernels.rng import Rng, below, mix, uniform
from dimorph.kernels.workspace import MAX_GENES, Record, record_type

MAX_SYMBOLS = 512  # of all genes together

CHROMOSOME = record_type(
    cost=float,  # what selection ranks: the error, under a fitted link with the size
    error=float,
    size=int,
    active=int,  # the mask of the genes that the link uses; the others are silent
    keys=("u8", MAX_GENES),  # a hash of each gene's expressed part
    shapes=("u8", MAX_GENES),  # the same without the constants' values
    sizes=("i2", MAX_GENES),
    numbers=("i2", MAX_GENES),  # how many constants each gene expresses
    surcharges=("i2", MAX_GENES),  # the nodes that its compounds count as, in all
    weights=(float, MAX_GENES),
    symbols=("i2", MAX_SYMBOLS),
    constants=(float, MAX_SYMBOLS),
)

# A new constant shares out one uniform draw: each kind takes what lies below it and above the last.
ONE, TWO, HALF, NEGATIVE = 0.35, 0.48, 0.55, 0.65  # the rest is any positive number
LOG_RANGE = 4.0  # of such a number's size, around 1

_FNV_PRIME = np.uint64(0x100000001B3)


@helper
def _copy_symbols(to: Record, at: int, source: Record, start: int, count: int) -> None:
    """Copies a stretch with its constants. Separate loops on unsigned indices vectorize."""
    for i in range(count):
        to.symbols[np.uint64(at + i)] = source.symbols[np.uint64(start + i)]
    for i in range(count):
        to.constants[np.uint64(at + i)] = source.constants[np.uint64(start + i)]


@inlined
def _copy_summary(to: Record, gene: int, source: Record, other: int) -> None:
    """Copies all that is known of a gene besides its symbols."""
    to.keys[gene] = source.keys[other]
    to.shapes[gene] = source.shapes[other]
    to.sizes[gene] = source.sizes[other]
    to.weights[gene] = source.weights[other]
    to.numbers[gene] = source.numbers[other]
    to.surcharges[gene] = source.surcharges[other]


@helper
def copy_gene(to: Record, gene: int, source: Record, other: int, rules: Record) -> None:
    """Overwrites a gene with the source's `other` gene."""
    _copy_symbols(to, gene * rules.length, source, other * rules.length, rules.length)
    _copy_summary(to, gene, source, other)


@helper
def copy_chromosome(to: Record, source: Record, rules: Record) -> None:
    """Copies the part of the record that is in use."""
    to.cost, to.error = source.cost, source.error
    to.size, to.active = source.size, source.active
    _copy_symbols(to, 0, source, 0, rules.genes * rules.length)
    for gene in range(rules.genes):
        _copy_summary(to, gene, source, gene)


@helper
def express(chromosome: Record, gene: int, rules: Record) -> None:
    """Brings a gene's size and hashes up to date with its symbols."""
    at = start = gene * rules.length
    end = start + 1  # of the expressed part, which each symbol extends by its arguments
    numbers = surcharge = 0
    shape = values = np.uint64(1)  # running hashes of the symbols, and of the constants' bits
    while at < end:
        symbol = int64(chromosome.symbols[at])
        shape = (shape ^ np.uint64(symbol)) * _FNV_PRIME
        if symbol == s.CONSTANT:
            values = mix(values ^ np.float64(chromosome.constants[at]).view(np.uint64))
            numbers += 1
        elif symbol < s.CONSTANT and rules.surcharges[symbol]:
            surcharge += rules.surcharges[symbol] + (surcharge > 0)  # more so beside another
        end += s.arity(symbol)
        at += 1
    chromosome.sizes[gene] = end - start
    chromosome.numbers[gene] = numbers
    chromosome.surcharges[gene] = surcharge
    chromosome.shapes[gene] = mix(shape)
    # The 1 undoes the start of `values`, so a gene with no constants has its shape as its key.
    chromosome.keys[gene] = mix(shape) ^ values ^ np.uint64(1)


@helper
def express_genes(chromosome: Record, genes: int, rules: Record) -> int:
    """Expresses the genes of a mask, and returns the mask of those that now mean something else."""
    changed = 0
    for gene in range(rules.genes):
        if genes >> gene & 1:
            before = chromosome.keys[gene]
            express(chromosome, gene, rules)
            changed |= int(chromosome.keys[gene] != before) << gene
    return changed


@helper
def hashes(chromosome: Record, rules: Record) -> tuple[np.uint64, np.uint64]:
    """Returns two hashes of the active genes in any order: with their constants, and without."""
    key = shape = np.uint64(0)
    for gene in range(rules.genes):
        if chromosome.active >> gene & 1:
            output = np.uint64(2 * (gene % rules.outputs) + 1)  # an odd factor loses no bits
            key += chromosome.keys[gene] * output
            shape += chromosome.shapes[gene] * output
    return key, shape


@helper
def random_constant(rules: Record, rng: Rng) -> float:
    """Returns one of the listed constants or, if there is no list, a number that is often round."""
    if rules.constant_count > 0:
        return rules.constants[below(rng, rules.constant_count)]
    draw = uniform(rng)
    if draw < HALF:
        return 1.0 if draw < ONE else 2.0 if draw < TWO else 0.5
    return math.copysign(math.exp(LOG_RANGE * (uniform(rng) - 0.5)), draw - NEGATIVE)


@inlined
def random_operator(rules: Record, rng: Rng) -> int:
    return rules.operators[below(rng, rules.operator_count)]


@helper
def randomize_symbol(chromosome: Record, at: int, rules: Record, rng: Rng) -> None:
    """Draws any symbol that may stand there, each as likely as the others."""
    operators = rules.operator_count if at % rules.length < rules.head else 0
    # A `constant_count` of -1 means any real number, which counts as one terminal.
    terminals = rules.variables + abs(rules.constant_count)
    if rules.constant_count < 0 and operators:
        operators = terminals  # real tables have few columns or many, so split the head evenly
    draw = below(rng, operators + terminals)
    chromosome.constants[at] = 0.0
    if draw >= terminals:
        chromosome.symbols[at] = random_operator(rules, rng)
    elif draw < rules.variables:
        chromosome.symbols[at] = s.VARIABLE + draw
    else:
        chromosome.symbols[at] = s.CONSTANT
        chromosome.constants[at] = random_constant(rules, rng)


@helper
def randomize(chromosome: Record, rules: Record, rng: Rng) -> None:
    """Draws every symbol anew, and makes all genes active with a weight of 1."""
    for at in range(rules.genes * rules.length):
        randomize_symbol(chromosome, at, rules, rng)
    for gene in range(rules.genes):
        express(chromosome, gene, rules)
        chromosome.weights[gene] = 1.0
    chromosome.active = (1 << rules.genes) - 1
