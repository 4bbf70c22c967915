"""MathML, which browsers typeset with no script or font to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from dimorph.formula.export.typeset import Notation, typeset, typeset_definitions, typeset_names
from dimorph.formula.tree import ZERO, Node, call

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
    # Each part is typeset beside a zero, which gives it its operator and its parentheses.
    blank = "<mn>0</mn>"

    def after_zero(op: str, node: Node) -> str:
        return "<mspace/>" + typeset(call(op, ZERO, node), variables, _MATHML).removeprefix(blank)

    def parts(op: str | None, term: Node) -> list[str]:
        def write(node: Node) -> str:
            if op:
                return after_zero(op, node)
            text = typeset(node, variables, _MATHML)
            return _MATHML("()", text) if terms and node.op == "where" else text

        first, factors = _chain(term, "*")
        lead, tail = write(call("*", first, ZERO)), _MATHML("*", "", blank)
        if not factors or not lead.endswith(tail):  # a signed term is in parentheses as a whole
            return [write(term)]
        return [lead.removesuffix(tail), *(after_zero(*factor) for factor in factors)]

    first, terms = _chain(tree, "+", "-")
    pieces = [typeset_names([target], _MATHML)[0] + "<mo>=</mo><mspace/>", *parts(None, first)]
    pieces += [piece for term in terms for piece in parts(*term)]
    pieces += typeset_definitions(tree, _MATHML)
    return "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)


def _chain(tree: Node, *ops: str) -> tuple[Node, list[tuple[str, Node]]]:
    """The first operand of a sum or product, and each further one with its operator."""
    rest = []
    while tree.op in ops:
        rest.append((tree.op, tree.args[1]))
        tree = tree.args[0]
    return tree, rest[::-1]
