"""The expression tree inside a formula."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple, TypeVar

from dimorph.formula.parameter import FREE, HELD, ROUND, SHARED, Fitted, Parameter

CONSTANT = "constant"
VARIABLE = "variable"
POWERS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5, "cbrt": 1 / 3}

T = TypeVar("T")


class Node(NamedTuple):
    """An operator with its arguments, a constant with its value, or a variable with its column."""

    op: str
    args: tuple[Node, ...] = ()
    value: float = 0.0
    column: int = 0
    parameter: Parameter | None = None  # a constant's identity, unless it is a pure number

    @property
    def identity(self) -> Parameter:
        """What is known of a constant. For a pure number, that is nothing."""
        return self.parameter or FREE

    @property
    def is_free(self) -> bool:
        """Whether it is a constant that a fit moves."""
        return self.parameter is not None and not self.parameter.held

    @property
    def differs(self) -> bool:
        """Whether it is a constant with a value for each group."""
        return self.parameter is not None and self.parameter.partition != SHARED

    @property
    def name(self) -> str:
        """A constant's name if a template gave it one, or else ""."""
        return self.parameter.name if self.parameter else ""

    @property
    def key(self) -> str | int:
        """What the leaves of one parameter share: its name or tie, or 0 if it stands alone."""
        return self.parameter.key if self.parameter else 0

    @property
    def number(self) -> float:
        """A constant's value to compute with. `constant` turns the result into a leaf."""
        return Fitted(self.value) if self.is_free else self.value

    def with_arg(self, place: int, new: Node) -> Node:
        """Returns this operator with another argument in that place."""
        return Node(self.op, (*self.args[:place], new, *self.args[place + 1 :]))

    def with_identity(self, **changes: Any) -> Node:
        """Returns this constant as a parameter, with these fields changed."""
        return self._replace(parameter=self.identity._replace(**changes))

    def in_groups(self, values: Iterable[float], partition: int, typical: int = 0) -> Node:
        """Gives this constant a value for each group. Its own is that of the `typical` one."""
        numbers = tuple(map(float, values))
        return with_value(self, numbers[typical]).with_identity(partition=partition, values=numbers)

    def shared(self, group: int | None = None) -> Node:
        """Gives this constant one value for all rows: a group's, or the typical one."""
        if not (self.parameter and self.differs):
            return self
        value = self.value if group is None else self.parameter.values[group]
        return with_value(self, value).with_identity(partition=SHARED, values=(), width=0.0)


class Defined(str):
    """An operator of the user's, as the `op` of a node.

    Its text is the whole definition, so two that share only a name differ, and a tree needs no
    table to be understood. The body holds built-in operators, and parameter i as variable i.
    """

    name: str
    parameters: tuple[str, ...]
    body: Node


def exact(value: float) -> Node:
    """Makes a pure number, which a fit leaves alone."""
    return Node(CONSTANT, (), float(value))


def free(value: float, **identity: Any) -> Node:
    """Makes a constant to fit, from this value on. `identity` are fields of `Parameter`."""
    return Node(CONSTANT, (), float(value), 0, Parameter(**identity) if identity else FREE)


def held(value: float) -> Node:
    """Makes a number that the user wrote, which nothing may change or merge with another."""
    return Node(CONSTANT, (), float(value), 0, HELD)


def constant(value: float) -> Node:
    """Makes a leaf of a number from genes, text or arithmetic: exact if round, else free."""
    return Node(CONSTANT, (), float(value), 0, None if value in ROUND else FREE)


def with_value(leaf: Node, value: float) -> Node:
    """Returns the same constant at another value."""
    return Node(CONSTANT, (), float(value), 0, leaf.parameter)


def variable(column: int) -> Node:
    """Makes the leaf that stands for a column."""
    return Node(VARIABLE, (), 0.0, column)


ZERO, ONE = exact(0), exact(1)


def call(op: str, *args: Node) -> Node:
    """Applies an operator to its arguments."""
    return Node(op, args)


def chained(op: str, args: Iterable[Node]) -> Node:
    """Joins the arguments by one operator, from the left, as in a*b*c."""
    return reduce(partial(call, op), args)


