"""The scikit-learn estimators."""

import numpy as np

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
        return DynamicsRegressor._of(result)
    if result.classes:
        classifier = SymbolicClassifier._of(result)
        classifier.classes_ = np.array(result.classes)
        return classifier
    return (SymbolicRegressor if result.kind == "table" else BasisRegressor)._of(result)
