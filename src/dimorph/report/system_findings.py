"""What is said about a system of differential equations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dimorph.formula.export.several import Output, export_several
from dimorph.model.model import Model
from dimorph.model.noise import Noise
from dimorph.model.result import Result
from dimorph.model.saved import as_json
from dimorph.model.system import Course, Dynamics
from dimorph.report.constants import with_left_sides
from dimorph.report.findings import Equations, Exports, Findings, Listing, Sections, Sentences
from dimorph.report.table_findings import data_section, on_the_search, search_json
from dimorph.report.wording import listed, percent, r2_text, with_error

_MOST_SYSTEMS = 4  # that a terminal shows
_DEPARTURE = 0.3  # of a state's spread, by which a path's error must pass the noise to be named


def system_findings(
    result: Result, runs: Sequence[Course] = (), notes: Sequence[str] = ()
) -> Findings:
    system = result.system
    assert system
    sides = dict(zip(result.names, system.formulas, strict=True)) | with_left_sides(system.parts)
    states = [
        {
            "state": state,
            "R²": r2_text(model.r2(model.entry())),
            "RMS error": f"{model.entry().rms:.3g}",
            "noise of a reading": str(noise),
        }
        for state, model, noise in zip(
            system.names.states, result.models, system.noise, strict=True
        )
    ]
    return Findings(
        title="Differential equations",
        front=_rivals_table(system) if system.rivals[1:] else None,
        summary=[Equations(sides), Listing(states), Sentences(_verdict(result, system))],
        details=partial(_details, result, system, runs, notes),
        to_json=partial(_to_json, result, system, notes),
    )


def _rivals_table(system: Dynamics) -> Listing:
    rows = [
        {
            "probability": percent(probability),
            "size": str(sum(formula.size for formula in formulas)),
            "equations": "; ".join(map("{} = {}".format, system.names.rates, formulas)),
        }
        for probability, formulas in system.rivals
    ]
    return Listing(rows, chosen=0, limit=_MOST_SYSTEMS)


def _verdict(result: Result, system: Dynamics) -> list[str]:
    lines = ["R² and the error are those of each run's path, simulated from its fitted start."]
    drifts = zip(system.names.states, system.drift, strict=True)
    ranges = result.models[0].training.ranges
    if said := [f"{state} by {drift}" for state, drift in drifts if drift.at(1.0)]:
        lines.append(
            f"The states also stray from the equations at random, in one unit of time: "
            f"{listed(said)}. Either they are disturbed, or the equations miss something."
        )
    elif any(map(_departs, result.models, system.noise, ranges)):
        lines.append(
            "The equations predict each reading from those before it, but a whole path "
            "departs from them: it is sensitive to its start, as in chaos."
        )
    constants = system.constants
    texts = [
        f"{c.name and c.name + ' = '}{with_error(c.value, c.standard_error)} {c.unit}".strip()
        for c in constants
    ]
    if texts:
        lines.append(f"Constants, with standard errors: {', '.join(texts)}.")
    if lost := [c.name or f"{c.value:g}" for c in constants if math.isnan(c.standard_error)]:
        lines.append(f"The data do not determine {listed(lost)}.")
    if system.rivals[1:]:
        lines.append(
            f"Among the systems that were found, this one has a probability of "
            f"{percent(system.rivals[0][0])}. A run from another start tells rivals apart best."
        )
    return [*lines, on_the_search(result.models[0])]


def _departs(model: Model, noise: Noise, ends: tuple[float, float]) -> bool:
    return model.entry().rms > _DEPARTURE * model.training.spread + noise.at(np.abs(ends).max())


def _details(
    result: Result, system: Dynamics, runs: Sequence[Course], notes: Sequence[str]
) -> Sections:
    from dimorph.report.system_plots import paths_section

    sections: Sections = {"The paths": paths_section(result, runs)}
    if system.rivals[1:]:
        sections["Rivals"] = [_rivals_table(system)]
    sides = zip(result.names, system.formulas, strict=True)
    outputs = {rate: Output(formula.export, formula.arguments) for rate, formula in sides}
    sections["Exports"] = [Exports(partial(export_several, outputs, name="formula"))]
    return sections | {"Data": data_section(result.models, notes)}


def _to_json(result: Result, system: Dynamics, notes: Sequence[str]) -> dict[str, Any]:
    equations = [
        {"state": state, "formula": entry.formula, "size": entry.size}
        | {"r2": model.r2(entry), "rms": entry.rms}
        for state, model in zip(system.names.states, result.models, strict=True)
        for entry in [model.entry()]
    ]
    facts = as_json(system)
    return {
        "equations": equations,
        **facts.pop("names"),
        **facts,
        "rivals": [{"probability": p, "formulas": formulas} for p, formulas in system.rivals],
        "rows": result.models[0].training.rows,
        **search_json(result.models[0], notes),
    }
