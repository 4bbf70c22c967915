"""What is said about a closure, fitted to frozen data or run in a solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimorph.blackbox.search import Search
from dimorph.model.model import Entry, Model, root_mean_square
from dimorph.report.constants import constants_json
from dimorph.report.findings import Code, Equations, Exports, Findings, Listing, Sections
from dimorph.report.search_findings import runs_json, search_findings
from dimorph.report.sentences import on_the_search
from dimorph.report.table_findings import data_section, front_section, search_json
from dimorph.turbulence.export import conventions
from dimorph.turbulence.flows import Flow
from dimorph.turbulence.model import SST, Closure
from dimorph.turbulence.openfoam.objective import Objective
from dimorph.turbulence.openfoam.proof import CaseScore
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
            *closure.remarks,
            Listing.of(files, _FILES),
            "The error is over the nine components of b. Boussinesq's closure is b = -0.09*T1.",
            on_the_search(model),
            "A closure fitted to frozen data is not yet proven in a solver.",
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


def score_findings(scores: Sequence[CaseScore]) -> Findings:
    """Returns a table of each case's figures beside SST's, and a sentence for each failure."""
    rows = []
    for score in scores:
        errors = {f"RMS error of {name}": pair for name, pair in score.errors.items()}
        case = f"{score.case} ({score.role})"
        for name, (ours, sst) in (errors | score.walls).items():
            if not np.isnan([ours, sst]).all():
                ratio = f"{ours / sst:.3f}" if sst and np.isfinite(ours / sst) else ""
                figures = {"closure": _figure(ours), "SST": _figure(sst), "ratio": ratio}
                rows.append({"figure": name, **figures, "case": case})
                # Only the first row of a case names it.
                case = ""
    failures = [f"With this closure, {score.failure}." for score in scores if score.failure]
    return Findings("A closure in OpenFOAM", None, [Listing(rows), *failures], dict)


def _figure(value: float) -> str:
    """Returns a number as the table shows it."""
    return "none" if np.isnan(value) else f"{value:.4g}"


def training_findings(
    model: Model, search: Search, objective: Objective, scores: Sequence[CaseScore]
) -> Findings:
    """Returns a trained closure's equations, front and scores, with the figures of its search."""
    # An entry of the model's front finds its run by the cost, which is its loss.
    rms = {run.cost: objective.rms(np.array(run.bias)) for run in search.front if run.bias}
    front = [
        {
            "coefficients": Closure.of(model, entry.size).terms,
            "formula": entry.formula,
            "size": entry.size,
            "cost": entry.loss,
            "rms": rms.get(entry.loss, []),
        }
        for entry in model.front
    ]
    cases = [
        {"case": baseline.name, "sst_rms": baseline.rms(baseline.solution).get("velocity")}
        for baseline, *_ in objective.shares.values()
    ]
    closure = Closure.of(model)
    facts = front[model.chosen] | {
        "reach": closure.reach,
        "cases": cases,
        **runs_json(search),
        "scores": [score._asdict() for score in scores],
        "front": front,
    }
    return search_findings(search, "A closure trained in OpenFOAM")._replace(
        front=Listing.of(front, {"size": "size", "cost": "cost"}, model.chosen),
        summary=[
            Equations(closure.equations),
            *closure.remarks,
            *score_findings(scores).summary,
            "In a built-in flow, an error is the change from SST.",
            f"After {search.told:,} runs with seed {search.seed}.",
        ],
        to_json=facts.copy,
    )