def walk(root: Node) -> Iterator[Node]:
    """Yields every node in printed order, which is parents first and left to right."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += node.args[::-1]


def fold(root: Node, combine: Callable[[Node, list[T]], T]) -> T:
    """Combines each node with its arguments' results, left to right and without recursion."""
    order, stack = [], [root]
    while stack:
        node = stack.pop()
        order.append(node)
        stack += node.args
    # Reversed, that order has each node after its arguments, whose results are then the last here.
    results: list[T] = []
    for node in reversed(order):
        first = len(results) - len(node.args)
        results[first:] = [combine(node, results[first:])]
    return results[0]


def terms(node: Node, sign: float = 1.0) -> list[tuple[Node, float]]:
    """Lists a sum's terms, each with its sign."""
    if node.op in ("+", "-"):
        return terms(node.args[0], sign) + terms(node.args[1], -sign if node.op == "-" else sign)
    return terms(node.args[0], -sign) if node.op == "neg" else [(node, sign)]


def factors(node: Node, exponent: float = 1.0, powers: bool = True) -> list[tuple[Node, float]]:
    """Lists a product's factors, each with its exponent. A negation is the factor -1.

    With `powers`, a constant power of a product is taken apart too.
    """
    op, args = node.op, node.args
    if op in ("*", "/"):
        second = -exponent if op == "/" else exponent
        return factors(args[0], exponent, powers) + factors(args[1], second, powers)
    if op == "neg":
        return [(exact(-1), exponent), *factors(args[0], exponent, powers)]
    if powers and op == "sqrt" and args[0].op == "square":
        return [(Node("abs", args[0].args), exponent)]
    if powers and op in POWERS:
        return factors(args[0], exponent * POWERS[op])
    if powers and op == "pow" and args[1].op == CONSTANT:
        return factors(args[0], exponent * args[1].number)
    return [(node, exponent)]


def columns_in(root: Node) -> set[int]:
    """Returns the columns of the tree's variables."""
    return {node.column for node in walk(root) if node.op == VARIABLE}


def operators_in(root: Node) -> set[str]:
    """Returns the operators that the tree uses."""
    return {node.op for node in walk(root) if node.args}


def leaves(root: Node) -> list[Node]:
    """Lists the constants, in printed order."""
    return [node for node in walk(root) if node.op == CONSTANT]


def rewritten(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Passes each node through `rule`, once its arguments have been."""
    return fold(root, lambda node, args: rule(Node(node.op, tuple(args)) if args else node))


def with_leaves(root: Node, change: Callable[[Node], Node]) -> Node:
    """Passes each constant and variable through `change`, in printed order."""
    return fold(root, lambda node, args: Node(node.op, tuple(args)) if args else change(node))


def with_each_leaf(root: Node, new: Mapping[int, Node]) -> Node:
    """Puts these nodes in the places of some constants, counted in printed order."""
    places = count()
    return with_leaves(root, lambda n: new.get(next(places), n) if n.op == CONSTANT else n)


def opened(trees: Iterable[Node], first: int) -> tuple[list[Node], list[Node]]:
    """Makes each free parameter a variable, from column `first` on.

    It returns the trees, and a leaf of each parameter.
    """
    columns: dict[object, int] = {}
    parameters: list[Node] = []

    def as_variable(leaf: Node) -> Node:
        if not leaf.is_free:
            return leaf
        key = leaf.key or object()  # one that stands alone gets a key that equals no other
        if key not in columns:
            columns[key] = first + len(parameters)
            parameters.append(leaf)
        return variable(columns[key])

    return [with_leaves(tree, as_variable) for tree in trees], parameters


def constants_in(root: Node) -> list[float]:
    """Lists the constants' values, in printed order."""
    return [leaf.value for leaf in leaves(root)]


def size(root: Node) -> int:
    """Counts the operators, variables and constants."""
    nodes = [root]
    for node in nodes:  # the list grows while it is read
        nodes += node.args
    return len(nodes)


def substituted(root: Node, columns: Sequence[Node]) -> Node:
    """Puts `columns[j]` in the place of each variable j."""
    return with_leaves(root, lambda leaf: columns[leaf.column] if leaf.op == VARIABLE else leaf)


def replaced(tree: Node, old: Node, new: Node) -> Node:
    """Puts one branch in the place of another, wherever that stands."""
    if tree == old:
        return new
    return tree._replace(args=tuple(replaced(arg, old, new) for arg in tree.args))


def definitions(root: Node) -> list[Defined]:
    """Lists the user's operators in a tree, once each and in printed order."""
    return list(dict.fromkeys(node.op for node in walk(root) if isinstance(node.op, Defined)))
