"""An estimator that may hold several others: one for each target, or for each class."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from dimorph.errors import InputError
from dimorph.estimators.base import FormulaEstimator, seed_from
from dimorph.estimators.inputs import sort_columns
from dimorph.formula.formula import Formula
from dimorph.io.files import PathLike
from dimorph.model.model import Model
from dimorph.model.model_file import save
from dimorph.model.result import Result
from dimorph.options import Options
from dimorph.structure.outputs import search_each


class NotOne(InputError, AttributeError):
    """An attribute that is absent must say so in the way that `hasattr` expects."""


class Composite(FormulaEstimator):
    _parts: Sequence[Any] = ()
    _whole: Result  # without the models, which the parts hold

    @classmethod
    def _from_outputs(cls, outputs: Result, part: type[FormulaEstimator]) -> Self:
        options = Options.from_json(outputs.options)
        estimator = cls(random_state=options.seed, **options.parameters())
        estimator._parts = [part._from_model(model) for model in outputs.by_name().values()]
        estimator._whole = replace(outputs, models=())
        estimator._adopt_columns()
        return estimator

    def _begin(self) -> Model | None:
        if self._parts and self.warm_start:
            raise InputError("cannot resume with one target: the last fit had several")
        self._parts = ()
        return super()._begin()

    def _fit_each(
        self,
        part: FormulaEstimator,
        whole: Result,
        X: Any,
        targets: Mapping[str, Any],
        sample_weight: Any,
        **fixed: Any,
    ) -> None:
        """Fits a clone of `part` to each target. `fixed` are the options that are not our own."""
        import pandas as pd

        resumes = self.warm_start and (self._parts or hasattr(self, "_model"))
        if not resumes:
            self._begin()
        elif not self._parts or self._whole.names != whole.names:
            raise InputError("cannot resume with other targets or classes than the last fit's")
        seed = self._whole.options["seed"] if resumes else seed_from(self.random_state)
        options = Options(seed=seed, **self.parameters())
        self._whole = replace(whole, options=options.to_json())
        self._parts = self._parts or [clone(part) for _ in targets]
        names, how = list(targets), self.get_params(deep=False) | {"random_state": seed}

        def search(k: int, own: Options) -> Model:
            estimator = self._parts[k].set_params(**how | own.parameters())
            estimator.fit(X, pd.Series(targets[names[k]], name=names[k]), sample_weight)
            self._adopt_columns()
            return estimator._model

        previous = self._outputs().models
        search_each(replace(options, **fixed), _variables(X), names, previous, search)

    def _adopt_columns(self) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self._parts[0], name):
                setattr(self, name, getattr(self._parts[0], name))
            elif hasattr(self, name):
                delattr(self, name)

    def _outputs(self) -> Result:
        models = [part._model for part in self._parts if hasattr(part, "_model")]
        return replace(self._whole, models=tuple(models))

    def _stacked(self, each: Callable[[Any], Any]) -> NDArray[np.float64]:
        """With a last axis along the parts."""
        return np.stack([each(part) for part in self.estimators_], axis=-1)

    def _with(self, y: Any) -> list[tuple[Any, Any]]:
        """Each part with its column of y: by name if y has the same names, else by position."""
        names = self._whole.names
        columns = dict.fromkeys(names) if y is None else targets_in(y)
        if len(columns) != len(names):
            raise InputError(f"y needs a column for each of {', '.join(names)}")
        order = names if {*names} == {*columns} else columns
        return [(part, columns[name]) for part, name in zip(self.estimators_, order, strict=True)]

    def _fitted(self) -> Model:
        if not self._parts:
            return super()._fitted()
        if len(self.estimators_) > 1:
            raise NotOne(
                f"the model has {len(self._parts)} formulas: see formulas_, or ask one of "
                "estimators_, which holds an estimator for each"
            )
        return self._parts[0]._model

    @property
    def estimators_(self) -> list[Any]:
        check_is_fitted(self)
        return list(self._parts or [self])

    @property
    def formulas_(self) -> tuple[Formula, ...]:
        return tuple(part._fitted().entry().formula for part in self.estimators_)

    @property
    def n_evaluations_(self) -> int:
        return sum(part._fitted().run.evaluations for part in self.estimators_)

    def save(self, path: PathLike) -> None:
        """Writes the model file, which `dimorph.load` and the commands read."""
        check_is_fitted(self)
        save(self._outputs() if self._parts else self._model, path)

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(part, "_model") for part in self._parts or [self])

    def _repr_html_(self) -> str:
        if self._parts and self.__sklearn_is_fitted__():
            return "".join(part._repr_html_() for part in self._parts)
        return super()._repr_html_()


def _variables(X: Any) -> list[str]:
    names = list(getattr(X, "columns", ()))
    if names and all(isinstance(name, str) for name in names):
        labels = sort_columns(X, None).labels
        return [name for j, name in enumerate(names) if j not in labels]
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    return [f"x{j}" for j in range(shape[1] if len(shape) == 2 else 0)]


def targets_in(y: Any) -> dict[str, Any]:
    """The columns of y by name, if it has several."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2 or hasattr(y, "tocsr"):
        return {}
    names = list(getattr(y, "columns", ()))
    if not (names and all(isinstance(name, str) for name in names)):
        return {f"y{k}": column for k, column in enumerate(np.asarray(y).T)}
    if len({*names}) < len(names):
        raise InputError(f"two targets are named {max(names, key=names.count)!r}")
    return {name: y[name] for name in names}
