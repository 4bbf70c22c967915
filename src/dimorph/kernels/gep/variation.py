"""Ferreira's genetic operators. Each keeps operators out of the tails, so every gene is valid.

Each returns a mask of the genes whose symbols it may have changed.
"""

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.genome import express_genes, randomize_symbol
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.rng import Rng, below, gap, uniform
from dimorph.kernels.workspace import Record

MAX_TRANSPOSON = 3


@inlined
def _swap(a: Record, i: int | np.uint64, b: Record, j: int | np.uint64) -> None:
    """Exchanges two symbols with their constants."""
    a.symbols[i], b.symbols[j] = b.symbols[j], a.symbols[i]
    a.constants[i], b.constants[j] = b.constants[j], a.constants[i]


@helper
def mutate(child: Record, rules: Record, rng: Rng) -> int:
    """Draws each symbol anew, at the rate of mutation."""
    touched = 0
    at = gap(rng, rules.mutation)
    while at < rules.genes * rules.length:
        randomize_symbol(child, at, rules, rng)
        touched |= 1 << (at // rules.length)
        at += 1 + gap(rng, rules.mutation)
    return touched


@helper
def invert(child: Record, rules: Record, rng: Rng) -> int:
    """Reverses a stretch of one head."""
    gene = below(rng, rules.genes)
    i, j = below(rng, rules.head), below(rng, rules.head)
    first, last = gene * rules.length + min(i, j), gene * rules.length + max(i, j)
    for k in range((last - first + 1) // 2):
        _swap(child, first + k, child, last - k)
    return 1 << gene


@helper
def _insert(child: Record, at: int, source: int, rules: Record, rng: Rng) -> None:
    """Copies a short stretch into a head, whose end falls off."""
    head_end = at - at % rules.length + rules.head
    count = min(1 + below(rng, MAX_TRANSPOSON), head_end - at, rules.genes * rules.length - source)
    # The stretch is set aside, since the shift may overwrite it.
    second, third = source + min(1, count - 1), source + count - 1
    symbols = (child.symbols[source], child.symbols[second], child.symbols[third])
    constants = (child.constants[source], child.constants[second], child.constants[third])
    for i in range(head_end - 1, at + count - 1, -1):
        child.symbols[i], child.constants[i] = child.symbols[i - count], child.constants[i - count]
    for i in range(count):
        child.symbols[at + i], child.constants[at + i] = symbols[i], constants[i]


@helper
def transpose_is(child: Record, rules: Record, rng: Rng) -> int:
    """Copies an insertion sequence from anywhere into a head, but not to its root."""
    if rules.head < 2:
        return 0
    gene = below(rng, rules.genes)
    at = gene * rules.length + 1 + below(rng, rules.head - 1)
    _insert(child, at, below(rng, rules.genes * rules.length), rules, rng)
    return 1 << gene


@helper
def transpose_ris(child: Record, rules: Record, rng: Rng) -> int:
    """Copies a sequence that starts with an operator to its gene's root."""
    gene = below(rng, rules.genes)
    start = gene * rules.length
    for source in range(start + below(rng, rules.head), start + rules.head):
        if child.symbols[source] < s.CONSTANT:
            _insert(child, start, source, rules, rng)
            return 1 << gene
    return 0


@helper
def _swap_stretch(a: Record, i: int, b: Record, j: int, count: int, rules: Record) -> None:
    """Exchanges two stretches of symbols. A gene's weight goes where its root goes."""
    for k in range(count):  # unsigned indices let it vectorize
        _swap(a, np.uint64(i + k), b, np.uint64(j + k))
    shift = (j - i) // rules.length
    # These are the genes whose roots lie within the stretch of a.
    for gene in range((i - 1) // rules.length + 1, (i + count - 1) // rules.length + 1):
        a.weights[gene], b.weights[gene + shift] = b.weights[gene + shift], a.weights[gene]


@helper
def transpose_gene(child: Record, rules: Record, rng: Rng) -> int:
    """Moves a later gene to the front of its output's genes."""
    if rules.genes <= rules.outputs:
        return 0
    last = rules.outputs + below(rng, rules.genes - rules.outputs)
    for gene in range(last, rules.outputs - 1, -rules.outputs):
        before = gene - rules.outputs
        _swap_stretch(child, gene * rules.length, child, before * rules.length, rules.length, rules)
    return (2 << last) - 1  # the bits from 0 to `last`


@helper
def exchange(a: Record, b: Record, start: int, end: int, rules: Record) -> int:
    """Lets two chromosomes swap the symbols from `start` to before `end`."""
    if start >= end:
        return 0
    _swap_stretch(a, start, b, start, end - start, rules)
    first, last = start // rules.length, (end - 1) // rules.length
    return (2 << last) - (1 << first)  # the bits from `first` to `last`


@helper
def recombine(a: Record, b: Record, rules: Record, rng: Rng) -> int:
    """Applies one-point, two-point and gene recombination, each at its rate."""
    touched, total = 0, rules.genes * rules.length
    if uniform(rng) < rules.one_point:
        touched |= exchange(a, b, 1 + below(rng, total - 1), total, rules)
    if uniform(rng) < rules.two_point:
        i, j = below(rng, total + 1), below(rng, total + 1)
        touched |= exchange(a, b, min(i, j), max(i, j), rules)
    if uniform(rng) < rules.gene_recombination:
        start = below(rng, rules.genes) * rules.length
        touched |= exchange(a, b, start, start + rules.length, rules)
    return touched


@helper
def vary(child: Record, touched: int, rules: Record, rng: Rng) -> int:
    """Applies the operators on one child. Returns the genes that now express something new."""
    touched |= mutate(child, rules, rng)
    if uniform(rng) < rules.inversion:
        touched |= invert(child, rules, rng)
    if uniform(rng) < rules.is_transposition:
        touched |= transpose_is(child, rules, rng)
    if uniform(rng) < rules.ris_transposition:
        touched |= transpose_ris(child, rules, rng)
    if uniform(rng) < rules.gene_transposition:
        touched |= transpose_gene(child, rules, rng)
    changed = express_genes(child, touched, rules)
    child.active |= changed
    return changed
