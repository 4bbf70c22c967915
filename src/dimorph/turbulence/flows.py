"""From a table to a flow: its velocity gradients, time scales, Reynolds stresses and features."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.linalg import trace

from dimorph.errors import InputError
from dimorph.io.columns import Column, clean_name
from dimorph.io.grid import counted, places
from dimorph.io.selection import find_column
from dimorph.io.table import Table
from dimorph.model.model import Training
from dimorph.turbulence.tensors import ATTACHED, C_MU, SHIELD, Array, anisotropy

GRADIENT = tuple(f"d{velocity}d{axis}" for velocity in "UVW" for axis in "xyz")
STRESSES = {"uu": (0, 0), "uv": (0, 1), "uw": (0, 2), "vv": (1, 1), "vw": (1, 2), "ww": (2, 2)}
_NORMAL = ("uu", "vv", "ww")
_SYMMETRIC = [[0, 1, 2], [1, 3, 4], [2, 4, 5]]  # the place of each entry among the stresses
SCALES = ("epsilon", "omega", "tau")
COORDINATES = ("x", "y", "z")
QUANTITIES = (*GRADIENT, *STRESSES, "k", "k_rans", "k_deficit", "u_tau", *SCALES, *COORDINATES)

_ALSO_NAMED = {  # the later ones as OpenFOAM and ParaView name them
    "epsilon": "eps ε",
    "omega": "omega_rans ω",
    "U": "Ux U:0",
    "V": "Uy U:1",
    "W": "Uz U:2",
    "x": "Points:0",
    "y": "Points:1",
    "z": "Points:2",
}
# A file may leave out one of these groups as a whole: a plane flow's, or a simple shear's.
_ABSENT_TOGETHER = (
    {"dUdz", "dVdz", "dWdx", "dWdy", "dWdz"},
    set(GRADIENT) - {"dUdy"},
    {"uw", "vw"},
)
_K_MISMATCH = 0.05  # the most that a column k may differ from the stresses
_K_RANS_FACTOR = 5
_HUGE = 1e25  # T10 is of the fifth degree in the scaled gradient, and is squared


class Flow(NamedTuple):
    name: str
    gradient: Array  # [n, i, j] is ∂Uᵢ/∂xⱼ
    time_scale: Array
    features: dict[str, Array]
    b: Array
    coordinates: dict[str, Array]  # those of x, y and z that the file has
    notes: list[str]
    energy: Array  # k
    energy_ratio: float | None = None  # k over a baseline solution's, if the file has that
    deficit: Array | None = None  # what the equation of k lacks, over k; it comes with a shield

    @property
    def inputs(self) -> tuple[Array, Array, dict[str, Array]]:
        """The arguments of `Closure.predict`."""
        return self.gradient, self.time_scale, self.features

    @property
    def scaled_gradient(self) -> Array:
        """The gradient times the time scale."""
        return self.gradient * self.time_scale[:, None, None]


def parse_mapping(items: Sequence[str], quantities: Sequence[str] = QUANTITIES) -> dict[str, str]:
    """Reads QUANTITY=COLUMN, with commas between several."""
    known = {name.casefold(): name for name in quantities}
    mapping = {}
    for item in items:
        # Only a comma before the next NAME= parts two pairs, so a column's name may hold commas.
        for pair in re.split(r",(?=\s*\w+\s*=)", item):
            quantity, _, column = map(str.strip, pair.partition("="))
            if quantity.casefold() not in known or not column:
                raise InputError(
                    f"--map takes QUANTITY=COLUMN, not {pair!r}; the quantities are "
                    f"{', '.join(quantities)}"
                )
            mapping[known[quantity.casefold()]] = column
    if len(scales := [name for name in SCALES if name in mapping]) > 1:
        raise InputError(
            f"--map gives both {scales[0]} and {scales[1]}, but one sets the time scale"
        )
    return mapping


def recalled_mapping(training: Training, table: Table, given: dict[str, str]) -> dict[str, str]:
    """Returns the given mapping, with those of the training's names that this table has too.

    A position is not recalled, nor a 0: in another file, either could be silently wrong.
    """
    saved = training.source.get("map")
    # One quantity sets the time scale, so a given one overrules any that was saved.
    overruled = SCALES if set(given) & set(SCALES) else ()
    return {
        quantity: column
        for quantity, column in (saved.items() if isinstance(saved, dict) else ())
        if column in table.names and quantity not in overruled
    } | given


def _plain(name: str) -> str:
    """Returns a name without its decoration, as in dU/dy or <u'v'>. A minus sign stays."""
    return re.sub(r"[\s_:/'′<>⟨⟩]", "", name.replace("∂", "d")).casefold()


class Quantities:
    """A table's columns by their meaning. Values are NaN in a row that cannot be used."""

    def __init__(self, table: Table, mapping: Mapping[str, str]) -> None:
        self.table, self.mapping = table, mapping
        self.notes = list(table.notes)
        self.usable = np.ones(len(table.lines), dtype=bool)
        self.dropped: list[str] = []  # a note on each kind of row that cannot be used

    def column(self, quantity: str) -> Column | None:
        """Returns the quantity's column, or None if it has none or is mapped to 0."""
        if given := self.mapping.get(quantity):
            return None if given == "0" else find_column(self.table, given, f"--map {quantity}")
        for name in (quantity, *_ALSO_NAMED.get(quantity, "").split()):
            alike = [c for c in self.table.columns if _plain(c.name) == _plain(name)]
            found = [c for c in alike if c.name == name] or alike  # an exact name wins
            if len(found) > 1:
                raise self.table.error(
                    f"both {found[0].name!r} and {found[1].name!r} could be {quantity}; choose "
                    f"with --map {quantity}=COLUMN"
                )
            if found:
                return found[0]
        return None

    def refuse(self, rows: np.ndarray, reason: str) -> None:
        """Marks the rows as unusable and notes why. It is an error if none is left."""
        if (lines := self.table.lines[rows & self.usable]).size:
            self.usable &= ~rows
            count = f"{counted(len(lines), 'row')} with {reason}"
            if not self.usable.any():
                raise self.table.error(f"no rows are left after dropping {count}")
            self.dropped.append(f"Dropped {count}: {places(self.table.unit, lines)}.")

    def numbers(self, column: Column) -> Array:
        """Returns a column's values, and refuses the rows in which they are not finite."""
        values = self.table.numbers(column)
        self.refuse(~np.isfinite(values), f"no finite value for {column.name!r}")
        return values

    def components(self, names: Collection[str]) -> Array:
        """Returns a column for each name. Some groups of them may be absent, and are then 0."""
        columns = {name: self.column(name) for name in names}
        # `zero` are all names with no column, and `absent` those of them that are not mapped to 0.
        zero = [name for name in names if not columns[name]]
        if absent := [name for name in zero if name not in self.mapping]:
            if set(zero) not in _ABSENT_TOGETHER:
                raise self.table.error(
                    f"no column for {', '.join(absent)}; name one with --map {absent[0]}=COLUMN, "
                    f"or give --map {absent[0]}=0 if it vanishes"
                )
            self.notes.append(f"There is no column for {', '.join(absent)}, so they count as 0.")
        zeros = np.zeros(len(self.usable))
        return np.column_stack([self.numbers(c) if c else zeros for c in columns.values()])

    def gradient(self) -> Array:
        """Returns the velocity gradients, of shape (n, 3, 3)."""
        return self.components(GRADIENT).reshape(-1, 3, 3)

    def stress(self) -> Array:
        """Returns the Reynolds stresses. If a column k disagrees, they are often RMS values."""
        stress = self.components(STRESSES)[:, _SYMMETRIC]
        self.refuse(~(trace(stress) > 0), "uu + vv + ww of zero or less")  # NaN too
        if "k" not in self.mapping and (k := self.column("k")):
            ratio = np.median(2 * self.numbers(k)[self.usable] / trace(stress[self.usable]))
            if abs(ratio - 1) > _K_MISMATCH:
                raise self.table.error(
                    f"column {k.name!r} is about {ratio:.3g} times (uu + vv + ww)/2; give the "
                    "stresses as mean products such as ⟨u′u′⟩, or pass --map k=COLUMN if this k "
                    "is meant for the time scale alone"
                )
        return stress

    def energy(self) -> Array:
        """Returns k, from its own column or from the normal stresses."""
        if k := self.column("k"):
            return self.numbers(k)
        if not any(map(self.column, _NORMAL)):
            raise self.table.error("no column for k; name one with --map k=COLUMN")
        return self.components(_NORMAL).sum(axis=1) / 2

    @np.errstate(all="ignore")
    def time_scale(self) -> tuple[Array, str]:
        """Returns the time scale, and the rule that gave it."""
        # A column named tau is more often a shear stress, so it is used only on request.
        for name in [name for name in SCALES if name in self.mapping] or ["epsilon", "omega"]:
            if column := self.column(name):
                break
        else:
            raise self.table.error(
                "no column for epsilon or omega; name one with --map epsilon=COLUMN or --map "
                "omega=COLUMN, or the time scale itself with --map tau=COLUMN"
            )
        values, rule = self.numbers(column), column.name
        if np.median(values[self.usable]) < 0:
            raise self.table.error(f"column {rule!r} is negative, but {name} is positive")
        self.refuse(values <= 0, f"{rule!r} of zero or less")
        if name == "epsilon":
            values, rule = self.energy() / values, f"k/{rule}"
        elif name == "omega":
            values, rule = 1 / (C_MU * values), f"1/({C_MU}*{rule})"
        self.refuse(~(values >= 0) | np.isinf(values), "a negative or infinite time scale")
        return values, rule

    @np.errstate(all="ignore")
    def _feature(self, name: str) -> Array:
        """Returns a feature's column. The shield may come from the wall's friction velocity."""
        for column in self.table.columns:
            if column.name == clean_name(name):
                return self.numbers(column)
        if name == SHIELD and (u_tau := self.column("u_tau")):
            return np.fmax(1 - ATTACHED * self.numbers(u_tau) ** 2 / self.energy(), 0)
        raise self.table.error(f"no column for the feature {name!r}")

    def features(self, names: Sequence[str]) -> dict[str, Array]:
        """Returns the values of these features, by name."""
        return {name: self._feature(name) for name in names}


