"""What is said about a closure, in the same words and figures wherever it is shown."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dimorph.model.model import Model
from dimorph.model.saved import as_json
from dimorph.report.constants import constants_json
from dimorph.report.findings import Findings
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import Array, boussinesq, unrealizable

CAVEAT = "A closure fitted to frozen data is not yet proven in a solver."


def _rms(predicted: Array, flow: Flow) -> float:
    with np.errstate(all="ignore"):
        error = float(np.sqrt(np.mean((predicted - flow.b) ** 2)))
    return math.inf if math.isnan(error) else error


class Comparison(NamedTuple):
    """A flow beside the closure's and Boussinesq's anisotropy."""

    flow: Flow
    role: str  # "training" or "test"
    closure: Array
    boussinesq: Array

    def figures(self) -> dict[str, float]:
        return {
            "rms": _rms(self.closure, self.flow),
            "boussinesq_rms": _rms(self.boussinesq, self.flow),
            "unrealizable": float(unrealizable(self.closure).mean()),
            "boussinesq_unrealizable": float(unrealizable(self.boussinesq).mean()),
        }


class ClosureFindings:
    def __init__(
        self, model: Model, training: Sequence[Flow], tests: Sequence[Flow], notes: Sequence[str]
    ) -> None:
        self.model, self.closure, self.tests, self.notes = model, Closure.of(model), tests, notes
        self.training = training
        self.comparisons = [
            Comparison(
                flow, role, _predict(self.closure, flow), boussinesq(flow.gradient, flow.time_scale)
            )
            for role, flows in (("training", training), ("test", tests))
            for flow in flows
        ]

    @cached_property
    def files(self) -> list[dict[str, Any]]:
        return [
            {"file": c.flow.name, "role": c.role, "rows": len(c.flow.b), **c.figures()}
            for c in self.comparisons
        ]

    @cached_property
    def front(self) -> list[dict[str, Any]]:
        """Each test file counts equally, as each training file does."""
        rows = []
        for entry in self.model.front:
            closure = Closure.of(self.model, entry.size)
            row = {
                "coefficients": {name: str(g) for name, g in closure.terms.items()},
                "formula": str(entry.formula),
                "size": entry.size,
                "n_constants": len(entry.constants),
                "fitted_rms": math.sqrt(entry.loss),
            }
            for key, flows in (("rms", self.training), ("test_rms", self.tests)):
                if errors := [_rms(_predict(closure, flow), flow) for flow in flows]:
                    row[key] = math.hypot(*errors) / math.sqrt(len(errors))
            rows.append(row)
        return rows

    def front_figures(self, index: int) -> dict[str, str]:
        row = self.front[index]
        figures = {"size": str(row["size"]), "constants": str(row["n_constants"])}
        figures["as fitted"] = f"{row['fitted_rms']:.4g}"
        figures["RMS error"] = f"{row['rms']:.4g}"
        return figures | ({"on test": f"{row['test_rms']:.4g}"} if self.tests else {})

    def file_figures(self) -> list[dict[str, str]]:
        return [
            {
                "RMS error\nclosure": f"{file['rms']:.4g}",
                "RMS error\nBoussinesq": f"{file['boussinesq_rms']:.4g}",
                "unrealizable\nclosure": f"{100 * file['unrealizable']:.3g}%",
                "unrealizable\nBoussinesq": f"{100 * file['boussinesq_unrealizable']:.3g}%",
                "file": f"{file['file']} ({file['role']})",
            }
            for file in self.files
        ]

    def verdict(self) -> list[str]:
        return [
            "The error is over the nine components of b. Boussinesq's closure is b = -0.09*T1.",
            Findings(self.model).on_the_search(),
            CAVEAT,
        ]

    def to_json(self) -> dict[str, Any]:
        model, front = self.model, [*map(_finite, self.front)]
        return {
            **front[model.chosen],
            "constants": constants_json(model.entry()),
            **self.closure.settings,
            "tensors": list(model.training.basis),
            "variables": list(model.training.variables),
            "rows": model.training.rows,
            "files": [*map(_finite, self.files)],
            **Findings(model, self.notes).search_json(),
            "front": front,
        }


def _predict(closure: Closure, flow: Flow) -> Array:
    return closure.predict(*flow.inputs)


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    return {key: as_json(v) if isinstance(v, float) else v for key, v in row.items()}
