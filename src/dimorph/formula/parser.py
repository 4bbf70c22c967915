"""Text to tree, by operator precedence. It runs no code and does not recurse."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.operators import COMPARISONS, OPERATORS, arity, name_of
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
from dimorph.formula.tree import (
    CONSTANT,
    VARIABLE,
    Defined,
    Node,
    call,
    constant,
    size,
    variable,
    walk,
)

MAX_LENGTH = 1_000_000
MAX_DEPTH = 500
MAX_BODY = 60  # nodes of an operator's definition

_CHOICE, _OR, _AND = range(COMPARISON - 3, COMPARISON)
_BINDING = {**INFIX, "mod": PRODUCT, "neg": SIGN, "pow": POWER, "or": _OR, "and": _AND}
_BINDING |= {"if": _CHOICE, "else": _CHOICE, **dict.fromkeys(COMPARISONS, COMPARISON)}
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


class _Operand(NamedTuple):
    node: Node
    depth: int = 1
    is_literal: bool = False  # a number outside parentheses, which takes a minus sign in
    is_condition: bool = False
    compared: Node | None = None  # the right side of a comparison outside parentheses


class _Pending(NamedTuple):
    """An operator that awaits its last argument, or an open parenthesis with its function."""

    op: str
    place: int
    opened_at: int | None = None  # for a parenthesis, the count of operands before it


def parse(
    text: str, variables: Sequence[str] | None = None, operators: Iterable[str] = ()
) -> tuple[Node, tuple[str, ...]]:
    """The tree and its variables: those given, or else those of the text.

    It may call the user's among `operators`, and those that it defines after "where".
    """
    (tokens, *clauses), known = _clauses(_checked_tokens(text)), _by_name(operators)
    local: dict[str, Defined] = {}
    for clause in clauses:
        op = _definition(clause, known)
        if local.setdefault(op.name, op) != op:
            raise _error(f"{op.name} is defined twice", clause[0].place)
        known[op.name] = op
    names = tuple(as_columns([*_written_names(tokens)]) if variables is None else variables)
    return _Parser(names, known).parse(tokens), names


def define(text: str, operators: Iterable[str] = ()) -> Defined:
    """The operator of a text such as "sigmoid(a) = 1/(1 + exp(-a))", which may call `operators`."""
    try:
        return _definition(_checked_tokens(text), _by_name(operators))
    except InputError as error:
        raise InputError(f"in the operator {text[:80]!r}: {error}") from None


def undefined(
    text: str, variables: Iterable[str], operators: Iterable[str] = ()
) -> tuple[list[str], dict[str, int]]:
    """The names that are no variables; and each unknown function's count of arguments."""
    tokens, *clauses = _clauses(_checked_tokens(text))
    known = {*_by_name(operators), *(clause[0].text for clause in clauses)}
    functions: dict[str, int] = {}
    opened: list[tuple[_Token, int]] = []
    for token in tokens:
        if token.kind == "function" or token[:2] == ("symbol", "("):
            opened.append((token, 1))
        elif opened and token[:2] == ("symbol", ","):
            opened[-1] = opened[-1][0], opened[-1][1] + 1
        elif opened and (token[:2] == ("symbol", ")") or token.kind == "end"):
            (kind, name, _), count = opened.pop()
            if kind == "function" and name not in known and _built_in(name) not in OPERATORS:
                functions.setdefault(name, count)
    columns = set(variables)
    return [name for name in _written_names(tokens) if name not in columns], functions


def _built_in(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())


def _by_name(operators: Iterable[str]) -> dict[str, Defined]:
    return {op.name: op for op in operators if isinstance(op, Defined)}


def _ends_value(token: _Token) -> bool:
    return token.kind in ("number", "name", "quoted") or token[:2] == ("symbol", ")")


def _clauses(tokens: list[_Token]) -> list[list[_Token]]:
    """The expression, then each definition."""
    clauses: list[list[_Token]] = [[]]
    for token in tokens:
        follows_value = bool(clauses[-1]) and _ends_value(clauses[-1][-1])
        if follows_value and token[:2] == ("symbol", ";" if clauses[1:] else "where"):
            clauses[-1].append(_Token("end", "", token.place))
            clauses.append([])
        else:
            clauses[-1].append(token)
    return clauses


def _definition(tokens: list[_Token], known: dict[str, Defined]) -> Defined:
    kind, name, place = tokens[0]
    head = "".join("a" if t.kind in ("name", "quoted") else t.text[:1] for t in tokens[1:200])
    if kind != "function" or not (form := re.match(r"a(,a)*\)=", head)):
        raise _error("a definition must begin like 'name(a) =' or 'name(a, b) ='", place)
    parameters = tuple(token.text for token in tokens[1 : form.end() : 2])
    if _built_in(name) in OPERATORS and _built_in(name) not in _REDEFINABLE:
        raise _error(f"{name} is built in, and cannot be defined anew", place)
    if len(parameters) > 2:
        raise _error("an operator takes one or two arguments", place)
    body = expanded(_Parser(parameters, known).parse(tokens[form.end() + 1 :]), MAX_BODY)
    if size(body) > MAX_BODY:
        raise _error(f"a definition may have up to {MAX_BODY} nodes", place)
    used = {node.column for node in walk(body) if node.op == VARIABLE}
    if len(used) < len(parameters) or not body.args:
        raise _error(f"{name} must compute something from each of its arguments", place)
    op = Defined(f"{name}({', '.join(map(quoted, parameters))}) = {expression(body, parameters)}")
    op.name, op.parameters, op.body = name, parameters, body
    return op


