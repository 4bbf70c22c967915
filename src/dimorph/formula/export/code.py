"""What the exports to programming languages share: safe names, comments and short statements."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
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
    substituted,
    variable,
)

Spell = Callable[[Node, list[Piece]], Piece]

ONCE = "once"  # the `op` of a node whose argument is computed once, however often it stands
MAX_NAME = 40  # with any suffix, within Fortran's 63
_MAX_STATEMENT = 300  # characters; keeps nesting and continuation lines within every limit
_MAX_BRACKETS = 28  # MATLAB nests 32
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

    def __init__(self, function: str, reserved: Collection[str], ignore_case: bool = False) -> None:
        self.key: Callable[[str], str] = str.lower if ignore_case else str
        self.taken = set(reserved)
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


def legend(columns: Sequence[str], arguments: Sequence[str], marker: str) -> list[str]:
    """Comments that give the column behind each renamed argument. No name can end a comment."""
    spaced = partial(re.sub, "(?<=[*/?])(?=[*/?])", " ")  # no /*, */ or trigraph
    return [
        f"{marker} {argument} is the column {spaced(repr(column[:60]))}"
        for column, argument in zip(columns, arguments, strict=True)
        if column != argument
    ]


def spelled(value: float, infinity: str, nan: str, point: str = "") -> str:
    """A number, with the language's words for those that have no digits.

    `point` follows a whole number, where that would be an integer.
    """
    text = nan if math.isnan(value) else number(value).replace("inf", infinity)
    return text + point if re.fullmatch(r"-?\d+", text) else text


class Spelling:
    """Writes a language's constants and functions, and notes which functions it has `called`.

    `forms` has a name or a format for each operator that the language does not know as it is.
    """

    def __init__(self, number: Callable[[float], str], forms: Mapping[str, str]) -> None:
        self.number, self.forms, self.called = number, forms, set[str]()

    def __call__(self, node: Node, args: list[Piece]) -> Piece:
        if node.op == CONSTANT:
            return literal(self.number(node.value))
        self.called.add(node.op)
        form = self.forms.get(node.op, node.op)
        if form in EXPONENTS:
            return power(args[0], Piece(str(EXPONENTS[form])))
        if form == "**":
            return power(*args)
        return (
            Piece(form.format(*(arg.text for arg in args)))
            if "{" in form
            else function(form, *args)
        )


class Lookup(NamedTuple):
    """The constants that differ by group. In a tree, they are the variables after the columns."""

    columns: Sequence[str] = ()  # of labels
    labels: Sequence[Sequence[str]] = ()  # for each group, in each of those columns
    names: Sequence[str] = ()
    values: Sequence[Sequence[float]] = ()  # for each name, in each group


NO_GROUPS = Lookup()


class FunctionCode(NamedTuple):
    """A function's identifiers and statements."""

    numbers: list[str]  # its arguments of numbers
    labels: list[str]  # and of labels
    looked_up: list[str]  # the constants that differ by group
    group: str
    legend: list[str]
    body: Body

    @property
    def arguments(self) -> list[str]:
        return [*self.numbers, *self.labels]

    @property
    def used(self) -> list[str]:
        return [name for name in self.numbers if name not in self.body.unused]

    @property
    def unused(self) -> list[str]:
        return [name for name in self.numbers if name in self.body.unused]

    @property
    def is_constant(self) -> bool:
        return not (self.used or self.labels)


def write_code(
    tree: Node,
    variables: Sequence[str],
    lookup: Lookup,
    names: Names,
    spell: Spell,
    marker: str = "#",
    parameters: Sequence[str] = (),
) -> FunctionCode:
    """`marker` starts a comment. `parameters` are the texts of further variables in the tree."""
    columns = [*variables, *lookup.columns]
    arguments = names.arguments(columns)
    numbers, labels = arguments[: len(variables)], arguments[len(variables) :]
    *looked_up, group = names.arguments([*lookup.names, "group"])
    body = write_body(tree, [*numbers, *looked_up, *parameters], names, spell)
    return FunctionCode(numbers, labels, looked_up, group, legend(columns, arguments, marker), body)


