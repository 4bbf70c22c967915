"""The rows that a figure shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import GroupedFormula, Groups
from dimorph.model.model import Model

MAX_POINTS = 1500


class Dots(NamedTuple):
    X: NDArray[np.float64]
    y: NDArray[np.float64]
    outlier: NDArray[np.bool_]
    labels: dict[str, NDArray]
    groups: Groups | None  # which give the colours: the chosen formula's, or else the data's
    codes: NDArray[np.intp]


def dots_of(
    model: Model,
    X: NDArray,
    y: NDArray,
    weights: NDArray | None = None,
    labels: Mapping[str, Any] | None = None,
    outliers: Sequence[int] = (),
) -> Dots:
    """A copy of the rows that have weight, or of a random part of them."""
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    if len(rows) > MAX_POINTS:
        rows = np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
    X, y = X[rows], y[rows]
    labels = {name: np.asarray(column)[rows] for name, column in (labels or {}).items()}
    formula = model.entry().formula
    if isinstance(formula, GroupedFormula):
        groups: Groups | None = formula.groups
    else:
        groups = Groups.of(dict([*labels.items()][:1])) if labels else None
    codes = groups.codes(labels) if groups else np.zeros(len(rows), np.intp)
    return Dots(X, y, np.isin(rows, outliers), labels, groups, codes)
