"""Turbulence closures fitted to frozen data: Pope's basis, the flows' files and the routines."""

from dimorph.closure.model import Closure
from dimorph.closure.tensors import anisotropy, pope_basis

__all__ = ["Closure", "anisotropy", "pope_basis"]
