"""`dimorph predict`: apply a saved formula to a table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import say
from dimorph.errors import InputError

# For a kind of model or an option: the options that have no meaning with it, and the reason.
_REFUSED = {
    "dynamics": ("suggest map columns size invert", "a simulation follows from its start alone"),
    "closure": ("interval suggest columns invert", "a closure is limited, and takes --map"),
    "classifier": ("interval map invert", "a classifier gives probabilities, and takes --columns"),
    "table": ("map", "only a closure's columns go by --map, and any other's by --columns"),
    "basis": ("map invert", "a basis model gives a component, and takes --columns"),
    "several": ("suggest invert", "the model has several formulas, so name one with --target"),
    "size": (
        "interval suggest invert",
        "the formulas of --size are saved without bands",
    ),
    "invert": ("columns suggest", "--invert takes its columns by name, and suggests no rows"),
    "openfoam": ("out", "--openfoam prints scores"),
}


def predict(
    model_file: common.ModelFile,
    file: common.TableFile,
    size: common.Size = None,
    target: common.Target = None,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="LEVEL",
            help="Add TARGET_low and TARGET_high, which hold a new reading with this "
            "probability, such as 0.9.",
        ),
    ] = None,
    suggest: Annotated[
        int | None, typer.Option(metavar="N", help="Rank the N rows most worth measuring next.")
    ] = None,
    invert: Annotated[
        bool,
        typer.Option(
            "--invert",
            help="Read an input off the curve, from the target's column, with a 95% interval or "
            "that of --interval. Of several inputs, it is the one that the file lacks.",
        ),
    ] = False,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The columns for the model's variables, in its order."),
    ] = None,
    mapping: common.Mapping = None,
    openfoam: Annotated[
        Path | None,
        typer.Option(metavar="CASE", help="Score a closure in this case, against the table."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .xlsx or .parquet file.")
    ] = None,
    force: common.Force = False,
    *,
    reading: common.ReadFlags,
) -> None:
    """Print a table with the formula's value added to each row, or with a system's simulation.

    Every row stays, in order. One with a missing input gets an empty prediction. Columns are
    matched by name, and only those that the formula uses must be there.
    """
    from dimorph.cli import predictions
    from dimorph.io.overwriting import PREDICTION, check_outputs, write_output
    from dimorph.io.table import read_table
    from dimorph.io.writing import writer_for
    from dimorph.turbulence.model import Closure, load_or_standard

    check_outputs([(out, PREDICTION)], [model_file, file], force)
    write = writer_for(out)
    result = load_or_standard(model_file)
    model, *others = models = [*result.by_name(target).values()]
    kind = "table" if result.system and target else result.kind
    options: dict[str, object] = {
        "size": size,
        "interval": interval,
        "suggest": suggest,
        "invert": invert or None,
    }
    options |= {"columns": columns, "map": mapping, "openfoam": openfoam, "out": out}
    given = [option for option, value in options.items() if value is not None]
    for case in (kind, "several" if others else "", *given):
        refused, reason = _REFUSED.get(case, ("", ""))
        if clash := [option for option in given if option in refused.split()]:
            raise InputError(f"--{clash[0]} cannot be used here: {reason}")

    if openfoam:
        from dimorph.cli.closure_loop import read_pairs, show_scores

        pairs = read_pairs([file], [openfoam], reading.options(), mapping or ())
        show_scores(Closure.of(model, size), pairs)
        return
    table, added = read_table(file, reading.options(every_row=True)), {}
    if result.system and not target:
        added = predictions.of_system(table, result.system, model.training, interval)
    elif invert:
        added = predictions.inverted(table, model, 0.95 if interval is None else interval)
    elif result.kind == "closure":
        added = predictions.of_closure(table, model, size, mapping or [])
    else:
        for model in models:
            added |= predictions.of_formula(table, model, size, columns, interval, suggest)
    if result.classes and target is None:
        added = predictions.classified(added, result.classes)
    while any(name in table.names for name in added):
        added = {f"{name}_again": column for name, column in added.items()}
    if out is None:
        sys.stdout.write(write(table, added))
    else:
        write_output(out, write(table, added), PREDICTION)
    say(*dict.fromkeys(table.notes))
