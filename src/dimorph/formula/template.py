"""A formula with gaps: unknown functions to evolve, and unknown names to fit."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property, partial
from itertools import count
from typing import Self

from dimorph.errors import InputError, in_quotes
from dimorph.formula.laws import Law
from dimorph.formula.operators import OPERATORS, name_of
from dimorph.formula.parser import names_in, parse
from dimorph.formula.text import NAMED_CONSTANTS
from dimorph.formula.tree import (
    CONSTANT,
    VARIABLE,
    Defined,
    Node,
    call,
    columns_in,
    held,
    operators_in,
    rewritten,
    size,
    substituted,
    variable,
    walk,
    with_leaves,
)

MAX_SIZE = 300  # nodes
MAX_CONSTANTS = 40
MAX_FUNCTIONS = 8

# Who writes one of these means it, and would not expect it to be evolved.
_WELL_KNOWN = {
    "log10": "log(x)/log(10)", "lg": "log(x)/log(10)", "log2": "log(x)/log(2)",
    "log1p": "log(1 + x)", "expm1": "exp(x) - 1", "erfc": "1 - erf(x)", "power": "x**y",
    "sigmoid": "1/(1 + exp(-x))", "expit": "1/(1 + exp(-x))", "logit": "log(x/(1 - x))",
    "cot": "1/tan(x)", "sec": "1/cos(x)", "csc": "1/sin(x)", "coth": "1/tanh(x)",
    "sech": "1/cosh(x)", "sinc": "sin(x)/x", "hypot": "sqrt(x**2 + y**2)",
    "asinh": "log(x + sqrt(x**2 + 1))", "atanh": "log((1 + x)/(1 - x))/2",
    "acosh": "log(x + sqrt(x**2 - 1))", "heaviside": "(1 + sign(x))/2", "relu": "max(x, 0)",
}  # fmt: skip


class Unknown(Defined):
    """A function with a name and no body, as the `op` of a node."""


@dataclass(frozen=True)
class Template:
    """In `tree`, the variables after the last column stand for the named constants."""

    tree: Node
    variables: tuple[str, ...]
    constants: tuple[str, ...]  # in order of first appearance
    law: Law | None = field(default=None, kw_only=True, compare=False)  # if it is a named one

    @classmethod
    def parse(
        cls,
        text: str,
        variables: Sequence[str],
        operators: Iterable[str] = (),
        aliases: Mapping[str, int] | None = None,
    ) -> Template:
        """Reads a template, which may call the user's among `operators`.

        `aliases` are further names for columns.
        """
        columns = {**(aliases or {}), **{name: j for j, name in enumerate(variables)}}
        try:
            names = list(dict.fromkeys([*columns, *names_in(text)]))
            tree, _ = parse(text, names, operators, partial(_unknown, names))
            # The names after the columns' are those of constants, among which e may be Euler's.
            if "e" in names[len(columns) :]:
                tree = _with_exponentials(tree, variable(names.index("e")))
            constants = [names[j] for j in sorted(columns_in(tree)) if j >= len(columns)]
            # An alias becomes its column. A name that the tree no longer uses, such as e, gets any
            # place.
            places = columns | {name: j for j, name in enumerate(constants, len(variables))}
            tree = substituted(tree, [variable(places.get(name, 0)) for name in names])
            template = cls(tree, tuple(variables), tuple(constants))
            template._check(columns)
        except InputError as error:
            raise InputError(f"the template: {error}") from None
        return template

    def _check(self, columns: Mapping[str, int]) -> None:
        """Refuses a template that is too large, misspells a column, or cannot be searched."""
        for what, amount, limit in (
            ("nodes", size(self.tree), MAX_SIZE),
            ("named constants", len(self.constants), MAX_CONSTANTS),
            ("unknown functions", len(self.calls), MAX_FUNCTIONS),
        ):
            if amount > limit:
                raise InputError(f"it has {amount:,} {what}, and the limit is {limit}")
        used = columns_in(self.tree) & set(columns.values())
        for name in self.constants:
            for column, j in columns.items():
                if _misspells(name, column, j in used, bool(used)):
                    raise InputError(
                        f"{name!r} is no column: did you mean {column!r}? If it is a constant to "
                        "fit, give it a name that is less alike"
                    )
        for node in walk(self.tree):
            for arg in node.args if isinstance(node.op, Unknown) else ():
                if any(isinstance(op, Unknown) for op in operators_in(arg)):
                    raise InputError(f"an argument of {node.op} holds another unknown function")
                if columns_in(arg).isdisjoint(used):
                    known = in_quotes(self.variables)
                    raise InputError(f"an argument of {node.op} holds none of the columns {known}")

    def with_numbers_held(self) -> Self:
        """Returns the template with the user's numbers held, so that no fit moves them."""
        tree = with_leaves(self.tree, lambda n: held(n.value) if n.op == CONSTANT else n)
        return replace(self, tree=tree)

    @cached_property
    def calls(self) -> dict[str, list[Node]]:
        """The unknown functions, each with the nodes that call it."""
        calls: dict[str, list[Node]] = {}
        for node in walk(self.tree):
            if isinstance(node.op, Unknown):
                calls.setdefault(node.op.name, []).append(node)
        return calls

    def parameters(self, function: str) -> tuple[str, ...]:
        """Names a function's arguments u1, u2, ..., or after a column that is passed as it is."""
        args = self.calls[function][0].args
        columns = [self.variables[arg.column] if arg.op == VARIABLE else "" for arg in args]
        stem = "u"
        while any(re.fullmatch(rf"{stem}\d*", name) for name in self.variables + self.constants):
            stem += "u"
        if columns == [""]:  # a lone argument that is no plain column needs no number
            return (stem,)
        return tuple(
            name if name and columns.count(name) == 1 else f"{stem}{k}"
            for k, name in enumerate(columns, 1)
        )

    def filled(self, parts: Mapping[str, Node], constants: Sequence[Node] = ()) -> Node:
        """Puts a part in the place of each function, and a leaf in that of each constant.

        A part's variable i is its argument i. Without `constants`, those stay variables. The
        constants of a function that is called twice are tied, so that a fit keeps them one.
        """
        ties = count(1)

        def tied(leaf: Node) -> Node:
            return leaf.with_identity(tie=next(ties)) if leaf.is_free and not leaf.key else leaf

        parts = {
            name: with_leaves(parts[name], tied) if len(calls) > 1 else parts[name]
            for name, calls in self.calls.items()
        }

        def fill(node: Node) -> Node:
            if isinstance(node.op, Unknown):
                return substituted(parts[node.op.name], node.args)
            if node.op == VARIABLE and node.column >= len(self.variables) and constants:
                return constants[node.column - len(self.variables)]
            return node

        return rewritten(self.tree, fill)

    def matched(self, tree: Node) -> tuple[dict[str, Node], dict[int, Node]] | None:
        """Undoes `filled`, or returns None if the tree does not have the template's form.

        It returns the parts by name and the constants by place. One that left no trace is missing.
        """
        constants: dict[int, Node] = {}
        bodies: list[tuple[Node, Node]] = []
        if not self._match(self.tree, tree, constants, bodies):
            return None
        parts: dict[str, Node] = {}
        for called, body in bodies:
            if (name := name_of(called.op)) not in parts:
                # The largest argument is tried first, since a smaller one may be part of it.
                args = sorted(enumerate(called.args), key=lambda pair: -size(pair[1]))
                if (part := self._abstracted(body, args, constants)) is None:
                    return None
                parts[name] = part
        return parts, constants

    def _match(
        self, pattern: Node, node: Node, found: dict[int, Node], bodies: list[tuple[Node, Node]]
    ) -> bool:
        """Tells whether a node has the pattern's form.

        It adds the named constants to `found`, and each call of an unknown function, with the
        branch that stands in its place, to `bodies`.
        """
        if isinstance(pattern.op, Unknown):
            bodies.append((pattern, node))
            return True
        if pattern.op == VARIABLE and (k := pattern.column - len(self.variables)) >= 0:
            # A named constant must be the same leaf wherever it stands.
            return node.op == CONSTANT and found.setdefault(k, node) == node
        if not pattern.args or pattern.op != node.op:
            # Leaves must be equal, apart from what is known of a constant besides its value.
            return pattern._replace(parameter=node.parameter) == node
        pairs = zip(pattern.args, node.args, strict=True)
        return all(self._match(wanted, arg, found, bodies) for wanted, arg in pairs)

    def _abstracted(
        self, node: Node, args: list[tuple[int, Node]], found: dict[int, Node]
    ) -> Node | None:
        """Writes a branch in a function's `args`, or returns None if it has other variables."""
        if node.op == CONSTANT:
            return node.with_identity(tie=0) if node.key else node  # undoes the tie of `filled`
        for k, arg in args:
            trial = dict(found)  # a match that fails must leave no constants behind
            if arg.op == node.op and self._match(arg, node, trial, []):
                found.update(trial)
                return variable(k)
        inner = [self._abstracted(arg, args, found) for arg in node.args]
        return Node(node.op, tuple(filter(None, inner))) if inner and all(inner) else None


