"""Text to tree, by operator precedence. It runs no code and does not recurse."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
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

_CHOICE, _OR, _AND = range(COMPARISON - 3, COMPARISON)
_BINDING = {**INFIX, "mod": PRODUCT, "neg": SIGN, "pow": POWER, "or": _OR, "and": _AND}
_BINDING |= {"if": _CHOICE, "else": _CHOICE, **dict.fromkeys(COMPARISONS, COMPARISON)}
_MEANINGS = {"and": "*", "or": "max", "else": "where"}  # since a condition is 1 or 0
_RIGHTWARDS = ("pow", "if", "else", *COMPARISONS)  # they wait for a like one on their right
_VALUES = ("number", "name", "quoted")  # kinds of token
_KEYWORDS = ("if", "else", "and", "or", "mod", "where")
_SYMBOLS = {"**": "pow", "^": "pow", "−": "-", "×": "*", "·": "*", "÷": "/", "%": "mod"}
_SYMBOLS |= {"≤": "<=", "≥": ">=", "&": "and", "&&": "and", "|": "or", "||": "or"}
_SYNONYMS = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_SYNONYMS |= {"if": "where", "ifelse": "where", "rint": "round"}
_REDEFINABLE = ("where", "floor", "round", "mod")  # a stored model may define these for itself
_POWERS = {float(exponent): op for op, exponent in EXPONENTS.items()}
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<function>(?>{BARE_NAME}))\s*\(
    | (?P<name>{BARE_NAME})
    | `(?P<quoted>(?:[^`]|``)*+)`
    | (?P<symbol>\*\*|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    kind: str
    text: str
    place: int

    def is_symbol(self, *texts: str) -> bool:
        return self.kind == "symbol" and self.text in texts

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else repr(self.text[:40])

    def error(self, cause: str) -> InputError:
        return InputError(f"{cause}, at character {self.place + 1} of the formula")


class _Operand(NamedTuple):
    node: Node
    depth: int = 1
    is_condition: bool = False


class _Pending(NamedTuple):
    """An operator that awaits its last argument, or an open parenthesis with its function."""

    op: str
    token: _Token
    opened_at: int | None = None  # for a parenthesis, the count of operands before it


def parse(
    text: str,
    variables: Sequence[str] | None = None,
    operators: Iterable[str] = (),
    unknown: Callable[[str, int], Defined] | None = None,
) -> tuple[Node, tuple[str, ...]]:
    """The tree and its variables: those given, or else those of the text.

    It may call the user's among `operators`, and those that it defines after "where". Any other
    function is made by `unknown`, from its name and its count of arguments.
    """
    (tokens, *clauses), known = _clauses(text), _by_name(operators)
    local: dict[str, Defined] = {}
    for clause in clauses:
        op = _definition(clause, known)
        if local.setdefault(op.name, op) != op:
            raise clause[0].error(f"{op.name} is defined twice")
        known[op.name] = op
    names = tuple(as_columns(names_in(text)) if variables is None else variables)
    return _Parser(names, known, unknown).parse(tokens), names


def define(text: str, operators: Iterable[str] = ()) -> Defined:
    """The operator of a text such as "sigmoid(a) = 1/(1 + exp(-a))", which may call `operators`."""
    try:
        tokens, *others = _clauses(text)
        if others:
            raise tokens[-1].error("a definition cannot hold another")
        return _definition(tokens, _by_name(operators))
    except InputError as error:
        raise InputError(f"in the operator {text[:80]!r}: {error}") from None


def names_in(text: str) -> list[str]:
    """Those of the expression that are neither functions nor numbers such as pi, once each."""
    names = (
        word
        for kind, word, _ in _clauses(text)[0]
        if kind == "quoted" or (kind == "name" and word not in NAMED_CONSTANTS)
    )
    return [*dict.fromkeys(names)]


def as_columns(names: list[str]) -> list[str]:
    """x0, x1, ... stand for an array's columns, wherever they appear in the text."""
    if names and all(re.fullmatch("x(0|[1-9][0-9]{0,3})", name) for name in names):
        return [f"x{column}" for column in range(1 + max(int(name[1:]) for name in names))]
    return names


