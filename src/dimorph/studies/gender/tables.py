"""The paper's measures of each cell, with 95% intervals, as tables to print and to save."""

import math
from itertools import chain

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
# The paper's success rate, best and worst mean fitness, and run time.
TABLE_II: dict[tuple, tuple] = {
    ("1", "gep"): ("59–100", "3e-07", "23402", "2–4"),
    ("1", "ggep"): ("62–100", "4e-24", "1e-06", "2–7"),
    ("2", "gep"): ("0–70", "5158", "930516", "12–88"),
    ("2", "ggep"): ("0–92", "1", "351085", "13–98"),
    ("3", "gep"): ("0–39", "0.03", "0.17", "18–423"),
    ("3", "ggep"): ("0–67", "0.008", "0.14", "22–453"),
}


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval, which also holds near 0 and 1."""
    return binomtest(successes, trials).proportion_ci(method="wilson")


def bootstrap(values: pd.Series) -> np.ndarray:
    """Returns the mean, and then each resample's. Samples of one length are resampled in step."""
    # The fixed seed draws the same runs for every measure, so their ratios can be resampled too.
    resamples = np.random.default_rng(0).choice(values.to_numpy(float), (RESAMPLES, len(values)))
    return np.r_[values.mean(), resamples.mean(axis=1) if len(values) > 1 else np.nan]


def with_interval(means: np.ndarray) -> tuple[float, ...]:
    """Returns the value and its percentile interval, from `bootstrap` or a function of it."""
    return means[0], *np.quantile(means[1:], [0.025, 0.975], method="nearest")


def _columns(measure: str) -> list[str]:
    """Names the columns of a measure and of its interval."""
    return [measure, f"{measure}_low", f"{measure}_high"]


@np.errstate(all="ignore")
def _measures(runs: pd.DataFrame, gep: pd.DataFrame | None) -> dict[str, tuple]:
    """Returns each measure of a cell with its interval, as in the paper's equations 7 and 8.

    Where there is no exact answer, the best fitness is compared with that of the runs `gep`.
    """
    fitness, seconds = bootstrap(runs.best_fitness), bootstrap(runs.seconds)
    found = {"mean_best_fitness": with_interval(fitness), "seconds": with_interval(seconds)}
    if runs.success.notna().all():
        rates = bootstrap(runs.success)
        least, most = share_interval(int(runs.success.sum()), len(runs))
        speed, low, high = with_interval(rates / seconds)
        found["success_rate"] = rates[0], least, most
        # Resampling sees no doubt where all runs ended alike, and the rate's interval does.
        found["success_speed"] = speed, min(low, least / seconds[0]), max(high, most / seconds[0])
    elif gep is not None and gep is not runs:
        found["against_gep"] = with_interval(fitness / bootstrap(gep.best_fitness) - 1)
    return found


def summarize(readings: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each cell and count of generations, with the intervals' ends as columns."""
    keys = ["problem", "method", "population", "generations"]
    cells = dict(list(readings.groupby(keys, sort=False)))
    rows = []
    for (problem, method, *size), runs in cells.items():
        found = _measures(runs, cells.get((problem, "gep", *size)))
        values = chain(*(found.get(name, [np.nan] * 3) for name in MEASURES))
        rows.append([problem, method, *size, len(runs), runs.budget.max(), *values])
    names = chain(*map(_columns, MEASURES))
    return pd.DataFrame(rows, columns=[*keys, "runs", "evaluations", *names])


def final(summary: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of the last count of generations."""
    return summary[summary.generations == summary.generations.max()]


def to_json(summary: pd.DataFrame) -> list[dict]:
    """Returns the measures at the last count. What cannot be measured is None."""
    rows = final(summary).to_dict("records")
    for row in rows:
        for name in MEASURES:
            low, high = row.pop(f"{name}_low"), row.pop(f"{name}_high")
            row[name] = row[name] if math.isfinite(row[name]) else None
            row[f"{name}_interval"] = [low, high] if math.isfinite(high) else None
    return rows


def table_ii(summary: pd.DataFrame) -> pd.DataFrame:
    """Returns the ranges over the populations, beside those of the paper's Table II."""
    cells = final(summary)
    cells = cells[cells.problem.isin(PAPER) & cells.method.isin(MAIN)]
    rows = []
    for key, group in cells.groupby(["problem", "method"]):
        rate = 100 * group.success_rate
        ours = {
            "success rate (%)": f"{rate.min():.0f}–{rate.max():.0f}",
            "best mean fitness": f"{group.mean_best_fitness.min():.3g}",
            "worst mean fitness": f"{group.mean_best_fitness.max():.3g}",
            "run time (s)": f"{group.seconds.min():.2g}–{group.seconds.max():.2g}",
        }
        theirs = TABLE_II.get(key, [""] * len(ours))
        rows += [key + row for row in zip(ours, ours.values(), theirs, strict=True)]
    return pd.DataFrame(rows, columns=["problem", "method", "property", "measured", "paper"])


def _printed(form: str, value: float, low: float, high: float) -> str:
    """Returns a value with its interval as text, as far as those could be measured."""
    if math.isnan(high):
        return "" if math.isnan(value) else f"{value:{form}}"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def text(summary: pd.DataFrame) -> str:
    """Returns as text a table for each problem, and Table II if there are several populations."""
    sections = []
    for problem, cells in final(summary).groupby("problem", sort=False):
        table = cells[["population", "method"]].copy()
        for name, (heading, factor, form) in MEASURES.items():
            if cells[name].notna().any():
                values = factor * cells[_columns(name)].to_numpy()
                table[heading] = [_printed(form, *row) for row in values]
        sections.append(
            f"{'Problem ' if problem in PAPER else ''}{problem}: {cells.runs.max()} runs of "
            f"{cells.generations.max()} generations, with 95% intervals\n"
            f"{table.to_string(index=False)}"
        )
    if summary.population.nunique() > 1 and len(table := table_ii(summary)):
        sections.append(f"Table II, over the populations\n{table.to_string(index=False)}")
    return "\n\n".join(sections)


def files(**tables: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Returns the tables to save that have rows, with Table II among them."""
    tables["table2"] = table_ii(tables["summary"]).replace("–", " to ", regex=True)
    return {
        # A problem may be named after a user's file, and that name must stay text.
        name: table.assign(problem=table.problem.map(as_text))
        for name, table in tables.items()
        if len(table)
    }
