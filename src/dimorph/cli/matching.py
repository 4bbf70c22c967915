"""Finds the columns that a model was fitted on in another table."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError, in_quotes
from dimorph.formula.grouped import BLANK
from dimorph.io.columns import Column, clean_name, labels_of
from dimorph.io.summaries import summary_rows
from dimorph.io.table import Table
from dimorph.model.model import Training

_LONGEST_SYMBOL = 2  # characters; in another case it may be another quantity, such as t for T


def match_columns(table: Table, training: Training, names: Sequence[str]) -> list[Column]:
    """Returns the table's columns for these names of a model."""
    if not table.named:
        return _by_position(table, training, names)
    fitted = {clean_name(name) for name in (*training.variables, training.target)}
    fitted.update(training.source.get("columns", ()), training.source.get("inputs", ()))
    columns = {column.name: column for column in table.columns}
    # A name that the table lacks may be there in another case. That counts if it is unambiguous.
    recased = [
        (name, column)
        for name in fitted - set(columns)
        for column in table.columns
        if column.name not in fitted and column.name.casefold() == name.casefold()
    ]
    are_one_to_one = len({name.casefold() for name, _ in recased}) == len(recased)
    is_lone_symbol = len(recased) == 1 and len(recased[0][0]) <= _LONGEST_SYMBOL
    if are_one_to_one and not is_lone_symbol:
        columns.update(recased)
    for name in names:
        if clean_name(name) not in columns:
            raise table.error(
                f"the model needs a column {name!r}, and it has {in_quotes(table.names)}; rename "
                "one, or give predict the model's columns in order with --columns"
            )
    return [columns[clean_name(name)] for name in names]


def _by_position(table: Table, training: Training, names: Sequence[str]) -> list[Column]:
    """Takes a table with no header to hold the variables alone, or all that the fit's had."""
    if training.named:
        raise table.error(
            f"it has no header, and the model needs {in_quotes(names)}; add one, or give predict "
            "their positions with --columns"
        )
    as_fitted = training.source.get("columns") or [*training.variables, training.target]
    for layout in (training.variables, as_fitted):
        if len(layout) == len(table.columns) and set(names) <= set(layout):
            return [table.columns[layout.index(name)] for name in names]
    raise table.error(
        f"it has no header, and its {len(table.columns)} columns are not laid out as the model's "
        f"were; give predict the positions of {in_quotes(training.variables)} with --columns"
    )


def labels_in(
    table: Table, training: Training, known: Mapping[str, Collection[str]]
) -> dict[str, NDArray]:
    """Reads those group columns that the table has. `known` are each one's labels in the fit."""
    labels = {}
    for name, fitted in known.items():
        with suppress(InputError):
            (column,) = match_columns(table, training, [name])
            labels[name] = found = labels_of(column, fitted)
            if set(found) - {BLANK, *fitted}:  # a new label may be a total's, which has no group
                rows = summary_rows(table.columns, table.lines, np.arange(len(found)))
                found[[row for row in rows if found[row] not in fitted]] = BLANK
    return labels
