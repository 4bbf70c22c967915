"""A closure in a case, from Python."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dimorph.blackbox.external.job import Failed
from dimorph.errors import InputError
from dimorph.io.files import PathLike
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.baseline import converge
from dimorph.turbulence.openfoam.reference import Reference
from dimorph.turbulence.tensors import Array


def solve(closure: Closure, case: PathLike, points: Mapping[str, ArrayLike]) -> Array:
    """The converged velocity, (n, 3), at points that are given by some of x, y and z.

    It is NaN outside the mesh. The case is only read.
    """
    reference, library = (
        Reference.of({axis: points[axis] for axis in "xyz" if axis in points}),
        programs.library(),
    )
    with tempfile.TemporaryDirectory() as home:
        baseline = converge(Path(case), reference, Path(home), library)
        try:
            velocity = baseline.solve(closure, library).points.velocity
        except Failed as failure:
            raise InputError(f"with this closure, {failure}") from None
        return np.where(baseline.inside[:, None], velocity, np.nan)
