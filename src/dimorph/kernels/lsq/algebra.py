"""Least squares on the workspace's columns, by the sweep operator on their Gram matrix.

Once columns are swept, the target's entry in each one's row is its weight, and the target's
diagonal entry is the residual sum of squares. Sweeping a column again takes it back out
(Goodnight 1979).
"""

import numpy as np

from dimorph.kernels.jit import helper, inlined
from dimorph.kernels.simd.lanes import STRIDE, address, load, muladd, splat, store, total
from dimorph.kernels.workspace import Record

COLLINEAR = 1e-12  # a column that keeps less of its squared norm than this adds nothing


@inlined
def column(work: Record, index: int) -> int:
    """Returns the address of one of the workspace's columns."""
    return address(work.columns[index])


@inlined
def dot(a: int, b: int, end: int) -> float:
    """Returns the dot product of `end` bytes of the doubles at a and b."""
    sums, i = splat(0.0), 0
    while i < end:
        sums = muladd(load(a + i), load(b + i), sums)
        i += STRIDE
    return total(sums)


@inlined
def scaled_sum(out: int, base: int, a: int, factor: float, end: int) -> None:
    """Writes base + factor * a, for `end` bytes of the doubles at those addresses."""
    i = 0
    while i < end:
        store(out + i, muladd(load(a + i), factor, load(base + i)))
        i += STRIDE


@inlined
def add_scaled(out: int, a: int, factor: float, end: int) -> None:
    scaled_sum(out, out, a, factor, end)


@helper
def gram(work: Record, count: int, rows: int, accumulate: bool) -> None:
    """Sets `work.gram` to the first columns' dot products, or adds those to it."""
    for i in range(count):
        for j in range(i + 1):
            value = dot(column(work, i), column(work, j), 8 * rows)
            work.gram[i, j] = work.gram[j, i] = value + work.gram[i, j] if accumulate else value
        work.norms[i] = work.gram[i, i]


@helper
def copy_square(out: np.ndarray, source: np.ndarray, size: int) -> None:
    """Copies the first rows and columns of a matrix."""
    for i in range(size):
        for j in range(size):
            out[i, j] = source[i, j]


@helper
def sweep(work: Record, k: int, count: int) -> None:
    """Takes column k of `count` into the regression, or back out of it."""
    # It is a step of Gauss and Jordan's elimination, in which column k keeps the inverse's entries.
    inverse = 1.0 / work.gram[k, k]
    for i in range(count):
        if i != k:
            factor = -work.gram[i, k] * inverse
            add_scaled(address(work.gram[i]), address(work.gram[k]), factor, 8 * count)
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
