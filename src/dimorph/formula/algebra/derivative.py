"""The derivative of a tree, as a tree whose branches may be shared."""

import math
from functools import cache

from dimorph.formula.parser import parse
from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    VARIABLE,
    ZERO,
    Node,
    call,
    chained,
    constant,
    fold,
    substituted,
)

# Each operator's slope in its arguments a and b, where y is its own value. A jump counts as a
# slope that is infinite there and, with 0*inf taken as 0, vanishes elsewhere.
_SLOPES = {
    "+": "1; 1",
    "-": "1; -1",
    "*": "b; a",
    "/": "1/b; -a/b**2",
    "pow": "b*a**(b - 1); y*log(a)",
    "min": "(1 + sign(b - a))/2; (1 + sign(a - b))/2",
    "max": "(1 + sign(a - b))/2; (1 + sign(b - a))/2",
    "neg": "-1",
    "square": "2*a",
    "cube": "3*a**2",
    "sqrt": "0.5/y",
    "cbrt": "1/(3*y**2)",
    "abs": "sign(a)",
    "mod": "1; -floor(a/b)",
    "exp": "y",
    "log": "1/a",
    "sin": "cos(a)",
    "cos": "-sin(a)",
    "tan": "1 + y**2",
    "sinh": "cosh(a)",
    "cosh": "sinh(a)",
    "tanh": "1 - y**2",
    "asin": "1/sqrt(1 - a**2)",
    "acos": "-1/sqrt(1 - a**2)",
    "atan": "1/(1 + a**2)",
    "erf": f"{2 / math.sqrt(math.pi)}*exp(-a**2)",
}
# 1 - sign(u)**2 is 1 where u is 0, and else 0.
_TIE = "(1 - sign(a - b)**2)*inf"
_WRAP = "(1 - sign(y)**2)*inf"
_JUMPS = {
    "sign": "(1 - y**2)*inf",
    "floor": "(1 - sign(mod(a, 1)))*inf",
    "round": "(1 - sign(mod(a + 0.5, 1)))*inf",
    "mod": f"-{_WRAP}; a/b*{_WRAP}",
    ">": f"{_TIE}; -{_TIE}",
    ">=": f"{_TIE}; -{_TIE}",
    "<": f"-{_TIE}; {_TIE}",
    "<=": f"-{_TIE}; {_TIE}",
    "where": "sign(a)*(1 - sign(a)**2)*inf*b",  # b is the height of the jump
}
JUMPING = frozenset(_JUMPS)


@cache
def _rules(op: str, jumps: bool) -> list[tuple[int, Node]]:
    """Lists an operator's slopes as trees in a, b and y, each with the place of its argument."""
    rules = []
    for table in [_SLOPES, _JUMPS] if jumps else [_SLOPES]:
        if op in table:
            rules += [(k, parse(text, "aby")[0]) for k, text in enumerate(table[op].split(";"))]
    return rules


def derivative(tree: Node, column: int, jumps: bool = False) -> Node:
    """Differentiates a tree of built-in operators. Without `jumps`, a step counts as flat."""

    def chain_rule(node: Node, inner: list[Node]) -> Node:
        if node.op == VARIABLE:
            return ONE if node.column == column else ZERO
        rules = _rules(node.op, jumps)
        terms = [_times(_slope(node, rule), inner[k]) for k, rule in rules if inner[k] is not ZERO]
        # Apart from its jump, a `where` has the slope of the branch that it takes.
        if node.op == "where" and any(slope is not ZERO for slope in inner[1:]):
            terms.append(call("where", node.args[0], *inner[1:]))
        return chained("+", terms) if terms else ZERO

    return fold(tree, chain_rule)


def _slope(node: Node, rule: Node) -> Node:
    """Puts a node and its arguments into the rule for one of its slopes."""
    a = node.args[0]
    # For a `where`, the rule's b is the difference of its branches.
    b = call("-", *node.args[1:]) if node.op == "where" else node.args[-1]
    if node.op == "pow" and b.op == CONSTANT:  # a negative base needs the exponent as one number
        return call("*", b, call("pow", a, constant(b.value - 1)))
    return substituted(rule, (a, b, node))


def _times(a: Node, b: Node) -> Node:
    """Returns a product, without a factor of 1."""
    return b if a == ONE else a if b == ONE else call("*", a, b)
