"""A quick check of a child against the user's limits. The front has the last word."""

from __future__ import annotations

import numpy as np

from dimorph.kernels.jit import helper
from dimorph.kernels.workspace import Record

LIMITS = np.dtype([("constants", "i8")], align=True)


@helper
def obeys(work: Record, child: Record, fresh: int, box: np.ndarray, rules: Record) -> bool:
    """For a child that has been scored, and whose `fresh` genes are new."""
    constants = 0
    for gene in range(rules.genes):
        constants += (child.active >> gene & 1) * child.numbers[gene]
    return constants <= rules.limits.constants
