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
from dimorph.report.constants import constants_table, with_left_sides
from dimorph.report.findings import Equations, Exports, Findings, Listing, Sections
from dimorph.report.methods import system_methods
from dimorph.report.sentences import on_the_search
from dimorph.report.table_findings import data_section, search_json
from dimorph.report.wording import listed, percent

_MOST_SYSTEMS = 4  # that a terminal shows
_MOST_JUMPS = 5  # that a sentence names
_ROUNDING = 1e-9  # of a probability
_AS_SAVED = "fits", "parts", "noise", "drift", "jumps", "conserved"  # keys of the JSON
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
    """Returns what the terminal, the page and the JSON say of a system that has these runs."""
    system = result.system
    assert system
    first = result.models[0]  # the rates share their rows and their search
    constants = [*system.named_constants, *derived]
    equations = []
    states = []  # the facts of those that were measured
    for state, model, noise in zip(system.names.states, result.models, system.noise, strict=True):
        entry = model.entry()
        facts = {
            "state": state,
            "formula": entry.formula,
            "size": entry.size,
            "r2": model.r2(entry),
            "rms": entry.rms,
        }
        equations.append(facts)
        # A hidden state has no readings, and so no spread.
        if not math.isnan(model.training.spread):
            states.append(facts | {"rms": f"{entry.rms:.3g}", "noise": str(noise)})
    headings = {"state": "state", "r2": "R²", "rms": "RMS error", "noise": "noise of a reading"}
    sides = _sides(system, 0) | with_left_sides(system.parts)
    system_blocks = (
        Equations(sides, _in_names(system)),
        Listing.of(states, headings),
        constants_table(constants),
    )
    trust = _verdict(system) if system.fits else ()
    verdict = [*cautions(system), *trust, on_the_search(first)]
    rivals = _rivals_table(system) if len(system.rivals) > 1 else None

    def details() -> Sections:
        from dimorph.report.system_plots import paths_section

        sections: Sections = {}
        if not system.fits:
            sections["The closest system, which does not fit"] = system_blocks
        sections["The paths"] = paths_section(result, runs)
        sections["Methods"] = [system_methods(result)]
        if rivals:
            sections["Rivals"] = [rivals]
        outputs = dict(zip(result.names, system.formulas[0], strict=False))
        sections["Exports"] = [Exports(partial(export_several, outputs, name="formula"))]
        return sections | {"Data": data_section(result.models, notes)}

    def to_json() -> dict[str, Any]:
        saved = as_json(system)
        return {
            "equations": equations,
            **saved["names"],
            **{key: saved[key] for key in _AS_SAVED},
            "starts": system.starts[: system.run_starts],
            "rivals": [
                {"probability": rival.probability, "formulas": formulas[: len(equations)]}
                for rival, formulas in zip(system.rivals, system.formulas, strict=True)
            ],
            "constants": [
                c.constant._asdict() | {"equation": c.equation} for c in system.constants
            ],
            "derived": [constant._asdict() for constant in derived],
            "rows": first.training.rows,
            **search_json(first, notes),
        }

    front = rivals if system.fits else None
    summary = [*system_blocks, *verdict] if system.fits else verdict
    return Findings("Differential equations", front, summary, details, to_json, constants)


def cautions(system: Dynamics) -> list[str]:
    """Returns the sentences that a caller in Python gets as warnings."""
    lines = [] if system.fits else [_NOTHING]
    runs = system.runs.names
    jumps = [
        f"{jump.state} by {jump.size:+.3g} at {system.names.time} = {jump.time:g}"
        + (f" in run {runs[jump.run]}" if len(runs) > 1 else "")
        for jump in system.jumps
    ]
    if jumps:
        if len(jumps) > _MOST_JUMPS:
            jumps[_MOST_JUMPS:] = ["more"]
        first = system.jumps[0]
        lines.append(
            f"The equations leave out what looks like a jump: {listed(jumps)}. A template can give "
            f"a dose, as in '{quoted(first.state)}({first.time:g}) += D'."
        )
    return lines


def _sides(system: Dynamics, rival: int) -> dict[str, Formula]:
    """Returns a rival's equations by their left sides, but none that only names a velocity."""
    sides = zip(system.names.rates, system.formulas[rival], strict=False)
    return {left: right for left, right in sides if str(right) != quoted(left)}


def _in_names(system: Dynamics) -> dict[str, Formula]:
    """Returns the equations with names for their constants, if a template has given any."""
    texts = dict(zip(system.names.rates, system.rivals[0].equations, strict=False))
    has_names = any(constant.name for constant in system.constants)
    return {left: Formula.parse(texts[left]) for left in _sides(system, 0) if has_names}


def _rivals_table(system: Dynamics) -> Listing:
    """Returns a row for each rival, with the chosen one first."""
    rows = []
    for k, rival in enumerate(system.rivals):
        sides = _sides(system, k)
        size = str(sum(formula.size for formula in sides.values()))
        text = "; ".join(f"{left} = {right.form}" for left, right in sides.items())
        rows.append({"probability": percent(rival.probability), "size": size, "equations": text})
    return Listing(rows, chosen=0, limit=_MOST_SYSTEMS)


def _verdict(system: Dynamics) -> Iterator[str]:
    """Yields the sentences on how far a system that fits can be trusted."""
    yield (
        "R² and the error are those of the fitted path. One that is simulated with the printed "
        "digits departs from it in the end, as in chaos."
        if system.is_sensitive
        else "R² and the error are those of each run's path, simulated from its fitted start."
    )
    # A drift is a noise, and is 0 at any value if the state has none.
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
