"""How a formula is laid out in print. LaTeX and MathML differ only in their notation."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dimorph.formula.evaluate import fold
from dimorph.formula.export.code import greek_name
from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.text import ATOM, COMPARISON, EXPONENTS, POWER, PRODUCT, SIGN, SUM, number
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import CONSTANT, VARIABLE, Defined, Node, call, definitions, variable

# The letters that have a LaTeX command; the others look like Latin ones.
GREEK = {str(greek_name(letter)): letter for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"}
_FUNCTIONS = {"log": "ln", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
_WORDS = ("erf", "sign", "round", "mod")  # LaTeX has no command for these as functions


class Notation(NamedTuple):
    """`forms` holds templates, in which #1, #2 and #3 stand for the parts."""

    forms: dict[str, str]
    letter: Callable[[str], str]  # one Latin or Greek letter
    word: Callable[[str], str]  # any text, upright

    def __call__(self, form: str, *parts: str) -> str:
        return re.sub("#([123])", lambda match: parts[int(match[1]) - 1], self.forms[form])


class _Box(NamedTuple):
    text: str
    binding: int = ATOM
    signed: bool = False  # starts with a minus sign
    test: str = ""  # of a comparison, without the brackets that make it a number


def typeset_names(names: Sequence[str], write: Notation) -> list[str]:
    """Symbols such as x₀, ρ and y⁺. Names that would look alike are written out instead."""
    symbols = [_symbol(name, write) for name in names]
    counts = Counter(symbols)
    return [
        symbol if counts[symbol] == 1 else write.word(name)
        for name, symbol in zip(names, symbols, strict=True)
    ]


def _symbol(name: str, write: Notation) -> str:
    def stem(text: str) -> str:
        letter = GREEK.get(text, text)
        is_letter = re.fullmatch("[A-Za-z]", letter) or letter in GREEK.values()
        return write.letter(letter) if is_letter and letter != "π" else write.word(text)

    match = re.fullmatch(r"([^\W\d_]+)(?:_([^\W_]+)|([0-9]+))?(\+?)", name)
    if match is None:  # brackets keep a name such as a-b from reading as arithmetic
        plain = re.fullmatch(r"[^\W\d][\w ]*(\[[^][]*\]|\([^()]*\))?", name)
        return write.word(name if plain else f"[{name}]")
    letters, subscript, digits, plus = match.groups()
    # A word takes no subscript: log_Re is no logarithm to base Re.
    if (len(letters) > 2 and letters not in GREEK) or letters in ("ln", "lg"):
        symbol = write.word(name.removesuffix("+"))
    elif index := subscript or digits:
        lowered = write("number", index) if index.isdigit() else stem(index)
        symbol = write("sub", stem(letters), lowered)
    else:
        symbol = stem(letters)
    return write("plus", symbol) if plus else symbol


def typeset(tree: Node, variables: Sequence[str], write: Notation) -> str:
    symbols = typeset_names(variables, write)

    def enclosed(box: _Box, binding: int, first: bool = False) -> str:
        needs = box.binding < binding or (box.signed and not first)
        return write("()", box.text) if needs else box.text

    def box(node: Node, args: list[_Box]) -> _Box:
        op = node.op
        if op == CONSTANT:
            return _number(node.value, write)
        if op == VARIABLE:
            return _Box(symbols[node.column])
        if op in ("+", "-", "*"):
            binding = PRODUCT if op == "*" else SUM
            left, right = enclosed(args[0], binding, first=True), enclosed(args[1], PRODUCT)
            signed = args[0].signed and args[0].binding >= binding
            return _Box(write(op, left, right), binding, signed)
        if op == "neg":
            return _Box(write(op, enclosed(args[0], PRODUCT)), SIGN, signed=True)
        if op == "pow" or op in EXPONENTS:
            exponent = args[1].text if op == "pow" else write("number", str(EXPONENTS[op]))
            return _Box(write("pow", enclosed(args[0], ATOM), exponent), POWER)
        if op in ("/", "sqrt", "cbrt", "abs", "floor"):
            binding = ATOM if op in ("abs", "floor") else POWER
            return _Box(write(op, *(arg.text for arg in args)), binding)
        if op in COMPARISONS:
            test = write(op, args[0].text, args[1].text)
            return _Box(write("[]", test), test=test)
        if op == "where":  # a lone brace would seem to hold all that follows it
            cases = write("cases", args[0].test or args[0].text, args[1].text, args[2].text)
            return _Box(cases, COMPARISON)
        inside = args[0].text if len(args) == 1 else write(",", args[0].text, args[1].text)
        if isinstance(op, Defined) or op in _WORDS:
            return _Box(write.word(name_of(op)) + write("()", inside), POWER)
        return _Box(write("call", _FUNCTIONS.get(op, op), write("()", inside)), POWER)

    return fold(tree, box).text


def typeset_definitions(tree: Node, write: Notation) -> list[str]:
    """What follows a formula with operators of the user's: each one's definition."""
    return [
        write(
            "where",
            typeset(call(op, *map(variable, range(len(op.parameters)))), op.parameters, write),
            typeset(tidied(op.body), op.parameters, write),
        )
        for op in definitions(tree)
    ]


def _number(value: float, write: Notation) -> _Box:
    digits, _, exponent = number(abs(value)).partition("e")
    if abs(value) == math.pi:
        box = _Box(write.letter("π"))
    elif not math.isfinite(value):
        box = _Box(write.word(digits))
    elif exponent:
        sign = write("number", exponent.lstrip("-"))
        scale = write("pow", write("number", "10"), write("neg", sign) if "-" in exponent else sign)
        text = scale if digits == "1" else write("times", write("number", digits), scale)
        box = _Box(text, PRODUCT)
    else:
        box = _Box(write("number", digits))
    return _Box(write("neg", box.text), min(SIGN, box.binding), True) if value < 0 else box
