"""Columns that only name their rows. In a sorted table, such a column would seem to explain it."""

import re

import numpy as np

# No name at all, the usual ones for a row's number, or one such as sample_id or sampleID.
_NAME = re.compile(r"(?i)|unnamed: 0|#|index|row|rownames|n[or]\.|(.*[ _.-])?id|(?-i:.*[a-z]I[dD])")
SPARSEST = 3  # numbers for each row: an "ID" that skips more may be an inner diameter


def is_identifier(name: str, values: np.ndarray) -> bool:
    """Says whether a column numbers the rows. Its name must say so, as days count from 1 too."""
    if not _NAME.fullmatch(name.strip()):
        return False
    values = values[~np.isnan(values)]
    are_whole_and_distinct = not (values % 1).any() and 0 < len(np.unique(values)) == len(values)
    if not are_whole_and_distinct:
        return False
    return name in ("", "Unnamed: 0") or np.ptp(values) < SPARSEST * len(values)
