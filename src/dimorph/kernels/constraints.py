"""A quick check of a child against the user's limits. The front has the last word."""

from dimorph.kernels import symbols as s
from dimorph.kernels.expr.evaluation import load_gene
from dimorph.kernels.jit import helper
from dimorph.kernels.workspace import Record, record_type

MAX_GROUPS = 8  # the terminals, from the first on, that may stand for more than a variable
_SYMBOLS = s.VARIABLE + MAX_GROUPS + 1  # the last stands for all further variables
_NEAR = 0.03  # the share by which a weight may miss the number that it will be rounded to

LIMITS = record_type(
    structural=int,  # whether to look at the genes at all
    constants=int,
    size=int,
    banned=int,  # a bit for each operator that the link forbids within it
    powers=int,  # whether the genes' weights are exponents
    # For each symbol.
    costs=(int, _SYMBOLS),
    holds=(int, _SYMBOLS),  # its own bit, or those of a group's operators
    bans=(int, _SYMBOLS),
    left_sizes=(int, _SYMBOLS),
    right_sizes=(int, _SYMBOLS),
)


@helper
def _checked_size(work: Record, limits: Record) -> int:
    """Returns the program's size with the operators' costs, or -1 if it breaks a limit."""
    sizes, held = work.queue, work.varies  # of each subtree: its size, and its symbols' bits
    for node in range(work.nodes - 1, -1, -1):
        symbol = min(work.symbol[node], _SYMBOLS - 1)
        sizes[node], held[node] = limits.costs[symbol], limits.holds[symbol]
        for child in range(work.left[node], work.right[node] + 1):
            room = limits.left_sizes if child == work.left[node] else limits.right_sizes
            if sizes[child] > room[symbol] or held[child] & limits.bans[symbol]:
                return -1
            sizes[node] += sizes[child]
            held[node] |= held[child]
    return -1 if held[0] & limits.banned else sizes[0]


@helper
def _needs_constant(child: Record, gene: int, powers: int) -> bool:
    """Returns whether a gene's weight is likely to be printed, and not shared with another's."""
    weight = abs(child.weights[gene])
    for other in range(gene):
        if child.active >> other & 1 and abs(abs(child.weights[other]) - weight) < _NEAR * weight:
            return False
    if powers and (abs(weight / 2.0 - 1.0) < _NEAR or abs(2.0 * weight - 1.0) < _NEAR):
        return False  # a square or a square root
    return abs(weight - 1.0) > _NEAR


@helper
def obeys(work: Record, child: Record, rules: Record) -> bool:
    """Returns whether a child, whose weights have been fitted, seems to keep the limits."""
    limits = rules.limits
    constants = total = 0
    for gene in range(rules.genes):
        if limits.structural and child.active >> gene & 1:
            load_gene(work, child, gene, rules)
            size = _checked_size(work, limits)
            weighted = _needs_constant(child, gene, limits.powers)
            constants += child.numbers[gene] + weighted
            total += size + 2 * weighted + (total > 0)  # a weight and its *, and a + before it
            if size < 0 or constants > limits.constants or total > limits.size:
                return False
    return True
