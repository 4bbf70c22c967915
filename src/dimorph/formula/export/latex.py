"""LaTeX for math mode. It needs no package."""

from collections.abc import Sequence

from dimorph.formula.export.names import greek_name
from dimorph.formula.export.typeset import GREEK, Notation
from dimorph.formula.grouped import Lookup
from dimorph.formula.tree import Node

_ESCAPES = {"\\": r"\backslash{}", "^": r"{\wedge}", "~": r"{\sim}", "'": "{}'", "·": r"{\cdot}"}
_ESCAPES |= {"°": r"{}^{\circ}", "²": "{}^{2}", "³": "{}^{3}"}
_ESCAPES |= {character: "\\" + character for character in " #$%&_{}"}
_ESCAPES |= {character: f"{{{character}}}" for character in "+-*<>=,:;!"}  # no operator spacing


def _character(character: str) -> str:
    """Returns a character so that LaTeX prints it, and takes it for no command."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    if greek_name(character) in GREEK:
        return f"{{\\{greek_name(character)}}}"
    if not character.isprintable():
        return r"\ "
    return character if character.isascii() else rf"\mbox{{{character}}}"  # math has no accents


def text_in_latex(text: str) -> str:
    """Typesets any text, upright."""
    return rf"\mathrm{{{''.join(map(_character, text))}}}"


_LATEX = Notation(
    forms={
        "number": "%s",
        "+": "%s + %s",
        "-": "%s - %s",
        "*": r"%s \cdot %s",
        "times": r"%s \times %s",
        "/": r"\frac{%s}{%s}",
        "neg": "-%s",
        "pow": "{%s}^{%s}",
        "sub": "%s_{%s}",
        "plus": "%s^{+}",
        "sqrt": r"\sqrt{%s}",
        "cbrt": r"\sqrt[3]{%s}",
        "abs": r"\left|%s\right|",
        "floor": r"\left\lfloor %s\right\rfloor ",
        "<": "%s < %s",
        "<=": r"%s \leq %s",
        ">=": r"%s \geq %s",
        ">": "%s > %s",
        "[": r"\left[",
        "]": r"\right]",
        "where": r"\left\{\begin{array}{ll} %s & \mathrm{if}\ %s \\ {%s} & \mathrm{otherwise} "
        r"\end{array}\right.",
        "()": r"\left(%s\right)",
        ",": ", ",
        "with": r", \quad %s = %s",
        "call": "\\%s",
    },
    letter=lambda letter: letter if letter.isascii() else f"\\{greek_name(letter)}",
    word=text_in_latex,
)
name_in_latex = _LATEX.symbol


def to_latex(tree: Node, variables: Sequence[str], lookup: Lookup) -> str:
    """Typesets the formula, and after it the values of each constant that differs by group."""
    names = [*variables, *lookup.names]
    text = _LATEX.formula(tree, names)
    for symbol, values in zip(_LATEX.symbols(names)[len(variables) :], lookup.values, strict=True):
        cases = r" \\ ".join(
            f"{_LATEX.number(value).text} & {text_in_latex(', '.join(labels))}"
            for value, labels in zip(values, lookup.labels, strict=True)
        )
        table = rf"\left\{{\begin{{array}}{{ll}} {cases} \end{{array}}\right."
        text += _LATEX("with", symbol, table)
    return text
