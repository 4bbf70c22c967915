"""`dimorph predict`: apply a saved formula to a table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import say
from dimorph.errors import InputError

# The options that have no meaning for a kind of model, with the reason.
_REFUSED = {
    "dynamics": ("suggest map", "a simulation follows from its start alone"),
    "closure": ("interval suggest columns", "a closure is limited, and its columns go by --map"),
    "classifier": ("interval map", "a classifier gives probabilities, and takes --columns"),
    "table": ("map", "only a closure's columns go by --map, and any other's by --columns"),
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
    is_simulation = result.system and target is None
    given = {"interval": interval, "suggest": suggest, "columns": columns, "map": mapping}
    refused, reason = _REFUSED.get(
        "table" if result.system and target else result.kind, _REFUSED["table"]
    )
    for option in refused.split():
        if given[option] is not None:
            raise InputError(f"this model takes no --{option}: {reason}")
    if is_simulation and (columns or size is not None):
        raise InputError("a simulation takes neither --columns nor --size")
    if suggest is not None and others:
        raise InputError("--suggest needs --target, since the model has several formulas")
    if size is not None and (interval, suggest) != (None, None):
        raise InputError("--interval and --suggest do not go with --size")

    if invert and (others or result.kind != "table" or columns or size or suggest):
        raise InputError(
            "--invert takes one target of a table, and no --columns, --size or --suggest"
        )

    if openfoam:
        from dimorph.cli.closure_loop import read_pairs, show_scores

        if out:
            raise InputError("--out does not go with --openfoam, which prints scores")
        show_scores(
            Closure.of(model, size),
            read_pairs([file], [openfoam], reading.options(), mapping or ()),
        )
        return
    table, added = read_table(file, reading.options(every_row=True)), {}
    if result.system and is_simulation:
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
