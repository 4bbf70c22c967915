"""The scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dimorph import fitting
from dimorph.data.files import PathLike
from dimorph.data.model import Model
from dimorph.data.model_file import load_model, save_model
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.report.findings import Findings
from dimorph.report.sample import Sample, sample_rows
from dimorph.search.settings import Settings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Finds a short formula for y in the columns of X.

    Parameters
    ----------
    time_limit : float, optional
        Seconds to search, not counting compilation. Given alone, it replaces the default budget.
    max_evaluations : int, optional
        The count of candidates to try. Under this budget a seed repeats on any count of threads.
    max_size : int, optional
        The most operators, variables and constants that a formula may have.
    operators : list of str, optional
        The operators to search with, such as ``["+", "*", "/", "exp"]``.
    loss : "mse"
        The weighted mean squared error.
    settings : "gep", "ggep" or Settings, optional
        A preset, or the algorithm's own knobs.
    warm_start : bool
        Whether `fit` goes on with the last search, on the same data and with a further budget.
    random_state : int or RandomState, optional
        The seed.
    n_jobs : int, optional
        Threads: one by default, and -1 for all cores.
    verbose : bool
        Whether to show progress and the front on standard error.

    Attributes
    ----------
    formula_ : Formula
        The chosen formula. An array's columns are named x0, x1, ...
    front_ : DataFrame
        The best formula of each size: size, loss, formula, r2, unseen_loss and chosen.
    constants_ : DataFrame
        The chosen formula's constants in printed order: value and standard_error.
    loss_, unseen_loss_ : float
        Its loss on the training rows, and on those kept from the search (None if none were).
    n_evaluations_ : int
        The count of candidates tried.
    """

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        max_size: int | None = None,
        operators: Sequence[str] | None = None,
        loss: str = "mse",
        settings: str | Settings | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.time_limit = time_limit
        self.max_evaluations = max_evaluations
        self.max_size = max_size
        self.operators = operators
        self.loss = loss
        self.settings = settings
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Searches until the budget is spent, the fit is exact or Ctrl-C is pressed."""
        previous = getattr(self, "_model", None) if self.warm_start else None
        target = getattr(y, "name", None)
        if previous is None and hasattr(self, "_model"):
            del self._model  # if this fit fails, no old model meets new columns
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, reset=not previous)
        names = getattr(self, "feature_names_in_", None)
        problem = fitting.Problem(
            X=np.asarray(X),
            y=np.asarray(y, dtype=np.float64),
            weights=_weights(sample_weight, np.shape(y)),
            variables=tuple(
                (f"x{j}" for j in range(self.n_features_in_)) if names is None else map(str, names)
            ),
            target=target if isinstance(target, str) else "y",
            named=names is not None,
        )
        self._model: Model = self._search(problem, previous)
        self._sample: Sample | None = sample_rows(problem.X, problem.y, problem.weights)
        return self

    def _search(self, problem: fitting.Problem, previous: Model | None) -> Model:
        options = fitting.Options(
            seed=previous.options["seed"] if previous else _seed(self.random_state),
            **{name: getattr(self, name) for name in _SEARCH_PARAMETERS},
        )
        if self.verbose:
            from dimorph.report import terminal
        with terminal.watch(problem.variables) if self.verbose else nullcontext() as show:
            model = fitting.fit(
                problem, options, jobs=self.n_jobs, previous=previous, on_progress=show
            )
        if self.verbose:
            terminal.print_findings(Findings(model), stderr=True)
        return model

    def predict(self, X: ArrayLike, size: int | None = None) -> NDArray[np.float64]:
        """The values of the chosen formula, or of the front's formula of this size."""
        return self.formula(size)(validate_data(self, X, dtype=np.float64, reset=False))

    def formula(self, size: int | None = None) -> Formula:
        """The chosen formula, or the front's formula of this size."""
        return self._fitted().entry(size).formula

    def save(self, path: PathLike) -> None:
        """Writes the model file, which `dimorph.load` and the commands read."""
        save_model(self._fitted(), path)

    def plot(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> Figure:
        """Draws the front, and the fit on X and y or else on the training rows.

        A model file holds no rows, so a loaded model needs X and y to draw the fit.
        """
        from dimorph.report.plots import overview

        return overview(self._fitted(), self._rows(X, y))

    def report(
        self, path: PathLike, X: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> None:
        """Writes the page that `dimorph fit --report` writes, with rows as for `plot`."""
        from dimorph.report.page import write_report

        write_report(path, Findings(self._fitted()), self._rows(X, y))

    def _rows(self, X: Any, y: Any) -> Sample | None:
        if X is None and y is None:
            return self._sample
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, reset=False)
        return sample_rows(X, y, None)

    @property
    def formula_(self) -> Formula:
        return self.formula()

    @property
    def front_(self) -> pd.DataFrame:
        import pandas as pd

        model = self._fitted()
        frame = pd.DataFrame(
            [(e.size, e.loss, e.formula, model.r2(e), e.unseen_loss) for e in model.front],
            columns=["size", "loss", "formula", "r2", "unseen_loss"],
        )
        return frame.astype({"unseen_loss": float}).assign(chosen=frame.index == model.chosen)

    @property
    def constants_(self) -> pd.DataFrame:
        import pandas as pd

        constants = self._fitted().entry().constants
        return pd.DataFrame(constants, columns=["value", "standard_error"], dtype=float)

    @property
    def loss_(self) -> float:
        return self._fitted().entry().loss

    @property
    def unseen_loss_(self) -> float | None:
        return self._fitted().entry().unseen_loss

    @property
    def n_evaluations_(self) -> int:
        return self._fitted().run.evaluations

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _repr_html_(self) -> str:
        from dimorph.report.markup import notebook_view

        return notebook_view(self._model) if hasattr(self, "_model") else super()._repr_html_()

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        if hasattr(self, "_model"):
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**kwargs)


_SEARCH_PARAMETERS = ("operators", "max_size", "settings", "loss", "max_evaluations", "time_limit")


def load(path: PathLike) -> SymbolicRegressor:
    """Opens a model file as a fitted estimator. It runs no code from the file."""
    model = load_model(path)
    options, training = fitting.Options.from_json(model.options), model.training
    estimator = SymbolicRegressor(
        random_state=options.seed, **{name: getattr(options, name) for name in _SEARCH_PARAMETERS}
    )
    estimator._model, estimator._sample = model, None
    estimator.n_features_in_ = len(training.variables)
    if training.named:
        estimator.feature_names_in_ = np.array(training.variables, dtype=object)
    return estimator


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    if not isinstance(random_state, Integral):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not 0 <= int(random_state) < 2**63:
        raise InputError(f"random_state must be from 0 to 2**63 - 1, not {random_state}")
    return int(random_state)


def _weights(sample_weight: Any, shape: tuple[int, ...]) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(shape, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != shape:
        raise InputError(f"sample_weight has shape {weights.shape}, but y has shape {shape}")
    return weights
