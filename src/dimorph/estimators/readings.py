"""What a user says about the readings: their error bars, and which of them are only limits."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.times import as_numbers
from dimorph.io.identifiers import is_identifier
from dimorph.structure.problem import Problem


def without_identifiers(X: NDArray, names: Sequence[str]) -> NDArray:
    """They keep their places, but become constant, so that no search can use them."""
    for j, name in enumerate(names if names[1:] else ()):
        if is_identifier(name, X[:, j]):
            message = f"column {name!r} numbers the rows, so it is ignored: rename it to use it"
            warnings.warn(message, stacklevel=4)
            X = np.where(np.arange(len(names)) == j, X[0, j], X)
    return X


def with_x_sigma(problem: Problem, x_sigma: Mapping[str, Any] | None) -> Problem:
    if x_sigma is None:
        return problem
    if not hasattr(x_sigma, "keys") or not {*x_sigma.keys()} <= {*problem.variables}:
        known = ", ".join(map(repr, problem.variables[:12]))
        raise InputError(f"x_sigma must be a dict of error bars by variable: {known}")
    bars = {
        name: _by_row(x_sigma[name], "x_sigma", len(problem.X))[0].copy() for name in dict(x_sigma)
    }
    if any((errors < 0).any() for errors in bars.values()):
        raise InputError("x_sigma cannot be negative")
    source = problem.source | {"x_sigma": dict.fromkeys(bars, "")}
    return replace(problem, x_sigma=bars, source=source)


def for_each(
    whole: Problem, targets: dict[str, NDArray], sigma: Any, censored: Any
) -> Iterator[Problem]:
    """Error bars and limits may be given for all targets alike, or with a column for each."""
    shape = len(whole.X), len(targets)
    sides = _by_row(0 if censored is None else censored, "censored", *shape)
    if not np.isin(sides, (-1, 0, 1)).all():
        raise InputError("censored takes 1 for a truth above the reading, -1 for below, or 0")
    if sigma is not None and whole.weights is not None:
        raise InputError("give sample_weight or sigma, not both")
    for k, (target, y) in enumerate(targets.items()):
        problem = replace(whole, y=y, target=target)
        if sigma is not None:
            if ((bars := _by_row(sigma, "sigma", *shape)[k]) <= 0).any():
                raise InputError("sigma must be above zero")
            problem = replace(problem, weights=bars**-2.0, source=whole.source | {"sigma": ""})
        yield problem.with_censored(sides[k])


def _by_row(given: Any, name: str, rows: int, count: int = 1) -> NDArray[np.float64]:
    """With shape (count, rows)."""
    values = as_numbers(given, name).T
    if values.shape not in ((), (rows,), (1, rows), (count, rows)) or not np.isfinite(values).all():
        raise InputError(f"{name} must be one finite number, or one for each of {rows:,} rows")
    return np.broadcast_to(values, (count, rows))
