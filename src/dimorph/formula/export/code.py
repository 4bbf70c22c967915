"""The writer of source code. Each language is a table of its names and its statements' forms."""

import math
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.export.names import Names
from dimorph.formula.grouped import NO_GROUPS, Lookup
from dimorph.formula.operators import COMPARISONS, OPPOSITE
from dimorph.formula.text import Piece, applied, literal, number
from dimorph.formula.tidy import without_double_signs
from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    VARIABLE,
    ZERO,
    Defined,
    Node,
    call,
    exact,
    fold,
    rewritten,
    substituted,
    variable,
)

ONCE = "once"  # the `op` of a node whose argument is computed once, however often it stands
# What may follow the function's name, in the name of something that is written beside it.
SUFFIXES = ("constants", "group", "groups", "labels", "max", "min", "mod", "same", "sign")
_MAX_STATEMENT = 300  # characters; keeps nesting and continuation lines within every limit
_MAX_BRACKETS = 28  # MATLAB nests 32
_COMMENT_ENDS = re.compile("(?<=[*/?])(?=[*/?])")  # within /*, */ or a trigraph
_LINE = re.compile(
    r"""  .{1,92}$                         # all that is left, if it fits;
        | .{44,88}(?:,(?=\ )|(?=\ [-+]\ )) # else up to a comma, or before a term;
        | .{1,88}[*/()](?![*/])            # else after a sign or a bracket;
        | .{1,88}(?=\ ) | .+               # else up to a space""",
    re.VERBOSE,
)


def fold_constants(tree: Node) -> Node:
    """Works out the parts with no variable, as a compiler may refuse 1/0 or sqrt(-1)."""

    def folded(node: Node) -> Node:
        if node.args and all(arg.op == CONSTANT for arg in node.args):
            return exact(evaluate(node, ()).item())
        if node.op == "where" and node.args[0].op == CONSTANT:
            test, first, second = node.args
            # As everywhere, a condition that is NaN gives NaN.
            return test if math.isnan(test.value) else first if test.value else second
        return node

    return rewritten(tree, folded)


def as_cases(node: Node, args: list[Node]) -> Node:
    """Writes a comparison or a `where` as op(a, b, p, q), which is p if a op b, and else q.

    It is a rule for `fold`.
    """
    if node.op in COMPARISONS:
        return call(node.op, *args, ONE, ZERO)
    if node.op != "where":
        return node._replace(args=tuple(args))
    test, *branches = args
    if node.args[0].op in COMPARISONS:
        return call(test.op, *test.args[:2], *branches)
    return call(">", call("abs", test), ZERO, *branches)  # any other condition holds unless it is 0


