"""What is said about a system of differential equations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dimorph.formula.text import quoted
from dimorph.model.result import Result
from dimorph.model.saved import as_json
from dimorph.model.system import Dynamics
from dimorph.report.findings import Findings
from dimorph.report.wording import listed, percent, r2_text, with_error


class SystemFindings(NamedTuple):
    model: Result
    notes: Sequence[str] = ()

    @property
    def system(self) -> Dynamics:
        assert self.model.system
        return self.model.system

    def equations(self) -> list[str]:
        """With a template's parts below them."""
        sides = [*zip(self.model.names, self.system.formulas, strict=True)]
        sides += [
            (f"{name}({', '.join(map(quoted, part.variables))})", part)
            for name, part in self.system.parts.items()
        ]
        return [f"{left} = {formula}" for left, formula in sides]

    def constants(self) -> list[tuple[float, float, str, str]]:
        """Each fitted one once, with its standard error, and its name or else its equation."""
        found = {abs(own[0]): (*own, name, "") for name, own in self.system.constants.items()}
        for rate, model in zip(self.model.names, self.model.models, strict=True):
            for value, error in model.entry().constants:
                if error:
                    found.setdefault(abs(value), (value, error, "", rate))
        return [*found.values()]

    def state_figures(self) -> list[dict[str, str]]:
        system = self.system
        return [
            {
                "state": state,
                "R²": r2_text(own.r2(own.entry())),
                "RMS error": f"{own.entry().rms:.3g}",
            }
            | {"noise of a reading": str(noise)}
            for state, own, noise in zip(
                system.names.states, self.model.models, system.noise, strict=True
            )
        ]

    def rival_figures(self) -> list[dict[str, str]]:

        rows = []
        for p, formulas in self.system.rivals:
            sides = zip(self.model.names, formulas, strict=True)
            text = "; ".join(f"{left} = {own}" for left, own in sides)
            size = str(sum(formula.size for formula in formulas))
            rows.append({"probability": percent(p), "size": size, "equations": text})
        return rows

    def verdict(self) -> list[str]:
        system, models = self.system, self.model.models
        lines = ["R² and the error are those of each run's path, simulated from its fitted start."]
        drifts = {
            state: own
            for state, own in zip(system.names.states, system.drift, strict=True)
            if own.absolute or own.relative
        }
        if drifts:
            said = listed([f"{state} by {own}" for state, own in drifts.items()])
            lines.append(
                f"The states also stray from the equations at random, in one unit of time: {said}. "
                "Either they are disturbed, or the equations miss something."
            )
        elif any(map(self._departs, range(len(models)))):
            lines.append(
                "The equations predict each reading from those before it, but a whole path "
                "departs from them: it is sensitive to its start, as in chaos."
            )
        constants = self.constants()
        if texts := [f"{name} = " * bool(name) + with_error(v, e) for v, e, name, _ in constants]:
            lines.append(f"Constants, with standard errors: {', '.join(texts)}.")
        if lost := [name or f"{v:g}" for v, e, name, _ in constants if math.isnan(e)]:
            lines.append(f"The data do not determine {listed(lost)}.")
        if system.rivals[1:]:
            lines.append(
                f"Among the systems that were found, this one has a probability of "
                f"{percent(system.rivals[0][0])}. A run from another start tells rivals apart best."
            )
        return [*lines, Findings(models[0]).on_the_search()]

    def _departs(self, j: int) -> bool:
        training, error = self.model.models[j].training, self.model.models[j].entry().rms
        return error > 0.3 * training.spread + self.system.noise[j].at(
            np.abs(training.ranges[j]).max()
        )

    def to_json(self) -> dict[str, Any]:
        system, first = self.system, self.model.models[0]
        equations = [
            {"state": state, "formula": str(own.entry().formula), "size": own.entry().size}
            | {"r2": as_json(own.r2(own.entry())), "rms": as_json(own.entry().rms)}
            for state, own in zip(system.names.states, self.model.models, strict=True)
        ]
        constants = [
            {"value": value, "standard_error": as_json(error), "name": name, "equation": rate}
            for value, error, name, rate in self.constants()
        ]
        return {
            "equations": equations,
            "inputs": system.names.inputs,
            "states": system.names.states,
            "time": system.names.time,
            **{key: value for key, value in as_json(system).items() if key != "names"},
            "rivals": [{"probability": p, "formulas": as_json(f)} for p, f in system.rivals],
            "constants": constants,
            "rows": first.training.rows,
            **Findings(first, self.notes).search_json(),
        }
