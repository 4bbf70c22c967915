"""All compile policy: Numba's flags and the disk cache."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding

Function = TypeVar("Function", bound=Callable[..., Any])

# For constant arguments: Numba compiles a function anew for each literal that it is called with.
int64 = cast(Callable[[Any], int], np.int64)


def _cache_folder() -> Path | None:
    """A writable folder named by the sources: Numba misses a change in another file's callee."""
    here = Path(__file__).parent
    digest = hashlib.sha256(f"{here} {numba.__version__} {sys.version}".encode())
    for source in [*sorted(here.glob("*.py")), here.parent / "formula" / "operators.py"]:
        digest.update(source.read_bytes())
    with suppress(OSError, RuntimeError):  # RuntimeError: the user has no home folder
        user = os.environ.get("LOCALAPPDATA") or os.environ.get("XDG_CACHE_HOME")
        base = os.environ.get("NUMBA_CACHE_DIR") or user or Path.home() / ".cache"
        folder = Path(base, "dimorph", digest.hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    return None


CACHE = _cache_folder()

# A callee inherits its first caller's flags, so every function states them all. Without Numba's
# runtime (`_nrt`) a kernel cannot allocate, and in return it counts no references.
_FLAGS = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}


_separate: list[Any] = []  # their machine code lives as long as they do


def _cached(compiler: Callable[..., Any], function: Function, **flags: Any) -> Any:
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(CACHE or "")
    try:
        return compiler(cache=bool(CACHE), **_FLAGS | flags)(function)
    finally:
        numba.config.CACHE_DIR = previous


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, _cached(numba.njit, function, nogil=True))


def separate(function: Function) -> Function:
    """A helper of integers with no result, compiled at once and called by its symbol.

    Numba optimizes any other helper again in each caller, and in each of their callers.
    """
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    _separate.append(_cached(partial(numba.cfunc, signature), function, no_cfunc_wrapper=False))
    symbol = f"dimorph_{function.__name__}"
    binding.add_symbol(symbol, _separate[-1].address)
    return cast(Function, numba.types.ExternalFunction(symbol, signature))


def helper(function: Function) -> Function:
    """Compiles a function that only kernels call. Having no Python entry, it compiles faster."""
    return cast(Function, numba.extending.register_jitable(**_FLAGS)(function))


def inlined(function: Function) -> Function:
    """A helper that is always merged into its caller."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, **_FLAGS)(function))


def spliced(function: Function) -> Function:
    """A helper that Numba pastes into its caller, so that large callees are optimized once less."""
    return cast(Function, numba.njit(inline="always", **_FLAGS)(function))


def for_each_row(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """A user's function of two numbers as one of two arrays. Its first call compiles it."""

    @cache
    def compiled() -> Any:
        row = numba.njit(getattr(function, "py_func", function), error_model="numpy")

        @numba.njit
        def loop(a: Any, b: Any) -> Any:
            out = np.empty(len(a))
            for i in range(len(a)):
                out[i] = row(a[i], b[i])
            return out

        return loop

    return lambda a, b: compiled()(np.ascontiguousarray(a), np.ascontiguousarray(b))


def is_compiled(function: Callable[..., Any]) -> bool:
    """Whether a kernel is in memory or on disk, so that calling it will not start the compiler."""
    if cast(Any, function).signatures:
        return True
    return CACHE is not None and any(CACHE.glob(f"*/*.{function.__name__}-*.nbc"))
