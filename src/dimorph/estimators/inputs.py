"""The columns of X that are not plain numbers: times become seconds, and labels name groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.grouped import BLANK
from dimorph.formula.times import in_seconds
from dimorph.model.model import Training

if TYPE_CHECKING:
    import pandas as pd


class Inputs(NamedTuple):
    X: NDArray[np.float64]
    labels: dict[str, NDArray[np.object_]]


class Sorted(NamedTuple):
    """Each column is known by its place."""

    numbers: Any  # for scikit-learn to check, with zeros in the place of labels
    times: dict[int, str]
    labels: dict[int, NDArray[np.object_]]


def features(training: Training) -> list[str]:
    """The variables and the group columns, in the order in which X has them."""
    both, order = [*training.variables, *training.groups], training.source.get("inputs", [])
    return order if sorted(order) == sorted(both) else both


def sort_columns(X: Any, training: Training | None) -> Sorted:
    """A fitted model knows its group columns. It finds them anywhere, and they may be absent."""
    groups = training.groups if training else ()
    order = features(training) if training else []
    if (frame := _as_frame(X, bool(groups))) is None:
        X, kinds = in_seconds(X)
        return Sorted(X, {j: kind for j, kind in enumerate(kinds) if kind}, {})
    columns = list(frame.items())
    if groups:
        columns = _with_groups(columns, order, groups)
    numbers, times, labels = [], {}, {}
    for j, (_, column) in enumerate(columns):
        is_group = j < len(order) and order[j] in groups
        values, kinds = (column, []) if is_group else in_seconds(column)
        if kinds:
            times[j] = kinds[0]
        elif is_group or (not training and _holds_labels(column)):
            values = np.zeros(len(frame))
            if column is not None:
                labels[j] = np.where(column.isna(), BLANK, column.to_numpy(object))
        numbers.append(getattr(values, "array", values))
    if not (times or labels or groups):
        return Sorted(X, {}, {})
    frame = type(frame)(dict(enumerate(numbers)))
    return Sorted(frame.set_axis([name for name, _ in columns], axis=1), times, labels)


def _as_frame(X: Any, also_arrays: bool) -> pd.DataFrame | None:
    if not (hasattr(X, "columns") or (also_arrays and np.ndim(X) == 2)):
        return None
    import pandas as pd

    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "to_pandas"):  # of Polars or Arrow
        return X.to_pandas()
    return None if hasattr(X, "columns") else pd.DataFrame(X)


def _with_groups(
    columns: list[tuple[Any, Any]], order: list[str], groups: Sequence[str]
) -> list[tuple[Any, Any]]:
    """With each group column in the place that it had, and None for one that is absent."""
    named = any(isinstance(name, str) for name, _ in columns)
    if not named and len(columns) == len(order):
        return columns
    given, rest = dict(columns), [pair for pair in columns if pair[0] not in groups]
    for j, name in enumerate(order):
        if name in groups:
            rest.insert(j, (name if named else j, given.get(name)))
    return rest


def _holds_labels(column: pd.Series) -> bool:
    """Text that reads as measurements stays numbers, as everywhere in scikit-learn."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "biufc" or not any(isinstance(v, str) for v in column):
        return False
    counts = column.dropna().astype(str).value_counts(sort=False)
    numbers = pd.to_numeric(counts.index.to_numpy(object), errors="coerce")
    is_word = np.isnan(numbers)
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


def check_labels(labels: dict[str, NDArray], before: Training | None) -> None:
    """Of the group columns, in a fit that may go on from an earlier one."""
    if before and (absent := [name for name in before.groups if name not in labels]):
        raise InputError(f"cannot resume with other data: X lacks the column {absent[0]!r}")
    for name, column in labels.items():
        if 1 < len(column) == len(set(column.tolist())):
            raise InputError(
                f"column {name!r} holds labels that never repeat, so it can be neither a variable "
                "nor a group: drop it, or make it the frame's index"
            )


def check_times(times: dict[int, str], training: Training) -> None:
    """Nothing says in which unit a model that was fitted on numbers counts time."""
    names = features(training)
    for name, kind in ((names[j], kind) for j, kind in times.items()):
        if kind != (fitted := training.source.get("times", {}).get(name, "numbers")):
            raise InputError(
                f"column {name!r} holds {kind}, but the model was fitted on {fitted} there: "
                f"pass {fitted} as in that fit, or fit again"
            )


def without_labels(X: NDArray, names: Sequence[str], groups: Sequence[str]) -> NDArray:
    return X[:, [name not in groups for name in names]] if groups else np.asarray(X)
