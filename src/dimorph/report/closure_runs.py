"""What is said about a closure in a solver."""

from collections.abc import Sequence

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
                case = ""
    failures = [f"With this closure, {score.failure}." for score in scores if score.failure]
    listings = [Listing(rows)] if rows else []
    return Findings("A closure in OpenFOAM", None, [*listings, Sentences(failures)], dict)


def _figure(value: float) -> str:
    """Returns a number as the table shows it."""
    return "none" if np.isnan(value) else f"{value:.4g}"


def training_findings(
    model: Model, search: Search, objective: Objective, scores: Sequence[CaseScore]
) -> Findings:
    """Returns a trained closure's equations, front and scores, with the figures of its search."""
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
        "runs": search.told,
        "failed": search.failed,
        "seed": search.seed,
        "scores": [score._asdict() for score in scores],
        "front": front,
    }
    return search_findings(search, "A closure trained in OpenFOAM")._replace(
        front=Listing.of(front, {"size": "size", "cost": "cost"}, model.chosen),
        summary=[
            Equations(closure.equations),
            Sentences(closure.remarks),
            *score_findings(scores).summary,
            Sentences([_BUILT_IN, f"After {search.told:,} runs with seed {search.seed}."]),
        ],
        to_json=facts.copy,
    )
