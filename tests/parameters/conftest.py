import numpy as np
import pytest

from dimorph.api import fit_target
from dimorph.model.model_file import dumps, loads
from dimorph.options import Options
from dimorph.structure.problem import Problem


@pytest.fixture
def fitted():
    """A model as its file gives it back."""

    def fitted(columns, y, labels=None, previous=None, weights=None, **options):
        X = np.column_stack(list(columns.values()))
        rest = {key: options.pop(key) for key in {"censored", "x_sigma", "source"} & {*options}}
        problem = Problem(X, y, weights, tuple(columns), named=True, labels=labels or {}, **rest)
        options = Options(**{"max_evaluations": 20_000} | options)
        return loads(dumps(fit_target(problem, options, previous=previous))).models[0]

    return fitted
