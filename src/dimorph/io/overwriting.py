"""Which files a command may replace: its own unchanged outputs of the same kind, and no input.

The digest of each output goes into a ledger, which later proves that a file is such an output.
"""

import hashlib
import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from dimorph.errors import InputError
from dimorph.io.files import PathLike, about, write_atomically

# Kinds of output. Any phrase that completes "it is not ..." will do.
MODEL = "a model"
REPORT = "a report"
PREDICTION = "a table of predictions"
ANYTHING = ""  # for a file that the user has told the command to go on from


def _ledger() -> Path:
    """Returns the file that lists the digests of this user's outputs."""
    folder = platformdirs.user_state_path("dimorph", appauthor=False, ensure_exists=True)
    return folder / "outputs.sha256"


def _digest(file: Any, kind: str) -> bytes:
    """Hashes a file's content together with its kind."""
    return hashlib.file_digest(file, lambda: hashlib.sha256(f"{kind}\0".encode())).digest()


def write_output(path: PathLike, content: str | bytes, kind: str) -> None:
    """Writes a file that a later command may replace, as long as nobody changes it."""
    content = content.encode() if isinstance(content, str) else content
    with suppress(OSError), _ledger().open("ab") as ledger:  # with no entry, a file is only safer
        ledger.write(_digest(io.BytesIO(content), kind))
    write_atomically(path, content)


def is_replaceable(path: Path, kind: str) -> bool:
    """Says whether the file is absent, empty, or byte for byte an output of this kind."""
    if kind == ANYTHING or not path.exists() or not path.stat().st_size:
        return True
    with suppress(OSError), path.open("rb") as file:
        # The ledger is just the digests' bytes, one after another.
        return _digest(file, kind) in _ledger().read_bytes()
    return False


def check_outputs(
    outputs: Iterable[tuple[Path | None, str]], inputs: Iterable[Path | None], force: bool
) -> None:
    """Refuses, before any work is done, an output that is unwritable or would destroy a file."""
    # An output is a path with its kind. It may be neither an input nor an earlier output.
    taken = [path for path in inputs if path]
    for path, kind in outputs:
        if str(path) == "-":
            raise InputError("an output needs a file's name, not '-'")
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue  # writing to a pipe or a device destroys nothing
        folder = path.resolve().parent
        if path.is_dir():
            cause = "it is a folder"
        elif any(_is_same(path, other) for other in taken):
            cause = "this command already uses that file"
        elif not folder.is_dir():
            cause = f"there is no folder {path.parent}"
        elif not all(os.access(each, os.W_OK) for each in (folder, path) if each.exists()):
            cause = "permission denied"
        elif not (force or is_replaceable(path, kind)):
            cause = (
                f"it exists, and is not {kind} as dimorph wrote it here; name another file, or "
                "pass --force to replace it"
            )
        else:
            taken.append(path)
            continue
        raise InputError(f"cannot write {path}: {cause}")


def check_folder(folder: Path, may_hold_files: bool) -> None:
    """Refuses a folder that holds files, since a command may delete files in its folder."""
    if not may_hold_files and (other := next(folder.glob("*"), None)):
        raise InputError(
            f"{folder} already holds other files, such as {other.name}; name another folder, "
            "or pass --force to write there"
        )


def make_folder(folder: Path) -> None:
    """Makes the folder and its parents, unless they exist."""
    with about(f"cannot write the folder {folder}"):
        if folder.is_file():
            raise InputError("it is a file")
        folder.mkdir(parents=True, exist_ok=True)


def _is_same(path: Path, other: Path) -> bool:
    """Says whether two paths lead to one file, also by a link or as standard input."""
    with suppress(OSError):  # a file is absent, or standard input is none
        status = os.fstat(sys.stdin.fileno()) if str(other) == "-" else other.stat()
        return os.path.samestat(path.stat(), status)
    return path.resolve() == other.resolve()
