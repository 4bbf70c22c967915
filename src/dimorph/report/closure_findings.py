"""What is said about a closure that was fitted to frozen data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimorph.model.model import Entry, Model, root_mean_square
from dimorph.report.constants import constants_json
from dimorph.report.findings import Code, Equations, Exports, Findings, Listing, Sections, Sentences
from dimorph.report.table_findings import data_section, front_section, on_the_search, search_json
from dimorph.turbulence.export import conventions
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.model import SST, Closure
from dimorph.turbulence.tensors import unrealizable

_LANGUAGES = ("Text", "LaTeX", "Python", "C", "Fortran")
_FRONT = {
    "size": "size",
    "n_constants": "constants",
    "fitted_rms": "as fitted",
    "rms": "RMS error",
    "test_rms": "on test",
}
_FILES = {
    "rms": "RMS error\nclosure",
    "boussinesq_rms": "RMS error\nBoussinesq",
    "unrealizable": "unrealizable\nclosure",
    "boussinesq_unrealizable": "unrealizable\nBoussinesq",
    "role": "role",
    "file": "file",
}


def closure_findings(
    model: Model, training: Sequence[Flow], tests: Sequence[Flow], notes: Sequence[str]
) -> Findings:
    """Returns a frozen fit's equations, its front, and its errors in each file."""
    closure = Closure.of(model)
    roles = [(flow, "training") for flow in training] + [(flow, "test") for flow in tests]
    files = [_file_facts(closure, flow, role) for flow, role in roles]
    front = [_entry_facts(model, entry, training, tests) for entry in model.front]
    # The formulas of a closure's front are too long for a terminal, so it shows their tensors.
    with_tensors = [row | {"tensors": " ".join(row["coefficients"])} for row in front]
    verdict = [
        "The error is over the nine components of b. Boussinesq's closure is b = -0.09*T1.",
        on_the_search(model),
        "A closure fitted to frozen data is not yet proven in a solver.",
    ]
    facts = {
        **front[model.chosen],
        "constants": constants_json(model.entry().parameters),
        **closure.settings,
        "tensors": model.training.basis,
        "variables": model.training.variables,
        "rows": model.training.rows,
        "files": files,
        **search_json(model, notes),
        "front": front,
    }

    def details() -> Sections:
        from dimorph.report.closure_plots import flow_section

        with_formulas = Listing.of(front, _FRONT | {"formula": "formula"}, model.chosen)
        return {
            "Conventions": [Code("\n".join(conventions(closure.terms, closure.reach)))],
            **{f"{flow.name} ({role})": flow_section(closure, flow) for flow, role in roles},
            "The front": front_section(model, with_formulas),
            "Exports": [Exports(closure.export, _LANGUAGES)],
            "Data": data_section([model], notes),
        }

    return Findings(
        "A closure for the anisotropy",
        Listing.of(with_tensors, _FRONT | {"tensors": "tensors"}, model.chosen),
        [
            Equations(closure.equations),
            Sentences(closure.remarks),
            Listing.of(files, _FILES),
            Sentences(verdict),
        ],
        details,
        facts.copy,
    )


def _file_facts(closure: Closure, flow: Flow, role: str) -> dict[str, Any]:
    """Returns how the closure and Boussinesq's do in one file."""
    facts: dict[str, Any] = {"file": flow.name, "role": role, "rows": len(flow.b)}
    for prefix, each in ("", closure), ("boussinesq_", SST):
        b = each.predict(*flow.inputs)
        facts[f"{prefix}rms"] = root_mean_square(b - flow.b)
        facts[f"{prefix}unrealizable"] = unrealizable(b).mean()
    return facts


def _entry_facts(
    model: Model, entry: Entry, training: Sequence[Flow], tests: Sequence[Flow]
) -> dict[str, Any]:
    """Returns the figures of a row of the front. Each file counts equally in its errors."""
    closure = Closure.of(model, entry.size)
    facts = {
        "coefficients": closure.terms,
        "formula": entry.formula,
        "size": entry.size,
        "n_constants": len(entry.formula.constants),
        "fitted_rms": entry.loss**0.5,
    }
    for key, flows in ("rms", training), ("test_rms", tests):
        if errors := [root_mean_square(closure.predict(*flow.inputs) - flow.b) for flow in flows]:
            facts[key] = root_mean_square(np.array(errors))
    return facts
