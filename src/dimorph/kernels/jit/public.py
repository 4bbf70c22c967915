"""Compiling through Numba's public interface alone, for a release that has not been tested.

It offers the same functions as `internal`, whose code compiles sooner and runs a little faster.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

from dimorph.kernels.jit.cache import CACHE, in_our_folder


def kernel(function: Callable[..., Any], **flags: Any) -> Any:
    with in_our_folder():
        return numba.njit(cache=bool(CACHE), **flags)(function)


def c_function(function: Callable[..., Any], signature: Any, **flags: Any) -> Any:
    with in_our_folder():
        return numba.cfunc(signature, cache=bool(CACHE), **flags)(function)


def register(function: Callable[..., Any], **flags: Any) -> None:
    register_jitable(**flags)(function)


def switch(function: Callable[..., None], cases: tuple[int, ...]) -> Callable[..., None]:
    return function
