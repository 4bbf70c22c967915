"""Links: the fixed outer part of a model, around a hole that an island's genes fill."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.algebra.normal_form import GROUP, Algebra
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.parser import parse
from dimorph.formula.serialization import Tree
from dimorph.formula.tree import (
    CONSTANT,
    Node,
    call,
    chained,
    constant,
    operators_in,
    replaced,
    variable,
    walk,
)

HOLE = variable(-1)  # evaluates as the last column
STEP = 1e-6  # relative, of a finite difference
MOSTLY, NEARLY_ALL = 0.6, 0.95  # of the rows: those of one sign, and those in a function's range
RANGES = {  # of the outer functions that may hold a sum or a product, which is u
    "asin(u)": (-np.pi / 2, np.pi / 2),
    "acos(u)": (0, np.pi),
    "atan(u)": (-np.pi / 2, np.pi / 2),
    "tanh(u)": (-1, 1),
    "1 - exp(-u)": (0, 1),
    "1/(1 + u)": (0, 1),
    "log(u)": (-30, 30),
    "log(u + sqrt(u**2 + 1))": (-30, 30),
    "log(u + sqrt(u**2 - 1))": (0, 30),
    "log((1 + u)/(1 - u))/2": (-10, 10),
}
OUTERS = [replaced(parse(text, "u")[0], variable(0), HOLE) for text in RANGES]
# The last three are the inverse hyperbolic functions, in which the hole stands twice.
_INVERSES = dict(zip(OUTERS[-3:], (np.sinh, np.cosh, np.tanh), strict=True))

# What an operator's argument must be for it to give t, if its other argument is b.
_FIRST: dict[str, Callable[..., np.ndarray]] = {
    "+": np.subtract,
    "-": np.add,
    "*": np.divide,
    "/": np.multiply,
    "pow": lambda t, b: t ** (1 / b),
    "neg": np.negative,
    "square": np.sqrt,
    "cube": np.cbrt,
    "sqrt": np.square,
    "cbrt": lambda t: t**3,
    "exp": np.log,
    "log": np.exp,
    "tanh": np.arctanh,
    "asin": np.sin,
    "acos": np.cos,
    "atan": np.tan,
}
_SECOND: dict[str, Callable[..., np.ndarray]] = {
    "+": np.subtract,
    "-": lambda t, a: a - t,
    "*": np.divide,
    "/": lambda t, a: a / t,
}
_INVERSE_IN: tuple[dict[str, Any], ...] = _FIRST, _SECOND, {}  # by the place of the argument


@np.errstate(all="ignore")
def newton_step(
    outer: Node, inputs: np.ndarray, y: np.ndarray, now: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes a Newton step from the hole's values `now` toward those at which `outer` is y.

    Returns the new values and the slopes. A row in which the hole has no say gets 1 and 0.
    """
    step = np.where(now, -STEP * now, STEP)  # toward 0, which keeps it in most domains
    reached = evaluate(outer, [*inputs, now])
    slope = (evaluate(outer, [*inputs, now + step]) - reached) / step
    wanted = now + (y - reached) / slope
    usable = np.isfinite(wanted + slope)
    return np.where(usable, wanted, 1.0), np.where(usable, slope, 0.0)


