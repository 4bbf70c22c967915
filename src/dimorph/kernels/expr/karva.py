"""Trees to and from Karva notation, which lists a tree's nodes level by level."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dimorph.formula import tree
from dimorph.formula.tree import Node
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.alphabet import alphabet


def level_order(root: Node) -> list[Node]:
    """Returns a node for each symbol, so two for a `where`."""
    nodes = [root]
    for at, node in enumerate(nodes):  # the list is its own queue, and grows meanwhile
        if len(node.args) == 3:
            node = nodes[at] = Node("else", (Node("where", node.args[:2]), node.args[2]))
        nodes += node.args
    return nodes


def encode(root: Node, operators: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Returns the symbols, and the constant beside each. `operators` must hold the user's own."""
    return encode_nodes(level_order(root), operators)


def encode_nodes(nodes: list[Node], operators: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    codes = alphabet(operators).codes
    # Only a variable has a column other than 0.
    symbols = np.array([codes[node.op] + node.column for node in nodes], np.int16)
    return symbols, np.array([node.value for node in nodes])


def with_constants(nodes: list[Node], leaves: Mapping[int, Node]) -> Node:
    """Undoes `level_order`, with these leaves in their places. The rest keep their identity."""
    built = [leaves.get(place, node) for place, node in enumerate(nodes)]
    for place in reversed(range(len(nodes))):
        if count := len(nodes[place].args):
            op, args = nodes[place].op, tuple(built[-count:])
            del built[-count:]  # so that the next operator's arguments are the last
            if op == "else":
                op, args = "where", (*args[0].args, args[1])
            built[place] = Node(op, args)
    return built[0]


def arguments(symbols: np.ndarray) -> list[range]:
    """Returns the places of each symbol's arguments."""
    counts = arities(symbols)
    ends = 1 + counts.cumsum()  # the arguments follow the root, in their operators' order
    return list(map(range, (ends - counts).tolist(), ends.tolist()))


def printed_order(symbols: np.ndarray) -> list[int]:
    """Returns the places of the constants, in the order in which they print."""
    argument_places, stack, places = arguments(symbols), [0], []
    while stack:  # depth first, and from left to right
        places.append(stack.pop())
        stack.extend(reversed(argument_places[places[-1]]))
    return [place for place in places if symbols[place] == s.CONSTANT]


def arities(symbols: np.ndarray) -> np.ndarray:
    # It is 2 for a binary operator, 1 for a unary one, and 0 for a leaf.
    return (symbols < s.FIRST_UNARY).astype(int) + (symbols < s.CONSTANT)


def decode(
    symbols: Sequence[int], constants: Sequence[float], operators: Collection[str] = ()
) -> Node:
    """Returns the tree of a Karva string's expressed part, whose constants are bare numbers."""
    names = alphabet(operators).names
    ends = [1]  # the arguments of symbol i lie from ends[i] to before ends[i + 1]
    for symbol in symbols:
        ends.append(ends[-1] + (symbol < s.FIRST_UNARY) + (symbol < s.CONSTANT))
        if len(ends) > ends[-1]:  # no argument is missing, so the expressed part ends here
            break
    nodes = [tree.ZERO] * ends[-1]
    for i in reversed(range(len(nodes))):
        symbol = symbols[i]
        if symbol > s.CONSTANT:
            nodes[i] = Node(tree.VARIABLE, (), 0.0, symbol - s.VARIABLE)
            continue
        args = tuple(nodes[ends[i] : ends[i + 1]])
        if symbol == s.CONSTANT:
            nodes[i] = tree.constant(constants[i])
        elif symbol == s.WHERE:
            nodes[i] = Node("where", (*args, tree.ZERO))
        elif symbol == s.ELSE:  # breeding may have parted it from its WHERE
            is_paired = symbols[ends[i]] == s.WHERE
            nodes[i] = args[0].with_arg(2, args[1]) if is_paired else args[0]
        else:
            nodes[i] = Node(names[symbol], args)
    return nodes[0]
