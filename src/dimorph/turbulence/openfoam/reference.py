"""What a case should give: the mean velocity at points of its mesh, and quantities at its walls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dimorph.errors import InputError
from dimorph.io.table import Table
from dimorph.turbulence.flows import COORDINATES, Quantities
from dimorph.turbulence.tensors import Array

VELOCITY = ("U", "V", "W")
AT_WALLS = ("friction", "wall_pressure", "drag", "reattachment")
MEASURED = (*VELOCITY, *AT_WALLS)
QUANTITIES = (*COORDINATES, *MEASURED, "weight")
# The columns of each quantity among those that are measured
COLUMNS = {"velocity": [0, 1, 2]} | {name: [MEASURED.index(name)] for name in AT_WALLS}
PRESSURE = MEASURED.index("wall_pressure")
MAX_POINTS = 33_000  # in all cases together, so that a search can take every signed error


class Reference(NamedTuple):
    name: str
    points: Array  # (n, 3); 0 along an axis that is `absent`
    absent: tuple[bool, ...]
    values: Array  # a column for each of MEASURED; NaN where it is not given
    weights: Array | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, columns: Mapping[str, ArrayLike], name: str = "the points") -> Reference:
        """Returns the reference with these columns, which are named as in a file."""
        arrays = {key: np.ravel(columns[key]).astype(float) for key in QUANTITIES if key in columns}
        axes = [arrays[axis] for axis in COORDINATES if axis in arrays]
        if len(set(map(len, axes))) != 1 or not np.isfinite(axes).all():
            raise InputError("the points need some of x, y and z, all finite and of one length")

        def side_by_side(keys: Sequence[str], missing: float) -> Array:
            gap = np.full(len(axes[0]), missing)
            return np.column_stack([arrays.get(key, gap) for key in keys])

        absent = tuple(axis not in arrays for axis in COORDINATES)
        points = side_by_side(COORDINATES, 0.0)
        values = side_by_side(MEASURED, np.nan)
        return cls(name, points, absent, values, arrays.get("weight"))

    @property
    def given(self) -> np.ndarray:
        """Which of the values there are."""
        return np.isfinite(self.values)

    @property
    def quantities(self) -> list[str]:
        """The quantities that have a value somewhere."""
        return [name for name, columns in COLUMNS.items() if self.given[:, columns].any()]


def read_reference(table: Table, mapping: dict[str, str]) -> Reference:
    """Returns the reference in a table. A row needs its whole velocity, or a quantity at a wall."""
    if len(table.lines) > MAX_POINTS:
        raise table.error(f"a reference may have up to {MAX_POINTS:,} rows; thin it out")
    quantities = Quantities(table, mapping)
    found = {name: column for name in QUANTITIES if (column := quantities.column(name))}
    for names in (COORDINATES, MEASURED):
        if found.keys().isdisjoint(names):
            raise table.error(
                f"no column for any of {', '.join(names)}; name one with --map {names[0]}=COLUMN"
            )
    # A point and a weight must be there, and any other cell may be empty.
    values = {
        name: (table if name in MEASURED else quantities).numbers(column)
        for name, column in found.items()
    }
    # Both have a row for each such column of the table, and say which of its cells are filled.
    velocity = np.isfinite([values[name] for name in VELOCITY if name in found])
    at_wall = np.isfinite([values[name] for name in AT_WALLS if name in found])
    # `all` alone would hold for a table with no velocity at all.
    is_whole = (velocity.any(axis=0) & velocity.all(axis=0)) | at_wall.any(axis=0)
    quantities.refuse(np.logical_not(is_whole), "neither a whole velocity nor a quantity at a wall")
    if "weight" in values:
        quantities.refuse(values["weight"] <= 0, "a weight of zero or less")
    kept = {name: column[quantities.usable] for name, column in values.items()}
    reference = Reference.of(kept, table.source)
    for name in reference.quantities:
        if not np.nan_to_num(reference.values[:, COLUMNS[name]]).any():
            raise table.error(f"the {name} is zero in every row")
    return reference._replace(notes=quantities.notes + quantities.dropped)
