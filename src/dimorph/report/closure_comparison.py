"""A closure's anisotropy beside a flow's."""

from typing import Any, NamedTuple

from dimorph.model.model import root_mean_square
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.tensors import Array, unrealizable


class Comparison(NamedTuple):
    flow: Flow
    role: str  # "training" or "test"
    closure: Array
    boussinesq: Array

    def facts(self) -> dict[str, Any]:
        return {
            "file": self.flow.name,
            "role": self.role,
            "rows": len(self.flow.b),
            "rms": root_mean_square(self.closure - self.flow.b),
            "boussinesq_rms": root_mean_square(self.boussinesq - self.flow.b),
            "unrealizable": unrealizable(self.closure).mean(),
            "boussinesq_unrealizable": unrealizable(self.boussinesq).mean(),
        }