@np.errstate(all="ignore")
def read_flow(table: Table, mapping: Mapping[str, str], features: Sequence[str] = ()) -> Flow:
    """Returns the flow in those rows of a table that have all that a fit needs."""
    quantities = Quantities(table, mapping)
    gradient, stress = quantities.gradient(), quantities.stress()
    time_scale, rule = quantities.time_scale()
    deficit = None
    if column := quantities.column("k_deficit"):
        if SHIELD in table.names or quantities.column("u_tau"):
            deficit = quantities.numbers(column)
            features = [*features, SHIELD]
        else:
            quantities.notes.append(f"To fit {column.name!r} too, add a column u_tau or {SHIELD}.")
    columns = quantities.features(features)
    is_huge = np.abs(gradient).max(axis=(1, 2)) * time_scale > _HUGE
    quantities.refuse(is_huge, "a gradient times the time scale above 1e25")

    rows = quantities.usable
    coordinates = {}
    for axis in COORDINATES:
        column = quantities.column(axis)
        if column and not column.doubt and np.isfinite(column.values[rows]).all():
            coordinates[axis] = column.values[rows]
        elif column:
            quantities.notes.append(f"Profiles cannot use {column.name!r}: a row has no number.")
    energy = trace(stress[rows]) / 2
    ratio = None
    if column := quantities.column("k_rans"):
        k_rans = table.numbers(column)[rows]
        known = np.isfinite(k_rans)
        ratio = energy[known].sum() / k_rans[known].sum()
        if not 1 / _K_RANS_FACTOR < ratio < _K_RANS_FACTOR:
            raise table.error(
                f"k_rans is not within a factor of {_K_RANS_FACTOR} of k; give it in the unit of "
                "the stresses, or leave it out with --map k_rans=0"
            )
    name = Path(table.source).name
    using = f"Using {counted(len(energy), 'row')} of {name}, with the time scale {rule}."
    return Flow(
        name,
        gradient[rows],
        time_scale[rows],
        {feature: values[rows] for feature, values in columns.items()},
        anisotropy(stress[rows]),
        coordinates,
        [using, *quantities.notes, *quantities.dropped],
        energy,
        ratio,
        None if deficit is None else deficit[rows] / energy,
    )
