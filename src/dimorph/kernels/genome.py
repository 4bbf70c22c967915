"""Chromosomes: genes of head and tail in Karva order, with a constant beside each symbol."""

import math

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.jit import helper, inlined, int64
from dimorph.kernels.rng import below, mix, uniform
from dimorph.kernels.simd.lanes import float_bits
from dimorph.kernels.workspace import MAX_GENES, Record

MAX_SYMBOLS = 512  # of all genes together

CHROMOSOME = np.dtype(
    [
        ("cost", "f8"),  # what selection ranks: the error, under a fitted link with the size
        ("error", "f8"),
        ("size", "i8"),
        ("active", "i8"),  # a bit for each gene that the link uses
        ("keys", "u8", MAX_GENES),  # a hash of each gene's expressed part
        ("shapes", "u8", MAX_GENES),  # the same without the constants' values
        ("sizes", "i2", MAX_GENES),
        ("numbers", "i2", MAX_GENES),  # how many constants each gene expresses
        ("surcharges", "i2", MAX_GENES),  # the nodes that its unlikely functions count as, in all
        ("weights", "f8", MAX_GENES),
        ("symbols", "i2", MAX_SYMBOLS),
        ("constants", "f8", MAX_SYMBOLS),
    ],
    align=True,
)

_PRIME = np.uint64(0x100000001B3)


@helper
def copy_symbols(to: Record, at: int, source: Record, start: int, count: int) -> None:
    for i in range(np.uint64(count)):
        to.symbols[np.uint64(at) + i] = source.symbols[np.uint64(start) + i]
    for i in range(np.uint64(count)):
        to.constants[np.uint64(at) + i] = source.constants[np.uint64(start) + i]


@inlined
def _copy_summary(to: Record, gene: int, source: Record, other: int) -> None:
    to.keys[gene], to.shapes[gene] = source.keys[other], source.shapes[other]
    to.sizes[gene], to.weights[gene] = source.sizes[other], source.weights[other]
    to.numbers[gene], to.surcharges[gene] = source.numbers[other], source.surcharges[other]


@helper
def copy_gene(to: Record, gene: int, source: Record, other: int, rules: Record) -> None:
    copy_symbols(to, gene * rules.length, source, other * rules.length, rules.length)
    _copy_summary(to, gene, source, other)


@helper
def copy_chromosome(to: Record, source: Record, rules: Record) -> None:
    to.cost, to.error, to.size, to.active = source.cost, source.error, source.size, source.active
    copy_symbols(to, 0, source, 0, rules.genes * rules.length)
    for gene in range(rules.genes):
        _copy_summary(to, gene, source, gene)


@helper
def express(chromosome: Record, gene: int, rules: Record) -> None:
    """Brings a gene's size and hashes up to date with its symbols."""
    start = gene * rules.length
    at, end, numbers, surcharge = start, start + 1, 0, 0
    shape = values = np.uint64(1)
    while at < end:
        symbol = int64(chromosome.symbols[at])
        shape = (shape ^ np.uint64(symbol)) * _PRIME
        if symbol == s.CONSTANT:
            values = mix(values ^ float_bits(chromosome.constants[at]))
            numbers += 1
        elif symbol < s.CONSTANT and rules.surcharges[symbol]:
            surcharge += rules.surcharges[symbol] + (surcharge > 0)  # more so beside another
        end += s.arity(symbol)
        at += 1
    chromosome.sizes[gene], chromosome.numbers[gene] = end - start, numbers
    chromosome.surcharges[gene], chromosome.shapes[gene] = surcharge, mix(shape)
    chromosome.keys[gene] = mix(shape) ^ values ^ np.uint64(1)


@helper
def random_constant(rules: Record, rng: np.ndarray) -> float:
    if rules.constant_count > 0:
        return rules.constants[below(rng, rules.constant_count)]
    draw = uniform(rng)
    if draw < 0.55:
        return 1.0 if draw < 0.35 else 2.0 if draw < 0.48 else 0.5
    return math.copysign(math.exp(4.0 * uniform(rng) - 2.0), draw - 0.65)


@inlined
def random_operator(rules: Record, rng: np.ndarray) -> int:
    return rules.operators[below(rng, rules.operator_count)]


@helper
def randomize_symbol(chromosome: Record, at: int, rules: Record, rng: np.ndarray) -> None:
    """Any symbol that may stand there, each as likely as the others."""
    operators = rules.operator_count if at % rules.length < rules.head else 0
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
def randomize(chromosome: Record, rules: Record, rng: np.ndarray) -> None:
    for at in range(rules.genes * rules.length):
        randomize_symbol(chromosome, at, rules, rng)
    for gene in range(rules.genes):
        express(chromosome, gene, rules)
        chromosome.weights[gene] = 1.0
    chromosome.active = (1 << rules.genes) - 1
