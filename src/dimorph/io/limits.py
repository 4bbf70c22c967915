"""Readings that are only limits, such as <0.01 below detection or >5448 for a run-out."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.io import cells
from dimorph.io.columns import Column


def with_limits(column: Column) -> tuple[Column, NDArray[np.int8]]:
    """The column with each limit as its value; and 1 where the truth is above, -1 where below."""
    sides = np.zeros(len(column.values), np.int8)
    if not len(column.stray):
        return column, sides
    text = column.text.take(column.stray)
    side = cells.matching(text, r"^\s*[>≥]").astype(int) - cells.matching(text, r"^\s*[<≤]")
    bare = pc.replace_substring_regex(text, r"^\s*[<>≤≥]=?", "")
    if column.affix:
        bare = pc.replace_substring(bare, column.affix, "")
    limits = cells.to_numbers(bare.combine_chunks(), column.decimal)[0].to_numpy(False)
    is_limit = (side != 0) & np.isfinite(limits)
    values, rows = column.values.copy(), column.stray[is_limit]
    values[rows], sides[rows] = limits[is_limit], side[is_limit]
    return column._replace(values=values, stray=column.stray[~is_limit]), sides
