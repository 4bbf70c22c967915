"""The estimator for labels."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from dimorph.errors import InputError
from dimorph.estimators.base import Floats, FormulaEstimator
from dimorph.estimators.symbolic import SymbolicRegressor, one_for_each
from dimorph.model.classes import formula_names, likeliest, probabilities


def _classes(y: Any) -> tuple[NDArray, NDArray]:
    """Returns the sorted labels, and each row's place among them."""
    if y.dtype != object:
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    codes, distinct = pd.factorize(y)  # sorting text row by row is slow
    if (codes < 0).any():  # pandas gives a missing label the code -1
        raise InputError(f"y has no label in row {codes.argmin()}, counted from 0")
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise InputError("y mixes text with other labels: make them all text, with astype(str)")
    # Two labels are enough for scikit-learn to judge their type.
    check_classification_targets(distinct[:2])
    classes, places = np.unique(distinct, return_inverse=True)
    return classes, places[codes]


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolicClassifier(ClassifierMixin, FormulaEstimator):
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Searches for each formula in turn. A weight counts a row so many times."""
        classes, codes = _classes(column_or_1d(y, warn=True))
        problem = self._problem(X, codes, sample_weight)
        if len(classes) < 2:
            raise InputError("y has only one class, so there is nothing to tell apart")
        names = formula_names(classes.tolist())
        # Each formula tells one class from the rest. Of two classes, only that of code 1 has one.
        problems = [
            replace(problem, y=(codes == code).astype(float), target=f"log-odds of {name}")
            for code, name in enumerate(names, start=len(classes) - len(names))
        ]
        self._search(problems, classes.tolist())
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Returns the log-odds of the second of two classes, or else a column for each class.

        Where a formula has no value, as with the root of a negative number, the odds are even.
        """
        values = self._values(X)
        if count := np.isnan(values.reshape(len(values), -1)).any(axis=1).sum():
            message = f"a formula has no value in {count:,} of the rows, so its odds there are even"
            warnings.warn(message, stacklevel=2)
        return np.nan_to_num(values)

    def decision_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[NDArray, NDArray]:
        """Returns bounds on the log-odds, each in the shape of `decision_function`."""
        return self._interval(X, level, noise=False)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Returns the probabilities, with a column for each of `classes_`."""
        return probabilities(self.decision_function(X))

    def predict(self, X: ArrayLike) -> NDArray:
        """Returns the most probable class of each row."""
        best = likeliest(self.decision_function(X))
        return self.classes_[best]

    @property
    def estimators_(self) -> list[SymbolicRegressor]:
        return one_for_each(self)
