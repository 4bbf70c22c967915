"""What is said about a system of differential equations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from dimorph.formula.formula import Formula
from dimorph.formula.several import export_several
from dimorph.formula.text import quoted
from dimorph.model.model import Constant
from dimorph.model.result import Result
from dimorph.model.saved import as_json
from dimorph.model.system import Course, Dynamics
from dimorph.report.constants import with_left_sides
from dimorph.report.estimates import listing, section
from dimorph.report.findings import (
    Block,
    Equations,
    Exports,
    Findings,
    Listing,
    Sections,
    Sentences,
)
from dimorph.report.methods import system_methods
from dimorph.report.table_findings import data_section, on_the_search, search_json
from dimorph.report.wording import listed, percent, r2_text

_MOST_SYSTEMS = 4  # that a terminal shows
_MOST_JUMPS = 5  # that a sentence names
_NOTHING = (
    "Nothing fits: no system that was found follows the readings with R² of 0.5. A state may be "
    "missing, or an input or a dose; a template can name them."
)


def system_findings(
    result: Result,
    runs: Sequence[Course] = (),
    notes: Sequence[str] = (),
    derived: Sequence[Constant] = (),
) -> Findings:
    system = result.system
    assert system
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
        if not math.isnan(model.training.spread)
    ]
    constants = [*system.named_constants, *derived]
    found: list[Equations | Listing | Sentences] = [
        Equations(_sides(system, 0) | with_left_sides(system.parts), _in_names(system)),
        Listing(states),
        listing(constants),
    ]
    verdict = Sentences([*cautions(result), *_verdict(system), on_the_search(result.models[0])])
    if not system.fits:
        verdict = Sentences([*cautions(result), on_the_search(result.models[0])])
    return Findings(
        title="Differential equations",
        front=_rivals_table(system) if system.rivals[1:] and system.fits else None,
        summary=[*found, verdict] if system.fits else [verdict],
        details=partial(_details, result, system, runs, notes, found, derived),
        to_json=partial(_to_json, result, system, notes, derived),
        estimates=constants,
    )


def cautions(result: Result) -> list[str]:
    """What a caller in Python must hear too."""
    system = result.system
    assert system
    lines, runs = [] if system.fits else [_NOTHING], system.runs.names
    jumps = [
        f"{jump.state} by {jump.size:+.3g} at {system.names.time} = {jump.time:g}"
        + (f" in run {runs[jump.run]}" if runs[1:] else "")
        for jump in system.jumps
    ]
    if jumps:
        named, first = listed([*jumps[:_MOST_JUMPS], "more"][: len(jumps)]), system.jumps[0]
        lines.append(
            f"The equations leave out what looks like a jump: {named}. A template can give a dose, "
            f"as in '{quoted(first.state)}({first.time:g}) += D'."
        )
    return lines


def _sides(system: Dynamics, rival: int) -> dict[str, Formula]:
    """But for the equation that only says what a velocity is."""
    sides = zip(system.names.rates, system.formulas[rival], strict=False)
    return {left: right for left, right in sides if str(right) != quoted(left)}


def _in_names(system: Dynamics) -> dict[str, Formula]:
    """Where a template has named the constants."""
    texts = dict(zip(system.names.rates, system.rivals[0].equations, strict=False))
    has_names = any(constant.name for constant in system.constants)
    return {left: Formula.parse(texts[left]) for left in _sides(system, 0) if has_names}


def _rivals_table(system: Dynamics) -> Listing:
    rows = [
        {
            "probability": percent(rival.probability),
            "size": str(sum(formula.size for formula in sides.values())),
            "equations": "; ".join(f"{left} = {right.form}" for left, right in sides.items()),
        }
        for k, rival in enumerate(system.rivals)
        for sides in [_sides(system, k)]
    ]
    return Listing(rows, chosen=0, limit=_MOST_SYSTEMS)


def _verdict(system: Dynamics) -> list[str]:
    lines = ["R² and the error are those of each run's path, simulated from its fitted start."]
    if system.is_sensitive:
        lines = [
            "R² and the error are those of the fitted path. One that is simulated with the printed "
            "digits departs from it in the end, as in chaos."
        ]
    drifts = zip(system.names.states, system.drift, strict=True)
    if said := [f"{state} by {drift}" for state, drift in drifts if drift.at(1.0)]:
        lines.append(
            f"The states also stray from the equations at random, in one unit of time: "
            f"{listed(said)}. Either they are disturbed, or the equations miss something."
        )
    if system.conserved:
        lines.append(
            f"The readings keep {listed(system.conserved)} constant, and so do the equations."
        )
    if lost := {c.name or f"{c.value:g}" for c in system.constants if math.isnan(c.standard_error)}:
        lines.append(f"The data do not determine {listed(sorted(lost))}.")
    if (unmet := 1 - sum(rival.probability for rival in system.rivals)) > 1e-9:
        lines.append(
            f"This system has a probability of {percent(system.rivals[0].probability)}, and those "
            f"that were not found have {percent(unmet)}. "
            "A run from another start tells them apart best."
        )
    return lines


def _details(
    result: Result,
    system: Dynamics,
    runs: Sequence[Course],
    notes: Sequence[str],
    found: Sequence[Block],
    derived: Sequence[Constant],
) -> Sections:
    from dimorph.report.system_plots import paths_section

    sections: Sections = {} if system.fits else {"The closest system, which does not fit": found}
    sections["The paths"] = paths_section(result, runs)
    sections["Methods"] = [Sentences([system_methods(result)])]
    if system.rivals[1:]:
        sections["Rivals"] = [_rivals_table(system)]
    sides = zip(result.names, system.formulas[0], strict=False)
    outputs = dict(sides)
    sections["Exports"] = [Exports(partial(export_several, outputs, name="formula"))]
    sections["The table of constants"] = section([*system.named_constants, *derived])
    return sections | {"Data": data_section(result.models, notes)}


def _to_json(
    result: Result, system: Dynamics, notes: Sequence[str], derived: Sequence[Constant]
) -> dict[str, Any]:
    equations = [
        {"state": state, "formula": entry.formula, "size": entry.size}
        | {"r2": model.r2(entry), "rms": entry.rms}
        for state, model in zip(system.names.states, result.models, strict=True)
        for entry in [model.entry()]
    ]
    facts, rivals = as_json(system), zip(system.rivals, system.formulas, strict=True)
    return {
        "equations": equations,
        **facts["names"],
        **{key: facts[key] for key in ("fits", "parts", "noise", "drift", "jumps", "conserved")},
        "starts": system.starts[: system.run_starts],
        "rivals": [
            {"probability": r.probability, "formulas": each[: len(equations)]} for r, each in rivals
        ],
        "constants": [c.constant._asdict() | {"equation": c.equation} for c in system.constants],
        "derived": [constant._asdict() for constant in derived],
        "rows": result.models[0].training.rows,
        **search_json(result.models[0], notes),
    }
