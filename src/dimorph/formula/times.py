"""Dates and durations as seconds, whatever their resolution and time zone."""

import datetime
from typing import Any

import numpy as np

from dimorph.errors import InputError

_KINDS = {"M": "dates", "m": "durations"}
_DATES, _DURATIONS = (datetime.date, np.datetime64), (datetime.timedelta, np.timedelta64)


def as_numbers(values: Any, what: str) -> np.ndarray:
    """Floats, with times in seconds, and NaN where a value is masked or missing."""
    try:
        if np.iscomplexobj(values):
            raise ValueError("they are complex")
        values = in_seconds(values)[0]
        if hasattr(values, "isna"):  # NumPy cannot convert pandas.NA
            values = values.astype(float)
        return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers: {error}") from None


def in_seconds(values: Any) -> tuple[Any, list[str]]:
    """The values with times as numbers, and "dates", "durations" or "" for each column.

    Dates count from 1970 in UTC. Without any times, these are the same object and no kinds.
    """
    dtype = getattr(values, "dtype", None)
    if getattr(dtype, "kind", "O") not in "OMm":
        return values, []
    array = np.asarray(values, getattr(dtype, "base", None) if hasattr(dtype, "tz") else None)
    if array.dtype.kind in _KINDS:
        columns = array.shape[1] if array.ndim == 2 else 1
        return _seconds(array), [_KINDS[array.dtype.kind]] * columns
    if array.dtype != object or not array.size or array.ndim > 2:
        return values, []
    table = array.reshape(-1, array.shape[1] if array.ndim == 2 else 1)
    times = [_from_objects(column) for column in table.T]
    if all(column is None for column in times):
        return values, []
    table = table.copy()
    for j, column in enumerate(times):
        if column is not None:
            table[:, j] = _seconds(column)
    return table.reshape(array.shape), ["" if t is None else _KINDS[t.dtype.kind] for t in times]


def _seconds(times: np.ndarray) -> np.ndarray:
    """Whole seconds and the rest apart, so that every resolution rounds alike."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    return whole.astype(np.int64) + (times - whole) / np.timedelta64(1, "s")


def _from_objects(column: np.ndarray) -> np.ndarray | None:
    types = set(map(type, column))
    if not any(issubclass(kind, _DATES + _DURATIONS) for kind in types):
        return None
    import pandas as pd

    present = column[~pd.isna(column)]
    if all(isinstance(value, _DURATIONS) for value in present):
        return pd.to_timedelta(column).to_numpy()
    if all(isinstance(value, _DATES) for value in present):
        return pd.to_datetime(column, utc=True).tz_localize(None).to_numpy()
    raise ValueError("a column mixes dates or durations with other values")
