"""The estimator for a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from dimorph.errors import InputError
from dimorph.estimators.base import (
    Floats,
    FormulaEstimator,
    checked_weights,
    estimates_frame,
    numbers,
)
from dimorph.estimators.inputs import for_each, names_in, with_x_sigma
from dimorph.formula.formula import Formula
from dimorph.formula.times import as_numbers
from dimorph.io.files import PathLike
from dimorph.model import derived, inversion, suggestion
from dimorph.model.model import Model, score, spread
from dimorph.model.result import Result
from dimorph.report.assessment import Assessment
from dimorph.report.constants import correlations
from dimorph.report.page import write_report
from dimorph.report.table_findings import table_findings
from dimorph.structure.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SymbolicRegressor(RegressorMixin, FormulaEstimator):
    """Finds a short formula for y in the columns of X.

    A frame's columns keep their names, and an array's are x0, x1 and so on. All values must be
    finite. Dates count in seconds since 1970, and durations in seconds. A column of text or
    categories names groups, by which the constants may differ. Text that reads as numbers stays
    numbers, unless those are whole and repeat.

    Parameters
    ----------
    time_limit : float, optional
        Seconds to search, not counting compilation. Given alone, it replaces the default budget.
    max_evaluations : int, optional
        The count of candidates to try. Under this budget a seed repeats on any count of cores.
        With neither budget, the search ends when its answer has settled.
    max_size : int, optional
        The most operators, variables and constants that a formula may have. By default 50, or 300
        for a polynomial.
    operators : list of str, optional
        The operators to search with, such as ``["+", "*", "/", "exp"]``. Define your own as in
        ``"sigmoid(a) = 1/(1 + exp(-a))"``; ``"default"`` stands for the default set. If none are
        named, a formula may also have kinks and switches: ``min``, ``max``, ``abs``, ``sign`` and
        ``where``.
    loss : str or callable
        The default, "auto", infers the noise and the outliers. "poisson", "binomial" and "gamma"
        state the noise. "mse", "mae", "huber", "relative" and "log" are minimized as a weighted
        mean. A function is ``loss(y, prediction)`` for one row.
    template : str or list of str, optional
        What you know of the formula, such as ``"f(rho*U*D/mu)*rho*U**2/D + c"``, or the name of a
        law, such as ``"gompertz"``. Unknown functions are evolved, and unknown names are fitted.
        With no unknown function it is a curve fit. Several are compared in `rivals_`.
    tolerance : float, optional
        Asks for the shortest formula whose relative error is within this on every row.
    guesses : list of str, optional
        Formulas to start from. The result is never worse. With ``max_evaluations=0``, a curve fit.
    constraints : list of str, optional
        Limits on the formula or on named constants, such as ``"constants <= 2"``, ``"y > 0"``,
        ``"rises with Re"``, ``"0 < K < 50"``, ``"h shared"``, ``"K by site"`` or
        ``"y = 0 at x = 0"``.
    units : True, dict or list, optional
        Makes the formula dimensionally right. True takes the units from names such as "dp [Pa]".
    settings : "gep", "ggep" or Settings, optional
        A preset, or the algorithm's own knobs.
    warm_start : bool
        Whether `fit` goes on with the last search, on the same data and with a further budget.
    random_state : int or RandomState, optional
        The seed. An integer gives the same formula as that ``--seed``.
    n_jobs : int, optional
        Cores to use: by default all, or as many as ``OMP_NUM_THREADS`` allows.
    scheduler : str or distributed.Client, optional
        A Dask cluster to search on, such as ``"tcp://host:8786"``. It needs ``dimorph[cluster]``.
    verbose : bool
        Whether to show progress and the front on standard error.

    Attributes
    ----------
    formula_ : Formula
        The chosen formula.
    law_ : str
        The usual name of its form, such as "Michaelis-Menten", or "".
    front_ : DataFrame
        The best formula of each size: size, loss, formula, r2, unseen_loss and chosen.
    constants_ : DataFrame
        The chosen formula's constants in printed order: value, standard_error, any unit, name,
        group, and the low and high end of the 95% profile interval. One that differs by group has
        a row for each. The error is 0 if the structure fixes it, and NaN if the data do not.
    parts_ : dict of Formula
        With a template, each unknown function in its own arguments.
    correlations_ : DataFrame
        With a template, those of the named constants that all groups share.
    noise_ : Noise
        How readings scatter about the formula. It prints in words. ``at(f)`` is the standard
        deviation at a value f, which for normal noise is ``hypot(absolute, relative*f)``, and
        ``outliers`` has those rows' positions.
    rivals_ : DataFrame
        The formulas that the data cannot rule out, with the chosen one first: formula, size,
        probability, the number of the guess that it is or 0, and its template if several were
        compared. What the probabilities lack of 1 belongs to forms that the search did not meet.
    checks_ : DataFrame
        What the residuals were tested for: name, statistic, p_value, passed, and the finding in
        words if it failed.
    verdict_ : Verdict or None
        Whether the formula ``is_law`` or an approximation; and on rows left out its ``r2``, beside
        a plane's ``plane_r2`` and a flexible model's ``smooth_r2``.
    loss_, unseen_loss_ : float
        Its loss on all rows, outliers included, and on those kept from the search (None for a
        small table). Under "auto" it is the mean squared error.
    formulas_, estimators_
        If y has several columns: the formula of each, and an estimator with all of the above.
    n_evaluations_ : int
        The count of candidates tried.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sigma: ArrayLike | None = None,
        x_sigma: Mapping[str, ArrayLike] | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Searches until the budget is spent, the fit is exact or Ctrl-C is pressed.

        A weight of 0 drops a row, and 2 counts it twice. `sigma` is the error bar of y, and
        `x_sigma` that of some variables by name: one number, or one for each row. `censored` is 1
        where the truth is above the reading, -1 where it is below, and 0 where it is a value.
        """
        whole = with_x_sigma(self._problem(X, y, sample_weight), x_sigma)
        return self._search([*for_each(whole, _targets(y, whole.y), sigma, censored)])

    def predict(self, X: ArrayLike, size: int | None = None) -> Floats:
        """Returns the values of the chosen formula, or of the front's formula of this size."""
        return self._values(X, size)

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Returns bounds on a new reading at each row or, with `noise=False`, on the curve."""
        return self._interval(X, level, noise)

    def derive(
        self, text: str, level: float = 0.95, X: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Estimates a formula of the constants, such as "log(2)/k" or "K['a']/K['b']".

        It gives the value, standard_error, low and high, with a row for each group. Constants that
        have no name are c1, c2 and so on, in printed order.

        The interval of a quantity of several constants is profiled on the rows, if the fit was one
        of least squares with up to 24 constants and 1,500 rows. Otherwise it is approximate, and on
        a few rows it can be 20% off. A model file holds no rows, so give a loaded model the X and y
        of its fit, if that had no weights.
        """
        return estimates_frame(derived.derive(self._model, text, level, self._shown(X, y)[0].dots))

    def invert(self, y: ArrayLike, level: float = 0.95, X: Any = None) -> pd.DataFrame:
        """Returns the input at which the curve has each value, with its error and interval.

        The interval allows for the noise of one reading and for the doubt about the curve. `X` is
        a frame or a dict with any other inputs and labels; without labels, each group gets a row.
        A value that the curve never has, or has twice, gives NaN.
        """
        values = as_numbers(y, "y").ravel()
        if X is not None and not hasattr(X, "keys"):
            raise InputError("X must be a frame or a dict, which names the other inputs")
        return estimates_frame(inversion.invert(self._model, values, level, () if X is None else X))

    def suggest(self, X: ArrayLike, count: int = 1) -> NDArray[np.intp]:
        """Returns the positions of the rows of X that are most worth measuring next, best first."""
        rows, labels = self._inputs(X)
        # Each target has its own picks, and they take turns.
        picks = [suggestion.suggest(m.required_rivals(), rows, count, labels) for m in self._models]
        return suggestion.in_turn(picks)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Returns R², at any scale of y. Of several targets it is their mean."""
        rows, labels = self._inputs(X)
        weights = checked_weights(sample_weight, len(rows))
        scores = [
            score(model.formula().at(rows, labels), measured, weights).r2
            for model, measured in self._with_targets(y, rows)
        ]
        return float(np.mean(scores))

    def formula(self, size: int | None = None, group: Any = None) -> Formula:
        """Returns the chosen formula, or the front's formula of this size.

        With a group, such as ``{"state": "treated"}``, the plain formula that holds in it.
        """
        return self._model.formula(size, group)

    def plot(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> Figure:
        """Draws the fit on X and y or else on the training rows, beside the front or residuals.

        A model file holds no rows, so a loaded model needs X and y to draw the fit.
        """
        from dimorph.report import drawing, table_plots

        return drawing.overview(table_plots.overview(self._model, self._shown(X, y)[0].dots))

    def report(
        self, path: PathLike, X: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> None:
        """Writes a page, with rows as for `plot`.

        A path that ends in .pdf, .svg or .png gets the figures, and one in .tex or .csv the table
        of constants.
        """
        write_report(path, [*map(table_findings, self._shown(X, y))])

    def _shown(self, X: Any, y: Any) -> Sequence[Assessment]:
        """Assesses each model on X and y, or on its training rows if they are not given."""
        check_is_fitted(self)
        if X is None and y is None:
            return self._assessed
        rows, labels = self._inputs(X)
        shown = []
        for model, measured in self._with_targets(y, rows):
            # Its outliers are marked only if these look like the rows that it was fitted to.
            is_fitted = len(rows) == model.training.rows
            is_fitted &= isclose(spread(measured, None), model.training.spread)
            problem = Problem(rows, measured, None, model.training.variables, labels=labels)
            shown.append(Assessment.of(model, problem, is_fitted))
        return shown

    def _with_targets(self, y: Any, rows: NDArray) -> Iterator[tuple[Model, NDArray]]:
        """Pairs each model with its column of y: by name if the names agree, else by position."""
        names = self._result.names
        columns = _targets(y, numbers(y, "y"))
        check_consistent_length(y, rows)
        if len(columns) != len(names):
            raise InputError(f"y needs a column for each of {', '.join(names)}")
        order = names if {*names} == {*columns} else columns
        return zip(self._models, (columns[name] for name in order), strict=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def estimators_(self) -> list[SymbolicRegressor]:
        return one_for_each(self) if self._models[1:] else [self]

    @property
    def parts_(self) -> dict[str, Formula]:
        filling = self._model.entry().filling
        return dict(filling.parts) if filling else {}

    @property
    def correlations_(self) -> pd.DataFrame:
        return pd.DataFrame(correlations(self._model.entry()), dtype=float)


def one_for_each(whole: FormulaEstimator) -> list[SymbolicRegressor]:
    """Returns an estimator for each of its formulas."""
    check_is_fitted(whole)
    return [SymbolicRegressor._of(Result.of(fit.model), [fit]) for fit in whole._assessed]


def _targets(y: Any, values: Floats) -> dict[str, Floats]:
    """Returns the columns of the values, by the names that they have in y."""
    if values.ndim != 2 or values.shape[1] == 1:
        name = getattr(y, "name", None)
        return {name if isinstance(name, str) else "y": column_or_1d(values, warn=True)}
    names = names_in(y)
    if len(names) != values.shape[1]:
        names = [f"y{k}" for k in range(values.shape[1])]
    if len({*names}) < len(names):
        raise InputError(f"two targets are named {max(names, key=names.count)!r}")
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))
