"""Least squares on the workspace's columns, by the sweep operator on their Gram matrix.

Once columns are swept, the target's entry in each one's row is its weight, and the target's
diagonal entry is the residual sum of squares. Sweeping a column again takes it back out.
"""

from dimorph.kernels.expr.operations import copy
from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import STRIDE, address, load, muladd, splat, store, total
from dimorph.kernels.workspace import MAX_COLUMNS, MAX_ROWS, Record

COLLINEAR = 1e-12  # a column that keeps less of its squared norm than this adds nothing


@inlined
def column(work: Record, index: int) -> int:
    return address(work.columns) + index * (8 * (MAX_ROWS + 8))


@inlined
def dot(a: int, b: int, end: int) -> float:
    sums, i = splat(0.0), 0
    while i < end:
        sums = muladd(load(a + i), load(b + i), sums)
        i += STRIDE
    return total(sums)


@inlined
def add_scaled(out: int, a: int, factor: float, end: int) -> None:
    i = 0
    while i < end:
        store(out + i, muladd(load(a + i), factor, load(out + i)))
        i += STRIDE


@helper
def gram(work: Record, count: int, rows: int, accumulate: bool) -> None:
    for i in range(count):
        for j in range(i + 1):
            value = dot(column(work, i), column(work, j), 8 * rows)
            work.gram[i, j] = work.gram[j, i] = value + work.gram[i, j] if accumulate else value
        work.norms[i] = work.gram[i, i]


@helper
def copy_gram(out: int, source: int, count: int) -> None:
    for i in range(count):
        copy(out + 8 * MAX_COLUMNS * i, source + 8 * MAX_COLUMNS * i, 8 * count)


@helper
def sweep(work: Record, k: int, count: int) -> None:
    inverse = 1.0 / work.gram[k, k]
    base = address(work.gram)
    pivot_row = base + 8 * MAX_COLUMNS * k
    for i in range(count):
        if i != k:
            factor = -work.gram[i, k] * inverse
            add_scaled(base + 8 * MAX_COLUMNS * i, pivot_row, factor, 8 * count)
            work.gram[i, k] = factor
    for j in range(count):
        work.gram[k, j] *= inverse
    work.gram[k, k] = inverse


@helper
def sweep_in(work: Record, first: int, last: int, count: int) -> int:
    """Sweeps the columns from `first` to before `last` that add something; returns their mask."""
    swept = 0
    for k in range(first, last):
        if work.gram[k, k] > COLLINEAR * work.norms[k]:
            sweep(work, k, count)
            swept |= 1 << k
    return swept
