"""A formula in other languages, one a file."""

from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.export.c import C
from dimorph.formula.export.code import NO_GROUPS, Lookup
from dimorph.formula.export.excel import to_excel
from dimorph.formula.export.fortran import Fortran
from dimorph.formula.export.julia import Julia
from dimorph.formula.export.latex import to_latex
from dimorph.formula.export.matlab import Matlab
from dimorph.formula.export.python import Python
from dimorph.formula.export.trainable import Jax, Torch
from dimorph.formula.text import to_text
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import Node

_EXPRESSIONS = {"latex": to_latex, "excel": to_excel}
_FUNCTIONS = {
    "python": Python,
    "c": C,
    "fortran": Fortran,
    "torch": Torch,
    "jax": Jax,
    "julia": Julia,
    "matlab": Matlab,
}
LANGUAGES = ("text", *_EXPRESSIONS, *_FUNCTIONS)


def export(
    tree: Node, variables: Sequence[str], language: str, name: str, lookup: Lookup = NO_GROUPS
) -> str:
    key = str(language).lower()
    if key not in ("torch", "jax"):  # there each constant is a parameter, to be trained
        tree = tidied(tree)
    if key == "text":
        return to_text(tree, variables)
    if key in _EXPRESSIONS:
        return _EXPRESSIONS[key](tree, variables, lookup)
    if key in _FUNCTIONS:
        return _FUNCTIONS[key](name, variables, lookup).write(tree)
    raise InputError(f"cannot export to {language!r}; choose from {', '.join(LANGUAGES)}")
