"""The data that an estimator is given: times, labels of groups, error bars and limits."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from dimorph.errors import InputError, in_quotes
from dimorph.formula.grouped import BLANK
from dimorph.formula.times import as_numbers, in_seconds
from dimorph.io.identifiers import is_identifier
from dimorph.model.model import Training
from dimorph.structure.problem import Problem


def features(training: Training) -> list[str]:
    """Returns the variables and the group columns, in the order in which X has them."""
    both = [*training.variables, *training.groups]
    order = training.source.get("inputs", [])
    return order if sorted(order) == sorted(both) else both


def read_columns(
    estimator: Any, X: Any, training: Training | None
) -> tuple[NDArray, dict[str, NDArray], list[str], dict[str, str]]:
    """Returns the variables, the labels, the names of both, and the kinds of any times.

    A fitted model knows its group columns. It finds them anywhere, and they may be absent.
    """
    order = features(training) if training else []
    groups = training.groups if training else ()
    X = X.to_pandas() if hasattr(X, "to_pandas") else X  # from Polars or Arrow
    absent: list[str] = []
    if groups and np.ndim(X) == 2:
        X, absent = _with_groups(pd.DataFrame(X), order, groups)
    labels = {}
    if isinstance(X, pd.DataFrame):
        # In a copy, times become seconds and labels are set aside, so that only numbers are left.
        given, X = X, X.copy(deep=False)
        kinds = []
        for j, (_, column) in enumerate(given.items()):
            is_group = j in map(order.index, groups)
            seconds, found = (column, []) if is_group else in_seconds(column)
            kinds += found or [""]
            if found:
                X.isetitem(j, seconds)
            elif is_group or (not training and _holds_labels(column)):
                labels[j] = np.where(column.isna(), BLANK, column.to_numpy(object))
                X.isetitem(j, np.zeros(len(X)))  # so that scikit-learn can check the names
    else:
        X, kinds = in_seconds(X)
    X = validate_data(estimator, X, dtype=np.float64, reset=not training)
    made_up = [f"x{j}" for j in range(X.shape[1])]
    names = order or [*map(str, getattr(estimator, "feature_names_in_", made_up))]
    times = {name: kind for name, kind in zip(names, kinds, strict=False) if kind}
    for name, kind in times.items():
        # Nothing says in which unit a model that was fitted on numbers counts time.
        if training and kind != (fitted := training.source.get("times", {}).get(name, "numbers")):
            raise InputError(
                f"column {name!r} holds {kind}, but the model was fitted on {fitted} there: "
                f"pass {fitted} as in that fit, or fit again"
            )
    by_name = {names[j]: column for j, column in labels.items() if names[j] not in absent}
    # `labels` goes by the columns' positions, and those columns are no variables.
    return np.delete(X, [*labels], axis=1) if labels else np.asarray(X), by_name, names, times


def _with_groups(
    frame: pd.DataFrame, order: list[str], groups: tuple[str, ...]
) -> tuple[pd.DataFrame, list[str]]:
    """Puts each group column in the place that it had, and also names those that are absent."""
    is_named = any(isinstance(name, str) for name in frame)
    if not is_named and frame.shape[1] == len(order):
        return frame, []
    whole = frame.drop(columns=[*groups], errors="ignore")
    for name in sorted(groups, key=order.index):
        place = min(order.index(name), whole.shape[1])
        whole.insert(
            place, name if is_named else place, frame.get(name, BLANK), allow_duplicates=True
        )
    return whole, [name for name in groups if name not in frame]


def _holds_labels(column: pd.Series) -> bool:
    """Says whether a column names groups. Text that reads as measurements stays numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "biufc" or not any(isinstance(v, str) for v in column):
        return False
    counts = column.dropna().astype(str).value_counts(sort=False)
    numbers = pd.to_numeric(counts.index.to_numpy(object), errors="coerce")
    is_word = np.isnan(numbers)
    # Numbers are labels if they are whole, and each occurs twice or more on average.
    numbers_repeat = 2 * np.sum(~is_word) <= counts[~is_word].sum()
    are_labels = bool(numbers_repeat and (numbers[~is_word] % 1 == 0).all())
    if not is_word.any():
        return are_labels
    # A label such as "control" is about as frequent as any other. A mark such as "n.d." is not.
    words_are_rare = 2 * counts[is_word].max() < counts.median()
    if is_word.mean() < 0.5 and (words_are_rare or not are_labels):
        raise InputError(
            f"column {column.name!r} holds numbers, but also {counts.index[is_word][0]!r:.40}: "
            'mend that, or make it a group with astype("category")'
        )
    return True


