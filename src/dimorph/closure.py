"""Turbulence closures: their tensors, their files, and OpenFOAM's solution with one."""

from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam.cases import write_case
from dimorph.turbulence.openfoam.proof import solve
from dimorph.turbulence.tensors import anisotropy, pope_basis

__all__ = ["Closure", "anisotropy", "pope_basis", "solve", "write_case"]
