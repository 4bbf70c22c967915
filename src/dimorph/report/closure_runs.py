"""What is said about a closure in a solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimorph.blackbox.search import Search
from dimorph.model.model import Model
from dimorph.report.findings import Equations, Findings, Listing, Sentences
from dimorph.report.search_findings import search_findings
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam.objective import Objective
from dimorph.turbulence.openfoam.proof import CaseScore

_BUILT_IN = "In a built-in flow, an error is the change from SST."


def score_findings(scores: Sequence[CaseScore]) -> Findings:
    rows = []
    for score in scores:
        errors = {f"RMS error of {name}": pair for name, pair in score.errors.items()}
        case = f"{score.case} ({score.role})"
        for name, (ours, sst) in (errors | score.walls).items():
            if not np.isnan([ours, sst]).all():
                ratio = f"{ours / sst:.3f}" if sst and np.isfinite(ours / sst) else ""
                figures = {"closure": _figure(ours), "SST": _figure(sst), "ratio": ratio}
                rows.append({"figure": name, **figures, "case": case})
                case = ""
    failures = [f"With this closure, {score.failure}." for score in scores if score.failure]
    facts = {"scores": [score._asdict() for score in scores]}
    summary: list[Listing | Sentences] = [Listing(rows)] if rows else []
    summary.append(Sentences(failures))
    return Findings("A closure in OpenFOAM", None, summary, dict, facts.copy)


def _figure(value: float) -> str:
    return "none" if np.isnan(value) else f"{value:.4g}"


def training_findings(
    model: Model, search: Search, objective: Objective, scores: Sequence[CaseScore]
) -> Findings:
    errors = {candidate.cost: candidate.bias for candidate in search.front}
    front: list[dict[str, Any]] = []
    rows = []
    for entry in model.front:
        signed = errors.get(entry.loss)
        rms = objective.rms(np.array(signed)) if signed else []
        terms = Closure.of(model, entry.size).terms
        facts = {"size": entry.size, "cost": entry.loss, "rms": rms}
        front.append({"coefficients": terms, "formula": entry.formula, **facts})
        figures = {"size": str(entry.size), "cost": f"{entry.loss:.4g}"}
        velocities = "  ".join(_figure(value) for value in rms if not np.isnan(value))
        rows.append(figures | {"RMS error of the velocity": velocities})
    cases = [
        {"case": baseline.name, "sst_rms": baseline.rms(baseline.solution).get("velocity")}
        for baseline, *_ in objective.shares.values()
    ]
    closure, on_cases = Closure.of(model), score_findings(scores)
    ending = Sentences([_BUILT_IN, f"After {search.told:,} runs with seed {search.seed}."])
    counts = {"runs": search.told, "failed": search.failed, "seed": search.seed}
    facts = {**front[model.chosen], "reach": closure.reach, "cases": cases, **counts}
    return search_findings(search, "A closure trained in OpenFOAM")._replace(
        front=Listing(rows, model.chosen),
        summary=[
            Equations(closure.equations),
            Sentences(closure.remarks),
            *on_cases.summary,
            ending,
        ],
        to_json=lambda: {**facts, **on_cases.to_json(), "front": front},
    )
