"""MathML, which browsers typeset with no script or font to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from dimorph.formula.export.typeset import Notation, typeset, typeset_names
from dimorph.formula.tree import Node, call, constant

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
        "()": "<mrow><mo>(</mo>#1<mo>)</mo></mrow>",
        ",": "#1<mo>,</mo>#2",
        "call": "<mi>#1</mi>#2",
    },
    letter=lambda letter: f"<mi>{letter}</mi>",
    word=lambda text: f"<mtext>{escape(text)}</mtext>",
)


def to_mathml(tree: Node, variables: Sequence[str], target: str) -> str:
    """An equation with one <math> for each term of a sum, so that a line can break between them."""
    terms = []
    while tree.op in ("+", "-"):
        # Typeset after a zero, a term gets its sign and the parentheses that it needs.
        term = typeset(call(tree.op, constant(0), tree.args[1]), variables, _MATHML)
        terms.append("<mspace/>" + term.removeprefix("<mn>0</mn>"))
        tree = tree.args[0]
    left = typeset_names([target], _MATHML)[0] + "<mo>=</mo><mspace/>"
    parts = [left, typeset(tree, variables, _MATHML), *reversed(terms)]
    return "<wbr>".join(f'<math displaystyle="true">{part}</math>' for part in parts)
