"""An island's sample, and its genes' columns on it, which are cached by hash."""

import math
from typing import NamedTuple

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import append_karva
from dimorph.kernels.expr.operations import apply
from dimorph.kernels.expr.plan import forget, plan, run
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.lsq.algebra import add_scaled, dot
from dimorph.kernels.rules import PLAIN, PRODUCT
from dimorph.kernels.simd.lanes import STRIDE, address, load, muladd, splat, total
from dimorph.kernels.workspace import BLOCK, CACHE_DOUBLES, CACHE_SLOTS, Record


class Sample(NamedTuple):
    """An island's rows, in sections that are each padded to the vector width."""

    inputs: np.ndarray  # a variable in each row
    target: np.ndarray  # times the weights, and less its part in the basis
    weights: np.ndarray  # for each output, the factors on its genes' columns; 0 on padding
    basis: np.ndarray  # the columns that a fitted link gets for free, weighted and orthonormal
    section_ends: np.ndarray
    box: np.ndarray  # each variable's least and greatest value


@helper
def bind(work: Record, sample: Sample) -> None:
    """Points the workspace at a sample, and forgets the columns of the last."""
    work.inputs, work.input_stride = address(sample.inputs), sample.inputs.strides[0]
    work.target, work.weights = address(sample.target), address(sample.weights)
    work.basis, work.basis_count = address(sample.basis), len(sample.basis)
    work.rows = len(sample.target)
    for section in range(len(sample.section_ends)):
        work.section_ends[section] = sample.section_ends[section]
    for slot in range(CACHE_SLOTS):
        work.cache_keys[slot] = 0
    forget(work)


@inlined
def row_weights(work: Record, gene: int, rules: Record) -> int:
    return work.weights + 8 * work.rows * (gene % rules.outputs if rules.outputs > 1 else 0)


@inlined
def takes_logarithm(work: Record, root: int, rules: Record) -> bool:
    """Under the product link, exp(u) enters as u, which cannot overflow."""
    return rules.link == PRODUCT and work.symbol[root] != s.EXP


@helper
def write_term(work: Record, root: int, out: int, weights: int, end: int, rules: Record) -> None:
    """A block of a gene's column, from the values that were just evaluated."""
    values = work.location[root]
    if takes_logarithm(work, root, rules):
        apply(s.ABS, out, values, values, end)
        apply(s.LOG, out, out, out, end)
        values = out
    elif rules.link == PRODUCT:
        values = work.location[work.left[root]]
    apply(s.MULTIPLY, out, values, weights, end)


@helper
def project(work: Record, out: int) -> bool:
    """Takes the basis out of a column. Returns whether the column is finite."""
    end = 8 * work.rows
    before = rest = dot(out, out, end)
    if not before < math.inf:
        return False
    for k in range(work.basis_count):
        share = dot(out, work.basis + k * end, end)
        add_scaled(out, work.basis + k * end, -share, end)
        rest -= share * share
    if rest < 1e-12 * before and dot(out, out, end) < 1e-18 * before:  # only rounding is left
        apply(s.SUBTRACT, out, out, out, end)
    return True


@helper
def compute_column(work: Record, chromosome: Record, gene: int, out: int, rules: Record) -> bool:
    work.nodes = 0
    root = append_karva(work, chromosome.symbols, chromosome.constants, gene * rules.length)
    weights = row_weights(work, gene, rules)
    plan(work, True)
    for start in range(0, work.rows, BLOCK):
        rows = min(BLOCK, work.rows - start)
        run(work, start, rows)
        write_term(work, root, out + 8 * start, weights + 8 * start, 8 * rows, rules)
    return rules.link == PLAIN or project(work, out)


@helper
def cached_column(work: Record, chromosome: Record, gene: int, rules: Record) -> int:
    """The address of a gene's column, which holds until the next call."""
    key = (chromosome.keys[gene] + np.uint64(2 * (gene % rules.outputs))) | np.uint64(1)
    slots = min(CACHE_SLOTS, CACHE_DOUBLES // work.rows)
    slot = np.int64((key >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32))
    out = address(work.cache) + 8 * work.rows * slot
    if work.cache_keys[slot] != key:
        compute_column(work, chromosome, gene, out, rules)
        work.cache_keys[slot] = key
    return out


@helper
def summarize(work: Record, rules: Record) -> float:
    """The residual's squared error, and in the same pass its signed error over each section."""
    residual, squares, i = address(work.residual), splat(0.0), 0
    for section in range(rules.sections):
        signed = splat(0.0)
        while i < 8 * work.section_ends[section]:
            error = load(residual + i)
            squares = muladd(error, error, squares)
            signed = muladd(error, load(work.weights + i), signed)
            i += STRIDE
        work.errors[section] = total(signed)
    return total(squares)
