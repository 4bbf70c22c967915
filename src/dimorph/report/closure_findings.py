"""What is said about a closure."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dimorph.model.model import Entry, Model, root_mean_square
from dimorph.report.closure_comparison import Comparison
from dimorph.report.constants import constants_json
from dimorph.report.findings import Code, Equations, Exports, Findings, Listing, Sections, Sentences
from dimorph.report.table_findings import data_section, front_section, on_the_search, search_json
from dimorph.report.wording import brief
from dimorph.turbulence.export import conventions
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.model import Closure
from dimorph.turbulence.tensors import boussinesq

_LANGUAGES = ("Text", "LaTeX", "Python", "C", "Fortran")


def closure_findings(
    model: Model, training: Sequence[Flow], tests: Sequence[Flow], notes: Sequence[str]
) -> Findings:
    closure = Closure.of(model)
    comparisons = [
        Comparison(flow, role, closure.predict(*flow.inputs), boussinesq(*flow.inputs[:2]))
        for role, flows in (("training", training), ("test", tests))
        for flow in flows
    ]
    files = [comparison.facts() for comparison in comparisons]
    front = [_entry_facts(model, entry, training, tests) for entry in model.front]
    # The formulas of a closure's front are too long for a terminal, so it shows their tensors.
    tensors = [_figures(row) | {"tensors": " ".join(row["coefficients"])} for row in front]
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
    return Findings(
        title="A closure for the anisotropy",
        front=Listing(tensors, model.chosen),
        summary=[
            Equations(closure.equations),
            Sentences(closure.remarks),
            Listing([*map(_file_figures, files)]),
            Sentences(verdict),
        ],
        details=partial(_details, model, comparisons, front, notes),
        to_json=facts.copy,
    )


def _entry_facts(
    model: Model, entry: Entry, training: Sequence[Flow], tests: Sequence[Flow]
) -> dict[str, Any]:
    """Each test file counts equally, as each training file does."""
    closure = Closure.of(model, entry.size)
    facts = {
        "coefficients": closure.terms,
        "formula": entry.formula,
        "size": entry.size,
        "n_constants": len(entry.formula.constants),
        "fitted_rms": math.sqrt(entry.loss),
    }
    for key, flows in (("rms", training), ("test_rms", tests)):
        if errors := [root_mean_square(closure.predict(*f.inputs) - f.b) for f in flows]:
            facts[key] = root_mean_square(np.array(errors))
    return facts


def _figures(row: dict[str, Any]) -> dict[str, str]:
    headings = {"fitted_rms": "as fitted", "rms": "RMS error", "test_rms": "on test"}
    errors = {heading: f"{row[key]:.4g}" for key, heading in headings.items() if key in row}
    return {"size": str(row["size"]), "constants": str(row["n_constants"])} | errors


def _file_figures(file: dict[str, Any]) -> dict[str, str]:
    return {
        "RMS error\nclosure": f"{file['rms']:.4g}",
        "RMS error\nBoussinesq": f"{file['boussinesq_rms']:.4g}",
        "unrealizable\nclosure": f"{100 * file['unrealizable']:.3g}%",
        "unrealizable\nBoussinesq": f"{100 * file['boussinesq_unrealizable']:.3g}%",
        "file": f"{file['file']} ({file['role']})",
    }


def _details(
    model: Model, comparisons: list[Comparison], front: list[dict[str, Any]], notes: Sequence[str]
) -> Sections:
    from dimorph.report.closure_plots import flow_section

    closure = Closure.of(model)
    rows = [_figures(row) | {"formula": brief(row["formula"])} for row in front]
    return {
        "Conventions": [Code("\n".join(conventions(closure.terms, closure.reach)))],
        **{f"{c.flow.name} ({c.role})": flow_section(c) for c in comparisons},
        "The front": front_section(model, Listing(rows, model.chosen)),
        "Exports": [Exports(closure.export, _LANGUAGES)],
        "Data": data_section([model], notes),
    }
