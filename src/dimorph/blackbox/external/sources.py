"""A candidate's formulas as the file that the solver reads or compiles."""

import re
from collections.abc import Mapping
from typing import Literal

from dimorph.blackbox.definition import MAX_NODES
from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.export.fortran import MODULE
from dimorph.formula.formula import Formula
from dimorph.formula.text import to_text

Language = Literal["fortran", "c", "python", "text"]
SUFFIXES = {
    **dict.fromkeys((".f90", ".f95", ".f03", ".f08"), "fortran"),
    **dict.fromkeys((".c", ".h", ".cc", ".cpp", ".cxx", ".hpp"), "c"),
    ".py": "python",
    ".txt": "text",
}
ALL = "formulas"  # the mark that stands for every output
_MARK = re.compile(rb"\{\{ *(.*?) *\}\}")  # {{name}}, with any spaces around the name


def _expression(formula: Formula) -> str:
    """Returns a formula's text with the user's operators written out, as no solver knows them."""
    return to_text(expanded(formula.tree, MAX_NODES), formula.variables)


def definitions(formulas: Mapping[str, Formula], language: str) -> str:
    """Returns a function for each output, under its name. As text, it is a line for each."""
    if language == "text":
        return "".join(f"{name} = {_expression(formula)}\n" for name, formula in formulas.items())
    parts = [formula.export(language, name) for name, formula in formulas.items()]
    if language == "fortran" and len(parts) > 1:  # one module passes on all the others
        if len({name.lower() for name in formulas}) < len(parts):
            raise InputError("Fortran takes names that differ only in case for the same")
        parts = [
            # Each output's module gets a number, on its first line and on its last.
            re.sub(rf"(?m)^((end )?module {MODULE})$", rf"\1_{k}", part)
            for k, part in enumerate(parts, 1)
        ]
        uses = "".join(f"  use {MODULE}_{k + 1}\n" for k in range(len(parts)))
        parts.append(f"module {MODULE}\n{uses}  implicit none\nend module {MODULE}\n")
    return "\n".join(parts)


def marks(form: bytes) -> set[str]:
    """Returns the names that stand in double braces."""
    return {name.decode(errors="replace") for name in _MARK.findall(form)}


def fill(form: bytes | None, formulas: Mapping[str, Formula], language: str) -> bytes:
    """Returns the template's file with its marks replaced or, with none, the definitions alone."""
    whole = definitions(formulas, language).encode()
    if form is None:
        return whole
    values = {name.encode(): _expression(formula).encode() for name, formula in formulas.items()}
    values.setdefault(ALL.encode(), whole)
    return _MARK.sub(lambda mark: values.get(mark[1], mark[0]), form)  # an unknown mark stays
