"""An island's sample, and its genes' columns on it, which are cached by hash."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import load_gene, use_inputs
from dimorph.kernels.expr.operations import apply, fill
from dimorph.kernels.expr.plan import forget, plan, run
from dimorph.kernels.jit import helper, inlined, int64
from dimorph.kernels.lsq.algebra import add_scaled, dot
from dimorph.kernels.rules import PLAIN, PRODUCT
from dimorph.kernels.simd.lanes import STRIDE, address, copy_array, load, muladd, splat, total
from dimorph.kernels.workspace import BLOCK, CACHE_DOUBLES, CACHE_SLOTS, Record

# Shares of a column's squared norm that the basis leaves.
SUSPECT = 1e-12  # below it, what is left is summed anew
ROUNDING = 1e-18  # below it, nothing is left


class Sample(NamedTuple):
    """An island's rows, in sections that are each padded to the vector width."""

    inputs: np.ndarray  # a variable in each row
    target: np.ndarray  # times the weights, and less its part in the basis
    weights: np.ndarray  # for each output, the factors on its genes' columns; 0 on padding
    basis: np.ndarray  # the columns that a fitted link gets for free, weighted and orthonormal
    # What a column loses for a unit share along each of those. On a table it is the basis itself.
    images: np.ndarray
    section_ends: np.ndarray
    box: np.ndarray  # each variable's least and greatest value


@helper
def bind(work: Record, sample: Sample) -> None:
    """Points the workspace at a sample, and forgets the columns of the last."""
    use_inputs(work, sample.inputs)
    work.target, work.weights = address(sample.target), address(sample.weights)
    work.basis, work.images = address(sample.basis), address(sample.images)
    work.basis_count = len(sample.basis)
    copy_array(work.section_ends, sample.section_ends)
    fill(address(work.cache_keys), 0.0, work.cache_keys.nbytes)
    forget(work)


@inlined
def row_weights(work: Record, gene: int, rules: Record) -> int:
    """Returns the address of the factors on a gene's column."""
    return work.weights + 8 * work.rows * (gene % rules.outputs if rules.outputs > 1 else 0)


@inlined
def takes_logarithm(work: Record, root: int, rules: Record) -> bool:
    """Returns whether a gene enters by its logarithm. A factor exp(u) enters as u instead."""
    return rules.link == PRODUCT and work.symbol[root] != s.EXP


@helper
def write_term(work: Record, root: int, out: int, weights: int, end: int, rules: Record) -> None:
    """Writes a block of a gene's column, from the values that were just evaluated."""
    values = work.location[root]
    if takes_logarithm(work, root, rules):
        apply(s.ABS, out, values, values, end)
        apply(s.LOG, out, out, out, end)
        values = out
    elif rules.link == PRODUCT:
        values = work.location[work.left[root]]  # the u of exp(u)
    apply(s.MULTIPLY, out, values, weights, end)


@helper
def project(work: Record, out: int) -> bool:
    """Takes the basis out of a column. Returns whether the column is finite."""
    end = 8 * work.rows
    squares = rest = dot(out, out, end)
    if not squares < math.inf:
        return False
    for k in range(work.basis_count):
        work.shares[k] = dot(out, work.basis + k * end, end)
    for k in range(work.basis_count):
        add_scaled(out, work.images + k * end, -work.shares[k], end)
        rest -= work.shares[k] ** 2
    # A column that lies within the basis leaves only rounding, which must not be fitted.
    if rest < SUSPECT * squares and dot(out, out, end) < ROUNDING * squares:
        fill(out, 0.0, end)
    return True


@helper
def compute_column(work: Record, chromosome: Record, gene: int, out: int, rules: Record) -> bool:
    """Writes a gene's column. Under a fitted link, returns whether it is finite."""
    load_gene(work, chromosome, gene, rules)
    weights = row_weights(work, gene, rules)
    plan(work)
    for start in range(0, work.rows, BLOCK):
        rows = min(BLOCK, work.rows - start)
        run(work, start, rows)
        write_term(work, 0, out + 8 * start, weights + 8 * start, 8 * rows, rules)
    return rules.link == PLAIN or project(work, out)


@helper
def cached_column(work: Record, chromosome: Record, gene: int, rules: Record) -> int:
    """Returns the address of a gene's column, which holds until the next call."""
    # Each output has its own key for a gene. The lowest bit is set, since 0 marks an empty slot.
    key = (chromosome.keys[gene] + np.uint64(2 * (gene % rules.outputs))) | np.uint64(1)
    slots = min(CACHE_SLOTS, CACHE_DOUBLES // work.rows)
    slot = int64(key >> 32) * slots >> 32  # the key's upper half, scaled to the slots
    out = address(work.cache) + 8 * work.rows * slot
    if work.cache_keys[slot] != key:
        compute_column(work, chromosome, gene, out, rules)
        work.cache_keys[slot] = key
    return out


@helper
def summarize(work: Record, rules: Record) -> float:
    """Returns the residual's sum of squares, and leaves each section's signed error."""
    squares, i = splat(0.0), 0
    for section in range(rules.sections):
        signed = splat(0.0)
        while i < 8 * work.section_ends[section]:
            error = load(address(work.residual) + i)
            squares = muladd(error, error, squares)
            signed = muladd(error, load(work.weights + i), signed)
            i += STRIDE
        work.errors[section] = total(signed)
    return total(squares)
