"""What the estimators share: their parameters, the search, the front and saving."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dimorph import api
from dimorph.errors import ClusterError, InputError
from dimorph.estimators import inputs
from dimorph.formula.times import in_seconds
from dimorph.io.files import PathLike
from dimorph.model.model import Constant, Entry, Model, Rival
from dimorph.model.model_file import save
from dimorph.model.noise import Noise
from dimorph.options import Options, Parameters
from dimorph.report import page
from dimorph.report.assessment import Assessment
from dimorph.report.table_findings import table_findings
from dimorph.structure.problem import Problem

if TYPE_CHECKING:
    import pandas as pd


@dataclass(kw_only=True, eq=False, repr=False)
class FormulaEstimator(Parameters, BaseEstimator):
    """The parameters are described in `SymbolicRegressor`."""

    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None
    scheduler: Any = None
    verbose: bool = False

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        options, training = Options.from_json(model.options), model.training
        estimator = cls(random_state=options.seed, **options.parameters())
        estimator._model = model
        estimator.n_features_in_ = len(inputs.features(training))
        if training.named:
            estimator.feature_names_in_ = np.array(inputs.features(training), dtype=object)
        return estimator

    def _begin(self) -> Model | None:
        """The model to go on from, if any."""
        previous = getattr(self, "_model", None) if self.warm_start else None
        if previous is None and hasattr(self, "_model"):
            del self._model  # if this fit fails, no old model meets new columns
        return previous

    def _problem(self, X: Any, y: Any, sample_weight: Any, previous: Model | None) -> Problem:
        columns = inputs.sort_columns(X, previous.training if previous else None)
        target, how = getattr(y, "name", None), {"dtype": np.float64, "reset": not previous}
        X, y = validate_data(self, columns.numbers, in_seconds(y)[0], y_numeric=True, **how)
        given = getattr(self, "feature_names_in_", None)
        names = [f"x{j}" for j in range(X.shape[1])] if given is None else [*map(str, given)]
        if previous and previous.training.groups:
            names = inputs.features(previous.training)
        labels = {names[j]: own for j, own in columns.labels.items()}
        times = {names[j]: kind for j, kind in columns.times.items()}
        if previous:
            inputs.check_times(columns.times, previous.training)
            times = previous.training.source.get("times", {})
            if absent := [name for name in previous.training.groups if name not in labels]:
                raise InputError(f"cannot resume with other data: X lacks the column {absent[0]!r}")
        for name, own in labels.items():
            inputs.check_repeats(name, own)
        if len(labels) == len(names):
            raise InputError("X needs a column of numbers beside its labels")
        return Problem(
            X=inputs.without_labels(X, names, [*labels]),
            y=np.asarray(y, dtype=np.float64),
            weights=checked_weights(sample_weight, len(y)),
            variables=tuple(name for name in names if name not in labels),
            target=target if isinstance(target, str) else "y",
            named=given is not None,
            source=({"times": times} if times else {}) | ({"inputs": names} if labels else {}),
            labels=labels,
        )

    def _inputs(self, X: Any) -> inputs.Inputs:
        """Other rows of the columns that were fitted."""
        training = self._fitted().training
        columns, names = inputs.sort_columns(X, training), inputs.features(training)
        X = validate_data(self, columns.numbers, dtype=np.float64, reset=False)
        inputs.check_times(columns.times, training)
        labels = {names[j]: own for j, own in columns.labels.items()}
        return inputs.Inputs(inputs.without_labels(X, names, training.groups), labels)

    def _search(self, problem: Problem, previous: Model | None) -> Model:
        options = Options(
            seed=previous.options["seed"] if previous else seed_from(self.random_state),
            **self.parameters(),
        )
        if self.verbose:
            from dimorph.report import terminal
        with terminal.watch(problem.columns) if self.verbose else nullcontext() as show:
            try:
                model = api.fit(
                    problem,
                    options,
                    jobs=self.n_jobs,
                    scheduler=self.scheduler,
                    previous=previous,
                    on_progress=show,
                )
            except ClusterError as error:
                if error.model is None:
                    raise
                self._model: Model = error.model
                advice = "The estimator holds the search so far: fit with warm_start=True to go on"
                raise ClusterError(f"{error}. {advice}") from None
        if self.verbose:
            terminal.show(table_findings(Assessment(model)), stderr=True)
        return model

    def save(self, path: PathLike) -> None:
        """Writes the model file, which `dimorph.load` and the commands read."""
        save(self._fitted(), path)

    def _front(self, heading: str, formulas: Callable[[Entry], Any]) -> pd.DataFrame:
        import pandas as pd

        model = self._fitted()
        frame = pd.DataFrame(
            [(e.size, e.loss, formulas(e), model.r2(e), e.unseen_loss) for e in model.front],
            columns=["size", "loss", heading, "r2", "unseen_loss"],
        )
        return frame.astype({"unseen_loss": float}).assign(chosen=frame.index == model.chosen)

    @property
    def constants_(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(self._fitted().entry().parameters, columns=Constant._fields)
        units = ["unit"] * bool(self._fitted().training.units)
        frame = frame[["value", "standard_error", *units, "name", "group"]]
        return frame.astype({"value": float, "standard_error": float})

    @property
    def noise_(self) -> Noise:
        return self._rivals("noise_")[0].noise

    @property
    def rivals_(self) -> pd.DataFrame:
        import pandas as pd

        rows = [
            (r.formula, r.formula.size, r.probability, r.guess) for r in self._rivals("rivals_")
        ]
        return pd.DataFrame(rows, columns=["formula", "size", "probability", "guess"])

    def _rivals(self, attribute: str) -> tuple[Rival, ...]:
        """An attribute that is absent must say so in the way that `hasattr` expects."""
        try:
            return self._fitted().required_rivals()
        except InputError as error:
            raise AttributeError(f"no {attribute}, since {error}") from None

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

    def __getstate__(self) -> dict[str, Any]:
        """A Dask Client cannot be pickled, so its address stands for it."""
        state = dict(super().__getstate__())
        if hasattr(self.scheduler, "scheduler"):
            state["scheduler"] = getattr(self.scheduler.scheduler, "address", None)
        return state

    def __sklearn_clone__(self) -> Self:
        """A clone shares a Dask Client."""
        twin = super(FormulaEstimator, copy.copy(self)).__sklearn_clone__()
        twin.scheduler = self.scheduler
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _repr_html_(self) -> str:
        if not hasattr(self, "_model"):
            return super()._repr_html_()
        return page.notebook_view(table_findings(Assessment(self._model)))

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        if self.__sklearn_is_fitted__():
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**kwargs)


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    if not isinstance(random_state, Integral):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not 0 <= int(random_state) < 2**63:
        raise InputError(f"random_state must be from 0 to 2**63 - 1, not {random_state}")
    return int(random_state)


def checked_weights(sample_weight: Any, rows: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {rows} rows")
    return weights
