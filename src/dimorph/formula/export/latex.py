"""LaTeX for math mode. It needs no package."""

from collections.abc import Sequence

from dimorph.formula.export.code import NO_GROUPS, Lookup, greek_name
from dimorph.formula.export.typeset import GREEK, Notation, typeset, typeset_definitions
from dimorph.formula.tree import Node, exact, variable

_ESCAPES = {
    **{character: "\\" + character for character in " #$%&_{}"},
    **{character: f"{{{character}}}" for character in "+-*<>=,:;!"},  # no operator spacing
    **{"\\": r"\backslash{}", "^": r"{\wedge}", "~": r"{\sim}", "'": "{}'", "·": r"{\cdot}"},
    **{"°": r"{}^{\circ}", "²": "{}^{2}", "³": "{}^{3}"},
}


def _character(character: str) -> str:
    if greek_name(character) in GREEK:
        return f"{{\\{greek_name(character)}}}"
    if not character.isprintable():
        return r"\ "
    if not character.isascii() and character not in _ESCAPES:
        return rf"\mbox{{{character}}}"  # math mode has no accents
    return _ESCAPES.get(character, character)


_LATEX = Notation(
    forms={
        "number": "#1",
        "+": "#1 + #2",
        "-": "#1 - #2",
        "*": r"#1 \cdot #2",
        "times": r"#1 \times #2",
        "/": r"\frac{#1}{#2}",
        "neg": "-#1",
        "pow": "{#1}^{#2}",
        "sub": "#1_{#2}",
        "plus": "#1^{+}",
        "sqrt": r"\sqrt{#1}",
        "cbrt": r"\sqrt[3]{#1}",
        "abs": r"\left|#1\right|",
        "floor": r"\left\lfloor #1\right\rfloor ",
        "<": "#1 < #2",
        "<=": r"#1 \leq #2",
        ">=": r"#1 \geq #2",
        ">": "#1 > #2",
        "[]": r"\left[#1\right]",
        "cases": r"\left\{\begin{array}{ll} #2 & \mathrm{if}\ #1 \\ {#3} & \mathrm{otherwise} "
        r"\end{array}\right.",
        "()": r"\left(#1\right)",
        ",": "#1, #2",
        "where": r", \quad #1 = #2",
        "call": "\\#1#2",
    },
    letter=lambda letter: letter if letter.isascii() else f"\\{greek_name(letter)}",
    word=lambda text: rf"\mathrm{{{''.join(map(_character, text))}}}",
)


text_in_latex = _LATEX.word


def name_in_latex(name: str) -> str:
    return typeset(variable(0), [name], _LATEX)


def to_latex(tree: Node, variables: Sequence[str], lookup: Lookup = NO_GROUPS) -> str:
    symbols = [*variables, *lookup.names]
    parts = [typeset(tree, symbols, _LATEX), *typeset_definitions(tree, _LATEX)]
    for k, values in enumerate(lookup.values, len(variables)):
        cases = r" \\ ".join(
            f"{typeset(exact(value), (), _LATEX)} & {_LATEX.word(', '.join(labels))}"
            for value, labels in zip(values, lookup.labels, strict=True)
        )
        table = rf"\left\{{\begin{{array}}{{ll}} {cases} \end{{array}}\right."
        parts.append(_LATEX("where", typeset(variable(k), symbols, _LATEX), table))
    return "".join(parts)
