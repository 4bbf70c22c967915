"""What a user says about the readings: their error bars, and which of them are only limits."""

import warnings
from collections.abc import Mapping, Sequence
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
    bars = {name: _by_row(x_sigma[name], len(problem.X), "x_sigma")[0] for name in dict(x_sigma)}
    if any((errors < 0).any() for errors in bars.values()):
        raise InputError("x_sigma cannot be negative")
    source = problem.source | {"x_sigma": dict.fromkeys(bars, "")}
    return replace(problem, x_sigma=bars, source=source)


def with_y_errors(problems: list[Problem], sigma: Any, censored: Any) -> list[Problem]:
    """Each may be given for all targets alike, or with a column for each."""
    first, count = problems[0], len(problems)
    if sigma is not None:
        bars = _by_row(sigma, len(first.X), "sigma", count)
        if first.weights is not None:
            raise InputError("give sample_weight or sigma, not both")
        if (bars <= 0).any():
            raise InputError("sigma must be above zero")
        source = first.source | {"sigma": ""}
        problems = [
            replace(p, weights=bars[k] ** -2.0, source=source) for k, p in enumerate(problems)
        ]
    if censored is not None:
        sides = _by_row(censored, len(first.X), "censored", count)
        if not np.isin(sides, (-1, 0, 1)).all():
            raise InputError("censored takes 1 for a truth above the reading, -1 for below, or 0")
        problems = [*map(Problem.with_censored, problems, sides)]
    return problems


def _by_row(given: Any, rows: int, name: str, count: int = 1) -> NDArray[np.float64]:
    """With shape (count, rows)."""
    values = as_numbers(given, name).T
    if values.shape not in ((), (rows,), (1, rows), (count, rows)) or not np.isfinite(values).all():
        raise InputError(f"{name} must be one finite number, or one for each of {rows:,} rows")
    return np.full((count, rows), values)