def within_limits(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    return text


def _clauses(text: str) -> list[list[_Token]]:
    """The tokens of the expression, and then those of each definition."""
    clauses: list[list[_Token]] = [[]]
    follows_value = False
    for match in _TOKEN.finditer(within_limits(text)):
        kind = str(match.lastgroup)
        token = _Token(kind, word := match[kind], match.start())
        if kind == "quoted":
            token = token._replace(text=word.replace("``", "`"))
        elif word == "`":
            raise token.error("a backtick is never closed")
        elif kind == "symbol" or (follows_value and word in _KEYWORDS):  # elsewhere it is a name
            token = _Token("symbol", _SYMBOLS.get(word, word), token.place)
        if follows_value and token.is_symbol(";" if clauses[1:] else "where"):
            clauses[-1].append(_Token("end", "", token.place))
            clauses.append([])
        else:
            clauses[-1].append(token)
        if kind == "function" and token.kind == "symbol":  # a keyword took a parenthesis with it
            clauses[-1].append(token._replace(text="("))
        follows_value = token.kind in _VALUES or token.is_symbol(")")
    clauses[-1].append(_Token("end", "", len(text)))
    return clauses


def _built_in(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())


def _by_name(operators: Iterable[str]) -> dict[str, Defined]:
    return {op.name: op for op in operators if isinstance(op, Defined)}


def _definition(tokens: list[_Token], known: dict[str, Defined]) -> Defined:
    kind, name, _ = first = tokens[0]
    head = "".join("a" if t.kind in ("name", "quoted") else t.text[:1] for t in tokens[1:200])
    if kind != "function" or not (form := re.match(r"a(,a)*\)=", head)):
        raise first.error("a definition must begin like 'name(a) =' or 'name(a, b) ='")
    parameters = tuple(token.text for token in tokens[1 : form.end() : 2])
    if _built_in(name) in OPERATORS.keys() - _REDEFINABLE:
        raise first.error(f"{name} is built in, and cannot be defined anew")
    if len(parameters) > 2:
        raise first.error("an operator takes one or two arguments")
    body = expanded(_Parser(parameters, known).parse(tokens[form.end() + 1 :]), MAX_BODY)
    if size(body) > MAX_BODY:
        raise first.error(f"a definition may have up to {MAX_BODY} nodes")
    if len(columns_in(body)) < len(parameters) or not body.args:
        raise first.error(f"{name} must compute something from each of its arguments")
    op = Defined(f"{name}({', '.join(map(quoted, parameters))}) = {expression(body, parameters)}")
    op.name, op.parameters, op.body = name, parameters, body
    return op


class _Parser:
    """Dijkstra's shunting yard."""

    def __init__(
        self, names: Sequence[str], defined: dict[str, Defined], unknown: Callable | None = None
    ) -> None:
        self.defined, self.unknown = defined, unknown
        self.columns = {name: column for column, name in enumerate(names)}
        self.operands: list[_Operand] = []
        self.pending: list[_Pending] = []
        self.bare: Node | None = None  # the last leaf, until a parenthesis closes

    def parse(self, tokens: list[_Token]) -> Node:
        wants_value = True
        for token in tokens:
            wants_value = self.before_value(token) if wants_value else self.after_value(token)
        if self.pending:
            raise self.pending[-1].token.error("a parenthesis is never closed")
        return self.operands[0].node

    def before_value(self, token: _Token) -> bool:
        """Takes a token where a value must start. Returns whether one is still wanted."""
        kind, text, _ = token
        if kind in _VALUES:
            self.bare = self.leaf(token)
            self.operands.append(_Operand(self.bare))
            return False
        if kind == "function":
            if not (self.unknown or self.function(text)):
                raise token.error(f"there is no function {token}")
            self.pending.append(_Pending(text, token, len(self.operands)))
        elif text == "(":
            self.pending.append(_Pending("", token, len(self.operands)))
        elif text == "-":
            self.pending.append(_Pending("neg", token))
        elif text != "+":
            raise token.error(f"expected a number, a name or '(' but found {token}")
        return True

    def after_value(self, token: _Token) -> bool:
        """Takes a token that follows a value. Returns whether another value must follow."""
        kind, text, _ = token
        if kind == "symbol" and text in _BINDING:
            self.reduce(_BINDING[text] + (text in _RIGHTWARDS))
            waiting = self.pending[-1] if self.pending else _Pending("", token)
            if text == "else":
                if waiting.op != "if" or waiting.opened_at is not None:
                    raise token.error("an 'else' has no 'if', as in 'a if x > 0 else b'")
                self.pending.pop()
            elif text in COMPARISONS and waiting.op in COMPARISONS:
                self.chain(token)
            self.pending.append(_Pending(text, token))
            return True
        if token.is_symbol("==", "!="):
            raise token.error("a comparison is one of <, <=, > and >=")
        if kind != "end" and not token.is_symbol(",", ")"):
            raise token.error(f"expected an operator but found {token}")
        self.reduce(_CHOICE)
        if text == "," and not (self.pending and self.pending[-1].op):
            raise token.error("a comma stands outside a function; decimals take a point")
        if text == ")":
            self.close(token)
        return text == ","

    def leaf(self, token: _Token) -> Node:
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
        return self.defined.get(name) or (op if (op := _built_in(name)) in OPERATORS else None)

    def chain(self, token: _Token) -> None:
        """At the second sign of 0 < x < 1, which is read as 0 < x and x < 1."""
        middle = self.operands[-1]
        if size(middle.node) > MAX_BODY:
            raise token.error(f"a value between two bounds may have up to {MAX_BODY} nodes")
        self.reduce(_AND)
        self.pending.append(_Pending("and", token))
        self.operands.append(middle)

    def close(self, token: _Token) -> None:
        if not self.pending:
            raise token.error("a parenthesis was never opened")
        (name, start, opened_at), self.bare = self.pending.pop(), None
        if not name:
            return
        count = len(self.operands[opened_at:])
        if not (op := self.function(name)):
            assert self.unknown
            op = self.defined[name] = self.unknown(name, count)
        if count != arity(op):
            raise start.error(f"{name} takes {arity(op)} argument{'s' if arity(op) > 1 else ''}")
        self.apply(op, start)

    def reduce(self, binding: int) -> None:
        """Applies the pending operators that bind at least this tightly."""
        while self.pending and self.pending[-1].opened_at is None:
            if _BINDING[self.pending[-1].op] < binding:
                return
            (op, token, _), last = self.pending.pop(), self.operands[-1].node
            if op == "neg" and last is self.bare and last.op == CONSTANT:  # -2 is one number
                self.operands[-1] = _Operand(constant(-last.value))
            elif op == "pow" and last.op == CONSTANT and last.value in _POWERS:
                self.operands.pop()
                self.apply(_POWERS[last.value], token)
            elif op == "if":
                raise token.error("an 'if' has no 'else', as in 'a if x > 0 else b'")
            else:
                joins = op in ("and", "or")
                if joins and not all(side.is_condition for side in self.operands[-2:]):
                    raise token.error(f"'{op}' joins comparisons, as in 'x > 0 {op} y > 0'")
                if op == "else":  # the condition goes first
                    self.operands.insert(-2, self.operands.pop(-2))
                self.apply(_MEANINGS.get(op, op), token, joins or op in COMPARISONS)

    def apply(self, op: str, token: _Token, is_condition: bool = False) -> None:
        if op in self.defined and not isinstance(op, Defined):  # the two would print alike
            raise token.error(f"{op} is used both as it is built in and as it is defined")
        nodes, depths, _ = zip(*self.operands[-arity(op) :], strict=True)
        if (depth := 1 + max(depths)) > MAX_DEPTH:
            raise token.error(f"the nesting is deeper than the limit of {MAX_DEPTH}")
        self.operands[-len(nodes) :] = [_Operand(call(op, *nodes), depth, is_condition)]
