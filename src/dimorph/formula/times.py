"""Dates and durations as seconds, whatever their resolution and time zone."""

import datetime
from typing import Any

import numpy as np

from dimorph.errors import InputError

_KINDS = {"M": "dates", "m": "durations"}
_DATES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)


def as_numbers(values: Any, what: str) -> np.ndarray:
    """Returns floats, with times in seconds, and NaN where a value is masked or missing."""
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
    """Returns the values with times as numbers, and each column's "dates", "durations" or "".

    Dates count from 1970 in UTC. Without any times, these are the same object and no kinds.
    """
    dtype = getattr(values, "dtype", None)
    if getattr(dtype, "kind", "O") not in "OMm":  # NumPy's objects, dates and durations
        return values, []
    # With a time zone, NumPy would get an object for each date.
    array = np.asarray(values, getattr(dtype, "base", None) if hasattr(dtype, "tz") else None)
    if array.dtype.kind not in "OMm" or not array.size:
        return values, []
    width = array.shape[-1] if array.ndim > 1 else 1
    columns = [_typed(column) for column in array.reshape(-1, width).T]
    kinds = [_KINDS.get(column.dtype.kind, "") for column in columns]
    if not any(kinds):
        return values, []
    numbers = [_seconds(column) if column.dtype != object else column for column in columns]
    return np.column_stack(numbers).reshape(array.shape), kinds


def _seconds(times: np.ndarray) -> np.ndarray:
    """Counts whole seconds and the rest apart, so that every resolution rounds alike."""
    whole = times.astype(f"{times.dtype.kind}8[s]")  # datetime64 or timedelta64, in seconds
    return whole.astype(np.int64) + (times - whole) / np.timedelta64(1, "s")


def _typed(column: np.ndarray) -> np.ndarray:
    """Gives a column NumPy's own type for times, if its objects are any."""
    types = set(map(type, column)) if column.dtype == object else ()
    if not any(issubclass(kind, _DATES + _DURATIONS) for kind in types):
        return column
    import pandas as pd

    present = column[~pd.isna(column)]
    if all(isinstance(value, _DURATIONS) for value in present):
        return pd.to_timedelta(column).to_numpy()
    if all(isinstance(value, _DATES) for value in present):
        return pd.to_datetime(column, utc=True).tz_localize(None).to_numpy()
    raise ValueError("a column mixes dates or durations with other values")
