"""Finished work on disk at once, a line of JSON for each entry, so that a long command resumes."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from dimorph.errors import InputError
from dimorph.io.files import about


class Journal:
    """An open journal, which holds the file's lock until it is closed."""

    def __init__(self, path: Path, take: Callable[[Any], None], disposable: bool = False) -> None:
        """Passes each entry so far to `take`, which raises ValueError if it is damaged.

        A damaged line is an error, unless a crash cut it short or the journal is `disposable`.
        """
        with about(path), ExitStack() as on_error:
            self.file = on_error.enter_context(path.open("a+b"))
            _lock(self.file)
            self.file.seek(0)
            for number, line in enumerate(self.file, 1):
                try:
                    if line.strip():
                        take(json.loads(line))
                except InputError:
                    raise
                except (TypeError, ValueError, RecursionError):
                    if not line.endswith(b"\n"):
                        # A crash cut this last line short, so it is removed.
                        self.file.truncate(self.file.tell() - len(line))
                        break
                    if not disposable:
                        raise InputError(f"line {number} is damaged") from None
                if not line.endswith(b"\n"):
                    self.file.write(b"\n")
            # All went well, so the file stays open until `close` is called.
            self.close = on_error.pop_all().close

    def add(self, entry: Any) -> None:
        """Appends an entry, and waits until it is on the disk."""
        self.file.write(json.dumps(entry).encode() + b"\n")
        self.file.flush()
        os.fsync(self.file.fileno())


def _lock(file: IO[bytes]) -> None:
    """Locks the file. The system lifts that when the process ends, however that happens."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(1 << 30)  # past the end, since Windows would also keep readers out
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise InputError("another dimorph is running in its folder") from None
    except OSError:  # some cluster file systems have no locks
        pass
