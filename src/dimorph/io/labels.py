"""Columns of labels, which put the rows into groups."""

from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dimorph.formula.grouped import BLANK, MAX_GROUPS, label
from dimorph.io.columns import Column, clean_label


def _coded(column: Column) -> tuple[NDArray[np.int32], list[str]]:
    """A code for each row, and the text for which each code stands."""
    coded = pc.fill_null(column.spelled(), "").combine_chunks().dictionary_encode()
    return coded.indices.to_numpy(), [clean_label(t.strip()) for t in coded.dictionary.to_pylist()]


def labels_of(column: Column, known: Collection[str] = ()) -> NDArray[np.object_]:
    """Each row's label. Numbers are spelled as a data frame would give them, unless `known`."""
    codes, texts = _coded(column)
    if column.kind != "text":
        values = column.values[np.unique(codes, return_index=True)[1]].tolist()
        plain = [
            text if text in known or np.isnan(value) else label(value)
            for text, value in zip(texts, values, strict=True)
        ]
        # 1.1 and 1.10 may be two samples, but 1 and 1.0 are one.
        if len(set(plain)) >= len({text.removesuffix(".0") for text in texts}):
            texts = plain
    spelled = {clean_label(fitted): fitted for fitted in known} | {"": BLANK}
    return np.array([spelled.get(text, text) for text in texts], object)[codes]


def why_no_group(column: Column) -> str | None:
    """For a column of text that the user has not named."""
    codes, texts = _coded(column)
    count, filled = len(set(texts) - {""}), np.bincount(codes) @ list(map(bool, texts))
    if 2 * count > filled:
        return "it holds text that seldom repeats" if count < filled else "it holds text"
    if count == 1 or 4 * filled < 3 * len(codes):  # such as remarks
        return "it holds text"
    return f"it has over {MAX_GROUPS:,} labels" if count > MAX_GROUPS else None
