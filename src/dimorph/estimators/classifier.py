"""The estimator for labels."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from dimorph.errors import InputError
from dimorph.estimators.base import FormulaEstimator, checked_weights
from dimorph.estimators.outputs import Composite
from dimorph.estimators.symbolic import SymbolicRegressor
from dimorph.formula.formula import Formula
from dimorph.formula.grouped import label
from dimorph.model.classes import likeliest, probabilities
from dimorph.model.result import Result
from dimorph.options import LOG_ODDS

if TYPE_CHECKING:
    import pandas as pd

# A wave that happens to hit one class predicts badly, so there is none by default.
OPERATORS = ("+", "-", "*", "/", "pow", "square", "sqrt", "abs", "exp", "log")
EVALUATIONS = 500_000


def _classes(y: Any) -> tuple[NDArray, NDArray[np.intp]]:
    """The sorted labels, and each row's place among them."""
    if y.dtype != object:
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    import pandas as pd

    codes, distinct = pd.factorize(y, use_na_sentinel=False)  # sorting text row by row is slow
    check_classification_targets(distinct[:2])
    classes, places = np.unique(distinct, return_inverse=True)
    return classes, places[codes]


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolicClassifier(ClassifierMixin, Composite):
    """Finds a short formula for the log-odds of a class, in the columns of X.

    The parameters are those of `SymbolicRegressor`, with no choice of `loss`. By default a formula
    has a size of 25 at most, no trigonometric function, and a budget of 500,000 evaluations.
    Guesses, a template and constraints are about the log-odds.

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    formula_ : Formula
        Of two classes, the log-odds of the second.
    front_, constants_, rivals_, loss_
        Of two classes, as for `SymbolicRegressor`. The loss is the mean log loss.
    formulas_ : tuple of Formula
        Of more classes, the log-odds of each against all others.
    estimators_ : list of SymbolicRegressor
        One for each of those formulas, with its own `front_`, `constants_` and `rivals_`.
    """

    max_size: int | None = 25

    @classmethod
    def _from_outputs(cls, outputs: Result, part: type[FormulaEstimator]) -> Self:
        estimator = super()._from_outputs(outputs, part)
        estimator.classes_ = np.array(outputs.classes)
        return estimator

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Searches for each formula in turn. A weight counts a row so many times."""
        if self.loss != "auto":
            raise InputError("a classifier has only one loss, so loss must be 'auto'")
        if y is None:
            raise InputError("SymbolicClassifier requires y to be passed, but the target y is None")
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        classes, codes = _classes(y)
        weights = checked_weights(sample_weight, len(codes))
        if len(classes) < 2:
            raise InputError("y has only one class, so there is nothing to tell apart")
        wanted = range(len(classes))[len(classes) == 2 :]
        names = tuple(label(classes[k]) for k in wanted)
        targets = {
            f"log-odds of {n}": (codes == k) * 1.0 for n, k in zip(names, wanted, strict=True)
        }
        whole = Result(names, (), {}, tuple(classes.tolist()))
        own: dict[str, Any] = {"loss": LOG_ODDS}
        if self.operators is None:
            own["operators"] = OPERATORS
        if self.max_evaluations is None and self.time_limit is None:
            own["max_evaluations"] = EVALUATIONS
        self._fit_each(SymbolicRegressor(), whole, X, targets, weights, **own)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """The log-odds: of the second of two classes, or else in a column for each class.

        Where a formula has no value, as with the root of a negative number, the odds are even.
        """
        values = self._stacked(lambda part: part.predict(X))
        if count := np.isnan(values).any(axis=1).sum():
            message = f"a formula has no value in {count:,} of the rows, so its odds there are even"
            warnings.warn(message, stacklevel=2)
        values = np.nan_to_num(values)
        return values[:, 0] if values.shape[1] == 1 else values

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """A column for each of `classes_`."""
        return probabilities(self.decision_function(X))

    def predict(self, X: ArrayLike) -> NDArray:
        """The most probable class."""
        best = likeliest(self.decision_function(X))
        return self.classes_[best]

    @property
    def formula_(self) -> Formula:
        return self._fitted().entry().formula

    @property
    def front_(self) -> pd.DataFrame:
        return self._front("formula", lambda entry: entry.formula)
