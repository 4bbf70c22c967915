"""Common functions that take several operators, and that some islands get as one symbol each.

Edits seldom build one: its argument stands twice, or its parts gain nothing until all are there.
"""

from dimorph.formula.parser import define
from dimorph.formula.tree import Node, rewritten, substituted

COMPOUNDS = (
    define("area_sine(u) = log(u + sqrt(u**2 + 1))"),
    define("area_cosine(u) = log(u + sqrt(u**2 - 1))"),
    define("area_tangent(u) = log((1 + u)/(1 - u))"),
    define("peak(u) = exp(-u**2)"),
    define("approach(u) = 1 - exp(-u)"),
    define("log_of_one_plus(u) = log(1 + u)"),
)
_BODIES: dict[str, Node] = {op: op.body for op in COMPOUNDS}
EXTRA_NODES = 2  # that an island charges for one


def written_out(gene: Node) -> Node:
    """Replaces each compound in a gene by the operators that it stands for."""

    def body(node: Node) -> Node:
        return substituted(_BODIES[node.op], node.args) if node.op in _BODIES else node

    return rewritten(gene, body)