def _unknown(names: Collection[str], name: str, count: int) -> Unknown:
    """Makes an unknown function, unless its name is likely to be a mistake."""
    if name in names or name in NAMED_CONSTANTS:
        raise InputError(f"{name} is called as a function: write {name}*(...) for a product")
    if written := _WELL_KNOWN.get(name.lower().replace("arc", "a")):  # arcsinh is asinh
        raise InputError(f"{name} is not built in: write it out, as in {written}")
    for known in OPERATORS:
        if len(name) > 2 and _one_slip(name.lower(), known):
            raise InputError(
                f"there is no function {name!r}: did you mean {known}? If it is to be found, give "
                "it a name that is less alike, such as f"
            )
    op = Unknown(name)
    op.name = name
    op.parameters = tuple(f"u{k + 1}" for k in range(count))
    return op


def _with_exponentials(tree: Node, e: Node) -> Node:
    """Takes `e` for Euler's number, if it is only ever raised to a power."""

    def as_exponential(node: Node) -> Node:
        return call("exp", node.args[1]) if node.op == "pow" and node.args[0] == e else node

    plain = rewritten(tree, as_exponential)
    return tree if e in walk(plain) else plain


def _one_slip(a: str, b: str) -> bool:
    """Tells whether the words differ by at most one letter, or by a swap of two."""
    if abs(len(a) - len(b)) > 1:
        return False
    shared = sum(block.size for block in SequenceMatcher(None, a, b).get_matching_blocks())
    return shared >= max(len(a), len(b)) - 1


def _misspells(name: str, column: str, is_used: bool, any_is_used: bool) -> bool:
    """Tells whether a constant's name is likely to be meant for this column.

    A constant is often named after a column that stands beside it, as T0, rho_w and tau are. In
    short symbols the case matters: a rate r is not the column R.
    """
    a, b = name.casefold(), column.casefold()
    if a == b:
        return len(a) > 2 or not any_is_used
    if re.fullmatch(r"x[1-9]\d*", name) and re.fullmatch(r"x\d+", column):  # a column too many
        return True
    if is_used and (a.startswith(b) or len(a) < 4):  # named after it, or too short to tell
        return False
    # Between very short names, one slip says nothing.
    return min(len(a), len(b)) > 1 and max(len(a), len(b)) > 2 and _one_slip(a, b)