def without_identifiers(X: NDArray, names: tuple[str, ...]) -> NDArray:
    """Makes any column that only numbers the rows constant, so that no search can use it."""
    for j, name in enumerate(names):
        if len(names) > 1 and is_identifier(name, X[:, j]):
            message = f"column {name!r} numbers the rows, so it is ignored: rename it to use it"
            warnings.warn(message, stacklevel=4)  # at the user's call of fit
            X = X.copy()
            X[:, j] = X[0, j]
    return X


def check_labels(labels: dict[str, NDArray], before: Training | None) -> None:
    """Refuses labels that never repeat, and the lack of a column that the fit before had."""
    if before and (absent := [name for name in before.groups if name not in labels]):
        raise InputError(f"cannot resume with other data: X lacks the column {absent[0]!r}")
    for name, column in labels.items():
        if 1 < len(column) == len(set(column.tolist())):
            raise InputError(
                f"column {name!r} holds labels that never repeat, so it can be neither a variable "
                "nor a group: drop it, or make it the frame's index"
            )


def with_x_sigma(problem: Problem, x_sigma: Mapping[str, Any] | None) -> Problem:
    """Adds the error bars of some variables to the problem."""
    if x_sigma is None:
        return problem
    if not hasattr(x_sigma, "keys") or not {*x_sigma.keys()} <= {*problem.variables}:
        known = in_quotes(problem.variables)
        raise InputError(f"x_sigma must be a dict of error bars by variable: {known}")
    bars = {}
    for name, given in x_sigma.items():
        (bars[name],) = _by_row(given, "x_sigma", len(problem.X))
        if bars[name].min() < 0:
            raise InputError("x_sigma cannot be negative")
    # The source names the column of each variable's bars, and these come from none.
    source = problem.source | {"x_sigma": dict.fromkeys(bars, "")}
    return replace(problem, x_sigma=bars, source=source)


def for_each(
    whole: Problem, targets: dict[str, NDArray], sigma: Any, censored: Any
) -> Iterator[Problem]:
    """Yields each target's problem. Error bars and limits have one column, or one for each."""
    shape = len(whole.X), len(targets)
    sides = _by_row(0 if censored is None else censored, "censored", *shape)
    if not np.isin(sides, (-1, 0, 1)).all():
        raise InputError("censored takes 1 for a truth above the reading, -1 for below, or 0")
    if sigma is not None and whole.weights is not None:
        raise InputError("give sample_weight or sigma, not both")
    for k, (target, y) in enumerate(targets.items()):
        problem = replace(whole, y=y, target=target)
        if sigma is not None:
            bars = _by_row(sigma, "sigma", *shape)[k]
            if bars.min() <= 0:
                raise InputError("sigma must be above zero")
            # A weight is 1/σ². The key "sigma" says so, and here names no column.
            problem = replace(problem, weights=bars**-2.0, source=whole.source | {"sigma": ""})
        yield problem.with_censored(sides[k])


def _by_row(given: Any, name: str, rows: int, count: int = 1) -> NDArray:
    """Repeats one number, or one for each row, to the shape (count, rows)."""
    values = as_numbers(given, name).T
    if values.shape not in ((), (rows,), (1, rows), (count, rows)) or not np.isfinite(values).all():
        raise InputError(f"{name} must be one finite number, or one for each of {rows:,} rows")
    return np.broadcast_to(values, (count, rows)).copy()


def names_in(table: Any) -> list[str]:
    """Returns the names in a dict, a frame or a column, or none unless they are all text."""
    keys = table if isinstance(table, Mapping) else getattr(table, "columns", None)
    keys = [getattr(table, "name", None)] if keys is None else list(keys)
    return keys if all(isinstance(key, str) for key in keys) else []
