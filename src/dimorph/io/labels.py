"""Columns of labels, which put the rows into groups."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from dimorph.formula.grouped import BLANK, MAX_GROUPS, label
from dimorph.io.columns import Column, clean_label


def labels_of(column: Column, known: Collection[str] = ()) -> NDArray[np.object_]:
    """Each row's label. Numbers are spelled as a data frame would give them, unless `known`."""
    codes, texts = column.labels()
    if column.kind != "text":
        found, first = np.unique(codes, return_index=True)
        values = column.values[first[found >= 0]].tolist()
        plain = [
            text if text in known or np.isnan(value) else label(value)
            for text, value in zip(texts, values, strict=True)
        ]
        # 1.1 and 1.10 may be two samples, but 1 and 1.0 are one.
        merged = {text.removesuffix(".0") for text in texts}
        texts = plain if len(set(plain)) >= len(merged) else texts
    spelled = {clean_label(fitted): fitted for fitted in known}
    texts = [spelled.get(text, text) for text in texts]
    return np.array([*texts, BLANK], object)[codes]


def why_no_group(column: Column) -> str | None:
    """For a column of text that the user has not named."""
    codes, texts = column.labels()
    filled = int((codes >= 0).sum())
    if 2 * len(texts) > filled:
        return "it holds text that seldom repeats" if len(texts) < filled else "it holds text"
    if len(texts) == 1 or 4 * filled < 3 * len(codes):  # such as remarks
        return "it holds text"
    return f"it has over {MAX_GROUPS:,} labels" if len(texts) > MAX_GROUPS else None
