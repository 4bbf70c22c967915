"""What a search reports while it runs. Importing this does not import Numba."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Progress(NamedTuple):
    evaluations: int
    seconds: float
    done: float  # the share of the budget that is spent
    best: str
    loss: float
    checkpoint: Callable[[], Any]  # finishes a copy of the search, as what it would return
