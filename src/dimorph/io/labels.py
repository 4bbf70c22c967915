"""Columns of labels, which put the rows into groups."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import BLANK, MAX_GROUPS, label
from dimorph.io.columns import Column, clean_label

_LEAST_FILLED = 0.75  # of the rows; a column with fewer labels holds remarks


def _coded(column: Column) -> tuple[NDArray, list[str]]:
    """Returns a code for each row, and the text for which each code stands."""
    coded = column.spelled().fill_null("").combine_chunks().dictionary_encode()
    texts = [clean_label(text.strip()) for text in coded.dictionary.to_pylist()]
    return coded.indices.to_numpy(), texts


def labels_of(column: Column, known: Collection[str] = ()) -> NDArray:
    """Returns each row's label. A number is spelled as in a data frame, unless it is `known`."""
    codes, texts = _coded(column)
    if column.kind != "text":
        _, first_rows = np.unique(codes, return_index=True)
        respelled = [
            text if text in known or np.isnan(value) else label(value)
            for text, value in zip(texts, column.values[first_rows], strict=True)
        ]
        # 1.1 and 1.10 may be two samples, but 1 and 1.0 are one.
        if len(set(respelled)) >= len({text.removesuffix(".0") for text in texts}):
            texts = respelled
    as_fitted = {clean_label(text): text for text in known} | {"": BLANK}
    return np.array([as_fitted.get(text, text) for text in texts], object)[codes]


def why_no_group(column: Column) -> str | None:
    """Returns the reason why a column of text names no groups, or None if it does."""
    codes, texts = _coded(column)
    count = len(set(texts) - {""})
    filled = np.array(texts, object).astype(bool)[codes].sum()
    if filled / 2 < count < filled:
        return "it holds text that seldom repeats"
    if count in (1, filled) or filled < _LEAST_FILLED * len(codes):
        return "it holds text"
    return f"it has over {MAX_GROUPS:,} labels" if count > MAX_GROUPS else None