class Link(NamedTuple):
    """A fixed outer formula, and the way in which the genes fill its hole."""

    outer: Tree = HOLE
    product: bool = False  # whether the hole is a product of powers, fitted on logarithms

    def around(self, inner: Node) -> Node:
        return replaced(self.outer, HOLE, inner)

    @property
    def inverts(self) -> bool:
        """Tells whether the hole stands once, and each operator above it has an inverse."""
        is_once = [*walk(self.outer)].count(HOLE) == 1
        return is_once and all(node.op in _INVERSE_IN[side] for node, side in self.path())

    def path(self) -> Iterator[tuple[Node, int]]:
        """Yields each operator above the hole, with the place of the argument that holds it."""
        node = self.outer
        while node != HOLE:
            side = [HOLE in walk(arg) for arg in node.args].index(True)
            yield node, side
            node = node.args[side]

    def inverted(self, inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the hole must be in each row, and how fast y changes with it there.

        The slope is 0 in a row that the link cannot reach.
        """
        if self.outer == HOLE:
            return y, np.ones(len(y))
        wanted = y
        with np.errstate(all="ignore"):
            if self.outer in _INVERSES:
                wanted = _INVERSES[self.outer](y)
            else:
                for node, side in self.path():
                    others = [evaluate(arg, inputs) for arg in node.args if HOLE not in walk(arg)]
                    wanted = _INVERSE_IN[side][node.op](wanted, *others)
            reached = evaluate(self.outer, [*inputs, wanted])
            usable = np.abs(reached - y) <= STEP * np.abs(y)
        slope = newton_step(self.outer, inputs, y, wanted)[1] * usable
        # Where the slope is 0, the 1 is only a harmless stand-in.
        return np.where(slope, wanted, 1.0), slope


def fixed_links(kind: str, y: np.ndarray, operators: Collection[str]) -> list[Link]:
    """Returns the links of a kind that these operators can write and this target can use."""
    below, above = np.count_nonzero(y < 0), np.count_nonzero(y > 0)
    sign = constant(-1.0 if below > above else 1.0)
    one_sign = max(below, above) > MOSTLY * len(y)
    if kind == "sum" or (kind == "product" and "*" in operators):
        return [Link(product=kind == "product")]
    if kind == "inverse" and "/" in operators:
        return [Link(call("/", constant(1), HOLE))]
    if kind == "root" and one_sign and ("sqrt" in operators or "pow" in operators):
        return [Link(call("*", sign, call("sqrt", HOLE)))]
    if kind != "outer":
        return []
    # The kind "outer" is each function whose range holds nearly all of the target.
    links = []
    for outer, (low, high) in zip(OUTERS, RANGES.values(), strict=True):
        functions = operators_in(outer) - {"+", "-", "neg", "square"}
        if functions <= {*operators} and np.mean((low <= y) & (y <= high)) > NEARLY_ALL:
            links += [Link(outer), Link(outer, True)]
    if one_sign and "exp" in operators:
        links.append(Link(call("*", sign, call("exp", HOLE))))
    return links


def power_link(
    factor: Node, sign: float, operators: Collection[str], rng: np.random.Generator
) -> Link:
    """Draws a link that is this factor times a power of the sum of the genes."""
    roots = [0.5, -0.5] if "sqrt" in operators else []
    power = rng.choice([1.0, 1.0, 1.0, -1.0, -1.0, *roots])  # a repeat makes a power likelier
    return Link(chained("*", [constant(sign), factor, call("pow", HOLE, constant(power))]))


def genes_of(
    tree: Node, link: Link, positive: Collection[int], operators: Collection[str]
) -> list[Node]:
    """Takes a formula apart into its terms or, for a product link, into its factors."""
    algebra = Algebra(positive)
    normal = algebra.normal(tree)  # a sum of terms, each its factors and its coefficient
    products: list[tuple[Any, ...]]
    if link.product and normal:
        # Each base becomes a product of its own, with the exponent 1.
        products = [((base, 1.0),) for base, _ in algebra.as_term(normal)[0]]
    else:
        # normal[0][0] has the first term's factors, each a base and its exponent.
        if len(normal) == 1 and any(base.op == GROUP and e == 1 for base, e in normal[0][0]):
            normal = Algebra(positive, expand=True).normal(tree)  # a factor times a bracket
        products = [factors for factors, _ in normal]
    try:
        genes = [Writer(operators).tree(((factors, 1.0),)) for factors in products]
    except Inexpressible:
        return []
    return [gene for gene in genes if gene.op != CONSTANT]
