"""The kernels' machine code on disk."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import binding

PACKAGE = Path(__file__).parents[2]

# `internal` rests on Numba's internals, so it serves only where tests/kernels has passed.
_LAST_TESTED = (0, 68)
USES_INTERNALS = numba.version_info.short <= _LAST_TESTED and not os.getenv("DIMORPH_PUBLIC_NUMBA")


def source_hash(*paths: Path) -> str:
    """Returns a hash of these Python files, and of all those at any depth in these folders."""
    digest = hashlib.sha256()
    for path in paths:
        for source in sorted(path.rglob("*.py"), key=Path.as_posix) if path.is_dir() else [path]:
            digest.update(source.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:16]


def _cache_folder() -> Path | None:
    """Returns a writable folder for these sources on this type of processor.

    Numba misses a change in another file's callee. It also writes its index without a lock, so
    two machines that share a home folder could each load the other's machine code.
    """
    sources = source_hash(PACKAGE / "kernels", PACKAGE / "formula" / "operators.py")
    host = [binding.get_process_triple(), binding.get_host_cpu_name()]
    with suppress(RuntimeError):  # LLVM cannot list every processor's features
        host.append(binding.get_host_cpu_features().flatten())
    chosen = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    key = ascii((PACKAGE, sources, numba.__version__, USES_INTERNALS, sys.version, host, chosen))
    digest = hashlib.sha256(key.encode())
    with suppress(OSError, RuntimeError):  # RuntimeError: the user has no home folder
        user = os.environ.get("LOCALAPPDATA") or os.environ.get("XDG_CACHE_HOME")
        base = os.environ.get("NUMBA_CACHE_DIR") or user or Path.home() / ".cache"
        folder = Path(base, "dimorph", digest.hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # fails unless the folder is writable
        return folder
    return None


CACHE = _cache_folder()


@contextmanager
def in_our_folder() -> Iterator[None]:
    """Sends each function that Numba begins to cache meanwhile into `CACHE`."""
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE)
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous


def is_compiled(function: Callable[..., Any]) -> bool:
    """Returns whether a kernel is in memory or on disk, so that a call will not compile it."""
    if cast(Any, function).signatures:
        return True
    # Numba names a file of machine code module.function-line….nbc.
    return CACHE is not None and any(CACHE.glob(f"*/*.{function.__name__}-*.nbc"))
