"""What is said about a search with a solver in the loop."""

from typing import Any

from dimorph.blackbox.bias import KEPT
from dimorph.blackbox.history import Candidate
from dimorph.blackbox.search import Search
from dimorph.report.findings import Equations, Findings, Listing, Sections


def search_findings(search: Search, title: str) -> Findings:
    """Returns the chosen formulas, the front, and figures of how the search went."""
    best, chosen, front = search.best, search.chosen, search.front
    assert best and chosen
    lines = [f"Size {chosen.size}; cost {chosen.cost:.6g}."]
    if chosen is not best:
        lines.append(
            f"The best, of size {best.size}, costs {best.cost:.6g}: the same within the noise."
        )
    lines.append(
        f"{search.told:,} runs with seed {search.seed}, of which {search.failed:,} failed."
    )
    if not best.bias:
        lines.append("The solver gave no signed errors. With them, a search needs far fewer runs.")
    rows = [
        {
            "size": str(candidate.size),
            "cost": f"{candidate.cost:.4g}",
            "formula": "\n".join(f"{name} = {right}" for name, right in candidate.formulas.items()),
        }
        for candidate in front
    ]
    index = front.index(chosen)
    table = Listing(rows, index)
    facts = _facts(best) | runs_json(search)
    facts |= {"chosen": _facts(chosen), "front": list(map(_facts, front))}

    def details() -> Sections:
        from dimorph.report.search_plots import search_plots

        return {
            "The runs": [search_plots(search, index, best.bias)],
            "The front": ["Each formula costs less than every smaller one.", table],
        }

    return Findings(title, table, [Equations(chosen.formulas), *lines], details, facts.copy)


def runs_json(search: Search) -> dict[str, Any]:
    """Returns what `--json` prints of the runs."""
    return {"runs": search.told, "failed": search.failed, "seed": search.seed}


def _facts(candidate: Candidate) -> dict[str, Any]:
    """Returns what `--json` prints of a candidate. A long bias is left out."""
    bias = candidate.bias if len(candidate.bias or ()) <= KEPT else None
    return {
        "formulas": candidate.texts,
        "cost": candidate.cost,
        "bias": bias,
        "size": candidate.size,
    }
