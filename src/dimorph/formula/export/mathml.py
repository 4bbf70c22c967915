"""MathML, which browsers typeset with no script or font to fetch."""

import re
from collections.abc import Sequence
from html import escape

from dimorph.formula.export.typeset import Notation, typeset, typeset_definitions, typeset_names
from dimorph.formula.tree import Node

_BREAKS = ("<mo>+", "<mo>−", "<mo>⋅", "<mo>,")
_MATHML = Notation(
    forms={
        "number": "<mn>#1</mn>",
        "+": "#1<mo>+</mo>#2",
        "-": "#1<mo>−</mo>#2",
        "*": "#1<mo>⋅</mo>#2",
        "times": "#1<mo>×</mo>#2",
        "/": "<mfrac><mrow>#1</mrow><mrow>#2</mrow></mfrac>",
        "neg": '<mo form="prefix">−</mo>#1',
        "pow": "<msup><mrow>#1</mrow><mrow>#2</mrow></msup>",
        "sub": "<msub>#1#2</msub>",
        "plus": "<msup>#1<mo>+</mo></msup>",
        "sqrt": "<msqrt>#1</msqrt>",
        "cbrt": "<mroot><mrow>#1</mrow><mn>3</mn></mroot>",
        "abs": "<mrow><mo>|</mo>#1<mo>|</mo></mrow>",
        "floor": "<mrow><mo>⌊</mo>#1<mo>⌋</mo></mrow>",
        "<": "#1<mo>&lt;</mo>#2",
        "<=": "#1<mo>≤</mo>#2",
        ">=": "#1<mo>≥</mo>#2",
        ">": "#1<mo>&gt;</mo>#2",
        "[]": "<mrow><mo>[</mo>#1<mo>]</mo></mrow>",
        "cases": "<mrow><mo>{</mo><mtable>"
        '<mtr><mtd>#2</mtd><mtd><mtext>if</mtext><mspace width="0.3em"/>#1</mtd></mtr>'
        "<mtr><mtd>#3</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>",
        "()": "<mrow><mo>(</mo>#1<mo>)</mo></mrow>",
        ",": "#1<mo>,</mo>#2",
        "where": '<mo>,</mo><mspace width="1em"/>#1<mo>=</mo>#2',
        "call": "<mi>#1</mi>#2",
    },
    letter=lambda letter: f"<mi>{letter}</mi>",
    word=lambda text: f"<mtext>{escape(text)}</mtext>",
)


def to_mathml(tree: Node, variables: Sequence[str], target: str) -> str:
    """An equation with one <math> for each term and factor, so that a line can break there."""
    right = typeset(tree, variables, _MATHML) + "".join(typeset_definitions(tree, _MATHML))
    pieces, depth = [typeset_names([target], _MATHML)[0] + "<mo>=</mo><mspace/>", ""], 0
    for tag in re.findall("<[^<]*", right):  # each with the text that follows it
        if depth == 0 and tag in _BREAKS:
            pieces.append("<mspace/>")  # which keeps the space before an operator
        pieces[-1] += tag
        depth += -1 if tag.startswith("</") else not tag.endswith("/>")
    return "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)
