"""The error that a user can mend."""

from collections.abc import Sequence
from typing import Any

MOST_NAMED = 12  # in a message


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the place."""


class ClusterError(InputError):
    """A cluster cannot be used, or no longer. `model` then holds the search so far, if any."""

    model: Any = None


def in_quotes(names: Sequence[str]) -> str:
    """Lists names for a message, as in "'a', 'b' and 3 more"."""
    more = f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
    return ", ".join(map(repr, names[:MOST_NAMED])) + more
