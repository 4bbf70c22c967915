"""Trees in which some constants differ by group."""

from collections.abc import Mapping, Sequence

import numpy as np

from dimorph.formula.evaluate import operate
from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    ZERO,
    Node,
    call,
    factors,
    free,
    leaves,
    rewritten,
    terms,
    with_leaves,
)


def differing(tree: Node) -> list[Node]:
    """Returns the constants that differ by group, once each and in printed order."""
    return list(dict.fromkeys(leaf for leaf in leaves(tree) if leaf.differs))


def is_as_prescribed(tree: Node) -> bool:
    """Returns whether each constant is shared or differs as the user asked."""
    return all(leaf.identity.prescribed in (None, leaf.identity.partition) for leaf in leaves(tree))


def in_group(tree: Node, codes: Mapping[int, int] = {}) -> Node:
    """Returns the plain tree of the group with these codes, or of the typical one."""
    return with_leaves(tree, lambda leaf: leaf.shared(codes.get(leaf.identity.partition)))


def absorbed(tree: Node | None) -> Node | None:
    """Lets a constant that differs take in the others of its sum or product, and its functions.

    It returns the new tree, or None if some group's value is then not finite.
    """
    if tree is None or not differing(tree):
        return tree
    tree = rewritten(tree, _absorbed)
    is_finite = all(np.isfinite(leaf.identity.values).all() for leaf in differing(tree))
    return tree if is_finite else None


def _can_merge(nodes: Sequence[Node]) -> bool:
    """Returns whether they are constants, of which some differ, all by the same partition."""
    partitions = {node.identity.partition for node in nodes if node.differs}
    return len(partitions) == 1 and all(node.op == CONSTANT for node in nodes)


def _merged(op: str, args: Sequence[Node]) -> Node:
    """Returns the one constant that the operator makes of these, group by group."""
    partition = next(arg.identity.partition for arg in args if arg.differs)
    # A shared constant has no `values`, so its one value serves every group.
    values = operate(op, [np.array(arg.identity.values or arg.value) for arg in args])
    typical = operate(op, [np.float64(arg.value) for arg in args])
    return free(typical, partition=partition, values=tuple(values.tolist()))


def _absorbed(node: Node) -> Node:
    """Merges the constants of one operator, or of the sum or product that ends in it."""
    args = node.args
    if _can_merge(args):
        return _merged(node.op, args)
    if node.op == "pow" and args[1].op == CONSTANT and args[0].op == "*":
        (factor, rest), exponent = args[0].args, args[1]  # (a*x)**2.5 reads better as b*x**2.5
        if differing(node) == [factor] and min(factor.identity.values) > 0:
            return call("*", _merged("pow", [factor, exponent]), call("pow", rest, exponent))
    # A link is a term or a factor, with the operator that joins it to the result.
    if node.op in ("+", "-"):
        links, result = [(term, "+" if sign > 0 else "-") for term, sign in terms(node)], ZERO
    elif node.op in ("*", "/"):
        pairs = factors(node, powers=False)
        links, result = [(factor, "*" if power > 0 else "/") for factor, power in pairs], ONE
    else:
        return node
    numbers = [link for link in links if link[0].op == CONSTANT]
    if len(numbers) < 2 or not _can_merge([number for number, _ in numbers]):
        return node
    # One that differs goes first, since `_merged` takes the partition from it.
    for number, op in sorted(numbers, key=lambda link: not link[0].differs):
        result = _merged(op, [result, number])
    for branch, op in links:
        result = result if branch.op == CONSTANT else call(op, result, branch)
    return result
