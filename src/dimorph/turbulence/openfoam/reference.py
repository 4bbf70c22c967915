"""The mean velocity that a case should give, at points of its mesh."""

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
QUANTITIES = (*COORDINATES, *VELOCITY, "weight")
MAX_POINTS = 33_000  # in all cases together, so that a search can take every signed error


class Reference(NamedTuple):
    name: str
    points: Array  # (n, 3); 0 along an axis that is `absent`
    absent: tuple[bool, ...]
    velocity: Array  # (n, 3); NaN for a component that is not given
    weights: Array | None
    notes: Sequence[str] = ()

    @classmethod
    def at(cls, points: Mapping[str, ArrayLike]) -> Reference:
        """With no value yet, at points that are given by some of x, y and z."""
        axes = {
            axis: np.ravel(points[axis]).astype(float) for axis in COORDINATES if axis in points
        }
        if len(set(map(len, axes.values()))) != 1 or not np.isfinite([*axes.values()]).all():
            raise InputError("the points need some of x, y and z, all finite and of one length")
        places = _side_by_side(axes, COORDINATES, 0.0)
        absent = tuple(axis not in axes for axis in COORDINATES)
        return cls("the points", places, absent, np.full_like(places, np.nan), None)


def _side_by_side(values: Mapping[str, Array], names: Sequence[str], missing: float) -> Array:
    return np.column_stack(np.broadcast_arrays(*(values.get(name, missing) for name in names)))


def read_reference(table: Table, mapping: dict[str, str]) -> Reference:
    if len(table.lines) > MAX_POINTS:
        raise table.error(f"a reference may have up to {MAX_POINTS:,} rows; thin it out")
    quantities = Quantities(table, mapping)
    values = {
        name: quantities.numbers(column)
        for name in QUANTITIES
        if (column := quantities.column(name))
    }
    for names in (COORDINATES, VELOCITY):
        if values.keys().isdisjoint(names):
            raise table.error(
                f"no column for any of {', '.join(names)}; name one with --map {names[0]}=COLUMN"
            )
    if "weight" in values:
        quantities.refuse(values["weight"] <= 0, "a weight of zero or less")
    values = {name: column[quantities.usable] for name, column in values.items()}
    if not np.nan_to_num(velocity := _side_by_side(values, VELOCITY, np.nan)).any():
        raise table.error("the velocity is zero in every row")
    return Reference.at(values)._replace(
        name=table.source, velocity=velocity, weights=values.get("weight"), notes=quantities.remarks
    )
