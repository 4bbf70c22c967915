"""Kernels as whole programs: they mean what their Python means, and leave other code alone."""

import gc

import numba
import numpy as np
import pytest

from dimorph.kernels.jit import helper, specialized
from dimorph.kernels.jit.internal import KernelCompiler

RECORD = np.dtype([("small", "i2", 5), ("grid", "f8", (3, 4))], align=True)
uncached = numba.njit(pipeline_class=KernelCompiler, _nrt=False, no_cfunc_wrapper=True)


@helper
def _stepped(count, step):
    total = 0
    for k in range(0, count, step):
        total += k
    return total


def _note(case, out):
    out[0] = 10 * case


_note_each = specialized(_note, [1, 3])


def test_a_records_arrays_are_read_and_written_as_in_python():
    def mix(records, i, j):
        record = records[0]
        record.grid[i, j] += record.small[j]
        record.small[np.uint8(i)] = record.grid[2, 3]
        record.grid[0][1] = record.grid[1, 0]

    found = np.array([(np.arange(5) - 7, np.arange(12.0).reshape(3, 4))], RECORD).view(np.recarray)
    expected = found.copy()
    uncached(mix)(found, 1, 2), mix(expected, 1, 2)
    assert found == expected


def test_a_users_own_function_still_counts_from_the_end():
    def at(records, i):
        return records[0].small[i]

    records = np.array([(np.arange(5), 0)], RECORD)
    assert uncached(at)(records, 4) == numba.njit(at)(records, -1) == 4


def test_a_helpers_error_reaches_python():
    total = uncached(lambda step: _stepped(7, step) + _stepped(3, 1))
    assert total(2) == 15
    with pytest.raises(ValueError, match="zero"):
        total(0)


def test_a_specialized_helper_runs_its_own_case():
    note, out = uncached(lambda case, out: _note_each(case, out)), np.zeros(1)
    for case in (3, 1):
        note(case, out)
        assert out == 10 * case


def test_the_collector_is_back_after_a_failed_compilation():
    with pytest.raises(numba.TypingError):
        uncached(lambda x: _stepped(x, "two"))(1)
    assert gc.isenabled()
