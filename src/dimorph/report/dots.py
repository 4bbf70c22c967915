"""The rows that a figure shows, and the series into which they fall."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import label
from dimorph.model.model import Model

MAX_POINTS = 1500
MOST_LEVELS = 10  # of the other variables, at each of which a curve is drawn
LEAST_ON_CURVE = 3  # rows, on average


class Dots(NamedTuple):
    X: NDArray[np.float64]
    y: NDArray[np.float64]
    labels: dict[str, NDArray]
    outlier: NDArray[np.bool_]
    error_bars: NDArray[np.float64] | None = None
    censored: NDArray[np.int8] | None = None  # 1 where the truth is above the reading, -1 below


class DotSeries(NamedTuple):
    """Each has a colour and a curve: a group, a level of the other variables, or both."""

    codes: NDArray[np.intp]  # of each dot
    firsts: NDArray[np.intp]  # a dot of each series
    heading: str
    names: list[str]
    along: list[int]  # the columns that the curves are drawn along
    is_exact: bool  # whether the other variables are the same all over a series


def dots_of(
    X: NDArray,
    y: NDArray,
    labels: Mapping[str, Any],
    outliers: Sequence[int],
    weights: NDArray | None = None,
    *marks: NDArray | None,
) -> Dots:
    """A copy of the rows that have weight, or of a random part of them."""
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    if len(rows) > MAX_POINTS:
        rows = np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
    labels = {name: np.asarray(column)[rows] for name, column in labels.items()}
    kept = (None if column is None else column[rows] for column in marks)
    return Dots(X[rows], y[rows], labels, np.isin(rows, outliers), *kept)


def series_of(model: Model, dots: Dots) -> DotSeries:
    """Where all variables but one take few levels, as with isotherms, each level is a series."""
    formula, names = model.entry().formula, model.training.variables
    used = [names.index(name) for name in formula.used_variables]
    *others, main = sorted(used, key=lambda j: len(np.unique(dots.X[:, j]))) or [0]
    groups = {name: [*map(label, dots.labels[name])] for name in formula.label_columns}
    levels = groups | {names[j]: dots.X[:, j] for j in sorted(others)}
    by_group, by_level = _split(groups, len(dots.y)), _split(levels, len(dots.y))
    count = len(by_level.names)
    is_few = count <= max(MOST_LEVELS, len(by_group.names)) and LEAST_ON_CURVE * count <= len(
        dots.y
    )
    if used and (is_few or not others):
        return by_level._replace(along=[main], is_exact=True)
    return by_group._replace(along=used)


def _split(columns: Mapping[str, Any], rows: int) -> DotSeries:
    keys = [tuple(column[row] for column in columns.values()) for row in range(rows)]
    # Labels such as 2 and 10 go in the order of their numbers.
    distinct = sorted({*keys}, key=lambda key: [_padded(value) for value in key])
    code_of = {key: code for code, key in enumerate(distinct)}
    codes = np.array([code_of[key] for key in keys])
    names = [", ".join(v if isinstance(v, str) else f"{v:g}" for v in key) for key in distinct]
    firsts = np.unique(codes, return_index=True)[1]
    return DotSeries(codes, firsts, ", ".join(columns), names, [], False)


def _padded(value: Any) -> Any:
    return value.zfill(20) if isinstance(value, str) and value.isdigit() else value
