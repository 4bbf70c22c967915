"""From the log-odds of a classifier's formulas to its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import label


def formula_names(classes: Sequence[Any]) -> tuple[str, ...]:
    """Names the classes that have a formula: all, or the second of two."""
    return tuple(map(label, classes[1:] if len(classes) == 2 else classes))


def _by_class(log_odds: NDArray) -> NDArray[np.float64]:
    """Returns a column for each class, where two classes had only one."""
    columns = np.c_[log_odds]  # a vector becomes one column
    return np.c_[-columns, columns] if columns.shape[1] == 1 else columns


def likeliest(log_odds: NDArray) -> NDArray[np.intp]:
    """Returns the index of each row's likeliest class."""
    return _by_class(log_odds).argmax(axis=1)


def probabilities(log_odds: NDArray) -> NDArray[np.float64]:
    """Returns each class's probability against all others, scaled to add up to one."""
    from scipy.special import log_expit, softmax

    return softmax(log_expit(_by_class(log_odds)), axis=1)
