"""Text to tree, by operator precedence. It runs no code and does not recurse."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.operators import COMPARISONS, OPERATORS, arity
from dimorph.formula.text import (
    BARE_NAME,
    COMPARISON,
    EXPONENTS,
    INFIX,
    NAMED_CONSTANTS,
    POWER,
    PRODUCT,
    SIGN,
    expression,
    quoted,
)
from dimorph.formula.tree import CONSTANT, Defined, Node, call, columns_in, constant, size, variable

MAX_LENGTH = 1_000_000
MAX_DEPTH = 500
MAX_BODY = 60  # nodes of an operator's definition

_CHOICE, _OR, _AND = range(COMPARISON - 3, COMPARISON)  # these bind more loosely still
_BINDING = {**INFIX, "mod": PRODUCT, "neg": SIGN, "pow": POWER, "or": _OR, "and": _AND}
_BINDING |= {"if": _CHOICE, "else": _CHOICE, **dict.fromkeys(COMPARISONS, COMPARISON)}
_MEANINGS = {"and": "*", "or": "max", "else": "where"}  # since a condition is 1 or 0
_RIGHTWARDS = ("pow", "if", "else", *COMPARISONS)  # they wait for a like one on their right
_VALUES = ("number", "name", "quoted")  # kinds of token
_VALUE_ENDS = (*_VALUES, ")")
_KEYWORDS = ("if", "else", "and", "or", "mod", "where")  # after a value; elsewhere they are names
_SYMBOLS = {"**": "pow", "^": "pow", "−": "-", "×": "*", "·": "*", "÷": "/", "%": "mod"}
_SYMBOLS |= {"≤": "<=", "≥": ">=", "&": "and", "&&": "and", "|": "or", "||": "or"}
_SYNONYMS = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_SYNONYMS |= {"if": "where", "ifelse": "where", "rint": "round"}
_REDEFINABLE = ("where", "floor", "round", "mod")  # a stored model may define these for itself
_POWERS: dict[float, str] = {exponent: op for op, exponent in EXPONENTS.items()}
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<function>(?>{BARE_NAME}))(?=\s*\()
    | (?P<name>{BARE_NAME})
    | `(?P<quoted>(?:[^`]|``)*+)`
    | (?P<symbol>\*\*|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)


_HEAD = re.compile(r"function\((name|quoted)(,(name|quoted))*\)")  # a definition's kinds of token


class _Token(NamedTuple):
    kind: str  # a group of `_TOKEN`, or "start" or "end"; for a symbol, its usual spelling
    text: str
    place: int

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else repr(self.text[:40])

    def error(self, cause: str) -> InputError:
        """Returns the error to raise, with this token's place."""
        return InputError(f"{cause}, at character {self.place + 1} of the formula")


class _Operand(NamedTuple):
    node: Node
    depth: int = 1
    is_condition: bool = False


def parse(
    text: str,
    variables: Sequence[str] | None = None,
    operators: Iterable[str] = (),
    unknown: Callable[[str, int], Defined] | None = None,
) -> tuple[Node, tuple[str, ...]]:
    """Returns the tree and its variables, which are those given, or else those of the text.

    It may call the user's among `operators`, and those that it defines after "where". Any other
    function is made by `unknown`, from its name and its count of arguments.
    """
    tokens, *clauses = _clauses(text)
    known = _by_name(operators)
    local: dict[str, Defined] = {}
    for clause in clauses:
        op = _definition(clause, known)
        if local.setdefault(op.name, op) != op:
            raise clause[0].error(f"{op.name} is defined twice")
        known[op.name] = op
    names = tuple(as_columns(names_in(text)) if variables is None else variables)
    return _Parser(names, known, unknown).parse(tokens), names


def define(text: str, operators: Iterable[str] = ()) -> Defined:
    """Reads an operator such as "sigmoid(a) = 1/(1 + exp(-a))", which may call `operators`."""
    try:
        tokens, *others = _clauses(text)
        if others:
            raise tokens[-1].error("a definition cannot hold another")
        return _definition(tokens, _by_name(operators))
    except InputError as error:
        raise InputError(f"in the operator {text[:80]!r}: {error}") from None


def names_in(text: str) -> list[str]:
    """Lists the expression's names once each, without functions and numbers such as pi."""
    names = (
        word
        for kind, word, _ in _clauses(text)[0]
        if kind == "quoted" or (kind == "name" and word not in NAMED_CONSTANTS)
    )
    return [*dict.fromkeys(names)]


