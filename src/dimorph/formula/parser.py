"""Text to tree, by operator precedence. It runs no code and does not recurse."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.formula.operators import OPERATORS
from dimorph.formula.text import BARE_NAME, EXPONENTS, INFIX, NAMED_CONSTANTS, POWER, SIGN
from dimorph.formula.tree import CONSTANT, Node, call, constant, variable

MAX_LENGTH = 1_000_000
MAX_DEPTH = 500

_BINDING = {**INFIX, "neg": SIGN, "pow": POWER}
_SYMBOLS = {"**": "pow", "^": "pow", "−": "-", "×": "*", "·": "*", "÷": "/"}
_SYNONYMS = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_POWERS = {float(exponent): op for op, exponent in EXPONENTS.items()}
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<function>(?>{BARE_NAME}))\s*\(
    | (?P<name>{BARE_NAME})
    | `(?P<quoted>(?:[^`]|``)*+)`
    | (?P<symbol>\*\*|\S)""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    kind: str
    text: str
    place: int


class _Operand(NamedTuple):
    node: Node
    depth: int = 1
    is_literal: bool = False  # a number outside parentheses, which takes a minus sign in


class _Pending(NamedTuple):
    """An operator that awaits its last argument, or an open parenthesis with its function."""

    op: str
    place: int
    opened_at: int | None = None  # for a parenthesis, the count of operands before it


def parse(text: str, variables: Sequence[str] | None = None) -> tuple[Node, tuple[str, ...]]:
    """The tree and its variables: those given, or else those of the text."""
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    tokens = list(_tokens(text))
    names = tuple(_names(tokens) if variables is None else variables)
    return _Parser(names).parse(tokens), names


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "quoted":
            word = word.replace("``", "`")
        elif kind == "symbol":
            if word == "`":
                raise _error("a backtick is never closed", match.start())
            word = _SYMBOLS.get(word, word)
        yield _Token(kind, word, match.start())
    yield _Token("end", "", len(text))


def _names(tokens: list[_Token]) -> list[str]:
    names = dict.fromkeys(
        text
        for kind, text, _ in tokens
        if kind == "quoted" or (kind == "name" and text not in NAMED_CONSTANTS)
    )
    # x0, x1, ... stand for an array's columns, wherever they appear in the text.
    if names and all(re.fullmatch("x(0|[1-9][0-9]{0,3})", name) for name in names):
        return [f"x{column}" for column in range(1 + max(int(name[1:]) for name in names))]
    return list(names)


def _error(cause: str, place: int) -> InputError:
    return InputError(f"{cause}, at character {place + 1} of the formula")


def _shown(token: _Token) -> str:
    return "the end" if token.kind == "end" else repr(token.text[:40])


class _Parser:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.columns = {name: column for column, name in enumerate(names)}
        self.operands: list[_Operand] = []
        self.pending: list[_Pending] = []

    def parse(self, tokens: list[_Token]) -> Node:
        wants_value = True
        for token in tokens:
            wants_value = self.before_value(token) if wants_value else self.after_value(token)
        if self.pending:
            raise _error("a parenthesis is never closed", self.pending[-1].place)
        return self.operands[0].node

    def before_value(self, token: _Token) -> bool:
        """Takes a token where a value must start. Returns whether one is still wanted."""
        kind, text, place = token
        if kind in ("number", "name", "quoted"):
            node = self.leaf(token)
            self.operands.append(_Operand(node, is_literal=node.op == CONSTANT))
            return False
        if kind == "function":
            op = _SYNONYMS.get(text.lower(), text.lower())
            if op not in OPERATORS:
                raise _error(f"there is no function {_shown(token)}", place)
            self.pending.append(_Pending(op, place, len(self.operands)))
        elif text == "(":
            self.pending.append(_Pending("", place, len(self.operands)))
        elif text == "-":
            self.pending.append(_Pending("neg", place))
        elif text != "+":
            raise _error(f"expected a number, a name or '(' but found {_shown(token)}", place)
        return True

    def after_value(self, token: _Token) -> bool:
        """Takes a token that follows a value. Returns whether another value must follow."""
        kind, text, place = token
        if kind == "symbol" and text in _BINDING:
            self.reduce(_BINDING[text] + (text == "pow"))  # powers group from the right
            self.pending.append(_Pending(text, place))
            return True
        if kind != "end" and (kind != "symbol" or text not in ",)"):
            raise _error(f"expected an operator but found {_shown(token)}", place)
        self.reduce(0)
        if text == "," and not (self.pending and self.pending[-1].op):
            raise _error("a comma stands outside a function; decimals take a point", place)
        if text == ")":
            self.close(place)
        return text == ","

    def leaf(self, token: _Token) -> Node:
        kind, text, place = token
        if kind == "number":
            if math.isinf(float(text)):
                raise _error(f"{_shown(token)} is too large for double precision", place)
            return constant(float(text))
        if text in self.columns:
            return variable(self.columns[text])
        if kind == "name" and text in NAMED_CONSTANTS:
            return constant(NAMED_CONSTANTS[text])
        raise _error(f"there is no variable {_shown(token)}", place)

    def close(self, place: int) -> None:
        if not self.pending:
            raise _error("a parenthesis was never opened", place)
        op, start, opened_at = self.pending.pop()
        if not op:
            self.operands[-1] = self.operands[-1]._replace(is_literal=False)
            return
        arity = OPERATORS[op].arity
        if len(self.operands) - arity != opened_at:
            raise _error(f"{op} takes {arity} argument{'s' * (arity > 1)}", start)
        self.apply(op, start)

    def reduce(self, binding: int) -> None:
        """Applies the pending operators that bind at least this tightly."""
        while self.pending and self.pending[-1].opened_at is None:
            if _BINDING[self.pending[-1].op] < binding:
                return
            op, place, _ = self.pending.pop()
            last = self.operands[-1]
            if op == "neg" and last.is_literal:
                self.operands[-1] = _Operand(constant(-last.node.value))
            elif op == "pow" and last.node.op == CONSTANT and last.node.value in _POWERS:
                self.apply(_POWERS[self.operands.pop().node.value], place)
            else:
                self.apply(op, place)

    def apply(self, op: str, place: int) -> None:
        arity = OPERATORS[op].arity
        args = self.operands[-arity:]
        depth = 1 + max(arg.depth for arg in args)
        if depth > MAX_DEPTH:
            raise _error(f"the nesting is deeper than the limit of {MAX_DEPTH}", place)
        self.operands[-arity:] = [_Operand(call(op, *(arg.node for arg in args)), depth)]