def fold_constants(tree: Node) -> Node:
    """Works out the parts with no variable, as a compiler may refuse 1/0 or sqrt(-1)."""

    def folded(node: Node, args: list[Node]) -> Node:
        node = node._replace(args=tuple(args))
        if args and all(arg.op == CONSTANT for arg in args):
            return exact(float(evaluate(node, ())))
        if node.op == "where" and args[0].op == CONSTANT:
            return args[0] if math.isnan(args[0].value) else args[1 if args[0].value else 2]
        return node

    return fold(tree, folded)


def as_cases(node: Node, args: list[Node]) -> Node:
    """For `fold`: a comparison or a `where` as the node op(a, b, p, q), for p if a op b, else q."""
    if node.op in COMPARISONS:
        return call(node.op, *args, ONE, ZERO)
    if node.op != "where":
        return node._replace(args=tuple(args))
    if node.args[0].op in COMPARISONS:
        return call(args[0].op, *args[0].args[:2], *args[1:])
    return call(">", call("abs", args[0]), ZERO, *args[1:])


class Body(NamedTuple):
    steps: list[tuple[str, str]]  # temporaries and their values
    result: str
    unused: list[str]

    def assignments(self, form: str = "{} = {}") -> list[str]:
        return [form.format(*step) for step in self.steps]


def write_body(tree: Node, arguments: Sequence[str], names: Names, spell: Spell) -> Body:
    """`spell` writes constants and functions. Arithmetic reads the same in every language.

    For a `where` it gets a test, its value, the opposite test and its value. A NaN fails both.
    """
    steps: list[tuple[str, str]] = []
    known = list(arguments)  # and then the temporaries
    places: dict[str, int] = {}  # of each temporary's text in `known`
    columns: set[int] = set()

    def temporary(text: str) -> int:
        if text not in places:
            places[text] = len(known)
            known.append(names.new(f"part{len(steps) + 1}"))
            steps.append((known[-1], text))
        return places[text]

    def once(node: Node) -> Node:
        return variable(temporary(text(node))) if node.args else node

    def text(node: Node) -> str:
        return fold(fold(node, as_cases), piece).text

    def written_out(node: Node, args: list[Node]) -> Node:
        """A definition may use an argument many times, so that is computed once."""
        if node.op == ONCE:
            return once(args[0])
        if not isinstance(node.op, Defined):
            return node._replace(args=tuple(args))
        return fold_constants(substituted(node.op.body, list(map(once, args))))

    def piece(node: Node, args: list[Piece]) -> Piece:
        if node.op == VARIABLE:
            columns.add(node.column)
            return Piece(known[node.column])
        for i, arg in enumerate(args):
            twice = node.op in COMPARISONS and i < 2 and bool(node.args[i].args)
            if twice or len(arg.text) > _MAX_STATEMENT or arg.text.count("(") > _MAX_BRACKETS:
                args[i] = Piece(known[temporary(arg.text)])
        if node.op in INFIX:
            return infix(node.op, *args)
        if node.op in COMPARISONS:
            test, opposite = (compare(op, *args[:2]) for op in (node.op, OPPOSITE[node.op]))
            return spell(call("where", *node.args[2:]), [test, args[2], opposite, args[3]])
        return negate(args[0]) if node.op == "neg" else spell(node, args)

    result = text(fold_constants(fold(fold_constants(tree), written_out)))
    return Body(steps, result, [name for j, name in enumerate(arguments) if j not in columns])


def indented(lines: Iterable[str], depth: int = 1) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)


def wrap(statement: str, indent: str, continuation: str = "", width: int = 96) -> list[str]:
    """Breaks a statement at spaces, else after `*`, `/` or `(`, which never splits a token."""
    lines, lead = [], indent
    while len(lead) + len(statement) > width:
        room = statement[: width - len(lead)]
        cuts = [m.end() for m in re.finditer(r",(?= )|\S(?= [-+] )", room)]
        if not cuts or cuts[-1] < len(room) // 2:
            cuts += [m.end() for m in re.finditer(r"[*/()](?=[^*/])", room)]
        cut = max(cuts, default=room.rfind(" "))
        lines.append(lead + statement[:cut] + continuation)
        statement, lead = statement[cut:].lstrip(), indent + "    "
    return [*lines, lead + statement]
