"""What the exports to programming languages share: safe names, comments and short statements."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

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
    name = unicodedata.name(character.replace("µ", "μ").replace("\u2126", "Ω"), "")
    match = re.fullmatch(r"GREEK (CAPITAL|SMALL) LETTER (\w+)", name)
    if match is None:
        return None
    word = match[2].lower().replace("lamda", "lambda")
    return word.capitalize() if match[1] == "CAPITAL" else word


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
    """A function of these columns, as it is being written. Each language is a subclass."""

    reserved: Collection[str] = ()
    library: re.Pattern | None = None  # names that a column may have, but not the function
    reserved_for_groups: Collection[str] = ()
    suffixes: Collection[str] = ()  # of the names that begin with the function's own
    forms: Mapping[str, str] = {}  # a name or a format for each operator that is not as in text
    infinity, nan = "Inf", "NaN"
    point = ".0"  # follows a whole number, where that would be an integer
    comment = "#"
    ignore_case = False

    def __init__(
        self,
        name: str,
        variables: Sequence[str],
        lookup: Lookup = NO_GROUPS,
        reserved: Collection[str] = (),
    ) -> None:
        if self.library and self.library.fullmatch(name):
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
        self.read: set[str] = set()  # the inputs that the expressions so far hold
        self.called: set[str] = set()  # and their functions

    def write(self, tree: Node) -> str:
        """The whole file."""
        raise NotImplementedError

    def wanted(self, column: str) -> str:
        return column

    @property
    def used(self) -> list[str]:
        return [name for name in self.numbers if name in self.read]

    @property
    def unused(self) -> list[str]:
        return [name for name in self.numbers if name not in self.read]

    def assignments(self, form: str = "{} = {}") -> list[str]:
        return [form.format(name, text) for text, name in self.temporaries.items()]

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
            return fold(fold(node, as_cases), piece).text

        def written_out(node: Node) -> Node:
            """A definition may use an argument many times, so that is computed once."""
            if isinstance(node.op, Defined):
                return fold_constants(substituted(node.op.body, list(map(once, node.args))))
            return once(*node.args) if node.op == ONCE else node

        def piece(node: Node, args: list[Piece]) -> Piece:
            if node.op == CONSTANT:
                return literal(self.number(node.value))
            if node.op == VARIABLE:
                self.read.add(self.inputs[node.column])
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
