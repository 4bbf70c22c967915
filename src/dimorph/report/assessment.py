"""What the rows say about a model, which itself keeps none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.formula import Formula
from dimorph.model.model import Constant, Entry, KeptRows, Model, Score, score
from dimorph.structure.problem import Problem

MAX_POINTS = 1500  # rows that are kept


@dataclass
class Assessment:
    model: Model
    dots: KeptRows | None = None
    inliers: Score | None = None  # without the outliers
    precisions: tuple[float, float] | None = None  # the sums of 1/σ², with and without outliers
    notes: Sequence[str] = ()  # on what was read
    origin: tuple[str, NDArray] | None = None  # "line" or "row" of a file, and each row's number
    derived: Sequence[Constant] = ()
    test: Sequence[Score] = ()  # of each formula of the front, on other rows
    test_rows: int = 0
    untested: int = 0  # test rows in groups that the chosen formula has no constants for

    @classmethod
    def of(cls, model: Model, rows: Problem, is_fitted: bool = True) -> Self:
        """Judges the model on these rows. Outliers are marked only if it `is_fitted` to them."""
        fit = cls(model)
        if model.training.basis:
            return fit
        count = len(rows.y)
        weights = np.ones(count) if rows.weights is None else rows.weights
        censored = np.zeros(count) if rows.censored is None else rows.censored
        outlier = np.isin(np.arange(count), model.noise.outliers if is_fitted else [])
        has_bars = "sigma" in rows.source
        kept = np.flatnonzero(weights)
        if len(kept) > MAX_POINTS:
            kept = np.random.default_rng(0).choice(kept, MAX_POINTS, replace=False)
        X, y, *marks = (values[kept] for values in (rows.X, rows.y, weights, outlier, censored))
        labels = {name: np.asarray(column)[kept] for name, column in rows.labels.items()}
        fit.dots = KeptRows(X, y, labels, has_bars, *marks)
        # χ² holds only where each reading is a value, and only the target has errors.
        if has_bars and rows.censored is None and not rows.x_sigma:
            # A weight is then 1/σ².
            fit.precisions = weights.sum(), weights[~outlier].sum()
        if outlier.any():
            fit.inliers = score(model.formula().at(rows.X, rows.labels), rows.y, weights * ~outlier)
        return fit

    def chi2(self, entry: Entry) -> tuple[float, int]:
        """Returns χ² and its degrees of freedom. A constant that was rounded costs none."""
        assert self.precisions
        freedom = self.model.training.rows - (entry.fitted or 0)
        # The RMS error is weighted by 1/σ², so χ² = Σ (residual/σ)² = rms² · Σ 1/σ².
        return self.precisions[0] * entry.rms * entry.rms, freedom

    def score_test(self, X: NDArray, y: NDArray, weights: NDArray | None, labels: dict) -> None:
        """Scores the front in the groups that the chosen formula knows, as far as it knows them."""

        # Marks the rows in groups that the formula has constants for. Other groups have code -1.
        def knows(formula: Formula) -> NDArray:
            is_known = np.ones(len(y), bool)
            for codes in formula.codes(labels, strict=False).values():
                is_known &= codes >= 0
            return is_known

        kept = knows(self.model.formula())
        self.test_rows = int(kept.sum())
        self.untested = len(y) - self.test_rows
        weights = kept * (1.0 if weights is None else weights)
        self.test = [
            score(entry.formula.at(X, labels, strict=False), y, weights)
            if kept.any() and knows(entry.formula)[kept].all()
            else Score(np.nan, np.nan)
            for entry in self.model.front
        ]
