"""Named equations that share their unknown functions and their named constants."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dimorph.errors import InputError
from dimorph.formula.template import Template
from dimorph.formula.tree import Node, call, chained, substituted, variable

EQUATIONS = "equations"  # the `op` of a node that only lists trees


@dataclass(frozen=True)
class System(Template):
    """A template whose root lists an equation for each of `names`.

    So `filled` gives all the equations as the arguments of one tree, and `matched` takes that.
    """

    names: tuple[str, ...]

    @classmethod
    def of(cls, templates: Mapping[str, Template]) -> System:
        """Joins templates in the same variables. A name that stands in several is one thing."""
        variables = next(iter(templates.values())).variables
        constants = tuple({name: None for one in templates.values() for name in one.constants})
        equations = []
        for template in templates.values():
            places = [len(variables) + constants.index(name) for name in template.constants]
            leaves = [variable(j) for j in (*range(len(variables)), *places)]
            equations.append(substituted(template.tree, leaves))
        system = cls(call(EQUATIONS, *equations), variables, constants, tuple(templates))
        for name, calls in system.calls.items():
            if name in constants or len({len(node.args) for node in calls}) > 1:
                raise InputError(f"the templates use {name} in different ways")
        return system

    @property
    def equations(self) -> tuple[Node, ...]:
        """The right sides, in the order of `names`."""
        return self.tree.args

    def stacked(self) -> Template:
        """Returns one formula for a table that holds the rows of every equation.

        That table has a further column for each equation, which is 1 in its rows and else 0.
        """
        leaves = [variable(j) for j in range(len(self.variables + self.names + self.constants))]
        # The further columns come right after the variables, so the constants move up.
        marks = [leaves.pop(len(self.variables)) for _ in self.names]
        equations = substituted(self.tree, leaves).args
        terms = [call("*", mark, tree) for mark, tree in zip(marks, equations, strict=True)]
        return Template(chained("+", terms), self.variables + self.names, self.constants)


def sides_of(text: str, lefts: Iterable[str]) -> list[tuple[str, str]]:
    """Returns the left and right side of each equation in a text like "y = a*x; z = a*f(x)".

    `lefts` are regular expressions for what may be a left side. What precedes the first is a right
    side whose left one is empty.
    """
    # A left side begins the text or follows ";" or a new line, and ends at a single "=".
    head = rf"(?:^|[;\n])\s*(`?(?:{'|'.join(lefts)})`?)\s*=(?!=)"
    pieces = [piece.strip("; \n") for piece in re.split(head, text)]
    # The split gives right sides at the even places, and left sides between them.
    pairs = zip(["", *pieces[1::2]], pieces[::2], strict=True)
    return [(left.replace("`", ""), right) for left, right in pairs if left or right]
