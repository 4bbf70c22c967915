"""From the log-odds of a classifier's formulas to its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import label


def formula_names(classes: Sequence[Any]) -> tuple[str, ...]:
    """Of the classes that have a formula: all, or the second of two."""
    return tuple(map(label, classes[1:] if len(classes) == 2 else classes))


def _by_class(log_odds: NDArray) -> NDArray[np.float64]:
    columns = log_odds if log_odds.ndim == 2 else log_odds[:, None]
    return np.c_[-columns, columns] if columns.shape[1] == 1 else columns


def likeliest(log_odds: NDArray) -> NDArray[np.intp]:
    return _by_class(log_odds).argmax(axis=1)


def probabilities(log_odds: NDArray) -> NDArray[np.float64]:
    """Each class's probability against all others, scaled so that a row's add up to one."""
    from scipy.special import log_expit, softmax

    return softmax(log_expit(_by_class(log_odds)), axis=1)