def as_columns(names: list[str]) -> list[str]:
    """Fills the gaps between names such as x0 and x2, which stand for an array's columns."""
    # The pattern is x0 to x9999, with no leading zero.
    if names and all(re.fullmatch("x(0|[1-9][0-9]{0,3})", name) for name in names):
        return [f"x{column}" for column in range(1 + max(int(name[1:]) for name in names))]
    return names


def within_limits(text: str) -> str:
    """Returns the text, and refuses what is no text or is too long."""
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    return text


def _clauses(text: str) -> list[list[_Token]]:
    """Returns the tokens of the expression, and then those of each definition."""
    clauses: list[list[_Token]] = [[]]
    follows_value = False
    for match in _TOKEN.finditer(within_limits(text)):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "symbol" or (follows_value and kind != "quoted" and word in _KEYWORDS):
            kind = _SYMBOLS.get(word, word)
        token = _Token(kind, word.replace("``", "`"), match.start())
        if kind == "`":
            raise token.error("a backtick is never closed")
        # "where" ends the expression, and after that ";" ends each definition.
        if follows_value and kind == (";" if clauses[1:] else "where"):
            clauses[-1].append(token._replace(kind="end"))
            clauses.append([])
        else:
            clauses[-1].append(token)
        follows_value = kind in _VALUE_ENDS
    clauses[-1].append(_Token("end", "", len(text)))
    return clauses


def _built_in(name: str) -> str:
    """Returns the name that a function has among the operators, if it is built in."""
    return _SYNONYMS.get(name.lower(), name.lower())


def _by_name(operators: Iterable[str]) -> dict[str, Defined]:
    """Returns the user's own among the operators, by their names."""
    return {op.name: op for op in operators if isinstance(op, Defined)}


def _definition(tokens: list[_Token], known: dict[str, Defined]) -> Defined:
    """Reads the operator that a clause defines."""
    first, name = tokens[0], tokens[0].text
    head = list(takewhile(lambda token: token.kind != "=", tokens))
    if not _HEAD.fullmatch("".join(token.kind for token in head)):
        raise first.error("a definition must begin like 'name(a) =' or 'name(a, b) ='")
    parameters = tuple(token.text for token in head[2::2])  # of: name ( a , b )
    if _built_in(name) in OPERATORS.keys() - _REDEFINABLE:
        raise first.error(f"{name} is built in, and cannot be defined anew")
    if len(parameters) > 2:
        raise first.error("an operator takes one or two arguments")
    body = expanded(_Parser(parameters, known).parse(tokens[len(head) + 1 :]), MAX_BODY)
    if size(body) > MAX_BODY:
        raise first.error(f"a definition may have up to {MAX_BODY} nodes")
    if len(columns_in(body)) < len(parameters) or not body.args:
        raise first.error(f"{name} must compute something from each of its arguments")
    op = Defined(f"{name}({', '.join(map(quoted, parameters))}) = {expression(body, parameters)}")
    op.name, op.parameters, op.body = name, parameters, body
    return op


