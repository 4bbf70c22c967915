"""The paper's measures of a cell, with 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dimorph.studies.gender.cells import CellRuns
from dimorph.studies.intervals import middle_95, resampled_means, share_interval


def _measures(outcome: CellRuns, column: int) -> dict[str, tuple[float, ...]]:
    """Each with the ends of its interval, at one of the cell's generation counts."""
    best, seconds = outcome.best[:, column], outcome.seconds[:, column]
    time, times = seconds.mean(), resampled_means(seconds)
    rate = speed = (math.nan, math.nan, math.nan)
    if (tolerance := outcome.cell.problem.tolerance) is not None:
        successes = best <= tolerance
        rate = (successes.mean(), *share_interval(int(successes.sum()), len(best)))
        # Resampling sees no doubt where all runs ended alike, and the rate's best interval does.
        slow, fast = middle_95(resampled_means(successes) / times)
        speed = (rate[0] / time, min(slow, rate[1] / time), max(fast, rate[2] / time))
    return {
        "success_rate": rate,
        "success_speed": speed,
        "mean_best_fitness": (best.mean(), *middle_95(resampled_means(best))),
        "seconds": (time, *middle_95(times)),
    }


def _keys(outcome: CellRuns, column: int) -> dict[str, Any]:
    cell, generations = outcome.cell, outcome.cell.counts[column]
    return cell.keys | {
        "generations": generations,
        "runs": len(outcome.best),
        "evaluations": cell.budget(generations),
    }


def summarize(outcome: CellRuns) -> dict[str, Any]:
    """JSON values for the last generation. What cannot be measured is None."""
    summary = _keys(outcome, -1)
    for name, (value, low, high) in _measures(outcome, -1).items():
        summary[name] = float(value) if math.isfinite(value) else None
        summary[f"{name}_interval"] = [low, high] if math.isfinite(high) else None
    return summary


def summary_frame(outcomes: Sequence[CellRuns]) -> pd.DataFrame:
    """A row for each cell and generation count, with each interval's ends as columns."""
    rows = []
    for outcome in outcomes:
        for column in range(len(outcome.cell.counts)):
            rows.append(row := _keys(outcome, column))
            for name, values in _measures(outcome, column).items():
                row.update(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return pd.DataFrame(rows)


def run_frame(outcomes: Sequence[CellRuns]) -> pd.DataFrame:
    """A row for each run and generation count."""
    frames = []
    for cell, best, evaluations, seconds in outcomes:
        tolerance = cell.problem.tolerance
        columns = cell.keys | {
            "run": np.arange(len(best)).repeat(len(cell.counts)),
            "generations": np.tile(cell.counts, len(best)),
            "evaluations": evaluations.ravel(),
            "best_fitness": best.ravel(),
            "success": None if tolerance is None else best.ravel() <= tolerance,
            "seconds": seconds.ravel().round(7),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def error_change(outcome: CellRuns, baseline: CellRuns) -> tuple[float, float, float]:
    """The change of the mean best fitness as a share of the baseline's, and its interval."""
    best, base = outcome.best[:, -1], baseline.best[:, -1]
    with np.errstate(all="ignore"):
        changes = resampled_means(best) / resampled_means(base) - 1
        return (float(best.mean() / base.mean() - 1), *middle_95(changes))
