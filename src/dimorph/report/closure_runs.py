"""What is said about a closure that was trained in a solver."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimorph.blackbox.search import Search
from dimorph.model.model import Model
from dimorph.report.findings import Equations, Findings, Listing, Sentences
from dimorph.report.search_findings import search_findings
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam.objective import Objective


def training_findings(model: Model, search: Search, objective: Objective) -> Findings:
    errors = {candidate.cost: candidate.bias for candidate in search.front}
    front: list[dict[str, Any]] = []
    rows = []
    for entry in model.front:
        signed = errors[entry.loss]
        rms = objective.rms(np.array(signed)) if signed else []
        terms = Closure.of(model, entry.size).terms
        facts = {"size": entry.size, "cost": entry.loss, "rms": rms}
        front.append({"coefficients": terms, "formula": entry.formula, **facts})
        figures = {"size": str(entry.size), "cost": f"{entry.loss:.4g}"}
        rows.append(figures | {"RMS error of the velocity": "  ".join(map("{:.4g}".format, rms))})
    cases = [
        {"case": baseline.name, "sst_rms": baseline.rms(baseline.solution.velocity)}
        for baseline, _ in objective.shares.values()
    ]
    closure, chosen = Closure.of(model), front[model.chosen]
    lines = [
        f"{case['case']}: an RMS error of {rms:.4g}, where SST has {case['sst_rms']:.4g}."
        for case, rms in zip(cases, chosen["rms"], strict=False)
    ]
    lines.append(f"After {search.told:,} runs with seed {search.seed}.")
    counts = {"runs": search.told, "failed": search.failed, "seed": search.seed}
    return search_findings(search, "A closure trained in OpenFOAM")._replace(
        front=Listing(rows, model.chosen),
        summary=[Equations(closure.equations), Sentences(closure.remarks), Sentences(lines)],
        to_json=lambda: {
            **chosen,
            "reach": closure.reach,
            "cases": cases,
            **counts,
            "front": front,
        },
    )