class _Parser:
    """Reads tokens by Dijkstra's shunting yard, with a stack of operands and one of operators."""

    def __init__(
        self, names: Sequence[str], defined: dict[str, Defined], unknown: Callable | None = None
    ) -> None:
        self.defined, self.unknown = defined, unknown
        self.columns = {name: column for column, name in enumerate(names)}
        self.operands: list[_Operand] = []
        self.previous = _Token("start", "", 0)
        self.pending = [self.previous]  # the operators, open brackets and commas that await a value

    def parse(self, tokens: list[_Token]) -> Node:
        """Returns the tree of one clause."""
        for token in tokens:
            if self.previous.kind in _VALUE_ENDS:
                self.after_value(token)
            else:
                self.before_value(token)
            self.previous = token
        if self.pending[1:]:  # more than the "start" token
            raise self.pending[-1].error("a parenthesis is never closed")
        return self.operands[0].node

    def before_value(self, token: _Token) -> None:
        """Takes a token where a value must start."""
        kind = token.kind
        if kind == "function" and not (self.unknown or self.function(token.text)):
            raise token.error(f"there is no function {token}")
        if kind in _VALUES:
            self.operands.append(_Operand(self.leaf(token)))
        elif kind == "-":
            self.pending.append(token._replace(kind="neg"))
        elif kind in ("function", "("):
            if self.previous.kind != "function":  # which stands for its own bracket
                self.pending.append(token)
        elif kind != "+":
            raise token.error(f"expected a number, a name or '(' but found {token}")

    def after_value(self, token: _Token) -> None:
        """Takes a token that follows a value."""
        kind = token.kind
        if kind in ("==", "!="):
            raise token.error("a comparison is one of <, <=, > and >=")
        if kind not in _BINDING and kind not in (",", ")", "end"):
            raise token.error(f"expected an operator but found {token}")
        # Adding 1 leaves an operator of the same binding waiting, so a**b**c is a**(b**c). A comma,
        # a bracket and the end take the loosest binding, and so apply all that waits.
        self.reduce(_BINDING.get(kind, _CHOICE) + (kind in _RIGHTWARDS))
        waiting = self.pending[-1].kind
        if kind == "," and waiting not in ("function", ","):
            raise token.error("a comma stands outside a function; decimals take a point")
        if kind == "else" and self.pending.pop().kind != "if":
            raise token.error("an 'else' has no 'if', as in 'a if x > 0 else b'")
        if kind in COMPARISONS and waiting in COMPARISONS:
            self.chain(token)
        if kind == ")":
            self.close(token)
        elif kind != "end":
            self.pending.append(token)

    def leaf(self, token: _Token) -> Node:
        """Returns the constant or the variable that a token names."""
        kind, text, _ = token
        if kind == "number":
            if math.isinf(float(text)):
                raise token.error(f"{token} is too large for double precision")
            return constant(float(text))
        if text in self.columns:
            return variable(self.columns[text])
        if kind == "name" and text in NAMED_CONSTANTS:
            return constant(NAMED_CONSTANTS[text])
        raise token.error(f"there is no variable {token}")

    def function(self, name: str) -> str | None:
        """Returns the operator of this name, if there is one. The user's go first."""
        return self.defined.get(name) or (op if (op := _built_in(name)) in OPERATORS else None)

    def chain(self, token: _Token) -> None:
        """Reads 0 < x < 1 as 0 < x and x < 1. The token is the second sign."""
        middle = self.operands[-1]
        if size(middle.node) > MAX_BODY:
            raise token.error(f"a value between two bounds may have up to {MAX_BODY} nodes")
        self.reduce(_AND)
        self.pending.append(token._replace(kind="and"))
        self.operands.append(middle)

    def close(self, token: _Token) -> None:
        """Ends the innermost bracket, and applies its function if it has one."""
        count = 1
        while (opening := self.pending.pop()).kind == ",":
            count += 1
        if opening.kind == "start":
            raise token.error("a parenthesis was never opened")
        if opening.kind == "(":
            return
        name = opening.text
        if not (op := self.function(name)):
            assert self.unknown
            op = self.defined[name] = self.unknown(name, count)
        if count != arity(op):
            raise opening.error(f"{name} takes {arity(op)} argument{'s' if arity(op) > 1 else ''}")
        self.apply(op, opening)

    def reduce(self, binding: int) -> None:
        """Applies the pending operators that bind at least this tightly."""
        # A bracket, a comma and the start have no binding, so the loop stops there.
        while _BINDING.get(self.pending[-1].kind, -math.inf) >= binding:
            token = self.pending.pop()
            op, last = token.kind, self.operands[-1].node
            if op == "if":
                raise token.error("an 'if' has no 'else', as in 'a if x > 0 else b'")
            if op in ("and", "or") and not all(side.is_condition for side in self.operands[-2:]):
                raise token.error(f"'{op}' joins comparisons, as in 'x > 0 {op} y > 0'")
            if op == "else":  # the condition goes first
                self.operands.insert(-2, self.operands.pop(-2))
            # x**2 and x**3 are `square` and `cube`.
            if op == "pow" and last.op == CONSTANT and last.value in _POWERS:
                op = _POWERS[self.operands.pop().node.value]
            if op == "neg" and last.op == CONSTANT and self.previous.kind != ")":
                self.operands[-1] = _Operand(constant(-last.value))  # -2 is one number
            else:
                self.apply(_MEANINGS.get(op, op), token)

    def apply(self, op: str, token: _Token) -> None:
        """Replaces the last operands by this operator on them."""
        if op in self.defined and not isinstance(op, Defined):  # the two would print alike
            raise token.error(f"{op} is used both as it is built in and as it is defined")
        nodes, depths, _ = zip(*self.operands[-arity(op) :], strict=True)
        if (depth := 1 + max(depths)) > MAX_DEPTH:
            raise token.error(f"the nesting is deeper than the limit of {MAX_DEPTH}")
        is_condition = op in COMPARISONS or token.kind in ("and", "or")
        self.operands[-len(nodes) :] = [_Operand(call(op, *nodes), depth, is_condition)]
