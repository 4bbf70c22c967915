"""A formula in other languages, one a file."""

from __future__ import annotations

from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.export.c import to_c
from dimorph.formula.export.code import NO_GROUPS, Lookup
from dimorph.formula.export.excel import to_excel
from dimorph.formula.export.fortran import to_fortran
from dimorph.formula.export.julia import to_julia
from dimorph.formula.export.latex import to_latex
from dimorph.formula.export.matlab import to_matlab
from dimorph.formula.export.python import to_python
from dimorph.formula.export.trainable import to_jax, to_torch
from dimorph.formula.text import to_text
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import Node

_EXPRESSIONS = {"latex": to_latex, "excel": to_excel}
_FUNCTIONS = {
    "python": to_python,
    "c": to_c,
    "fortran": to_fortran,
    "torch": to_torch,
    "jax": to_jax,
    "julia": to_julia,
    "matlab": to_matlab,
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
        return _FUNCTIONS[key](tree, variables, name, lookup)
    raise InputError(f"cannot export to {language!r}; choose from {', '.join(LANGUAGES)}")
