"""The results as tables, to print and to save."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from dimorph.io.cells import as_text
from dimorph.studies.gender.cells import CellRuns
from dimorph.studies.gender.measures import error_change, run_frame
from dimorph.studies.gender.methods import MAIN
from dimorph.studies.gender.problems import PAPER

_PROPERTIES = ("success rate (%)", "best mean fitness", "worst mean fitness", "run time (s)")
TABLE_II = {
    ("1", "gep"): ("59–100", "3e-07", "23402", "2–4"),
    ("1", "ggep"): ("62–100", "4e-24", "1e-06", "2–7"),
    ("2", "gep"): ("0–70", "5158", "930516", "12–88"),
    ("2", "ggep"): ("0–92", "1", "351085", "13–98"),
    ("3", "gep"): ("0–39", "0.03", "0.17", "18–423"),
    ("3", "ggep"): ("0–67", "0.008", "0.14", "22–453"),
}


def final(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary.generations == summary.generations.max()]


def table_ii(summary: pd.DataFrame) -> pd.DataFrame:
    """Ranges over the populations, beside the paper's over its whole grid at 300 generations."""
    cells = final(summary)
    cells = cells[cells.problem.isin(PAPER) & cells.method.isin(MAIN)]
    rows = []
    for (problem, method), group in cells.groupby(["problem", "method"]):
        rate, fitness, time = 100 * group.success_rate, group.mean_best_fitness, group.seconds
        ours = (
            f"{rate.min():.0f}–{rate.max():.0f}",
            f"{fitness.min():.3g}",
            f"{fitness.max():.3g}",
            f"{time.min():.2g}–{time.max():.2g}",
        )
        theirs = TABLE_II.get((str(problem), str(method)), ("",) * 4)
        rows += [(problem, method, *row) for row in zip(_PROPERTIES, ours, theirs, strict=True)]
    return pd.DataFrame(rows, columns=["problem", "method", "property", "measured", "paper"])


def _with_interval(value: float, low: float, high: float, form: str) -> str:
    if math.isnan(value):
        return ""
    return f"{value:{form}}" + ("" if math.isnan(high) else f" ({low:{form}} to {high:{form}})")


def _column(cells: pd.DataFrame, name: str, form: str, scale: float = 1) -> list[str]:
    values = scale * cells[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    return [_with_interval(value, low, high, form) for value, low, high in values]


def _sections(outcomes: Sequence[CellRuns], summary: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for problem in dict.fromkeys(outcome.cell.problem for outcome in outcomes):
        group = [outcome for outcome in outcomes if outcome.cell.problem is problem]
        cells = final(summary[summary.problem == problem.name])
        table = cells[["population", "method"]].copy()
        if problem.tolerance is not None:
            table["success rate (%)"] = _column(cells, "success_rate", ".0f", 100)
            table["successes a second"] = _column(cells, "success_speed", ".1f")
        table["mean best fitness"] = _column(cells, "mean_best_fitness", ".3g")
        if problem.tolerance is None:
            gep = {o.cell.population: o for o in group if o.cell.method == "gep"}
            table["against gep"] = [
                _with_interval(*error_change(o, base), "+.0%")
                if (base := gep.get(o.cell.population, o)) is not o
                else ""
                for o in group
            ]
        table["run time (ms)"] = _column(cells, "seconds", ".1f", 1000)
        runs, generations = len(group[0].best), group[0].cell.generations
        title = f"{problem.title}: {runs} runs of {generations} generations, with 95% intervals"
        yield title, table.to_string(index=False)
    if summary.population.nunique() > 1 and len(table := table_ii(summary)):
        yield "Table II, over the populations", table.to_string(index=False)


def text(outcomes: Sequence[CellRuns], summary: pd.DataFrame) -> str:
    return "\n\n".join(f"{title}\n{body}" for title, body in _sections(outcomes, summary))


def csv_files(
    outcomes: Sequence[CellRuns], summary: pd.DataFrame, courses: pd.DataFrame
) -> dict[str, str]:
    tables = {
        "runs.csv": run_frame(outcomes),
        "summary.csv": summary,
        "table2.csv": table_ii(summary).replace("–", " to ", regex=True),
        "courses.csv": courses,
    }
    return {  # a problem may bear the name of a user's file
        name: table.assign(problem=table.problem.map(as_text)).to_csv(index=False)
        for name, table in tables.items()
        if len(table)
    }
