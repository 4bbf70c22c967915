"""`dimorph export`: a saved formula in another language."""

from pathlib import Path
from typing import Annotated

from dimorph.cli.common import Force, ModelFile, Size, Target, option, say
from dimorph.errors import InputError

_SUFFIXES = {
    ".tex": "latex", ".py": "python", ".c": "c", ".h": "c", ".f90": "fortran", ".jl": "julia",
    ".m": "matlab",
}  # fmt: skip


def export(
    model_file: ModelFile,
    to: Annotated[
        str | None,
        option(
            "LANGUAGE",
            "text, latex, excel, python, c, fortran, torch, jax, julia or matlab; "
            "openfoam for a closure. Default: by --out's suffix, or text.",
        ),
    ] = None,
    size: Size = None,
    group: Annotated[
        list[str] | None, option("LABEL", "One group's formula: treated, or state=treated.")
    ] = None,
    target: Target = None,
    name: Annotated[
        str | None, option(None, "The function's name: formula, or a MATLAB file's own.")
    ] = None,
    out: Annotated[Path | None, option("FILE", "The file, or OpenFOAM's folder.")] = None,
    force: Force = False,
) -> None:
    """Print the formula as code, LaTeX or a spreadsheet formula, with every digit."""
    from dimorph.formula.export.excel import cell_legend
    from dimorph.formula.several import export_several
    from dimorph.io.overwriting import check_outputs, write_output
    from dimorph.turbulence.model import STANDARD, Closure, load_or_standard

    models = load_or_standard(model_file).by_name(target)
    model, *others = models.values()
    language = (to or _SUFFIXES.get(out.suffix.lower() if out else "", "text")).lower()
    if language == "openfoam":
        from dimorph.turbulence.openfoam.export import NAME, instructions, write_library

        closure = Closure.of(model, size)
        if out is None:
            raise InputError("--to openfoam writes a folder: name one with --out")
        write_library(closure, out, name or NAME, force)
        say(f"Wrote the model to {out}.")
        print(instructions(closure, name or NAME), end="")
        if closure.reach is None and closure not in STANDARD.values():
            say("Warning: this closure has no limits, so a solver may not survive it.")
        return

    chosen_group = _group(group, model.training.groups) if group else None
    formulas = {key: each.formula(size, chosen_group) for key, each in models.items()}
    if name is None:  # MATLAB calls a function by its file's name
        name = out.stem if out and language == "matlab" else "formula"
    if others:
        text = export_several(formulas, language, name)
    elif model.kind == "closure":
        text = Closure.of(model, size).export(language, name)
    else:
        text = model.formula(size, chosen_group).export(language, name)
    kind = f"an export of {name!r}"
    check_outputs([(out, kind)], [model_file], force)
    text = text.rstrip("\n")
    if out:
        write_output(out, f"{text}\n", kind)
    else:
        print(text)
    if model.kind == "basis":
        say(f"{', '.join(model.training.basis)} stand for one component of each basis element.")
    if language == "excel":
        # A dict keeps each column once, in order.
        columns = {column: None for formula in formulas.values() for column in formula.arguments}
        say(f"The formula expects {cell_legend(list(columns))}.")


def _group(items: list[str], columns: tuple[str, ...]) -> dict[str, str] | str:
    """Reads --group as labels by column, or as one label, which may hold an equals sign."""
    # The label is what follows "COLUMN=", for each item that starts with a group column's name.
    given = {c: item[len(c) + 1 :] for item in items for c in columns if item.startswith(f"{c}=")}
    if len(given) == len(items):
        return given
    if len(items) > 1:
        raise InputError("give --group as COLUMN=LABEL, once for each of the model's group columns")
    return items[0]
