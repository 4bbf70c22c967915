"""A quick count of a child's constants, which keeps an island within the user's limit on them.

All other limits are left to the archive, since steering the islands by those gained nothing.
"""

from dimorph.kernels.jit import helper
from dimorph.kernels.rules import PRODUCT
from dimorph.kernels.workspace import Record

_NEAR = 0.03  # the share by which a weight may miss the number that it will be rounded to


@helper
def _needs_constant(child: Record, gene: int, is_exponent: bool) -> bool:
    """Returns whether a gene's weight is likely to be printed, and not shared with another's."""
    weight = abs(child.weights[gene])
    for other in range(gene):
        if child.active >> other & 1 and abs(abs(child.weights[other]) - weight) < _NEAR * weight:
            return False
    if is_exponent and (abs(weight / 2.0 - 1.0) < _NEAR or abs(2.0 * weight - 1.0) < _NEAR):
        return False  # a square or a square root
    return abs(weight - 1.0) > _NEAR


@helper
def has_few_constants(child: Record, rules: Record) -> bool:
    """Returns whether a child, whose weights have been fitted, seems to keep the limit."""
    count = 0
    for gene in range(rules.genes):
        if child.active >> gene & 1:
            count += child.numbers[gene] + _needs_constant(child, gene, rules.link == PRODUCT)
    return count <= rules.most_constants
