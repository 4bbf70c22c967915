"""MathML, which browsers typeset with no script or font to fetch."""

import re
from collections.abc import Sequence
from html import escape

from dimorph.formula.export.typeset import Notation
from dimorph.formula.tree import Node

_BREAKS = ("<mo>+", "<mo>−", "<mo>⋅", "<mo>,")
_MATHML = Notation(
    forms={
        "number": "<mn>%s</mn>",
        "+": "%s<mo>+</mo>%s",
        "-": "%s<mo>−</mo>%s",
        "*": "%s<mo>⋅</mo>%s",
        "times": "%s<mo>×</mo>%s",
        "/": "<mfrac><mrow>%s</mrow><mrow>%s</mrow></mfrac>",
        "neg": '<mo form="prefix">−</mo>%s',
        "pow": "<msup><mrow>%s</mrow><mrow>%s</mrow></msup>",
        "sub": "<msub>%s%s</msub>",
        "plus": "<msup>%s<mo>+</mo></msup>",
        "sqrt": "<msqrt>%s</msqrt>",
        "cbrt": "<mroot><mrow>%s</mrow><mn>3</mn></mroot>",
        "abs": "<mrow><mo>|</mo>%s<mo>|</mo></mrow>",
        "floor": "<mrow><mo>⌊</mo>%s<mo>⌋</mo></mrow>",
        "<": "%s<mo>&lt;</mo>%s",
        "<=": "%s<mo>≤</mo>%s",
        ">=": "%s<mo>≥</mo>%s",
        ">": "%s<mo>&gt;</mo>%s",
        "[": "<mrow><mo>[</mo>",
        "]": "<mo>]</mo></mrow>",
        "where": "<mrow><mo>{</mo><mtable>"
        '<mtr><mtd>%s</mtd><mtd><mtext>if</mtext><mspace width="0.3em"/>%s</mtd></mtr>'
        "<mtr><mtd>%s</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>",
        "()": "<mrow><mo>(</mo>%s<mo>)</mo></mrow>",
        ",": "<mo>,</mo>",
        "with": '<mo>,</mo><mspace width="1em"/>%s<mo>=</mo>%s',
        "call": "<mi>%s</mi>",
    },
    letter=lambda letter: f"<mi>{letter}</mi>",
    word=lambda text: f"<mtext>{escape(text)}</mtext>",
)


def to_mathml(tree: Node, variables: Sequence[str], target: str) -> str:
    """Typesets an equation with one <math> for each term and factor, where a line can break."""
    pieces = [_MATHML.symbol(target) + "<mo>=</mo><mspace/>", ""]
    depth = 0  # the count of open tags: only an operator outside all of them starts a new piece
    for tag in re.findall("<[^<]*", _MATHML.formula(tree, variables)):  # with the text after it
        if depth == 0 and tag in _BREAKS:
            pieces.append("<mspace/>")  # which keeps the space before an operator
        pieces[-1] += tag
        if not tag.endswith("/>"):
            depth += -1 if tag.startswith("</") else 1
    return "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)
