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
_UNMEASURED: Any = np.full(3, np.nan)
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
    resamples = np.random.default_rng(0).choice(values.to_numpy(float), (RESAMPLES, len(values)))
    return np.r_[values.mean(), resamples.mean(axis=1) if len(values) > 1 else np.nan]


def with_interval(means: np.ndarray) -> tuple[float, ...]:
    """The value and its ends, from `bootstrap` or a function of it."""
    return means[0], *np.quantile(means[1:], [0.025, 0.975], method="nearest")


def _columns(measure: str) -> list[str]:
    return [measure, f"{measure}_low", f"{measure}_high"]


@np.errstate(all="ignore")
def summarize(readings: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and count of generations, with each interval's ends as columns."""
    keys = ["problem", "method", "population", "generations"]
    cells, rows = dict(list(readings.groupby(keys, sort=False))), []
    for (problem, method, *size), runs in cells.items():
        fitness, seconds = bootstrap(runs.best_fitness), bootstrap(runs.seconds)
        success = speed = change = _UNMEASURED
        if runs.success.notna().all():
            rates = bootstrap(runs.success)
            success = rates[0], *share_interval(int(runs.success.sum()), len(runs))
            # Resampling sees no doubt where all runs ended alike, and the rate's interval does.
            both = np.array([with_interval(rates / seconds), success / seconds[0]])
            speed = both[0, 0], both[:, 1].min(), both[:, 2].max()
        elif method != "gep" and (gep := cells.get((problem, "gep", *size))) is not None:
            change = with_interval(fitness / bootstrap(gep.best_fitness) - 1)
        measures = *success, *speed, *with_interval(fitness), *change, *with_interval(seconds)
        rows.append([problem, method, *size, len(runs), runs.budget.max(), *measures])
    names = (column for measure in MEASURES for column in _columns(measure))
    return pd.DataFrame(rows, columns=[*keys, "runs", "evaluations", *names])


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


def _printed(form: str, *value_and_ends: float) -> str:
    texts = [format(value, form) for value in value_and_ends if not math.isnan(value)]
    return "{} ({} to {})".format(*texts) if len(texts) == 3 else "".join(texts[:1])


def text(summary: pd.DataFrame) -> str:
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
    """With Table II. A problem may bear the name of a user's file, which must stay text."""
    tables["table2"] = table_ii(tables["summary"]).replace("–", " to ", regex=True)
    return {k: t.assign(problem=t.problem.map(as_text)) for k, t in tables.items() if len(t)}
