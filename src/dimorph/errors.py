"""The error that a user can mend."""

from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the place."""


class ClusterError(InputError):
    """A cluster cannot be used, or no longer. `model` then holds the search so far, if any."""

    model: Any = None
