"""Reading and writing whole files, with errors that a user can act on."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO

from dimorph.errors import InputError

PathLike = str | os.PathLike[str]
Content = bytes | mmap

_BLOCK_BYTES = 16_000_000


def display_name(path: PathLike) -> str:
    """Returns what a message calls the file."""
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts a file's or a key's name before the message of any error in its input or files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
    except OSError as error:
        raise InputError(f"{subject}: {error.strerror}") from error


@contextmanager
def if_damaged(message: str) -> Iterator[None]:
    """Words any error of a library as `message`, which may show that error at {}."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(message.format(error)) from error


def read_up_to(file: IO[bytes], limit: int) -> bytes:
    """Reads all of a stream, or else a little more than the limit."""
    copy = io.BytesIO()
    while copy.tell() <= limit and (block := file.read(_BLOCK_BYTES)):
        copy.write(block)
    return copy.getvalue()


def read_content(path: PathLike, limit: int) -> Content:
    """Maps the file into memory if it can, and else reads it. "-" is standard input."""
    with (
        about(f"cannot read {display_name(path)}"),
        nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file,
    ):
        try:
            content: Content = mmap(file.fileno(), 0, access=ACCESS_READ, offset=file.tell())
        except (OSError, ValueError):  # such as a pipe, or an empty file
            content = read_up_to(file, limit)
    if len(content) > limit:
        raise InputError(f"{display_name(path)}: larger than the limit of {limit // 10**6:,} MB")
    return content


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replaces the file in one step, so that a kill or a full disk leaves the old one whole."""
    path = Path(path)
    content = content.encode() if isinstance(content, str) else content
    with about(f"cannot write {path}"):
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # a pipe or a device must not be replaced
            return
        # A draft is written beside the file, and renamed once it is on the disk.
        path = path.resolve()
        # Its name is hidden and unique, and is cut short to stay within the system's limit.
        draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
