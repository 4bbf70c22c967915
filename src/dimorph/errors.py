"""The error that a user can mend."""

from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the place."""


class ClusterError(InputError):
    """A cluster cannot be used, or no longer. `model` then holds the search so far, if any."""

    model: Any = None


def in_quotes(names: Sequence[str], most: int = 12) -> str:
    """Lists names for a message, as in "'a', 'b' and 3 more"."""
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(map(repr, names[:most])) + more
