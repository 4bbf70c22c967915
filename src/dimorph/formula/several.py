"""Several formulas in one text: an equation or a function for each."""

from collections.abc import Mapping

from dimorph.formula.export import excel, fortran, matlab
from dimorph.formula.export.code import SUFFIXES
from dimorph.formula.export.latex import name_in_latex
from dimorph.formula.export.names import MAX_NAME, Names, identifier
from dimorph.formula.formula import Formula
from dimorph.formula.text import quoted
from dimorph.formula.tidy import tidied

_ROOM = 6  # characters, for what makes a function's name distinct


def export_several(outputs: Mapping[str, Formula], language: str, name: str) -> str:
    """Writes a formula for each target. A function's name is `name` and then its target's."""
    language = str(language).lower()
    if language == "text":
        return "\n".join(f"{quoted(target)} = {formula}" for target, formula in outputs.items())
    if language == "latex":
        return " \\\\\n".join(
            f"{name_in_latex(target)} = {formula.export(language)}"
            for target, formula in outputs.items()
        )
    if language == "excel":  # pasted into row 2, they fill neighbouring cells
        sheet = list(dict.fromkeys(column for f in outputs.values() for column in f.arguments))
        return "\t".join(
            excel.to_excel(tidied(f.tree), f.variables, f.lookup, sheet) for f in outputs.values()
        )

    names = Names(name, (), ignore_case=True)
    arguments, sources = {}, []
    for k, (target, formula) in enumerate(outputs.items()):
        wanted = f"{name}_{identifier(target, k)}"[: MAX_NAME - _ROOM]
        # Beside T, the target T_min must not take the name of a helper of T's function.
        function = names.new(f"{wanted}_" if wanted.rpartition("_")[2] in SUFFIXES else wanted)
        arguments[function] = formula.arguments
        source = formula.export(language, function)
        # In Fortran, each function has a module of its own.
        sources.append(source.replace(f"module {fortran.MODULE}\n", f"module dimorph_{function}\n"))
    if language == "matlab":
        return matlab.as_one_file(name, arguments, sources)
    return ("\n\n" if language in ("python", "torch", "jax") else "\n").join(sources)
