"""`dimorph predict`: apply a saved formula to a table."""

from pathlib import Path
from typing import Annotated

from dimorph.cli import common
from dimorph.cli.common import option, say
from dimorph.errors import InputError

# For a kind of model or an option: the options that have no meaning with it, and the reason.
_REFUSED = {
    "dynamics": ("suggest map columns size invert", "a simulation follows from its start alone"),
    "closure": ("interval suggest columns invert", "a closure is limited, and takes --map"),
    "classifier": ("interval map invert", "a classifier gives probabilities, and takes --columns"),
    "table": ("map", "only a closure's columns go by --map, and any other's by --columns"),
    "basis": ("map invert", "a basis model gives a component, and takes --columns"),
    "several": ("suggest invert", "the model has several formulas, so name one with --target"),
    "size": ("interval suggest invert", "the formulas of --size are saved without bands"),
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
        option(
            "LEVEL",
            "Add TARGET_low and TARGET_high, which hold a new reading with this "
            "probability, such as 0.9.",
        ),
    ] = None,
    suggest: Annotated[
        int | None, option("N", "Rank the N rows most worth measuring next.")
    ] = None,
    invert: Annotated[
        bool,
        option(
            None,
            "Read an input off the curve, from the target's column, with a 95% interval or "
            "that of --interval. Of several inputs, it is the one that the file lacks.",
            "--invert",
        ),
    ] = False,
    columns: Annotated[
        list[str] | None, option("LIST", "The columns for the model's variables, in its order.")
    ] = None,
    mapping: common.Mapping = None,
    openfoam: Annotated[
        Path | None, option("CASE", "Score a closure in this case, against the table.")
    ] = None,
    out: Annotated[Path | None, option("FILE", "Write a .csv, .xlsx or .parquet file.")] = None,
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
    models = result.by_name(target).values()
    model, *others = models
    system = None if target else result.system  # one rate alone is a formula like any other
    options = {
        "size": size,
        "interval": interval,
        "suggest": suggest,
        "invert": invert or None,
        "columns": columns,
        "map": mapping,
        "openfoam": openfoam,
        "out": out,
    }
    given = [name for name, value in options.items() if value is not None]
    kind = "table" if result.system and target else result.kind
    for circumstance in (kind, "several" if others else "", *given):
        refused, reason = _REFUSED.get(circumstance, ("", ""))
        for name in given:
            if name in refused.split():
                raise InputError(f"--{name} cannot be used here: {reason}")

    if openfoam:
        from dimorph.cli.closure_loop import read_pairs, show_scores

        pairs = read_pairs([file], [openfoam], reading.options(), mapping or ())
        show_scores(Closure.of(model, size), pairs)
        return
    table = read_table(file, reading.options(every_row=True))
    added = {}
    if system:
        added = predictions.of_system(table, system, model.training, interval)
    elif invert:
        added = predictions.inverted(table, model, 0.95 if interval is None else interval)
    elif kind == "closure":
        added = predictions.of_closure(table, model, size, mapping or [])
    else:
        for model in models:
            added |= predictions.of_formula(table, model, size, columns, interval, suggest)
    if result.classes and target is None:
        added = predictions.classified(added, result.classes)
    # The table may hold an earlier prediction, whose columns keep their names.
    while any(name in table.names for name in added):
        added = {f"{name}_again": column for name, column in added.items()}
    content = write(table, added)
    if out:
        write_output(out, content, PREDICTION)
    else:
        print(content, end="")
    say(*dict.fromkeys(table.notes))  # each note once
