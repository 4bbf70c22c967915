"""Several formulas in one text: an equation or a function for each."""

import re
from collections.abc import Mapping

from dimorph.formula.export import excel, fortran, matlab
from dimorph.formula.export.code import MAX_NAME, Names, identifier
from dimorph.formula.export.latex import name_in_latex
from dimorph.formula.formula import Formula
from dimorph.formula.text import quoted

_HELPERS = "constants|groups?|max|min|same|sign|values"


def export_several(outputs: Mapping[str, Formula], language: str, name: str) -> str:
    """A function's name is `name` and then its target's."""
    language, names, functions = str(language).lower(), Names(name, (), ignore_case=True), []
    for k, target in enumerate(outputs):
        wanted = f"{name}_{identifier(target, k)}"[: MAX_NAME - 6]
        # Beside T, the target T_min must not take the name of a helper of T's function.
        functions.append(names.new(re.sub(rf"_({_HELPERS})$", r"_\1_", wanted)))
    sources = [
        output.export(language, f) for output, f in zip(outputs.values(), functions, strict=True)
    ]
    pairs = list(zip(outputs, sources, strict=True))
    if language == "text":
        return "\n".join(f"{quoted(target)} = {source}" for target, source in pairs)
    if language == "latex":
        return " \\\\\n".join(f"{name_in_latex(t)} = {source}" for t, source in pairs)
    if language == "excel":  # pasted into row 2, they fill neighbouring cells
        columns = list(dict.fromkeys(c for output in outputs.values() for c in output.arguments))
        return "\t".join(
            excel.moved(source, [columns.index(column) for column in output.arguments])
            for source, output in zip(sources, outputs.values(), strict=True)
        )
    if language == "fortran":
        module = re.compile(f"(?m)^((?:end )?module) {fortran.MODULE}$")
        sources = [
            module.sub(rf"\1 dimorph_{f}", s) for f, s in zip(functions, sources, strict=True)
        ]
    if language == "matlab":
        calls = dict(zip(functions, (output.arguments for output in outputs.values()), strict=True))
        return matlab.as_one_file(name, calls, sources)
    return ("\n\n" if language in ("python", "torch", "jax") else "\n").join(sources)
