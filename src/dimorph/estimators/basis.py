"""The estimator for a vector or a tensor."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin

from dimorph.errors import InputError
from dimorph.estimators.base import Floats, FormulaEstimator, checked_weights, numbers
from dimorph.formula.formula import Formula
from dimorph.model import intervals, suggestion
from dimorph.model.basis_rows import Basis, by_component, combine
from dimorph.model.model import score

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class BasisRegressor(RegressorMixin, FormulaEstimator):
    """Finds a scalar formula in the columns of X for each of k given vectors or tensors.

    The model is ``y = sum(formulas_[i](X) * basis[:, i])``. X has shape (n, p), y has shape
    (n, ...) and the basis (n, k, ...). The parameters are those of `SymbolicRegressor`.

    Attributes
    ----------
    formulas_ : tuple of Formula
        The coefficient of each element. It is 0 for one that is not needed.
    formula_ : Formula
        The whole sum, in which T1, T2, ... stand for one component of each element.
    front_ : DataFrame
        The best sum of each size: size, loss, formulas, r2 and chosen.
    constants_ : DataFrame
        The constants of `formula_` in printed order: value and standard_error.
    noise_, rivals_
        As for `SymbolicRegressor`. A rival is a whole sum, and an outlier is a point.
    loss_ : float
        The mean loss over points and components.
    n_evaluations_ : int
        The count of candidates tried.
    """

    # With metadata routing on, a search over parameters passes each fold its part of the basis.
    __metadata_request__fit = {"basis": True}  # noqa: RUF012
    __metadata_request__predict = {"basis": True}  # noqa: RUF012
    __metadata_request__score = {"basis": True}  # noqa: RUF012

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        basis: ArrayLike,
    ) -> Self:
        """Searches until the budget is spent, the fit is exact or Ctrl-C is pressed."""
        problem = self._problem(X, y, sample_weight)
        # The elements are (n, k, ...), and y must have the shape of one of them.
        elements = _checked_basis(basis, len(problem.X))
        _checked_target(problem.y, elements[:, 0].shape)
        names = _names(elements.shape[1], (*problem.variables, *problem.labels))
        # A resumed search keeps the names that its formulas use.
        if hasattr(self, "_result") and len(self._model.training.basis) == len(names):
            names = self._model.training.basis
        return self._search([replace(problem, basis=Basis(elements, names))])

    def predict(self, X: ArrayLike, basis: ArrayLike, size: int | None = None) -> Floats:
        """Evaluates the chosen sum, or the front's sum of this size."""
        return combine(self.formulas(size), *self._with_basis(X, basis))

    def predict_interval(
        self, X: ArrayLike, basis: ArrayLike, level: float = 0.9, noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Returns bounds on each component of a new reading or, with `noise=False`, of the sum."""
        rows, labels = self._by_component(X, basis)
        rivals = self._model.required_rivals()
        # The rows are (points, components, inputs). Each component is bounded as a row of its own.
        low, high = intervals.interval(
            rivals, rows.reshape(-1, rows.shape[2]), level, noise, labels
        )
        shape = len(rows), *np.shape(basis)[2:]
        return low.reshape(shape), high.reshape(shape)

    def suggest(self, X: ArrayLike, basis: ArrayLike, count: int = 1) -> NDArray[np.intp]:
        """Returns the positions of the points that are most worth measuring next, best first."""
        rows, labels = self._by_component(X, basis)
        return suggestion.suggest(self._model.required_rivals(), rows, count, labels)

    def _by_component(self, X: Any, basis: Any) -> tuple[Floats, dict[str, NDArray]]:
        """Returns the whole sum's inputs for each point and component, and their labels."""
        inputs, elements, labels = self._with_basis(X, basis)
        rows = by_component(inputs, elements)
        return rows, {name: np.repeat(column, rows.shape[1]) for name, column in labels.items()}

    def _with_basis(self, X: Any, basis: Any) -> tuple[Floats, Floats, dict[str, NDArray]]:
        """Reads other points, and returns their inputs, their elements and their labels."""
        inputs, labels = self._inputs(X)
        elements, names = _checked_basis(basis, len(inputs)), self._model.training.basis
        if elements.shape[1] != len(names):
            raise InputError(
                f"the basis has {elements.shape[1]} elements, but the model has a formula for "
                f"each of {', '.join(names)}"
            )
        return inputs, elements, labels

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        basis: ArrayLike,
    ) -> float:
        """Returns R² over all components, against the mean vector or tensor."""
        predicted = self.predict(X, basis)
        target = _checked_target(y, predicted.shape)
        return score(predicted, target, checked_weights(sample_weight, len(target))).r2

    def formulas(self, size: int | None = None) -> tuple[Formula, ...]:
        """Returns the chosen coefficients, or those of the front's sum of this size."""
        return self._model.entry(size).formulas

    def plot(self) -> Figure:
        """Draws the front."""
        from dimorph.report import drawing, table_plots

        return drawing.overview(table_plots.overview(self._model, None))

    @property
    def front_(self) -> pd.DataFrame:
        front = super().front_.drop(columns="unseen_loss").rename(columns={"formula": "formulas"})
        formulas: Any = [entry.formulas for entry in self._model.front]
        return front.assign(formulas=formulas)


def _checked_basis(basis: Any, points: int) -> Floats:
    # The basis must have at least one element, at each of the points.
    elements = numbers(basis, "basis")
    if elements.ndim < 2 or len(elements) != points or not elements.size:
        raise InputError(
            f"the basis needs shape ({points}, k, ...) to go with X, not {elements.shape}"
        )
    return elements


def _checked_target(y: Any, shape: tuple) -> Floats:
    """Returns y as numbers, if it has the shape of one element of the basis."""
    target = numbers(y, "y")
    if target.shape != shape:
        raise InputError(f"y has shape {target.shape}, but each element of the basis has {shape}")
    return target


def _names(count: int, variables: tuple[str, ...]) -> tuple[str, ...]:
    """Names the elements T1, T2 and so on, or TT1 if a column has such a name."""
    stem = "T"
    while set(names := tuple(f"{stem}{j + 1}" for j in range(count))) & set(variables):
        stem += "T"
    return names
