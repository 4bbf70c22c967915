"""Gets the kernels of a search ready before its clock starts."""

from functools import cache
from typing import Any

import numpy as np

from dimorph.evolution.archipelago import Archipelago
from dimorph.kernels import jit
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.lsq.levenberg_marquardt import fit_constants
from dimorph.structure.scalar import Structure

_KERNELS: tuple[Any, ...] = (evolve, fit_constants)


def is_compiled() -> bool:
    """Tells whether the next search can start without compiling the kernels."""
    return all(map(jit.is_compiled, _KERNELS))


@cache
def load_kernels() -> None:
    """Compiles or loads the kernels, by running the smallest search."""
    x = np.arange(1.0, 5.0)
    search = Archipelago(Structure.of(x[:, None], x, operators="+"))
    search.worker.island(search.next_job()).evolved(0)
