"""The scikit-learn estimators."""

from __future__ import annotations

from dimorph.estimators.basis import BasisRegressor
from dimorph.estimators.classifier import SymbolicClassifier
from dimorph.estimators.dynamics import DynamicsRegressor
from dimorph.estimators.symbolic import SymbolicRegressor
from dimorph.io.files import PathLike
from dimorph.model import model_file


def load(
    path: PathLike,
) -> SymbolicRegressor | SymbolicClassifier | BasisRegressor | DynamicsRegressor:
    """Opens a model file as a fitted estimator. It runs no code from the file."""
    result = model_file.load(path)
    if result.system:
        return DynamicsRegressor._from_outputs(result)
    if not result.is_single:
        kind = SymbolicClassifier if result.classes else SymbolicRegressor
        return kind._from_outputs(result, SymbolicRegressor)
    (model,) = result.models
    return (BasisRegressor if model.training.basis else SymbolicRegressor)._from_model(model)
