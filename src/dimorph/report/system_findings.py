"""What is said about a system of differential equations."""

import math
from collections.abc import Iterator, Sequence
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
from dimorph.report.estimates import listing
from dimorph.report.findings import (
    Equations,
    Exports,
    Findings,
    Listing,
    Sections,
    Sentences,
)
from dimorph.report.methods import system_methods
from dimorph.report.table_findings import data_section, on_the_search, search_json
from dimorph.report.wording import listed, percent

_MOST_SYSTEMS = 4  # that a terminal shows
_MOST_JUMPS = 5  # that a sentence names
_ROUNDING = 1e-9  # of a probability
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
    constants, equations = [*system.named_constants, *derived], _equations(result, system)
    states = [
        facts | {"noise": str(noise), "rms": f"{facts['rms']:.3g}"}
        for facts, noise, model in zip(equations, system.noise, result.models, strict=True)
        if not math.isnan(model.training.spread)
    ]
    headings = {"state": "state", "r2": "R²", "rms": "RMS error", "noise": "noise of a reading"}
    sides = _sides(system, 0) | with_left_sides(system.parts)
    found = Equations(sides, _in_names(system)), Listing.of(states, headings), listing(constants)
    verdict = Sentences([*cautions(system), *_verdict(system), on_the_search(result.models[0])])
    rivals = _rivals_table(system) if system.rivals[1:] else None

    def details() -> Sections:
        from dimorph.report.system_plots import paths_section

        sections: Sections = (
            {} if system.fits else {"The closest system, which does not fit": found}
        )
        sections["The paths"] = paths_section(result, runs)
        sections["Methods"] = [Sentences([system_methods(result)])]
        if rivals:
            sections["Rivals"] = [rivals]
        outputs = dict(zip(result.names, system.formulas[0], strict=False))
        sections["Exports"] = [Exports(partial(export_several, outputs, name="formula"))]
        return sections | {"Data": data_section(result.models, notes)}

    return Findings(
        title="Differential equations",
        front=rivals if system.fits else None,
        summary=[*found, verdict] if system.fits else [verdict],
        details=details,
        to_json=partial(_facts, result, system, notes, derived),
        estimates=constants,
    )


def cautions(system: Dynamics) -> list[str]:
    """What a caller in Python must hear too."""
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


def _verdict(system: Dynamics) -> Iterator[str]:
    if not system.fits:
        return
    yield (
        "R² and the error are those of the fitted path. One that is simulated with the printed "
        "digits departs from it in the end, as in chaos."
        if system.is_sensitive
        else "R² and the error are those of each run's path, simulated from its fitted start."
    )
    drifts = zip(system.names.states, system.drift, strict=True)
    if said := [f"{state} by {drift}" for state, drift in drifts if drift.at(1.0)]:
        yield (
            f"The states also stray from the equations at random, in one unit of time: "
            f"{listed(said)}. Either they are disturbed, or the equations miss something."
        )
    if system.conserved:
        yield f"The readings keep {listed(system.conserved)} constant, and so do the equations."
    if lost := {c.name for c in system.named_constants if math.isnan(c.standard_error)}:
        yield f"The data do not determine {listed(sorted(lost))}."
    if (unmet := 1 - sum(rival.probability for rival in system.rivals)) > _ROUNDING:
        yield (
            f"This system has a probability of {percent(system.rivals[0].probability)}, and those "
            f"that were not found have {percent(unmet)}. "
            "A run from another start tells them apart best."
        )


def _equations(result: Result, system: Dynamics) -> list[dict[str, Any]]:
    return [
        {"state": state, "formula": e.formula, "size": e.size, "r2": model.r2(e), "rms": e.rms}
        for state, model in zip(system.names.states, result.models, strict=True)
        for e in model.front
    ]


def _facts(
    result: Result, system: Dynamics, notes: Sequence[str], derived: Sequence[Constant]
) -> dict[str, Any]:
    saved, rivals = as_json(system), zip(system.rivals, system.formulas, strict=True)
    return {
        "equations": _equations(result, system),
        **saved["names"],
        **{key: saved[key] for key in ("fits", "parts", "noise", "drift", "jumps", "conserved")},
        "starts": system.starts[: system.run_starts],
        "rivals": [
            {"probability": rival.probability, "formulas": formulas[: len(result.names)]}
            for rival, formulas in rivals
        ],
        "constants": [c.constant._asdict() | {"equation": c.equation} for c in system.constants],
        "derived": [constant._asdict() for constant in derived],
        "rows": result.models[0].training.rows,
        **search_json(result.models[0], notes),
    }