class Source:
    """A function of these columns, as it is being written. Each language is a subclass.

    In the forms of its statements, a name in braces is an attribute, and a list stands with commas.
    """

    reserved: Collection[str] = ()
    library = ""  # the pattern of the names that a column may have, but not the function
    ignore_case = False
    comment = "#"
    infinity = "Inf"
    nan = "NaN"
    point = ".0"  # follows a whole number, where that would be an integer

    forms: Mapping[str, str] = {}  # a spelling or a format for each operator that is not as in text
    respelled: Mapping[str, str] = {}  # the signs of arithmetic that are not as in text
    helpers: Mapping[str, str] = {}  # the body of a function, for each operator that needs one
    helper = ""  # such a function, with its name, its parameters and that body
    helper_prefix = "real_"  # before the operator, in that name
    helper_parameters: Sequence[str] = ("a", "a, b", "", "first, a, second, b")  # by their count

    cast = ""  # for an argument that is used
    ignore = ""  # for one that is not
    full = "{1}"  # a constant, in the shape of an argument
    assign = "{} = {}"
    returns = "return {}"

    find_group = ""
    look_up = ""  # for each constant that differs by group, with its place and its values
    group_row = ""  # for each group, with its number, its labels and its values
    group_function = ""  # with those `rows`

    def __init__(
        self,
        name: str,
        variables: Sequence[str],
        lookup: Lookup = NO_GROUPS,
        reserved: Collection[str] = (),
    ) -> None:
        if re.fullmatch(self.library, name, re.IGNORECASE if self.ignore_case else 0):
            raise InputError(
                f"{name!r} cannot name a function: the language has an intrinsic or a library "
                "function of that name"
            )
        self.name, self.lookup = name, lookup
        helper_names = {op: self.helper_prefix.format(name) + op for op in self.helpers}
        self.forms = {**self.forms, **helper_names}
        beside = [f"{name}_{suffix}" for suffix in SUFFIXES]
        taken = [*self.reserved, *reserved, *helper_names.values(), *beside]
        self.names = Names(name, taken, self.ignore_case)

        columns = [*variables, *lookup.columns]
        self.arguments = self.names.arguments(list(map(self.wanted, columns)))
        self.numbers = self.arguments[: len(variables)]
        self.labels = self.arguments[len(variables) :]
        *self.looked_up, self.group = self.names.arguments([*lookup.names, "group"])
        self.inputs = self.numbers + self.looked_up  # a tree's variables
        self.legend = [
            f"{self.comment} {argument} is the column {_COMMENT_ENDS.sub(' ', repr(column[:60]))}"
            for column, argument in zip(columns, self.arguments, strict=True)
            if column != argument
        ]
        # What the expressions so far have needed:
        self.temporaries: dict[str, str] = {}  # by the text of their values
        self.unused = dict.fromkeys(self.numbers)
        self.called: dict[str, int] = {}  # each operator, with its count of arguments

    def quoted(self, label: str) -> str:
        """Returns a group's label as a literal."""
        return repr(label)

    def wanted(self, column: str) -> str:
        """Returns the name from which a column's identifier is made."""
        return column

    def number(self, value: float) -> str:
        """Returns a literal in double precision."""
        text = self.nan if math.isnan(value) else number(value).replace("inf", self.infinity)
        return text + self.point if re.fullmatch(r"-?\d+", text) else text

    def listed(self, values: Iterable[float]) -> str:
        """Returns the numbers with commas between them."""
        return ", ".join(map(self.number, values))

    def filled(self, form: str, *parts: Any, **more: Any) -> str:
        """Fills a form from these values and from the attributes."""
        lists = {key: ", ".join(vars(self)[key]) for key in ("arguments", "labels", "looked_up")}
        return form.format(*parts, **vars(self) | lists | more)  # the later of these win

    def statements(self, tree: Node, tables: Iterable[str] = ()) -> list[str]:
        """Writes the function's body. `tables` may stand for the constants' values by group."""
        result = self.expression(tree)
        lines = [self.cast.format(name) for name in self.numbers if name not in self.unused]
        if self.labels:
            lines.append(self.filled(self.find_group))
        elif not lines:  # no argument is used, so none gives the result its shape
            result = self.full.format(next(iter(self.numbers), 1), result)
        lines += [self.filled(self.ignore, name) for name in self.unused]
        for k, table in enumerate(tables or map(self.listed, self.lookup.values)):
            lines.append(self.filled(self.look_up, self.looked_up[k], k, table))
        lines += [*self.assignments(self.assign), self.filled(self.returns, result)]
        code = "\n".join(filter(None, lines))
        # The signs **, * and / get the language's own spelling, such as .* in MATLAB.
        return re.sub(r"\*\*|[*/]", lambda m: self.respelled.get(m[0], m[0]), code).splitlines()

    def assignments(self, form: str) -> list[str]:
        """Writes a statement for each temporary."""
        return [form.format(name, text) for text, name in self.temporaries.items()]

    def needed_helpers(self) -> list[str]:
        """Writes the functions that the expressions so far call."""
        return [
            self.helper.format(
                name=self.forms[op],
                parameters=self.helper_parameters[self.called[op] - 1],
                body=body.replace("\n", "\n    "),
            )
            for op, body in self.helpers.items()
            if op in self.called
        ]

    def groups(self, **more: Any) -> str:
        """Writes the code that finds a group from its labels, or "" if there are no groups."""
        rows = "".join(
            self.group_row.format(k, ", ".join(map(self.quoted, labels)), self.listed(values))
            for k, (labels, *values) in enumerate(self.lookup.rows)
        )
        return rows and self.filled(self.group_function, rows=rows, **more)

    def expression(self, tree: Node) -> str:
        """Writes the tree's value, which holds once the temporaries are assigned."""
        return self._printed(fold_constants(rewritten(fold_constants(tree), self._written_out)))

    def _written_out(self, node: Node) -> Node:
        """Puts a definition in the place of its call. It may use an argument many times."""
        if isinstance(node.op, Defined):
            return fold_constants(substituted(node.op.body, list(map(self._once, node.args))))
        return self._once(*node.args) if node.op == ONCE else node

    def _once(self, node: Node) -> Node:
        """Returns a leaf that stands for the node, whose value is computed once in a temporary."""
        if not node.args:
            return node
        self.inputs.append(self._temporary(self._printed(node)))
        return variable(len(self.inputs) - 1)

    def _temporary(self, text: str) -> str:
        """Returns the name of a local variable with this value."""
        if text not in self.temporaries:
            self.temporaries[text] = self.names.new(f"part{len(self.temporaries) + 1}")
        return self.temporaries[text]

    def _printed(self, tree: Node) -> str:
        """Prints a tree of built-in operators."""
        return fold(fold(without_double_signs(tree), as_cases), self._piece).text

    def _piece(self, node: Node, args: list[Piece]) -> Piece:
        """Prints a node. An argument that is long, or is needed twice, becomes a temporary."""
        if node.op == CONSTANT:
            return literal(self.number(node.value))
        if node.op == VARIABLE:
            self.unused.pop(self.inputs[node.column], None)
            return Piece(self.inputs[node.column])
        for k, (text, _) in enumerate(args):
            # The first two arguments of a comparison are its sides, which stand in both tests.
            is_compared = node.op in COMPARISONS and k < 2 and node.args[k].args
            if is_compared or len(text) > _MAX_STATEMENT or text.count("(") > _MAX_BRACKETS:
                args[k] = Piece(self._temporary(text))
        if node.op not in COMPARISONS:
            return self.spell(node, args)
        # Each branch has a test of its own, and a NaN fails both.
        *sides, first, second = args
        test, opposite = applied(node.op, *sides), applied(OPPOSITE[node.op], *sides)
        return self.spell(Node("where"), [test, first, opposite, second])

    def spell(self, node: Node, args: list[Piece]) -> Piece:
        """Prints an operator in the language's own spelling."""
        self.called[node.op] = len(args)
        form = self.forms.get(node.op, node.op)
        if "{" in form:  # a format, and not just a name
            return Piece(form.format(*(arg.text for arg in args)))
        return applied(form, *args)


def indented(lines: Iterable[str], depth: int = 1) -> str:
    """Joins the lines, with so many levels of indentation."""
    return textwrap.indent("\n".join(lines), "    " * depth)


def wrap(statements: Iterable[str], indent: str, continuation: str = "") -> str:
    """Joins the statements, and breaks the long ones where that splits no token."""
    line_break = f"{continuation}\n{indent}   "
    return "\n".join(indent + line_break.join(_LINE.findall(line)) for line in statements)
