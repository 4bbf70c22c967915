"""Columns that only name their rows. In a sorted table, such a column would seem to explain it."""

import re

import numpy as np

_NAME = re.compile(r"(?i)|unnamed: 0|#|index|row|rownames|n[or]\.|(.*[ _.-])?id|(?-i:.*[a-z]I[dD])")
SPARSEST = 3  # numbers for each row: an "ID" that skips more may be an inner diameter


def is_identifier(name: str, values: np.ndarray) -> bool:
    """Judges by its name and its values, since days and doses count from 1 too."""
    if not _NAME.fullmatch(name.strip()):
        return False
    values = values[~np.isnan(values)]
    are_whole_and_distinct = not (values % 1).any() and 0 < len(np.unique(values)) == len(values)
    if not are_whole_and_distinct:
        return False
    return name in ("", "Unnamed: 0") or np.ptp(values) < SPARSEST * len(values)
