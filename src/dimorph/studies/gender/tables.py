"""The paper's measures of each cell, with 95% intervals, as tables to print and to save."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from dimorph.io.cells import as_text
from dimorph.studies.gender.cells import MAIN
from dimorph.studies.gender.problems import PAPER

RESAMPLES = 1000
MEASURES = {  # each with its heading, the factor for that unit, and its format
    "success_rate": ("success rate (%)", 100, ".0f"),
    "success_speed": ("successes a second", 1, ".1f"),
    "mean_best_fitness": ("mean best fitness", 1, ".3g"),
    "against_gep": ("against gep", 1, "+.0%"),
    "seconds": ("run time (ms)", 1000, ".1f"),
}
_PROPERTIES = ("success rate (%)", "best mean fitness", "worst mean fitness", "run time (s)")
TABLE_II: dict[tuple, tuple] = {
    ("1", "gep"): ("59–100", "3e-07", "23402", "2–4"),
    ("1", "ggep"): ("62–100", "4e-24", "1e-06", "2–7"),
    ("2", "gep"): ("0–70", "5158", "930516", "12–88"),
    ("2", "ggep"): ("0–92", "1", "351085", "13–98"),
    ("3", "gep"): ("0–39", "0.03", "0.17", "18–423"),
    ("3", "ggep"): ("0–67", "0.008", "0.14", "22–453"),
}


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which also holds near 0 and 1."""
    return binomtest(successes, trials).proportion_ci(method="wilson")


def bootstrap(values: pd.Series) -> np.ndarray:
    """The mean, and then that of each resample. Samples of one length are resampled in step."""
    sample = values.to_numpy(float)
    picks = np.random.default_rng(0).integers(len(sample), size=(RESAMPLES, len(sample)))
    return np.r_[sample.mean(), sample[picks].mean(axis=1) if len(sample) > 1 else np.nan]


def with_interval(means: np.ndarray) -> tuple[float, ...]:
    """The value and its ends, from `bootstrap` or a function of it."""
    return means[0], *np.quantile(means[1:], [0.025, 0.975], method="nearest")


@np.errstate(all="ignore")
def _measures(runs: pd.DataFrame, gep: pd.DataFrame) -> dict[str, tuple[float, ...]]:
    fitness, seconds = bootstrap(runs.best_fitness), bootstrap(runs.seconds)
    measures = {"mean_best_fitness": with_interval(fitness), "seconds": with_interval(seconds)}
    if runs.success.notna().all():
        rates = bootstrap(runs.success)
        low, high = share_interval(int(runs.success.sum()), len(runs))
        speed, slow, fast = with_interval(rates / seconds)
        measures["success_rate"] = rates[0], low, high
        # Resampling sees no doubt where all runs ended alike, and the rate's interval does.
        measures["success_speed"] = speed, min(slow, low / seconds[0]), max(fast, high / seconds[0])
    elif len(gep) and not gep.equals(runs):
        measures["against_gep"] = with_interval(fitness / bootstrap(gep.best_fitness) - 1)
    return measures


def summarize(readings: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and count of generations, with each interval's ends as columns."""
    rows, keys = [], ["problem", "method", "population", "generations"]
    for _, methods in readings.groupby(["problem", "population", "generations"], sort=False):
        for _, runs in methods.groupby("method", sort=False):
            row = {**runs[keys].iloc[0], "runs": len(runs), "evaluations": runs.budget.max()}
            measures = _measures(runs, methods[methods.method == "gep"])
            for name in MEASURES:
                row[name], row[f"{name}_low"], row[f"{name}_high"] = measures.get(
                    name, [np.nan] * 3
                )
            rows.append(row)
    return pd.DataFrame(rows)


def final(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary.generations == summary.generations.max()]


def to_json(summary: pd.DataFrame) -> list[dict[Any, Any]]:
    """The last generation. What cannot be measured is None."""
    rows = final(summary).to_dict("records")
    for row in rows:
        for name in MEASURES:
            low, high = row.pop(f"{name}_low"), row.pop(f"{name}_high")
            row[name] = row[name] if math.isfinite(row[name]) else None
            row[f"{name}_interval"] = [low, high] if math.isfinite(high) else None
    return rows


def table_ii(summary: pd.DataFrame) -> pd.DataFrame:
    """Ranges over the populations, beside the paper's over its whole grid at 300 generations."""
    cells = final(summary)
    cells = cells[cells.problem.isin(PAPER) & cells.method.isin(MAIN)]
    rows = []
    for key, group in cells.groupby(["problem", "method"]):
        rate, fitness, time = 100 * group.success_rate, group.mean_best_fitness, group.seconds
        ours = (
            f"{rate.min():.0f}–{rate.max():.0f}",
            f"{fitness.min():.3g}",
            f"{fitness.max():.3g}",
            f"{time.min():.2g}–{time.max():.2g}",
        )
        theirs = TABLE_II.get(key, [""] * len(ours))
        rows += [key + row for row in zip(_PROPERTIES, ours, theirs, strict=True)]
    return pd.DataFrame(rows, columns=["problem", "method", "property", "measured", "paper"])


def _printed(value: float, low: float, high: float, form: str) -> str:
    if math.isnan(value):
        return ""
    return f"{value:{form}}" + ("" if math.isnan(high) else f" ({low:{form}} to {high:{form}})")


def text(summary: pd.DataFrame) -> str:
    sections = []
    for problem, cells in final(summary).groupby("problem", sort=False):
        table = cells[["population", "method"]].copy()
        for name, (heading, factor, form) in MEASURES.items():
            if cells[name].notna().any():
                values = factor * cells[[name, f"{name}_low", f"{name}_high"]].to_numpy()
                table[heading] = [_printed(value, low, high, form) for value, low, high in values]
        sections.append(
            f"{'Problem ' if problem in PAPER else ''}{problem}: {cells.runs.max()} runs of "
            f"{cells.generations.max()} generations, with 95% intervals\n"
            f"{table.to_string(index=False)}"
        )
    if summary.population.nunique() > 1 and len(table := table_ii(summary)):
        sections.append(f"Table II, over the populations\n{table.to_string(index=False)}")
    return "\n\n".join(sections)


def csv_files(runs: pd.DataFrame, summary: pd.DataFrame, courses: pd.DataFrame) -> dict[str, str]:
    tables = {
        "runs.csv": runs,
        "summary.csv": summary,
        "table2.csv": table_ii(summary).replace("–", " to ", regex=True),
        "courses.csv": courses,
    }
    return {  # a problem may bear the name of a user's file
        name: table.assign(problem=table.problem.map(as_text)).to_csv(index=False)
        for name, table in tables.items()
        if len(table)
    }
