"""Checks of what a user gives to a `Search`."""

import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from dimorph.blackbox.bias import MAX_ERRORS, Bias
from dimorph.errors import InputError
from dimorph.formula.evaluate import expanded
from dimorph.formula.formula import Formula
from dimorph.formula.parser import parse
from dimorph.formula.tree import Node, definitions
from dimorph.settings import whole_number

MAX_VARIABLES = 1000
MAX_OUTPUTS = 16
LARGEST = 1e150  # of a variable, whose square must be finite
MAX_NODES = 100_000  # of a formula with the user's operators written out


def names(key: str, given: Any, most: int) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not 0 < len(listed) <= most or not all(isinstance(name, str) and name for name in listed):
        raise InputError(f"{key} must be a list of 1 to {most} names")
    for name in listed:
        if listed.count(name) > 1:
            raise InputError(f"{key} holds {name!r} twice")
    return tuple(map(str, listed))


def span(key: str, given: Any) -> tuple[float, float]:
    pair = list(given) if isinstance(given, Sequence | np.ndarray) else []
    is_pair = len(pair) == 2 and all(isinstance(end, Real) for end in pair)
    if is_pair and -LARGEST < pair[0] < pair[1] < LARGEST:
        return float(pair[0]), float(pair[1])
    raise InputError(f"{key} must be two finite numbers, the lesser first, not {given!r}")


def points(given: Any, variables: Sequence[str]) -> np.ndarray | None:
    """A variable in each row. A frame or a dict gives them by name, and an array in columns."""
    if given is None:
        return None
    if hasattr(given, "keys"):
        if missing := [name for name in variables if name not in given]:
            raise InputError(f"points has no column {missing[0]!r}")
        rows = [_numbers(f"the points' {name!r}", given[name]).ravel() for name in variables]
    else:
        table = _numbers("points", given)
        rows = list(np.atleast_2d(table.T)) if table.ndim <= 2 else []
    if len(rows) != len(variables) or len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
        raise InputError("points must have a column for each variable, and at least two rows")
    if not all((np.abs(row) < LARGEST).all() for row in rows):
        raise InputError("points must be finite numbers")
    return np.array(rows)


def ranges(
    given: Any, variables: Sequence[str], points: np.ndarray | None
) -> dict[str, tuple[float, float]]:
    """They take in the points."""
    if not isinstance(given, Mapping | None):
        raise InputError("ranges must give each variable's range by name, as in {'y': (0, 1)}")
    for name in given or ():
        if name not in variables:
            raise InputError(f"ranges names {name!r}, which is not a variable")
    found = {name: span(f"the range of {name!r}", ends) for name, ends in (given or {}).items()}
    for name, row in zip(variables, () if points is None else points, strict=False):
        if name not in found and row.min() == row.max():
            raise InputError(f"{name!r} has one value in all points: state its range")
        low, high = found.get(name, (math.inf, -math.inf))
        found[name] = float(min(low, row.min())), float(max(high, row.max()))
    return found


def by_output(given: Any, outputs: Sequence[str], what: str) -> dict[str, str]:
    """A text for each output, by name. A single output needs no name."""
    if isinstance(given, str | Formula) and len(outputs) == 1:
        given = {outputs[0]: given}
    if not isinstance(given, Mapping) or set(given) != set(outputs):
        raise InputError(f"{what} for each output, by name: {', '.join(outputs)}")
    return {output: str(given[output]) for output in outputs}


def trees(
    given: Any, variables: Sequence[str], outputs: Sequence[str], operators: Sequence[str]
) -> list[Node]:
    texts = by_output(given, outputs, "it needs a formula").values()
    parsed = [parse(text, variables, operators)[0] for text in texts]
    # The search has symbols for its own operators alone, so others are written out.
    return [t if set(definitions(t)) <= set(operators) else expanded(t, MAX_NODES) for t in parsed]


def seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbelow(10**6)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4))
    return whole_number("random_state", random_state, 0, 2**63 - 1)


def _numbers(key: str, given: Any) -> np.ndarray:
    with suppress(TypeError, ValueError, OverflowError):
        if (values := np.asarray(given)).dtype.kind in "iufO":
            return values.astype(float)
    raise InputError(f"{key} must be real numbers, not {given!r:.60}")


def cost(given: Any) -> float:
    """Infinity for a failed run."""
    values = _numbers("cost", given).ravel()
    if len(values) != 1:
        raise InputError(f"cost must be one number, not {len(values)}")
    return float(values[0]) if math.isfinite(values[0]) else math.inf


def bias(given: Any) -> Bias | None:
    if given is None or isinstance(given, Bias):
        return given
    if (errors := _numbers("bias", given).ravel()).size > MAX_ERRORS:
        raise InputError(f"bias has {errors.size:,} errors, and the limit is {MAX_ERRORS:,}")
    return Bias.of(errors)
