"""What the rows say about a model, which itself keeps none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.formula import Formula
from dimorph.model.derived import derive
from dimorph.model.model import Constant, Model, Score, TrainingRows, score
from dimorph.report.estimates import named_quantities
from dimorph.structure.problem import Problem

MAX_POINTS = 1500  # rows that are kept


class Assessment(NamedTuple):
    model: Model
    dots: TrainingRows | None = None
    inliers: Score | None = None  # without the outliers
    precisions: tuple[float, float] | None = None  # the sums of 1/σ², with and without outliers
    notes: Sequence[str] = ()  # on what was read
    origin: tuple[str, NDArray] | None = None  # "line" or "row" of a file, and each row's number
    derived: Sequence[Constant] = ()
    test: Sequence[Score] = ()  # of each formula of the front, on other rows
    test_rows: int = 0
    untested: int = 0  # test rows in groups that the chosen formula has no constants for

    @classmethod
    def of(cls, model: Model, rows: Problem, is_fitted: bool = True) -> Assessment:
        """A model lists its outliers by position, which holds only for the rows that it had."""
        if model.training.basis:
            return cls(model)
        X, y, labels, count = rows.X, rows.y, rows.labels, len(rows.y)
        weights = np.ones(count) if rows.weights is None else rows.weights
        outlier = np.isin(np.arange(count), model.noise.outliers if is_fitted else [])
        censored = np.zeros(count) if rows.censored is None else rows.censored
        kept = np.flatnonzero(weights)
        if len(kept) > MAX_POINTS:
            kept = np.random.default_rng(0).choice(kept, MAX_POINTS, replace=False)
        shown = {name: np.asarray(column)[kept] for name, column in labels.items()}
        marks, has_bars = (weights[kept], outlier[kept], censored[kept]), "sigma" in rows.source
        fit = cls(model, TrainingRows(X[kept], y[kept], shown, *marks, has_bars))
        # χ² holds only where each reading is a value, and only the target has errors.
        if has_bars and rows.censored is None and not rows.x_sigma:
            fit = fit._replace(precisions=(weights.sum(), weights[~outlier].sum()))
        if outlier.any():
            predicted = model.formula().at(X, labels)
            fit = fit._replace(inliers=score(predicted, y, weights * ~outlier))
        return fit

    def with_derived(self, texts: Sequence[str]) -> Assessment:
        """Each text is a formula of the constants, which may begin with its name and =."""
        found = named_quantities(lambda text: derive(self.model, text, rows=self.dots), texts)
        return self._replace(derived=found)

    def tested(self, X: NDArray, y: NDArray, weights: NDArray | None, labels: dict) -> Assessment:
        """In the groups that the chosen formula knows. A formula that knows fewer has no score."""

        def known(formula: Formula) -> NDArray:
            codes = formula.codes(labels, strict=False).values()
            return sum((column < 0 for column in codes), np.zeros(len(y))) == 0

        kept = known(self.model.formula())
        weights = kept * (1.0 if weights is None else weights)
        scores = [
            score(entry.formula.at(X, labels, strict=False), y, weights)
            if kept.any() and known(entry.formula)[kept].all()
            else Score(np.nan, np.nan)
            for entry in self.model.front
        ]
        return self._replace(test=scores, test_rows=int(kept.sum()), untested=int((~kept).sum()))
