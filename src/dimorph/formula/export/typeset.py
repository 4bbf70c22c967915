"""How a formula is laid out in print. LaTeX and MathML differ only in their notation."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dimorph.formula.export.names import greek_name
from dimorph.formula.operators import COMPARISONS, name_of
from dimorph.formula.text import (
    ATOM,
    COMPARISON,
    EXPONENTS,
    INFIX,
    POWER,
    PRODUCT,
    SIGN,
    Piece,
    number,
)
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import CONSTANT, VARIABLE, Node, definitions, fold

# The letters that have a LaTeX command; the others look like Latin ones.
GREEK = {greek_name(letter): letter for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"}
# The functions that have one, with its name.
_FUNCTIONS = {op: op for op in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "min", "max")}
_FUNCTIONS |= {"log": "ln", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}


class Notation(NamedTuple):
    """A language for mathematics. In its `forms`, each %s stands for a part."""

    forms: dict[str, str]
    letter: Callable[[str], str]  # one Latin or Greek letter
    word: Callable[[str], str]  # any text, upright

    # Calling a notation fills one of its forms, as in notation("+", "a", "b").
    def __call__(self, form: str, *parts: object) -> str:
        return self.forms[form] % parts

    def formula(self, tree: Node, variables: Sequence[str]) -> str:
        """Typesets a tree, and after it the definition of each operator of the user's."""
        symbols = self.symbols(variables)

        def piece(node: Node, args: list[Piece]) -> Piece:
            if node.op == VARIABLE:
                return Piece(symbols[node.column])
            return self.number(node.value) if node.op == CONSTANT else self._operation(node, args)

        text = fold(tree, piece).text
        for op in definitions(tree):
            head = self._call(op.name, self.symbols(op.parameters))
            text += self("with", head, self.formula(tidied(op.body), op.parameters))
        return text

    def symbols(self, names: Sequence[str]) -> list[str]:
        """Returns a symbol for each name. Names that would look alike are written out instead."""
        symbols = list(map(self.symbol, names))
        counts = Counter(symbols)
        return [
            symbol if counts[symbol] == 1 else self.word(name)
            for name, symbol in zip(names, symbols, strict=True)
        ]

    def symbol(self, name: str) -> str:
        """Typesets a name such as x0, rho or y+ as x₀, ρ or y⁺, and any other as text."""
        # The pattern is letters, then any subscript after "_" or any digits, and then any "+".
        match = re.fullmatch(r"([^\W\d_]+)(?:_([^\W_]+)|([0-9]+))?(\+?)", name)
        if match is None:  # brackets keep a name such as a-b from reading as arithmetic
            # A plain name is words, with perhaps a unit in brackets at its end.
            is_plain = re.fullmatch(r"[^\W\d][\w ]*(\[[^][]*\]|\([^()]*\))?", name)
            return self.word(name if is_plain else f"[{name}]")
        letters, subscript, digits, plus = match.groups()
        # A word takes no subscript: log_Re is no logarithm to base Re.
        if (len(letters) > 2 and letters not in GREEK) or letters in ("ln", "lg"):
            symbol = self.word(name.removesuffix("+"))
        elif index := subscript or digits:
            symbol = self("sub", self._stem(letters), self._stem(index))
        else:
            symbol = self._stem(letters)
        return self("plus", symbol) if plus else symbol

    def _stem(self, text: str) -> str:
        """Typesets a part of a name as digits, as one letter, or as a word. π is only a number."""
        if text.isdigit():
            return self("number", text)
        letter = GREEK.get(text, text)
        is_letter = re.fullmatch("[A-Za-z]", letter) or letter in GREEK.values()
        return self.letter(letter) if is_letter and letter != "π" else self.word(text)

    def number(self, value: float) -> Piece:
        """Typesets a number, with a power of ten where its text has an exponent."""
        if value < 0:
            text, binding = self.number(-value)
            return Piece(self("neg", text), min(SIGN, binding))
        if value == math.pi:
            return Piece(self.letter("π"))
        digits, _, exponent = number(abs(value)).partition("e")
        text = self("number", digits) if math.isfinite(value) else self.word(digits)
        if not exponent:
            return Piece(text)
        scale = self("pow", self("number", 10), self.number(int(exponent)).text)
        return Piece(scale if digits == "1" else self("times", text, scale), PRODUCT)

    def _operation(self, node: Node, args: list[Piece]) -> Piece:
        """Typesets an operator with its arguments."""
        op, first, texts = node.op, args[0], [arg.text for arg in args]
        if op in ("+", "-", "*"):
            left = self._at_least(INFIX[op], first)
            return Piece(self(op, left, self._after_sign(args[1])), INFIX[op])
        if op == "neg":
            return Piece(self(op, self._after_sign(first)), SIGN)
        if op == "pow" or op in EXPONENTS:
            exponent = texts[1] if op == "pow" else self("number", EXPONENTS[op])
            return Piece(self("pow", self._at_least(ATOM, first), exponent), POWER)
        if op in COMPARISONS:  # Iverson's brackets make it a number
            return Piece(self("[") + self(op, *texts) + self("]"))
        if op == "where":  # it binds loosely, since a lone brace seems to hold all that follows
            test, if_true, if_false = texts
            if node.args[0].op in COMPARISONS:
                test = test.removeprefix(self("[")).removesuffix(self("]"))
            return Piece(self(op, if_true, test, if_false), COMPARISON)
        if op in self.forms:
            return Piece(self(op, *texts), ATOM if op in ("abs", "floor") else POWER)
        return Piece(self._call(name_of(op), texts), POWER)

    def _call(self, function: str, texts: list[str]) -> str:
        """Typesets a function's name, and its arguments in brackets."""
        name = self("call", _FUNCTIONS[function]) if function in _FUNCTIONS else self.word(function)
        return name + self("()", self(",").join(texts))

    def _at_least(self, binding: int, piece: Piece) -> str:
        """Returns the text, in brackets if it binds less tightly than this."""
        return piece.text if piece.binding >= binding else self("()", piece.text)

    def _after_sign(self, piece: Piece) -> str:
        """Returns the text, in brackets if it is a sum or has a minus sign of its own."""
        return self._at_least(ATOM if piece.text.startswith(self("neg", "")) else PRODUCT, piece)
