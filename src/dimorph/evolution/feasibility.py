"""Keeps an island's children near the limits on structure, so that its work is not lost.

Limits on shape are left to the front, which repairs and proves them: steering by those too found
formulas that were no better.
"""

from collections.abc import Collection

import numpy as np

from dimorph.evolution.minibatch import Configuration, Minibatch
from dimorph.formula.tree import CONSTANT, Node, columns_in, size, walk
from dimorph.kernels import symbols as s
from dimorph.kernels.constraints import MAX_GROUPS
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.structure.part import Part
from dimorph.structure.scalar import Structure

_AMPLE = 2**30
_SHED = 2  # nodes that simplifying may save
_UNPRINTED = (0.5, 1, 2)  # numbers of a link that become a root, nothing or a square
_BITS = 63


def constrain(
    structure: Structure, configuration: Configuration, batch: Minibatch, rules: np.ndarray
) -> None:
    """Fills the limits of a new island's rules."""
    record, limits = rules["limits"][0], structure.constraints
    if configuration.kind == "plain" or not limits.structural:
        return
    codes = alphabet(structure.gene_operators).codes

    def bits(ops: Collection[str]) -> int:
        return sum(1 << codes[op] for op in set(ops) if codes[op] < s.CONSTANT)

    def cost(tree: Node) -> int:
        return size(tree) + limits.surcharge(tree)

    record["structural"], record["powers"] = True, batch.link.product
    record["costs"], record["left_sizes"], record["right_sizes"] = 1, _AMPLE, _AMPLE
    for op, code in codes.items():
        record["costs"][code], record["holds"][code] = limits.costs.get(op, 1), bits([op])
        record["bans"][code] = bits(limits.bans.get(op, ()))
        for side, name in enumerate(("left_sizes", "right_sizes")):
            record[name][code] = limits.argument_sizes.get((op, side), _AMPLE)
    for code, group in enumerate(batch.terminals[:MAX_GROUPS], s.VARIABLE):
        record["costs"][code] = cost(group)
        record["holds"][code] = bits([node.op for node in walk(group)])
    # The bits that no operator has mark the terminals that are barred from one.
    plain = type(batch.part) is Part  # else its variables are not the user's
    for bit, (op, columns) in zip(range(s.CONSTANT, _BITS), limits.barred.items(), strict=False):
        for code, group in enumerate(batch.terminals[:MAX_GROUPS] if plain else (), s.VARIABLE):
            record["holds"][code] |= bool(columns_in(group) & columns.keys()) << bit
        record["bans"][codes[op]] |= 1 << bit

    # The link's outer part uses up some of each limit.
    banned = set[str]()
    room = (limits.max_size or _AMPLE) - cost(batch.link.outer) + 1
    for node, side in batch.link.path():
        banned |= limits.bans.get(node.op, set())
        room = min(room, limits.argument_sizes.get((node.op, side), _AMPLE))
    record["size"], record["banned"] = room + _SHED, bits(banned)
    spent = sum(n.op == CONSTANT and abs(n.value) not in _UNPRINTED for n in walk(batch.link.outer))
    record["constants"] = _AMPLE if limits.max_constants is None else limits.max_constants - spent
