"""The printer of source code. Each language is a table of its names and its statements' forms."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate, fold
from dimorph.formula.operators import COMPARISONS, OPPOSITE
from dimorph.formula.text import (
    EXPONENTS,
    INFIX,
    Piece,
    compare,
    function,
    infix,
    literal,
    negate,
    number,
    power,
)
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
    rewritten,
    substituted,
    variable,
)

ONCE = "once"  # the `op` of a node whose argument is computed once, however often it stands
MAX_NAME = 40  # with any suffix, within Fortran's 63
_MAX_STATEMENT = 300  # characters; keeps nesting and continuation lines within every limit
_WIDTH = 96  # of a line
_MAX_BRACKETS = 28  # MATLAB nests 32
_COMMENT_ENDS = re.compile("(?<=[*/?])(?=[*/?])")  # within /*, */ or a trigraph
_is_legal = re.compile(rf"[A-Za-z]\w{{0,{MAX_NAME - 1}}}", re.ASCII).fullmatch


def greek_name(character: str) -> str | None:
    """The letter's name in LaTeX's spelling, such as "Delta" for Δ."""
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
    if not (match := re.fullmatch(r"GREEK (CAPITAL|SMALL) LETTER (\w+)", name)):
        return None
    word = match[2].replace("LAMDA", "LAMBDA")
    return word.capitalize() if match[1] == "CAPITAL" else word.lower()


class Names:
    """Hands out identifiers that are legal, distinct and not reserved."""

    def __init__(self, function: str, reserved: Iterable[str], ignore_case: bool = False) -> None:
        self.key = str.lower if ignore_case else str
        self.taken = set(map(self.key, reserved))
        if not _is_legal(function):
            raise InputError(
                f"{function!r} cannot name a function: use a letter, then letters, digits or "
                f"underscores, {MAX_NAME} at most"
            )
        if self.new(function) != function:
            raise InputError(f"{function!r} cannot name a function: the language reserves it")

    def new(self, wanted: str) -> str:
        name, count = wanted, 1
        while self.key(name) in self.taken:
            count += 1
            name = f"{wanted}_{count}"
        self.taken.add(self.key(name))
        return name

    def arguments(self, columns: Sequence[str]) -> list[str]:
        """A column whose name is legal keeps it, so no other column can take that name."""
        identifiers = [identifier(column, j) for j, column in enumerate(columns)]
        kept = {
            j: self.new(wanted)
            for j, wanted in enumerate(identifiers)
            if wanted == columns[j] and self.key(wanted) not in self.taken
        }
        return [kept.get(j) or self.new(wanted) for j, wanted in enumerate(identifiers)]


def identifier(column: str, position: int) -> str:
    if _is_legal(column):
        return column
    letters = [c for c in unicodedata.normalize("NFKD", column) if not unicodedata.combining(c)]
    words = "".join(f" {greek_name(c)} " if greek_name(c) else c for c in letters)
    name = "_".join(re.findall("[A-Za-z0-9]+", words.replace("+", " plus ")))
    return (name if name[:1].isalpha() else f"x{position}_{name}")[:MAX_NAME].rstrip("_")


class Lookup(NamedTuple):
    """The constants that differ by group. In a tree, they are the variables after the columns."""

    columns: Sequence[str] = ()  # of labels
    labels: Sequence[Sequence[str]] = ()  # for each group, in each of those columns
    names: Sequence[str] = ()
    values: Sequence[Sequence[float]] = ()  # for each name, in each group


NO_GROUPS = Lookup()


def fold_constants(tree: Node) -> Node:
    """Works out the parts with no variable, as a compiler may refuse 1/0 or sqrt(-1)."""

    def folded(node: Node) -> Node:
        args = node.args
        if args and all(arg.op == CONSTANT for arg in args):
            return exact(evaluate(node, ()).item())
        if node.op == "where" and args[0].op == CONSTANT:
            return args[0] if math.isnan(args[0].value) else args[1 if args[0].value else 2]
        return node

    return rewritten(tree, folded)


def as_cases(node: Node, args: list[Node]) -> Node:
    """For `fold`: a comparison or a `where` as the node op(a, b, p, q), for p if a op b, else q."""
    if node.op in COMPARISONS:
        return call(node.op, *args, ONE, ZERO)
    if node.op != "where":
        return node._replace(args=tuple(args))
    if node.args[0].op in COMPARISONS:
        return call(args[0].op, *args[0].args[:2], *args[1:])
    return call(">", call("abs", args[0]), ZERO, *args[1:])


class Source:
    """A function of these columns, as it is being written. Each language is a subclass.

    In the forms of its statements, a name in braces is an attribute, and a list stands with commas.
    """

    reserved: Collection[str] = ()
    library = ""  # the pattern of the names that a column may have, but not the function
    reserved_for_groups: Collection[str] = ()
    suffixes: Collection[str] = ()  # of the names that begin with the function's own
    forms: Mapping[str, str] = {}  # a name or a format for each operator that is not as in text
    helpers: Mapping[str, str] = {}  # the source of the function that an operator needs
    respelled: Mapping[str, str] = {}  # the signs of arithmetic that are not as in text
    infinity, nan = "Inf", "NaN"
    point = ".0"  # follows a whole number, where that would be an integer
    comment = "#"
    ignore_case = False
    cast = ignore = ""  # for an argument that is used, and for one that is not
    full = "{1}"  # a constant, in the shape of an argument
    assign, returns = "{} = {}", "return {}"
    find_group = look_up = ""  # the latter for each constant, with its place and its values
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
        derived = [f"{name}_{suffix}" for suffix in self.suffixes]
        derived += self.reserved_for_groups if lookup.columns else ()
        self.name, self.lookup = name, lookup
        self.names = Names(name, [*self.reserved, *derived, *reserved], self.ignore_case)
        columns = [*variables, *lookup.columns]
        self.arguments = self.names.arguments(list(map(self.wanted, columns)))
        self.numbers = self.arguments[: len(variables)]
        self.labels = self.arguments[len(variables) :]
        *self.looked_up, self.group = self.names.arguments([*lookup.names, "group"])
        self.inputs = [*self.numbers, *self.looked_up]  # a tree's variables
        self.legend = [
            f"{self.comment} {argument} is the column {_COMMENT_ENDS.sub(' ', repr(column[:60]))}"
            for column, argument in zip(columns, self.arguments, strict=True)
            if column != argument
        ]
        self.temporaries: dict[str, str] = {}  # by the text of their values
        self.unused = dict.fromkeys(self.numbers)  # by the expressions so far
        self.called: set[str] = set()  # their functions

    def quoted(self, label: str) -> str:
        return repr(label)

    def wanted(self, column: str) -> str:
        return column

    @property
    def used(self) -> list[str]:
        return [name for name in self.numbers if name not in self.unused]

    def filled(self, form: str, *parts: Any, **more: Any) -> str:
        lists = {key: ", ".join(vars(self)[key]) for key in ("arguments", "labels", "looked_up")}
        return form.format(*parts, **vars(self) | lists | more)

    def statements(self, tree: Node, tables: Iterable[str] = ()) -> list[str]:
        """The function's body. `tables` may stand for the values of the constants of the groups."""
        result = self.expression(tree)
        if not (self.used or self.labels):
            result = self.full.format([*self.numbers, 1][0], result)
        lines = [self.cast.format(argument) for argument in self.used]
        lines += [self.ignore.format(argument, name=self.name) for argument in self.unused]
        if self.labels:
            lines.append(self.filled(self.find_group))
        for k, table in enumerate(tables or map(self.listed, self.lookup.values)):
            lines.append(self.filled(self.look_up, self.looked_up[k], k, table))
        lines += [*self.assignments(self.assign), self.filled(self.returns, result)]
        code = "\n".join(filter(None, lines))
        return re.sub(r"\*\*|[*/]", lambda m: self.respelled.get(m[0], m[0]), code).splitlines()

    def assignments(self, form: str) -> list[str]:
        return [form.format(name, text) for text, name in self.temporaries.items()]

    def needed_helpers(self) -> dict[str, str]:
        return {op: source for op, source in self.helpers.items() if op in self.called}

    def groups(self, **more: Any) -> str:
        """What finds a group from its labels, if there are any."""
        groups = zip(self.lookup.labels, *self.lookup.values, strict=True)
        rows = "".join(
            self.group_row.format(k, ", ".join(map(self.quoted, labels)), self.listed(values))
            for k, (labels, *values) in enumerate(groups)
        )
        return rows and self.filled(self.group_function, rows=rows, **more)

    def number(self, value: float) -> str:
        text = self.nan if math.isnan(value) else number(value).replace("inf", self.infinity)
        return text + self.point if re.fullmatch(r"-?\d+", text) else text

    def listed(self, values: Iterable[float]) -> str:
        return ", ".join(map(self.number, values))

    def spell(self, node: Node, args: list[Piece]) -> Piece:
        """A function's call.

        A `where` has a test, its value, the opposite test and its value. A NaN fails both tests.
        """
        self.called.add(node.op)
        form = self.forms.get(node.op, node.op)
        if form in EXPONENTS:
            return power(args[0], Piece(str(EXPONENTS[form])))
        if form == "**":
            return power(*args)
        if "{" in form:
            return Piece(form.format(*(arg.text for arg in args), name=self.name))
        return function(form, *args)

    def expression(self, tree: Node) -> str:
        """Its value, once the temporaries are assigned. Arithmetic is alike in every language."""

        def temporary(text: str) -> str:
            if text not in self.temporaries:
                self.temporaries[text] = self.names.new(f"part{len(self.temporaries) + 1}")
            return self.temporaries[text]

        def once(node: Node) -> Node:
            if not node.args:
                return node
            self.inputs.append(temporary(text(node)))
            return variable(len(self.inputs) - 1)

        def text(node: Node) -> str:
            return fold(fold(without_double_signs(node), as_cases), piece).text

        def written_out(node: Node) -> Node:
            """A definition may use an argument many times, so that is computed once."""
            if isinstance(node.op, Defined):
                return fold_constants(substituted(node.op.body, list(map(once, node.args))))
            return once(*node.args) if node.op == ONCE else node

        def piece(node: Node, args: list[Piece]) -> Piece:
            if node.op == CONSTANT:
                return literal(self.number(node.value))
            if node.op == VARIABLE:
                self.unused.pop(self.inputs[node.column], None)
                return Piece(self.inputs[node.column])
            for i, arg in enumerate(args):
                twice = node.op in COMPARISONS and i < 2 and node.args[i].args
                if twice or len(arg.text) > _MAX_STATEMENT or arg.text.count("(") > _MAX_BRACKETS:
                    args[i] = Piece(temporary(arg.text))
            if node.op in INFIX:
                return infix(node.op, *args)
            if node.op in COMPARISONS:
                test, opposite = (compare(op, *args[:2]) for op in (node.op, OPPOSITE[node.op]))
                return self.spell(Node("where"), [test, args[2], opposite, args[3]])
            return negate(args[0]) if node.op == "neg" else self.spell(node, args)

        return text(fold_constants(rewritten(fold_constants(tree), written_out)))


def indented(lines: Iterable[str], depth: int = 1) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)


def wrap(statements: Iterable[str], indent: str, continuation: str = "") -> list[str]:
    """Breaks each statement at spaces, else after `*`, `/` or `(`, which never splits a token."""
    lines = []
    for statement in statements:
        lead = indent
        while len(lead) + len(statement) > _WIDTH:
            room = statement[: _WIDTH - len(lead)]
            cuts = [m.end() for m in re.finditer(r",(?= )|\S(?= [-+] )", room)]
            if not cuts or cuts[-1] < len(room) // 2:
                cuts += [m.end() for m in re.finditer(r"[*/()](?=[^*/])", room)]
            cut = max(cuts, default=room.rfind(" "))
            lines.append(lead + statement[:cut] + continuation)
            statement, lead = statement[cut:].lstrip(), indent + "    "
        lines.append(lead + statement)
    return lines
