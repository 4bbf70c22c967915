"""A quick check of a child against the user's limits. The front has the last word."""

import numpy as np

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import append_karva
from dimorph.kernels.jit import helper
from dimorph.kernels.workspace import Record

MAX_GROUPS = 8  # the terminals, from the first on, that may stand for more than a variable
_SYMBOLS = s.VARIABLE + MAX_GROUPS + 1  # the last stands for all further variables
_NEAR = 0.03  # the share by which a weight may miss the number that it will be rounded to

LIMITS = np.dtype(
    [
        ("structural", "i8"),  # whether to look at the genes at all
        ("constants", "i8"),
        ("size", "i8"),
        ("banned", "i8"),  # a bit for each operator that the link forbids within it
        ("powers", "i8"),  # whether the genes' weights are exponents
        # For each symbol.
        ("costs", "i8", _SYMBOLS),
        ("holds", "i8", _SYMBOLS),  # its own bit, or those of a group's operators
        ("bans", "i8", _SYMBOLS),
        ("left_sizes", "i8", _SYMBOLS),
        ("right_sizes", "i8", _SYMBOLS),
    ],
    align=True,
)


@helper
def _checked_size(work: Record, limits: Record) -> int:
    """Of the program, with the operators' costs. -1 if it breaks a limit."""
    sizes, held = work.queue, work.varies
    for node in range(work.nodes - 1, -1, -1):
        symbol = min(work.symbol[node], _SYMBOLS - 1)
        sizes[node], held[node] = limits.costs[symbol], limits.holds[symbol]
        for child in range(work.left[node], work.right[node] + 1):
            first = child == work.left[node]
            room = limits.left_sizes[symbol] if first else limits.right_sizes[symbol]
            if sizes[child] > room or held[child] & limits.bans[symbol]:
                return -1
            sizes[node], held[node] = sizes[node] + sizes[child], held[node] | held[child]
    return -1 if held[0] & limits.banned else sizes[0]


@helper
def _needs_constant(child: Record, gene: int, powers: int) -> bool:
    """Whether a gene's weight is likely to be printed, and not shared with an earlier gene."""
    weight = abs(child.weights[gene])
    for other in range(gene):
        if child.active >> other & 1 and abs(abs(child.weights[other]) - weight) < _NEAR * weight:
            return False
    if powers and (abs(weight / 2.0 - 1.0) < _NEAR or abs(2.0 * weight - 1.0) < _NEAR):
        return False
    return abs(weight - 1.0) > _NEAR


@helper
def obeys(work: Record, child: Record, rules: Record) -> bool:
    """For a child whose weights have been fitted."""
    limits = rules.limits
    constants = total = 0
    for gene in range(rules.genes if limits.structural else 0):
        if child.active >> gene & 1:
            work.nodes = 0
            append_karva(work, child.symbols, child.constants, gene * rules.length)
            size = _checked_size(work, limits)
            weighted = _needs_constant(child, gene, limits.powers)
            constants += child.numbers[gene] + weighted
            total += size + 2 * weighted + (total > 0)
            if size < 0 or constants > limits.constants or total > limits.size:
                return False
    return True
