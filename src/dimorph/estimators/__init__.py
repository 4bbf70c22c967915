"""The scikit-learn estimators."""

from __future__ import annotations

from dimorph.data.files import PathLike
from dimorph.data.model_file import load_model
from dimorph.estimators.symbolic import SymbolicRegressor


def load(path: PathLike) -> SymbolicRegressor:
    """Opens a model file as a fitted estimator. It runs no code from the file."""
    return SymbolicRegressor._from_model(load_model(path))
