"""What the estimators share: their parameters, the search, its result and saving."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from dimorph import api
from dimorph.errors import ClusterError, InputError
from dimorph.estimators import inputs
from dimorph.formula.formula import Formula
from dimorph.formula.times import in_seconds
from dimorph.io.files import PathLike
from dimorph.model import derived, model_file
from dimorph.model.intervals import interval
from dimorph.model.model import Absent, Constant, Model, Verdict
from dimorph.model.noise import Noise
from dimorph.model.result import Result
from dimorph.options import Options, Parameters
from dimorph.report.assessment import Assessment
from dimorph.report.findings import Findings
from dimorph.report.page import notebook_view
from dimorph.report.table_findings import front_facts, table_findings
from dimorph.structure.problem import Problem

Floats = NDArray[np.float64]

FIGURES = ("value", "standard_error", "low", "high")
_SEEDS = 2**31 - 1  # that are drawn from


@dataclass(kw_only=True, eq=False, repr=False)
class FormulaEstimator(Parameters, BaseEstimator):
    """The parameters are described in `SymbolicRegressor`."""

    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None
    scheduler: Any = None
    verbose: bool = False

    @classmethod
    def _of(cls, result: Result, assessed: Sequence[Assessment] = ()) -> Self:
        """Returns an estimator that is as if it had just found this result."""
        options = Options.from_json(result.options)
        training = result.models[0].training
        estimator = cls(random_state=options.seed, **options.parameters())
        estimator._result = result
        estimator._assessed = [*(assessed or map(Assessment, result.by_name().values()))]
        features = inputs.features(training)
        estimator.n_features_in_ = len(features)
        if training.named:
            estimator.feature_names_in_ = np.array(features, object)
        return estimator

    def _problem(self, X: Any, y: Any, sample_weight: Any) -> Problem:
        """Checks the data of a fit, whose y may have several columns."""
        if not self.warm_start:
            self.__dict__.pop("_result", None)  # if this fit fails, no old model meets new columns
        last_training = self._result.models[0].training if hasattr(self, "_result") else None
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X, labels, names, times = inputs.read_columns(self, X, last_training)
        y = numbers(y, "y")
        check_consistent_length(X, y)
        inputs.check_labels(labels, last_training)
        variables = tuple(name for name in names if name not in labels)
        source: dict[str, Any] = {"inputs": names} if labels else {}
        # A resumed fit keeps its record of which columns held dates or durations.
        if times := last_training.source.get("times", {}) if last_training else times:
            source["times"] = times
        X = inputs.without_identifiers(X, variables)
        weights = checked_weights(sample_weight, len(X))
        is_named = hasattr(self, "feature_names_in_")
        return Problem(X, y, weights, variables, named=is_named, source=source, labels=labels)

    def _inputs(self, X: Any) -> tuple[NDArray, dict[str, NDArray]]:
        """Reads other rows of the columns that were fitted, and their labels."""
        return inputs.read_columns(self, X, self._models[0].training)[:2]

    def _search(self, problems: Any, classes: Sequence[Any] = ()) -> Self:
        """Runs the search and keeps its result, or what there is of it if a cluster fails."""
        from dimorph.report import terminal

        previous: Result | None = getattr(self, "_result", None)
        seed = previous.options["seed"] if previous else seed_from(self.random_state)
        with terminal.watch() if self.verbose else nullcontext() as update:
            try:
                self._result: Result = api.fit(
                    problems,
                    Options(seed=seed, **self.parameters()),
                    classes=classes,
                    jobs=self.n_jobs,
                    scheduler=self.scheduler,
                    previous=previous,
                    on_progress=update,
                )
            except ClusterError as error:
                if error.model is None:
                    raise
                self._result = error.model
                self._assessed = [*map(Assessment, self._result.models)]
                advice = "The estimator holds the search so far: fit with warm_start=True to go on"
                raise ClusterError(f"{error}. {advice}") from None
        self._assess(problems)
        if self.verbose:
            terminal.show(*self._findings(), stderr=True)
        return self

    def _assess(self, problems: Any) -> None:
        """Keeps what the plots need of the data."""
        self._assessed = [*map(Assessment.of, self._models, problems)]

    def _findings(self) -> list[Findings]:
        """Returns what is said about each formula."""
        return [*map(table_findings, self._assessed)]

    def save(self, path: PathLike) -> None:
        """Writes the model file, which `dimorph.load` and the commands read."""
        model_file.save(self._found, path)

    @property
    def _found(self) -> Result:
        """Returns the result, and refuses an estimator that is not fitted."""
        check_is_fitted(self)
        return self._result

    @property
    def _models(self) -> list[Model]:
        """Returns the model of each target."""
        return [*self._found.by_name().values()]

    @property
    def _model(self) -> Model:
        """Returns the one model, and refuses if there are several."""
        model, *others = self._models
        if others:
            raise Absent(
                f"the model has {len(self._models)} formulas: see formulas_, or ask one of "
                "estimators_, which holds an estimator for each"
            )
        return model

    def _values(self, X: Any, size: int | None = None) -> Floats:
        """Evaluates the formula, with a column for each if there are several."""
        rows, labels = self._inputs(X)
        return _stacked([model.formula(size).at(rows, labels) for model in self._models])

    def _interval(self, X: Any, level: float, noise: bool) -> tuple[Floats, Floats]:
        """Returns the lower and the upper bounds, each in the shape of the values."""
        rows, labels = self._inputs(X)
        low, high = _stacked(
            [interval(m.required_rivals(), rows, level, noise, labels) for m in self._models]
        )
        return low, high

    @property
    def formula_(self) -> Formula:
        """The chosen formula."""
        return self._model.formula()

    @property
    def formulas_(self) -> tuple[Formula, ...]:
        """The chosen formula of each target, class or element."""
        return tuple(formula for model in self._models for formula in model.entry().formulas)

    @property
    def front_(self) -> pd.DataFrame:
        """The best formula of each size."""
        facts = front_facts(Assessment(self._model))
        front = pd.DataFrame(facts, columns=["size", "loss", "formula", "r2", "unseen_loss"])
        return front.astype({"unseen_loss": float}).assign(chosen=front.index == self._model.chosen)

    @property
    def constants_(self) -> pd.DataFrame:
        """The chosen formula's constants, with their errors and intervals."""
        units = ["unit"] if self._model.training.units else []
        columns = "value", "standard_error", *units, "name", "group", "low", "high"
        constants = frame(self._model.entry().parameters, *columns)
        return constants.astype(dict.fromkeys(FIGURES, float))

    def derive(self, text: str, level: float = 0.95) -> pd.DataFrame:
        """Estimates a formula of the constants, such as "log(2)/k" or "K['a']/K['b']".

        It gives the value, standard_error, low and high, with a row for each group. Constants that
        have no name are c1, c2 and so on, in printed order. The interval of a quantity of several
        constants is approximate, since it is rebuilt from theirs.
        """
        return estimates_frame(derived.derive(self._model, text, level, self._assessed[0].dots))

    @property
    def law_(self) -> str:
        """The usual name of the formula's form, if it has one."""
        return self._model.entry().law

    @property
    def checks_(self) -> pd.DataFrame:
        """The tests of the residuals."""
        return frame(self._model.checks, "name", "statistic", "p_value", "passed", "finding")

    @property
    def verdict_(self) -> Verdict | None:
        """How the formula stands beside plain rivals."""
        return self._model.verdict

    @property
    def noise_(self) -> Noise:
        """How readings scatter about the formula."""
        return self._model.required_rivals()[0].noise

    @property
    def rivals_(self) -> pd.DataFrame:
        """The formulas that the data cannot rule out."""
        rivals = self._model.required_rivals()
        return frame(rivals, "formula", "size", "probability", "guess", "template")

    @property
    def loss_(self) -> float:
        """The loss on all rows."""
        return self._model.entry().loss

    @property
    def unseen_loss_(self) -> float | None:
        """The loss on the rows that were kept from the search."""
        return self._model.entry().unseen_loss

    @property
    def n_evaluations_(self) -> int:
        """The count of candidates tried."""
        return self._found.evaluations

    def __getstate__(self) -> dict[str, Any]:
        """Puts the address of a Dask Client in its place, since that cannot be pickled."""
        state = dict(super().__getstate__())
        if hasattr(self.scheduler, "scheduler"):
            state["scheduler"] = getattr(self.scheduler.scheduler, "address", None)
        return state

    def __sklearn_clone__(self) -> Self:
        """Returns a clone that shares any Dask Client."""
        # The copy goes through __getstate__, so scikit-learn clones an address and not a Client.
        twin = super(FormulaEstimator, copy.copy(self)).__sklearn_clone__()
        twin.scheduler = self.scheduler
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        """Counts as fitted once it has a result."""
        return hasattr(self, "_result")

    def _repr_html_(self) -> str:
        """Shows a fitted model's summary in a notebook."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_html_()
        return "".join(map(notebook_view, self._findings()))

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Overrules scikit-learn's diagram, which a notebook would prefer."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def _stacked(by_model: list[Any]) -> Any:
    """Gives the models a last axis, if there are several."""
    return np.stack(by_model, axis=-1) if len(by_model) > 1 else by_model[0]


def frame(records: Sequence[Any], *columns: str) -> pd.DataFrame:
    """Tabulates these attributes of each record."""
    return pd.DataFrame(map(attrgetter(*columns), records), columns=[*columns])


def estimates_frame(estimates: Sequence[Constant]) -> pd.DataFrame:
    """Tabulates derived or inverted values."""
    return frame(estimates, *FIGURES, "group")


def numbers(values: Any, name: str) -> Floats:
    """Returns finite numbers in any shape, with times in seconds."""
    seconds, _ = in_seconds(values)
    return check_array(seconds, input_name=name, dtype=np.float64, ensure_2d=False, allow_nd=True)


def seed_from(random_state: Any) -> int:
    """Takes an integer as the seed, and else draws one."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEEDS))
    return int(check_random_state(random_state).randint(_SEEDS))


def checked_weights(sample_weight: Any, rows: int) -> Floats | None:
    """Returns a weight for each row, or None if none were given."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = numbers(sample_weight, "sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {rows} rows")
    return weights