def _checked_tokens(text: str) -> list[_Token]:
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    return list(_tokens(text))


def _tokens(text: str) -> Iterator[_Token]:
    token = _Token("", "", 0)
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "quoted":
            word = word.replace("``", "`")
        elif kind == "symbol":
            if word == "`":
                raise _error("a backtick is never closed", match.start())
            word = _SYMBOLS.get(word, word)
        elif word in _KEYWORDS and _ends_value(token):  # elsewhere it is a name like any other
            if kind == "function":
                yield _Token("symbol", word, match.start())
                word = "("
            kind = "symbol"
        yield (token := _Token(kind, word, match.start()))
    yield _Token("end", "", len(text))


def _written_names(tokens: list[_Token]) -> dict[str, None]:
    return dict.fromkeys(
        text
        for kind, text, _ in tokens
        if kind == "quoted" or (kind == "name" and text not in NAMED_CONSTANTS)
    )


def as_columns(names: list[str]) -> list[str]:
    """x0, x1, ... stand for an array's columns, wherever they appear in the text."""
    if names and all(re.fullmatch("x(0|[1-9][0-9]{0,3})", name) for name in names):
        return [f"x{column}" for column in range(1 + max(int(name[1:]) for name in names))]
    return names


def _error(cause: str, place: int) -> InputError:
    return InputError(f"{cause}, at character {place + 1} of the formula")


def _shown(token: _Token) -> str:
    return "the end" if token.kind == "end" else repr(token.text[:40])


class _Parser:
    def __init__(self, names: tuple[str, ...], defined: dict[str, Defined]) -> None:
        self.defined = defined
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
            op = self.defined.get(text) or _built_in(text)
            if text not in self.defined and op not in OPERATORS:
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
            self.reduce(_BINDING[text] + (text in ("pow", "if", "else")))  # these group rightwards
            if text == "else" and not (self.pending and self.pending.pop()[::2] == ("if", None)):
                raise _error("an 'else' has no 'if', as in 'a if x > 0 else b'", place)
            self.pending.append(_Pending(text, place))
            return True
        if kind == "symbol" and text in ("==", "!="):
            raise _error("a comparison is one of <, <=, > and >=", place)
        if kind != "end" and (kind != "symbol" or text not in ",)"):
            raise _error(f"expected an operator but found {_shown(token)}", place)
        self.reduce(_CHOICE)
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
            self.operands[-1] = self.operands[-1]._replace(is_literal=False, compared=None)
            return
        count = arity(op)
        if len(self.operands) - count != opened_at:
            raise _error(f"{name_of(op)} takes {count} argument{'s' if count > 1 else ''}", start)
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
            elif _BINDING[op] <= COMPARISON:
                self.decide(op, place)
            else:
                self.apply(op, place)

    def decide(self, op: str, place: int) -> None:
        """Applies a comparison or a keyword. Conditions are 1 or 0, so "and" is their product."""
        first, last = self.operands[-2:]
        if op == "if":
            raise _error("an 'if' has no 'else', as in 'a if x > 0 else b'", place)
        if op == "else":
            self.operands[-3], self.operands[-2] = first, self.operands[-3]
            return self.apply("where", place)
        if op not in COMPARISONS:
            if not (first.is_condition and last.is_condition):
                raise _error(f"'{op}' joins comparisons, as in 'x > 0 {op} y > 0'", place)
            self.apply("*" if op == "and" else "max", place)
        elif first.compared is None:
            self.apply(op, place)
        else:  # as in 0 < x < 1
            if size(first.compared) > MAX_BODY:
                raise _error(f"a value between two bounds may have up to {MAX_BODY} nodes", place)
            self.operands.insert(-1, _Operand(first.compared, first.depth - 1))
            self.apply(op, place)
            self.apply("*", place)
        compared = last.node if op in COMPARISONS else None
        self.operands[-1] = self.operands[-1]._replace(is_condition=True, compared=compared)
        return None

    def apply(self, op: str, place: int) -> None:
        if op in self.defined and not isinstance(op, Defined):  # the two would print alike
            raise _error(f"{op} is used both as it is built in and as it is defined", place)
        args = self.operands[-arity(op) :]
        depth = 1 + max(arg.depth for arg in args)
        if depth > MAX_DEPTH:
            raise _error(f"the nesting is deeper than the limit of {MAX_DEPTH}", place)
        self.operands[-len(args) :] = [_Operand(call(op, *(arg.node for arg in args)), depth)]
