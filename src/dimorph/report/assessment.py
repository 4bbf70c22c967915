"""What the rows say about a model, which itself keeps none."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.model.derived import derive
from dimorph.model.model import Constant, Model, Score, score, spread
from dimorph.model.rival_values import known_rows, values_where_known
from dimorph.report.dots import Dots, dots_of
from dimorph.report.estimates import named_quantities
from dimorph.report.trust import ErrorBars, Origin
from dimorph.structure.problem import Problem

if TYPE_CHECKING:  # it loads Arrow
    from dimorph.io.selection import TableData


class Assessment(NamedTuple):
    model: Model
    dots: Dots | None = None
    error_bars: ErrorBars | None = None
    without_outliers: Score | None = None
    notes: Sequence[str] = ()  # on what was read
    origin: Origin | None = None
    derived: Sequence[Constant] = ()
    test: Sequence[Score] = ()  # of each formula of the front, on other rows
    test_rows: int = 0
    untested: int = 0  # test rows in groups that the chosen formula has no constants for

    @classmethod
    def of(cls, model: Model, rows: Problem) -> Assessment:
        """On the rows that it was fitted to."""
        if model.training.basis:
            return cls(model)
        outliers, has_bars = model.rivals[0].noise.outliers, "sigma" in model.training.source
        with np.errstate(divide="ignore"):
            sigma = rows.weights**-0.5 if has_bars and rows.weights is not None else None
        dots = dots_of(rows.X, rows.y, rows.labels, outliers, rows.weights, sigma, rows.censored)
        # χ² holds only where each reading is a value, and only the target has errors.
        has_bars &= rows.censored is None and not rows.x_sigma
        if not (outliers or has_bars):
            return cls(model, dots)
        predicted = model.entry().formula.at(rows.X, rows.labels)
        weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        bars = ErrorBars.of(predicted - rows.y, weights, outliers) if has_bars else None
        kept = np.delete(np.arange(len(rows.y)), outliers)
        return cls(model, dots, bars, score(predicted[kept], rows.y[kept], weights[kept]))

    @classmethod
    def on_any(cls, model: Model, X: NDArray, y: NDArray, labels: Mapping[str, Any]) -> Assessment:
        """A model lists its outliers by position, which holds only for the rows that it had."""
        is_same = model.rivals and len(y) == model.training.rows
        is_same = is_same and math.isclose(spread(y, None), model.training.spread)
        outliers = model.rivals[0].noise.outliers if is_same else []
        return cls(model, dots_of(X, y, labels, outliers))

    def with_derived(self, texts: Sequence[str]) -> Assessment:
        """Each text is a formula of the constants, which may begin with its name and =."""
        return self._replace(derived=named_quantities(partial(derive, self.model), texts))

    def tested(self, rows: TableData) -> Assessment:
        """In the groups that the chosen formula knows. A formula that knows fewer has no score."""
        count, scores = len(rows.y), []
        kept = known_rows(self.model.entry().formula, rows.labels, count)
        weights = None if rows.weights is None else rows.weights[kept]
        for entry in self.model.front:
            if kept.any() and known_rows(entry.formula, rows.labels, count)[kept].all():
                predicted = values_where_known(entry.formula, rows.X, rows.labels)
                scores.append(score(predicted[kept], rows.y[kept], weights))
            else:
                scores.append(Score(np.nan, np.nan))
        return self._replace(test=scores, test_rows=int(kept.sum()), untested=int((~kept).sum()))
