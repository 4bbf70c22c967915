"""What a user says about the readings: their error bars, and which of them are only limits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError, in_quotes
from dimorph.formula.times import as_numbers
from dimorph.structure.problem import Problem


def with_x_sigma(problem: Problem, x_sigma: Mapping[str, Any] | None) -> Problem:
    """Adds the error bars of some variables to the problem."""
    if x_sigma is None:
        return problem
    if not hasattr(x_sigma, "keys") or not {*x_sigma.keys()} <= {*problem.variables}:
        known = in_quotes(problem.variables)
        raise InputError(f"x_sigma must be a dict of error bars by variable: {known}")
    bars = {}
    for name, given in x_sigma.items():
        (bars[name],) = _by_row(given, "x_sigma", len(problem.X))
        if bars[name].min() < 0:
            raise InputError("x_sigma cannot be negative")
    source = problem.source | {"x_sigma": dict.fromkeys(bars, "")}
    return replace(problem, x_sigma=bars, source=source)


def for_each(
    whole: Problem, targets: dict[str, NDArray], sigma: Any, censored: Any
) -> Iterator[Problem]:
    """Yields each target's problem. Error bars and limits have one column, or one for each."""
    shape = len(whole.X), len(targets)
    sides = _by_row(0 if censored is None else censored, "censored", *shape)
    if not np.isin(sides, (-1, 0, 1)).all():
        raise InputError("censored takes 1 for a truth above the reading, -1 for below, or 0")
    if sigma is not None and whole.weights is not None:
        raise InputError("give sample_weight or sigma, not both")
    for k, (target, y) in enumerate(targets.items()):
        problem = replace(whole, y=y, target=target)
        if sigma is not None:
            bars = _by_row(sigma, "sigma", *shape)[k]
            if bars.min() <= 0:
                raise InputError("sigma must be above zero")
            problem = replace(problem, weights=bars**-2.0, source=whole.source | {"sigma": ""})
        yield problem.with_censored(sides[k])


def _by_row(given: Any, name: str, rows: int, count: int = 1) -> NDArray:
    """Repeats one number, or one for each row, to the shape (count, rows)."""
    values = as_numbers(given, name).T
    if values.shape not in ((), (rows,), (1, rows), (count, rows)) or not np.isfinite(values).all():
        raise InputError(f"{name} must be one finite number, or one for each of {rows:,} rows")
    return np.broadcast_to(values, (count, rows)).copy()
