"""A formula in other languages, one a file."""

from collections.abc import Sequence

from dimorph.errors import InputError
from dimorph.formula.export.c import C
from dimorph.formula.export.code import Lookup
from dimorph.formula.export.excel import to_excel
from dimorph.formula.export.fortran import Fortran
from dimorph.formula.export.julia import Julia
from dimorph.formula.export.latex import to_latex
from dimorph.formula.export.matlab import Matlab
from dimorph.formula.export.python import Python
from dimorph.formula.export.trainable import Jax, Torch
from dimorph.formula.tidy import tidied
from dimorph.formula.tree import Node

_EXPRESSIONS = {"latex": to_latex, "excel": to_excel}
_FUNCTIONS: dict = {
    kind.__name__.lower(): kind for kind in (Python, C, Fortran, Torch, Jax, Julia, Matlab)
}
LANGUAGES = ("text", *_EXPRESSIONS, *_FUNCTIONS)


def export(tree: Node, variables: Sequence[str], language: str, name: str, lookup: Lookup) -> str:
    """In any language but text."""
    if (key := str(language).lower()) in _EXPRESSIONS:
        return _EXPRESSIONS[key](tidied(tree), variables, lookup)
    if key in _FUNCTIONS:
        return _FUNCTIONS[key](name, variables, lookup).write(tidied(tree))
    raise InputError(f"cannot export to {language!r}; choose from {', '.join(LANGUAGES)}")
