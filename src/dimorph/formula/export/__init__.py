"""A formula in other languages, one a file."""

from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.export.c import C
from dimorph.formula.export.excel import to_excel
from dimorph.formula.export.fortran import Fortran
from dimorph.formula.export.julia import Julia
from dimorph.formula.export.latex import to_latex
from dimorph.formula.export.matlab import Matlab
from dimorph.formula.export.python import Python
from dimorph.formula.export.trainable import Jax, Torch
from dimorph.formula.grouped import Lookup
from dimorph.formula.tree import Node

_EXPRESSIONS: dict = {"latex": to_latex, "excel": to_excel}
_FUNCTIONS: dict = {
    kind.__name__.lower(): kind for kind in (Python, C, Fortran, Torch, Jax, Julia, Matlab)
}
LANGUAGES = ("text", *_EXPRESSIONS, *_FUNCTIONS)


def export(tree: Node, variables: Sequence[str], language: str, name: str, lookup: Lookup) -> str:
    """Writes a tree in any language but text."""
    if language in _EXPRESSIONS:
        return _EXPRESSIONS[language](tree, variables, lookup)
    if language in _FUNCTIONS:
        return _FUNCTIONS[language](name, variables, lookup).write(tree)
    raise InputError(f"cannot export to {language!r}; choose from {', '.join(LANGUAGES)}")
