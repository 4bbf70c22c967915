"""The kinds of compiled function, and Numba's flags for them.

They cannot allocate, and have no closures, comprehensions, recursion, default arguments or `:=`.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding

from dimorph.kernels.jit.cache import CACHE, PACKAGE, USES_INTERNALS, is_compiled, source_hash

if USES_INTERNALS:
    from dimorph.kernels.jit import internal as _compiler
else:
    from dimorph.kernels.jit import public as _compiler  # type: ignore[no-redef]

__all__ = ["CACHE", "PACKAGE", "is_compiled", "source_hash"]

Function = TypeVar("Function", bound=Callable[..., Any])

int64 = cast(Callable[[Any], int], np.int64)  # in a kernel, int() keeps a narrower type

_FLAGS = {"error_model": "numpy", "fastmath": False}

_separate: list[Any] = []  # their machine code lives as long as they do


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL and is cached on disk."""
    return _compiler.kernel(function, nogil=True, **_FLAGS)


def separate(function: Function) -> Function:
    """Compiles, at once, a helper that takes integers and returns nothing.

    Kernels call it by its symbol. Any other helper is optimized again in each kernel that calls it.
    """
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    compiled = _compiler.c_function(function, signature, **_FLAGS)
    _separate.append(compiled)
    symbol = f"dimorph_{function.__name__}"
    binding.add_symbol(symbol, compiled.address)
    return cast(Function, numba.types.ExternalFunction(symbol, signature))


def helper(function: Function) -> Function:
    """Compiles a function that kernels call. To Python it stays as it is."""
    _compiler.register(function, forceinline=False, **_FLAGS)
    return function


def inlined(function: Function) -> Function:
    """Compiles a helper that is always merged into its caller."""
    _compiler.register(function, forceinline=True, **_FLAGS)
    return function


def specialized(function: Function, cases: Iterable[int]) -> Function:
    """Compiles a helper with no result once for each of these values of its first argument.

    What depends on that argument alone is then decided once, and not within its loops.
    """
    return cast(Function, _compiler.switch(inlined(function), tuple(cases)))


def for_each_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a user's function of two numbers as one of two arrays. Its first call compiles it."""

    @functools.cache
    def compiled() -> Any:
        # If the user has compiled it already, `py_func` is the Python function behind it.
        row = numba.njit(getattr(function, "py_func", function), error_model="numpy")

        @numba.njit
        def loop(a: Any, b: Any) -> Any:
            out = np.empty(len(a))
            for i in range(len(a)):
                out[i] = row(a[i], b[i])
            return out

        return loop

    return lambda a, b: compiled()(np.ascontiguousarray(a), np.ascontiguousarray(b))
