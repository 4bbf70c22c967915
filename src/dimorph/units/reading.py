"""The columns' units, from a parameter or from their names."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dimorph.constraints.parse import find_column
from dimorph.errors import InputError
from dimorph.units.notation import Ambiguous, read_unit, registry, written

# Its groups are the unit at a name's end, in square or in round brackets.
_IN_NAME = re.compile(r"^.+?(?:\[([^][]*)\]|\((.*)\))\s*$|(?s:.+)")  # or else a name with no unit
_NONE = ("", "-", "–", "—", "1", "none")
# In a column of such a name, C and F are not degrees.
_ELECTRIC = re.compile(r"(?:[qQeC](?:_?\d*|_\w)|(?i:charge|capacitance))\s*(?:[\[(].*)?")
_MAX_LENGTH = 100


class Units(NamedTuple):
    """The units of the variables, and last of the target.

    `factors*(value + offsets)` is in base units.
    """

    names: tuple[str, ...]  # written out; empty for a pure number
    dimensions: np.ndarray  # a row for each base dimension
    factors: np.ndarray
    offsets: np.ndarray

    def product(self, exponents: np.ndarray) -> str:
        """Prints the columns' units at these powers, as in "kg/(m*s**2)", without any offset."""
        powers: dict[str, float] = {}
        for name, exponent in zip(self.names, exponents.tolist(), strict=True):
            for part, e in registry().Quantity(1, name).unit_items() if exponent else ():
                symbol = "K" if part == "degree_Celsius" else registry().get_symbol(part)
                powers[symbol] = powers.get(symbol, 0.0) + e * exponent
        return written(tuple(powers.items()))

    def of(self, exponents: np.ndarray) -> "Units":
        """Returns the units of some products of the columns, with one in each row of exponents."""
        names = tuple(map(self.product, exponents))
        factors = np.exp(exponents @ np.log(self.factors))
        return Units(names, (self.dimensions @ exponents.T).round(9), factors, np.zeros(len(names)))


def read_units(given: Any, variables: Sequence[str], target: str) -> Units:
    """Reads units from True, a dict by column, or a list that ends with the target's.

    A column that is not given one has the unit in its name, or else is a pure number.
    """
    columns = [*variables, target]
    texts = [_IN_NAME.sub(r"\1\2", column) for column in columns]
    if isinstance(given, Mapping):
        for name, text in given.items():
            column = find_column(str(name), columns)
            if column is None and name != "y":
                raise InputError(f"units: there is no column {name!r}")
            texts[-1 if column is None else column] = text  # "y" means the target
    elif isinstance(given, list | tuple) and len(given) == len(columns):
        texts = list(given)
    elif given is not True:
        raise InputError(
            "units must be True, a dict such as {'dp': 'Pa'}, or a list of "
            f"{len(columns)}: one for each variable and then the target's"
        )
    elif not any(texts):
        raise InputError("units: no column's name holds a unit, as 'dp [Pa]' does")
    names, dimensions, factors, offsets = zip(*map(_unit, texts, columns), strict=True)
    # A column's dimension maps each base, such as length, to its power. The matrix is never empty.
    bases = sorted(set().union(*dimensions)) or [""]
    matrix = np.array([[powers.get(base, 0) for powers in dimensions] for base in bases], float)
    return Units(names, matrix, np.array(factors), np.array(offsets))


def _unit(given: Any, column: str) -> tuple[str, Mapping, float, float]:
    """Returns a unit's full name, its dimension, and its factor and offset to base units."""
    # Brackets around the whole unit are dropped.
    text = re.sub(r"^\[(.*)\]$|^\(([^()]*)\)$", r"\1\2", str(given).strip())
    if text.lower() in _NONE:
        return "", {}, 1.0, 0.0
    unknown = InputError(f"unknown unit {text[:_MAX_LENGTH]!r} of the column {column!r}")
    if len(text) > _MAX_LENGTH:
        raise unknown
    try:
        unit = read_unit(text, electric=bool(_ELECTRIC.fullmatch(column)))
        # 0 gives the offset and 1 the factor, and 2 shows if the unit is not linear, as dB is not.
        zero, one, two = (
            registry().Quantity(v, unit).to_base_units().magnitude for v in (0.0, 1.0, 2.0)
        )
    except Ambiguous as readings:
        raise InputError(
            f"the unit {text!r} of the column {column!r} can be read in more than one way: "
            f"write {' or '.join(readings.args[:4])}"
        ) from None
    except Exception:  # Pint passes on whatever its tokenizer and its arithmetic raise
        raise unknown from None
    if not 0 < one - zero < math.inf or not math.isclose(two - one, one - zero, rel_tol=1e-9):
        raise InputError(f"the unit {text!r} of the column {column!r} is not linear: convert it")
    # A difference has rounding errors that the unit's definition has not.
    factor = float(f"{one - zero:.12g}") if zero else one
    name = "" if unit == registry().dimensionless else f"{unit:C}"
    return name, unit.dimensionality, factor, float(f"{zero / factor:.10g}")
