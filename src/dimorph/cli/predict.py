"""`dimorph predict`: apply a saved formula to a table."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import say

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dimorph.data.model import Training
    from dimorph.data.table import Table
    from dimorph.formula.formula import Formula


def predict(
    model_file: common.ModelFile,
    file: common.TableFile,
    size: common.Size = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The columns for the model's variables, in its order."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .xlsx or .parquet file.")
    ] = None,
    sheet: common.Sheet = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    header: common.Header = None,
    encoding: common.Encoding = None,
) -> None:
    """Print a table with the formula's value added to each row."""
    import numpy as np

    from dimorph.data import writing
    from dimorph.data.files import check_outputs, write_atomically
    from dimorph.data.model_file import load_model
    from dimorph.data.table import ReadOptions, read_table

    check_outputs([out], [model_file, file])
    model = load_model(model_file)
    formula = model.entry(size).formula
    table = read_table(file, ReadOptions(sheet, separator, decimal, header, encoding))
    inputs = _inputs(table, model.training, formula, columns)
    complete = np.ones(len(table.lines), dtype=bool)
    for column in inputs.values():
        complete &= ~np.isnan(column)
    values = np.where(complete, formula(inputs), np.nan)

    name = f"{model.training.target}_predicted"
    while name in table.names:
        name += "_again"
    suffix = out.suffix.lower() if out else ".csv"
    binary = {".xlsx": writing.to_workbook, ".parquet": writing.to_parquet}.get(suffix)
    content = binary(table, name, values) if binary else writing.to_csv(table, name, values)
    if out is None:
        sys.stdout.write(str(content))
    else:
        write_atomically(out, content)
    say(*table.notes, *_remarks(table, model.training, inputs, complete, values))


def _inputs(
    table: Table, training: Training, formula: Formula, keys: list[str] | None
) -> dict[str, NDArray]:
    """The values of the variables that the formula uses. Other columns may be absent."""
    from dimorph.data.selection import find_columns, match_columns

    names = formula.used_variables
    if not keys:
        found = dict(zip(names, match_columns(table, training, names), strict=True))
    elif len(given := find_columns(table, keys, "--columns")) == len(training.variables):
        found = dict(zip(training.variables, given, strict=True))
    else:
        raise table.error(
            f"--columns gives {len(given)}, but the model's variables are "
            f"{', '.join(map(repr, training.variables))}"
        )
    if renamed := [
        f"{found[name].name!r} for {name!r}" for name in names if found[name].name != name
    ]:
        table.notes.append(f"Took column {', '.join(renamed)}.")
    return {name: table.numbers(found[name]) for name in names}


def _remarks(
    table: Table, training: Training, inputs: dict[str, NDArray], complete: NDArray, values: NDArray
) -> list[str]:
    import numpy as np

    from dimorph.data.grid import places

    outside, details = np.zeros(len(values), dtype=bool), []
    for name, (low, high) in zip(training.variables, training.ranges, strict=True):
        if name in inputs and (beyond := (inputs[name] < low) | (inputs[name] > high)).any():
            outside |= beyond
            details.append(f"  {beyond.sum():,} with {name} outside {low:.6g} to {high:.6g}")
    remarks = [f"Rows outside the training range: {outside.sum():,} of {len(values):,}.", *details]
    for rows, what in (
        (~complete, "Rows left empty, as an input is missing"),
        (complete & ~np.isfinite(values), "Rows where the formula has no finite value"),
    ):
        if rows.any():
            remarks.append(f"{what}: {rows.sum():,} ({places(table.unit, table.lines[rows])}).")
    return remarks
